"""From a MuJoCo model of a robot on a floor to the kernels' tables."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint, mjtSensor

from saferl.envs.rigid import tables
from saferl.envs.rigid.tables import Mechanism
from saferl.functional.lanes import make_table

Row = dict[str, object]

_FLOOR = 0  # the geom
_IMPEDANCE_CURVE = (0.5, 2)  # its midpoint and power
_NORMAL, _SLIDING, *_ = np.eye(6)  # of a constraint's coordinates
_KINDS_OF_FRICTION, _ONE_EDGE = np.arange(1, 6), np.eye(10)[0]
_ROW_TYPES = (  # in the order of a `Mechanism`
    tables.SETUP, tables.LINK, tables.COORDINATE, tables.DOF, tables.ENTRY, tables.ACTUATOR, tables.GEOM, tables.PAIR,
    tables.RULE, tables.CONSTRAINT, tables.COLUMN, tables.SENSOR, tables.BODY,
)  # fmt: skip
_ROUND = (mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_CAPSULE)
_GEOM_KINDS = {
    mjtGeom.mjGEOM_SPHERE: (tables.ROUND, 1),  # with how many points of contact with the floor
    mjtGeom.mjGEOM_CAPSULE: (tables.ROUND, 2),
    mjtGeom.mjGEOM_CYLINDER: (tables.CYLINDER, 4),
}
_SITE_SENSORS = {
    mjtSensor.mjSENS_ACCELEROMETER: tables.ACCELEROMETER,
    mjtSensor.mjSENS_VELOCIMETER: tables.VELOCIMETER,
    mjtSensor.mjSENS_GYRO: tables.GYRO,
    mjtSensor.mjSENS_MAGNETOMETER: tables.MAGNETOMETER,
    mjtSensor.mjSENS_FRAMEPOS: tables.PLACE,
    mjtSensor.mjSENS_FRAMEANGVEL: tables.SPIN,
    mjtSensor.mjSENS_TOUCH: tables.TOUCH,
}
_JOINT_SENSORS = {
    mjtSensor.mjSENS_JOINTPOS: tables.JOINT_POSITION,
    mjtSensor.mjSENS_BALLQUAT: tables.JOINT_POSITION,
    mjtSensor.mjSENS_JOINTVEL: tables.JOINT_VELOCITY,
    mjtSensor.mjSENS_BALLANGVEL: tables.JOINT_VELOCITY,
}


def is_supported(model: mujoco.MjModel) -> bool:
    """Whether the model keeps to hinges and balls on a free or sliding root, and to motors and servos."""
    option, is_hinge, root = model.opt, model.jnt_type == mjtJoint.mjJNT_HINGE, _slides(model)
    is_round = np.isin(model.geom_type[1:], _ROUND)
    on_site = np.isin(model.sensor_type, list(_SITE_SENSORS)) & (model.sensor_objtype == mujoco.mjtObj.mjOBJ_SITE)
    touching = model.sensor_objid[model.sensor_type == mjtSensor.mjSENS_TOUCH]
    unused = (
        model.tendon_limited, model.tendon_stiffness, model.tendon_damping, model.tendon_frictionloss,
        model.tendon_armature, model.npair, model.nflex, model.nplugin, model.dof_frictionloss, model.jnt_actfrclimited,
        model.jnt_margin * model.jnt_limited, model.geom_margin * (not is_round.all()), model.geom_gap,
        model.geom_priority, model.sensor_cutoff, model.eq_data[:, 2:5], model.jnt_limited[~is_hinge],
        model.jnt_stiffness[~is_hinge], option.cone, option.noslip_iterations, option.enableflags, option.density,
        option.viscosity,
        option.disableflags & ~int(mujoco.mjtDisableBit.mjDSBL_MULTICCD),
    )  # fmt: skip
    required = (
        is_hinge[root] if root else model.jnt_type[0] == mjtJoint.mjJNT_FREE,
        is_hinge[root + 1 :] | (model.jnt_type[root + 1 :] == mjtJoint.mjJNT_BALL),
        option.integrator in (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4),
        model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT,
        (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0),
        (on_site & (model.sensor_refid < 0)) | np.isin(model.sensor_type, list(_JOINT_SENSORS)),
        model.site_type[touching] == mjtGeom.mjGEOM_SPHERE,
        *(softness > 0 for softness in (model.geom_solref, model.jnt_solref, model.eq_solref)),
        *(shape[:, 3:] == _IMPEDANCE_CURVE for shape in (model.geom_solimp, model.jnt_solimp, model.eq_solimp)),
    )
    return all(map(np.all, required)) and not any(map(np.any, unused)) and is_hinge[model.actuator_trnid[:, 0]].all()


def _slides(model: mujoco.MjModel) -> int:
    """How many slides come before the joint that turns the root."""
    return int(np.argmin(model.jnt_type == mjtJoint.mjJNT_SLIDE))


def build_mechanism(model: mujoco.MjModel, ends_forward: bool = True) -> Mechanism:
    """For a model that `is_supported`, whose geom 0 is the floor and whose only tree is the robot.

    Unless it `ends_forward`, a step leaves the sensors and the root's place as its last stage had them, like `mj_step`.
    """
    mechanism = Mechanism(*map(make_table, _ROW_TYPES, _Builder(model).rows()))
    mechanism.setup["ends_forward"] = ends_forward
    return mechanism


class _Builder:
    """Measures the robot at its reference pose, with the root unturned."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.data, self.root = model, mujoco.MjData(model), _slides(model)
        self.translations = self.root or 3
        if not self.root:
            self.data.qpos[:7] = 0, 0, 0, 1, 0, 0, 0
        mujoco.mj_kinematics(model, self.data)
        # A body moves with the last joint of the body that it is welded to.
        self.link_of = self._link_of_joint((model.body_jntadr + model.body_jntnum - 1)[model.body_weldid])
        self.origins = self.data.xanchor[[self.root, *range(self.root, model.njnt)]]
        self.colliding = [
            geom for geom in range(1, model.ngeom) if model.geom_contype[geom] | model.geom_conaffinity[geom]
        ]
        self.constraints: list[Row] = []
        self.columns: list[Row] = []

    def _link_of_joint(self, joint: Any) -> Any:
        return joint + 1 - self.root

    def rows(self) -> tuple[list[Row], ...]:
        model = self.model
        geoms, pairs, rules = list(map(self._geom, self.colliding)), self._pairs(), self._rules()
        dofs = list(map(self._dof, range(model.nv)))
        moved = self.data.qpos[: self.translations] @ np.array([dof["axis"] for dof in dofs[: self.translations]])
        translation: Row = {
            "dofs": self.translations, "offset": self.origins[0] - moved, "quaternion": (1, 0, 0, 0),
            "rotation": np.eye(3),
        }  # fmt: skip
        links = [translation, *map(self._link, range(self.root, model.njnt))]
        setup = {
            "gravity": model.opt.gravity, "magnetic_field": model.opt.magnetic, "timestep": model.opt.timestep,
            "links": len(links), "coordinates": model.nq, "dofs": model.nv, "actuators": model.nu,
            "geoms": len(geoms), "pairs": len(pairs), "rules": len(rules), "constraints": len(self.constraints),
            "sensors": model.nsensor, "bodies": model.nbody, "is_damped": model.dof_damping.any(),
            "is_runge_kutta": model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4,
        }  # fmt: skip
        return (
            [setup], links, [{}] * model.nq, dofs, [{}] * model.nv**2, list(map(self._actuator, range(model.nu))),
            geoms, pairs, rules, self.constraints, self.columns, list(map(self._sensor, range(model.nsensor))),
            [{}, *({"link": self.link_of[body]} | self._inertia([body]) for body in range(1, model.nbody))],
        )  # fmt: skip

    def _link(self, joint: int) -> Row:
        model, link = self.model, self._link_of_joint(joint)
        parent = 0 if link == 1 else self._link_of_joint(model.dof_jntid[model.dof_parentid[model.jnt_dofadr[joint]]])
        translations = 3 * (model.jnt_type[joint] == mjtJoint.mjJNT_FREE)
        return self._inertia(1 + np.flatnonzero(self.link_of[1:] == link)) | {
            "parent": parent, "offset": self.origins[link] - self.origins[parent],
            "dof": model.jnt_dofadr[joint] + translations, "coordinate": model.jnt_qposadr[joint] + translations,
            "dofs": 1 if model.jnt_type[joint] == mjtJoint.mjJNT_HINGE else 3,
            "reference": model.qpos0[model.jnt_qposadr[joint]],
        }  # fmt: skip

    def _inertia(self, bodies: Sequence[int] | np.ndarray) -> Row:
        """Of bodies that one link carries."""
        model, data = self.model, self.data
        masses, places = model.body_mass[bodies], data.xipos[bodies] - self.origins[self.link_of[bodies]]
        centre, tensor = masses @ places / (masses.sum() or 1), np.zeros((3, 3))
        for body, mass, arm in zip(bodies, masses, places - centre, strict=True):
            axes = data.ximat[body].reshape(3, 3)
            tensor += axes * model.body_inertia[body] @ axes.T + mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
        moments, axes = np.linalg.eigh(tensor)
        return {
            "mass": masses.sum(), "centre_of_mass": centre, "least_moment": moments[0],
            "long_axes": (axes * np.sqrt(moments - moments[0])).T[1:],
        }  # fmt: skip

    def _dof(self, dof: int) -> Row:
        model, joint = self.model, self.model.dof_jntid[dof]
        axis = self.data.xmat[model.dof_bodyid[dof]].reshape(3, 3)[:, (dof - model.jnt_dofadr[joint]) % 3]
        if mjtJoint(model.jnt_type[joint]) in (mjtJoint.mjJNT_HINGE, mjtJoint.mjJNT_SLIDE):
            axis = self.data.xaxis[joint]
        return {
            "link": 0 if dof < self.translations else self._link_of_joint(joint), "parent": model.dof_parentid[dof],
            "coordinate": model.jnt_qposadr[joint], "axis": axis,
            "motion": (0, 0, 0, *axis), "armature": model.dof_armature[dof], "damping": model.dof_damping[dof],
            "stiffness": model.jnt_stiffness[joint], "rest": model.qpos_spring[model.jnt_qposadr[joint]],
        }  # fmt: skip

    def _actuator(self, index: int) -> Row:
        own = self.model.actuator(index)
        least, most = own.forcerange if own.forcelimited else (-np.inf, np.inf)
        return {
            "dof": self.model.jnt_dofadr[own.trnid[0]], "gear": own.gear[0], "gain": own.gainprm[0],
            "bias": own.biasprm[:3] * bool(own.biastype), "least": least, "most": most,
        }  # fmt: skip

    def _geom(self, geom: int) -> Row:
        model, axes = self.model, self.data.geom_xmat[geom].reshape(3, 3)
        kind, points = _GEOM_KINDS.get(mjtGeom(model.geom_type[geom]), (tables.BOX, 0))
        middle, halves, link = (
            model.geom_aabb[geom, :3],
            model.geom_aabb[geom, 3:],
            self.link_of[model.geom_bodyid[geom]],
        )
        along, (radius, half_length) = 2, model.geom_size[geom, :2] * (1, points > 1)
        if kind == tables.BOX:  # the capsule that holds it
            along = int(halves.argmax())
            radius, half_length = np.linalg.norm(np.delete(halves, along)), halves[along]
        contacts = [self._add_contact(_FLOOR, geom) for _ in range(points * self._collide(_FLOOR, geom))]
        return {
            "link": link, "kind": kind, "offset": self.data.geom_xpos[geom] + axes @ middle - self.origins[link],
            "direction": axes[:, along], "radius": radius, "half_length": half_length,
            "half_edges": (axes * ((0, 0, half_length) if kind == tables.ROUND else halves)).T,
            "padding": radius * (kind == tables.ROUND), "constraint": min(contacts, default=0),
            "is_solid": self._collide(_FLOOR, geom),
        }  # fmt: skip

    def _collide(self, first: int, second: int) -> bool:
        """MuJoCo's filters: by class, by kinship and by name."""
        model = self.model
        bodies = sorted(model.geom_bodyid[[first, second]])
        welds = model.body_weldid[bodies]
        parents = model.body_weldid[model.body_parentid[welds]]
        are_kin = welds[0] == welds[1] or (welds.all() and (parents == welds[::-1]).any())
        classes = model.geom_contype[[first, second]] & model.geom_conaffinity[[second, first]]
        return bool(classes.any() and not are_kin and (bodies[0] << 16) + bodies[1] not in model.exclude_signature)

    def _pairs(self) -> list[Row]:
        pairs: list[Row] = []
        for first, second in combinations(self.colliding, 2):
            if self._collide(first, second):
                are_round = np.isin(self.model.geom_type[[first, second]], _ROUND).all()
                contact = self._add_contact(first, second) if are_round else -1
                ends = {"first": self.colliding.index(first), "second": self.colliding.index(second)}
                pairs.append(ends | {"margin": self.model.geom_margin[[first, second]].sum(), "constraint": contact})
        return pairs

    def _ancestors(self, body: int) -> set[int]:
        """The dofs that move a body."""
        weld, dofs = self.model.body_weldid[body], set()
        dof = self.model.body_dofadr[weld] + self.model.body_dofnum[weld] - 1
        while dof >= 0:
            dofs.add(dof)
            dof = self.model.dof_parentid[dof]
        return dofs

    def _add_contact(self, first: int, second: int) -> int:
        """Its normal points from the `first` geom to the `second`."""
        model, both = self.model, [first, second]
        bodies, (slide, spin, roll) = model.geom_bodyid[both], model.geom_friction[both].max(0)
        pushed, pulled = self._ancestors(bodies[1]), self._ancestors(bodies[0])
        softness, size = model.body_invweight0[bodies, 0].sum(), model.geom_condim[both].max()
        if size > 1:
            softness *= 2 * slide**2 * (1 + slide**2)
            edges = {"friction": (1, slide, slide, spin, roll, roll), "has_edge": np.tile(size > _KINDS_OF_FRICTION, 2)}
        else:
            edges = {"friction": _NORMAL, "has_edge": _ONE_EDGE}
        own = edges | self._response(model.geom_solref[both].mean(0), model.geom_solimp[both].mean(0)) | {
            "margin": model.geom_margin[both].sum(), "body": bodies[1], "other_body": bodies[0],
        }  # fmt: skip
        return self._add_constraint(
            {dof: {"sign": 1 if dof in pushed else -1} for dof in pushed ^ pulled}, softness, own
        )

    def _response(self, solref: np.ndarray, solimp: np.ndarray) -> Row:
        """How hard a constraint pushes back, from MuJoCo's solver parameters."""
        least, most = np.clip(solimp[:2], mujoco.mjMINIMP, mujoco.mjMAXIMP)
        time_constant = max(solref[0], 2 * self.model.opt.timestep)
        return {
            "least_impedance": least, "most_impedance": most, "inverse_width": 1 / solimp[2],
            "spring": (most * time_constant * solref[1]) ** -2, "damper": 2 / (most * time_constant),
        }  # fmt: skip

    def _add_constraint(self, columns: dict[int, Row], softness: float, own: Row) -> int:
        self.constraints.append(
            {"column": len(self.columns), "columns": len(columns), "softness": softness, "has_edge": 1} | own
        )
        self.columns += [{"dof": dof} | columns[dof] for dof in sorted(columns)]
        return len(self.constraints) - 1

    def _rules(self) -> list[Row]:
        model = self.model
        rules: list[Row] = []
        for joint in np.flatnonzero(model.jnt_limited):
            dof, response = model.jnt_dofadr[joint], self._response(model.jnt_solref[joint], model.jnt_solimp[joint])
            for sign, end in zip((1, -1), model.jnt_range[joint], strict=True):
                limit = self._add_constraint(
                    {dof: {"jacobian": sign * _NORMAL}}, model.dof_invweight0[dof], response | {"has_edge": _ONE_EDGE}
                )
                own = {"first": model.jnt_qposadr[joint], "factor": sign, "constant": -sign * end}
                rules.append(own | {"constraint": limit, "is_limit": True})
        for index in np.flatnonzero(model.eq_active0):
            joints, (offset, ratio) = [model.eq_obj1id[index], model.eq_obj2id[index]], model.eq_data[index, :2]
            dofs, coordinates = model.jnt_dofadr[joints], model.jnt_qposadr[joints]
            columns: dict[int, Row] = {dofs[0]: {"jacobian": _SLIDING}, dofs[1]: {"jacobian": -ratio * _SLIDING}}
            response = self._response(model.eq_solref[index], model.eq_solimp[index])
            rules.append({
                "first": coordinates[0], "second": coordinates[1], "factor": 1, "other_factor": -ratio,
                "constant": model.qpos0[coordinates] @ (-1, ratio) - offset,
                "constraint": self._add_constraint(columns, model.dof_invweight0[dofs].sum(), response),
            })  # fmt: skip
        return rules

    def _sensor(self, index: int) -> Row:
        model, data = self.model, self.data
        kind, thing, size = mjtSensor(model.sensor_type[index]), model.sensor_objid[index], model.sensor_dim[index]
        if kind in _JOINT_SENSORS:
            addresses = model.jnt_qposadr if _JOINT_SENSORS[kind] == tables.JOINT_POSITION else model.jnt_dofadr
            return {"kind": _JOINT_SENSORS[kind], "at": addresses[thing], "size": size}
        link = self.link_of[model.site_bodyid[thing]]
        return {
            "kind": _SITE_SENSORS[kind], "at": model.site_bodyid[thing], "size": size, "link": link,
            "offset": data.site_xpos[thing] - self.origins[link], "frame": data.site_xmat[thing].reshape(3, 3).T,
            "radius": model.site_size[thing, 0],
        }  # fmt: skip
