"""Where each update's numbers go."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from saferl.training.files import write_atomically, writing


class Logger(Protocol):
    def log(self, steps: int, row: Mapping[str, Any]) -> None:
        """Record one update, which ended after `steps` training steps in all."""

    def close(self) -> None: ...


def cost_column(key: str) -> str:
    """A cost's column, which can be mistaken neither for another column nor for a spreadsheet formula."""
    return key if key.startswith("cost") else f"cost/{key}"


def append_csv(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    with writing(path), open(path, "a", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


class CSVLogger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._columns: list[str] = []

    def log(self, steps: int, row: Mapping[str, Any]) -> None:
        if new := [name for name in row if name not in self._columns]:
            self._widen(new)
        append_csv(self._path, [[row.get(name, "") for name in self._columns]])

    def _widen(self, new: list[str]) -> None:
        earlier = self._path.read_text(encoding="utf-8") if self._columns else ""
        self._columns += new
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(csv.DictReader(io.StringIO(earlier)))
        write_atomically(self._path, text.getvalue().encode())

    def close(self) -> None:
        pass


class TensorBoardLogger:
    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), flush_secs=10)

    def log(self, steps: int, row: Mapping[str, Any]) -> None:
        for name, value in row.items():
            if not isinstance(value, str):
                self._writer.add_scalar(name, value, steps)

    def close(self) -> None:
        self._writer.close()
