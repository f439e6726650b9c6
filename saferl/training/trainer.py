"""The training loop: collect, note the batch for delivery, update, log."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from saferl.data import Collector, Episodes
from saferl.data.collector import ENDLESS_AFTER
from saferl.envs.simulations import default_threads
from saferl.envs.sources import open_env, open_second_env
from saferl.errors import SettingsError
from saferl.networks import Policy
from saferl.settings.tuned import tuned_defaults
from saferl.training.algorithms import Algorithm, find_algorithm
from saferl.training.budget import Budget
from saferl.training.checkpoint import save_checkpoint
from saferl.training.console import ProgressLine
from saferl.training.delivery import Delivery
from saferl.training.evaluation import check_fit
from saferl.training.folder import RunFolder
from saferl.training.loggers import CSVLogger, Logger, TensorBoardLogger, cost_column
from saferl.training.policy_file import load, warm_start
from saferl.training.run import Run
from saferl.training.threads import torch_threads

Row = dict[str, Any]


class Trainer:
    """One run. Call `run()`; or iterate over it, epoch by epoch, and then call `finish()`.

    `stop_fn(mean_return, mean_cost)` ends training when true. It gets each epoch's test means, or its training
    means without test episodes; the cost is a dict if there are several, and None if there is none.
    `before_update(trainer, batch)` and `after_update(trainer, row)` are called around each update.
    """

    def __init__(
        self,
        algorithm: str | Algorithm,
        env: Any,
        *,
        stop_fn: Callable[[float, Any], bool] | None = None,
        before_update: Callable[["Trainer", Any], None] | None = None,
        after_update: Callable[["Trainer", Row], None] | None = None,
        loggers: Sequence[Logger] = (),
        **settings: Any,
    ) -> None:
        self.algorithm = find_algorithm(algorithm)
        self.settings = self.algorithm.read_settings(settings | {"env": env})
        self._stop_fn, self._before_update, self._after_update = stop_fn, before_update, after_update
        self.folder = RunFolder(self.settings.out) if self.settings.out else None
        if self.folder:
            self.folder.check_free()
        self._rows: list[Row] = []
        self._stopped = False
        self._run: Run | None = None

        with ExitStack() as resources, torch_threads(self.settings.torch_threads):
            self._open_envs(resources)
            self._build_learner()
            self.budget = Budget(self.settings, self._try_episode())
            self.delivery = Delivery(self.settings, self.eval_env, self.algorithm.constrained)
            self._open_outputs(
                algorithm if isinstance(algorithm, str) else f"<{algorithm.name}>", loggers, resources
            )
            self._resources = resources.pop_all()

    def _open_envs(self, resources: ExitStack) -> None:
        settings = self.settings
        self.env = resources.enter_context(closing(open_env(settings)))
        if settings.eval_env is None:
            self.eval_env = open_second_env(settings, self.env)
        else:
            self.eval_env = open_env(settings.model_copy(update={"env": settings.eval_env}), self.env.keys)
        if self.eval_env is not self.env:
            resources.callback(self.eval_env.close)
        self.settings = settings.with_defaults(tuned_defaults(self.env.family, self.algorithm.name))
        self.collector = Collector(self.env, settings.seed, "training", settings.max_episode_steps)
        self._tester = Collector(self.eval_env, settings.seed, "test", settings.max_episode_steps)

    def _build_learner(self) -> None:
        source = getattr(self.settings, "warm_start", None)
        if source:
            start = load(source, network=self.settings.network)
            self.settings = self.settings.with_defaults(dict(start.settings))
        settings, env = self.settings, self.env
        horizon = min(filter(None, (env.horizon, settings.max_episode_steps)), default=None)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(settings.seed)
            self.policy = Policy(env.observation_space, env.action_space, settings, horizon)
            if source:
                warm_start(self.policy, start, env)
            self.learner = self.algorithm.build(
                self.policy, len(env.keys) * self.algorithm.constrained, settings
            )
        self.policy.trained_under = {name: getattr(settings, name) for name in self.policy.trained_under}
        self.learner.use_second_core = (settings.threads or default_threads()) > 1
        check_fit(self.policy, self.eval_env)

    def _try_episode(self) -> float:
        """Run one episode and return its length, so that a faulty environment fails before anything is written."""
        for env in dict.fromkeys(
            [self.eval_env, self.env] if self.settings.eval_env is not None else [self.env]
        ):
            trial = Collector(env, self.settings.seed, "trial", self.settings.max_episode_steps)
            trial.endless_after = int(np.clip(self.settings.steps or ENDLESS_AFTER, 10_000, ENDLESS_AFTER))
            length = float(trial.score(self.policy, 1).lengths[0])
        return length

    def _open_outputs(self, algorithm_name: str, loggers: Sequence[Logger], resources: ExitStack) -> None:
        settings, self._loggers = self.settings, list(loggers)
        if self.folder:
            config = {"algorithm": algorithm_name} | settings.model_dump(mode="json", exclude={"out"})
            self.folder.create(config, self.env.keys)
            self._loggers += [CSVLogger(self.folder.progress), TensorBoardLogger(self.folder.tensorboard)]
        self._line = ProgressLine(
            {key: settings.cost_limit.get(key) for key in self.env.keys}, settings.quiet
        )
        for output in (*self._loggers, self._line):
            resources.callback(output.close)
        self._save_checkpoint()
        self._title = f"{self.algorithm.name} on {self.env.name}, seed {settings.seed}"
        self._line.say(self._title)
        for reason in self.delivery.out_of_reach(self._verdict_episodes()):
            self._line.say(f"The verdict cannot be `met`: {reason}.")

    @property
    def history(self) -> pd.DataFrame:
        """A row for each update so far."""
        return pd.DataFrame(self._rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Release the environments and logs. `finish` does this, and so does an error."""
        self._stopped = True
        self._resources.close()

    def __iter__(self) -> Iterator[Row]:
        """Train, yielding each epoch's `epoch`, `steps`, and mean `return` and costs, with `test/` ones if any."""
        while not self._stopped and self.budget.spent < 1:
            with ExitStack() as on_error, torch_threads(self.settings.torch_threads):
                on_error.callback(self.close)
                summary = self._train_epoch()
                on_error.pop_all()
            yield summary

    def run(self) -> Run:
        for _ in self:
            pass
        return self.finish()

    def finish(self) -> Run:
        """End training where it stands, choose the policy to deliver, and give the verdict."""
        if self._run is None:
            if not self._rows:
                raise SettingsError(
                    "There is nothing to deliver: no update has been made. Iterate first, or call run()."
                )
            with self, torch_threads(self.settings.torch_threads):
                self._save_checkpoint()
                self._line.close()
                self._line.say("Choosing the policy, and scoring it on fresh episodes")
                delivered = self.delivery.deliver(self.policy, self.budget.steps, self.budget.episode_length)
            self._run = Run(self._title, delivered, self.policy, self.history, self.settings.out)
            if self.folder:
                self._run.store(self.folder)
            if not self.settings.quiet:
                self._run.print()
        return self._run

    def _train_epoch(self) -> Row:
        collects, budget, is_over = [], self.budget, False
        while not is_over:
            started = time.perf_counter()
            episodes, row = self._update()
            collects.append(episodes)
            budget.seconds += time.perf_counter() - started
            row["seconds"] = budget.seconds
            is_over = budget.epoch_is_over
            tests = self._test() if is_over and self.settings.test_episodes else {}
            self._record(row | tests)

        budget.count_epoch()
        summary = (
            {"epoch": budget.epochs, "steps": budget.steps} | self._means(Episodes.joined(collects)) | tests
        )
        if self._stop_fn:
            prefix = "test/" if tests else ""
            costs = {key: summary[prefix + cost_column(key)] for key in self.env.keys}
            cost = costs if len(costs) > 1 else next(iter(costs.values()), None)
            self._stopped = bool(self._stop_fn(summary[prefix + "return"], cost))
        if budget.epochs % self.settings.checkpoint_every == 0:
            self._save_checkpoint()
        return summary

    def _update(self) -> tuple[Episodes, Row]:
        budget, first = self.budget, self.collector.episodes
        batch = self.collector.collect(self.policy, budget.next_episodes())
        episodes = Episodes.of(batch)
        aim = self.delivery.consider(self.policy, episodes, budget.steps, self._verdict_episodes())
        if self._before_update:
            self._before_update(self, batch)
        stats = self.learner.learn(batch, aim, budget.progress)
        budget.count_update(episodes.lengths)
        if self.folder:
            self.folder.add_episodes(first, budget.updates, episodes)

        row = {
            "steps": budget.steps,
            "update": budget.updates,
            "epoch": budget.epochs + 1,
            "episodes": len(episodes),
        }
        row |= self._means(episodes)
        for name, value in ({"aim": aim} | stats).items():
            if np.ndim(value):
                row |= {f"{name}/{key}": float(part) for key, part in zip(self.env.keys, value, strict=False)}
            else:
                row[name] = value.item() if hasattr(value, "item") else value
        return episodes, row

    def _test(self) -> Row:
        means = self._means(self._tester.score(self.policy, self.settings.test_episodes))
        return {f"test/{name}": mean for name, mean in means.items()}

    def _means(self, episodes: Episodes) -> Row:
        costs = dict(zip(map(cost_column, self.env.keys), episodes.costs.mean(0).tolist(), strict=True))
        return {"return": float(episodes.returns.mean()), **costs, "length": float(episodes.lengths.mean())}

    def _record(self, row: Row) -> None:
        if self._after_update:
            self._after_update(self, row)
        self._rows.append(row)
        for logger in self._loggers:
            logger.log(self.budget.steps, row)
        self._line.show(row, self.budget)

    def _verdict_episodes(self) -> int:
        return self.delivery.verdict_episodes(self.budget.expected_steps, self.budget.episode_length)

    def state_dict(self) -> dict[str, Any]:
        parts = {
            "learner": self.learner,
            "budget": self.budget,
            "delivery": self.delivery,
            "collector": self.collector,
            "tester": self._tester,
        }
        return {name: part.state_dict() for name, part in parts.items()} | {"stopped": self._stopped}

    def _save_checkpoint(self) -> None:
        if self.folder:
            save_checkpoint(self.folder.checkpoint, self.state_dict(), self.folder.previous_checkpoint)


def train(algorithm: str | Algorithm, env: Any, **settings: Any) -> Run:
    """Train `algorithm` on `env`, deliver a policy and give the verdict. Takes the arguments of `Trainer`."""
    return Trainer(algorithm, env, **settings).run()
