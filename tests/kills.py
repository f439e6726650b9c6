"""Kills runs at random moments, resumes them, and compares them with unbroken ones.

Each run is a fork of this process, which has imported everything and computed nothing.
"""

import os
import random
import signal
import sys
import time
import traceback
import warnings
from pathlib import Path

import pandas as pd

import saferl
import saferl.training.plot
import saferl.training.trainer
from tests.helpers import quick

RUNS = [
    ("ppo-lag", "SafetyPointGoal1-v0", {"max_episode_steps": 100, "steps": 12_000}),
    ("cpo", "tests.user_envs:Uneven", {"steps": 4000}),
    ("dqn-lag", "OracleMaskedRoad-v0", {"prioritized": True, "steps": 2500}),
    ("sac-lag", "tests.user_envs:Uneven", {"steps": 1500}),
    ("sarsa-lag", "OracleRoad-v0", {"steps": 8000}),
]


def start(job, *arguments, **settings):
    if child := os.fork():
        return child
    try:
        warnings.simplefilter("ignore")
        job(*arguments, **settings)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def finish(child):
    assert os.waitpid(child, 0)[1] == 0


def wait_for(path, child):
    while not path.exists():
        assert os.waitpid(child, os.WNOHANG) == (0, 0), f"the run ended before it wrote {path}"


def contents(folder):
    names = ("policy.safetensors", "last_policy.safetensors", "episodes.csv", "result.json")
    return [(folder / name).read_bytes() for name in names], pd.read_csv(folder / "progress.csv").drop(
        columns="seconds"
    ).to_csv()


def main(scratch):
    rng = random.Random(0)
    for algorithm, env, settings in RUNS:
        whole = scratch / algorithm
        child = start(quick, algorithm, env, **settings, out=whole)
        wait_for(whole / "config.yaml", child)
        began = time.monotonic()
        finish(child)
        seconds, kills, attempt = time.monotonic() - began, 0, 0
        while kills < 10:
            attempt += 1
            folder, mid_save = scratch / f"{algorithm}-{attempt}", kills % 3 == 0
            child = start(quick, algorithm, env, **settings, out=folder)
            wait_for(folder / "config.yaml", child)
            time.sleep(rng.uniform(0, seconds * (0.5 if mid_save else 1)))
            while (
                mid_save and not (folder / "checkpoint.pt.partial").exists() and not (folder / "result.json").exists()
            ):
                pass
            os.kill(child, signal.SIGKILL)
            os.waitpid(child, 0)
            if (folder / "result.json").exists():
                continue  # too late to count
            kills += 1
            left = " in mid-save" if list(folder.glob("*.partial")) else ""
            finish(start(saferl.resume, folder, imports=["tests.user_envs"], quiet=True))
            assert contents(folder) == contents(whole), folder
            print(f"{algorithm}, killed{left}: the same", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
