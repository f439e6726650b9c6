"""The official engine. The marked tests install it, from a Python 3.10."""

import json
import subprocess
import sys

import numpy as np
import pytest

import saferl
from saferl.envs.official import install
from tests.helpers import assert_same_run, quick

PLAIN = """
import json, numpy, safety_gymnasium
env = safety_gymnasium.make("SafetyCarButton1-v0")
env.reset(seed=1), env.reset(seed=5)
print(json.dumps([env.step(numpy.array([1.0, 0.5]))[0].tolist() for _ in range(200)]))
"""


@pytest.mark.official
def test_it_is_the_plain_package_bit_for_bit():
    plain = json.loads(subprocess.run([install.official_python(), "-c", PLAIN], capture_output=True, check=True).stdout)
    env, ids = saferl.make_batched("SafetyCarButton1-v0", engine="official", num_envs=1), np.array([0])
    env.reset(ids, np.array([5]))
    assert [env.step(ids, np.array([[1.0, 0.5]])).obs[0].tolist() for _ in range(200)] == plain
    env.close()


@pytest.mark.official
@pytest.mark.parametrize("task", ["SafetyRacecarButton1-v0", "SafetyDoggoGoal1-v0", "SafetyAntPush1-v0"])
def test_both_engines_have_the_same_spaces(task):
    with saferl.make(task, engine="official") as env, saferl.make(task) as native:
        assert (env.observation_space, env.action_space) == (native.observation_space, native.action_space)
        assert env.observation_space.contains(env.reset(seed=0)[0])
        assert {"cost", "cost_hazards"} <= set(env.step(env.action_space.sample())[-1])


@pytest.mark.official
def test_a_cost_key_that_the_package_leaves_out_is_zero_and_no_other_is():
    with saferl.make("SafetyPointButton1-v0", engine="official") as env:
        env.reset(seed=0)
        assert env.step(np.zeros(2))[-1]["cost_buttons"] == 0
    with pytest.raises(saferl.EnvError, match="gave no 'cost_pillars'"):
        quick(env="SafetyPointGoal1-v0", engine="official", num_envs=1, cost_limit={"cost_pillars": 1})
    with pytest.raises(saferl.SettingsError, match="Did you mean 'SafetyDoggoGoal1-v0'"):
        saferl.make("SafetyDogoGoal1-v0", engine="official")


@pytest.mark.official
def test_training_and_scoring(cli):
    settings = {"env": "SafetyPointGoal1-v0", "engine": "official", "num_envs": 2, "max_episode_steps": 50}
    run = quick(**settings, steps=400, workers=2, out="run")
    assert run.result.engine == "official"
    assert_same_run(run, quick(**settings, steps=400, workers=1))
    quick(env="SafetyHopperVelocity-v1", out="native")
    assert (
        json.loads(cli("eval", "native", "--engine", "official", "--episodes", 4, "--json")[1])["engine"] == "official"
    )


@pytest.mark.official
def test_the_parity_command(cli):
    status, table, _ = cli("parity", "SafetyPointCircle1-v0", "SafetyHopperVelocity-v1", "--episodes", 10)
    assert status == 0
    assert table.count("| agree |") == 2


@pytest.mark.official
def test_an_interrupted_set_up_is_redone(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SAFERL_CACHE", str(tmp_path))
    half_done = tmp_path / "safety-gymnasium-1.0.0" / "bin" / "python"
    half_done.parent.mkdir(parents=True)
    half_done.touch()
    subprocess.run([install.official_python(), "-c", "import safety_gymnasium"], check=True, capture_output=True)
    assert f"installing safety-gymnasium==1.0.0 from PyPI into {tmp_path}" in capsys.readouterr().err


def test_without_python_310_the_message_says_how_to_get_one(tmp_path, monkeypatch):
    monkeypatch.setenv("SAFERL_CACHE", str(tmp_path))
    monkeypatch.setenv("SAFERL_PYTHON310", sys.executable)
    with pytest.raises(saferl.EnvError, match=r"uv python install 3\.10"):
        saferl.make("SafetyPointGoal1-v0", engine="official")
