"""Putting a run's parts together from its settings."""

from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np

from saferl.algorithms import Algorithm
from saferl.data import Collector
from saferl.data.collector import ENDLESS_AFTER
from saferl.envs.batched import BatchedEnv
from saferl.envs.sources import open_env
from saferl.errors import SettingsError
from saferl.evaluation.judge import make_collector
from saferl.evaluation.scoring import check_fit
from saferl.learners.protocol import Learner
from saferl.networks import BasePolicy, Policy
from saferl.networks.threads import seeded
from saferl.settings import NetworkSettings, OnPolicySettings, RunSettings
from saferl.settings.run import SCORING_SETTINGS
from saferl.training.budget import Budget
from saferl.training.sources import Sources
from saferl.training.start import Start
from saferl.training.steering import learner_costs, stages_of

_SHAPING_SETTINGS = NetworkSettings.model_fields.keys() - {"network", "device", "initial_std"}
_FEWEST_IN_THE_TAIL = 8  # episodes of a collect
_TRAINING_SHARE = 0.4  # of total_time. Validation and the verdict may take half as many steps again, and as many.


@dataclass(frozen=True)
class Parts:
    settings: RunSettings  # with every default filled in
    env: BatchedEnv
    eval_env: BatchedEnv
    collector: Collector
    policy: BasePolicy
    learner: Learner
    start: Start | None  # stands before the learner, in a run with warm_start or data
    episode_length: float  # of one trial episode


def as_algorithm(learner: Learner) -> Algorithm:
    """A learner that is already built, with its own policy and settings."""
    if not all(hasattr(learner, name) for name in ("policy", "collect", "update")):
        raise SettingsError(f"Expected an algorithm's name, a saferl.Algorithm or a learner; got {learner!r:.80}.")
    name, constrained = type(learner).__name__, bool(getattr(learner, "costs", True))
    return Algorithm(name, "A ready-made learner", lambda *_: learner, (), constrained)


def assemble(
    algorithm: Algorithm,
    settings: RunSettings,
    resources: ExitStack,
    saved: Mapping[str, Mapping[str, object]] | None = None,
    trial_steps: int | None = None,
    policy: BasePolicy | None = None,
) -> Parts:
    """`resources` will close the environments. `saved` is the checkpoint that is about to be loaded.

    With `trial_steps`, the parts are only tried out, for that many steps.
    """
    if settings.warm_start is not None and policy:
        raise SettingsError("Give a policy to train further, or warm_start, not both.")
    sources = None
    if (settings.warm_start is not None or settings.data is not None) and (saved is None or "start" in saved):
        sources = Sources(settings, saved and saved["start"])

    env = resources.enter_context(closing(open_env(settings, is_probed=not trial_steps)))
    inherited = sources.defaults(algorithm, settings, env) if sources else {}
    copied = sources.to_copy if sources else None
    inherited |= _shape_of(copied or policy, settings)
    if isinstance(given := copied or policy, Policy):
        inherited["network"] = given.settings.network
    if settings.total_time:
        inherited["max_time"] = _TRAINING_SHARE * settings.total_time
    if "entropy_bonus" in settings.model_fields_set:
        inherited["final_std"] = None  # a bonus acts only on a noise that is learned
    if not (copied or policy or trial_steps) and _should_watch(algorithm, settings, env, inherited):
        inherited["watch_budget"] = True
    usual = algorithm.with_defaults(settings, env.family, inherited)
    stages = stages_of(usual, env)
    env = stages.around(env)
    if obstacle := _against_mirror(usual, env):
        if "mirror" in settings.model_fields_set:
            raise SettingsError(f"mirror: {obstacle}.")
        inherited["mirror"] = False
    settings = algorithm.with_defaults(settings, env.family, inherited)
    eval_env = env  # no episode is under way between collects, so scoring can use the same copies
    if settings.eval_env is not None:
        eval_env = open_env(settings.model_copy(update={"env": settings.eval_env}), env.keys, is_probed=not trial_steps)
        resources.callback(eval_env.close)
        eval_env = stages.around(eval_env)

    collector, costs = make_collector(env, settings, "training"), learner_costs(settings) * algorithm.constrained
    with seeded(settings.seed):
        if policy is None or algorithm.groups:
            new = algorithm.make_policy(env.observation_space, env.action_space, collector.horizon, costs, settings)
            if policy:
                _check_kind(policy, new, algorithm, env)
            if copied:
                _copy_weights(copied, new)
            policy = policy or new
        check_fit(policy, env)
        policy.stages = stages
        if isinstance(policy, Policy) and env.mirror and getattr(settings, "mirror", False):
            policy.make_symmetric(env.mirror)
        learner = algorithm.build(policy, costs, settings)
    policy.trained_under, policy.deterministic = settings.model_dump(include=set(SCORING_SETTINGS)), False

    # One episode, so that a faulty environment fails before anything is written.
    length = _try_episode(policy, env, settings, trial_steps)
    policy.needs_masks = env.masks(np.array([0])) is not None
    if settings.eval_env is not None:
        check_fit(policy, eval_env)
        _try_episode(policy, eval_env, settings, trial_steps)
    start = None
    if sources:
        start = Start(learner, settings, sources.teacher(settings, env), sources.logs(settings, collector, policy))
    return Parts(settings, env, eval_env, collector, policy, learner, start, length)


def _against_mirror(settings: RunSettings, env: BatchedEnv) -> str | None:
    """Why the setting `mirror` cannot be followed, if it is on."""
    if not (isinstance(settings, NetworkSettings) and settings.mirror):
        return None
    if settings.network or settings.recurrent:
        return "only the built-in network without a memory can be made symmetric"
    if not env.mirror:
        return (
            f"saferl knows no mirror image of {env.name}. Navigation tasks other than Circle have one, unless they are "
            "given a layout, cost_fn or safety_filter"
        )
    return None


def _should_watch(algorithm: Algorithm, given: RunSettings, env: BatchedEnv, inherited: Mapping[str, object]) -> bool:
    """Watching the budget beats a lower mean only if a collect holds enough of the worst episodes to learn from."""
    settings = algorithm.with_defaults(given, env.family, inherited)
    levels = [level for key in settings.limits if (level := settings.level_of(key))]
    is_open = "watch_budget" not in given.model_fields_set
    if not (is_open and levels and algorithm.constrained and isinstance(settings, OnPolicySettings)):
        return False
    env = stages_of(settings.model_copy(update={"watch_budget": False}), env).around(env)
    horizon = make_collector(env, settings, "trial").horizon
    with seeded(settings.seed):
        policy = algorithm.make_policy(env.observation_space, env.action_space, horizon, 0, settings)
    budget = Budget(settings, horizon or _try_episode(policy, env, settings, None), policy.packer.row_bytes)
    return budget.next_episodes() * (1 - max(levels)) >= _FEWEST_IN_THE_TAIL


def _try_episode(policy: BasePolicy, env: BatchedEnv, settings: RunSettings, most_steps: int | None) -> float:
    trial = make_collector(env, settings, "trial")
    trial.max_episode_steps = most_steps or trial.max_episode_steps
    trial.endless_after = int(np.clip(settings.steps or ENDLESS_AFTER, 10_000, ENDLESS_AFTER))
    return float(trial.score(policy, 1).lengths[0])


def _shape_of(policy: BasePolicy | None, settings: RunSettings) -> dict[str, object]:
    """The settings that a run takes over from the policy that it starts with."""
    if not (isinstance(policy, Policy) and isinstance(settings, NetworkSettings)):
        return {}
    shape = {name: getattr(policy.settings, name) for name in _SHAPING_SETTINGS}
    for name in shape.keys() & settings.model_fields_set:
        if getattr(settings, name) != shape[name]:
            raise SettingsError(
                f"The policy to start from has {name}={shape[name]}. Leave {name} out, and it is taken from there."
            )
    return shape


def _check_kind(given: BasePolicy, new: BasePolicy, algorithm: Algorithm, env: BatchedEnv) -> None:
    check_fit(given, env)
    if not isinstance(given, type(new)) or given.head_options != new.head_options:
        raise SettingsError(
            f"{algorithm.name} cannot train that policy in place, which is of another kind. "
            "Pass it as warm_start, and it is cloned."
        )


def _copy_weights(start: BasePolicy, policy: BasePolicy) -> None:
    """With the normaliser, so that `policy` acts as `start` does."""
    try:
        policy.load_state_dict(start.state_dict())
    except RuntimeError as error:
        raise SettingsError(f"The weights of warm_start do not fit this run's network: {error}") from None
