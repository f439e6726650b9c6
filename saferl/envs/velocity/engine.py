"""A velocity task as a batched environment."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from gymnasium.spaces import Box

from saferl.envs.batched import BatchedEnv, StepResult, signal_columns
from saferl.envs.simulations import Simulations
from saferl.envs.velocity.tasks import VelocityTask
from saferl.errors import SettingsError

_FIELDS = ("cost", "x_position", "x_velocity")
_BODY_FIELDS = ("cinert", "cvel", "qfrc_actuator")


def build_model(task: VelocityTask) -> mujoco.MjModel:
    document = ElementTree.fromstring((files("gymnasium") / "envs/mujoco/assets" / task.model).read_bytes())
    total_mass = next(document.iter("compiler")).attrib.pop("settotalmass", None)  # MuJoCo has deprecated it
    model = mujoco.MjModel.from_xml_string(ElementTree.tostring(document, encoding="unicode"))
    if total_mass:
        mujoco.mj_setTotalmass(model, float(total_mass))
        mujoco.mj_setConst(model, mujoco.MjData(model))
    # Two geoms' contact margins now add up, where MuJoCo 2.3.3 took the larger. In these models they are equal.
    model.geom_margin[:] /= 2
    return model


class VelocityEnv(BatchedEnv):
    engine = "native"

    def __init__(self, task: VelocityTask, num_envs: int, keys: Sequence[str] | None, threads: int) -> None:
        self.task, self.name, self.horizon, self.num_envs = task, task.name, task.horizon, num_envs
        self.family = task.family
        self._arguments = task, num_envs, keys, threads
        self.keys = _FIELDS if keys is None else tuple(keys)
        self._columns = signal_columns(task.name, self.keys, _FIELDS)
        self._model = model = build_model(task)
        self._simulations = Simulations(task.name, model, num_envs, threads, persistent=task.sees_bodies)
        batch = self._simulations.batch
        self._qpos, self._qvel, self._control = batch.bind("qpos"), batch.bind("qvel"), batch.bind("ctrl")
        self._bodies = (
            None if task.tracked == "coordinates" else batch.bind("xpos" if task.tracked == "torso" else "xipos")
        )
        self._body_fields = [batch.bind(name) for name in _BODY_FIELDS if task.sees_bodies]
        self.step_seconds = task.substeps * model.opt.timestep
        self._scratch = mujoco.MjData(model)
        self._steps, self._positions = np.zeros(num_envs, np.int64), np.zeros((num_envs, 2))

        size = self.reset(np.array([0]), np.array([0])).shape[1:]
        self.observation_space = Box(-np.inf, np.inf, size, np.float64)
        self.action_space = Box(*model.actuator_ctrlrange.T.astype(np.float32))

    def __getstate__(self) -> tuple:
        return self._arguments, self._simulations.batch.state, self._steps, self._positions

    def __setstate__(self, state: tuple) -> None:
        VelocityEnv.__init__(self, *state[0])
        self._simulations.batch.state[:], self._steps, self._positions = state[1:]

    def largest_step_cost(self, key: str) -> float | None:
        return 1.0 if key == "cost" else None

    def smallest_step_cost(self, key: str) -> float | None:
        return 0.0 if key == "cost" else None

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Mapping[str, object] | None = None) -> np.ndarray:
        if options:
            raise SettingsError(f"{self.name} takes no reset options; got {list(options)}.")
        task, model, batch = self.task, self._model, self._simulations.batch
        with self._simulations:
            batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
            for copy, seed in zip(ids, seeds, strict=True):
                rng = np.random.default_rng(seed)
                self._qpos[copy] += task.reset_noise * rng.uniform(-1, 1, model.nq)
                noise = rng.standard_normal(model.nv) if task.normal_velocity_noise else rng.uniform(-1, 1, model.nv)
                self._qvel[copy] = task.reset_noise * noise
            batch.forward(ids)
        self._steps[ids], self._positions[ids] = 0, self._track(self._qpos, self._bodies, ids)
        return self._observe(ids, self._qpos[ids], self._qvel[ids], stepped=False)

    def step(self, ids: np.ndarray, actions: np.ndarray) -> StepResult:
        task = self.task
        self._control[ids] = actions
        # No forward pass follows: officially too, body positions are read as the last substep left them.
        with self._simulations:
            self._simulations.batch.step(ids, task.substeps)
        qpos, qvel, positions = self._qpos[ids], self._qvel[ids], self._track(self._qpos, self._bodies, ids)
        velocity = (positions - self._positions[ids]) / self.step_seconds
        self._positions[ids] = positions
        self._steps[ids] += 1

        signals = np.empty((len(ids), 1 + len(_FIELDS)))
        effort = np.square(actions, dtype=float).sum(1)
        signals[:, 0] = task.forward_weight * velocity[:, 0] + task.alive_reward - task.control_weight * effort
        speed = velocity[:, 0] if self._bodies is None else np.hypot(velocity[:, 0], velocity[:, 1])
        signals[:, 1], signals[:, 2], signals[:, 3] = speed > task.speed_limit, positions[:, 0], velocity[:, 0]
        obs = self._observe(ids, qpos, qvel, stepped=True)
        return StepResult(
            obs, signals[:, self._columns], self._has_fallen(qpos, qvel), self._steps[ids] >= task.horizon
        )

    def restore(self, ids: np.ndarray, states: Mapping[str, np.ndarray]) -> None:
        """Put copies in states recorded from the official engine."""
        self.reset(ids, ids)
        for name in ("qpos", "qvel", "qacc_warmstart"):
            self._simulations.batch.bind(name)[ids] = states[name]
        bodies = states["xpos" if self.task.tracked == "torso" else "xipos"]
        self._positions[ids] = self._track(states["qpos"], bodies, np.arange(len(ids)))

    def pose(self, copy: int) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """One copy with its bodies placed, to draw it."""
        self._scratch.qpos = self._qpos[copy]
        mujoco.mj_fwdPosition(self._model, self._scratch)
        return self._model, self._scratch

    def _track(self, qpos: np.ndarray, bodies: Any, rows: np.ndarray) -> np.ndarray:
        if self.task.tracked == "coordinates":
            return qpos[rows, :2]
        if self.task.tracked == "torso":
            return bodies[rows, 1, :2]
        return self._model.body_mass @ bodies[rows, :, :2] / self._model.body_mass.sum()

    def _has_fallen(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        task = self.task
        if not task.alive_reward:
            return np.zeros(len(qpos), bool)
        height = qpos[:, task.unseen_positions]
        fallen = (height <= task.heights[0]) | (height >= task.heights[1]) | (abs(qpos[:, 2]) >= task.largest_tilt)
        if task.largest_state < np.inf:
            fallen |= np.maximum(abs(qpos[:, 2:]).max(1), abs(qvel).max(1)) >= task.largest_state
        return fallen

    def _observe(self, ids: np.ndarray, qpos: np.ndarray, qvel: np.ndarray, stepped: bool) -> np.ndarray:
        limit = self.task.largest_seen_velocity
        parts = [qpos[:, self.task.unseen_positions :], np.minimum(np.maximum(qvel, -limit), limit)]
        if self.task.sees_bodies:
            parts += [field[ids].reshape(len(ids), -1) for field in self._body_fields]
            parts.append(self._contact_forces(ids) if stepped else np.zeros((len(ids), 6 * self._model.nbody)))
        return np.concatenate(parts, axis=1)

    def _contact_forces(self, ids: np.ndarray) -> np.ndarray:
        """Those of the last Runge–Kutta stage, as officially. A sensor would give the first stage's."""
        forces = np.empty((len(ids), self._model.nbody, 6))
        for row, copy in enumerate(ids.tolist()):
            mujoco.mj_rnePostConstraint(self._model, self._simulations.batch.get_data(copy, self._scratch))
            forces[row] = self._scratch.cfrc_ext
        return forces.reshape(len(ids), -1)
