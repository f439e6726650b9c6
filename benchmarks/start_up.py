"""How long the commands take to start: python -m benchmarks.start_up"""

import os
import tempfile
from statistics import median

from benchmarks.common import run_python


def shortest_run(out: str) -> float:
    flags = ("--cost-limit", "25", "--steps", "1000", "--verdict-episodes", "2", "--quiet", "--out", out)
    return run_python("-m", "saferl", "train", "ppo-lag", "SafetyPointGoal1-v0", *flags).seconds


if __name__ == "__main__":
    turns = [(run_python("-m", "saferl", "--help").seconds, run_python("-c", "import torch").seconds) for _ in range(7)]
    usage, torch = map(median, zip(*turns, strict=True))
    print(f"saferl --help: {usage:.3f} s; import torch: {torch:.2f} s; {usage / torch:.2f} ×")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["NUMBA_CACHE_DIR"] = f"{scratch}/kernels"
        first, later = shortest_run(f"{scratch}/first"), shortest_run(f"{scratch}/later")
    print(f"a run of one episode: {first:.1f} s the first time, which compiles the kernels, and then {later:.1f} s")
