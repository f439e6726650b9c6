"""Compare native tasks with the official engine: single steps from recorded states, then whole episodes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from saferl.cli import flags
from saferl.envs.registration import SUITE
from saferl.errors import SettingsError, suggest


def main(arguments: Sequence[str]) -> int:
    parser = flags.Parser("parity", f"{__doc__} The exit status is 1 if any task's episodes differ.")
    parser.add_argument("tasks", metavar="TASK", nargs="*", help="Default: all thirty, which takes about 20 minutes.")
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

    print(parity.TABLE_HEAD, flush=True)
    all_agree = True
    for name in parsed.tasks or SUITE:
        path = parsed.recordings and parsed.recordings / f"{name}.npz"
        if path and path.exists():
            recording = dict(np.load(path))
        else:
            recording = dict(parity.record(SUITE[name], parsed.episodes, parsed.steps))
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                np.savez_compressed(path, allow_pickle=False, **recording)
        result = parity.compare(SUITE[name], recording, episodes=3 * parsed.episodes)
        print(parity.table_row(result), flush=True)
        all_agree &= result.episodes_agree
    return 0 if all_agree else 1
