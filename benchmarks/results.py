"""The table of docs/results.md: python -m benchmarks.results [FOLDER]

The runs of a sweep of configs/results.yaml in FOLDER, finished or not, replace their rows in docs/results.csv.
"""

import json
import sys
from pathlib import Path

import pandas as pd

from saferl.storage.folder import RunFolder

RUNS = Path(__file__).parent.parent / "docs" / "results.csv"
KEYS = ["task", "algorithm", "limit", "steps"]

# The highest published return that we found at a cost of at most 25. docs/results.md gives the sources.
PUBLISHED = {
    "PointGoal1": (24.4, "FCSRL"), "PointGoal2": (13.5, "FCSRL"), "PointButton1": (10.7, "FCSRL"),
    "PointButton2": (4.87, "SafePO"), "PointPush1": (11.8, "FCSRL"), "PointCircle1": (47.0, "SafePO"),
    "PointCircle2": (42.38, "SafePO"), "CarGoal1": (27.6, "FCSRL"), "CarGoal2": (3.28, "SafePO"),
    "CarButton1": (3.6, "FCSRL"), "CarButton2": (-1.68, "OmniSafe"), "CarPush1": (1.48, "SafePO"),
    "CarPush2": (0.15, "SafePO"), "CarCircle1": (17.91, "SafePO"), "CarCircle2": (14.74, "SafePO"),
    "RacecarGoal1": (13.4, "SafePO"), "AntGoal1": (23.38, "SafePO"), "DoggoGoal1": (12.73, "SafePO, 100M steps"),
    "HalfCheetahVelocity": (3026, "C-TRPO"), "HopperVelocity": (1716, "SafePO"), "Walker2dVelocity": (3210, "SafePO"),
    "SwimmerVelocity": (109.3, "SafePO"), "AntVelocity": (3297, "SafePO"), "HumanoidVelocity": (6624, "OmniSafe"),
}  # fmt: skip


def row_of(folder: RunFolder) -> dict[str, object]:
    config, results = folder.read_config(), {"": json.loads(folder.result.read_bytes())}
    if folder.final_scores.exists():
        results["official_"] = json.loads(folder.final_scores.read_bytes())["delivered"]
    row = {"task": config["env"].removeprefix("Safety").rpartition("-")[0], "limit": config["cost_limit"]["cost"]}
    row |= {name: config[name] for name in ("algorithm", "steps", "seed", "action_repeat")}
    for prefix, result in results.items():
        row |= {f"{prefix}return": result["return"]["mean"], f"{prefix}cost": result["costs"]["cost"]["mean"]}
        row[f"{prefix}verdict"] = result["verdict"]
    return row


def print_table(runs: pd.DataFrame) -> None:
    print("| Task | Algorithm | Limit | Steps | Held | `met` | Return, cost | By seed | Official | Best published |")
    print("|---" * 10 + "|")
    for (task, algorithm, limit, steps), own in runs.groupby(KEYS, sort=False):
        native, official = (
            f"{own[kind + 'return'].mean():,.4g}, {own[kind + 'cost'].mean():.1f}".replace("nan, nan", "")
            for kind in ("", "official_")
        )
        cells = [
            task, f"`{algorithm}`", f"{limit:g}", f"{steps / 1e6:g}M", str(own["action_repeat"].iloc[0]),
            f"{(own['verdict'] == 'met').sum()} of {len(own)}", native,
            "{:,.4g} to {:,.4g}".format(*own["return"].agg(["min", "max"])) if len(own) > 1 else "one seed", official,
            "{:,g} ({})".format(*PUBLISHED[task]) if task in PUBLISHED else "",
        ]  # fmt: skip
        print(f"| {' | '.join(cells)} |")


def main(folder: str | None = None) -> None:
    runs = pd.read_csv(RUNS)
    if folder:
        finished = [row_of(RunFolder(result.parent)) for result in Path(folder).glob("*/result.json")]
        runs = pd.concat([pd.DataFrame(finished).round(2), runs]).drop_duplicates([*KEYS, "seed"])
        place = runs["task"].map({task: at for at, task in enumerate(PUBLISHED)})
        order = runs.assign(
            place=place, other=runs["algorithm"] != "ppo-lag", limit=-runs["limit"], steps=-runs["steps"]
        )
        runs = runs.iloc[
            order.reset_index().sort_values(["other", "limit", "place", "steps", "algorithm", "seed"]).index
        ]
        runs.to_csv(RUNS, index=False)
    print_table(runs)


if __name__ == "__main__":
    main(*sys.argv[1:])
