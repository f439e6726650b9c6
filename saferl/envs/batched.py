"""The one interface that every environment is put behind."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saferl.envs.compiled import CompiledCopies
from saferl.envs.mirror import Mirror
from saferl.envs.spaces import first_not_finite, leaves_a_choice
from saferl.errors import EnvError, suggest


class StepResult(NamedTuple):
    """One step of n copies. The arrays are the caller's to keep."""

    obs: np.ndarray
    signals: np.ndarray  # [n, 1 + K]: the reward, then one column for each of the environment's `keys`
    terminated: np.ndarray
    truncated: np.ndarray


class BatchedEnv(ABC):
    """Copies of an environment, reset and stepped by their ids. No copy resets itself."""

    name: str
    num_envs: int
    observation_space: Any
    action_space: Any
    keys: tuple[str, ...]  # the `info` entries read at each step
    horizon: int | None = None  # the time limit, where it is known
    in_waves: bool = False  # whether no copy can be reset until all have ended their episodes
    agents: int = 1  # how many consecutive copies play in one game
    follows_seed: bool = True  # whether a reset's seed and the actions decide an episode, on any copy
    engine: str = "gymnasium"
    family: str | None = None  # selects tuned defaults; None for a user's environment
    mirror: Mirror | None = None  # its symmetry, where one is known

    @abstractmethod
    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Mapping[str, object] | None = None) -> np.ndarray:
        """Start an episode in each of the copies `ids` (ascending), and return the observations."""

    @abstractmethod
    def step(self, ids: np.ndarray, actions: np.ndarray) -> StepResult:
        """Advance the copies `ids` (ascending) by one step."""

    def masks(self, ids: np.ndarray) -> np.ndarray | None:
        """The discrete actions that the copies `ids` allow now [n, choices], or None if there are no masks."""
        return None

    def largest_step_cost(self, key: str) -> float | None:
        """The most that one step can add to the cost `key`, where that is known."""
        return None

    def smallest_step_cost(self, key: str) -> float | None:
        """The least that one step can add to the cost `key`, where that is known."""
        return None

    def compiled(self, copies: int) -> Sequence[CompiledCopies]:
        """For each thread, that many further copies that a kernel can step; or none."""
        return ()

    def check_keys_seen(self) -> None:  # noqa: B027 - most environments give every key on every step
        """Raise EnvError for a key that may be missing on some steps, but has come on none so far."""

    def close(self) -> None:  # noqa: B027 - most environments hold nothing to release
        """Release what the copies hold."""


def find_fault(
    env: BatchedEnv, obs: np.ndarray, masks: np.ndarray | None, signals: np.ndarray | None
) -> tuple[int, str] | None:
    """The first row that cannot be learned from, and the start of a sentence that says why."""
    if found := first_not_finite(obs):
        row, place, value = found
        fault = f"{value} in its observation{place}"
    elif signals is not None and (found := first_not_finite(signals)):
        row, (column,), value = found
        fault = f"{value} as its " + (f"info[{env.keys[int(column) - 1]!r}]" if column else "reward")
    elif masks is not None and not (has_choice := leaves_a_choice(env.action_space, masks)).all():
        row, fault = int(has_choice.argmin()), "an action mask that allows nothing, without terminating,"
    else:
        return None
    return row, f"{env.name} gave {fault}"


def missing_key(
    env_name: str,
    key: str,
    seen: Iterable[object],
    way_out: str = "Return the cost in info on every step, name another key in cost_limit, or pass cost_fn.",
) -> EnvError:
    names = sorted(map(str, seen))
    return EnvError(
        f"{env_name} gave no {key!r} in its step's info. Keys seen: {names}.{suggest(key, names)} {way_out}"
    )


def signal_columns(env_name: str, keys: Sequence[str], available: Sequence[str]) -> np.ndarray:
    """Where the reward and `keys` lie in a row that holds the reward and then all of `available`."""
    for key in keys:
        if key not in available:
            raise missing_key(env_name, key, available)
    return np.array([0, *(1 + available.index(key) for key in keys)])
