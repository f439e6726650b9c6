"""Batched environments that stand in front of another."""

from collections.abc import Callable, Sequence
from itertools import repeat

import numpy as np

from saferl.envs.adapters.base import Options
from saferl.envs.adapters.signals import CostFunction, SignalReader
from saferl.envs.batched import BatchedEnv, StepResult
from saferl.envs.compiled import CompiledCopies
from saferl.envs.spaces import Packer
from saferl.errors import SettingsError

_TAKEN_OVER = (
    *("name", "num_envs", "observation_space", "action_space", "horizon"),
    *("in_waves", "agents", "follows_seed", "engine", "family"),
)


class Layer(BatchedEnv):
    """Is `env` in all but its `keys`."""

    def __init__(self, env: BatchedEnv, keys: Sequence[str]) -> None:
        self.env, self.keys = env, tuple(keys)
        vars(self).update({name: getattr(env, name) for name in _TAKEN_OVER})

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Options = None) -> np.ndarray:
        return self.env.reset(ids, seeds, options)

    def masks(self, ids: np.ndarray) -> np.ndarray | None:
        return self.env.masks(ids)


class Borrowed(Layer):
    """The `keys` of a batched environment that the user has made, and that is the user's to close."""

    def __init__(self, env: BatchedEnv, keys: Sequence[str]) -> None:
        if missing := [key for key in keys if key not in env.keys]:
            raise SettingsError(
                f"The batched {env.name} reads {list(env.keys)}, but {missing} is asked for. "
                "Give make_batched the same cost_limit and at_least."
            )
        super().__init__(env, keys)
        self.mirror = env.mirror  # a layer with a user's function drops it: that may tell left from right
        self._columns = np.array([0, *(1 + env.keys.index(key) for key in keys)])

    def step(self, ids: np.ndarray, actions: np.ndarray) -> StepResult:
        obs, signals, terminated, truncated = self.env.step(ids, actions)
        return StepResult(obs, signals.take(self._columns, 1), terminated, truncated)

    def compiled(self, copies: int) -> Sequence[CompiledCopies]:
        return self.env.compiled(copies) if self.keys == self.env.keys else ()

    def largest_step_cost(self, key: str) -> float | None:
        return self.env.largest_step_cost(key)

    def smallest_step_cost(self, key: str) -> float | None:
        return self.env.smallest_step_cost(key)


class WithCostFunction(Layer):
    """A built-in task, opened with all its keys, whose costs come from `cost_fn`. So their range is unknown."""

    def __init__(
        self,
        env: BatchedEnv,
        cost_fn: Callable[..., object],
        max_episode_steps: int | None,
        keys: Sequence[str],
        extra_keys: Sequence[str],
    ) -> None:
        super().__init__(env, (*keys, *extra_keys))
        self._cost_fn = CostFunction(cost_fn, env.num_envs, max_episode_steps)
        self._reader = SignalReader(env.name, [key for key in extra_keys if key not in keys])
        self._actions = Packer(env.action_space)

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Options = None) -> np.ndarray:
        obs = self.env.reset(ids, seeds, options)
        self._cost_fn.start(ids.tolist(), obs)
        return obs

    def step(self, ids: np.ndarray, actions: np.ndarray) -> StepResult:
        obs, signals, terminated, truncated = self.env.step(ids, actions)
        keys, rewards = self.env.keys, signals[:, 0].tolist()
        infos = list[dict](map(dict, map(zip, repeat(keys), signals[:, 1:].tolist())))
        if (masks := self.masks(ids)) is not None:
            infos = [info | {"action_mask": mask} for info, mask in zip(infos, masks, strict=True)]
        columns = obs.copy(), rewards, terminated.tolist(), truncated.tolist(), infos
        costed = self._cost_fn.infos(ids.tolist(), self._actions.unstack(actions), columns)
        return StepResult(obs, self._reader.read(self.keys, rewards, costed), terminated, truncated)

    def check_keys_seen(self) -> None:
        self._reader.check_seen()

    def close(self) -> None:
        self.env.close()
