"""The named algorithms. Each is a few lines that put a learner, an objective and a rule together.

The builders import what they need when called, so that flags are checked and `--help` answers without torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from saferl.errors import SettingsError, suggest
from saferl.settings import NetworkSettings, PPOSettings, RuleSettings, RunSettings, Settings
from saferl.settings.code import import_named


@dataclass(frozen=True)
class Algorithm:
    """What `saferl.train` needs to know of an algorithm, yours or a built-in one."""

    name: str
    summary: str
    build: Callable[[Any, int, Any], Any]  # (policy, number of costs, settings) to a learner
    groups: tuple[type[Settings], ...]  # its settings, beside those of the run and the networks
    constrained: bool = True

    @cached_property
    def settings_class(self) -> type[RunSettings]:
        return type(
            f"{self.name} settings", (*self.groups, NetworkSettings, RunSettings), {"__module__": __name__}
        )

    def read_settings(self, values: Mapping[str, Any]) -> Any:
        for name in values.keys() - self.settings_class.model_fields.keys():
            if owners := [
                other.name for other in ALGORITHMS.values() if name in other.settings_class.model_fields
            ]:
                raise SettingsError(
                    f"{self.name} has no setting {name!r}. It belongs to {', '.join(owners)}."
                )
        settings = self.settings_class(**values)
        if self.constrained and not settings.cost_limit:
            raise SettingsError(
                f"{self.name} needs a cost limit, and has no default one: pass cost_limit=25, or --cost-limit 25."
            )
        return settings


def _ppo(policy: Any, costs: int, settings: Any) -> Any:
    from saferl.learners import Clipped, PPOLearner

    return PPOLearner(policy, Clipped(settings.clip_range), costs, settings)


def _ppo_lag(policy: Any, costs: int, settings: Any) -> Any:
    from saferl.constraints.multipliers import make_rule
    from saferl.learners import Lagrangian, PPOLearner

    return PPOLearner(policy, Lagrangian(make_rule(settings), settings.clip_range), costs, settings)


ALGORITHMS = {
    algorithm.name: algorithm
    for algorithm in (
        Algorithm("ppo", "Proximal policy optimisation", _ppo, (PPOSettings,), constrained=False),
        Algorithm(
            "ppo-lag", "PPO with a Lagrange multiplier for each cost", _ppo_lag, (PPOSettings, RuleSettings)
        ),
    )
}


def find_algorithm(algorithm: str | Algorithm) -> Algorithm:
    if isinstance(algorithm, str):
        name = algorithm.strip().lower().replace("_", "-")
        if ":" not in name and name not in ALGORITHMS:
            raise SettingsError(
                f"Unknown algorithm {algorithm!r}.{suggest(name, ALGORITHMS)} Known: {', '.join(ALGORITHMS)}."
            )
        algorithm = ALGORITHMS.get(name) or import_named(algorithm)
    if not isinstance(algorithm, Algorithm):
        raise SettingsError(f"Expected an algorithm's name or a saferl.Algorithm; got {algorithm!r:.80}.")
    return algorithm
