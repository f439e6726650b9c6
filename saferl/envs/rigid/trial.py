"""Whether the kernels serve a model. It may use more than they know of, so they are tried against MuJoCo."""

import mujoco
import numpy as np

from saferl.envs.rigid.mechanism import build_mechanism, is_supported
from saferl.envs.rigid.stepping import advance, load
from saferl.envs.rigid.tables import Mechanism
from saferl.functional.lanes import LANES

_STEPS, _COMPARED_EVERY = 200, 20
_TOLERANCE = 1e-5  # as a share of the largest acceleration


def agrees_with_mujoco(model: mujoco.MjModel, start: np.ndarray) -> bool:
    """On the accelerations along a run of random controls from the coordinates `start`."""
    if not is_supported(model):
        return False
    robot, data, rng = build_mechanism(model), mujoco.MjData(model), np.random.default_rng(0)
    data.qpos = start
    for _ in range(_STEPS // _COMPARED_EVERY):
        data.ctrl = rng.uniform(*model.actuator_ctrlrange.T)
        mujoco.mj_step(model, data, _COMPARED_EVERY)
        mujoco.mj_forward(model, data)
        ours = accelerations(robot, data)
        if ours is not None and not abs(ours - data.qacc).max() <= _TOLERANCE * (1 + abs(data.qacc).max()):
            return False
    return True


def accelerations(robot: Mechanism, data: mujoco.MjData) -> np.ndarray | None:
    """What the kernels make of the state in `data`; or None, if they refuse it."""
    for lane in range(LANES):
        load(robot, lane, data.qpos, data.qvel, data.ctrl)
    advance(robot, 0, False)
    return None if robot.setup["is_refused"].any() else robot.dofs["acceleration"][:, 0, 0].copy()
