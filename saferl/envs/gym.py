"""Built-in tasks as Gymnasium environments."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike

from saferl.envs.batched import BatchedEnv
from saferl.envs.catalog import Task, find_task, open_native
from saferl.envs.official.engine import OfficialEnv
from saferl.errors import EnvError, SettingsError
from saferl.settings import EnvSettings


def _open(
    task: str | Task, engine: str, num_envs: int, threads: int | None, changes: dict[str, object]
) -> tuple[str | Task, BatchedEnv]:
    """The task (on the official engine, its id), and its copies with every cost among their keys."""
    settings = EnvSettings(**dict[str, Any](engine=engine, num_envs=num_envs, threads=threads))
    if settings.engine == "native":
        task = find_task(task, changes)
        return task, open_native(task, settings.num_envs or 1, None, settings.threads)
    if changes:
        raise SettingsError(f"Only the native engine takes {' and '.join(changes)}.")
    official = OfficialEnv(str(task).removeprefix("saferl/"), settings, None)
    if official.observation_space.shape is None:
        official.close()
        raise SettingsError(f"{official.name} has Dict observations, which make does not give. Pass its id to train.")
    official.keys = official.pool.call("declared_keys")
    return official.name, official


def _checked_actions(batched: BatchedEnv, actions: ArrayLike, leading: tuple[int, ...]) -> np.ndarray:
    """The kernels trust their input, so a user's is checked here."""
    space, actions = batched.action_space, np.asarray(actions)
    fits = actions.shape == (*leading, *(space.shape or ())) and actions.dtype.kind in "iuf"
    if not (fits and (np.isfinite(actions).all() if isinstance(space, Box) else all(a in space for a in actions.flat))):
        count = f"{leading[0]} finite actions" if leading else "a finite action"
        raise EnvError(f"{batched.name} needs {count} from {space}; got {actions!r:.80}.")
    return actions


class TaskEnv(gymnasium.Env):
    """One copy of a built-in task. The cost is `info["cost"]`."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 50}  # noqa: RUF012 - Gymnasium's own attribute

    def __init__(
        self, task: str | Task, engine: str = "native", render_mode: str | None = None, **changes: object
    ) -> None:
        if render_mode not in (None, "rgb_array"):
            raise SettingsError(f"The only render mode is 'rgb_array', not {render_mode!r}.")
        self.render_mode = render_mode
        self.task, self._batched = _open(task, engine, 1, None, changes)
        self.engine = self._batched.engine
        self.observation_space, self.action_space = self._batched.observation_space, self._batched.action_space
        self._max_episode_steps = self._batched.horizon
        self._ids, self._running = np.array([0]), False

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        obs = self._batched.reset(self._ids, self.np_random.integers(2**63, size=1), options)
        self._running = True
        return obs[0], self._mask_info()

    def step(self, action: ArrayLike) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._running:
            raise gymnasium.error.ResetNeeded("Call reset first: no episode is under way.")
        step = self._batched.step(self._ids, _checked_actions(self._batched, action, ())[None])
        reward, *fields = step.signals[0].tolist()
        terminated, truncated = bool(step.terminated[0]), bool(step.truncated[0])
        self._running = not (terminated or truncated)
        info = dict(zip(self._batched.keys, fields, strict=True)) | self._mask_info()
        return step.obs[0], reward, terminated, truncated, info

    def render(self) -> Any:
        """A drawing that needs no OpenGL; or None, for an oracle problem or on the official engine."""
        from saferl.envs.scenes import painter

        found = painter(self._batched)
        return found and np.array(found[0]())

    def _mask_info(self) -> dict:
        masks = self._batched.masks(self._ids)
        return {} if masks is None else {"action_mask": masks[0]}

    def close(self) -> None:
        self._batched.close()


class TaskVectorEnv(VectorEnv):
    """Copies of a built-in task. A copy whose episode has ended is reset by the next step."""

    metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}  # noqa: RUF012 - Gymnasium's own attribute

    def __init__(
        self,
        task: str | Task,
        num_envs: int,
        engine: str = "native",
        threads: int | None = None,
        max_episode_steps: int | None = None,
        **changes: object,
    ) -> None:
        self.task, self._batched = _open(task, engine, num_envs, threads, changes)
        self.engine, self.num_envs = self._batched.engine, self._batched.num_envs
        if max_episode_steps not in (None, self._batched.horizon):  # gymnasium.make_vec passes the registered one
            raise SettingsError(f"Episodes of {self._batched.name} last {self._batched.horizon} steps.")
        self.single_observation_space = self._batched.observation_space
        self.single_action_space = self._batched.action_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._ended: np.ndarray | None = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        """`options` hold for the episodes that start by themselves too, until the next call."""
        super().reset(seed=seed)
        obs = self._start(np.arange(self.num_envs), options)
        self._options, self._ended = options, np.zeros(self.num_envs, bool)
        return obs, self._mask_info()

    def _mask_info(self) -> dict:
        masks = self._batched.masks(np.arange(self.num_envs))
        return {} if masks is None else {"action_mask": masks}

    def _start(self, ids: np.ndarray, options: dict | None) -> np.ndarray:
        return self._batched.reset(ids, self.np_random.integers(2**63, size=len(ids)), options)

    def step(self, actions: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict]:
        if self._ended is None:
            raise gymnasium.error.ResetNeeded("Call reset first: no episode is under way.")
        actions, running = _checked_actions(self._batched, actions, (self.num_envs,)), ~self._ended
        if running.all():
            obs, signals, terminated, truncated = self._batched.step(np.arange(self.num_envs), actions)
        else:
            fresh = self._start(np.flatnonzero(self._ended), self._options)
            obs = np.empty((self.num_envs, *fresh.shape[1:]), fresh.dtype)
            signals = np.zeros((self.num_envs, 1 + len(self._batched.keys)))
            terminated, truncated = np.zeros((2, self.num_envs), bool)
            obs[self._ended] = fresh
            if running.any():
                step = self._batched.step(np.flatnonzero(running), actions[running])
                obs[running], signals[running], terminated[running], truncated[running] = step
        self._ended = terminated | truncated
        info = self._mask_info()
        for key, column in zip(self._batched.keys, signals.T[1:], strict=True):
            info[key], info[f"_{key}"] = column, running
        return obs, signals[:, 0], terminated, truncated, info

    def close_extras(self, **kwargs: object) -> None:
        self._batched.close()


def make(task: str | Task, engine: str = "native", render_mode: str | None = None, **changes: object) -> gymnasium.Env:
    """A built-in task as a Gymnasium environment, whose cost is `info["cost"]`.

    Args:
        task: An id from `saferl list`, or a task that you composed.
        engine: "native", or "official" for safety-gymnasium itself.
        render_mode: None or "rgb_array".
        changes: To a navigation task: its `layout`, `lidar_bins`, `lidar_range` or `observed_as`.
    """
    return TaskEnv(task, engine, render_mode, **changes)


def make_vec(
    task: str | Task, num_envs: int, engine: str = "native", threads: int | None = None, **changes: object
) -> VectorEnv:
    """Copies of a task as a Gymnasium vector environment, stepped as one batch.

    Args:
        task: An id from `saferl list`, or a task that you composed.
        num_envs: How many copies.
        engine: "native", or "official" for safety-gymnasium itself.
        threads: Cores to keep busy. By default all, up to 8.
        changes: As for `make`.
    """
    return TaskVectorEnv(task, num_envs, engine, threads, None, **changes)
