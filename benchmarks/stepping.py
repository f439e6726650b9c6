"""Stepping under random actions on two threads, and memory: python -m benchmarks.stepping [TASK...]

Navigation tasks are set beside one process of the official package, and velocity tasks beside bare mujoco.batch.
"""

import sys
import time

import numpy as np
from mujoco.batch import Batch

import saferl
from benchmarks.common import official_steps_per_second, run_python
from saferl.envs.registration import SUITE
from saferl.envs.velocity.engine import build_model
from saferl.envs.velocity.tasks import VelocityTask

_MANY_COPIES = """
import sys, saferl
envs = saferl.make_vec(sys.argv[1], 1024)
envs.reset(seed=0)
for _ in range(5):
    envs.step(envs.action_space.sample())
"""


def navigation(name: str) -> tuple[float, float]:
    """Over whole episodes, since contacts grow more frequent in the course of one."""
    copies = 256 if "Point" in name else 32
    env, ids, rng = saferl.make_batched(name, num_envs=copies, threads=2), np.arange(copies), np.random.default_rng(0)
    env.reset(ids, ids)
    started = time.perf_counter()
    for _ in range(env.horizon):
        env.step(ids, rng.uniform(-1, 1, (copies, 2)))
    return copies * env.horizon / (time.perf_counter() - started), official_steps_per_second(name, 0.5)


def velocity(task: VelocityTask, copies: int = 256, steps: int = 40) -> tuple[float, float]:
    """Both take the same steps from the same states, in turns."""
    env, ids, rng = (
        saferl.make_batched(task.name, num_envs=copies, threads=2),
        np.arange(copies),
        np.random.default_rng(0),
    )
    bare, seconds = Batch(build_model(task), copies, 2), np.zeros(2)
    env.reset(ids, ids)
    bare.state[:] = env._simulations.batch.state
    for _ in range(steps):
        bare.ctrl = actions = rng.uniform(env.action_space.low, env.action_space.high, bare.ctrl.shape)
        for which, step in enumerate((lambda: env.step(ids, actions), lambda: bare.step(nstep=task.substeps))):  # noqa: B023
            started = time.perf_counter()
            step()
            seconds[which] += time.perf_counter() - started
    return tuple(copies * steps / seconds)


if __name__ == "__main__":
    print("| Task | Steps a second | Reference | Ratio | 1,024 copies |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or SUITE:
        gigabytes = run_python("-c", _MANY_COPIES, name).gigabytes  # this also compiles the kernels
        ours, theirs = velocity(SUITE[name]) if "Velocity" in name else navigation(name)
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.3g} × | {gigabytes:.2f} GB |", flush=True)
