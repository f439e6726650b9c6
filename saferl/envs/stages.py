"""What stands between a policy and its environment: the budget that it watches, and the user's safety filter."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box, Tuple

from saferl.envs.adapters.layers import Layer
from saferl.envs.batched import BatchedEnv, StepResult
from saferl.envs.mirror import Reflection
from saferl.envs.spaces import Packer, first_not_finite
from saferl.errors import SettingsError

if TYPE_CHECKING:
    from torch import Tensor

SafetyFilter = Callable[[object, object], object]
Numbers = TypeVar("Numbers", np.ndarray, "Tensor")  # tensors in an export


@dataclass(frozen=True)
class BudgetWatch:
    """Shows the policy the share of each limit, and of the `horizon`, that its episode has left."""

    limits: Mapping[str, float]
    horizon: int

    @property
    def size(self) -> int:
        """Of what is spent: each cost so far, and then the steps."""
        return len(self.limits) + 1

    @property
    def totals(self) -> np.ndarray:
        return np.array([*self.limits.values(), self.horizon], np.float32)

    def space(self, observations: Space) -> Tuple:
        return Tuple([observations, Box(-1, np.inf, (self.size,), np.float32)])

    @staticmethod
    def left(spent: Numbers, totals: Numbers) -> Numbers:
        """[n, size]. How far an episode is beyond twice its limit is of no use to know."""
        return ((totals - spent) / (abs(totals) + (totals == 0))).clip(min=-1)


@dataclass(frozen=True)
class Stages:
    budget: BudgetWatch | None = None
    safety_filter: SafetyFilter | None = None
    filter_name: str | None = None  # of the one that the policy was judged with, which a stored policy lacks

    def __bool__(self) -> bool:
        return bool(self.budget or self.safety_filter or self.filter_name)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a filter may hold a solver or a connection

    def own_space(self, shown: Space) -> Space:
        """The environment's observation space, given the one that the policy's network is shown."""
        return shown[0] if self.budget and isinstance(shown, Tuple) else shown

    def describe(self) -> dict[str, object]:
        """For a policy file."""
        return {"budget": self.budget and asdict(self.budget), "filter_name": self.filter_name}

    @classmethod
    def rebuild(cls, description: Mapping[str, Any]) -> Self:
        budget = description.get("budget")
        return cls(budget and BudgetWatch(**budget), None, description.get("filter_name"))

    def around(self, env: BatchedEnv) -> BatchedEnv:
        """`env` as a policy with these stages meets it."""
        self.check_filter()
        return StagedEnv(env, self) if self else env

    def check_filter(self) -> None:
        if self.filter_name and not self.safety_filter:
            raise SettingsError(
                f"The policy was judged with the safety filter {self.filter_name}, and its verdict does not hold "
                "without it. Pass it again as safety_filter."
            )

    def filtered(self, observations: Sequence[object], actions: np.ndarray, packer: Packer) -> np.ndarray:
        """The filter's word on each of the packed `actions`."""
        assert self.safety_filter
        chosen = list(map(self.safety_filter, observations, packer.unstack(actions.copy())))
        try:
            packed = packer.stack(chosen)
        except ValueError as error:
            raise SettingsError(f"safety_filter gave an action that does not fit its space: {error}.") from None
        if first_not_finite(packed):
            raise SettingsError("safety_filter gave an action that is not finite.")
        return packed


class StagedEnv(Layer):
    """To a learner, the filter is part of the environment, and the budget part of the observation."""

    def __init__(self, env: BatchedEnv, stages: Stages) -> None:
        super().__init__(env, env.keys)
        self.stages, self._actions, budget = stages, Packer(env.action_space), stages.budget
        self.observation_space = budget.space(env.observation_space) if budget else env.observation_space
        self._own, shown = Packer(env.observation_space), Packer(self.observation_space)
        self._dtype, self._names = shown.dtype, [leaf.name for leaf in shown.leaves]
        self._latest: list[object] = [None] * env.num_envs
        self._steps = self._interventions = 0
        if budget:
            if missing := [key for key in budget.limits if key not in env.keys]:
                raise SettingsError(f"The policy watches its budget of {missing}, so give those a limit too.")
            self._columns = [1 + env.keys.index(key) for key in budget.limits]
            self._spent, self._totals = np.zeros((env.num_envs, budget.size), np.float32), budget.totals
            if env.mirror and not stages.safety_filter:
                seen = Reflection.joined(env.mirror.observations, Reflection.none(budget.size))
                self.mirror = env.mirror._replace(observations=seen)

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Mapping[str, object] | None = None) -> np.ndarray:
        if self.stages.budget:
            self._spent[ids] = 0
        return self._show(ids, self.env.reset(ids, seeds, options))

    def step(self, ids: np.ndarray, actions: np.ndarray) -> StepResult:
        if self.stages.safety_filter:
            proposed, actions = actions, self.stages.filtered([self._latest[i] for i in ids], actions, self._actions)
            self._steps += len(ids)
            self._interventions += int((actions != proposed).reshape(len(ids), -1).any(1).sum())
        step = self.env.step(ids, actions)
        if self.stages.budget:
            self._spent[ids] += np.column_stack([step.signals[:, self._columns], np.ones(len(ids))]).astype(np.float32)
        return step._replace(obs=self._show(ids, step.obs))

    def _show(self, ids: np.ndarray, obs: np.ndarray) -> np.ndarray:
        if self.stages.safety_filter:
            for copy, observation in zip(ids, self._own.unstack(obs.copy()), strict=True):
                self._latest[copy] = observation
        if not self.stages.budget:
            return obs
        shown, left = np.empty(len(ids), self._dtype), self.stages.budget.left(self._spent[ids], self._totals)
        for name, column in zip(self._names, [*(leaf.column(obs) for leaf in self._own.leaves), left], strict=True):
            shown[name] = column
        return shown

    def take_filtered_share(self) -> float | None:
        """Of the steps since the last call, the share whose action the filter changed."""
        steps, interventions, self._steps, self._interventions = self._steps, self._interventions, 0, 0
        return interventions / steps if steps else None

    def largest_step_cost(self, key: str) -> float | None:
        return self.env.largest_step_cost(key)

    def smallest_step_cost(self, key: str) -> float | None:
        return self.env.smallest_step_cost(key)

    def check_keys_seen(self) -> None:
        self.env.check_keys_seen()


def filtered_share(env: BatchedEnv) -> float | None:
    """As `StagedEnv.take_filtered_share`; None for an environment without a filter."""
    return env.take_filtered_share() if isinstance(env, StagedEnv) else None
