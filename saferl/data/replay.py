"""Replay of n-step transitions, in tianshou's buffers."""

from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil
from tianshou.data import Batch, PrioritizedReplayBuffer, ReplayBuffer

from saferl.data.transitions import Transitions, as_column
from saferl.errors import SettingsError
from saferl.settings.per_step import OffPolicySettings

_BOOKKEEPING_BYTES = 100  # for each transition: flags, indices and priorities
_USABLE_MEMORY = 0.8


def _arrays(batch: Batch, path: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in batch.items():
        yield from _arrays(value, f"{path}{name}.") if isinstance(value, Batch) else [(path + name, value)]


class Replay:
    """Rows hold `obs`, `act`, `obs_next` and `terminated`, and in `info` the discounted `signals` [1 + K] of the
    `span` steps between them, `step`, and `mask` and `mask_next` if there are masks.

    Costs are kept in `info` because tianshou's buffers drop other keys, and summed here because its own n-step
    return reads only the reward.
    """

    def __init__(self, size: int, discounts: np.ndarray, settings: OffPolicySettings) -> None:
        self._discounts, self._n_step, self.size = discounts, settings.n_step, size
        self._open: dict[int, deque[dict[str, Any]]] = defaultdict(deque)  # by copy: rows that await more steps
        self._beta = settings.priority_beta
        self.buffer: Any = (
            PrioritizedReplayBuffer(size, settings.priority_alpha, self._beta)
            if settings.prioritized
            else ReplayBuffer(size)
        )
        self._prioritized = settings.prioritized

    @staticmethod
    def check_memory(size: int, observation_bytes: int, other_numbers: int) -> None:
        """Refuse a buffer that, with the copy of it that a checkpoint makes, would not fit."""
        needed = size * (2 * observation_bytes + 8 * other_numbers + _BOOKKEEPING_BYTES)
        usable = _USABLE_MEMORY * psutil.virtual_memory().total / 2
        if needed > usable:
            raise SettingsError(
                f"A replay buffer of {size:,} transitions takes {needed / 1e9:,.1f} GB, and as much again while it "
                f"is saved; this machine has {psutil.virtual_memory().total / 1e9:.0f} GB. "
                f"Set buffer_size to at most {int(size * usable / needed):,}."
            )

    def __len__(self) -> int:
        return len(self.buffer)

    def add(self, step: Transitions) -> None:
        for row, copy in enumerate(step.ids.tolist()):
            waiting = self._open[copy]
            info = {"signals": np.zeros(len(self._discounts)), "span": 0, "step": step.steps[row]}
            if step.masks is not None:
                info["mask"] = step.masks[row].copy()
            waiting.append({"obs": step.obs[row].copy(), "act": step.actions[row].copy(), "info": info})
            for pending in waiting:
                info = pending["info"]
                info["signals"] += self._discounts ** info["span"] * step.signals[row, : len(self._discounts)]
                info["span"] += 1
            while waiting and (step.done[row] or len(waiting) == self._n_step):
                self._store(waiting.popleft(), step, row)

    def _store(self, pending: dict[str, Any], step: Transitions, row: int) -> None:
        info = pending["info"] | ({} if step.next_masks is None else {"mask_next": step.next_masks[row]})
        self.buffer.add(
            Batch(
                obs=as_column(pending["obs"]),
                act=pending["act"],
                rew=info["signals"][0],
                terminated=step.terminated[row],
                truncated=step.done[row] and not step.terminated[row],
                obs_next=as_column(step.next_obs[row]),
                info=info,
            )
        )

    def sample(self, count: int, rng: np.random.Generator, progress: float) -> tuple[Batch, np.ndarray, np.ndarray]:
        """Rows, their indices and their importance weights. The buffers' own generators cannot be seeded."""
        if not self._prioritized:
            indices = rng.integers(len(self), size=count)
            return self.buffer._meta[indices], indices, np.ones(count, np.float32)
        tree = self.buffer.weight
        indices = np.minimum(tree.get_prefix_sum_idx(rng.random(count) * tree.reduce()), len(self) - 1)
        self.buffer.set_beta(self._beta + progress * (1 - self._beta))
        weights = self.buffer.get_weight(indices)
        return self.buffer._meta[indices], indices, (weights / weights.max()).astype(np.float32)

    def update_priorities(self, indices: np.ndarray, errors: np.ndarray) -> None:
        if self._prioritized:
            self.buffer.update_weight(indices, errors.astype(float))

    def state_dict(self) -> dict[str, Any]:
        """Plain arrays: tianshou's own ways to save a buffer use pickle."""
        buffer, filled = self.buffer, len(self)
        state = {"filled": filled, "next": buffer._insertion_idx, "rows": _nested(buffer._meta, filled)}
        if self._prioritized:
            state |= {"priorities": buffer.weight[np.arange(filled)], "max_priority": float(buffer._max_prio)}
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        buffer, filled = self.buffer, state["filled"]
        if not filled:
            return
        rows = Batch(state["rows"])
        buffer.add(rows[0])  # allocates the columns
        for (_, column), (_, saved) in zip(sorted(_arrays(buffer._meta)), sorted(_arrays(rows)), strict=True):
            column[:filled] = saved
        # A buffer that was full goes on at its end, if a longer budget has made it larger.
        buffer._size, buffer._insertion_idx = filled, state["next"] if filled == self.size else filled
        buffer._ep_start_idx = 0
        if self._prioritized:
            buffer.weight[np.arange(filled)], buffer._max_prio = state["priorities"], state["max_priority"]


def _nested(batch: Batch, rows: int) -> dict[str, Any]:
    return {name: _nested(value, rows) if isinstance(value, Batch) else value[:rows] for name, value in batch.items()}
