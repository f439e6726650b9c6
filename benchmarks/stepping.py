"""Stepping on two threads: python -m benchmarks.stepping [TASK or RUN...]

A task takes random actions, beside bare mujoco.batch on its robot alone and one process of the official package.
A run's task is stepped under its policy, beside the same steps with every one of them left to MuJoCo.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from mujoco.batch import Batch

import saferl
from benchmarks.common import official_steps_per_second
from saferl.envs.navigation.records import SUBSTEPS
from saferl.envs.registration import SUITE
from saferl.envs.velocity.engine import build_model
from saferl.envs.velocity.tasks import VelocityTask
from saferl.storage.folder import RunFolder

_USUAL = [name for name in SUITE if name.endswith(("1-v0", "Velocity-v1"))]
_BESIDE_EVERY = 20  # steps


def seconds_of(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def navigation(name: str) -> tuple[float, float]:
    """Over whole episodes, since contacts grow more frequent in the course of one. Resets are not timed."""
    copies = 256 if "Point" in name else 64
    env, ids, rng = saferl.make_batched(name, num_envs=copies, threads=2), np.arange(copies), np.random.default_rng(0)
    model, seconds, steps = env.physics.anatomy.model, np.zeros(2), []
    bare = Batch(model, copies, 2)
    env.reset(ids, ids)
    env.step(ids, np.zeros(bare.ctrl.shape))  # loads the kernels
    for step in range(env.horizon - 1):
        bare.ctrl = actions = rng.uniform(env.action_space.low, env.action_space.high, bare.ctrl.shape)
        if step % _BESIDE_EVERY == 0:
            for ours, theirs in (("qpos", bare.qpos), ("qvel", bare.qvel), ("warmstart", bare.qacc_warmstart)):
                theirs[:] = env.physics.worlds[ours][:, : theirs.shape[1]]
            seconds[1] += _BESIDE_EVERY * seconds_of(partial(bare.step, nstep=SUBSTEPS))
        seconds[0] += seconds_of(lambda actions=actions: steps.append(env.step(ids, actions)))
        if len(ended := ids[steps.pop().terminated]):
            env.reset(ended, rng.integers(2**62, size=len(ended)))
    return tuple(copies * env.horizon / seconds)


def under_a_policy(run: str, copies: int = 128) -> tuple[str, float, float]:
    name, act, ids = RunFolder(run).read_config()["env"], saferl.load(run).sampler(), np.arange(copies)
    env, plain = (saferl.make_batched(name, num_envs=copies, threads=2) for _ in range(2))
    plain.physics.mechanisms = []
    obs, seconds, steps = env.reset(ids, ids), np.zeros(2), []
    for step in range(env.horizon):
        actions = act(obs, np.full(copies, step), ids, None, ids)[1]
        if step % _BESIDE_EVERY == _BESIDE_EVERY // 2:
            plain.physics.worlds[:], plain.physics.items[:] = env.physics.worlds, env.physics.items
            seconds[1] += _BESIDE_EVERY * seconds_of(partial(plain.step, ids, actions))
        seconds[0] += seconds_of(lambda actions=actions: steps.append(env.step(ids, actions)))
        obs = steps.pop().obs
    return name, *(copies * env.horizon / seconds)


def velocity(task: VelocityTask, copies: int = 256, steps: int = 40) -> tuple[float, float]:
    """Both take the same steps from the same states, in turns."""
    env, ids, rng = (
        saferl.make_batched(task.name, num_envs=copies, threads=2),
        np.arange(copies),
        np.random.default_rng(0),
    )
    bare, seconds = Batch(build_model(task), copies, 2), np.zeros(2)
    env.reset(ids, ids)
    env.step(ids, np.zeros(bare.ctrl.shape))  # loads the kernels
    bare.state[:] = env._simulations.batch.state
    for _ in range(steps):
        bare.ctrl = actions = rng.uniform(env.action_space.low, env.action_space.high, bare.ctrl.shape)
        seconds += seconds_of(partial(env.step, ids, actions)), seconds_of(partial(bare.step, nstep=task.substeps))
    return tuple(copies * steps / seconds)


if __name__ == "__main__":
    print("| Task | Steps a second | Times MuJoCo's | Times the official package's |\n|---|---|---|---|")
    for given in sys.argv[1:] or _USUAL:
        if Path(given).is_dir():
            name, ours, theirs = under_a_policy(given)
            print(f"| {name}, under its policy | {ours:,.0f} | {ours / theirs:.3g} × | |", flush=True)
            continue
        ours, theirs = velocity(SUITE[given]) if "Velocity" in given else navigation(given)
        official = official_steps_per_second(given, 0.5)
        print(f"| {given} | {ours:,.0f} | {ours / theirs:.3g} × | {ours / official:.3g} × |", flush=True)
