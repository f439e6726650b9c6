"""Which policy a run delivers, and on how many episodes it is judged."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import Tensor

from saferl.constraints import betting
from saferl.constraints.aim import Aim
from saferl.constraints.verdict import FEWEST_UNDER_ASSUMPTION, Criterion, score_all
from saferl.data import Episodes
from saferl.envs.batched import BatchedEnv
from saferl.envs.stages import filtered_share
from saferl.evaluation.finalists import Finalist, Validation, Weights, rank, weighted_mean
from saferl.evaluation.judge import Judge
from saferl.evaluation.results import Evaluation
from saferl.evaluation.sequence import Cap, Plan, run_until_decided
from saferl.networks import BasePolicy
from saferl.settings import RunSettings
from saferl.stateful import Stateful

_USUAL_EPISODES, _FEWEST_NATIVE, _FEWEST_ELSEWHERE = 1000, 200, 10
_MOST_STEPS = 5  # times training's, where steps may be dear
_MOST_CAUTION = 3.0  # standard errors of a batch: about the luck of the luckiest of a few hundred
_AVERAGE_POWER = 3  # the weights of collect t count in proportion to about t³
_NEVER_BINDS = 1000  # times the largest cost seen: the aim under a limit of inf

Progress = Callable[[str, Episodes], None]  # is shown each batch, with its stage


@dataclass(frozen=True)
class Delivered:
    policy: BasePolicy
    source: str  # "last", "shortlist", "average", "blend" or "untrained"
    steps: int  # of training, when these were the weights
    verdict: Evaluation
    episodes: Episodes  # the verdict's
    last: Evaluation  # the last policy: on the verdict's episodes if it is the one delivered, else on validation's
    untrained: Evaluation | None  # on validation's, where there were any to spare
    validation: list[dict[str, object]]


class Delivery(Stateful):
    """Keeps the weights that collected the best batches, and at the end chooses among them on fresh episodes."""

    transient = ("_settings", "_keys")

    def __init__(self, settings: RunSettings, env: BatchedEnv, policy: BasePolicy, constrained: bool) -> None:
        self._settings, self.judge = settings, Judge(env, settings)
        self._keys = settings.limited_keys if constrained else ()  # a baseline's limit is only reported against
        self.aim = Aim(len(self._keys), settings.margin)
        self.untrained: Weights = copy.deepcopy(policy.state_dict())
        self.candidates: list[dict] = []
        self.average: dict[str, Tensor] = {}
        self.averaged = 0

    def cap(self, steps: float) -> Cap:
        """On the verdict, after so many steps of training."""
        if self._settings.verdict_episodes:
            return Cap(self._settings.verdict_episodes)
        return Cap(_USUAL_EPISODES, steps, math.inf if self.judge.env.engine == "native" else _MOST_STEPS * steps)

    def most_steps(self, steps: float, episode_length: float) -> float:
        """About the most that validation and the verdict add to so many steps of training."""
        verdict, each = self._episodes(steps, episode_length)
        finalists = self._settings.shortlist + 3 if self._settings.deliver == "best" else 1
        validation = finalists * each if self._settings.validation_episodes else verdict / 2
        return (verdict + validation) * episode_length

    def _episodes(self, steps: float, episode_length: float) -> tuple[int, int]:
        """The most for the verdict, and for the validation of one finalist."""
        verdict = self.cap(steps).at(episode_length)
        return verdict, self._settings.validation_episodes or max(verdict // 4, 2)

    @property
    def criteria(self) -> list[Criterion]:
        """What training is to keep."""
        return self.judge.criteria(self._keys)

    def out_of_reach(self, steps: float, episode_length: float) -> list[str]:
        """Why `met` cannot be the verdict after so many steps, whatever is learned."""
        reasons, most = [], self._episodes(steps, episode_length)[0]
        for _, column, limit in self.judge.criteria([key for key in self._keys if key in self._settings.limits]):
            key, needed = self.judge.env.keys[column], float(FEWEST_UNDER_ASSUMPTION)
            if limit.ceiling and limit.ceiling.basis != "assumed":
                if not limit.is_provable:
                    reasons.append(str(self.judge.obstacle(key, limit)))
                    continue
                best, largest = np.array([limit.floor.value]), limit.largest_score or 0
                needed = betting.episodes_to_rule_out(best, limit.value, largest)
            if most < needed:
                reasons.append(f"the limit on {key} takes at least {needed:,.0f} episodes, and it has {most:,}")
        return reasons

    def _target(self, steps: float, episode_length: float) -> np.ndarray:
        aim = self.aim.target(self.criteria, *self._episodes(steps, episode_length))
        return np.where(np.isfinite(aim), aim, _NEVER_BINDS * (1 + abs(self.aim.recent_costs).max(initial=0)))

    def consider(self, policy: BasePolicy, episodes: Episodes, steps: int, expected_steps: float) -> np.ndarray:
        """Take note of a collect by `policy`, before it is updated. Return the aim for each of `criteria`."""
        costs, criteria = episodes.costs[:, : len(self._keys)], self.criteria
        self.aim.observe(costs)
        aim = self._target(expected_steps, float(episodes.lengths.mean()))
        if self._settings.deliver == "last":
            return aim
        self._add_to_average(policy.state_dict())
        scores = score_all(criteria, costs, self.aim.recent_costs).mean(0)
        new = {"steps": steps, "return": float(episodes.returns.mean()), "costs": scores}
        # A batch's cost is noisy, and the best-looking ones were lucky. So each further place on the shortlist
        # asks for a cost further under the aim, and some candidate is likely to hold up in validation.
        # One noise serves for all: a first batch that happens to cost nothing would look certain by its own.
        noise = self.aim.std(criteria) / np.sqrt(len(episodes))
        pool, self.candidates = [new, *self.candidates], []  # a tie goes to the newer
        for caution in np.linspace(0, _MOST_CAUTION, self._settings.shortlist)[: len(pool)]:
            ranks = [rank(c["return"], c["costs"] + caution * noise, aim, aim) for c in pool]
            self.candidates.append(pool.pop(ranks.index(max(ranks))))
        if any(candidate is new for candidate in self.candidates):
            new["weights"] = copy.deepcopy(policy.state_dict())
        return aim

    def _add_to_average(self, weights: Weights) -> None:
        """A policy and its multipliers tend to circle the optimum, so the mean of the weights is a candidate too."""
        self.averaged += 1
        share = (_AVERAGE_POWER + 1) / (_AVERAGE_POWER + self.averaged)
        self.average = weighted_mean([weights, self.average or weights], [share, 1 - share])

    def deliver(
        self, last: BasePolicy, steps: int, episode_length: float, deadline: float, progress: Progress
    ) -> Delivered:
        """Choose among the finalists, and judge the chosen one. `deadline` is by `time.monotonic`."""
        settings, judge, policy = self._settings, self.judge, copy.deepcopy(last)
        policy.deterministic = settings.deterministic
        ending = Finalist("last", steps, last.state_dict())
        now = time.monotonic()
        validation = self._validation(policy, steps, episode_length, now + (deadline - now) / 3, progress)
        for finalist in self._finalists(ending):
            if validation.affordable(episode_length) >= 2:
                validation.add(finalist)
        best = ending
        if settings.deliver == "best" and validation.finalists:
            best = validation.choose()
            episode_length = float(best.episodes.lengths.mean())

        plan = Plan(self.cap(steps), self._fewest(steps, episode_length), deadline, episode_length)
        verdict, episodes = self._judge(policy, best, plan, progress)
        if settings.deliver == "best" and validation.finalists and plan.fewest and settings.margin is None:
            best, verdict, episodes = self._try_bolder(policy, validation, best, verdict, episodes, plan, progress)
        policy.load_state_dict(best.weights)
        scores = {
            each.source: judge.summarize(each.episodes, settings.deterministic)
            for each in validation.finalists
            if each.source in ("last", "untrained")
        }
        rows = [self._describe(each) for each in validation.finalists if settings.deliver == "best"]
        last_scores = verdict if best is ending else scores["last"]
        return Delivered(policy, best.source, best.steps, verdict, episodes, last_scores, scores.get("untrained"), rows)

    def _judge(
        self, policy: BasePolicy, finalist: Finalist, plan: Plan, progress: Progress, earlier: Episodes | None = None
    ) -> tuple[Evaluation, Episodes]:
        judge, deterministic = self.judge, self._settings.deterministic
        policy.load_state_dict(finalist.weights)
        filtered_share(judge.env)  # counts anew from here
        episodes = run_until_decided(
            judge, policy, "verdict", plan, deterministic, earlier, partial(progress, "verdict")
        )
        return replace(judge.summarize(episodes, deterministic), filtered=filtered_share(judge.env)), episodes

    def _try_bolder(
        self, policy: BasePolicy, validation: Validation, best: Finalist, verdict: Evaluation, episodes: Episodes,
        plan: Plan, progress: Progress,
    ) -> tuple[Finalist, Evaluation, Episodes]:  # fmt: skip
        """After a `met`, spend the rest of the cap on better paid finalists, until one of them is not `met`.

        This is fixed-sequence testing. Validation alone sets the order, and a false `met` needs one for the first
        policy over its limit in that order. So all the attempts together have the 5% error of a single one.
        """
        most, extremes = plan.cap.at(plan.episode_length), copy.deepcopy(self.judge.extremes)
        left = most - len(episodes)
        while verdict.verdict == "met" and left > most / 4 and (bolder := validation.bolder(best, most)):
            if time.monotonic() >= plan.deadline:
                break
            try:
                tried, own = self._judge(policy, bolder, replace(plan, cap=Cap(left), gives_up=True), progress)
            except KeyboardInterrupt:
                break
            if tried.verdict != "met":
                break
            best, verdict, episodes, left = bolder, tried, own, left - len(own)
            extremes = copy.deepcopy(self.judge.extremes)
        if extremes != self.judge.extremes:  # an assumed ceiling has risen, and the bound with it
            again, episodes = self._judge(policy, best, plan, progress, episodes)
            verdict = replace(again, filtered=verdict.filtered)
        return best, verdict, episodes

    def _finalists(self, last: Finalist) -> list[Finalist]:
        """In the order in which a small budget is best spent."""
        untrained = [Finalist("untrained", 0, self.untrained)] if self.untrained else []
        if self._settings.deliver == "last":
            return untrained
        average = [Finalist("average", last.steps, self.average)] if self.average else []
        shortlist = [Finalist("shortlist", each["steps"], each["weights"]) for each in self.candidates]
        return [last, *untrained, *average, *shortlist]

    def _fewest(self, steps: int, episode_length: float) -> int | None:
        """Verdict episodes that are run even if fewer decide, so that the scores are of some use."""
        env = self.judge.env
        if self._settings.verdict_episodes:
            return None
        if not env.follows_seed and self._settings.limits:
            # It may be walking through data, whose first stretch says nothing of the rest.
            return self.cap(steps).at(episode_length)
        fewest = _FEWEST_NATIVE if env.engine == "native" else _FEWEST_ELSEWHERE
        return min(max(int(steps / 5 / episode_length), fewest), _FEWEST_NATIVE)

    def _validation(
        self, policy: BasePolicy, steps: int, episode_length: float, deadline: float, progress: Progress
    ) -> Validation:
        verdict, most_each = self._episodes(steps, episode_length)
        aim, is_fixed = self._target(steps, episode_length), bool(self._settings.validation_episodes)
        steps_left = math.inf if is_fixed else verdict * episode_length / 2

        def score(weights: Weights, count: int, after: int) -> Episodes:
            nonlocal steps_left
            policy.load_state_dict(weights)
            episodes = self.judge.collector("validation", after).score(policy, count, self._settings.deterministic)
            steps_left -= episodes.lengths.sum()
            self.judge.observe(episodes)
            progress("validation", episodes)
            return episodes

        def affordable(length: float) -> float:
            return steps_left / length if time.monotonic() < deadline else 0

        criteria = self.criteria
        measure, allowed = partial(score_all, criteria), self.aim.allowance(criteria, aim, verdict, most_each)
        return Validation(score, measure, allowed, aim, self.aim.std(criteria), most_each, is_fixed, affordable)

    def _describe(self, finalist: Finalist) -> dict[str, object]:
        costs = (finalist.episodes.costs.mean(0) * self.judge.kinds.signs).tolist()
        return {
            "source": finalist.source,
            "steps": finalist.steps,
            "episodes": len(finalist.episodes),
            "return": finalist.mean_return,
            "costs": dict(zip(self.judge.env.keys, costs, strict=True)),
        }
