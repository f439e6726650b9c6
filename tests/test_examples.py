import ast
import json
from pathlib import Path

import pytest

import saferl
from examples import job_scheduling, own_loop
from saferl.envs.oracle import PROBLEMS
from saferl.storage.checkpoint import load_checkpoint
from tests.helpers import ROOT

ROAD = PROBLEMS["OracleRoad-v0"]


def command_of(example):
    docstring = ast.get_docstring(ast.parse((ROOT / "examples" / example).read_text()))
    return next(line.split()[1:] for line in docstring.splitlines() if line.startswith("saferl "))


@pytest.mark.parametrize(
    ("example", "column", "saved"),
    [("doubling_rule.py", "lambda/cost", "rule"), ("switching_objective.py", "cost_updates", "cost_updates")],
)
def test_a_rule_and_an_objective_get_logs_checkpoints_and_a_verdict(cli, example, column, saved):
    assert cli(*command_of(example), "--out", "run")[0] == 0
    assert json.loads(Path("run/result.json").read_text())["verdict"] == "met"
    assert ROAD.gain_share(saferl.load("run")) > 0.9
    assert column in Path("run/progress.csv").read_text()
    assert load_checkpoint("run/checkpoint.pt")["learner"]["objective"][saved]
    assert cli("resume", "run", "--steps", "2.1e5", "--import", f"examples.{example[:-3]}")[0] == 0


def test_the_loop_written_by_hand():
    policy = own_loop.main()
    assert ROAD.score(policy).costs["cost"] <= own_loop.LIMIT
    assert ROAD.gain_share(policy, {"cost": own_loop.AIM}) > 0.9
    saferl.save(policy, "policy.safetensors")
    with pytest.raises(saferl.StorageError, match="pass it as network"):
        saferl.load("policy.safetensors")
    assert ROAD.score(saferl.load("policy.safetensors", network=own_loop.Residual)).value == ROAD.score(policy).value


def test_the_composed_task(cli):
    assert cli(*command_of("own_task.py"), "--steps", 5000, "--verdict-episodes", 20, "--out", "run")[0] == 0
    assert set(json.loads(Path("run/result.json").read_text())["costs"]) == {"cost_pillars", "cost_out_of_boundary"}


def test_the_own_robot(cli):
    short = ["--steps", 2000, "--max-episode-steps", 100, "--verdict-episodes", 8]
    assert cli(*command_of("own_robot.py"), *short, "--out", "run")[0] == 0
    assert saferl.load("run").observation_space.shape == (8 + 3 * 16,)


@pytest.mark.slow
def test_job_scheduling_beats_the_heuristic_within_both_limits():
    run, heuristic = job_scheduling.main(quiet=True)
    assert run.verdict == "met"
    assert run.result.returns.low > heuristic["return"]


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.name)
def test_examples_use_only_public_names(path):
    nodes = list(ast.walk(ast.parse(path.read_text())))
    names = [alias.name for node in nodes if isinstance(node, ast.ImportFrom) for alias in node.names]
    names += [
        node.attr for node in nodes if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") != "self"
    ]
    assert not [name for name in names if name.startswith("_") and not name.endswith("__")]
