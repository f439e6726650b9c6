"""Other libraries, each in a Python 3.10 environment of its own. The scripts beside this file run in those."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from saferl.envs.official.install import PACKAGE, python_310_with

# Neither bounds setuptools, and the wandb that FSRL asks for imports its pkg_resources.
PEERS = {
    "FSRL": ("time_fsrl.py", ["fast-safe-rl==0.1.0", PACKAGE, "setuptools<80"]),
    "OmniSafe": ("time_omnisafe.py", ["omnisafe==0.5.0", PACKAGE]),
}


def install(peer: str) -> str:
    return python_310_with(*PEERS[peer][1])


def steps_per_second(peer: str, algorithm: str, task: str, workers: int, threads: int, *learners: int) -> float:
    script = Path(__file__).with_name(PEERS[peer][0])
    command = [install(peer), str(script), algorithm, task, *map(str, (workers, threads, *learners))]
    variables = os.environ | {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        "OMP_NUM_THREADS": str(threads),
    }
    with tempfile.TemporaryDirectory() as folder:
        result = subprocess.run(command, capture_output=True, text=True, cwd=folder, env=variables)
    if result.returncode:
        raise RuntimeError(f"{peer} failed:\n{result.stderr[-3000:]}")
    steps, seconds = json.loads(result.stdout.splitlines()[-1])
    return steps / seconds
