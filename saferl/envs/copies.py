"""Copies of a user's Gymnasium-style environment, stepped in this process."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from saferl.envs.batched import BatchedEnv, Step, missing_key
from saferl.envs.spaces import check_spaces, pack_observations
from saferl.errors import EnvError

CostFunction = Callable[[Any, Any, Any, Mapping[str, Any]], Any]


def short_seed(seed: int) -> int:
    """A seed that any generator takes: NumPy's old one stops at 32 bits, and C's int at 31."""
    return int(seed) % 2**31


def time_limit(env: Any) -> int | None:
    while env is not None:
        limit = vars(env).get("_max_episode_steps") if hasattr(env, "__dict__") else None
        if isinstance(limit, int):
            return limit
        env = getattr(env, "env", None)
    return None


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

    def __init__(
        self,
        name: str,
        envs: Sequence[Any],
        keys: Sequence[str] | None,
        cost_fn: CostFunction | None,
        owned: bool,
    ) -> None:
        self.name, self.num_envs, self.horizon = name, len(envs), time_limit(envs[0])
        self.observation_space, self.action_space = check_spaces(name, envs[0])
        self._envs, self._cost_fn, self._owned = envs, cost_fn, owned
        self._last_obs: list[Any] = [None] * len(envs)
        self.keys = tuple(keys) if keys is not None else self._probe_keys()

    def _probe_keys(self) -> tuple[str, ...]:
        self.reset(np.array([0]), np.array([0]))
        self.action_space.seed(0)
        return ("cost",) if "cost" in self._step_one(0, self.action_space.sample())[-1] else ()

    def reset(
        self, ids: np.ndarray, seeds: np.ndarray, options: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        extra = {"options": options} if options else {}
        observations = []
        for copy, seed in zip(ids, seeds, strict=True):
            result = self._envs[copy].reset(seed=short_seed(seed), **extra)
            if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
                raise EnvError(f"reset of {self.name} must return (observation, info), as in Gymnasium.")
            observations.append(self._keep(copy, result[0]))
        return pack_observations(self.name, self.observation_space, observations)

    def step(self, ids: np.ndarray, actions: np.ndarray) -> Step:
        observations, signals, ends = [], [], []
        for copy, action in zip(ids, actions, strict=True):
            obs, reward, terminated, truncated, info = self._step_one(copy, action)
            observations.append(obs)
            signals.append(read_signals(self.name, self.keys, reward, info))
            ends.append((bool(terminated), bool(truncated)))
        terminated, truncated = np.array(ends).T
        return Step(
            pack_observations(self.name, self.observation_space, observations),
            np.array(signals),
            terminated,
            truncated,
        )

    def _step_one(self, copy: int, action: Any) -> tuple[Any, Any, Any, Any, Mapping[str, Any]]:
        result = self._envs[copy].step(action)
        if not (
            isinstance(result, tuple | list) and len(result) in (5, 6) and isinstance(result[-1], Mapping)
        ):
            raise EnvError(
                f"step of {self.name} must return (observation, reward, terminated, truncated, info), "
                "or those with the cost after the reward. Old Gym's four values are not supported."
            )
        obs, reward, *cost, terminated, truncated, info = result
        if cost:
            info = with_cost(info, cost[0])
        if self._cost_fn:
            info = with_cost(info, self._cost_fn(self._last_obs[copy], action, obs, info))
        return self._keep(copy, obs), reward, terminated, truncated, info

    def _keep(self, copy: int, obs: Any) -> Any:
        # An environment may write its next observation into the array that it returned last.
        if self._cost_fn:
            self._last_obs[copy] = deepcopy(obs)
        return obs

    def close(self) -> None:
        for env in self._envs if self._owned else ():
            if hasattr(env, "close"):
                env.close()
