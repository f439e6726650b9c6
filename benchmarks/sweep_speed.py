"""The quick sweep and its report, with two workers and then with one: python -m benchmarks.sweep_speed FOLDER"""

import sys

from benchmarks.common import run_python


def seconds(parallel: int) -> float:
    out = f"{sys.argv[1]}/{parallel}"
    return run_python(
        "-m", "saferl", "sweep", "configs/sweep-quick.yaml", "--parallel", str(parallel), "--out", out
    ).seconds


if __name__ == "__main__":
    two = seconds(2)
    report = run_python("-m", "saferl", "report", f"{sys.argv[1]}/2", "--out", f"{sys.argv[1]}/report.html").seconds
    print(f"two workers: {two:.0f} s; the report: {report:.0f} s", flush=True)
    one = seconds(1)
    print(f"one worker: {one:.0f} s; {one / two:.2f} ×")
