"""A navigation task as a batched environment."""

from collections.abc import Mapping, Sequence

import numpy as np
from gymnasium.spaces import Box

from saferl.envs.batched import BatchedEnv, StepResult, signal_columns
from saferl.envs.compiled import CompiledCopies
from saferl.envs.navigation import layout, motion, scoring
from saferl.envs.navigation.physics import Physics
from saferl.envs.navigation.records import BUTTON, FIELDS, SUBSTEPS, VASE
from saferl.envs.navigation.symmetry import mirror_of
from saferl.envs.navigation.tasks import NavigationTask
from saferl.errors import EnvError, SettingsError
from saferl.functional.jit import jit
from saferl.functional.lanes import LANES


class NavigationEnv(BatchedEnv):
    engine = "native"

    def __init__(self, task: NavigationTask, num_envs: int, keys: Sequence[str] | None, threads: int) -> None:
        self.task, self.name, self.horizon, self.num_envs = task, task.name, task.horizon, num_envs
        declared = (*task.cost_keys, "cost_sum", "goal_met")
        self.keys = declared if keys is None else tuple(keys)
        in_row = np.array([0, *(1 + FIELDS.index(key) for key in declared)])
        self.columns = in_row[signal_columns(task.name, self.keys, declared)]
        self.physics, self.threads = Physics(task, num_envs, threads), threads
        self.family, self.mirror = task.family, mirror_of(task, self.physics.anatomy)
        self._compiled: dict[int, list[CompiledCopies]] = {}

        self.step_seconds = SUBSTEPS * float(self.physics.rules["timestep"][0])
        is_sensor = np.arange(self.physics.rules["obs_size"][0]) < self.physics.anatomy.observed
        self.observation_space = Box(np.where(is_sensor, -np.inf, 0), np.where(is_sensor, np.inf, 1), dtype=np.float64)
        rounded = self.physics.anatomy.model.actuator_ctrlrange.astype(np.float32)  # as officially
        self.action_space = Box(*rounded.T.astype(float), dtype=np.float64)

    def compiled(self, copies: int) -> Sequence[CompiledCopies]:
        if copies not in self._compiled:
            envs = (NavigationEnv(self.task, copies, self.keys, threads=1) for _ in range(self.threads))
            self._compiled[copies] = list(map(_CompiledWorlds, envs))
        return self._compiled[copies]

    def largest_step_cost(self, key: str) -> float:
        return 1.0

    def smallest_step_cost(self, key: str) -> float:
        return 0.0

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Mapping | None = None) -> np.ndarray:
        options = options or {}
        if set(options) - {"layout"}:
            raise SettingsError(f"The only reset option of {self.name} is 'layout'; got {list(options)}.")
        fixed = self.task.places(options.get("layout", {}))
        physics = self.physics
        physics.worlds[ids] = 0
        physics.items[ids] = 0
        physics.worlds["seed"][ids] = seeds
        if not layout.lay_out(physics.records, ids, fixed):
            raise EnvError(f"The objects of {self.name} do not fit: use fewer, smaller keepouts or a larger extent.")
        return self._begin(ids)

    def step(self, ids: np.ndarray, actions: np.ndarray) -> StepResult:
        actions, shape = np.asarray(actions, np.float64), (len(ids), *self.action_space.shape)
        if actions.shape != shape:  # the kernels check no index
            raise ValueError(f"{self.name} takes actions of the shape {shape} here, and got {actions.shape}.")
        self.physics.advance(ids, actions)
        return StepResult(*scoring.score(self.physics.records, ids, self.columns, True))

    def world(self, copy: int) -> tuple[np.void, np.ndarray, np.ndarray]:
        """One copy's records, to draw it: the world, its items and their shapes."""
        return self.physics.worlds[copy], self.physics.items[copy], self.physics.shapes

    def places(self, ids: np.ndarray) -> np.ndarray:
        """x and y [n, 1 + objects, 2] of the robot, then of each object in the task's order."""
        physics = self.physics
        return np.concatenate([physics.worlds["qpos"][ids, None, :2], physics.items["pose"][ids, :, :2]], axis=1)

    def restore(self, ids: np.ndarray, states: Mapping[str, np.ndarray]) -> None:
        """Put worlds in states recorded from the official engine."""
        self.reset(ids, ids)
        physics = self.physics
        worlds, items = physics.worlds, physics.items
        for name in ("qpos", "qvel"):
            worlds[name][ids, : states[name].shape[1]] = states[name]
        for name in ("steps", "button_timer"):
            worlds[name][ids] = states[name]
        worlds["button"][ids] = physics.rules["first"][0, BUTTON] + states["button"]
        for name in ("pose", "twist", "home"):
            items[name][ids] = states[name]
        is_movable = physics.shapes["kind"] >= VASE
        for copy in ids:
            path = physics.gremlin_path[worlds["steps"][copy]]
            for index in np.flatnonzero(is_movable):
                items["disturbed"][copy, index] = motion.is_disturbed(items[copy, index], physics.shapes[index], path)
        self._begin(ids)
        worlds["warmstart"][ids, : states["qvel"].shape[1]] = states["robot_warmstart"]
        items["warmstart"][ids] = states["warmstart"]

    def _begin(self, ids: np.ndarray) -> np.ndarray:
        self.physics.advance(ids, np.zeros((len(ids), *self.action_space.shape)), substeps=0)
        return scoring.begin(self.physics.records, ids)


@jit()
def _begin_step(arrays: tuple, ids: np.ndarray, actions: np.ndarray) -> int:
    records, gremlin_path, _, casts, substeps = arrays
    return motion.plan(records, gremlin_path, ids, actions, substeps, casts)


@jit()
def _end_step(
    arrays: tuple, ids: np.ndarray, is_observed: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return scoring.score(arrays[0], ids, arrays[2], is_observed)


class _CompiledWorlds(CompiledCopies):
    """Python is entered only for the steps that have no closed form."""

    kernels = _begin_step, _end_step

    def __init__(self, env: NavigationEnv) -> None:
        self._env, physics = env, env.physics
        self.lanes = LANES if physics.mechanisms else 1
        self.arrays = physics.records, physics.gremlin_path, env.columns, physics.casts, SUBSTEPS

    def reset(self, ids: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self._env.reset(ids, seeds)

    def continue_step(self, ids: np.ndarray) -> None:
        self._env.physics.simulate(ids)
