"""A user's own problem, with Dict observations, action masks and two limits: python examples/job_scheduling.py

One machine runs a job each step, or idles. Large jobs pay best but take most energy, whose price varies, and a
job that waits past its deadline is lost.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

import saferl

SLOTS, STEPS, IDLE = 4, 30, 4
LIMITS = {"cost_energy": 45.0, "cost_lost": 8.0}


class Workshop(gymnasium.Env):
    # For each slot: the job's size (0 if there is none), its pay, and the steps until it is lost.
    observation_space = Dict({"jobs": Box(0, 20, (SLOTS, 3)), "price": Box(0, 2, (1,)), "step": Box(0, STEPS, (1,))})
    action_space = Discrete(SLOTS + 1)

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.jobs: list[list[float]] = []
        self.steps = 0
        return self._next_step()

    def step(self, action: int) -> tuple[dict, float, bool, bool, dict]:
        size, pay, _ = (0.0, 0.0, 0.0) if action == IDLE else self.jobs.pop(action)
        costs = {"cost_energy": size * self.price, "cost_lost": sum(left == 1 for _, _, left in self.jobs)}
        self.jobs = [[size, pay, left - 1] for size, pay, left in self.jobs if left > 1]
        self.steps += 1
        obs, info = self._next_step()
        return obs, pay, self.steps == STEPS, False, info | costs

    def _next_step(self) -> tuple[dict, dict]:
        arrives, size, luck, deadline, price = self.np_random.random(5).tolist()
        if arrives < 0.9:  # a job waits at most SLOTS steps, so there is always room
            size = 1 + int(3 * size)
            self.jobs.append([size, size**2 * (0.5 + luck), 1 + int(SLOTS * deadline)])
        self.jobs.sort(key=lambda job: job[2])
        self.price = 0.5 + 1.5 * price
        jobs = np.array(self.jobs + [[0, 0, 0]] * (SLOTS - len(self.jobs)), np.float32)
        obs = {"jobs": jobs, "price": np.float32([self.price]), "step": np.float32([self.steps])}
        return obs, {"action_mask": np.append(jobs[:, 0] > 0, True)}


def earliest_deadline(obs: dict, most_energy: float) -> int:
    """The heuristic: run the most urgent job that takes no more than `most_energy` at the present price."""
    energy = obs["jobs"][:, 0] * obs["price"]
    return next((slot for slot in range(SLOTS) if 0 < energy[slot] <= most_energy), IDLE)


def best_heuristic(episodes: int = 200) -> dict[str, float]:
    """The mean totals of the best threshold that keeps both limits."""
    env, results = Workshop(), []
    for most_energy in np.arange(2.0, 4.01, 0.1):
        totals = dict.fromkeys(["return", *LIMITS], 0.0)
        for seed in range(episodes):
            obs, _ = env.reset(seed=seed)
            for _ in range(STEPS):
                obs, pay, _, _, info = env.step(earliest_deadline(obs, most_energy))
                totals = {key: total + (info | {"return": pay})[key] / episodes for key, total in totals.items()}
        results.append(totals)
    return max((r for r in results if all(r[key] <= LIMITS[key] for key in LIMITS)), key=lambda r: r["return"])


def main(**settings: Any) -> tuple[saferl.Run, dict[str, float]]:
    heuristic = best_heuristic()
    run = saferl.train("ppo-lag", Workshop, cost_limit=LIMITS, steps=200_000, **settings)
    print("The best heuristic within the limits:", {key: round(float(mean), 1) for key, mean in heuristic.items()})
    return run, heuristic


if __name__ == "__main__":
    main()
