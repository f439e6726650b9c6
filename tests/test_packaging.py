"""The package as it is installed and upgraded."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.helpers import ROOT


def copy_package(to):
    shutil.copytree(ROOT / "saferl", Path(to, "saferl"), ignore=shutil.ignore_patterns("__pycache__"))


def run_from(folder, *arguments):
    variables = os.environ | {"PYTHONPATH": str(Path(folder).absolute())}
    return subprocess.run(
        [sys.executable, *arguments], env=variables, capture_output=True, text=True, check=True
    ).stdout


def test_a_kernel_is_compiled_again_when_one_that_it_calls_has_changed():
    copy_package("site")
    Path("site/caller.py").write_text(
        "from saferl.functional.jit import jit\nfrom saferl.functional.random import uniform\n"
        "@jit()\ndef draw():\n    return uniform(0, 0)\n"
    )
    script = "from caller import draw; print(draw(), len(draw.stats.cache_hits))"
    first, again = (run_from("site", "-c", script).split() for _ in range(2))
    callee = Path("site/saferl/functional/random.py")
    callee.write_text(callee.read_text().replace("2.0**-52", "2.0**-51"))
    changed = run_from("site", "-c", script).split()
    assert (first[1], again[1]) == ("0", "1")
    assert float(changed[0]) == 2 * float(first[0])


@pytest.mark.slow
def test_the_wheel_is_whole_and_trains_from_another_folder():
    copy_package("source")
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, "source")
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "./source"], check=True)
    with zipfile.ZipFile(next(Path().glob("saferl-*.whl"))) as wheel:
        wheel.extractall("site")
        sources = {path.relative_to(ROOT).as_posix() for path in (ROOT / "saferl").rglob("*.py")}
        assert sources | {"saferl/py.typed"} <= set(wheel.namelist())
    assert "site/saferl" in run_from("site", "-c", "import saferl; print(saferl.__file__)")
    flags = ("--cost-limit", "2", "--steps", "2000")
    assert "Verdict" in run_from("site", "-m", "saferl", "train", "ppo-lag", "OracleRoad-v0", *flags)
