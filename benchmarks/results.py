"""Train on the defaults under a limit of 25, and print a row of docs/results.md for each run.

python -m benchmarks.results ALGORITHM TASK STEPS SEED... [--official]

Runs are kept in runs/results, and a finished one is not repeated. --official also scores each on both engines.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import saferl

LIMIT, EPISODES = 25, 200


def regret(folder: Path) -> float:
    """The cost over the limit, summed over the run in units of 20,000 steps."""
    history = pd.read_csv(folder / "progress.csv")
    steps = np.diff(history["steps"], prepend=0)
    return float((history["cost"] - LIMIT).clip(lower=0) @ steps / 20_000)


def transfer(folder: Path, task: str) -> str:
    from saferl.data import Collector
    from saferl.experiments.parity import standard_errors_apart
    from saferl.training.evaluation import summarize

    samples, cells = [], []
    for seed, engine in enumerate(("native", "official")):
        collector = Collector(saferl.make_batched(task, engine=engine), seed, "evaluation")
        episodes = collector.score(saferl.load(folder), EPISODES)
        samples.append(np.column_stack([episodes.returns, episodes.costs]))
        verdict = summarize(episodes, collector, {"cost": LIMIT}).verdict
        cells.append(f"{episodes.returns.mean():.4g}, {episodes.costs.mean():.3g}, {verdict}")
        collector.env.close()
    return f" {' | '.join(cells)} | {', '.join(f'{apart:.1f}' for apart in standard_errors_apart(*samples))} |"


def main(algorithm: str, task: str, steps: str, *rest: str) -> None:
    for seed in (word for word in rest if word != "--official"):
        folder = Path("runs", "results", f"{algorithm}-{task}-{steps}-{seed}")
        if not folder.exists():
            saferl.train(algorithm, task, cost_limit=LIMIT, steps=steps, seed=seed, out=folder, quiet=True)
        elif not (folder / "result.json").exists():
            saferl.resume(folder, quiet=True)
        result = json.loads((folder / "result.json").read_text())
        scores = (
            f"{each['return']['mean']:.4g} | {each['costs']['cost']['mean']:.3g}" for each in (result, result["last"])
        )
        row = f"| {' | '.join([algorithm, task, steps, seed, result['verdict'], *scores])} | {regret(folder):.0f} |"
        print(row + (transfer(folder, task) if "--official" in rest else ""), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
