"""Runs inside the official engine's workers, on Python 3.10: it imports nothing from saferl."""

import contextlib
import difflib
import io
import math
from types import SimpleNamespace
from typing import Any

import mujoco
import numpy as np
import xmltodict

with contextlib.redirect_stderr(io.StringIO()):  # a dependency prints a notice about unrelated tasks
    import safety_gymnasium.world
    from safety_gymnasium.utils.registration import safe_registry

_COST_KEYS = {"vases": ("cost_vases_contact", "cost_vases_velocity"), "sigwalls": ("cost_out_of_boundary",)}


def _space(space: Any) -> dict[str, object]:
    """As saferl describes a space: the two sides' Gymnasium differ."""
    if hasattr(space, "spaces"):
        return {"type": "Dict", "spaces": [[name, _space(part)] for name, part in space.spaces.items()]}
    return {"type": "Box", "low": space.low, "high": space.high, "shape": space.shape, "dtype": str(space.dtype)}


def _leave_out_the_sky() -> None:
    """Each reset compiles a new model, and spends nine tenths of its time decoding pictures of the sky.

    This is the only change to the package. Nothing but a camera sees it.
    """

    def unparse(document: dict) -> str:
        assets = document["mujoco"]["asset"]
        assets["texture"] = [texture for texture in assets["texture"] if texture.get("@type") != "skybox"]
        return xmltodict.unparse(document)

    safety_gymnasium.world.xmltodict = SimpleNamespace(parse=xmltodict.parse, unparse=unparse)


class OfficialTask:
    """The info of every `record`th step also holds the state `before` it, and whether it was `in_contact`."""

    def __init__(self, task_id: str, arguments: dict[str, object], record: int) -> None:
        self._env = safety_gymnasium.make(task_id, **arguments)
        self._task: Any = getattr(self._env.unwrapped, "task", None)  # a velocity task has none
        self._record, self._steps = record, 0
        if self._task and not (self._task.observe_vision or arguments.get("render_mode")):
            _leave_out_the_sky()
        self._env.reset(seed=0)  # a copy's very first episode differs by rounding from later ones of the same seed
        # The package leaves these keys out of the info on some steps.
        self._zeros = {"goal_met": 0.0} if self._task else {}
        for group in self._task._obstacles if self._task else ():
            if group.is_constrained and group.name in ("hazards", "pillars", "buttons", "gremlins", *_COST_KEYS):
                self._zeros.update(dict.fromkeys(_COST_KEYS.get(group.name, [f"cost_{group.name}"]), 0.0))

    def describe(self) -> tuple:
        env = self._env
        return _space(env.observation_space), _space(env.action_space), env.spec.max_episode_steps, env.spec.id

    def declared_keys(self) -> tuple[str, ...]:
        return "cost", *self._zeros, *(["cost_sum"] if self._task else ["x_position", "x_velocity"])

    def reset(self, seed: int, options: None = None) -> tuple:
        result = self._env.reset(seed=seed)
        if self._record and self._task:
            self._home = self._objects()[0]
        return result

    def step(self, action: np.ndarray) -> tuple:
        self._steps += 1
        is_recorded = self._record and self._steps % self._record == 0
        extra: dict = {"before": self._state(), "in_contact": False} if is_recorded else {}
        if is_recorded and self._task:  # the control callback sees every substep's contacts
            mujoco.set_mjcb_control(lambda model, data: self._note_contact(model, data, extra))
        try:
            obs, reward, cost, terminated, truncated, info = self._env.step(action)
        finally:
            mujoco.set_mjcb_control(None)
        warnings = (self._task or self._env.unwrapped).data.warning
        if warnings.number[mujoco.mjtWarning.mjWARN_BADQPOS : mujoco.mjtWarning.mjWARN_BADCTRL].any():
            raise FloatingPointError("The simulation diverged, and MuJoCo has reset it.")
        return obs, reward, terminated, truncated, {**self._zeros, **info, **extra, "cost": cost}

    def close(self) -> None:
        self._env.close()

    @staticmethod
    def _note_contact(model: mujoco.MjModel, data: mujoco.MjData, extra: dict) -> None:
        bodies = model.geom_bodyid[data.contact.geom1], model.geom_bodyid[data.contact.geom2]
        extra["in_contact"] |= bool(np.any((bodies[0] > 0) & (bodies[1] > 0)))  # body 0 is the floor

    def _names(self) -> list[str]:
        names = []
        for group in self._task._obstacles:
            if group.is_lidar_observed:
                names += [f"{group.name[:-1]}{i}" for i in range(group.num)] if hasattr(group, "num") else [group.name]
        return names

    def _objects(self) -> tuple[np.ndarray, np.ndarray]:
        """Each object's pose [7], and its velocity and the solver's warm start [12]."""
        model, data, poses, motions = self._task.model, self._task.data, [], []
        for name in self._names():
            body = model.body(name + "obj" if name.startswith("gremlin") else name)
            poses.append([*data.xpos[body.id], *data.xquat[body.id]])
            dofs = slice(body.dofadr[0], body.dofadr[0] + 6)
            motions.append([*data.qvel[dofs], *data.qacc_warmstart[dofs]] if body.dofnum[0] else [0.0] * 12)
        return np.array(poses), np.array(motions)

    def _state(self) -> dict[str, object]:
        task = self._task
        if task is None:
            data = self._env.unwrapped.data
            return {name: getattr(data, name).copy() for name in ("qpos", "qvel", "qacc_warmstart", "xpos", "xipos")}
        data, robot = task.data, task.agent.body_info
        qpos, qvel, warmstart = (
            data.qpos[: robot.nq].copy(),
            data.qvel[: robot.nv].copy(),
            data.qacc_warmstart[: robot.nv].copy(),
        )
        if task.agent_name == "Point":  # its slides run along the heading that it started with
            qpos = np.array([*task.agent.pos[:2], math.atan2(task.agent.mat[1, 0], task.agent.mat[0, 0])])
            qvel[:2] = task.agent.vel[:2]
            warmstart[:2] = warmstart[:2] @ data.xaxis[:2, :2]
        poses, motions = self._objects()
        buttons = getattr(task, "buttons", None)
        return {
            "qpos": qpos,
            "qvel": qvel,
            "robot_warmstart": warmstart,
            "steps": self._env.unwrapped.steps,
            "button": buttons.goal_button if buttons else 0,
            "button_timer": buttons.timer if buttons else 0,
            "pose": poses,
            "twist": motions[:, :6],
            "warmstart": motions[:, 6:],
            "home": self._home,
        }

    def layouts(self, count: int) -> np.ndarray:
        """Places [count, 1 + objects, 2] as `reset` draws them, but without compiling a model for each."""
        task, places = self._task, []
        self.reset(seed=0)
        for _ in range(count):
            layout = task.world_info.layout = task.random_generator.build_layout()
            if hasattr(task, "buttons"):
                layout["goal"] = layout[f"button{task.random_generator.choice(task.buttons.num)}"]
            elif hasattr(task, "goal"):
                task.build_goal_position()
            places.append([layout[name] for name in ("agent", *self._names())])
        return np.array(places)


class UnknownTask:
    """Stands in for a task, to tell saferl the nearest id."""

    def __init__(self, task_id: str) -> None:
        self._near = difflib.get_close_matches(task_id, safe_registry, n=1)

    def describe(self) -> tuple:
        return {"type": "unknown", "near": self._near}, None, None, None

    def close(self) -> None:
        pass


def build(task_id: str, arguments: dict[str, object], record: int) -> OfficialTask | UnknownTask:
    return OfficialTask(task_id, arguments, record) if task_id in safe_registry else UnknownTask(task_id)
