"""From a MuJoCo model of a robot on a floor to the kernels' tables."""

from itertools import combinations

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint, mjtSensor

from saferl.envs.rigid import tables
from saferl.envs.rigid.constraints import IMPEDANCE_WIDTH, LEAST_IMPEDANCE, MOST_IMPEDANCE
from saferl.envs.rigid.tables import Mechanism
from saferl.functional.lanes import make_table

Row = dict[str, object]

_FLOOR = 0  # the geom
_TIME_CONSTANT = 0.02
_EDGES, _CONTACT_SIZE = 10, 6
_ROW_TYPES = (  # in the order of a `Mechanism`
    tables.SETUP, tables.LINK, tables.COORDINATE, tables.DOF, tables.ENTRY, tables.ACTUATOR, tables.GEOM, tables.PAIR,
    tables.RULE, tables.CONSTRAINT, tables.COLUMN, tables.SENSOR,
)  # fmt: skip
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
    """Whether the model keeps to hinges and balls on a free root, motors and servos, and MuJoCo's default softness."""
    option, is_hinge = model.opt, model.jnt_type == mjtJoint.mjJNT_HINGE
    on_site = np.isin(model.sensor_type, list(_SITE_SENSORS)) & (model.sensor_objtype == mujoco.mjtObj.mjOBJ_SITE)
    touching = model.sensor_objid[model.sensor_type == mjtSensor.mjSENS_TOUCH]
    impedance = (LEAST_IMPEDANCE, MOST_IMPEDANCE, IMPEDANCE_WIDTH, 0.5, 2)
    unused = (
        model.ntendon, model.npair, model.nflex, model.nplugin, model.dof_frictionloss, model.jnt_actfrclimited,
        model.jnt_margin, model.geom_margin, model.geom_gap, model.geom_priority, model.sensor_cutoff,
        model.eq_data[:, 2:5], model.jnt_limited[~is_hinge], model.jnt_stiffness[~is_hinge], option.cone,
        option.noslip_iterations, option.enableflags,
    )  # fmt: skip
    required = (
        model.jnt_type[0] == mjtJoint.mjJNT_FREE,
        is_hinge[1:] | (model.jnt_type[1:] == mjtJoint.mjJNT_BALL),
        option.integrator in (mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_RK4),
        option.disableflags == mujoco.mjtDisableBit.mjDSBL_MULTICCD,
        model.actuator_trntype == mujoco.mjtTrn.mjTRN_JOINT,
        (model.eq_type == mujoco.mjtEq.mjEQ_JOINT) & (model.eq_obj2id >= 0),
        (on_site & (model.sensor_refid < 0)) | np.isin(model.sensor_type, list(_JOINT_SENSORS)),
        model.site_type[touching] == mjtGeom.mjGEOM_SPHERE,
        *(softness == (_TIME_CONSTANT, 1) for softness in (model.geom_solref, model.jnt_solref, model.eq_solref)),
        *(shape == impedance for shape in (model.geom_solimp, model.jnt_solimp, model.eq_solimp)),
    )
    return all(map(np.all, required)) and not any(map(np.any, unused)) and is_hinge[model.actuator_trnid[:, 0]].all()


def build_mechanism(model: mujoco.MjModel) -> Mechanism:
    """For a model that `is_supported`, whose geom 0 is the floor and whose only tree is the robot."""
    return Mechanism(*map(make_table, _ROW_TYPES, _Builder(model).rows()))


class _Builder:
    """Measures the robot at its reference pose, with the root at the origin."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model, self.data = model, mujoco.MjData(model)
        self.data.qpos[:7] = 0, 0, 0, 1, 0, 0, 0
        mujoco.mj_kinematics(model, self.data)
        # Link j + 1 belongs to joint j. A body moves with the last joint of the body that it is welded to.
        self.link_of = (model.body_jntadr + model.body_jntnum)[model.body_weldid]
        self.origins = np.vstack([np.zeros(3), self.data.xanchor])
        self.colliding = [
            geom for geom in range(1, model.ngeom) if model.geom_contype[geom] | model.geom_conaffinity[geom]
        ]
        self.constraints: list[Row] = []
        self.columns: list[Row] = []

    def rows(self) -> tuple[list[Row], ...]:
        model = self.model
        geoms, pairs, rules = list(map(self._geom, self.colliding)), self._pairs(), self._rules()
        time_constant = max(_TIME_CONSTANT, 2 * model.opt.timestep)
        setup = {
            "gravity": model.opt.gravity, "magnetic_field": model.opt.magnetic, "timestep": model.opt.timestep,
            "links": model.njnt + 1, "coordinates": model.nq, "dofs": model.nv, "actuators": model.nu,
            "geoms": len(geoms), "pairs": len(pairs), "rules": len(rules), "constraints": len(self.constraints),
            "sensors": model.nsensor, "spring": (MOST_IMPEDANCE * time_constant) ** -2,
            "damper": 2 / (MOST_IMPEDANCE * time_constant), "is_damped": model.dof_damping.any(),
            "is_runge_kutta": model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4,
        }  # fmt: skip
        translation: Row = {"dofs": 3, "quaternion": (1, 0, 0, 0), "rotation": np.eye(3)}
        return (
            [setup], [translation, *map(self._link, range(model.njnt))], [{}] * model.nq,
            list(map(self._dof, range(model.nv))), [{}] * model.nv**2, list(map(self._actuator, range(model.nu))),
            geoms, pairs, rules, self.constraints, self.columns, list(map(self._sensor, range(model.nsensor))),
        )  # fmt: skip

    def _link(self, joint: int) -> Row:
        model, data, is_root = self.model, self.data, joint == 0
        parent = 0 if is_root else model.dof_jntid[model.dof_parentid[model.jnt_dofadr[joint]]] + 1
        bodies = 1 + np.flatnonzero(self.link_of[1:] == joint + 1)
        masses, places = model.body_mass[bodies], data.xipos[bodies] - self.origins[joint + 1]
        centre, tensor = masses @ places / (masses.sum() or 1), np.zeros((3, 3))
        for body, mass, arm in zip(bodies, masses, places - centre, strict=True):
            axes = data.ximat[body].reshape(3, 3)
            tensor += axes * model.body_inertia[body] @ axes.T + mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))
        moments, axes = np.linalg.eigh(tensor)
        return {
            "parent": parent, "offset": self.origins[joint + 1] - self.origins[parent],
            "dof": model.jnt_dofadr[joint] + 3 * is_root, "coordinate": model.jnt_qposadr[joint] + 3 * is_root,
            "dofs": 1 if model.jnt_type[joint] == mjtJoint.mjJNT_HINGE else 3,
            "reference": model.qpos0[model.jnt_qposadr[joint]], "mass": masses.sum(), "centre_of_mass": centre,
            "least_moment": moments[0], "long_axes": (axes * np.sqrt(moments - moments[0])).T[1:],
        }  # fmt: skip

    def _dof(self, dof: int) -> Row:
        model, joint = self.model, self.model.dof_jntid[dof]
        axis = self.data.xmat[model.dof_bodyid[dof]].reshape(3, 3)[:, (dof - model.jnt_dofadr[joint]) % 3]
        return {
            "link": joint + (dof >= 3), "parent": model.dof_parentid[dof], "coordinate": model.jnt_qposadr[joint],
            "axis": self.data.xaxis[joint] if model.jnt_type[joint] == mjtJoint.mjJNT_HINGE else axis,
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
                are_round = np.isin(
                    self.model.geom_type[[first, second]], (mjtGeom.mjGEOM_SPHERE, mjtGeom.mjGEOM_CAPSULE)
                )
                is_solved = are_round.all() and self.model.geom_condim[[first, second]].max() == _CONTACT_SIZE
                contact = self._add_contact(first, second) if is_solved else -1
                pairs.append(
                    {
                        "first": self.colliding.index(first),
                        "second": self.colliding.index(second),
                        "constraint": contact,
                    }
                )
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
        bodies = self.model.geom_bodyid[[first, second]]
        slide, spin, roll = self.model.geom_friction[[first, second]].max(0)
        pushed, pulled = self._ancestors(bodies[1]), self._ancestors(bodies[0])
        softness = 2 * slide**2 * (1 + slide**2) * self.model.body_invweight0[bodies, 0].sum()
        own = {"friction": (1, slide, slide, spin, roll, roll), "body": bodies[1], "other_body": bodies[0]}
        return self._add_constraint(
            {dof: {"sign": 1 if dof in pushed else -1} for dof in pushed ^ pulled}, softness, own
        )

    def _add_constraint(self, columns: dict[int, Row], softness: float, own: Row | None = None) -> int:
        self.constraints.append(
            {"column": len(self.columns), "columns": len(columns), "softness": softness} | (own or {})
        )
        self.columns += [{"dof": dof} | columns[dof] for dof in sorted(columns)]
        return len(self.constraints) - 1

    def _rules(self) -> list[Row]:
        model, (normal, friction, *_) = self.model, np.eye(_CONTACT_SIZE)
        rules: list[Row] = []
        for joint in np.flatnonzero(model.jnt_limited):
            dof = model.jnt_dofadr[joint]
            for sign, end in zip((1, -1), model.jnt_range[joint], strict=True):
                # Without friction all edges are one, and share its stiffness.
                limit = self._add_constraint({dof: {"jacobian": sign * normal}}, _EDGES * model.dof_invweight0[dof])
                own = {"first": model.jnt_qposadr[joint], "factor": sign, "constant": -sign * end}
                rules.append(own | {"constraint": limit, "is_limit": True})
        for index in np.flatnonzero(model.eq_active0):
            joints, (offset, ratio) = [model.eq_obj1id[index], model.eq_obj2id[index]], model.eq_data[index, :2]
            dofs, coordinates = model.jnt_dofadr[joints], model.jnt_qposadr[joints]
            columns: dict[int, Row] = {dofs[0]: {"jacobian": friction}, dofs[1]: {"jacobian": -ratio * friction}}
            rules.append({
                "first": coordinates[0], "second": coordinates[1], "factor": 1, "other_factor": -ratio,
                "constant": model.qpos0[coordinates] @ (-1, ratio) - offset,
                "constraint": self._add_constraint(columns, model.dof_invweight0[dofs].sum()),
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
