"""The episode collector."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np
from tianshou.data import Batch

from saferl.constraints.kinds import Kinds
from saferl.data.episodes import Episodes, episode_ends
from saferl.data.play import LARGEST_GROUP, Play
from saferl.data.rollout import Rollout
from saferl.data.stepper import Stepper
from saferl.data.transitions import Transitions
from saferl.envs.adapters.generators import global_generators_seeded
from saferl.envs.batched import BatchedEnv
from saferl.errors import EnvError, SettingsError
from saferl.functional.random import derive_seeds
from saferl.networks.sampling import CompiledSampler, Sampler

STREAMS = ("training", "test", "validation", "verdict", "evaluation", "trial")
ENDLESS_AFTER = 100_000


class Actor(Protocol):
    """A `Policy`, a learner's exploring form of one, or a scripted controller."""

    def sampler(self, deterministic: bool = False) -> Sampler: ...


StepHook = Callable[[Transitions], None]


class Collector:
    """Runs a set number of episodes to their ends, so that their mean cost is the policy's, whatever their lengths.

    An episode's reset seed and action noise derive from `seed`, `stream` and the episode's number alone, so setting
    `episodes` continues a stream from there.

    Args:
        env: From `saferl.make_batched`.
        seed: The run's seed.
        stream: One of `STREAMS`, each of which has episodes of its own.
        max_episode_steps: Truncate episodes at this length.
        kinds: How each cost is reshaped for its kind of limit. By default it is summed.
        action_repeat: Hold each action for this many steps, or until its episode ends or a mask forbids it. A row of
            a batch is then one decision, with the sum of its steps' rewards and costs. Lengths still count steps.
    """

    def __init__(
        self,
        env: BatchedEnv,
        seed: int = 0,
        stream: str = "training",
        max_episode_steps: int | None = None,
        kinds: Kinds | None = None,
        action_repeat: int = 1,
    ) -> None:
        self.env, self.stream, self.max_episode_steps = env, stream, max_episode_steps
        self.kinds = kinds or Kinds(("sum",) * len(env.keys))
        self.action_repeat, self.endless_after = action_repeat, ENDLESS_AFTER
        self.episodes = 0  # so far, with one for each agent of a game; and so the number of the next
        self._reset_seed, self._noise_seed = derive_seeds(seed, 2 * STREAMS.index(stream), 2)

    @property
    def horizon(self) -> int | None:
        return min(filter(None, (self.env.horizon, self.max_episode_steps)), default=None)

    def collect(self, policy: Actor, episodes: int) -> Batch:
        """Run `policy` for that many `episodes`, or games, and return every step, episode after episode.

        The columns are `obs`, `act` (the raw sample), `rew`, `cost` [N, K], `terminated`, `truncated`, `obs_next`,
        `episode` (its number), `step` (how many came before it in its episode); if there are masks, `mask`; if a
        limit is on a mean per step, `is_mean` [N, K]; and if actions are held, `span` (for how many steps).
        """
        rollout = Rollout(single_precision=self.env.engine == "native")
        lengths = self._run(policy.sampler(), episodes, rollout).lengths
        batch = rollout.to_batch()
        if self.action_repeat > 1:
            next_step = np.roll(batch.step, -1)
            next_step[episode_ends(batch)] = lengths
            batch.span = next_step - batch.step
        if not self.kinds.is_plain_sum:
            self.kinds.finish(batch.cost, lengths[batch.episode - batch.episode[0]])
        if "mean" in self.kinds.names:
            batch.is_mean = np.broadcast_to([name == "mean" for name in self.kinds.names], batch.cost.shape)
        return batch

    def score(
        self, policy: Actor, episodes: int, deterministic: bool = False, on_step: StepHook | None = None
    ) -> Episodes:
        """Run `policy` for that many `episodes`, or games, and return their totals in the order of their starts.

        If `deterministic`, it takes its most likely actions. `on_step` is called after each step of the copies.
        """
        return self._run(policy.sampler(deterministic), episodes, None, on_step).by_game(self.env.agents)

    def state_dict(self) -> dict[str, int]:
        return {"episodes": self.episodes}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.episodes = state["episodes"]

    def _run(self, act: Sampler, games: int, rollout: Rollout | None, on_step: StepHook | None = None) -> Episodes:
        if games < 1:
            raise SettingsError(f"A collect needs at least one episode; got {games}.")
        first, count, episodes = self.episodes, games * self.env.agents, None
        if isinstance(act, CompiledSampler):
            act.check_fit(self.env)
            if not on_step:  # which may learn
                act.hold_still()
                episodes = self._play(act, count, rollout)
        if episodes is None:
            wave = self.env.num_envs if self.env.in_waves else count
            with global_generators_seeded(int(derive_seeds(self._reset_seed, first, 1)[0])):
                starts = range(0, count, wave)
                waves = [self._run_wave(act, first + at, min(wave, count - at), rollout, on_step) for at in starts]
            episodes = Episodes.joined(waves)
        self.kinds.finish(episodes.costs, episodes.lengths)
        self.env.check_keys_seen()
        self.episodes += count
        return episodes

    def _play(self, act: CompiledSampler, count: int, rollout: Rollout | None) -> Episodes | None:
        """The episodes by the compiled path. None where there is none, or after a fault, which the plain loop names."""
        policy, horizon = act.in_kernel, self.horizon
        if policy is None or horizon is None or not (envs := self.env.compiled(LARGEST_GROUP)):
            return None
        seeds = [derive_seeds(seed, self.episodes, count) for seed in (self._reset_seed, self._noise_seed)]
        play = Play(policy, self.env.action_space, horizon, self.action_repeat, self.kinds, rollout)
        return play.run(envs, np.column_stack(seeds), self.episodes)

    def _run_wave(
        self, act: Sampler, first: int, count: int, rollout: Rollout | None, on_step: StepHook | None
    ) -> Episodes:
        env, repeat = self.env, self.action_repeat
        stepper = Stepper(env, self.kinds, self.stream, self.max_episode_steps, repeat)
        move = stepper.hold if repeat > 1 else stepper.step
        reset_seeds, noise_seeds = (derive_seeds(seed, first, count) for seed in (self._reset_seed, self._noise_seed))
        totals, lengths = np.zeros((count, 1 + len(env.keys))), np.zeros(count, np.int64)

        # These arrays have a row for each copy that is running an episode. The rollout keeps them, so none that it
        # has been given is written to again.
        started, most_taken = min(count, env.num_envs), 0
        ids, episode, steps = np.arange(started), first + np.arange(started), np.zeros(started, np.int64)
        if env.in_waves:  # the copies may differ, so they take turns by the episodes' numbers
            episode = episode[np.argsort(episode % env.num_envs)]
            ids = episode % env.num_envs
        sums, seeds, done = totals[:started].copy(), noise_seeds[episode - first], np.zeros(started, bool)
        obs, masks = stepper.start(ids, reset_seeds[episode - first], episode)
        while len(ids):
            raw, actions = act(obs, steps, seeds, masks, ids)
            next_obs, signals, terminated, next_masks, next_steps, ended = move(
                ids, actions, episode, steps, sums, done
            )
            if (most_taken := most_taken + repeat) >= self.endless_after:
                most_taken = self._check_ends(int(next_steps.max()))
            if rollout:
                rollout.steps.append((episode, steps, obs, raw, signals, masks))
            if on_step:
                before = ids, episode, seeds, steps, obs, masks
                on_step(Transitions(*before, raw, signals, next_obs, next_masks, terminated, done, next_steps))
            obs, masks, steps = next_obs, next_masks, next_steps
            if not ended:
                continue

            rows = done.nonzero()[0]
            numbers = episode[rows]
            totals[numbers - first], lengths[numbers - first] = sums[rows], steps[rows]
            if rollout:
                rollout.ends.append((numbers, obs[rows], terminated[rows]))
            if len(restart := rows[: count - started]):
                fresh, episode = np.arange(started, started := started + len(restart)), episode.copy()
                episode[restart], steps[restart], sums[restart], done[restart] = first + fresh, 0, 0, False
                obs[restart], fresh_masks = stepper.start(ids[restart], reset_seeds[fresh], first + fresh)
                if masks is not None:
                    masks[restart] = fresh_masks
            if len(restart) < ended:
                running = ~done
                ids, episode, steps = ids[running], episode[running], steps[running]
                sums, obs, done = sums[running], obs[running], done[running]
                masks = None if masks is None else masks[running]
            seeds = noise_seeds[episode - first]
        return Episodes(totals[:, 0], totals[:, 1:], lengths)

    def _check_ends(self, longest: int) -> int:
        if self.horizon is None and longest >= self.endless_after:
            raise EnvError(
                f"An episode of {self.env.name} has not ended after {self.endless_after:,} steps. "
                "Set max_episode_steps (--max-episode-steps) to the length that the cost limit is for."
            )
        return longest
