"""Storage for the steps of a collect."""

from typing import Any

import numpy as np
from tianshou.data import Batch

from saferl.data.transitions import Transitions, as_column


class _Table:
    """Named columns, one of them `episode`, whose memory is kept from collect to collect."""

    def __init__(self) -> None:
        self._columns: dict[str, np.ndarray] = {}
        self.size = self._capacity = 0

    def add(self, **rows: np.ndarray) -> None:
        start, self.size = self.size, self.size + len(rows["episode"])
        if self.size > self._capacity:
            self._capacity = 2 * self.size
            for name, values in rows.items():
                dtype = np.dtype(np.float32) if name == "obs" and values.dtype.kind == "f" else values.dtype
                grown = np.empty((self._capacity, *values.shape[1:]), dtype)
                if start:
                    grown[:start] = self._columns[name][:start]
                self._columns[name] = grown
        for name, values in rows.items():
            self._columns[name][start : self.size] = values

    def by_episode(self) -> dict[str, Any]:
        """Copies of the columns, sorted so that each episode's rows lie together and in order."""
        order = np.argsort(self._columns["episode"][: self.size], kind="stable")
        return {name: column.take(order, axis=0) for name, column in self._columns.items()}


class Rollout:
    """Filled in the order of stepping, and read by episode."""

    def __init__(self) -> None:
        self._steps, self._ends = _Table(), _Table()

    def add(self, step: Transitions) -> None:
        masks = {} if step.masks is None else {"mask": step.masks}
        self._steps.add(
            episode=step.episodes, step=step.steps, obs=step.obs, act=step.actions, signals=step.signals, **masks
        )
        if np.count_nonzero(done := step.done):
            self._ends.add(episode=step.episodes[done], obs=step.next_obs[done], terminated=step.terminated[done])

    def add_episode(
        self,
        number: int,
        obs: np.ndarray,
        actions: np.ndarray,
        signals: np.ndarray,
        last_obs: np.ndarray,
        terminated: bool,
    ) -> None:
        numbers = np.full(len(obs), number)
        self._steps.add(episode=numbers, step=np.arange(len(obs)), obs=obs, act=actions, signals=signals)
        self._ends.add(episode=numbers[:1], obs=last_obs[None], terminated=np.array([terminated]))

    def clear(self) -> None:
        self._steps.size = self._ends.size = 0

    def to_batch(self) -> Batch:
        steps, ends = self._steps.by_episode(), self._ends.by_episode()
        last_rows = np.searchsorted(steps["episode"], ends["episode"], side="right") - 1
        obs_next = np.roll(steps["obs"], -1, axis=0)
        obs_next[last_rows] = ends["obs"]
        terminated, truncated = np.zeros((2, len(obs_next)), bool)
        terminated[last_rows], truncated[last_rows] = ends["terminated"], ~ends["terminated"]
        signals, obs = steps.pop("signals"), steps.pop("obs")
        return Batch(
            obs=as_column(obs),
            rew=signals[:, 0],
            cost=signals[:, 1:],
            terminated=terminated,
            truncated=truncated,
            obs_next=as_column(obs_next),
            **steps,
        )
