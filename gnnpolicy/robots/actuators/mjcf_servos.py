"""Apply `body.servo` to an MJCF: put servos over its torque motors, and retune its own."""

from collections import Counter

import mujoco
import numpy as np
from mujoco import mjtDyn, mjtIntegrator, mjtJoint

from gnnpolicy.config.body import AS_IN_FILE
from gnnpolicy.errors import listed
from gnnpolicy.robots.actuators.gains import joint_inertias, joint_needs, servo_gains
from gnnpolicy.robots.actuators.rotors import move_to_joints, spell_out_spring
from gnnpolicy.robots.actuators.speed_limit import (
    TOP_SPEED,
    limit_speed,
    recorded,
    servo_part,
    stated_speeds,
)
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legs.wheels import find_wheels
from gnnpolicy.robots.pose.statics import is_motor, joint_actuators, torque_range
from gnnpolicy.robots.robot import label


def fit_servos(spec: mujoco.MjSpec, body: Body, notes: list[str]) -> bool:
    """Change the actuators of `spec`, of which `body` is the analysis. Return whether any did."""
    model, config = body.model, body.config.servo
    speeds = stated_speeds(model)
    retune = bool(config.kp or config.kd or config.torque or config.speed or speeds)
    if not config.motors and not retune:
        return False
    if body.config.home == AS_IN_FILE and not config.motors:
        notes.append(
            "With body.home = file, an MJCF ignores body.servo.kp, .kd, .torque and .speed, "
            "unless body.servo.motors is set."
        )
        return False
    joints = joint_actuators(model, body.robot)
    rolling = find_wheels(model, body.home.data)[0] if body.stands and not body.legs else {}
    motors = [a for a, joint in joints.items() if is_motor(model, a) and joint not in rolling]
    if motors and not config.motors:
        notes.append(
            "Torque motors ignore body.servo.kp, .kd, .torque and .speed, "
            "unless body.servo.motors is set."
        )
        motors = []
    own = [a.actuator for a in body.actions if a.kind == "position" and a.actuator in joints]
    own = own if retune else []
    if not motors and not own:
        return False

    kp, kd = servo_gains(body)
    needs, inertias = joint_needs(body), joint_inertias(body)
    sharing = Counter(joints[actuator] for actuator in motors + own)
    redamped = {index for index in sharing if config.speed or config.kd or index in speeds}
    move_to_joints(spec, model, redamped | {joints[actuator] for actuator in motors})
    actuators, spec_joints, unrated = spec.actuators, spec.joints, []
    for actuator in motors + own:
        index = joints[actuator]
        servo, joint, share = actuators[actuator], spec_joints[index], 1 / sharing[index]
        torques = np.array(torque_range(model, actuator))
        if config.torque:
            torques = share * config.torque * np.array([-1, 1])
            joint.actfrcrange, joint.actfrclimited = [-config.torque, config.torque], True
        elif actuator in motors and not np.isfinite(torques).all():
            torques = share * needs[index].torque * np.array([-1, 1])
            unrated.append(label(model, "joint", index))
        gear = (
            1.0 if actuator in motors else model.actuator_gear[model.actuator_outadr[actuator], 0]
        )
        if actuator in motors:
            _make_servo(servo, model, index, share * kp[index], share * kd[index])
        else:
            _retune(
                servo, model, actuator, share * config.kp / gear**2, share * config.kd / gear**2
            )
        if np.isfinite(torques).all() and torques[0] < torques[1]:
            servo.forcerange, servo.forcelimited = np.sort(torques / gear), True
        stiffness = -servo.biasprm[1] * gear**2 / share
        if index in redamped:
            spell_out_spring(joint, model, index)
            earlier = recorded(model, index)
            if not earlier and actuator in own:
                _move_damping(servo, joint, servo_part(model, actuator, index), gear, config.kd)
            stall = min(torques[1] / share, stiffness)
            speed = config.speed or speeds.get(index) or (earlier[1] if earlier else 0)
            in_joint = limit_speed(spec, joint, stall, speed, config.kd)
            # The servo's damping stays the same in all.
            servo.biasprm[2] = min(servo.biasprm[2] + share * in_joint / gear**2, 0)
        # A servo at its limit is integrated explicitly, and would chatter on too light a joint.
        step, damping = model.opt.timestep, -servo.biasprm[2] * gear**2 / share
        joint.armature += max(0, max(damping * step, stiffness * (2 * step) ** 2) - inertias[index])

    for index in speeds.keys() & sharing.keys():  # so that a stored copy is not limited twice
        spec.delete(spec.numeric(TOP_SPEED.format(label(model, "joint", index))))
    _retarget_keyframes(spec, model, {actuator: joints[actuator] for actuator in motors})
    if spec.option.integrator in (mjtIntegrator.mjINT_EULER, mjtIntegrator.mjINT_RK4):
        spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST
    if motors:
        names = [label(model, "joint", joints[actuator]) for actuator in motors]
        notes.append(f"Position servos are put over the torque motors of: {listed(names)}.")
    if unrated:
        notes.append(f"No torque limit is given, so one is estimated for: {listed(unrated)}.")
    return True


def _make_servo(
    actuator: mujoco.MjsActuator, model: mujoco.MjModel, joint: int, kp: float, kd: float
) -> None:
    """Turn a motor into a servo whose control is its joint's target."""
    actuator.dyntype, actuator.actdim, actuator.actlimited = mjtDyn.mjDYN_NONE, 0, False
    actuator.gear, actuator.actrange = np.eye(6)[0], [0, 0]
    actuator.set_to_position(kp=kp, kv=kd)
    far = np.pi if model.jnt_type[joint] == mjtJoint.mjJNT_HINGE else 1.0
    endless = model.qpos0[model.jnt_qposadr[joint]] + np.array([-2 * far, 2 * far])
    actuator.ctrlrange = model.jnt_range[joint] if model.jnt_limited[joint] else endless
    actuator.ctrllimited = True


def _retune(
    servo: mujoco.MjsActuator, model: mujoco.MjModel, actuator: int, kp: float, kd: float
) -> None:
    """Give a position servo other gains, where they are not 0. Its control keeps its meaning."""
    bias = model.actuator_biasprm[actuator]  # compiled, so a damping ratio is a damping by now
    factor = kp / -bias[1] if kp else 1.0
    servo.gainprm[0] = factor * model.actuator_gainprm[actuator, 0]
    servo.biasprm[:3] = [*factor * bias[:2], -kd if kd else bias[2]]


def _move_damping(
    servo: mujoco.MjsActuator, joint: mujoco.MjsJoint, part: float, gear: float, kd: float
) -> None:
    """Take a servo's damping out of its joint. It goes to the servo, unless `kd` replaces it."""
    joint.damping[0] = max(joint.damping[0] - part, 0)
    servo.biasprm[2] -= 0 if kd else part / gear**2


def _retarget_keyframes(spec: mujoco.MjSpec, model: mujoco.MjModel, joints: dict[int, int]) -> None:
    """Replace the torques that keyframes give to former motors by their joints' positions."""
    controls = model.actuator_ctrladr[list(joints)]
    addresses = model.jnt_qposadr[list(joints.values())]
    for key in spec.keys:
        if any(key.ctrl):
            ctrl = np.array(key.ctrl)
            ctrl[controls] = np.array(key.qpos if len(key.qpos) else model.qpos0)[addresses]
            key.ctrl = ctrl
        if model.actuator_actnum[list(joints)].any():
            key.act = []
