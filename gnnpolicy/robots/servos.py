"""URDF has no actuators. Add servos, sized from the file's limits and the robot's inertia."""

from collections.abc import Container
from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import ServoConfig
from gnnpolicy.errors import listed
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.graph import Node
from gnnpolicy.robots.wheels import find_wheels

_ARM_FREQUENCY = 15.0  # rad/s, of an arm's servo with its whole load stretched out
_ARM_SAG = 0.1  # rad, under that load's weight


@dataclass(frozen=True)
class _Need:
    """What a joint must do. For a slide, read forces and metres."""

    torque: float
    stiffness: float
    inertia: float


def add_servos(
    spec: mujoco.MjSpec, body: Body, speeds: dict[str, float], config: ServoConfig, notes: list[str]
) -> None:
    """Add actuators to `spec`, of which `body` is the analysis so far."""
    model = body.model
    is_mimic = model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value
    mimics = set(model.eq_obj1id[is_mimic].tolist())
    loads = _loads(body)
    wheels, casters = find_wheels(model, body.home.data) if body.robot.mobile else ({}, set())
    unrated: list[str] = []
    weak: list[str] = []
    strong: list[str] = []
    driven, odd = [], []
    for index, node in enumerate(body.nodes):
        if node.type not in ("hinge", "slide", "ball"):
            continue
        joint, need = spec.joint(node.name), _need(body, node, *loads[index])
        stiffness = config.kp or need.stiffness
        # Without this much rotor inertia, so stiff a servo would be unstable.
        joint.armature = max(joint.armature, stiffness * (2 * model.opt.timestep) ** 2)
        if node.joint in casters:
            joint.armature = 0.0
        if node.joint in mimics or node.joint in casters:
            joint.actfrcrange = [0, 0]
            continue
        rated = float(joint.actfrcrange[1])
        torque = config.torque or rated or need.torque
        speed = config.speed or max(speeds.get(node.name, 0.0), 0.0)
        joint.actfrcrange, joint.actfrclimited = [-torque, torque], True
        if not config.torque and not 0.15 * need.torque <= rated <= 20 * need.torque:
            (unrated if not rated else weak if rated < need.torque else strong).append(node.name)
        if not config.speed and node.type != "slide" and (0 < speed < 0.6 or speed >= 100):
            odd.append(node.name)
        driven.append(node.name)
        if node.joint in wheels:
            top = config.speed or min(speed or np.inf, 4 * body.pace / wheels[node.joint])
            gain = 4 * min(torque, need.torque) / top
            joint.armature = max(joint.armature, gain * model.opt.timestep)
            _add(spec, node.name, 0, [-top, top]).set_to_velocity(kv=gain)
        else:
            _add_position_servo(spec, joint, stiffness, need.inertia, torque, speed)

    def among(joints: Container[int]) -> list[str]:
        return [node.name for node in body.nodes if node.joint in joints]

    placeholder = "look like placeholders; set --body.servo"
    for names, text in (
        (driven, "URDF has no actuators, so servos are added to"),
        (among(wheels), "These are wheels, whose speed is controlled"),
        (among(casters), "These are casters, which roll freely"),
        (among(mimics), "These mimic another joint, and get no servo"),
        (unrated, "No effort limit is given, so one is estimated for"),
        # A neck or a wrist may well be far weaker or stronger than it needs to be, but not all.
        (weak * (2 * len(weak) > len(driven)), f"Efforts too low to move it {placeholder}.torque"),
        (strong * (len(strong) == len(driven)), f"Very high efforts {placeholder}.torque"),
        (odd, f"Velocity limits {placeholder}.speed"),
    ):
        if names:
            notes.append(f"{text}: {listed(names)}.")


def _add(spec: mujoco.MjSpec, joint: str, axis: int, ends: list[float]) -> mujoco.MjsActuator:
    return spec.add_actuator(
        name=f"{joint}/{axis}" if axis else joint,
        target=joint,
        trntype=mujoco.mjtTrn.mjTRN_JOINT,
        gear=np.eye(6)[axis],
        ctrlrange=ends,
    )


def _add_position_servo(
    spec: mujoco.MjSpec,
    joint: mujoco.MjsJoint,
    stiffness: float,
    inertia: float,
    torque: float,
    speed: float,
) -> None:
    is_ball = joint.type == mjtJoint.mjJNT_BALL
    if speed:
        # Like a motor's back-EMF, this damping uses up the servo's whole torque at its top speed.
        joint.damping[0] = max(joint.damping[0], min(torque, stiffness) / speed)
    if is_ball:
        joint.actfrcrange, joint.actfrclimited = [0, 0], False
    critical = 2 * np.sqrt(stiffness * (inertia + joint.armature))
    ends = list(joint.range) if joint.range[0] < joint.range[1] else [-np.pi, np.pi]
    for axis in range(3 if is_ball else 1):
        servo = _add(spec, joint.name, axis, [-1.5, 1.5] if is_ball else ends)
        servo.set_to_position(kp=stiffness, kv=max(critical - joint.damping[0], 0.0))
        if is_ball:
            servo.forcerange = [-torque, torque]


def _loads(body: Body) -> np.ndarray:
    """Return, `[nodes, 3]`, the mass, moment and inertia that each carries when stretched out."""
    loads = np.zeros((len(body.nodes), 3))
    for index in reversed(range(1, len(body.nodes))):
        node = body.nodes[index]
        arm = np.linalg.norm(node.com - node.anchor)
        own = body.model.body_inertia[node.body].max()
        loads[index] += node.mass, node.mass * arm, node.mass * arm**2 + own
        if node.parent > 0:
            mass, moment, inertia = loads[index]
            arm = np.linalg.norm(node.anchor - body.nodes[node.parent].anchor)
            loads[node.parent] += (
                mass,
                moment + mass * arm,
                inertia + arm * (2 * moment + mass * arm),
            )
    return loads


def _need(body: Body, node: Node, mass: float, moment: float, inertia: float) -> _Need:
    if body.stands:
        # Any limb may have to carry the robot. A low one, such as a lizard, has long levers.
        weight, lever = body.mass * GRAVITY, max(body.height, min(0.5 * body.size, 2 * body.height))
        own = body.model.dof_M0[body.model.jnt_dofadr[node.joint]]
        if node.type == "slide":
            return _Need(2 * weight, 5 * weight / lever, own)
        return _Need(0.75 * weight * lever, weight * lever / 0.64, own)
    if node.type == "slide":
        return _Need(4 * mass * GRAVITY, mass * GRAVITY / 0.01, mass)
    stiffness = max(inertia * _ARM_FREQUENCY**2, moment * GRAVITY / _ARM_SAG)
    return _Need(2 * moment * GRAVITY + 20 * inertia, stiffness, inertia)
