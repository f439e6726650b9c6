"""A pool of Gymnasium-style environments behind the batched interface, with all they return checked."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from saferl.envs.batched import BatchedEnv, Step, missing_key
from saferl.envs.pools.base import Pool
from saferl.envs.spaces import check_spaces, pack_observations
from saferl.errors import EnvError

CostFunction = Callable[[Any, Any, Any, Mapping[str, Any]], Any]


def short_seed(seed: int) -> int:
    """A seed that any generator takes: NumPy's old one stops at 32 bits, and C's int at 31."""
    return int(seed) % 2**31


def with_cost(info: Mapping[str, Any], cost: Any) -> Mapping[str, Any]:
    return {**info, **cost} if isinstance(cost, Mapping) else {**info, "cost": cost}


def read_signals(env_name: str, keys: Sequence[str], reward: Any, info: Mapping[str, Any]) -> list[float]:
    signals = []
    for key in (None, *keys):
        if key is not None and key not in info:
            raise missing_key(env_name, key, info)
        value = reward if key is None else info[key]
        try:
            signals.append(float(value if isinstance(value, int | float) else np.asarray(value).item()))
        except (TypeError, ValueError):
            what = "The reward" if key is None else f"info[{key!r}]"
            raise EnvError(
                f"{what} of {env_name} must be one number; got {value!r:.80}. Give each cost a key of its own."
            ) from None
    return signals


class Copies(BatchedEnv):
    """With `keys=None`, the cost is read if the environment's first step has one."""

    def __init__(self, name: str, pool: Pool, keys: Sequence[str] | None, cost_fn: CostFunction | None) -> None:
        self.name, self.pool, self._cost_fn = name, pool, cost_fn
        self.num_envs, self.horizon, self.in_waves = pool.size, pool.horizon, pool.in_waves
        self.observation_space, self.action_space = pool.observation_space, pool.action_space
        self._last_obs: list[Any] = [None] * pool.size
        try:
            check_spaces(name, self.observation_space, self.action_space)
            self.keys = tuple(keys) if keys is not None else self._probe_keys()
        except BaseException:
            pool.close()
            raise

    def _probe_keys(self) -> tuple[str, ...]:
        self.reset(np.array([0]), np.array([0]))
        actions = deepcopy(self.action_space)
        actions.seed(0)
        return ("cost",) if "cost" in self.raw_step([0], [actions.sample()])[0][-1] else ()

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Mapping[str, Any] | None = None) -> np.ndarray:
        results = self.pool.reset(ids.tolist(), list(map(short_seed, seeds)), options)
        for copy, result in zip(ids, results, strict=True):
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
                raise EnvError(f"reset of {self.name} must return (observation, info), as in Gymnasium.")
            self._remember(copy, result[0])
        return pack_observations(self.name, self.observation_space, [obs for obs, _ in results])

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Step:
        # A Discrete action goes as a plain int, which is the same in and out of process.
        given = actions.tolist() if isinstance(self.action_space, Discrete) else list(actions)
        observations, rewards, terminated, truncated, infos = zip(*self.raw_step(ids.tolist(), given), strict=True)
        return Step(
            pack_observations(self.name, self.observation_space, observations),
            np.array([read_signals(self.name, self.keys, *step) for step in zip(rewards, infos, strict=True)]),
            np.fromiter(map(bool, terminated), bool),
            np.fromiter(map(bool, truncated), bool),
        )

    def raw_step(self, ids: Sequence[int], actions: Sequence[Any]) -> list[tuple]:
        """Gymnasium's five values for each copy, with the cost in the info."""
        steps = []
        for copy, action, result in zip(ids, actions, self.pool.step(ids, actions), strict=True):
            if not (isinstance(result, tuple | list) and len(result) in (5, 6) and isinstance(result[-1], Mapping)):
                raise EnvError(
                    f"step of {self.name} must return (observation, reward, terminated, truncated, info), "
                    "or those with the cost after the reward. Old Gym's four values are not supported."
                )
            obs, reward, *cost, terminated, truncated, info = result
            if cost:
                info = with_cost(info, cost[0])
            if self._cost_fn:
                info = with_cost(info, self._cost_fn(self._last_obs[copy], action, obs, info))
            self._remember(copy, obs)
            steps.append((obs, reward, terminated, truncated, info))
        return steps

    def _remember(self, copy: int, obs: Any) -> None:
        if self._cost_fn:  # a copy, as an environment may write its next observation into the same array
            self._last_obs[copy] = deepcopy(obs)

    def close(self) -> None:
        self.pool.close()
