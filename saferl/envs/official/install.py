"""Building the official engine's own Python environment, on first use."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from saferl.errors import EnvError

PACKAGE = "safety-gymnasium==1.0.0"
_NO_PYTHON = (
    "The official engine needs Python 3.10, and {problem}. Get one with `uv python install 3.10`, "
    "`pyenv install 3.10` or conda. If it is still not found, set SAFERL_PYTHON310 to its path."
)


def _uv(*arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        from uv import find_uv_bin
    except ImportError:
        raise EnvError('The official engine needs uv. In saferl\'s folder, run: pip install ".[official]"') from None
    command = [find_uv_bin(), "--no-python-downloads", *arguments]
    return subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def _is_python_310(python: str | Path) -> bool:
    try:
        check = subprocess.run(
            [python, "-c", "import sys; sys.exit(sys.version_info[:2] != (3, 10))"], capture_output=True
        )
    except OSError:
        return False
    return check.returncode == 0


def find_python_310() -> str:
    if named := os.environ.get("SAFERL_PYTHON310"):
        if not _is_python_310(named):
            raise EnvError(_NO_PYTHON.format(problem=f"SAFERL_PYTHON310 ({named}) is not one"))
        return named
    # uv does not see a pyenv version that is installed but not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")).glob("versions/3.10*/bin/python")
    for python in (_uv("python", "find", "--no-project", "3.10").stdout.strip(), *map(str, pyenv)):
        if python and _is_python_310(python):
            return python
    raise EnvError(_NO_PYTHON.format(problem="none was found"))


def official_python() -> str:
    """The interpreter that has the official package."""
    return python_310_with(PACKAGE)


def python_310_with(package: str, *others: str) -> str:
    """The interpreter of an environment for `package`, in SAFERL_CACHE or the user's cache folder."""
    cache = Path(os.environ.get("SAFERL_CACHE") or user_cache_path("saferl"))
    home = cache / package.replace("==", "-")
    python, finished = home / ("Scripts/python.exe" if os.name == "nt" else "bin/python"), home / "finished"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / f"{home.name}.lock"):
        if finished.exists() and python.exists():
            return str(python)
        base = find_python_310()
        print(f"saferl: installing {package} from PyPI into {home}, with {base}. This happens once.", file=sys.stderr)
        shutil.rmtree(home, ignore_errors=True)  # what an interrupted set-up left
        create = ["venv", "--no-project", "--python", base, str(home)]
        for step in (create, ["pip", "install", "--python", str(python), package, *others]):
            if (result := _uv(*step)).returncode:
                raise EnvError(f"Installing {package} failed:\n{result.stderr.strip()}")
        finished.touch()
    return str(python)
