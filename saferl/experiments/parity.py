"""Comparing a native task with a recording of the official one."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from saferl.data import Collector
from saferl.envs.catalog import open_native
from saferl.envs.navigation import NavigationTask
from saferl.envs.navigation.engine import NavigationEnv
from saferl.envs.navigation.tasks import TASKS
from saferl.envs.official.engine import OfficialEnv
from saferl.envs.velocity.engine import VelocityEnv
from saferl.envs.velocity.tasks import VelocityTask
from saferl.experiments.controllers import Controller
from saferl.settings import EnvSettings

Recording = Mapping[str, np.ndarray]
AGREEMENT = 3.5  # two means agree within this many standard errors of their difference
_STATE = "state."
_EVERY = 7  # of navigation's many steps, so many to one that is looked at, which takes as long as the step


class _Recorder(OfficialEnv):
    """Keeps a uniform sample of the steps away from contact, and another of those at contact."""

    def __init__(self, task: NavigationTask | VelocityTask, settings: EnvSettings, keep: int) -> None:
        every = _EVERY if isinstance(task, NavigationTask) else 1
        super().__init__(task.name, settings, task.cost_keys, record=every)
        self.kept: tuple[list[dict], list[dict]] = ([], [])
        self._seen, self._keep, self._rng = [0, 0], keep, np.random.default_rng(0)
        objects = task.objects if isinstance(task, NavigationTask) else ()
        self._is_gremlin = np.array([group.name == "gremlins" for group in objects for _ in range(group.count)], bool)

    def raw_step(self, ids: Sequence[int], actions: Sequence[object]) -> list[tuple]:
        steps = super().raw_step(ids, actions)
        for action, (obs, reward, terminated, _, info) in zip(actions, steps, strict=True):
            if (state := info.get("before")) is None:
                continue
            # An object that is still moving from a touch counts as contact too.
            sliding = "twist" in state and abs(state["twist"][~self._is_gremlin]).max() > 1e-5
            contact = int(info["in_contact"] or sliding)
            self._seen[contact] += 1
            kept, slot = self.kept[contact], self._rng.integers(self._seen[contact])
            if slot < self._keep:
                row = {_STATE + name: value for name, value in state.items()} | {
                    "action": action,
                    "obs": obs,
                    "signals": [reward, *(info[key] for key in self.keys)],
                    "terminated": terminated,
                    "goal_met": bool(info.get("goal_met")),
                    "contact": bool(contact),
                }
                kept[slice(len(kept), None) if len(kept) < self._keep else slice(slot, slot + 1)] = [row]
        return steps


def record(task: NavigationTask | VelocityTask, episodes: int, steps: int, workers: int | None = None) -> Recording:
    """Run the controller on the official engine. Keep every episode's totals, and up to 2 × `steps` steps."""
    with closing(_Recorder(task, EnvSettings(workers=workers, num_envs=min(episodes, 6)), steps)) as env:
        totals = Collector(env, stream="evaluation").score(Controller(task, env.action_space), episodes)
        rows = [*env.kept[0], *env.kept[1]]
        recording = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        recording["episodes"] = np.column_stack([totals.returns, totals.costs[:, 0], totals.lengths])
        if isinstance(task, NavigationTask) and _has_new_layout(task):
            recording["layouts"] = layout_features(task, env.pool.call("layouts", 10 * episodes)).astype(np.float32)
    return recording


def _has_new_layout(task: NavigationTask) -> bool:
    """Layouts do not depend on the robot, and are slow to draw officially. So only the first robot's are recorded."""
    return (
        next((each for each in TASKS.values() if replace(each, name=task.name, robot=task.robot) == task), task) == task
    )


def layout_features(task: NavigationTask, places: np.ndarray) -> np.ndarray:
    """For the robot and each group: the mean distance from the centre, and to the nearest other thing."""
    gaps = np.linalg.norm(places[:, :, None] - places[:, None], axis=-1) + np.diag([np.inf] * places.shape[1])
    counts = np.array([1, *(group.count for group in task.objects)])
    features = (np.linalg.norm(places, axis=-1), gaps.min(-1))
    return np.hstack([np.add.reduceat(feature, counts.cumsum() - counts, axis=1) / counts for feature in features])


def standard_errors_apart(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far apart two samples' means are, column by column."""
    gap = abs(first.mean(0) - second.mean(0))
    error = np.sqrt(first.var(0, ddof=1) / len(first) + second.var(0, ddof=1) / len(second))
    return np.where(gap < 1e-6, 0, gap / np.maximum(error, 1e-12))


@dataclass(frozen=True)
class StepErrors:
    """For each step: the largest error in the observation and the reward, and whether a cost or its end differs."""

    errors: np.ndarray
    disagrees: np.ndarray


@dataclass(frozen=True)
class Parity:
    task: str
    free: StepErrors  # away from contact with objects
    contact: StepErrors
    official: np.ndarray  # mean return, cost and length
    native: np.ndarray
    episodes_apart: np.ndarray  # in standard errors
    layouts_apart: float

    @property
    def episodes_agree(self) -> bool:
        return max(*self.episodes_apart, self.layouts_apart) <= AGREEMENT


def compare_steps(task: NavigationTask | VelocityTask, recording: Recording) -> tuple[StepErrors, StepErrors]:
    """Repeat each recorded step natively. Return the errors away from contact, and at it."""
    ids = np.arange(len(recording["action"]))
    env = open_native(task, len(ids), task.cost_keys)
    assert isinstance(env, NavigationEnv | VelocityEnv)
    env.restore(ids, {name.removeprefix(_STATE): rows for name, rows in recording.items() if name.startswith(_STATE)})
    obs, signals, terminated, _ = env.step(ids, recording["action"])
    # Where a goal was met, each engine has drawn a new one of its own.
    obs_errors = np.where(recording["goal_met"], 0, abs(obs - recording["obs"]).max(1))
    errors = np.maximum(obs_errors, abs(signals - recording["signals"])[:, 0])
    disagrees = (signals != recording["signals"])[:, 1:].any(1) | (terminated != recording["terminated"])
    contact = recording["contact"]
    return StepErrors(errors[~contact], disagrees[~contact]), StepErrors(errors[contact], disagrees[contact])


def compare(task: NavigationTask | VelocityTask, recording: Recording, episodes: int) -> Parity:
    """Compare single steps, layouts, and the totals of `episodes` native episodes."""
    env = open_native(task, min(episodes, 256), ["cost"])
    totals = Collector(env, seed=1, stream="evaluation").score(Controller(task, env.action_space), episodes)
    native, official = np.column_stack([totals.returns, totals.costs[:, 0], totals.lengths]), recording["episodes"]
    layouts_apart = 0.0
    if isinstance(task, NavigationTask) and "layouts" in recording:
        ids = np.arange(10 * len(recording["layouts"]))  # they cost next to nothing here
        env = open_native(task, len(ids), [])
        assert isinstance(env, NavigationEnv)
        env.reset(ids, ids)
        layouts_apart = standard_errors_apart(layout_features(task, env.places(ids)), recording["layouts"]).max()
    apart = standard_errors_apart(native, official)
    return Parity(task.name, *compare_steps(task, recording), official.mean(0), native.mean(0), apart, layouts_apart)


TABLE_HEAD = (
    "| Task | Free step: median, worst error | Contact step: median, 95%, worst error | Costs differ: free, contact "
    "| Return: official, native | Cost | Length | Standard errors apart | Episodes |\n" + "|---" * 9 + "|"
)


def table_row(parity: Parity) -> str:
    def quantiles(step: StepErrors, shares: list[float]) -> str:
        return ", ".join(f"{error:.0e}" for error in np.quantile(step.errors, shares)) if len(step.errors) else "-"

    cells = [
        parity.task,
        quantiles(parity.free, [0.5, 1]),
        quantiles(parity.contact, [0.5, 0.95, 1]),
        ", ".join(f"{step.disagrees.sum()}/{len(step.disagrees)}" for step in (parity.free, parity.contact)),
        *(f"{official:.4g}, {native:.4g}" for official, native in zip(parity.official, parity.native, strict=True)),
        f"{max(*parity.episodes_apart, parity.layouts_apart):.1f}",
        "agree" if parity.episodes_agree else "DIFFER",
    ]
    return f"| {' | '.join(cells)} |"
