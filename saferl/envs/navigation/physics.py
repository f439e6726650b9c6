"""Moves the worlds: by a kernel while the robot touches only the floor, and by MuJoCo otherwise."""

from functools import lru_cache

import mujoco
import numpy as np
from mujoco import mjtStage, mjtState

from saferl.envs.navigation import motion
from saferl.envs.navigation.anatomy import anatomy_of
from saferl.envs.navigation.models import build_model
from saferl.envs.navigation.records import ITEM, KINDS, SUBSTEPS, VASE, WORLD, compile_task
from saferl.envs.navigation.roaming import can_roam, roam
from saferl.envs.navigation.robots import POINT
from saferl.envs.navigation.tasks import Gremlins, NavigationTask
from saferl.envs.rigid.mechanism import build_mechanism
from saferl.envs.rigid.tables import Mechanism
from saferl.envs.rigid.threads import share_out
from saferl.envs.simulations import Simulations

_STATE_PARTS = (
    mjtState.mjSTATE_QPOS,
    mjtState.mjSTATE_QVEL,
    mjtState.mjSTATE_WARMSTART,
    mjtState.mjSTATE_CTRL,
    mjtState.mjSTATE_MOCAP_POS,
    mjtState.mjSTATE_MOCAP_QUAT,
)


class _Stage:
    """MuJoCo simulations for one cast of awake objects. They hold no state between steps."""

    def __init__(self, task: NavigationTask, cast: int, rows: int, threads: int) -> None:
        movable = {name: cast // motion.CAST_BASE**digit % motion.CAST_BASE for digit, name in enumerate(KINDS[VASE:])}
        model = build_model(task.described_robot, task.objects, movable)
        self.simulations = Simulations(task.name, model, rows, threads)
        self.sensordata = self.simulations.batch.bind("sensordata")
        # A part of the state starts where all the parts with lower bits end.
        self.offsets = np.array([mujoco.mj_stateSize(model, int(part) - 1) for part in _STATE_PARTS])
        self.leads = np.zeros((rows, SUBSTEPS if movable["gremlins"] else 0, 3 * model.nmocap))

    def run(self, count: int, substeps: int) -> None:
        batch, rows = self.simulations.batch, np.arange(count)
        with self.simulations:
            if not substeps:
                batch.forward(rows)
            elif self.leads.size:
                batch.rollout(substeps, self.leads[:count], mjtState.mjSTATE_MOCAP_POS, record=(), ids=rows)
                batch.forward(rows)
            else:
                batch.step(rows, substeps, mjtStage.mjSTAGE_ACC)


class Physics:
    """The state of `count` worlds, and the means to advance it."""

    def __init__(self, task: NavigationTask, count: int, threads: int) -> None:
        self.anatomy = anatomy_of(task.described_robot)
        self.rules, self.shapes = compile_task(task, self.anatomy)
        self.worlds = np.zeros(count, WORLD)
        self.items = np.zeros((count, len(self.shapes)), ITEM)
        self.records = (self.worlds, self.items, self.shapes, self.rules)
        self._task, self._threads = task, threads
        option = self.anatomy.model.opt
        gremlins = next((group for group in task.objects if isinstance(group, Gremlins)), None)
        self.gremlin_path = _trace_gremlin(gremlins, task.horizon, option.timestep, option.integrator)
        self.mechanisms = [build_mechanism(self.anatomy.model) for _ in range(threads * can_roam(self.anatomy))]
        self.casts = np.zeros(count, np.int64)
        self._stages: dict[int, _Stage] = {}

    def __getstate__(self) -> dict:
        return vars(self) | {"_stages": {}}

    def advance(self, ids: np.ndarray, actions: np.ndarray, substeps: int = SUBSTEPS) -> None:
        """Apply `actions` in the worlds `ids`. With no substeps, only bring their sensors up to date."""
        if motion.plan(self.records, self.gremlin_path, ids, actions, substeps, self.casts):
            self.simulate(ids, substeps)

    def simulate(self, ids: np.ndarray, substeps: int = SUBSTEPS) -> None:
        """Take the steps that `motion.plan` has left."""
        casts = self.casts[: len(ids)]
        if self.mechanisms and not self._roam(ids, casts, substeps):
            return
        for cast in set(casts.tolist()) - {motion.DONE}:
            if cast not in self._stages:
                self._stages[cast] = _Stage(self._task, cast, len(self.worlds), self._threads)
            stage, chosen = self._stages[cast], ids[casts == cast]
            state = stage.simulations.batch.state
            motion.load(self.records, chosen, state, stage.offsets, stage.leads)
            stage.run(len(chosen), substeps)
            motion.store(self.records, chosen, state, stage.offsets, stage.sensordata, self.gremlin_path, substeps > 0)

    def _roam(self, ids: np.ndarray, casts: np.ndarray, substeps: int) -> int:
        def job(robot: Mechanism, some: np.ndarray, theirs: np.ndarray) -> int:
            return roam(robot, self.records, self.gremlin_path, some, theirs, substeps)

        return share_out(job, self.mechanisms, ids, casts)


@lru_cache(16)
def _trace_gremlin(gremlins: Gremlins | None, horizon: int, timestep: float, integrator: int) -> np.ndarray:
    """An undisturbed gremlin's offset from home and its velocity [horizon + 1, 6], step by step."""
    path = np.zeros((horizon + 1, 6))
    if gremlins is None:
        return path
    model = build_model(POINT, [gremlins], {"gremlins": 1})
    model.opt.timestep, model.opt.integrator = timestep, integrator
    data = mujoco.MjData(model)
    data.qpos[0] = 100.0  # the Point keeps out of the way
    data.qpos[5] = gremlins.size
    path[0] = np.inf  # how it leaves the floor depends on its heading, so it joins the path only later
    for step in range(1, horizon + 1):
        for _ in range(SUBSTEPS):
            travel = gremlins.travel
            data.mocap_pos[0] = travel * np.sin(data.time), travel * np.cos(data.time), 2 * gremlins.size
            mujoco.mj_step(model, data)
        path[step] = *(data.qpos[3:6] - (0, 0, gremlins.size)), *data.qvel[3:6]
    return path
