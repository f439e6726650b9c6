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


def start_node(name, host, *flags, **variables):
    Path(name).mkdir()
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--num-cpus=1", "--disable-usage-stats"]
    command += [f"--node-ip-address={host}", "--object-store-memory=100000000", *flags]
    node = psutil.Popen(command, cwd=name, env=os.environ | variables)
    wait_until(lambda: node.poll() is not None or any(child.name() == "raylet" for child in node.children()))
    assert node.poll() is None
    return node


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
    # Without the second variable, Ray would look for an outward address in place of 127.0.0.1.
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "disabled",
    }
    Path("driver").mkdir()
    Path("driver/own.py").write_text(RULE)
    Path("driver/s.yaml").write_text(SWEEP)
    start_node("head", "127.0.0.1", "--head", "--port=6399", "--include-dashboard=false")
    second = start_node("second", "127.0.0.2", f"--address={ADDRESS}", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")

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
