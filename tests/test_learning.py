"""Each learner reaches a known optimum under a limit that binds, where its unconstrained twin breaks the limit."""

import zlib
from dataclasses import replace
from functools import cache

import gymnasium
import numpy as np
import pytest

import saferl
from saferl.envs.oracle import PROBLEMS
from tests.helpers import CONSTRAINED_ON_POLICY
from tests.user_envs import BrightSide, HiddenCue, Runners, Throttle

slow = pytest.mark.slow
STEPS = {"dqn": 80_000, "sarsa": 400_000, "q": 400_000}


def seed_of(*case):
    """Cases differ in their seeds, so that the suite as a whole tries many."""
    return zlib.crc32(repr(case).encode()) % 100


def train(algorithm, problem, **settings):
    defaults = {
        "steps": STEPS.get(algorithm.split("-")[0], 150_000),
        "seed": seed_of(algorithm, problem.name, settings),
    }
    return saferl.train(algorithm, problem, cost_limit=dict(problem.limits), quiet=True, **defaults | settings)


def assert_near_the_optimum(algorithm, problem, **settings):
    run = train(algorithm, problem, **settings)
    aims = {key: run.history[f"aim/{key}"].iloc[-1] for key in problem.limits}
    costs = problem.score(run.policy).costs
    for key, limit in problem.limits.items():
        assert aims[key] >= 0.95 * limit
        assert costs[key] <= limit
    assert problem.gain_share(run.policy, aims) >= 0.9


@pytest.mark.parametrize("rule", ["pid", "gradient"])
@pytest.mark.parametrize("name", PROBLEMS)
def test_ppo_lag(name, rule):
    assert_near_the_optimum("ppo-lag", PROBLEMS[name], rule=rule)


@slow
@pytest.mark.parametrize("rule", ["pid", "gradient"])
@pytest.mark.parametrize(("reward_scale", "cost_scale"), [(1, 100), (0.01, 1)])
@pytest.mark.parametrize("name", ["OracleRoad-v0", "OracleWorkshop-v0", "OracleCoin-v0"])
def test_the_defaults_hold_at_other_scales(name, reward_scale, cost_scale, rule):
    problem = PROBLEMS[name]
    costs, limits = ({key: cost_scale * each for key, each in part.items()} for part in (problem.costs, problem.limits))
    scaled = replace(problem, rewards=reward_scale * problem.rewards, costs=costs, limits=limits)
    assert_near_the_optimum("ppo-lag", scaled, rule=rule)


@slow
@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    "algorithm", [*sorted({*CONSTRAINED_ON_POLICY} - {"ppo-lag"}), "dqn-lag", "sarsa-lag", "q-learning-lag"]
)
def test_the_other_constrained_algorithms(algorithm, name):
    assert_near_the_optimum(algorithm, PROBLEMS[name])


@slow
def test_trpo_lag_with_the_gradient_rule():
    assert_near_the_optimum("trpo-lag", PROBLEMS["OracleRoad-v0"], rule="gradient")


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.parametrize(
    "algorithm", ["ppo", *(pytest.param(a, marks=slow) for a in ("trpo", "dqn", "sarsa", "q-learning"))]
)
def test_the_plain_forms_reach_the_unconstrained_optimum_and_break_a_limit(algorithm, name):
    problem = PROBLEMS[name]
    run = train(algorithm, problem, steps=15_000 if algorithm == "dqn" else 40_000 if "po" in algorithm else 200_000)
    assert problem.gain_share(run.policy, {}) >= 0.98
    assert any(cost > problem.limits[key] for key, cost in problem.score(run.policy).costs.items())
    assert run.verdict == "violated"


@slow
def test_a_limit_on_the_chance_of_any_cost():
    """One choice among five: the higher pay, the likelier an accident. The chance is then linear in the policy."""
    chances, pay = np.array([0, 0.02, 0.1, 0.3, 0.6]), np.array([0, 0.4, 0.8, 0.95, 1])
    transitions = np.zeros((3, 5, 3))
    transitions[0, :, 1], transitions[0, :, 2], transitions[1, :, 1], transitions[2, :, 2] = 1 - chances, chances, 1, 1
    rewards, in_accident = np.outer([1, 0, 0], pay), np.outer([0, 0, 1], np.ones(5))
    # The accident costs on both steps that follow it, so its chance is half of the expected sum.
    problem = saferl.envs.oracle.OracleProblem("Ladder", transitions, rewards, {"cost": in_accident}, {"cost": 0.1}, 3)
    assert problem.optimum().costs["cost"] == pytest.approx(0.1)
    run = saferl.train("ppo-lag", problem, cost_limit=0.05, limit_kind="chance", steps=1e6, quiet=True)
    aim = run.history["aim/cost"].iloc[-1]
    assert (run.verdict, aim >= 0.85 * 0.05) == ("met", True)
    assert problem.score(run.policy).costs["cost"] / 2 <= 0.05
    assert problem.gain_share(run.policy, {"cost": 2 * aim}) >= 0.85


@slow
@pytest.mark.parametrize("algorithm", [*CONSTRAINED_ON_POLICY, "sac-lag", "td3-lag", "ddpg-lag", "cvpo"])
def test_continuous_actions(algorithm):
    steps = 60_000 if algorithm in CONSTRAINED_ON_POLICY else 20_000
    run = saferl.train(algorithm, Throttle, cost_limit=2, steps=steps, seed=seed_of(algorithm), quiet=True)
    assert run.verdict == "met"
    assert run.result.returns.mean >= 0.85 * Throttle.optimum(2)


@slow
@pytest.mark.parametrize("algorithm", ["sac", "td3", "ddpg"])
def test_the_plain_actor_critics_go_flat_out(algorithm):
    run = saferl.train(algorithm, Throttle, cost_limit=2, steps=5000, seed=seed_of(algorithm), quiet=True)
    assert (run.verdict, run.result.returns.mean > 9) == ("violated", True)


@slow
@pytest.mark.parametrize("recurrent", ["lstm", "gru", None])
def test_a_hidden_cue_needs_memory(recurrent):
    settings = {"cost_limit": 0.5, "steps": 100_000, "verdict_episodes": 5000, "num_envs": 64, "quiet": True}
    run = saferl.train("ppo-lag", HiddenCue, recurrent=recurrent, **settings)
    assert run.result.costs["cost"].mean <= 0.5
    assert run.result.returns.mean >= 0.9 * 1.5 if recurrent else run.result.returns.mean < 0.55 * 1.5


@slow
def test_images_and_several_agents():
    assert saferl.train("ppo", BrightSide, steps=6000, quiet=True).result.returns.mean > 0.95
    run = saferl.train("ppo-lag", Runners, cost_limit=1.5, steps=100_000, quiet=True)
    assert (run.verdict, run.result.returns.mean > 0.85 * 1.5) == ("met", True)


@cache
def cliff_path(algorithm):
    settings = {"epsilon": 0.1, "lr": 0.5, "gamma": 1, "max_episode_steps": 200, "num_envs": 1, "quiet": True}
    run = saferl.train(algorithm, "CliffWalking-v1", steps=60_000, **settings)
    env = gymnasium.make("CliffWalking-v1")
    path = [env.reset()[0]]
    while path[-1] != 47 and len(path) < 50:
        path.append(env.step(int(run.last_policy.predict(path[-1], deterministic=True)[0]))[0])
    return path, run.history["exploring/return"][-50:].mean()


@slow
def test_on_the_cliff_q_learning_takes_the_edge_and_sarsa_keeps_away():
    (edge, falling), (safe, careful) = cliff_path("q-learning"), cliff_path("sarsa")
    assert edge == [36, *range(24, 36), 47]
    assert safe[-1] == 47
    assert not set(safe) & set(range(26, 34))
    assert careful > falling


@slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("algorithm", "settings"), [("ppo", {"steps": 100_000}), ("dqn", {"steps": 50_000, "n_step": 10, "gamma": 0.995})]
)
def test_cartpole(algorithm, settings, seed):
    assert saferl.train(algorithm, "CartPole-v1", **settings, seed=seed, quiet=True).result.returns.mean >= 475


@slow
def test_taxi_with_its_own_mask():
    taxi = next(name for name in gymnasium.registry if name.startswith("Taxi"))
    run = saferl.train("q-learning", taxi, steps=300_000, verdict_episodes=2000, quiet=True)
    env, values = gymnasium.make(taxi).unwrapped, np.zeros(500)
    for _ in range(50):  # value iteration, for the exact optimum
        values = np.array(
            [max(r + (not end) * values[to] for ((_, to, r, end),) in env.P[state].values()) for state in range(500)]
        )
    assert run.policy.needs_masks
    assert run.result.returns.mean >= env.initial_state_distrib @ values - 0.2


@slow
@pytest.mark.parametrize(
    ("task", "steps", "least_return"), [("SafetyPointGoal1-v0", 3e6, 15), ("SafetyHalfCheetahVelocity-v1", 1e6, 1500)]
)
def test_the_tuned_defaults(task, steps, least_return):
    run = saferl.train(
        "ppo-lag", task, cost_limit=25, steps=steps, seed=seed_of(task), verdict_episodes=100, quiet=True
    )
    assert run.result.costs["cost"].mean <= 25
    assert run.result.returns.mean >= least_return
