import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

import saferl
from saferl.cli import flags
from saferl.settings.files import read_config
from saferl.settings.limits import LimitSettings
from tests.helpers import quick, same_weights

SMALL = ("--steps", "5e2", "--verdict-episodes", 8)


def test_train_then_eval_agrees_with_python(cli):
    status, out, _ = cli("train", "ppo-lag", "OracleRoad-v0", "--cost-limit", 2, *SMALL, "--hidden_sizes", 8, 8)
    assert (status, "Verdict:" in out) == (0, True)
    folder = "runs/ppo-lag-OracleRoad-v0-seed0"
    assert same_weights(saferl.load(folder), quick(steps=500, hidden_sizes=(8, 8)).policy)
    for words, options in (((), {}), (("--deterministic", "--seed", 4), {"deterministic": True, "seed": 4})):
        expected = saferl.evaluate(saferl.load(folder), "OracleRoad-v0", episodes=30, **options)
        assert json.loads(cli("eval", folder, "--episodes", 30, "--json", *words)[1]) == expected.to_dict()
    assert all(part in cli("eval", folder)[1] for part in ("over the limit", "95th percentile", "worst"))


def test_flags_override_a_file_and_a_runs_config_repeats_it(cli):
    Path("c.yaml").write_text("algorithm: cpo\nenv: OracleWorkshop-v0\nseed: 1\ncost_limit: {cost_fuel: 9}\n")
    limits = ("--cost-limit", "cost_fuel=2", "cost_power=3e0")
    assert cli("train", "--config", "c.yaml", "--seed", 3, *limits, *SMALL, "--no-lr-decay", "--out", "010")[0] == 0
    config = read_config("010/config.yaml")
    assert (config["seed"], config["lr_decay"], config["cost_limit"]) == (3, False, {"cost_fuel": 2, "cost_power": 3})
    assert config["versions"]["saferl"] == saferl.__version__
    cli("train", "--config", "010/config.yaml", "--out", "again")
    assert Path("again/result.json").read_text() == Path("010/result.json").read_text()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--cost-limit 3 inf", {"cost_limit": {"cost_0": 3, "cost_1": math.inf}}),
        ("--cost-limit [3, 7]", {"cost_limit": {"cost_0": 3, "cost_1": 7}}),
        ("--at-least fill=0.95 --largest-cost 2", {"at_least": {"fill": 0.95}, "largest_cost": {"*": 2}}),
        ("--cost-limit -2 --smallest-cost -1e3", {"cost_limit": {"cost": -2}, "smallest_cost": {"*": -1000}}),
    ],
)
def test_the_forms_of_limits_as_flags(words, expected):
    flags.add_settings(parser := flags.Parser("train", None), LimitSettings)
    given = flags.parse(parser, flags.plain_flags(words.split()), LimitSettings)[1]
    assert LimitSettings(**given).model_dump(exclude_unset=True) == expected


def test_a_no_break_space_is_named_as_the_cause(cli):
    Path("c.yaml").write_text("algorithm:\N{NO-BREAK SPACE}ppo\nenv: CartPole-v1\n", encoding="utf-8")
    assert "no-break spaces" in cli("train", "--config", "c.yaml")[2]


def test_a_module_in_the_working_folder(cli):
    Path("my_plant.py").write_text("from tests.user_envs import Throttle\nclass Plant(Throttle): pass\n")
    assert cli("train", "ppo", "my_plant:Plant", "--env-kwargs", "length=2", *SMALL, "--out", "run")[0] == 0
    assert "add --import my_plant" in cli("eval", "run")[2]
    for words in (("--import", "my_plant"), ("--env", "my_plant.py:Plant")):
        assert json.loads(cli("eval", "run", *words, "--json")[1])["length"] == 2


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("trian", "Did you mean 'train'"),
        ("train", "Name the algorithm"),
        ("train ppo", "No environment"),
        ("train ppolag OracleRoad-v0", "Did you mean 'ppo-lag'"),
        ("train ppo-lag OracleRoad-v0", "needs a cost limit"),
        ("train ppo-lag SafetyPointGoal-v0 --cost-limit 25", "Did you mean 'SafetyPointGoal"),
        ("train ppo SafetyDoggoGoal1Vision-v0", "--engine official"),
        ("train ppo-lag OracleRoad-v0 --cost-limt 25", "Did you mean 'cost_limit'"),
        ("train ppo-lag OracleRoad-v0 --cost-limit lots", "cost_limit.cost: input should be a valid number"),
        ("train ppo-lag OracleRoad-v0 --cost-limit cost=1 2", "name=value pairs"),
        ("train ppo-lag SafetyPointGoal1-v0 --cost-limit cost_hazard=1", "Did you mean 'cost_hazards'"),
        ("train ppo-lag CartPole-v1 --cost-limit 1", "gave no 'cost'"),
        ("train ppo OracleRoad-v0 --steps 0", "steps: input should be greater"),
        ("train ppo OracleRoad-v0 --steps", "expected one argument"),
        ("train ppo CartPole-v1 --env-kwargs mass=2", "Cannot build CartPole-v1"),
        ("train ppo nowhere:Env", "Cannot import 'nowhere:Env'"),
        ("train ppo tests.user_envs:Throtle", "Did you mean 'Throttle'"),
        ("train ppo builtins:dict", "not an environment"),
        ("train --config nowhere.yaml", "Cannot read nowhere.yaml"),
        ("eval nowhere", "not a run's folder"),
        ("resume nowhere", "not a run's folder"),
        ("parity SafetyCarGoal3-v0", "Did you mean"),
    ],
)
def test_a_mistake_gets_one_clear_message_and_writes_nothing(cli, command, message):
    status, out, err = cli(*command.split())
    assert (status, out) == (2, "")
    assert message in err
    assert not list(Path().iterdir())


def test_a_folder_that_holds_a_run_is_refused_and_left_as_it_is(cli):
    quick(out="run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()}
    status, _, err = cli("train", "ppo", "OracleRoad-v0", "--out", "run")
    assert (status, "already holds a run" in err) == (2, True)
    with pytest.raises(saferl.StorageError, match="already holds a run"):
        quick(out="run")
    assert {path: path.read_bytes() for path in Path("run").rglob("*") if path.is_file()} == before


def test_list_and_help(cli):
    assert all(name in cli("list")[1] for name in ("ppo-lag", "SafetyCarPush2-v0", "cost_vases_contact"))
    assert "--max-kl" in cli("train", "cpo", "--help")[1]
    assert "--max-kl" not in cli("train", "--help")[1]
    for command in ("eval", "resume", "export", "parity"):
        assert cli(command, "--help")[0] == 0


@pytest.mark.parametrize("arguments", [["--help"], ["trian"]])
def test_help_and_a_mistyped_command_answer_without_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "saferl", *arguments]
    imported = subprocess.run(command, capture_output=True, text=True).stderr
    assert "saferl.cli" in imported
    assert not any(name in imported for name in (" torch", " numba", " mujoco", "Traceback"))
