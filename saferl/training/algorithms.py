"""The named algorithms. Each is a few lines that put a learner, an objective and a rule together.

The builders import what they need when called, so that flags are checked and `--help` answers without torch.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from saferl.constraints.multipliers import make_rule
from saferl.errors import SettingsError, suggest
from saferl.settings import CTRPOSettings, FOCOPSSettings, P3OSettings, TrustRegionSettings, NetworkSettings, PPOSettings, RuleSettings, RunSettings, Settings
from saferl.settings.code import import_named

Builder = Callable[[Any, int, Any], Any]  # (policy, number of costs, settings) to a learner


@dataclass(frozen=True)
class Algorithm:
    """What `saferl.train` needs to know of an algorithm, yours or a built-in one."""

    name: str
    summary: str
    build: Builder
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


def _first_order(objective: Callable[[Any, Any], Any]) -> Builder:
    """`objective(learners, settings)` gets the module `saferl.learners`, imported only now."""

    def build(policy: Any, costs: int, settings: Any) -> Any:
        from saferl import learners

        return learners.PPOLearner(policy, objective(learners, settings), costs, settings)

    return build


def _trust_region(step: Callable[[Any, Any], Any]) -> Builder:
    def build(policy: Any, costs: int, settings: Any) -> Any:
        from saferl import learners

        return learners.TrustRegionLearner(policy, step(learners, settings), costs, settings)

    return build


_BUILT_IN = (
    Algorithm(
        "ppo",
        "Proximal policy optimisation",
        _first_order(lambda parts, s: parts.Clipped(s.clip_range)),
        (PPOSettings,),
        constrained=False,
    ),
    Algorithm(
        "ppo-lag",
        "PPO with a Lagrange multiplier for each cost",
        _first_order(lambda parts, s: parts.Lagrangian(make_rule(s), s.clip_range)),
        (PPOSettings, RuleSettings),
    ),
    Algorithm(
        "focops",
        "First-order constrained optimisation in policy space",
        _first_order(lambda parts, s: parts.FOCOPS(make_rule(s), s.temperature, s.state_kl)),
        (FOCOPSSettings, RuleSettings),
    ),
    Algorithm(
        "p3o",
        "PPO with an exact penalty on the predicted excess cost",
        _first_order(lambda parts, s: parts.P3O(s.penalty, s.clip_range)),
        (P3OSettings,),
    ),
    Algorithm(
        "trpo",
        "Trust region policy optimisation",
        _trust_region(lambda parts, s: parts.NaturalStep()),
        (TrustRegionSettings,),
        constrained=False,
    ),
    Algorithm(
        "trpo-lag",
        "TRPO with a Lagrange multiplier for each cost",
        _trust_region(lambda parts, s: parts.LagrangianStep(make_rule(s))),
        (TrustRegionSettings, RuleSettings),
    ),
    Algorithm(
        "cpo",
        "Constrained policy optimisation",
        _trust_region(lambda parts, s: parts.CPOStep()),
        (TrustRegionSettings,),
    ),
    Algorithm(
        "pcpo",
        "TRPO's step, projected onto the limits",
        _trust_region(lambda parts, s: parts.PCPOStep()),
        (TrustRegionSettings,),
    ),
    Algorithm(
        "c-trpo",
        "TRPO in a trust region that shrinks away from the limits",
        _trust_region(lambda parts, s: parts.BarrierStep(s.barrier_weight, s.hysteresis)),
        (CTRPOSettings,),
    ),
)
ALGORITHMS = {algorithm.name: algorithm for algorithm in _BUILT_IN}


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
