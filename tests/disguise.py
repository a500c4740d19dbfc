"""Generated robots, written as strangers might write them. The machine itself never changes."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtGeom

from gnnpolicy.robots.generators import linked
from gnnpolicy.robots.generators.realistic import FAMILY_PLANS, PLANS, robot

CHOICES = {
    "scale": (0.25, 0.5, 1.0, 2.0, 3.0),
    "motors": (False, True),  # torque motors in place of the servos
    "keyframe": (False,),
    "collide": ("feet", "all"),  # which parts can touch the floor
    "floor": (True, False),
    "zero": ("straight", "flat", "folded", "standing"),  # a biped is never flat, but straight
    "reverse": (False, True),  # half the joints turn the other way
    "reorder": (False, True),  # siblings and actuators
    "rotate": (False, True),  # the frame of every body but the trunk
    "up": ("+z", "+y"),
    "sideways": (False, True),  # it faces +y, or with y up +z, and not +x
}
PLAIN = {name: values[0] for name, values in CHOICES.items()} | {"scale": 1.0}
"""The choices that hide nothing but the keyframe. `PLAIN | {"up": "+y"}` is a single disguise."""
AXES = dict(zip(("+x", "+y", "+z"), np.eye(3), strict=True))
JOINT = mujoco.mjtTrn.mjTRN_JOINT


@dataclass(frozen=True)
class Disguise:
    spec: mujoco.MjSpec
    choices: dict
    legs: list[tuple[list[str], str]]
    """The joints of each leg's bones from the trunk down, and its foot's body."""
    up: str
    forward: str
    """Both as the file's axes, with its root as written."""
    height: float
    """The trunk's, in the generator's stance."""
    signs: dict[str, int]
    zeros: dict[str, float]
    home: dict[str, float]
    """The generator's stance, in this file's angles."""

    def undisguised(self, angles):
        """Return {joint: angle} as the generator counts it, which is the same in any disguise."""
        return {name: self.signs[name] * angle + self.zeros[name] for name, angle in angles.items()}


def disguised(number, seed, family="robot", backward=False, centred=False, **chosen):
    """Return robot `number` of a family in disguise. The `CHOICES` that are not given are drawn.

    Its floor has no slope. The legs of a `rough` plan still differ in length by up to 3%.
    A `backward` one faces a negative axis. With `centred`, its soles are moved under its ankles.
    A `linked` one is drawn as it stands, since its rods are closed only there.
    """
    assert chosen.keys() <= CHOICES.keys(), f"Choose among {list(CHOICES)}."
    rng = np.random.default_rng([number, seed])
    choices = {name: values[rng.integers(len(values))] for name, values in CHOICES.items()} | chosen
    up = choices["up"]
    forward = {"+z": "+y", "+y": "+z"}[up] if choices["sideways"] else "+x"
    ahead = -AXES[forward] if backward else AXES[forward]
    forward = forward.replace("+", "-") if backward else forward
    # From the generator's axes to the file's.
    turn = np.column_stack([ahead, np.cross(AXES[up], ahead), AXES[up]])

    if family == "linked":
        source, plan = linked.robot(number), PLANS[linked.plain_number(number) % len(PLANS)]
        choices["zero"] = "standing"
    else:
        plans = FAMILY_PLANS[family]
        source, plan = robot(number, family), plans[number % len(plans)]
    for geom in source.geoms if centred else ():
        if geom.name.endswith("_foot") and geom.type == mjtGeom.mjGEOM_BOX:
            geom.pos[0] = 0
    model = source.compile()
    names = [model.joint(joint).name for joint in range(1, model.njnt)]
    signs = {name: -1 if choices["reverse"] and rng.random() < 0.5 else 1 for name in names}
    zeros = dict(zip(names, _zero_pose(model, plan, choices["zero"]).tolist(), strict=True))
    home = {name: float(signs[name] * (model.joint(name).qpos0[0] - zeros[name])) for name in names}

    writer = _Writer(model, rng, choices, turn, signs, zeros)
    spec, height = writer.spec, float(model.qpos0[2] * choices["scale"])
    writer.add_body(spec.worldbody, model.body("trunk").id, np.zeros(3), np.eye(3))
    driven = {
        model.joint(joint).name: index for index, joint in enumerate(model.actuator_trnid[:, 0])
    }
    for name in writer.ordered([name for name in names if name in driven]):
        writer.add_actuator(name, model.actuator(driven[name]))
    writer.add_rods()
    if choices["floor"]:
        spec.worldbody.add_geom(name="floor", type=mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
    if choices["keyframe"]:
        angles = [home[name] for name in writer.joint_order]
        spec.add_key(name="home", qpos=[0, 0, height, *_quat(turn.T), *angles])
    chains = [[f"leg{leg}_{joint}" for joint in range(plan.joints)] for leg in range(plan.legs)]
    feet = [model.body(model.geom(f"leg{leg}_foot").bodyid[0]).name for leg in range(plan.legs)]
    legs = list(zip(chains, feet, strict=True))
    return Disguise(spec, choices, legs, up, forward, height, signs, zeros, home)


def _zero_pose(model, plan, kind):
    """Return the generator's angles at which the file's are 0. They may be beyond the limits."""
    home = model.qpos0[7:]
    if kind == "standing":
        return home
    if kind == "folded":
        return np.clip((2.2 if plan.legs == 2 else 1.5) * home, *model.jnt_range[1:].T)
    angles = np.zeros_like(home)
    if kind == "flat" and plan.legs > 2:
        joints = plan.joints + plan.wheels
        for first in range(0, plan.legs * joints, joints):
            thigh = first + np.flatnonzero(home[first:])[0]
            angles[thigh] = np.copysign(np.pi / 2, home[thigh])
    return angles


def _quat(rotation):
    quat = np.zeros(4)
    mujoco.mju_mat2Quat(quat, np.ravel(rotation))
    return quat


class _Writer:
    """Writes a model again from where its parts are in the world, at the file's zero pose."""

    def __init__(self, model, rng, choices, turn, signs, zeros):
        self.model, self.rng, self.choices = model, rng, choices
        self.signs, self.zeros, self.joint_order = signs, zeros, []
        self.data = mujoco.MjData(model)
        self.data.qpos[3:] = [*_quat(turn), *zeros.values()]
        mujoco.mj_kinematics(model, self.data)
        self.trunk_frame = turn.T
        # At equal density and gravity, the robot is the same one in slower or faster motion.
        self.length = choices["scale"]
        self.mass, self.torque, self.time = self.length**3, self.length**4, self.length**0.5
        self.spec = mujoco.MjSpec()
        self.spec.modelname, self.spec.compiler.degree = "stranger", False
        self.spec.option.integrator = model.opt.integrator
        self.spec.option.timestep = model.opt.timestep * self.time

    def ordered(self, items):
        return self.rng.permutation(items).tolist() if self.choices["reorder"] else list(items)

    def add_body(self, parent, index, parent_place, parent_frame):
        model, data = self.model, self.data
        root = model.body_parentid[index] == 0
        place, frame = data.xpos[index], data.xmat[index].reshape(3, 3) @ self.trunk_frame
        if self.choices["rotate"] and not root:
            quat, frame = self.rng.normal(size=4), np.zeros((3, 3))
            mujoco.mju_quat2Mat(frame.ravel(), quat / np.linalg.norm(quat))
        body = parent.add_body(name=model.body(index).name, quat=_quat(parent_frame.T @ frame))
        body.pos = parent_frame.T @ (place - parent_place) * self.length
        body.explicitinertial, body.mass = True, model.body_mass[index] * self.mass
        body.ipos = frame.T @ (data.xipos[index] - place) * self.length
        body.iquat = _quat(frame.T @ data.ximat[index].reshape(3, 3))
        body.inertia = model.body_inertia[index] * self.mass * self.length**2
        if root:
            body.add_freejoint(name="root")
        else:
            self._add_joint(body, model.joint(model.body_jntadr[index]), frame)
        for geom in np.flatnonzero(model.geom_bodyid == index):
            self._add_geom(body, model.geom(geom), place, frame)
        for site in np.flatnonzero(model.site_bodyid == index):
            offset = frame.T @ (data.site_xpos[site] - place) * self.length
            body.add_site(name=model.site(site).name, pos=offset)
        for child in self.ordered(np.flatnonzero(model.body_parentid == index)):
            self.add_body(body, child, place, frame)

    def _add_joint(self, body, old, frame):
        sign, joint = self.signs[old.name], body.add_joint(name=old.name)
        joint.axis = sign * frame.T @ self.data.xaxis[old.id]
        if old.limited[0]:
            joint.range = np.sort(sign * (old.range - self.zeros[old.name]))
        joint.armature = old.armature[0] * self.mass * self.length**2
        joint.damping[0] = old.damping[0] * self.torque * self.time
        joint.frictionloss = old.frictionloss[0] * self.torque
        self.joint_order.append(old.name)

    def _add_geom(self, body, old, place, frame):
        geom = body.add_geom(name=old.name, type=mjtGeom(old.type[0]), rgba=old.rgba)
        geom.size = old.size * self.length
        geom.pos = frame.T @ (self.data.geom_xpos[old.id] - place) * self.length
        geom.quat = _quat(frame.T @ self.data.geom_xmat[old.id].reshape(3, 3))
        geom.contype, geom.conaffinity = int(old.contype[0] or self.choices["collide"] == "all"), 0
        geom.priority, geom.friction = 1, old.friction
        geom.solref, geom.solimp = old.solref * [self.time, 1], old.solimp
        geom.solimp[2] *= self.length

    def add_rods(self):
        for index in range(self.model.neq):
            old = self.model.equality(index)
            tendon = self.spec.add_tendon(name=old.name)
            tendon.wrap_site(f"{old.name}_top")
            tendon.wrap_site(f"{old.name}_bottom")
            rod = self.spec.add_equality(type=mujoco.mjtEq.mjEQ_TENDON, name1=old.name)
            rod.objtype, rod.data[:5] = mujoco.mjtObj.mjOBJ_TENDON, 0
            rod.solref, rod.solimp = old.solref * [self.time, 1], old.solimp

    def add_actuator(self, name, old):
        actuator = self.spec.add_actuator(name=name, target=name, trntype=JOINT)
        if self.choices["motors"]:
            actuator.gear[0], actuator.ctrlrange = old.forcerange[1] * self.torque, [-1, 1]
        else:
            kp, kd = -old.biasprm[1:3] * self.torque
            if kp:
                actuator.set_to_position(kp=kp, kv=kd * self.time)
            else:
                actuator.set_to_velocity(kv=kd * self.time)
            actuator.forcerange = old.forcerange * self.torque
