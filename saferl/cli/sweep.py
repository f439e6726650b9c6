"""Carry out the runs of a sweep file that have not finished. The exit status is 1 if any fails."""

import shlex
import sys
from collections.abc import Sequence

from saferl.cli import flags


def main(arguments: Sequence[str]) -> int:
    parser = flags.Parser("sweep", __doc__)
    parser.add_argument("file", metavar="FILE", help="A YAML file: settings, a grid of them, and labelled variants.")
    parser.add_argument("--out", metavar="FOLDER", help="Default: the file's out, or else runs/ and the file's name.")
    parser.add_argument("--parallel", type=int, metavar="N", help="Runs at once. Default: as many as fill the cores.")
    parser.add_argument("--ray", metavar="ADDRESS", help="Run on the Ray cluster at this address.")
    parser.add_argument("--dry-run", action="store_true", help="Only check the file, and list the runs.")
    parsed = vars(parser.parse_args(flags.plain_flags(arguments)))

    from saferl.experiments.sweeps.sweep import sweep

    result = sweep(parsed.pop("file"), **parsed)
    if parsed["dry_run"]:
        return 0
    for path, cause in result.failed.items():
        print(f"saferl: {path} failed: {cause}", file=sys.stderr)
    print(f"{len(result.finished)} finished, {len(result.failed)} failed")
    print(f"Next: saferl report {shlex.quote(str(result.out))}")
    return 1 if result.failed else 0
