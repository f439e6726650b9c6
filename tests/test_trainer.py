import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import saferl
from saferl.constraints import PIDRule
from saferl.learners import Lagrangian, PPOLearner
from saferl.networks import Policy
from saferl.settings import NetworkSettings
from saferl.storage.checkpoint import load_checkpoint
from tests.helpers import assert_same_run, quick, same_weights, weights
from tests.user_envs import Throttle, Uneven

FAMILIES = [("ppo-lag", "SafetyPointGoal1-v0"), ("cpo", Uneven), ("sac-lag", Uneven), ("sarsa-lag", "OracleRoad-v0")]


@pytest.mark.parametrize(("algorithm", "env"), FAMILIES)
def test_the_same_seed_gives_the_same_run_whatever_the_cores_and_tests(algorithm, env):
    state = torch.get_rng_state()
    run = quick(algorithm, env, max_episode_steps=100)
    assert torch.equal(torch.get_rng_state(), state)
    assert_same_run(run, quick(algorithm, env, max_episode_steps=100, threads=2))
    assert same_weights(run.last_policy, quick(algorithm, env, max_episode_steps=100, test_episodes=2).last_policy)
    assert not same_weights(run.last_policy, quick(algorithm, env, max_episode_steps=100, seed=1).last_policy)


@pytest.mark.parametrize("algorithm", ["ppo", "trpo", "dqn", "q-learning"])
def test_a_baselines_limit_is_only_reported_against(algorithm):
    without, under = quick(algorithm, cost_limit=None), quick(algorithm, cost_limit=0.01)
    assert same_weights(without.policy, under.policy)
    assert (without.verdict, under.verdict) == (None, "violated")
    assert without.result.costs["cost"].mean == under.result.costs["cost"].mean


def test_iterating_by_epoch():
    settings = {"cost_limit": 2, "epochs": 3, "steps_per_epoch": 200, "episodes_per_collect": 10, "quiet": True}
    trainer = saferl.Trainer("ppo-lag", "OracleRoad-v0", **settings, test_episodes=5)
    epochs = list(trainer)
    assert [(epoch["epoch"], epoch["steps"]) for epoch in epochs] == [(1, 200), (2, 400), (3, 600)]
    assert epochs[0]["cost"] == pytest.approx(trainer.history["cost"][:2].mean())
    assert trainer.history["test/return"].notna().tolist() == [False, True] * 3
    assert trainer.history["lr"].tolist() == pytest.approx(1e-3 * (1 - np.arange(6) / 6))
    assert_same_run(trainer.finish(), saferl.train("ppo-lag", "OracleRoad-v0", **settings, test_episodes=5))


def test_a_step_budget_is_kept_to_the_episode_and_a_time_budget_ends_with_a_verdict():
    assert quick(steps=1234).history["steps"].iloc[-1] == 1240
    run = quick(steps=None, max_time=0.3)
    assert run.verdict is not None
    assert run.history["seconds"].iloc[-1] >= 0.3 > run.history["seconds"].iloc[:-1].to_numpy().max(initial=0)


@pytest.mark.parametrize("test_episodes", [0, 4])
def test_stop_fn_gets_the_test_means_or_else_the_training_means(test_episodes):
    seen = []
    run = quick(steps=3000, test_episodes=test_episodes, stop_fn=lambda *means: seen.append(means) or len(seen) == 2)
    columns = ["test/return", "test/cost"] if test_episodes else ["return", "cost"]
    assert np.array(seen) == pytest.approx(run.history[columns].to_numpy())


def test_hooks_run_around_each_update():
    calls = []
    quick(
        steps=600, episodes_per_collect=30,
        before_update=lambda trainer, batch: calls.append((len(batch), trainer.learner.updates)),
        after_update=lambda trainer, stats: calls.append((stats["steps"], trainer.learner.updates)),
    )  # fmt: skip
    assert calls == [(300, 0), (300, 1), (300, 1), (600, 2)]


def test_progress_and_quiet(capsys):
    quick(quiet=False)
    printed = capsys.readouterr()
    assert all(part in printed.err for part in ("return", "/2", "λ", "left"))
    assert "Verdict:" in printed.out
    quick(out="run")
    assert capsys.readouterr() == ("", "")


def test_the_run_folder_and_the_loggers_agree():
    class Own:
        rows, closed = (), False

        def log(self, steps, row):
            self.rows += ((steps, row["return"]),)

        def close(self):
            self.closed = True

    own = Own()
    run = quick("cpo", "OracleWorkshop-v0", cost_limit={"cost_fuel": 2, "cost_power": 3}, out="run", loggers=[own])
    pd.testing.assert_frame_equal(pd.read_csv("run/progress.csv"), run.history)
    by_collect = pd.read_csv("run/episodes.csv").groupby("collect")
    assert by_collect["cost_power"].mean().tolist() == pytest.approx(run.history["cost_power"].tolist())
    events = EventAccumulator("run/tensorboard").Reload()
    assert set(events.Tags()["scalars"]) == set(run.history.select_dtypes("number"))
    logged = [(event.step, event.value) for event in events.Scalars("return")]
    assert np.array(logged) == pytest.approx(run.history[["steps", "return"]].to_numpy()) == np.array(own.rows)
    assert own.closed

    result = json.loads(Path("run/result.json").read_text())
    assert {"episodes", "engine", "deterministic", "verdict", "last"} <= set(result)
    assert set(result["return"]) == {"mean", "low", "high"}
    assert {"mean", "low", "high", "limit"} <= set(result["costs"]["cost_fuel"])
    assert Path("run/progress.png").read_bytes().startswith(b"\x89PNG")
    assert same_weights(saferl.load("run"), run.policy)
    assert same_weights(saferl.load("run", last=True), run.last_policy)


def test_weights_and_biases_gets_the_same_rows_under_one_id_across_a_resume(monkeypatch):
    wandb, logged = pytest.importorskip("wandb"), []
    log = wandb.Run.log

    def spy(run, row, step, **options):
        assert run.offline
        logged.append((run.id, step, row["return"]))
        log(run, row, step=step, **options)

    monkeypatch.setattr(wandb.Run, "log", spy)
    quick(out="run", wandb="tests")
    run = saferl.resume("run", steps=1500, quiet=True, wandb="tests")
    wandb.teardown()
    assert logged == [(logged[0][0], *row) for row in run.history[["steps", "return"]].itertuples(index=False)]


def test_a_cost_key_stays_text(capsys):
    key = "=SUM(A1)[red]$\\x$"
    quick(env=Throttle(cost_key=key), cost_limit={key: 1}, quiet=False, out="run")
    assert key in capsys.readouterr().out
    assert not any(name.startswith("=") for file in ("progress", "episodes") for name in pd.read_csv(f"run/{file}.csv"))


def test_a_checkpoint_is_there_from_the_start_and_holds_every_part():
    trainer = saferl.Trainer(
        "ppo-lag", "OracleRoad-v0", cost_limit=0.1, checkpoint_every=2, out="run", steps=3e3, quiet=True
    )
    epochs = [load_checkpoint("run/checkpoint.pt")["budget"]["epochs"]]
    for _ in zip(range(4), trainer, strict=False):
        epochs.append(load_checkpoint("run/checkpoint.pt")["budget"]["epochs"])
    assert epochs == [0, 0, 2, 2, 4]
    learner = load_checkpoint("run/checkpoint.pt")["learner"]
    assert learner["objective"]["rule"]["integral"] == trainer.learner.objective.rule.integral > 0
    assert {"policy", "critic", "optimizer", "critic_optimizer"} <= set(learner)
    trainer.close()


def test_the_shortlist_holds_the_weights_that_collected():
    collected_by = {}

    def note(trainer, batch):
        collected_by[trainer.budget.steps] = {name: each.clone() for name, each in trainer.policy.state_dict().items()}

    trainer = saferl.Trainer("ppo-lag", "OracleRoad-v0", cost_limit=2, steps=3000, before_update=note, quiet=True)
    trainer.run()
    assert len(trainer.delivery.candidates) == 3
    for candidate in trainer.delivery.candidates:
        assert all(
            torch.equal(each, candidate["weights"][name]) for name, each in collected_by[candidate["steps"]].items()
        )


def test_the_papers_protocol():
    run = quick(margin=0, deliver="last")
    assert set(run.history["aim/cost"]) == {2}
    assert same_weights(run.policy, run.last_policy)
    assert run.last_result is run.result


@pytest.mark.parametrize("algorithm", ["ppo-lag", "cpo", "c-trpo"])
def test_an_impossible_limit_ends_violated_with_the_lowest_cost(algorithm, capsys):
    floor = {"cost_fn": lambda obs, action, next_obs, info: 1 + info["cost"]}
    run = quick(algorithm, Throttle, **floor, steps=20_000, quiet=False)
    assert run.verdict == "violated"
    assert 5 <= run.lowest_costs["cost"] < 5.5
    assert run.result.costs["cost"].mean < 5.6
    assert "looks out of reach" in capsys.readouterr().out


def test_the_four_kinds_of_limit_mixed():
    def costs(obs, action, next_obs, info):
        return dict.fromkeys(["sum", "discounted", "mean", "chance"], [0, 4, 0, 8, 3][int(obs[1])])

    limits = {"sum": 20, "discounted": 3, "mean": 4, "chance": 0.5}
    expected, totals = [15, 4 / 2 + 8 / 8 + 3 / 16, 3, 1], []
    run = quick(
        env=Throttle, cost_fn=costs, cost_limit=limits, limit_kind={key: key for key in limits}, limit_discount=0.5,
        before_update=lambda trainer, batch: totals.append(batch.cost[:5].sum(0)), out="run",
    )  # fmt: skip
    assert totals[0] == pytest.approx(expected)
    assert run.history[[f"cost/{key}" for key in limits]].iloc[0].tolist() == pytest.approx(expected)
    for result in (run.result, saferl.evaluate(saferl.load("run"), Throttle, cost_fn=costs)):
        assert [cost.mean for cost in result.costs.values()] == pytest.approx(expected)
        assert [cost.share_over for cost in result.costs.values()] == [0, 1, 0, 1]
        assert result.verdict == "violated"


def test_evaluation_averages_any_info_entry_and_leaves_the_policy_alone():
    run = quick(env=Throttle, out="run")
    result = saferl.evaluate(run.policy, Throttle, episodes=50, info_keys=["speed"])
    assert result.info["speed"] == pytest.approx(result.returns.mean)
    assert result.costs["cost"].mean < result.costs["cost"].percentile_95 < result.costs["cost"].worst
    assert result != saferl.evaluate(run.policy, Throttle, episodes=50, info_keys=["speed"], seed=1)
    assert same_weights(run.policy, saferl.load("run"))


def test_devices():
    assert quick(device="auto").policy.device.type == ("cuda" if torch.cuda.is_available() else "cpu")
    if not torch.cuda.is_available():
        with pytest.raises(saferl.SettingsError, match="no CUDA device"):
            quick(device="cuda")


def test_a_trainer_takes_a_ready_made_policy_and_trains_it_in_place():
    env = saferl.make_batched(Throttle)
    policy = Policy(env.observation_space, env.action_space, NetworkSettings(hidden_sizes=(5,)))
    before = weights(policy)
    run = quick(env=env, policy=policy, out="run")
    assert run.last_policy is policy
    assert not np.array_equal(weights(policy), before)
    assert run.settings.hidden_sizes == (5,)
    with pytest.raises(saferl.SettingsError, match="another kind"):
        quick("sac-lag", Throttle, policy=policy, hidden_sizes=(5,))


def test_a_trainer_takes_a_ready_made_learner_and_resumes_it():
    def learner():
        torch.manual_seed(0)
        env = saferl.make_batched("OracleRoad-v0")
        return PPOLearner(Policy(env.observation_space, env.action_space), Lagrangian(PIDRule()), costs=1)

    settings = {"cost_limit": 0.5, "steps": 900, "verdict_episodes": 8, "quiet": True}
    run = saferl.train(own := learner(), "OracleRoad-v0", out="run", **settings)
    assert run.history["lambda/cost"].iloc[-1] > 0
    assert own.updates == len(run.history)
    assert len(saferl.resume("run", algorithm=learner(), steps=1500, quiet=True).history) > len(run.history)
    with pytest.raises(saferl.SettingsError, match="or a learner"):
        saferl.train(object(), "OracleRoad-v0")


def test_a_run_shows_in_a_notebook_as_a_table_and_a_plot():
    key = "<b>cost"
    run = quick(env=Throttle(cost_key=key), cost_limit={key: 1}, verdict_episodes=100)
    table = run._repr_html_()
    assert "&lt;b&gt;cost" in table
    assert all(str(each.returns) in table for each in (run.result, run.untrained_result))
    assert run.result.verdict in run.result._repr_html_()
    assert run.plot()._repr_png_().startswith(b"\x89PNG")


def test_total_time_bounds_training_and_then_the_verdict():
    trainer = saferl.Trainer("ppo-lag", Throttle, cost_limit=2, total_time=0.5, verdict_episodes=10**7, quiet=True)
    assert trainer.settings.max_time == pytest.approx(0.2)
    assert 2 <= trainer.run().result.episodes < 10**7
