"""Episodes with the policy and the environment inside one kernel, on all cores.

A kernel holds no interpreter lock, so threads can share a collect. The episodes are, bit for bit, those of the
collector's own loop.
"""

import math
import queue
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from types import FunctionType
from typing import NamedTuple

import numpy as np
from gymnasium.spaces import Box

from saferl.constraints.kinds import Kinds
from saferl.data.episodes import Episodes
from saferl.data.rollout import Rollout
from saferl.envs.compiled import CompiledCopies, begin_step, end_step
from saferl.functional.copying import copy
from saferl.functional.jit import jit
from saferl.networks.compiled_step import PolicyArrays
from saferl.networks.sampling import sample_rows

LARGEST_GROUP = 16  # episodes that a thread takes at a time: few, to even out the work, and a multiple of any `lanes`


class _Group(NamedTuple):
    """A row for each episode."""

    seeds: np.ndarray
    latest: np.ndarray  # observation
    held: np.ndarray  # action, rounded to the type of its space
    lengths: np.ndarray
    terminated: np.ndarray
    signals: np.ndarray  # with a column for each step
    obs: np.ndarray  # these two with a column for each decision, or none where they are not kept
    raw: np.ndarray


def _play_on(
    policy: PolicyArrays, env: tuple, group: _Group, repeat: int, ids: np.ndarray, has_begun: bool
) -> np.ndarray:
    """Step the copies `ids` until the environment needs Python. Return those still running, in mid-step."""
    is_kept, width, horizon = group.obs.shape[1] > 0, group.latest.shape[1], group.signals.shape[1]
    while len(ids):
        step = group.lengths[ids[0]]  # all have started together
        if not has_begun:
            if step % repeat == 0:
                raw, actions = sample_rows(policy, group.latest[ids], group.lengths[ids], group.seeds[ids])
                for row, episode in enumerate(ids):
                    copy(actions[row], 0, group.held[episode], 0, raw.shape[1])
                    if is_kept:
                        copy(group.latest[episode], 0, group.obs[episode, step // repeat], 0, width)
                        copy(raw[row], 0, group.raw[episode, step // repeat], 0, raw.shape[1])
            if begin_step(env, ids, group.held[ids].astype(np.float64)):
                break
        is_last, has_begun = step + 1 == horizon, False
        is_observed = is_last or (step + 1) % repeat == 0
        obs, signals, terminated, truncated = end_step(env, ids, is_observed)
        running = 0
        for row, episode in enumerate(ids):
            has_ended = is_last or terminated[row] or truncated[row]
            if is_observed or has_ended:
                copy(obs[row], 0, group.latest[episode], 0, width)
            copy(signals[row], 0, group.signals[episode, step], 0, signals.shape[1])
            group.lengths[episode], group.terminated[episode] = step + 1, terminated[row]
            ids[running] = episode
            running += not has_ended
        ids = ids[:running]
    return ids


@cache
def _compiled_for(kernels: tuple[Callable, Callable]) -> Callable[..., np.ndarray]:
    """`_play_on` with an environment's own kernels. As arguments or in a closure, numba could not cache them."""
    names = globals() | dict(zip(("begin_step", "end_step"), kernels, strict=True))
    return jit(nogil=True)(FunctionType(_play_on.__code__, names))


class Play(NamedTuple):
    """What stays the same through a collect."""

    policy: PolicyArrays
    action_space: Box
    horizon: int
    repeat: int
    kinds: Kinds
    rollout: Rollout | None

    def run(self, envs: Sequence[CompiledCopies], seeds: np.ndarray, first: int) -> Episodes | None:
        """Run an episode for each pair of reset and noise `seeds` [n, 2], numbered from `first`, with a thread for
        each of `envs`. Return their unfinished totals, or None if a signal was not finite."""
        size = math.ceil(len(seeds) / (len(envs) * math.ceil(len(seeds) / (len(envs) * LARGEST_GROUP))))
        size += -size % envs[0].lanes
        kernel = _compiled_for(envs[0].kernels)
        idle: queue.SimpleQueue[CompiledCopies] = queue.SimpleQueue()
        for env in envs:
            idle.put(env)

        def run_from(start: int) -> Episodes | None:
            env = idle.get()
            try:
                return self._total(self._run_group(kernel, env, seeds[start : start + size]), first + start)
            finally:
                idle.put(env)

        pool = ThreadPoolExecutor(len(envs))
        try:
            parts = list(pool.map(run_from, range(0, len(seeds), size)))
        finally:
            pool.shutdown(cancel_futures=True)
        sound = [part for part in parts if part is not None]
        is_sound = len(sound) == len(parts)
        for rows in (self.rollout.steps, self.rollout.ends) if self.rollout else ():
            rows[:] = sorted(rows, key=lambda columns: columns[0][0]) if is_sound else []
        return Episodes.joined(sound) if is_sound else None

    def _run_group(self, kernel: Callable[..., np.ndarray], env: CompiledCopies, seeds: np.ndarray) -> _Group:
        ids, kept = np.arange(len(seeds)), (len(seeds), math.ceil(self.horizon / self.repeat) if self.rollout else 0)
        latest = env.reset(ids, seeds[:, 0])
        group = _Group(
            seeds[:, 1].copy(),
            latest,
            held=np.empty((len(ids), *self.action_space.shape), self.action_space.dtype),
            lengths=np.zeros_like(ids),
            terminated=np.zeros(len(ids), bool),
            signals=np.empty((len(ids), self.horizon, 1 + len(self.kinds.names))),
            obs=np.empty((*kept, latest.shape[1]), np.float32),
            raw=np.empty((*kept, *self.action_space.shape), np.float32),
        )
        ids = kernel(self.policy, env.arrays, group, self.repeat, ids, False)
        while len(ids):
            env.continue_step(ids)
            ids = kernel(self.policy, env.arrays, group, self.repeat, ids, True)
        return group

    def _total(self, group: _Group, first: int) -> Episodes | None:
        totals = np.empty((len(group.lengths), group.signals.shape[2]))
        for row, length in enumerate(group.lengths):
            signals, steps = group.signals[row, :length], np.arange(length)
            if not np.isfinite(signals).all():
                return None
            self.kinds.reshape_episodes(signals[:, 1:], steps)
            totals[row] = signals.cumsum(0)[-1]  # in the order in which the collector's loop adds them
            if self.rollout:
                decisions = steps[:: self.repeat]
                numbers, count = np.full(len(decisions), first + row), len(decisions)
                summed = np.add.reduceat(signals, decisions) if self.repeat > 1 else signals
                self.rollout.steps.append(
                    (numbers, decisions, group.obs[row, :count], group.raw[row, :count], summed, None)
                )
                self.rollout.ends.append((numbers[:1], group.latest[row, None], group.terminated[row, None]))
        return Episodes(totals[:, 0], totals[:, 1:], group.lengths)
