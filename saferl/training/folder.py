"""A run's folder."""

import json
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from saferl.errors import StorageError
from saferl.settings.files import read_config
from saferl.training.files import check_format, write_atomically, writing
from saferl.training.loggers import append_csv, cost_column
from saferl.version import FORMAT_VERSION, VERSION

RECORD_KEYS = ("format_version", "versions")  # in config.yaml, beside the algorithm and its settings
_LIBRARIES = ("torch", "numpy", "gymnasium", "tianshou", "mujoco", "numba")


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.config = self.path / "config.yaml"
        self.progress = self.path / "progress.csv"
        self.episodes = self.path / "episodes.csv"
        self.tensorboard = self.path / "tensorboard"
        self.checkpoint = self.path / "checkpoint.pt"
        self.previous_checkpoint = self.path / "checkpoint.previous.pt"
        self.policy = self.path / "policy.safetensors"
        self.last_policy = self.path / "last_policy.safetensors"
        self.plot = self.path / "progress.png"
        self.result = self.path / "result.json"

    def check_free(self) -> None:
        with writing(self.path):
            if self.path.exists() and not self.path.is_dir():
                raise StorageError(f"{self.path} is a file. A run needs a folder.")
            if taken := [file.name for file in vars(self).values() if file != self.path and file.exists()]:
                raise StorageError(
                    f"{self.path} already holds a run ({', '.join(taken[:3])}), and is left as it is. "
                    "Choose another folder with out (--out)."
                )

    def create(self, config: Mapping[str, Any], cost_keys: Sequence[str]) -> None:
        self.check_free()
        versions = {"saferl": VERSION, "python": platform.python_version()} | {
            n: version(n) for n in _LIBRARIES
        }
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            # Exclusive, so that of two runs started together only one gets the folder.
            with open(self.config, "x", encoding="utf-8") as file:
                record = {**config, "format_version": FORMAT_VERSION, "versions": versions}
                yaml.safe_dump(record, file, sort_keys=False, allow_unicode=True)
        append_csv(self.episodes, [["episode", "update", "length", "return", *map(cost_column, cost_keys)]])

    def read_config(self) -> dict[str, Any]:
        """The recorded algorithm and settings. Names of code in them are only text."""
        if not self.config.is_file():
            raise StorageError(f"{self.path} is not a run's folder: it has no {self.config.name}.")
        config = read_config(self.config)
        check_format(config.get("format_version"), self.config)
        return {name: value for name, value in config.items() if name not in RECORD_KEYS}

    def add_episodes(self, first: int, update: int, episodes: Any) -> None:
        columns = (episodes.lengths.tolist(), episodes.returns.tolist(), *episodes.costs.T.tolist())
        append_csv(
            self.episodes, ((first + n, update, *row) for n, row in enumerate(zip(*columns, strict=True)))
        )

    def write_result(self, result: Mapping[str, Any]) -> None:
        write_atomically(
            self.result, json.dumps({**result, "format_version": FORMAT_VERSION}, indent=2).encode()
        )
