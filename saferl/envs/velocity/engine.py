"""A velocity task as a batched environment."""

from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np
from gymnasium.spaces import Box

from saferl.envs.batched import BatchedEnv, StepResult, signal_columns
from saferl.envs.compiled import CompiledCopies
from saferl.envs.rigid.mechanism import build_mechanism, is_supported
from saferl.envs.rigid.tables import Mechanism
from saferl.envs.rigid.threads import share_out
from saferl.envs.simulations import Simulations
from saferl.envs.velocity import kernels
from saferl.envs.velocity.tasks import VelocityTask
from saferl.errors import SettingsError
from saferl.functional.lanes import LANES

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
        self.family, self.threads = task.family, threads
        self.keys = kernels.FIELDS if keys is None else tuple(keys)
        self._model = model = build_model(task)
        self.step_seconds = task.substeps * model.opt.timestep
        self._simulations = Simulations(task.name, model, num_envs, threads, persistent=task.sees_bodies)
        batch = self._simulations.batch
        self._body_fields = [batch.bind(name) for name in _BODY_FIELDS if task.sees_bodies]
        seen_of_bodies = sum(field[0].size for field in self._body_fields) + 6 * model.nbody * task.sees_bodies
        self.runners = kernels.Runners(
            qpos=batch.bind("qpos"),
            qvel=batch.bind("qvel"),
            warmstart=batch.bind("qacc_warmstart"),
            control=batch.bind("ctrl"),
            places=np.zeros((num_envs, 2)),
            last_places=np.zeros((num_envs, 2)),
            bodies=np.zeros((num_envs, seen_of_bodies)),
            steps=np.zeros(num_envs, np.int64),
            is_left=np.zeros(num_envs, bool),
            control_range=model.actuator_ctrlrange.copy(),
            columns=signal_columns(task.name, self.keys, kernels.FIELDS),
            rules=kernels.compile_task(task, self.step_seconds),
        )
        # Officially too, no forward pass follows a step: body positions are read as its last substep left them.
        self.mechanisms = [build_mechanism(model, ends_forward=False) for _ in range(threads * is_supported(model))]
        self._bodies = (
            None if task.tracked == "coordinates" else batch.bind("xpos" if task.tracked == "torso" else "xipos")
        )
        self._scratch = mujoco.MjData(model)
        self._compiled: dict[int, list[CompiledCopies]] = {}

        size = self.reset(np.array([0]), np.array([0])).shape[1:]
        self.observation_space = Box(-np.inf, np.inf, size, np.float64)
        self.action_space = Box(*model.actuator_ctrlrange.T.astype(np.float32))

    def __getstate__(self) -> tuple:
        arguments = self.task, self.num_envs, self.keys, self.threads
        return arguments, self._simulations.batch.state, self.runners.steps, self.runners.last_places

    def __setstate__(self, state: tuple) -> None:
        VelocityEnv.__init__(self, *state[0])
        self._simulations.batch.state[:], self.runners.steps[:], self.runners.last_places[:] = state[1:]

    def compiled(self, copies: int) -> Sequence[CompiledCopies]:
        if self.mechanisms and copies not in self._compiled:
            envs = (VelocityEnv(self.task, copies, self.keys, threads=1) for _ in range(self.threads))
            self._compiled[copies] = list(map(_CompiledRunners, envs))
        return self._compiled.get(copies, ())

    def largest_step_cost(self, key: str) -> float | None:
        return 1.0 if key == "cost" else None

    def smallest_step_cost(self, key: str) -> float | None:
        return 0.0 if key == "cost" else None

    def reset(self, ids: np.ndarray, seeds: np.ndarray, options: Mapping[str, object] | None = None) -> np.ndarray:
        if options:
            raise SettingsError(f"{self.name} takes no reset options; got {list(options)}.")
        task, model, batch, runners = self.task, self._model, self._simulations.batch, self.runners
        with self._simulations:
            batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE)
            for copy, seed in zip(ids, seeds, strict=True):
                rng = np.random.default_rng(seed)
                runners.qpos[copy] += task.reset_noise * rng.uniform(-1, 1, model.nq)
                noise = rng.standard_normal(model.nv) if task.normal_velocity_noise else rng.uniform(-1, 1, model.nv)
                runners.qvel[copy] = task.reset_noise * noise
            batch.forward(ids)
        runners.steps[ids], runners.last_places[ids] = 0, self._track(runners.qpos, self._bodies, ids)
        self._read_bodies(ids, stepped=False)
        return kernels.observe(runners, ids)

    def step(self, ids: np.ndarray, actions: np.ndarray) -> StepResult:
        def job(robot: Mechanism, some: np.ndarray, theirs: np.ndarray) -> int:
            return kernels.run_in_lanes((self.runners, robot), some, theirs)

        self.runners.control[ids] = actions  # which refuses a wrong shape: the kernels check no index
        if not self.mechanisms:
            self.simulate(ids)
        elif share_out(job, self.mechanisms, ids, self.runners.control[ids]):
            self.simulate(ids[self.runners.is_left[ids]])
        return StepResult(*kernels.score((self.runners,), ids, True))

    def simulate(self, ids: np.ndarray) -> None:
        """Move the copies `ids` by MuJoCo, under the controls that they hold."""
        with self._simulations:
            self._simulations.batch.step(ids, self.task.substeps)
        self.runners.places[ids] = self._track(self.runners.qpos, self._bodies, ids)
        self._read_bodies(ids, stepped=True)

    def restore(self, ids: np.ndarray, states: Mapping[str, np.ndarray]) -> None:
        """Put copies in states recorded from the official engine."""
        self.reset(ids, ids)
        for name in ("qpos", "qvel", "qacc_warmstart"):
            self._simulations.batch.bind(name)[ids] = states[name]
        bodies = states["xpos" if self.task.tracked == "torso" else "xipos"]
        self.runners.last_places[ids] = self._track(states["qpos"], bodies, np.arange(len(ids)))

    def pose(self, copy: int) -> tuple[mujoco.MjModel, mujoco.MjData]:
        """One copy with its bodies placed, to draw it."""
        self._scratch.qpos = self.runners.qpos[copy]
        mujoco.mj_fwdPosition(self._model, self._scratch)
        return self._model, self._scratch

    def _track(self, qpos: np.ndarray, bodies: Any, rows: np.ndarray) -> np.ndarray:
        if self.task.tracked == "coordinates":
            return qpos[rows, :2]
        if self.task.tracked == "torso":
            return bodies[rows, 1, :2]
        return self._model.body_mass @ bodies[rows, :, :2] / self._model.body_mass.sum()

    def _read_bodies(self, ids: np.ndarray, stepped: bool) -> None:
        if self.task.sees_bodies:
            fields = [field[ids].reshape(len(ids), -1) for field in self._body_fields]
            forces = self._contact_forces(ids) if stepped else np.zeros((len(ids), 6 * self._model.nbody))
            self.runners.bodies[ids] = np.concatenate([*fields, forces], axis=1)

    def _contact_forces(self, ids: np.ndarray) -> np.ndarray:
        """Those of the last Runge–Kutta stage, as officially. A sensor would give the first stage's."""
        forces = np.empty((len(ids), self._model.nbody, 6))
        for row, copy in enumerate(ids.tolist()):
            mujoco.mj_rnePostConstraint(self._model, self._simulations.batch.get_data(copy, self._scratch))
            forces[row] = self._scratch.cfrc_ext
        return forces.reshape(len(ids), -1)


class _CompiledRunners(CompiledCopies):
    """Python is entered only for the steps that the kernels refuse."""

    kernels = kernels.run_in_lanes, kernels.score
    lanes = LANES

    def __init__(self, env: VelocityEnv) -> None:
        self._env, self.arrays = env, (env.runners, *env.mechanisms)

    def reset(self, ids: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self._env.reset(ids, seeds)

    def continue_step(self, ids: np.ndarray) -> None:
        self._env.simulate(ids[self._env.runners.is_left[ids]])
