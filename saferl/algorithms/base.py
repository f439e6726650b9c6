"""What an algorithm consists of, and the register of the built-in ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.util import find_spec
from typing import Annotated, ClassVar, Literal, TypeVar

from gymnasium import Space

from saferl.errors import SettingsError, suggest
from saferl.learners.protocol import Learner
from saferl.networks import BasePolicy, Policy, TablePolicy
from saferl.settings import NetworkSettings, RuleSettings, RunSettings, Settings, setting
from saferl.settings.base import ALL_TASKS, LONG_RUN, PUBLISHED, AnyCase, Tuned, long_runs
from saferl.settings.code import import_named

Values = Mapping[str, object]  # of settings, by name
_DISCOUNTS = ("gamma", "cost_gamma")
RunSettingsT = TypeVar("RunSettingsT", bound=RunSettings)


class PresetSettings(Settings):
    """Preset"""

    preset: Annotated[Literal["published"] | None, AnyCase] = setting(
        None,
        "published: the paper's method and hyperparameters, aimed at the limit itself and delivering the last policy. "
        "Settings that you give still apply.",
    )

    tuned: ClassVar[Tuned] = {
        PUBLISHED: {
            "margin": 0, "deliver": "last", "lr_decay": False, "gamma": 0.99, "cost_gamma": 0.99, "gae_lambda": 0.95
        }
    }  # fmt: skip


@dataclass(frozen=True, eq=False)
class Algorithm:
    """What `saferl.train` needs to know of an algorithm, yours or a built-in one.

    Args:
        name: How runs and reports call it.
        summary: One line for `saferl list`.
        build: `build(policy, costs, settings)` returns the learner. `costs` is the number of limits that it keeps.
        groups: Its classes of settings, beside those of the run. They bring their tuned defaults with them.
        constrained: Whether it keeps limits. If not, `costs` is 0.
        defaults: Where its defaults differ from those of its groups.
        head: `head(costs, settings)` returns the options of the policy's head; see `saferl.networks.Policy`.
        published: The hyperparameters of its paper, for `preset="published"`.
    """

    name: str
    summary: str
    build: Callable[..., Learner]
    groups: tuple[type[Settings], ...]
    constrained: bool = True
    defaults: Values = field(default_factory=dict)
    head: Callable[..., Values] = field(default=lambda costs, settings: {})
    published: Values = field(default_factory=dict)

    @cached_property
    def settings_class(self) -> type[RunSettings]:
        """All of its settings: those of its groups, the preset and those of the run."""
        return type(f"{self.name} settings", (*self.groups, PresetSettings, RunSettings), {"__module__": __name__})

    def default_values(self, variant: str | None = None) -> dict[str, object]:
        """What replaces the declared defaults: on any task, on a family of tasks, or under the preset `published`."""
        tuned = self.settings_class.tuned_for
        values = {**tuned(ALL_TASKS), **self.defaults, **tuned(variant)}
        values |= self.published if variant == PUBLISHED else {}
        return {name: value for name, value in values.items() if name in self.settings_class.model_fields}

    def with_defaults(self, settings: RunSettingsT, family: str | None, inherited: Values) -> RunSettingsT:
        """Fill in what was not given: from `inherited`, or else from the preset, or else for the `family` of tasks."""
        variant = getattr(settings, "preset", None) or family
        is_long = variant in LONG_RUN and (settings.steps or 0) >= LONG_RUN[variant]
        longer = self.settings_class.tuned_for(long_runs(variant)) if is_long else {}
        defaults = {**self.default_values(variant), **longer, **inherited}
        usual = settings.with_defaults(defaults)
        # A discount applies to each decision. By default, held actions leave the horizon in steps as it was.
        discounts = {name: getattr(usual, name) ** usual.action_repeat for name in _DISCOUNTS if hasattr(usual, name)}
        return settings.with_defaults(defaults | discounts)

    def make_policy(
        self, observations: Space, actions: Space, horizon: int | None, costs: int, settings: Settings
    ) -> BasePolicy:
        """An untrained policy for these spaces: a network if the algorithm has settings for one, or else a table."""
        if isinstance(settings, NetworkSettings):
            return Policy(observations, actions, settings, horizon, self.head(costs, settings))
        return TablePolicy(observations, actions, self.head(costs, settings))

    def read_settings(self, values: Values) -> RunSettings:
        """Check `values`, and raise a `SettingsError` that names what is wrong."""
        for name in values.keys() - self.settings_class.model_fields.keys():
            if owners := [other.name for other in ALGORITHMS.values() if name in other.settings_class.model_fields]:
                raise SettingsError(f"{self.name} has no setting {name!r}. It belongs to {', '.join(owners)}.")
        checked: Callable[..., RunSettings] = self.settings_class
        settings = checked(**values)
        if self.constrained and not settings.limited_keys:
            raise SettingsError(
                f"{self.name} needs a cost limit, and has no default one: pass cost_limit=25, or --cost-limit 25."
            )
        if settings.wandb and not find_spec("wandb"):
            raise SettingsError('wandb needs Weights & Biases. In saferl\'s folder, run: pip install ".[wandb]"')
        return settings


ALGORITHMS: dict[str, Algorithm] = {}


def register(algorithm: Algorithm) -> Algorithm:
    """Make `algorithm` a built-in one, known by its name."""
    if ALGORITHMS.setdefault(algorithm.name, algorithm) is not algorithm:
        raise SettingsError(f"There already is an algorithm called {algorithm.name!r}.")
    for name in sorted(ALGORITHMS):  # lists of them are alphabetical, whichever module imports which
        ALGORITHMS[name] = ALGORITHMS.pop(name)
    return algorithm


def lagrangian_form(plain: Algorithm, *groups: type[Settings]) -> Algorithm:
    """The `-lag` form of an algorithm that learns at every step, with further `groups` of settings."""
    return replace(
        plain,
        name=f"{plain.name}-lag",
        summary=f"{plain.summary}, with Lagrange multipliers",
        groups=(*plain.groups, *groups, RuleSettings),
        constrained=True,
        # λ weighs a cost against the reward, so the rule's gains only suit signals of like size.
        published={name: value for name, value in plain.published.items() if name != "normalize_rewards"},
    )


def find_algorithm(algorithm: str | Algorithm) -> Algorithm:
    """The algorithm of a built-in name, or of `module:name`."""
    found: object = algorithm
    if isinstance(algorithm, str):
        name = algorithm.strip().lower().replace("_", "-")
        if ":" not in name and name not in ALGORITHMS:
            raise SettingsError(
                f"Unknown algorithm {algorithm!r}.{suggest(name, ALGORITHMS)} Known: {', '.join(ALGORITHMS)}."
            )
        found = ALGORITHMS.get(name) or import_named(algorithm)
    if not isinstance(found, Algorithm):
        raise SettingsError(f"Expected an algorithm's name or a saferl.Algorithm; got {found!r:.80}.")
    return found
