"""Servo gains that suit a robot's size and weight."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.actuators.rotors import joint_armature, joint_damping
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.graph import Node

_ARM_FREQUENCY = 15.0  # rad/s, of an arm's servo with its whole load stretched out
_ARM_SAG = 0.1  # rad, under that load's weight
# Stiffness in mgL, for four legs or for two, and damping over stiffness in sqrt(L/g).
_MANY_LEGS, _TWO_LEGS = (1.3, 0.14), (1.2, 0.1)


@dataclass(frozen=True)
class Need:
    """What a joint must do. For a slide, read forces and metres."""

    torque: float
    stiffness: float
    inertia: float


def servo_gains(body: Body, explicit: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return kp and kd for a servo on each joint, as two `[njnt]`. The model is not changed.

    With L the standing leg length and T = sqrt(L/g), kp is a multiple of mgL, or enough to swing
    the joint at 4/T and to overcome its damping. kd leaves out the damping that the joint already
    has. `body.servo.kp` and `.kd` override.

    Args:
        body: the robot.
        explicit: whether the caller computes the torques, once a physics step. The gains of light
            joints are then lowered until that is stable.
    """
    model, config = body.model, body.config.servo
    inertia = joint_inertias(body)
    damping = joint_damping(model)
    if body.legs:
        length, count = body.leg_length, len(body.legs)
        time = np.sqrt(length / GRAVITY)
        stiffness, lag = _TWO_LEGS if count == 2 else (_MANY_LEGS[0] * 4 / count, _MANY_LEGS[1])
        lever = np.where(model.jnt_type == mjtJoint.mjJNT_SLIDE.value, 1 / length, length)
        kp = np.maximum(stiffness * body.mass * GRAVITY * lever, inertia * (4 / time) ** 2)
        kp = np.maximum(kp, damping / (0.3 * time))
        kp = np.full(model.njnt, config.kp) if config.kp else kp
        kd = np.maximum(lag * time * kp, 1.4 * np.sqrt(kp * joint_armature(model)))
    else:
        kp, kd = np.zeros((2, model.njnt))
        for joint, need in joint_needs(body).items():
            kp[joint] = config.kp or need.stiffness
            kd[joint] = 2 * np.sqrt(kp[joint] * max(need.inertia, inertia[joint]))
    kd = np.full(model.njnt, config.kd) if config.kd else np.maximum(kd - damping, 0.1 * kd)
    if explicit:
        step = model.opt.timestep
        most = inertia / step + damping  # MuJoCo integrates a joint's own damping implicitly
        kp, kd = np.minimum(kp, 0.5 * most / step), np.minimum(kd, 0.7 * most)
    return kp, kd


def joint_inertias(body: Body) -> np.ndarray:
    """Return the inertia that each joint feels at home when all the others are free, `[njnt]`."""
    model, data = body.model, mujoco.MjData(body.model)
    data.qpos[:] = body.home.data.qpos
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_makeM, mujoco.mj_factorM):
        stage(model, data)
    inverse = np.zeros((model.nv, model.nv))
    mujoco.mj_solveM(model, data, inverse, np.eye(model.nv))
    return 1 / inverse.diagonal()[model.jnt_dofadr]


def joint_needs(body: Body) -> dict[int, Need]:
    """Return what each of the robot's own joints must be able to do."""
    loads = _loads(body)
    return {
        node.joint: _need(body, node, *load)
        for node, load in zip(body.nodes, loads, strict=True)
        if node.type in ("hinge", "slide", "ball")
    }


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


def _need(body: Body, node: Node, mass: float, moment: float, inertia: float) -> Need:
    if body.stands:
        # Any limb may have to carry the robot. A low one, such as a lizard, has long levers.
        weight, lever = body.mass * GRAVITY, max(body.height, min(0.5 * body.size, 2 * body.height))
        own = body.model.dof_M0[body.model.jnt_dofadr[node.joint]]
        if node.type == "slide":
            return Need(2 * weight, 5 * weight / lever, own)
        return Need(0.75 * weight * lever, weight * lever / 0.64, own)
    if node.type == "slide":
        return Need(4 * mass * GRAVITY, mass * GRAVITY / 0.01, mass)
    stiffness = max(inertia * _ARM_FREQUENCY**2, moment * GRAVITY / _ARM_SAG)
    return Need(2 * moment * GRAVITY + 20 * inertia, stiffness, inertia)
