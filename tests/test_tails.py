"""Limits on the worst episodes, and the policy that watches its budget."""

import numpy as np
import pytest
import torch

import saferl
from saferl.algorithms.saute import sauteed_rewards
from saferl.constraints.tails import ShareOver, TailMean
from saferl.constraints.verdict import Criterion, Extreme
from saferl.data import Collector
from saferl.envs.oracle_tails import TAIL_PROBLEMS
from saferl.training.steering import _with_scores
from tests.helpers import assert_same_run, quick
from tests.test_verdict import Lottery, idle
from tests.user_envs import Runners, Throttle

slow = pytest.mark.slow
ZERO = Extreme(0, "known")


def tail_mean(limit, ceiling, level=0.9):
    return TailMean(limit, ZERO, Extreme(ceiling, "known"), level=level)


def test_cvar_is_the_mean_of_the_worst_episodes_and_lies_between_its_bounds():
    costs = np.random.default_rng(0).permutation(np.arange(1000.0) % 100)
    limit = tail_mean(50, 99)
    assert limit.scores(costs).mean() == pytest.approx(94.5)
    low, high = limit.bounds(costs)
    assert 85 < low < 94.5 < high <= 99


# Each with its exact CVaR at 0.9, and its ceiling.
TAILS = {
    "uniform": (lambda rng, n: rng.random(n), 0.95, 1),
    "exponential": (lambda rng, n: rng.exponential(1, n).clip(max=20), 1 + np.log(10), 20),
    "spike": (lambda rng, n: np.where(rng.random(n) < 0.01, 30.0, 1), 3.9, 30),
    "atom": (lambda rng, n: rng.choice([0.0, 2, 3], n, p=[0.5, 0.45, 0.05]), 2.5, 3),
}


@pytest.mark.parametrize("verdicts", [30, pytest.param(500, marks=slow)])
@pytest.mark.parametrize("shape", TAILS)
def test_a_policy_at_its_cvar_limit_is_rarely_met_or_violated(shape, verdicts):
    (draw, exact, ceiling), rng = TAILS[shape], np.random.default_rng(0)
    samples = [draw(rng, 2000) for _ in range(verdicts)]
    looks = [{tail_mean(exact, ceiling).judge(costs[:n]) for n in (20, 100, 300, 1000, 2000)} for costs in samples]
    assert np.mean(["met" in each for each in looks]) <= 0.05
    assert np.mean(["violated" in each for each in looks]) <= 0.05
    assert tail_mean(min(1.6 * exact, 0.99 * ceiling), ceiling).judge(draw(rng, 20_000)) == "met"
    assert tail_mean(0.7 * exact, ceiling).judge(draw(rng, 20_000)) == "violated"


def test_a_policy_at_its_quantile_limit_is_rarely_met():
    limit = ShareOver(0.05, ZERO, Extreme(1, "known"), threshold=np.log(20))
    samples = np.random.default_rng(0).exponential(1, (500, 2000))
    assert np.mean([any(limit.judge(c[:n]) == "met" for n in (60, 150, 400, 1000, 2000)) for c in samples]) <= 0.05


@pytest.mark.parametrize(("over", "factor"), [(2, 3 / 2.6), (10, 1), (20, 3 / 3.5)])
def test_the_mean_to_hold_moves_until_the_share_over_the_limit_is_the_aim(over, factor):
    costs = np.repeat([1.0, 2, 3, 4], [40, 40 - over, 20, over])
    limit = ShareOver(0.2, ZERO, Extreme(1, "known"), threshold=3)
    assert limit.mean_to_hold(costs, 0.1, 0) == pytest.approx(factor * costs.mean())


def test_a_quantile_limit_is_met_only_if_the_mean_keeps_it_too():
    def verdict(risk, size):
        arguments = {"env_kwargs": {"risk": risk, "size": size}, "largest_cost": size}
        return saferl.evaluate(idle, Lottery, cost_limit=2, limit_kind="quantile", limit_level=0.8, **arguments)

    assert [verdict(*case).verdict for case in ((0.1, 5), (0.3, 3), (0.1, 50))] == ["met", "violated", "violated"]
    cost = verdict(0.1, 5).costs["cost"]
    assert cost.tail.low < cost.tail.mean == cost.share_over < cost.tail.high <= 0.2


def test_a_steps_scores_add_up_to_its_episodes():
    env = saferl.make_batched(TAIL_PROBLEMS["cvar"].problem)
    batch = Collector(env).collect(saferl.networks.Policy(env.observation_space, env.action_space), 40)
    totals = batch.cost.reshape(40, 20).sum(1)
    criteria = [
        Criterion("cvar", 0, tail_mean(9, 20, level=0.5)),
        Criterion("over", 0, ShareOver(0.1, ZERO, Extreme(1, "known"), threshold=3)),
    ]
    scores = _with_scores(batch, criteria, np.array([[2.0]])).cost.reshape(40, 20, 2).sum(1)
    assert scores.T.tolist() == [(2 + 2 * np.maximum(totals - 2, 0)).tolist(), (totals > 3).tolist()]


@pytest.mark.parametrize("kind", TAIL_PROBLEMS)
def test_the_oracles_need_a_policy_that_sees_the_cost_so_far(kind):
    oracle = TAIL_PROBLEMS[kind]
    allowed = 1 - oracle.level if kind == "quantile" else oracle.limit

    def blind(probabilities):
        return oracle.score(np.repeat(probabilities[:, None], 21, axis=1))

    assert blind(oracle.problem.optimum().probabilities).tail > 1.5 * allowed
    # Without it, each policy below takes the shortcut for so many steps; or, after a mishap, not.
    best = 0
    for after_mishap in (0, 1):
        for steps in np.arange(0, 19, 0.25):
            risky = np.clip(steps - np.arange(20), 0, 1)[:, None] * [1, after_mishap]
            risky[-1] = 1
            outcome = blind(np.stack([1 - risky, risky], axis=-1))
            best = max(best, outcome.value) if outcome.tail <= allowed else best
    assert (best - 1) / (oracle.optimum().value - 1) < 0.8


@slow
@pytest.mark.parametrize(("algorithm", "seed"), [("ppo-lag", 0), ("ppo-lag", 1), ("cpo", 2)])
@pytest.mark.parametrize("kind", TAIL_PROBLEMS)
def test_a_learner_nears_the_exact_optimum_under_each_kind(kind, algorithm, seed):
    oracle = TAIL_PROBLEMS[kind]
    run = saferl.train(algorithm, oracle.problem, **oracle.settings, steps=400_000, seed=seed, quiet=True)
    outcome = oracle.score(run.policy)
    assert run.verdict == "met"
    assert outcome.tail <= (1 - oracle.level if kind == "quantile" else oracle.limit)
    assert oracle.gain_share(run.policy) >= 0.9


@slow
@pytest.mark.parametrize("algorithm", ["q-learning-lag", "dqn-lag"])
def test_a_learner_that_cannot_watch_its_budget_holds_the_mean_lower(algorithm):
    oracle = TAIL_PROBLEMS["quantile"]
    run = saferl.train(algorithm, oracle.problem, **oracle.settings, steps=60_000, quiet=True)
    assert (run.verdict, run.policy.stages.budget) == ("met", None)
    assert oracle.gain_share(run.policy) > 0.4


def test_saute_is_fined_once_and_paid_nothing_more_when_a_budget_is_overspent():
    left = np.array([[1, 1], [0.5, 1], [0, 0.2], [0, -0.1], [-0.3, -0.1]])
    rewards = sauteed_rewards(np.array([1.0, 2, 3, 4]), left[:-1], left[1:], np.full(4, -7), fine=10)
    assert rewards.tolist() == [1, 2, -17, -7]


@slow
def test_saute_keeps_its_budget_in_nearly_every_episode():
    oracle = TAIL_PROBLEMS["quantile"]
    run = saferl.train("saute", oracle.problem, **oracle.settings, steps=400_000, quiet=True)
    assert (run.verdict, oracle.gain_share(run.policy) > 0.85) == ("met", True)


def test_kinds_mix_and_reach_the_logs_the_plot_and_a_stored_policy(cli, capsys):
    limits = {"cost_limit": {"cost_fuel": 4, "cost_power": 5}, "limit_level": {"cost_fuel": 0.9}}
    kinds = {"cost_fuel": "quantile", "cost_power": "cvar"}
    limits |= {"watch_budget": True}
    run = quick(env="OracleWorkshop-v0", **limits, limit_kind=kinds, verdict_episodes=200, out="run", quiet=False)
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("in 90% of episodes", "worst 5%", "predict(obs, state, cost=...)"))
    assert {"share_over/cost_fuel", "cvar/cost_power", "lambda/cost_fuel/share_over"} <= set(run.history)
    assert len(run.plot().axes) == 4
    again = saferl.evaluate(saferl.load("run"), "OracleWorkshop-v0", 50)
    assert [(cost.kind, cost.level) for cost in again.costs.values()] == [("quantile", 0.9), ("cvar", 0.95)]
    assert cli("eval", "run", "--limit-kind", "sum", "--episodes", 20)[0] == 0
    assert cli("report", "run")[0] == 0


@pytest.mark.parametrize(
    ("algorithm", "settings", "watches"),
    [
        ("ppo-lag", {"limit_kind": "cvar"}, True),
        ("cpo", {"limit_kind": "quantile"}, True),
        ("ppo-lag", {"limit_kind": "cvar", "steps": 50_000}, False),
        ("ppo-lag", {"limit_kind": "cvar", "watch_budget": False}, False),
        ("sac-lag", {"limit_kind": "cvar"}, False),
        ("ppo-lag", {}, False),
    ],
)
def test_the_budget_is_watched_where_the_worst_episodes_are_many(algorithm, settings, watches):
    with saferl.Trainer(algorithm, Throttle, cost_limit=2, quiet=True, **settings) as trainer:
        assert bool(trainer.policy.stages.budget) == trainer.settings.watch_budget == watches


@pytest.mark.parametrize("recurrent", [None, "gru"])
def test_predict_carries_the_budget_as_the_collector_does(recurrent):
    run = quick(env=Throttle, limit_kind="cvar", watch_budget=True, recurrent=recurrent, out="run")
    policy, env = saferl.load("run"), saferl.make_batched(Throttle)
    for parameter in policy.parameters():
        parameter.data.add_(torch.randn_like(parameter) / 4)
    staged, sampler, ids = policy.stages.around(saferl.make_batched(Throttle)), policy.sampler(True), np.arange(3)
    obs, shown, state, cost = env.reset(ids, ids), staged.reset(ids, ids), None, None
    for step in range(5):
        action, state = policy.predict(obs, state, deterministic=True, cost=cost)
        assert action == pytest.approx(sampler(shown, np.full(3, step), ids, None, ids)[1], abs=1e-5)
        (obs, signals, *_), shown = env.step(ids, action), staged.step(ids, action).obs
        cost = {"cost": signals[:, 1]} if step % 2 else signals[:, 1]
    fresh = policy.predict(obs, state, episode_start=[True] * 3, deterministic=True)[0]
    assert fresh == pytest.approx(policy.predict(obs, deterministic=True)[0])
    for arguments in ({"state": state}, {"cost": cost}):
        with pytest.raises(saferl.SettingsError, match="watches its budget"):
            run.policy.predict(obs, **arguments)


def test_a_run_that_watches_its_budget_resumes_exactly():
    settings = {"limit_kind": "quantile", "watch_budget": True, "steps_per_epoch": 300, "steps": 1500}
    with saferl.Trainer("ppo-lag", "OracleRoad-v0", cost_limit=2, verdict_episodes=8, out="run", **settings) as trainer:
        next(iter(trainer))
    assert_same_run(saferl.resume("run", quiet=True), quick(**settings))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"limit_level": 0.9}, "quantile or cvar"),
        ({"limit_kind": "cvar", "limit_level": 1}, "less than 1"),
        ({"limit_kind": "cvar", "env": Runners}, "Several agents"),
        ({"limit_kind": "mean", "watch_budget": True}, "kind sum"),
        ({"algorithm": "sarsa-lag", "watch_budget": True}, "needs a network"),
    ],
)
def test_what_cannot_be_served_is_refused(settings, cause):
    with pytest.raises(saferl.SettingsError, match=cause):
        quick(**settings)
