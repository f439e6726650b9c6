"""Q-learning and SARSA (Sutton and Barto, 2018), with a table for the reward and for each cost."""

from typing import Any

import numpy as np

from saferl.constraints import MultiplierRule
from saferl.data.transitions import Transitions
from saferl.errors import EnvError
from saferl.functional.jit import jit
from saferl.functional.random import uniform
from saferl.learners.per_step import PerStepLearner
from saferl.networks import TablePolicy
from saferl.networks.sampling import Sampler
from saferl.networks.table import state_keys
from saferl.settings.per_step import TabularSettings


@jit()
def action_chances(values: np.ndarray, preference: np.ndarray, temperature: float, mask: np.ndarray) -> np.ndarray:
    """The policy in one state, from its values [actions, S]: what `ValueHead` computes, without torch's overhead."""
    scores = np.where(mask, (values * preference).sum(axis=1), -np.inf)
    chances = np.exp((scores - scores.max()) / temperature) if temperature else (scores == scores.max()) * 1.0
    return chances / chances.sum()


@jit()
def _explore(chances: np.ndarray, mask: np.ndarray, epsilon: float, seed: int, step: int) -> int:
    below = ((1 - epsilon) * chances + epsilon * mask / mask.sum()).cumsum()
    return np.searchsorted(below, uniform(seed, step) * below[-1])


class TabularLearner(PerStepLearner):
    """SARSA's target follows the exploring action that comes next; Q-learning's follows the policy itself."""

    policy: TablePolicy

    def __init__(
        self, policy: TablePolicy, rule: MultiplierRule | None, costs: int, settings: TabularSettings, sarsa: bool
    ) -> None:
        super().__init__(policy, rule, costs, settings)
        self._is_sarsa, self._unmasked = sarsa, np.ones(policy.head.counts[0], bool)
        self._next_actions: dict[int, int] = {}  # by copy: what SARSA has already chosen

    def begin(self, progress: float) -> None:
        super().begin(progress)
        self._epsilon = self.settings.epsilon_at(progress)
        self._preference = self.policy.head.preference.numpy().astype(float)
        self._next_actions.clear()

    def weigh(self, preference: np.ndarray) -> None:
        # The table holds values in the signals' own units.
        self.policy.head.preference.numpy()[:] = preference / self.scale if self.costs else preference

    def end(self, *args: Any) -> dict[str, Any]:
        return super().end(*args) | {"epsilon": self._epsilon, "states": len(self.policy.rows)}

    def _chances(self, key: Any, mask: np.ndarray) -> np.ndarray:
        values = self.policy.values[self.policy.rows.get(key, 0)]
        return action_chances(values, self._preference, float(self.policy.head.temperature), mask)

    def sampler(self, deterministic: bool = False) -> Sampler:
        def sample(
            obs: np.ndarray, steps: np.ndarray, seeds: np.ndarray, masks: np.ndarray | None, ids: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            raw = np.empty(len(ids), np.int64)
            for row, key in enumerate(state_keys(obs)):
                mask, chosen = self._unmasked if masks is None else masks[row], self._next_actions.pop(ids[row], None)
                raw[row] = (
                    _explore(self._chances(key, mask), mask, self._epsilon, seeds[row], steps[row])
                    if chosen is None
                    else chosen
                )
            return raw[:, None], raw + self.policy.action_space.start

        return sample

    def learn_from(self, step: Transitions) -> None:
        self.note(step)
        policy = self.policy
        for row, (key, next_key) in enumerate(zip(state_keys(step.obs), state_keys(step.next_obs), strict=True)):
            if not self.may_update:
                return
            if self.before_update:
                self.before_update(step)
            target = step.signals[row, : 1 + self.costs]
            if not step.terminated[row]:
                mask = self._unmasked if step.next_masks is None else step.next_masks[row]
                chances, next_values = self._chances(next_key, mask), policy.values[policy.rows.get(next_key, 0)]
                if self._is_sarsa:
                    action = _explore(chances, mask, self._epsilon, step.seeds[row], step.steps[row] + 1)
                    if not step.done[row]:
                        self._next_actions[step.ids[row]] = action
                target = target + self._discounts * (next_values[action] if self._is_sarsa else chances @ next_values)

            state = policy.row_of(key)
            if state > self.settings.max_states:
                raise EnvError(
                    f"The table has passed max_states, {self.settings.max_states:,}. If the states are continuous, "
                    "round them or use dqn-lag."
                )
            values = policy.values[state, step.actions[row, 0]]
            error = target - values
            values += self._rate * error
            self.count_update({"td_error": abs(float(error[0])), "q": float(values[0])})
