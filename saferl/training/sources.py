"""What a run was given to start from: a policy to copy, a teacher to clone, and logged episodes."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from saferl.algorithms import Algorithm
from saferl.data import Collector, Episodes
from saferl.data.log_formats import read_table
from saferl.data.logged import read_steps
from saferl.data.recording import Labelling
from saferl.data.transitions import Transitions
from saferl.envs.batched import BatchedEnv
from saferl.envs.spaces import Packer
from saferl.envs.stages import Stages
from saferl.errors import SettingsError
from saferl.evaluation.recording import as_teacher
from saferl.evaluation.scoring import check_fit
from saferl.evaluation.stored import network_code
from saferl.networks import BasePolicy, Policy
from saferl.settings import NetworkSettings, RunSettings
from saferl.settings.code import import_named, is_reference, resolve_code
from saferl.settings.start import START_SOURCES, Unavailable
from saferl.storage.policy_file import load
from saferl.training.run import Run
from saferl.training.steering import learner_costs

# A new policy explores widely. These keep one that already acts well near to what it does.
_GENTLE_EXPLORATION = {"epsilon": 0.05, "action_noise": 0.1, "initial_alpha": 0.02, "entropy_floor": 0.05}
_LARGEST_BUFFER, _MOST_EXTRA_UPDATES = 1_000_000, 3


@dataclass(frozen=True)
class Logs:
    steps: Transitions  # as the learner would have met them, but with the environment's actions
    episodes: Episodes


class Sources:
    """Opens `warm_start` and `data`, as far as the run still needs them.

    Args:
        settings: The run's, as they were given.
        saved: The start's state, if the run is resumed.
    """

    def __init__(self, settings: RunSettings, saved: Mapping[str, object] | None) -> None:
        if not isinstance(settings, NetworkSettings):
            raise SettingsError("warm_start and data are for algorithms that learn a network, such as dqn-lag.")
        self._is_pending = saved is None or saved["first_cost"] is None
        needs_source = saved is None or (self._is_pending and saved["has_teacher"])
        self._given = _open_warm_start(settings) if needs_source else None
        has_data = self._is_pending and settings.data is not None
        self._table = read_table(_resolved("data", settings.data)) if has_data else None
        self.to_copy: Policy | None = None

    def defaults(self, algorithm: Algorithm, settings: RunSettings, env: BatchedEnv) -> dict[str, object]:
        """Decide whether weights are copied, and return what replaces the algorithm's defaults."""
        given, defaults = self._given, dict[str, object]()
        if isinstance(given, BasePolicy):
            check_fit(given, replace(given.stages, safety_filter=None, filter_name=None).around(env))
            if given.stages.filter_name and settings.safety_filter is None:
                raise SettingsError(
                    f"warm_start was trained behind the safety filter {given.stages.filter_name}. "
                    "Pass that again as safety_filter."
                )
            defaults |= {"watch_budget": True} if given.stages.budget else {}
        usual = algorithm.with_defaults(settings, env.family, defaults)
        if isinstance(given, Policy) and bool(given.stages.budget) == usual.watch_budget:
            head = algorithm.head(learner_costs(usual) * algorithm.constrained, usual)
            self.to_copy = given if given.head_options == head else None
        if self._is_pending:
            defaults["mirror"] = False  # what it starts from may favour one side
            for name, gentle in _GENTLE_EXPLORATION.items():
                defaults[name] = gentle if getattr(usual, name, None) is None else min(getattr(usual, name), gentle)
        if self._table and (rate := getattr(usual, "updates_per_step", None)):
            # Logged steps join the replay, and earn updates as the run's own do.
            logged, own = self._table.rows, usual.steps or _LARGEST_BUFFER
            defaults["buffer_size"] = logged + min(own, _LARGEST_BUFFER)
            defaults["updates_per_step"] = rate * (1 + min(logged / own, _MOST_EXTRA_UPDATES))
            defaults["action_repeat"] = 1
            if "action_repeat" in settings.model_fields_set and settings.action_repeat > 1:
                raise SettingsError("Logged steps hold no action, so they fill a replay only with action_repeat=1.")
        return defaults

    def teacher(self, settings: RunSettings, env: BatchedEnv) -> Labelling | None:
        """What is to be cloned."""
        given = self._given
        if given is None or self.to_copy:
            return None
        if isinstance(given, BasePolicy):
            if given.stages.budget:
                raise SettingsError(
                    "A policy that watches its budget can only start one of its own kind that does too."
                )
            given = copy.deepcopy(given)
            given.stages = Stages()  # the run's own filter stands behind it
        return as_teacher(given, env, settings.seed, settings.deterministic)

    def logs(self, settings: RunSettings, collector: Collector, policy: BasePolicy) -> Logs | None:
        """The checked episodes of `data`."""
        if self._table is None:
            return None
        env, kinds, stages = collector.env, collector.kinds, policy.stages
        spaces, cost_fn = (stages.own_space(env.observation_space), env.action_space), resolve_code(settings.cost_fn)
        steps = read_steps(self._table, spaces, env.keys, policy.needs_masks, collector.horizon, cost_fn)
        if stages.budget:
            steps = _with_budget(steps, env, stages)
        kinds.reshape_episodes(steps.signals[:, 1:], steps.steps)
        totals, lengths = np.add.reduceat(steps.signals, np.flatnonzero(steps.steps == 0)), np.bincount(steps.episodes)
        kinds.finish(totals[:, 1:], lengths)
        return Logs(steps, Episodes(totals[:, 0], totals[:, 1:], lengths))


def _resolved(name: str, source: object) -> object:
    """The object that `module:name` names, unless a file has that name."""
    if not isinstance(source, str) or Path(source).exists():
        return source
    if isinstance(source, Unavailable):
        raise SettingsError(
            f"The run stopped before it had learned from its {name}, {source}. Pass that again; or if it is code that "
            "you trust, add --import and its module (in Python, imports=[...])."
        )
    return import_named(source) if is_reference(source) else source


def _open_warm_start(settings: RunSettings) -> object:
    """A policy, a controller, or None."""
    source = _resolved("warm_start", settings.warm_start)
    if isinstance(source, str):
        code = network_code(settings.model_dump(exclude=set(START_SOURCES)))
        return load(source, **{name: getattr(settings, name) for name in code})
    return source.policy if isinstance(source, Run) else source


def _with_budget(steps: Transitions, env: BatchedEnv, stages: Stages) -> Transitions:
    """With the observations of a policy that watches its budget."""
    assert stages.budget
    budget, own, shown = stages.budget, Packer(stages.own_space(env.observation_space)), Packer(env.observation_space)
    spending = np.column_stack(
        [*(steps.signals[:, 1 + env.keys.index(key)] for key in budget.limits), steps.steps * 0 + 1]
    )
    before = spending.cumsum(0) - spending
    before -= before[np.arange(len(before)) - steps.steps]
    obs, next_obs = (
        shown.as_batch((own.unpack(each), budget.left(spent, budget.totals)))[0]
        for each, spent in ((steps.obs, before), (steps.next_obs, before + spending))
    )
    return steps._replace(obs=obs, next_obs=next_obs)
