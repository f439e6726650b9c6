import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import gymnasium
import psutil
import pytest
from gymnasium.envs.registration import EnvSpec

import saferl
from saferl.algorithms import ALGORITHMS
from saferl.experiments.sweeps import code
from saferl.experiments.sweeps.jobs import write_files
from saferl.experiments.sweeps.plan import plan
from saferl.settings.files import dump_config, read_config
from tests.helpers import ROOT, quick, same_weights
from tests.test_users_files import assert_nowhere
from tests.user_envs import Throttle

NAMESAKE = replace(ALGORITHMS["ppo"], summary="Mine")
SMALL = {"env": "OracleRoad-v0", "cost_limit": 2, "steps": 800, "verdict_episodes": 8}
PLANT = """
import os
import plant_parts
from tests.user_envs import Throttle

class Plant(Throttle):
    def __init__(self, fault=None):
        super().__init__(plant_parts.LENGTH)
        self.fault, self.taken = fault, 0

    def step(self, action):
        self.taken += 1
        if self.taken == 70 and self.fault and not os.path.exists("mended"):
            os._exit(9) if self.fault == "die" else 1 / 0
        return super().step(action)
"""


@pytest.fixture
def plant(monkeypatch):
    Path("plant.py").write_text(PLANT)
    Path("plant_parts.py").write_text("LENGTH = 3")
    monkeypatch.syspath_prepend(Path.cwd())
    yield "plant:Plant"
    for name in ("plant", "plant_parts"):
        sys.modules.pop(name, None)


def test_a_grid_with_variants_gives_each_algorithm_only_its_own_settings():
    grid = {"algorithm": ["ppo", "cpo"], "max_kl": [0.01, "2e-2"], "seed": [0, 1]}
    jobs = plan(SMALL | {"grid": grid, "variants": {"wide": {"hidden_sizes": [128]}, "plain": None}})
    assert len(jobs) == len({job.folder for job in jobs}) == 2 * (2 + 4)
    assert {job.label for job in jobs} >= {"ppo, wide", "cpo, plain, max_kl=0.02"}


def test_a_variant_may_have_its_own_grid_and_final_scoring():
    own = {"grid": {"seed": [5], "steps": [10, 20]}, "final_scoring": None}
    shared = {"algorithm": "ppo", "env": "OracleRoad-v0", "steps": 99, "grid": {"seed": [0, 1]}}
    jobs = plan(shared | {"final_scoring": {"episodes": 7}, "variants": {"a": {}, "b": own}})
    found = [(job.settings["seed"], job.settings["steps"], job.scoring and job.scoring["episodes"]) for job in jobs]
    assert found == [(0, 99, 7), (1, 99, 7), (5, 10, None), (5, 20, None)]


@pytest.mark.parametrize(
    ("name", "count"), [("sweep-quick", 18), ("sweep-limits", 12), ("benchmark", 1350), ("results", 67)]
)
def test_the_sweeps_in_configs(name, count):
    assert len(plan(read_config(ROOT / "configs" / f"{name}.yaml"))) == count


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": {"seed": [0, 1, -1]}}, "seed=-1"),
        ({"grid": {"seed": 3}}, "must be a list"),
        ({"gird": {"seed": [0]}}, "Did you mean 'grid'"),
        ({"grid": {"max_kl": [0.1]}}, "No algorithm in this sweep has the setting 'max_kl'"),
        ({"grid": {"steps": [1]}}, "also given outside it"),
        ({"variants": {"a": {}, "b": {"lrr": 1}}}, "variant 'b'.*Did you mean 'lr'"),
        ({"variants": {"a": {}, "b": {"env": "OracleRode-v0"}}}, "Did you mean 'OracleRoad-v0'"),
        ({"variants": {"a": {}, "b": {"env": "CartPole-v1"}}}, "gave no 'cost'"),
        ({"variants": {"a": {}, "b": {"rule": "tests.helpers:Rool"}}}, "has no 'Rool'"),
        ({"variants": {"a": {}, "b": {"algorithm": "sac"}}}, "needs a Box of actions"),
        ({"variants": {"a": {"out": "/elsewhere"}}}, "out of its own"),
        ({"final_scoring": {"engine": "offical"}}, "engine"),
        (
            {"grid": {name: list(range(1, 101)) for name in ("seed", "passes", "epochs", "shortlist")}},
            "100,000,000 runs",
        ),
    ],
)
def test_a_mistake_is_reported_before_any_run_starts(change, message):
    with pytest.raises(saferl.SettingsError, match=message):
        saferl.sweep({"algorithm": "ppo-lag"} | SMALL | change, quiet=True)
    assert not list(Path().iterdir())


def test_a_sweep_equals_single_runs_skips_the_finished_and_scores_at_the_end(cli):
    grid = {"grid": {"algorithm": ["ppo-lag", "cpo"], "seed": [0, 1]}}
    Path("small.yaml").write_bytes(dump_config(SMALL | grid))
    assert cli("sweep", "small.yaml", "--dry-run")[1].count("pending") == 4
    assert not Path("runs").exists()
    status, out, _ = cli("sweep", "small.yaml")
    assert (status, "[4/4]" in out) == (0, True)
    (folder,) = Path("runs/small").glob("cpo-*-seed1-*")
    assert same_weights(saferl.load(folder), quick("cpo", seed=1).policy)

    written = (folder / "result.json").stat().st_mtime_ns
    assert "4 have finished" in cli("sweep", "small.yaml")[1]
    saferl.sweep(SMALL | grid | {"final_scoring": {"episodes": 30}}, out="runs/small", parallel=1, quiet=True)
    assert (folder / "result.json").stat().st_mtime_ns == written
    runs = saferl.read_runs("runs").runs.set_index("run")
    assert (
        runs.loc[f"small/{folder.name}", "return"]
        == saferl.evaluate(saferl.load(folder), SMALL["env"], 30).returns.mean
    )


def test_failing_runs_leave_the_others_alone_are_reported_and_are_resumed(cli, plant):
    variants = {str(fault): {"env_kwargs": {"fault": fault}} for fault in ("die", "raise", None)}
    Path("s.yaml").write_bytes(dump_config(SMALL | {"algorithm": "ppo", "env": plant, "variants": variants}))
    status, out, err = cli("sweep", "s.yaml", "--parallel", 1)
    assert (status, "1 finished, 2 failed" in out) == (1, True)
    assert "exit status 9" in err
    assert "ZeroDivisionError" in err
    saferl.report("runs")
    assert all(cause in Path("report.html").read_text() for cause in ("exit status 9", "ZeroDivisionError"))
    Path("mended").touch()
    assert cli("sweep", "s.yaml", "--parallel", 1)[0] == 0
    assert saferl.read_runs("runs").runs["return"].nunique() == 1


def test_a_change_of_settings_code_or_library_is_another_run_and_is_not_pooled(plant, monkeypatch):
    description = SMALL | {"algorithm": "ppo", "env": plant}

    def is_finished(**change):
        return bool(saferl.sweep(description | change, dry_run=True, quiet=True).finished)

    saferl.sweep(description, quiet=True)
    assert is_finished(threads=2, steps="8e2")
    assert not is_finished(lr=0.01)
    with monkeypatch.context() as patch:
        patch.setattr(code, "library_versions", lambda: {"saferl": "99"})
        code.library_digest.cache_clear()
        assert not is_finished()
    code.library_digest.cache_clear()
    Path("plant_parts.py").write_text("LENGTH = 14")
    assert not is_finished()
    saferl.sweep(description | {"seed": 1}, quiet=True)
    assert saferl.read_runs("runs").runs["method"].nunique() == 2


def test_an_ids_entry_point_and_the_warm_start_are_part_of_a_runs_identity(plant, monkeypatch):
    def folder():
        return plan(SMALL | {"algorithm": "ppo", "env": "Plant-v0", "warm_start": "start"})[0].folder

    Path("start").write_bytes(b"one")
    monkeypatch.setitem(gymnasium.registry, "Plant-v0", EnvSpec("Plant-v0", plant))
    folders = [folder(), folder()]
    Path("start").write_bytes(b"two")
    folders.append(folder())
    Path("plant_parts.py").write_text("LENGTH = 14")
    folders.append(folder())
    monkeypatch.setitem(gymnasium.registry, "Plant-v0", EnvSpec("Plant-v0", plant, kwargs={"fault": "die"}))
    assert folders[0] == folders[1]
    assert len({*folders, folder()}) == 4


def test_a_scripts_own_id_reaches_the_workers_a_secret_no_file_and_an_extension_is_scored_again(monkeypatch):
    class Remote(Throttle):
        def __init__(self, token, is_down):
            super().__init__()
            self.token, self.is_down = token, is_down

        def step(self, action):
            if self.token != "XYZ123" or (self.is_down and os.getpid() != sweeping):
                raise ConnectionError(f"refused {self.token}")
            return super().step(action)

    sweeping = os.getpid()
    monkeypatch.setitem(gymnasium.registry, "Remote-v0", EnvSpec("Remote-v0", Remote))
    grid = {"env_kwargs": [{"token": "XYZ123", "is_down": is_down} for is_down in (False, True)]}
    description = SMALL | {"algorithm": "ppo", "env": "Remote-v0", "grid": grid, "final_scoring": {"episodes": 9}}
    done = saferl.sweep(description, parallel=1, quiet=True)
    assert "refused ***" in next(iter(done.failed.values()))
    (run,) = done.finished
    extended = saferl.resume(run, steps=1600, env_kwargs={"token": "XYZ123"}, quiet=True)
    assert saferl.read_runs(run).runs.loc[0, "return"] == extended.result.returns.mean
    assert saferl.sweep(description, dry_run=True, quiet=True).pending == [run]
    assert_nowhere("XYZ123")


def test_a_users_algorithm_with_a_built_in_name_keeps_its_own_label():
    jobs = plan(SMALL | {"grid": {"algorithm": ["ppo", "tests.test_sweeps:NAMESAKE"]}})
    assert [job.label for job in jobs] == ["ppo", "tests.test_sweeps:NAMESAKE"]


def test_a_run_reserves_the_cores_that_it_uses():
    assert [job.cores for job in plan(SMALL | {"algorithm": "ppo", "grid": {"torch_threads": [1, 4]}})] == [1, 4]


def test_neither_a_label_nor_a_returned_file_leads_outside_the_folder():
    (job,) = plan(SMALL | {"algorithm": "ppo", "variants": {"../../x/..\\y": {}}})
    assert Path(job.folder).name == job.folder
    with pytest.raises(saferl.SaferlError, match="outside"):
        write_files(Path("run"), {"../escaped": b""})


@pytest.mark.slow
def test_a_killed_sweep_takes_its_workers_with_it_and_goes_on():
    Path("s.yaml").write_bytes(
        dump_config(SMALL | {"algorithm": "ppo-lag", "steps": 100_000, "grid": {"seed": [0, 1]}})
    )
    with subprocess.Popen([sys.executable, "-m", "saferl", "sweep", "s.yaml"]) as driver:
        while not list(Path().glob("runs/s/*/progress.csv")):
            assert driver.poll() is None
            time.sleep(0.05)
        workers = psutil.Process(driver.pid).children()
        driver.send_signal(signal.SIGKILL)
    time.sleep(2)
    assert not [each for each in workers if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]
    assert same_weights(saferl.load(saferl.sweep("s.yaml", quiet=True).finished[0]), quick(steps=100_000).policy)


@pytest.mark.slow
def test_on_a_ray_cluster_that_loses_a_node_and_then_the_driver():
    """In namespaces of its own: the cluster has only a loopback interface, and cannot outlive the test."""
    isolated = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs Linux namespaces")
    ran = subprocess.run(
        [*isolated, sys.executable, ROOT / "tests" / "ray_cluster.py"], capture_output=True, text=True, timeout=900
    )
    assert ran.returncode == 0, ran.stdout + ran.stderr
    seen = json.loads(Path("seen.json").read_text())
    on_ray, local = (sorted(Path("driver", name).glob("*/result.json")) for name in ("on-ray", "local"))
    assert len(on_ray) == 6
    assert [(path.parent.name, path.read_bytes()) for path in on_ray] == [
        (path.parent.name, path.read_bytes()) for path in local
    ]
    assert 0 < len(seen["finished"]) < 6
    assert {name: Path(name).stat().st_mtime_ns for name in seen["finished"]} == seen["finished"]
    assert seen["was_killed_in_a_run"]
