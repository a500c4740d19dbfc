"""Servo gains that suit a robot's size and weight, and each joint's motor and load."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.actuators.overrides import overrides
from gnnpolicy.robots.actuators.rotors import joint_armature, joint_damping
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.graph import Node

_ARM_FREQUENCY = 15.0  # rad/s, of an arm's servo with its whole load stretched out
_ARM_SAG = 0.1  # rad, under that load's weight
_SLIDE_SAG = 0.01  # m, of a slide under its load's weight
_SPARE_ACCELERATION = 20  # rad/s², which an arm has left when it holds twice its load
_LIMB_SAG = 0.64  # rad, of a limb that carries the whole robot
# A leg's kp in mgL, and its kd / kp in T = sqrt(L/g).
_QUADRUPED_STIFFNESS = 1.3
_QUADRUPED_LAG = 0.14
_BIPED_STIFFNESS = 1.2
_BIPED_LAG = 0.1
_SWING_FREQUENCY = 4  # rad/T, the least natural frequency of a leg's servo
_MAX_DAMPING_LAG = 0.3  # T, the most by which a joint's own damping may delay its servo
_DAMPING_RATIO = 0.7
_MAX_WHEEL_PACES = 4  # a wheel's top speed over the ground, in `Body.pace`
_ROLLING_LAG = 0.4  # T, in which the wheels of its legs bring a robot up to their speed
# The errors, in radians, at which a servo asks for all of its motor's torque.
_MIN_FULL_TORQUE_ERROR = 0.1  # with less, noise and backlash would throw it from limit to limit
_MAX_FULL_TORQUE_ERROR = 0.5  # for a joint that does not carry the robot
MIN_SERVO_SHARE = 0.1
"""The share of the wanted damping that stays in a servo, however damped its joint is."""


@dataclass(frozen=True)
class Need:
    """What a joint must do. For a slide, read N, N/m and kg."""

    torque: float
    """In N m."""
    stiffness: float
    """In N m/rad."""
    inertia: float
    """Of what it moves, in kg m²."""


def servo_gains(
    body: Body, torques: np.ndarray, explicit: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """Return kp and kd for a servo on each joint, as two `[njnt]`. The model is not changed.

    kd leaves out the damping that the joint already has. `body.servo.kp` and `.kd` override. A
    leg's wheel is given a speed, so its kp is 0.

    Args:
        body: the robot.
        torques: each joint's highest torque, `[njnt]`, or 0 if it has no motor.
        explicit: whether the caller computes the torques, once a physics step. The gains of light
            joints are then lowered until that is stable.
    """
    model = body.model
    inertia = joint_inertias(body)
    damping = joint_damping(model)
    given = overrides(body)
    if body.legs:
        kp, kd = _walking_gains(body, inertia, torques, given.kp)
    else:
        kp, kd = _critical_gains(body, inertia, given.kp)
    kd = np.where(given.kd, given.kd, np.maximum(kd - damping, MIN_SERVO_SHARE * kd))
    for joint, radius in body.wheel_radii.items():
        kp[joint] = 0.0
        kd[joint] = given.kd[joint] or _wheel_gain(body, radius)
    if explicit:
        # This kd stops a joint in one step, and a higher one would reverse it. The joint's own
        # damping adds to it, since MuJoCo integrates that implicitly.
        timestep = model.opt.timestep
        deadbeat_kd = inertia / timestep + damping
        kp = np.minimum(kp, 0.5 * deadbeat_kd / timestep)
        kd = np.minimum(kd, 0.7 * deadbeat_kd)
    return kp, kd


def useful_wheel_speed(body: Body, radius: float) -> float:
    """Return the highest speed that a wheel is ever asked for, in rad/s."""
    return _MAX_WHEEL_PACES * body.pace / radius


def _wheel_gain(body: Body, radius: float) -> float:
    """Return a wheel's torque for each rad/s that it lacks, from the inertia of its load."""
    inertia = body.mass / len(body.legs) * radius**2
    return float(inertia / (_ROLLING_LAG * np.sqrt(body.leg_length / GRAVITY)))


def leg_stiffness_and_lag(legs: int) -> tuple[float, float]:
    """Return the usual kp, in mgL, and kd / kp, in sqrt(L/g), of a robot with so many legs."""
    if legs == 2:
        return _BIPED_STIFFNESS, _BIPED_LAG
    return _QUADRUPED_STIFFNESS * 4 / legs, _QUADRUPED_LAG


def suited_stiffness(body: Body, usual_kp: np.ndarray, torques: np.ndarray) -> np.ndarray:
    """Lower the kp that would carry a legged robot to what suits each hinge. All are `[njnt]`.

    No servo is much stiffer than its motor is strong. One that does not carry the robot is only
    as stiff as its own load needs, or as makes use of its motor.
    """
    kp = usual_kp.copy()
    carrying = _carrying_joints(body)
    for node, load in zip(body.nodes, _loads(body), strict=True):
        if node.type != "hinge" or not torques[node.joint]:
            continue
        torque = torques[node.joint]
        ratio = body.motor_ratios[node.joint]
        kp[node.joint] = min(kp[node.joint], torque * ratio / _MIN_FULL_TORQUE_ERROR)
        if node.joint not in carrying:
            needed_kp = max(_need_to_reach(node, *load).stiffness, torque / _MAX_FULL_TORQUE_ERROR)
            kp[node.joint] = min(kp[node.joint], needed_kp)
    return kp


def _carrying_joints(body: Body) -> set[int]:
    """Return the joints from the root to the legs' ends, and those that are coupled to them."""
    hips = {leg.chain[0] for leg in body.legs}
    carrying = set()
    for index in range(len(body.nodes)):
        chain = {body.nodes[link].joint for link in body.chain_to(index)}
        if chain & hips:
            carrying |= chain
    for linkage in body.linkages:
        if carrying.intersection(linkage.passive):
            carrying.update(linkage.motors)
    couplings = [edge for edge in body.edges if edge.type == "coupling"]
    pairs = [(body.nodes[edge.source].joint, body.nodes[edge.target].joint) for edge in couplings]
    return carrying | {joint for joint, other in pairs if other in carrying}


def _walking_gains(
    body: Body, inertia: np.ndarray, torques: np.ndarray, given_kp: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return kp and the whole damping for a legged robot. All arrays are `[njnt]`.

    With L the standing leg length and T = sqrt(L/g), kp is a multiple of mgL, or less if that
    suits the joint. It is always enough to swing the joint at 4/T, and to overcome its damping.
    """
    model = body.model
    length = body.leg_length
    time_unit = np.sqrt(length / GRAVITY)
    stiffness, lag = leg_stiffness_and_lag(len(body.legs))
    lever = np.where(model.jnt_type == mjtJoint.mjJNT_SLIDE.value, 1 / length, length)
    for linked in (linked for leg in body.legs for linked in leg.linkages):
        for bone, motor in linked.motor_of.items():  # the bone is to be as stiff as a driven one
            lever[motor] = lever[bone] * body.motor_ratios[motor] ** 2
    carrying_kp = stiffness * body.mass * GRAVITY * lever
    swinging_kp = inertia * (_SWING_FREQUENCY / time_unit) ** 2
    usual_kp = np.maximum(carrying_kp, swinging_kp)
    kp = np.maximum(suited_stiffness(body, carrying_kp, torques), swinging_kp)
    kp = np.maximum(kp, joint_damping(model) / (_MAX_DAMPING_LAG * time_unit))
    kp = np.where(given_kp, given_kp, kp)

    rotor_kd = 2 * _DAMPING_RATIO * np.sqrt(kp * joint_armature(model))
    kd = np.maximum(lag * time_unit * kp, rotor_kd)
    # An arm on a softened servo would swing, so it keeps as much of the usual kd as stops that.
    is_softened_arm = (kp < usual_kp) & (given_kp == 0)
    is_softened_arm[list(_carrying_joints(body))] = False
    limb_kd = 2 * _DAMPING_RATIO * np.sqrt(kp * model.dof_M0[model.jnt_dofadr])
    limb_kd = np.minimum(limb_kd, lag * time_unit * usual_kp)
    return kp, np.where(is_softened_arm, np.maximum(kd, limb_kd), kd)


def _critical_gains(
    body: Body, inertia: np.ndarray, given_kp: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the kp that each joint needs, and its critical damping. All arrays are `[njnt]`."""
    kp = np.zeros(body.model.njnt)
    kd = np.zeros(body.model.njnt)
    for joint, need in joint_needs(body).items():
        kp[joint] = given_kp[joint] or need.stiffness
        kd[joint] = 2 * np.sqrt(kp[joint] * max(need.inertia, inertia[joint]))
    return kp, kd


def joint_inertias(body: Body) -> np.ndarray:
    """Return the inertia that each joint feels at home when all the others are free, `[njnt]`."""
    model = body.model
    data = mujoco.MjData(model)
    data.qpos[:] = body.home.data.qpos
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_makeM, mujoco.mj_factorM):
        stage(model, data)
    inverse_mass_matrix = np.zeros((model.nv, model.nv))
    mujoco.mj_solveM(model, data, inverse_mass_matrix, np.eye(model.nv))
    return 1 / inverse_mass_matrix.diagonal()[model.jnt_dofadr]


def joint_needs(body: Body) -> dict[int, Need]:
    """Return what each of the robot's own joints must be able to do."""
    loads = _loads(body)
    return {
        node.joint: _need_to_stand(body, node) if body.stands else _need_to_reach(node, *load)
        for node, load in zip(body.nodes, loads, strict=True)
        if node.type in ("hinge", "slide", "ball")
    }


def _loads(body: Body) -> np.ndarray:
    """Return what each node carries when its limb is stretched out straight, `[nodes, 3]`.

    With r the distance from its joint, the columns are the mass Σm, the moment Σmr and the
    inertia Σmr².
    """
    loads = np.zeros((len(body.nodes), 3))
    for index in reversed(range(1, len(body.nodes))):
        node = body.nodes[index]
        lever = np.linalg.norm(node.com - node.anchor)
        link_inertia = body.model.body_inertia[node.body].max()
        loads[index] += [node.mass, node.mass * lever, node.mass * lever**2 + link_inertia]
        if node.parent > 0:
            # Seen from the parent's joint, every r is longer by the distance between the joints.
            mass, moment, inertia = loads[index]
            distance = np.linalg.norm(node.anchor - body.nodes[node.parent].anchor)
            parent_moment = moment + mass * distance
            parent_inertia = inertia + distance * (2 * moment + mass * distance)
            loads[node.parent] += [mass, parent_moment, parent_inertia]
    return loads


def _need_to_reach(node: Node, mass: float, moment: float, inertia: float) -> Need:
    """Return the need of a joint that carries only its own limb, given its row of `_loads`."""
    if node.type == "slide":
        return Need(torque=4 * mass * GRAVITY, stiffness=mass * GRAVITY / _SLIDE_SAG, inertia=mass)
    return Need(
        torque=2 * moment * GRAVITY + _SPARE_ACCELERATION * inertia,
        stiffness=max(inertia * _ARM_FREQUENCY**2, moment * GRAVITY / _ARM_SAG),
        inertia=inertia,
    )


def _need_to_stand(body: Body, node: Node) -> Need:
    """Return the need of a joint of a robot on a floor, any limb of which may have to carry it."""
    weight = body.mass * GRAVITY
    # A low robot, such as a lizard, has levers that are longer than it is high.
    lever = max(body.height, min(0.5 * body.size, 2 * body.height))
    inertia = body.model.dof_M0[body.model.jnt_dofadr[node.joint]]
    if node.type == "slide":
        return Need(torque=2 * weight, stiffness=5 * weight / lever, inertia=inertia)
    return Need(torque=0.75 * weight * lever, stiffness=weight * lever / _LIMB_SAG, inertia=inertia)
