"""The training loop: collect, note the policy for delivery, update, log."""

import copy
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import pandas as pd

from saferl.algorithms import ALGORITHMS, Algorithm, find_algorithm
from saferl.data import Episodes
from saferl.envs.stages import filtered_share
from saferl.errors import SettingsError, StorageError
from saferl.evaluation.delivery import Delivery
from saferl.evaluation.judge import make_collector
from saferl.learners.protocol import Collected, Hooks, Learner, Stats
from saferl.networks import BasePolicy
from saferl.networks.threads import torch_threads
from saferl.settings.base import LEGGED, NAVIGATION
from saferl.settings.code import describe
from saferl.storage.changes import Resuming
from saferl.storage.folder import RunFolder
from saferl.storage.loggers import Logger, cost_column
from saferl.storage.records import Records, Row
from saferl.storage.trust import resume_command
from saferl.streams import say
from saferl.training.assembly import as_algorithm, assemble
from saferl.training.budget import Budget
from saferl.training.console import ProgressLine
from saferl.training.interrupts import INTERRUPTS, sigterm_raises
from saferl.training.rows import Rows
from saferl.training.run import Run
from saferl.training.steering import Steering

_TIME_BEFORE_STORING = 0.9  # of total_time
_JUDGED_SHARE = 0.2  # of a collect's episodes, where the learner's own are not of the policy as it is delivered


class Trainer:
    """One run. Call `run()`; or iterate over it, epoch by epoch, and then call `finish()`.

    Args:
        algorithm: a name, `module:name`, a `saferl.Algorithm`, or a learner that is already built.
        env: as for `saferl.train`, or the result of `saferl.make_batched`.
        policy: one to train in place, instead of a new one.
        stop_fn: `stop_fn(mean_return, mean_cost)` ends training when true. It gets each epoch's test means, or its
            training means without test episodes. The cost is a dict if there are several, and None if there is none.
        before_update: `before_update(trainer, batch)` is called before each update.
        after_update: `after_update(trainer, stats)` is called after each.
        loggers: each has `log(steps, row)`, which is called once a collect, and `close()`.
        **settings: any that `saferl train ALGORITHM --help` lists.
    """

    def __init__(
        self,
        algorithm: str | Algorithm | Learner,
        env: object,
        *,
        policy: BasePolicy | None = None,
        stop_fn: Callable[[float, Any], bool] | None = None,
        before_update: Callable[["Trainer", Any], None] | None = None,
        after_update: Callable[["Trainer", Stats], None] | None = None,
        loggers: Sequence[Logger] = (),
        _resuming: Resuming | None = None,
        **settings: Any,
    ) -> None:
        self._started = time.monotonic()
        if isinstance(algorithm, str | Algorithm):
            self.algorithm = find_algorithm(algorithm)
        else:
            self.algorithm = as_algorithm(algorithm)
            if policy not in (None, algorithm.policy):
                raise SettingsError("A learner brings its own policy, so leave out policy.")
            policy = algorithm.policy
        given = self.algorithm.read_settings(settings | {"env": env})
        self.folder = folder = RunFolder(given.out) if given.out else None
        self._stop_fn, self._stopped, self._closed = stop_fn, False, False
        self._hooks = Hooks(*(hook and partial(hook, self) for hook in (before_update, after_update)))
        self._run: Run | None = None

        with ExitStack() as resources, torch_threads(given.torch_threads):
            self._records = Records(folder, loggers, resources, _resuming)
            saved = self._records.checkpoint()
            parts = assemble(self.algorithm, given, resources, saved, policy=policy)
            self.settings, self.env, self.eval_env = parts.settings, parts.env, parts.eval_env
            self.policy, self.learner, self.collector = parts.policy, parts.learner, parts.collector
            self._start = parts.start
            self.budget = Budget(self.settings, parts.episode_length, parts.policy.packer.row_bytes)
            self.delivery = Delivery(self.settings, self.eval_env, self.policy, self.algorithm.constrained)
            self._steering, self._rows = Steering(self.settings), Rows(self.delivery.judge)
            self._judging = make_collector(self.env, self.settings.model_copy(update={"action_repeat": 1}), "training")
            self._tester = make_collector(self.eval_env, self.settings, "test")
            if saved:
                self.load_state_dict(saved)
            if self._start and self._start.logged:
                self.delivery.judge.observe(self._start.logged)

            name = self.algorithm.name
            recorded_name = (
                algorithm
                if isinstance(algorithm, str)
                else name
                if ALGORITHMS.get(name) is algorithm
                else describe(algorithm if isinstance(algorithm, Algorithm) else type(algorithm), name)
            )
            self._config = {"algorithm": recorded_name} | self.settings.model_dump(exclude={"out"})
            if self._records.open(self._config, self.env.keys, saved, is_spent=self.budget.spent >= 1):
                self._stopped = False  # a new budget reopens a run that stop_fn ended
            if saved and folder and not self.delivery.judge.extremes:  # release 0.1.0 kept them only in its log
                self.delivery.judge.extremes = folder.cost_extremes(self.settings.limited_keys)
            if not saved:
                self._save_checkpoint()
            self._announce(resources)
            self._resources = resources.pop_all()

    def _announce(self, resources: ExitStack) -> None:
        self._line = ProgressLine({key: self.settings.limits.get(key) for key in self.env.keys}, self.settings.quiet)
        resources.callback(self._line.close)
        self._title = f"{self.algorithm.name} on {self.env.name}, seed {self.settings.seed}"
        self._line.say(self._title + (f", resumed at step {self.budget.steps:,}" if self.budget.steps else ""))
        if planned := self.budget.expected_steps:  # unknown under a budget in time
            if self.env.engine != "native":
                most = self.delivery.most_steps(planned, self.budget.episode_length)
                self._line.say(
                    f"Validation and the verdict may add {most:,.0f} steps to the {planned:,.0f} of training"
                )
            for reason in self.delivery.out_of_reach(planned, self.budget.episode_length):
                self._line.say(f"The verdict is unlikely to be `met`: {reason}.")

    @property
    def history(self) -> pd.DataFrame:
        """A row for each collect so far."""
        return pd.DataFrame(self._records.rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the environments, the logs and the folder. `finish` does this, and so does an error."""
        self._closed = True
        self._resources.close()

    def __iter__(self) -> Iterator[Row]:
        """Train, yielding each epoch's `epoch`, `steps`, and mean `return` and costs, with `test/` ones if any."""
        while not (self._stopped or self._closed) and self.budget.spent < 1:
            with self._working():
                summary = self._train_epoch()
            yield summary

    def run(self) -> Run:
        for _ in self:
            pass
        return self.finish()

    def finish(self) -> Run:
        """End training where it stands, choose the policy to deliver, and give the verdict."""
        if self._run is None:
            if self._closed or not self._records.rows:
                raise SettingsError("There is nothing to deliver: the trainer is closed, or has not trained yet.")
            is_stored = self.folder is None or self.folder.result.exists()
            with self, self._working():
                if not is_stored:
                    self._save_checkpoint()
                self._run = self._deliver()
                if self.folder and not is_stored:
                    self._run.store(self.folder)
            if not self.settings.quiet:
                self._run.print()
        return self._run

    def _deliver(self) -> Run:
        settings, steps, length = self.settings, self.budget.steps, self.budget.episode_length
        deadline = math.inf
        if settings.total_time:
            deadline = self._started + _TIME_BEFORE_STORING * settings.total_time
        elif settings.max_time and not settings.verdict_episodes:
            deadline = time.monotonic() + settings.max_time
        self._line.start_judging(self.delivery.most_steps(steps, length))
        delivered = self.delivery.deliver(self.policy, steps, length, deadline, self._line.show_judging)
        self._line.close()
        last = copy.deepcopy(self.policy) if settings.deterministic else self.policy
        last.deterministic = settings.deterministic
        for policy in (delivered.policy, last):
            policy.trained_under["cost_extremes"] = copy.deepcopy(self.delivery.judge.extremes)
        taught = self._start and self._start.teacher_episodes
        given = self.delivery.judge.summarize(taught, settings.deterministic) if taught else None
        return Run(self._title, delivered, last, self.history, settings, given)

    @contextmanager
    def _working(self) -> Iterator[None]:
        try:
            with torch_threads(self.settings.torch_threads), sigterm_raises():
                yield
        except BaseException as error:
            self.close()
            if self.folder and isinstance(error, INTERRUPTS):
                say(f"Interrupted. To go on: {resume_command(self.folder.path, self._config)}", stderr=True)
            raise

    def _train_epoch(self) -> Row:
        budget, settings = self.budget, self.settings
        if self.folder:
            self.folder.mark_unfinished()
        while True:
            started = time.perf_counter()
            row = self._learn()
            budget.seconds += time.perf_counter() - started
            tests = self._test() if budget.epoch_is_over and settings.test_episodes else {}
            self._records.add_row(row | {"seconds": budget.seconds} | tests)
            self._line.show(row, budget)
            if budget.epoch_is_over:
                break
            if self._checkpoint_is_old:
                self._save_checkpoint()

        budget.count_epoch()
        summary = (
            {"epoch": budget.epochs, "steps": budget.steps}
            | self._rows.epoch_means(self._records.rows, budget.epochs)
            | tests
        )
        if self._stop_fn:
            prefix = "test/" if tests else ""
            costs = {key: summary[prefix + cost_column(key)] for key in self.env.keys}
            cost = costs if len(costs) > 1 else next(iter(costs.values()), None)
            self._stopped = bool(self._stop_fn(summary[prefix + "return"], cost))
        if budget.epochs % settings.checkpoint_every == 0 or self._checkpoint_is_old:
            self._save_checkpoint()
        return summary

    def _learn(self) -> Row:
        """One collect, and the update on it."""
        budget, learner, hooks = self.budget, self.learner, self._hooks
        first, progress = self.collector.episodes // self.env.agents, budget.progress
        collected, exploring, episodes = self._collect()
        if self._start and not budget.collects:
            self.delivery.untrained = self._start.initial_weights
        everything = Episodes.joined([exploring, episodes] if exploring else [episodes])
        self.delivery.judge.observe(everything)
        steps = budget.steps + int(everything.lengths.sum() - episodes.lengths.sum())
        aim, criteria = (
            self.delivery.consider(self.policy, episodes, steps, budget.expected_steps),
            self.delivery.criteria,
        )
        filtered = filtered_share(self.env)
        collected, own_aim = self._steering.steer(collected, episodes, criteria, self.delivery.aim, aim)
        if hooks.before_update and not learner.updates_while_collecting:
            hooks.before_update(collected.batch)
        stats = (self._start or learner).update(collected, own_aim, progress)
        if not budget.collects and self.env.family in (NAVIGATION, LEGGED):  # a larger level may fill blank lidars
            self.policy.ignore_constant_inputs()
        budget.count_collect(everything.lengths, learner.updates)

        row: Row = {"steps": budget.steps, "collect": budget.collects, "epoch": budget.epochs + 1}
        row["episodes"] = len(episodes)
        row |= self._rows.means(episodes) | (self._rows.means(exploring, "exploring/") if exploring else {})
        row |= self._rows.of_update(stats, aim, [each.name for each in criteria] or self.env.keys)
        row |= {} if filtered is None else {"filtered": filtered}
        if exploring:
            self._records.add_episodes(first, self._rows.in_own_sign(exploring), exploring=True)
            first += len(exploring)
        self._records.add_episodes(first, self._rows.in_own_sign(episodes), exploring=False)
        if hooks.after_update and not learner.updates_while_collecting:
            hooks.after_update(row)
        return row

    def _collect(self) -> tuple[Collected, Episodes | None, Episodes]:
        """The learner's collect; the episodes that explored; and those of the policy as it would be delivered."""
        first, budget, learner = self.collector.episodes, self.budget, self._start or self.learner
        count = budget.next_episodes()
        is_other = self.settings.deterministic or self.settings.action_repeat > 1
        judged = math.ceil(_JUDGED_SHARE * count) if is_other else 0
        filtered_share(self.env)  # counts anew from here
        try:
            collected = learner.collect(self.collector, max(count - judged, 1), budget.progress, self._hooks)
            if not judged:
                return collected, collected.exploring, collected.episodes
            exploring = Episodes.joined([part for part in (collected.exploring, collected.episodes) if part])
            self._judging.episodes = self.collector.episodes
            episodes = self._judging.score(self.policy, judged, self.settings.deterministic)
            self.collector.episodes = self._judging.episodes
            return collected, exploring, episodes
        except INTERRUPTS:
            if not learner.updates_while_collecting:  # nothing has changed, so all that was learned can be kept
                self.collector.episodes = first
                self._save_checkpoint()
            raise

    def _test(self) -> Row:
        episodes = self._tester.score(self.policy, self.settings.test_episodes, self.settings.deterministic)
        self.delivery.judge.observe(episodes)
        return self._rows.means(episodes, "test/")

    def _saved_parts(self) -> dict[str, Any]:
        names = ("learner", "budget", "delivery", "collector")
        parts = {name: getattr(self, name) for name in names} | {"tester": self._tester, "steering": self._steering}
        return parts | ({"start": self._start} if self._start else {})

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._saved_parts().items()} | {"stopped": self._stopped}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        try:
            for name, part in self._saved_parts().items():
                part.load_state_dict(state[name])
            self._stopped = state["stopped"]
        except (KeyError, RuntimeError, ValueError) as error:
            raise StorageError(f"The checkpoint does not fit these settings and this environment: {error!r}") from error

    @property
    def _checkpoint_is_old(self) -> bool:
        return time.monotonic() - self._records.saved_at >= self.settings.checkpoint_seconds

    def _save_checkpoint(self) -> None:
        if self.folder:
            self._records.save(self.state_dict())
