"""Compare native tasks with the official engine: single steps from recorded states, then whole episodes."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from saferl.cli import flags
from saferl.envs.registration import SUITE
from saferl.errors import SettingsError, StorageError, suggest
from saferl.storage.files import write_atomically, writing
from saferl.streams import say


def main(arguments: Sequence[str]) -> int:
    parser = flags.Parser("parity", f"{__doc__} The exit status is 1 if any task's episodes differ.")
    parser.add_argument("tasks", metavar="TASK", nargs="*", help="Default: all 66, which takes about an hour.")
    parser.add_argument("--episodes", type=int, default=30, help="Official episodes for each task. Default: 30.")
    parser.add_argument("--steps", type=int, default=100, help="Steps to repeat, free and at contact. Default: 100.")
    parser.add_argument("--recordings", type=Path, metavar="FOLDER", help="Reuse recordings there, and keep new ones.")
    parsed = parser.parse_args(arguments)
    if parsed.episodes < 2 or parsed.steps < 1:
        parser.error("--episodes must be at least 2, and --steps at least 1")
    for name in parsed.tasks:
        if name not in SUITE:
            raise SettingsError(f"{name!r} is not a task of both engines.{suggest(name, SUITE)}")

    from saferl.experiments import parity

    say(parity.TABLE_HEAD)
    all_agree = True
    for name in parsed.tasks or SUITE:
        path = parsed.recordings and parsed.recordings / f"{name}.npz"
        if path and path.exists():
            recording = _read(path)
        else:
            recording = dict(parity.record(SUITE[name], parsed.episodes, parsed.steps))
            if path:
                _write(path, recording)
        result = parity.compare(SUITE[name], recording, episodes=3 * parsed.episodes)
        say(parity.table_row(result))
        all_agree &= result.episodes_agree
    return 0 if all_agree else 1


def _read(path: Path) -> dict[str, np.ndarray]:
    try:
        recording = dict(np.load(path))
    except (OSError, EOFError, ValueError, TypeError, BadZipFile):
        recording = {}
    if not recording.keys() >= {"episodes", "action", "signals"}:
        raise StorageError(f"{path} is not a recording, and is left as it is. Choose another --recordings.")
    return recording


def _write(path: Path, recording: Mapping[str, np.ndarray]) -> None:
    content = io.BytesIO()
    np.savez_compressed(content, allow_pickle=False, **recording)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content.getbuffer())
