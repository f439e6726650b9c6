"""A sweep on two Ray nodes, during which one node and then the driver are killed. test_sweeps.py runs this."""

import fcntl
import json
import os
import socket
import struct
import subprocess
import sys
import time
from pathlib import Path

import psutil

ADDRESS = "127.0.0.1:6399"
# The nodes work in other folders than the driver, so they can have this module only if it is sent to them.
RULE = """
import os, pathlib
from saferl.constraints import PIDRule

class Rule(PIDRule):
    def update(self, cost, limit):
        if "RAY_RAYLET_PID" in os.environ:
            pathlib.Path("busy").touch()
        return super().update(cost, limit)
"""
SWEEP = """
{algorithm: ppo-lag, env: OracleRoad-v0, cost_limit: 2, steps: 5e4, rule: "own:Rule", grid: {seed: [0, 1, 2, 3, 4, 5]}}
"""


def bring_up_loopback():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH14x", b"lo", 0x1))  # SIOCSIFFLAGS, IFF_UP


def start_node(name, *flags):
    Path(name).mkdir()
    command = [
        Path(sys.executable).with_name("ray"),
        "start",
        "--block",
        "--num-cpus=1",
        "--disable-usage-stats",
        *flags,
    ]
    node = subprocess.Popen([*command, "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"], cwd=name)
    wait_until(lambda: any(child.name() == "raylet" for child in psutil.Process(node.pid).children()))
    return psutil.Process(node.pid)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def sweep(*flags):
    return subprocess.Popen([sys.executable, "-m", "saferl", "sweep", "s.yaml", *flags], cwd="driver")


def results():
    return {str(path): path.stat().st_mtime_ns for path in Path("driver/on-ray").glob("*/result.json")}


if __name__ == "__main__":
    bring_up_loopback()
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "disabled",
    }
    Path("driver").mkdir()
    Path("driver/own.py").write_text(RULE)
    Path("driver/s.yaml").write_text(SWEEP)
    start_node("head", "--head", "--port=6399", "--include-dashboard=false")
    second = start_node("second", f"--address={ADDRESS}")

    driver = sweep("--ray", ADDRESS, "--out", "on-ray")
    wait_until(lambda: Path("second/busy").exists() or driver.poll() is not None)
    seen = {"was_killed_in_a_run": Path("second/busy").exists()}
    for process in [second, *second.children(recursive=True)]:
        process.kill()
    wait_until(lambda: len(results()) >= 3 or driver.poll() is not None)
    driver.kill()
    driver.wait()
    Path("seen.json").write_text(json.dumps(seen | {"finished": results()}))
    assert sweep("--ray", ADDRESS, "--out", "on-ray").wait() == 0
    assert sweep("--out", "local").wait() == 0
