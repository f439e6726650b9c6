"""The episode collector."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from tianshou.data import Batch

from saferl.data.episodes import Episodes
from saferl.data.rollout import Rollout
from saferl.envs.batched import BatchedEnv
from saferl.envs.copies import short_seed
from saferl.envs.pools.worker import seed_globals
from saferl.errors import EnvError, SettingsError
from saferl.functional.random import derive_seeds
from saferl.networks.fast import Sampler

STREAMS = ("training", "test", "validation", "verdict", "evaluation", "trial")
ENDLESS_AFTER = 100_000


class Actor(Protocol):
    """A `Policy`, or a scripted controller."""

    def sampler(self, deterministic: bool = False) -> Sampler: ...


class Collector:
    """Runs a set number of episodes to their ends, so that their mean cost is the policy's, whatever their lengths.

    An episode's reset seed and action noise derive from `seed`, `stream` and the episode's number alone.
    """

    def __init__(
        self, env: BatchedEnv, seed: int = 0, stream: str = "training", max_episode_steps: int | None = None
    ) -> None:
        self.env, self.stream, self.max_episode_steps = env, stream, max_episode_steps
        self.endless_after = ENDLESS_AFTER
        self.episodes = 0  # so far, and so the number of the next
        self._reset_seed, self._noise_seed = derive_seeds(seed, 2 * STREAMS.index(stream), 2)
        self._rollout = Rollout()

    def collect(self, policy: Actor, episodes: int) -> Batch:
        """Return every step, episode after episode.

        The columns are `obs`, `act` (the raw sample), `rew`, `cost` [N, K], `terminated`, `truncated`,
        `obs_next`, `episode` (its number) and `step` (how many came before it in its episode).
        """
        self._rollout.clear()
        self._run(policy.sampler(), episodes, self._rollout)
        return self._rollout.to_batch()

    def score(self, policy: Actor, episodes: int, deterministic: bool = False) -> Episodes:
        """Return only each episode's totals."""
        return self._run(policy.sampler(deterministic), episodes, None)

    def state_dict(self) -> dict[str, Any]:
        return {"episodes": self.episodes}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.episodes = state["episodes"]

    def _run(self, act: Sampler, count: int, rollout: Rollout | None) -> Episodes:
        if count < 1:
            raise SettingsError(f"A collect needs at least one episode; got {count}.")
        wave = self.env.num_envs if self.env.in_waves else count
        with _seeded_globals(derive_seeds(self._reset_seed, self.episodes, 1)[0]):
            return Episodes.joined([self._run_wave(act, min(wave, count - done), rollout) for done in range(0, count, wave)])

    def _run_wave(self, act: Sampler, count: int, rollout: Rollout | None) -> Episodes:
        env, first = self.env, self.episodes
        reset_seeds, noise_seeds = (derive_seeds(seed, first, count) for seed in (self._reset_seed, self._noise_seed))
        totals, lengths = np.zeros((count, 1 + len(env.keys))), np.zeros(count, np.int64)

        # These arrays have a row for each copy that is running an episode.
        started = min(count, env.num_envs)
        ids, episode, steps = np.arange(started), first + np.arange(started), np.zeros(started, np.int64)
        sums, seeds = totals[:started].copy(), noise_seeds[:started]
        obs = self._finite("observation", env.reset(ids, reset_seeds[:started]), episode, steps)
        while len(ids):
            raw, actions = act(obs, steps, seeds)
            next_obs, signals, terminated, truncated = env.step(ids, actions)
            if rollout is not None:
                rollout.add_steps(episode=episode, step=steps, obs=obs, act=raw, signals=signals)
            steps += 1
            obs = self._finite("observation", next_obs, episode, steps)
            sums += self._finite("signals", signals, episode, steps)
            done = terminated | truncated
            if self.max_episode_steps:
                done |= steps >= self.max_episode_steps
            elif env.horizon is None and steps.max() >= self.endless_after:
                raise EnvError(
                    f"An episode of {env.name} has not ended after {self.endless_after:,} steps. "
                    "Set max_episode_steps (--max-episode-steps) to the length that the cost limit is for."
                )
            if not np.count_nonzero(done):
                continue

            rows = np.flatnonzero(done)
            totals[episode[rows] - first], lengths[episode[rows] - first] = sums[rows], steps[rows]
            if rollout is not None:
                rollout.add_ends(episode=episode[rows], obs=obs[rows], terminated=terminated[rows])
            restart, retire = rows[: count - started], rows[count - started :]
            if len(restart):
                fresh = np.arange(started, started + len(restart))
                episode[restart], steps[restart], sums[restart], started = first + fresh, 0, 0, started + len(fresh)
                opening = env.reset(ids[restart], reset_seeds[fresh])
                obs[restart] = self._finite("observation", opening, episode[restart], steps[restart])
            if len(retire):
                ids, episode, steps, sums, obs = (np.delete(a, retire, 0) for a in (ids, episode, steps, sums, obs))
            seeds = noise_seeds[episode - first]

        self.episodes += count
        return Episodes(totals[:, 0], totals[:, 1:], lengths)

    def _finite(self, field: str, values: np.ndarray, episode: np.ndarray, steps: np.ndarray) -> np.ndarray:
        if np.count_nonzero(np.isfinite(values)) == values.size:
            return values
        row, *where = np.argwhere(~np.isfinite(values))[0].tolist()
        name = (
            ("reward", *(f"info[{key!r}]" for key in self.env.keys))[where[0]]
            if field == "signals"
            else field
        )
        raise EnvError(
            f"{self.env.name} gave {values[row, *where]} in its {name}{where if name == field else ''} at step "
            f"{steps[row]} of {self.stream} episode {episode[row]}. Nothing was learned from it."
        )


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """Make an environment that draws from Python's or NumPy's global generator repeatable too."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    seed_globals(short_seed(seed))
    try:
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
