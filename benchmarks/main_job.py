"""The main job's speed and memory, beside the official package: python -m benchmarks.main_job"""

import tempfile
import time

import numpy as np

import saferl
from benchmarks.common import Usage, official_steps_per_second, run_python

TASK, COPIES = "SafetyPointGoal1-v0", 1024


def train(algorithm: str, steps: float, out: str, *more: str) -> Usage:
    flags = f"--cost-limit 25 --steps {steps} --seed 0 --quiet".split()
    return run_python("-m", "saferl", "train", algorithm, TASK, *flags, *more, "--out", out)


def stepping_under(folder: str) -> float:
    """Steps a second under a trained policy's actions. Neither the policy nor the reset is timed."""
    act, env, ids = saferl.load(folder).sampler(), saferl.make_batched(TASK, num_envs=COPIES), np.arange(COPIES)
    obs, seconds = env.reset(ids, ids), 0.0
    for step in range(1000):
        actions = act(obs, np.full(COPIES, step), ids, None, ids)[1]
        started = time.perf_counter()
        obs = env.step(ids, actions).obs
        seconds += time.perf_counter() - started
    return 1000 * COPIES / seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        train("ppo-lag", 2e4, f"{scratch}/compile")  # the kernels are compiled once for an installation
        official, job = official_steps_per_second(TASK, 2), train("ppo-lag", 5e6, f"{scratch}/job")
        stepping = stepping_under(f"{scratch}/job")
        print(f"official stepping: {official:,.0f} steps/s")
        print(f"native stepping: {stepping:,.0f} steps/s, {stepping / official:.0f} ×")
        print(
            f"whole command: {job.seconds:.1f} s, {5e6 / job.seconds / official:.1f} ×, {job.gigabytes:.3f} GB",
            flush=True,
        )
        cpo = train("cpo", 5e6, f"{scratch}/cpo")
        print(f"cpo: {cpo.seconds:.1f} s, {cpo.seconds / job.seconds:.2f} × ppo-lag's time", flush=True)
        short = train("ppo-lag", 5e5, f"{scratch}/short", "--steps-per-collect", "32000", "--verdict-episodes", "1000")
        print(f"a tenth of the steps, in collects of the same size: {short.gigabytes:.3f} GB")
