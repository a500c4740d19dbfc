"""Apply `body.servo` to an MJCF: put servos over its torque motors, and retune its own."""

from collections import Counter

import mujoco
import numpy as np
from mujoco import mjtDyn, mjtIntegrator, mjtJoint

from gnnpolicy.config.body import AS_IN_FILE
from gnnpolicy.errors import listed
from gnnpolicy.robots.actuators.gains import (
    joint_inertias,
    joint_needs,
    servo_gains,
    useful_wheel_speed,
)
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.overrides import overrides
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
from gnnpolicy.robots.notes import Routine
from gnnpolicy.robots.pose.statics import gear_of, is_motor, joint_actuators, torque_range
from gnnpolicy.robots.robot import label


def fit_servos(spec: mujoco.MjSpec, body: Body, notes: list[str]) -> bool:
    """Change the actuators of `spec`, of which `body` is the analysis. Return whether any did."""
    model = body.model
    config = body.config.servo
    given = overrides(body)
    has_stated_speeds = bool(stated_speeds(model))
    if not (config.motors or config.retunes or has_stated_speeds):
        return False
    if body.config.home == AS_IN_FILE and not config.motors:
        notes.append(
            "With body.home = file, an MJCF ignores body.servo.kp, .kd, .torque and .speed, "
            "unless body.servo.motors is set."
        )
        return False
    joint_of = joint_actuators(model, body.robot)
    motors = _motors_to_convert(body, joint_of, notes)
    radii = body.wheel_radii
    servos = [
        action.actuator
        for action in body.actions
        if action.actuator in joint_of
        if action.kind == ("velocity" if joint_of[action.actuator] in radii else "position")
        if has_stated_speeds or given.touches(joint_of[action.actuator])
    ]
    if not motors and not servos:
        return False

    fitter = _ServoFitter(spec, body, motors, servos)
    fitter.fit()
    _retarget_keyframes(spec, body, {actuator: joint_of[actuator] for actuator in motors})
    if spec.option.integrator in (mjtIntegrator.mjINT_EULER, mjtIntegrator.mjINT_RK4):
        spec.option.integrator = mjtIntegrator.mjINT_IMPLICITFAST
    joints = [joint_of[actuator] for actuator in motors]
    for kind, for_wheels in (("Position", False), ("Velocity", True)):
        names = [label(model, "joint", joint) for joint in joints if (joint in radii) == for_wheels]
        if names:
            notes.append(
                Routine(f"{kind} servos are put over the torque motors of: {listed(names)}.")
            )
    if unrated := fitter.unrated_joints:
        notes.append(f"No torque limit is given, so one is estimated for: {listed(unrated)}.")
    return True


def _motors_to_convert(body: Body, joint_of: dict[int, int], notes: list[str]) -> list[int]:
    """Return the torque motors that become servos. Those of a robot's wheels do only on legs."""
    wheels: dict[int, float] = {}
    if body.stands and not body.legs:
        wheels, _ = find_wheels(body.model, body.home.data)
    motors = [
        actuator
        for actuator, joint in joint_of.items()
        if is_motor(body.model, actuator) and joint not in wheels
    ]
    if motors and not body.config.servo.motors:
        notes.append(
            "Torque motors ignore body.servo.kp, .kd, .torque and .speed, "
            "unless body.servo.motors is set."
        )
        return []
    return motors


class _ServoFitter:
    """Writes gains and limits into a spec's actuators. Those on one joint share them equally."""

    def __init__(
        self, spec: mujoco.MjSpec, body: Body, motors: list[int], servos: list[int]
    ) -> None:
        """Prepare to turn the actuators `motors` into servos, and to retune `servos`."""
        self.spec = spec
        self.body = body
        self.body = body
        self.model = body.model
        self.given = overrides(body)
        self.motors = motors
        self.servos = servos
        self.spec_actuators = spec.actuators
        self.spec_joints = spec.joints
        self.joint_of = joint_actuators(body.model, body.robot)
        self.actuator_counts = Counter(self.joint_of[actuator] for actuator in motors + servos)
        self.needs = joint_needs(body)
        self.inertias = joint_inertias(body)
        self.speeds = stated_speeds(body.model)
        self.redamped_joints = {
            joint
            for joint in self.actuator_counts
            if self.given.speed[joint] or self.given.kd[joint] or joint in self.speeds
        }
        self.unrated_joints: list[str] = []
        """The names of the joints whose torque limit had to be estimated."""
        self.torque_ranges = {
            actuator: self._torque_range(actuator) for actuator in motors + servos
        }
        torques = np.zeros(body.model.njnt)
        for actuator, torque_ends in self.torque_ranges.items():
            torques[self.joint_of[actuator]] += np.abs(torque_ends).max()
        self.kp, self.kd = servo_gains(body, torques)

    def fit(self) -> None:
        """Change the spec."""
        motor_joints = {self.joint_of[actuator] for actuator in self.motors}
        move_to_joints(self.spec, self.model, self.redamped_joints | motor_joints)
        for actuator in self.motors + self.servos:
            self._fit_actuator(actuator)
        # A stated speed is now in its joint's damping. A stored copy must not apply it again.
        for joint in self.speeds.keys() & self.actuator_counts.keys():
            name = TOP_SPEED.format(label(self.model, "joint", joint))
            self.spec.delete(self.spec.numeric(name))

    def _fit_actuator(self, actuator: int) -> None:
        model = self.model
        joint = self.joint_of[actuator]
        servo = self.spec_actuators[actuator]
        share = 1 / self.actuator_counts[joint]
        torques = self.torque_ranges[actuator]
        if torque := self.given.torque[joint]:
            self.spec_joints[joint].actfrcrange = [-torque, torque]
            self.spec_joints[joint].actfrclimited = True
        if joint in self.body.wheel_radii:
            gear = 1.0
            self._make_wheel_servo(actuator, share)
        elif actuator in self.motors:
            gear = 1.0
            _make_servo(servo, self.body, joint, share * self.kp[joint], share * self.kd[joint])
        else:
            gear = gear_of(model, actuator)
            kp = share * self.given.kp[joint] / gear**2
            kd = share * self.given.kd[joint] / gear**2
            _retune(servo, model, actuator, kp, kd)
        min_torque, max_torque = torques
        if np.isfinite(torques).all() and min_torque < max_torque:
            servo.forcerange = np.sort(torques / gear)
            servo.forcelimited = True

        # biasprm[1] is -kp and biasprm[2] is -kd, before the gear.
        stiffness = -servo.biasprm[1] * gear**2 / share
        if joint in self.redamped_joints and joint not in self.body.wheel_radii:
            stall_torque = min(max_torque / share, stiffness)
            added_damping = self._limit_speed(actuator, gear, stall_torque)
            # The servo gives up what the joint has gained, so that their sum stays the same.
            servo.biasprm[2] = min(servo.biasprm[2] + share * added_damping / gear**2, 0)
        damping = -servo.biasprm[2] * gear**2 / share
        # A servo at its limit is integrated explicitly, and would chatter on too light a joint.
        timestep = model.opt.timestep
        stable_inertia = max(damping * timestep, stiffness * (2 * timestep) ** 2)
        self.spec_joints[joint].armature += max(0, stable_inertia - self.inertias[joint])

    def _make_wheel_servo(self, actuator: int, share: float) -> None:
        """Give a leg's wheel a servo whose control is its speed. A servo keeps what is not set."""
        joint = self.joint_of[actuator]
        kv = share * self.kd[joint]
        top_speed = useful_wheel_speed(self.body, self.body.wheel_radii[joint])
        if actuator in self.servos:
            servos = joint_servos(self.body)
            kv = kv if self.given.kd[joint] else servos.kd[joint] - servos.damping[joint]
            top_speed = min(top_speed, servos.speed[joint])
        top_speed = self.given.speed[joint] or self.speeds.get(joint) or top_speed
        servo = self.spec_actuators[actuator]
        _make_direct(servo)
        servo.set_to_velocity(kv=kv)
        servo.ctrlrange = [-top_speed, top_speed]
        servo.ctrllimited = True

    def _torque_range(self, actuator: int) -> np.ndarray:
        """Return the least and the most torque that an actuator is to have, `[2]`."""
        joint = self.joint_of[actuator]
        share = 1 / self.actuator_counts[joint]
        if torque := self.given.torque[joint]:
            return share * torque * np.array([-1, 1])
        torques = np.array(torque_range(self.model, actuator))
        if actuator in self.motors and not np.isfinite(torques).all():
            self.unrated_joints.append(label(self.model, "joint", joint))
            return share * self.needs[joint].torque * np.array([-1, 1])
        return torques

    def _limit_speed(self, actuator: int, gear: float, stall_torque: float) -> float:
        """Give the joint the damping of its top speed, and return that damping's linear part."""
        joint = self.joint_of[actuator]
        spec_joint = self.spec_joints[joint]
        spell_out_spring(spec_joint, self.model, joint)
        record = recorded(self.model, joint)
        kd = self.given.kd[joint]
        if not record and actuator in self.servos:
            damping = servo_part(self.model, actuator, joint)
            _move_damping(self.spec_actuators[actuator], spec_joint, damping, gear, kd)
        _, recorded_speed = record or (0, 0)
        speed = self.given.speed[joint] or self.speeds.get(joint) or recorded_speed
        return limit_speed(self.spec, spec_joint, stall_torque, speed, kd)


def _make_direct(actuator: mujoco.MjsActuator) -> None:
    """Take away an actuator's dynamics and its gear."""
    actuator.dyntype = mjtDyn.mjDYN_NONE
    actuator.actdim = 0
    actuator.actlimited = False
    actuator.actrange = [0, 0]
    actuator.gear = [1, 0, 0, 0, 0, 0]


def _make_servo(actuator: mujoco.MjsActuator, body: Body, joint: int, kp: float, kd: float) -> None:
    """Turn a motor into a servo whose control is its joint's target."""
    model = body.model
    _make_direct(actuator)
    actuator.set_to_position(kp=kp, kv=kd)
    if model.jnt_limited[joint]:
        actuator.ctrlrange = model.jnt_range[joint]
    else:
        travel = 2 * np.pi if model.jnt_type[joint] == mjtJoint.mjJNT_HINGE else 2.0  # rad or m
        travel /= min(1, body.motor_ratios[joint])  # behind a reduction, it turns further
        actuator.ctrlrange = model.qpos0[model.jnt_qposadr[joint]] + np.array([-travel, travel])
    actuator.ctrllimited = True


def _retune(
    servo: mujoco.MjsActuator, model: mujoco.MjModel, actuator: int, kp: float, kd: float
) -> None:
    """Give a position servo other gains, where they are not 0. Its control keeps its meaning."""
    # From the compiled model, in which a damping ratio has become a damping.
    bias, position_bias, velocity_bias = model.actuator_biasprm[actuator, :3]
    factor = kp / -position_bias if kp else 1.0
    servo.gainprm[0] = factor * model.actuator_gainprm[actuator, 0]
    servo.biasprm[:3] = [factor * bias, factor * position_bias, -kd if kd else velocity_bias]


def _move_damping(
    servo: mujoco.MjsActuator, joint: mujoco.MjsJoint, damping: float, gear: float, kd: float
) -> None:
    """Take a servo's damping out of its joint. It goes to the servo, unless `kd` replaces it."""
    joint.damping[0] = max(joint.damping[0] - damping, 0)
    if not kd:
        servo.biasprm[2] -= damping / gear**2


def _retarget_keyframes(spec: mujoco.MjSpec, body: Body, joints: dict[int, int]) -> None:
    """Replace the torques that keyframes give to former motors by targets that hold them still."""
    model = body.model
    takes_position = [joint not in body.wheel_radii for joint in joints.values()]
    controls = model.actuator_ctrladr[list(joints)]
    addresses = model.jnt_qposadr[list(joints.values())]
    for key in spec.keys:
        if any(key.ctrl):
            ctrl = np.array(key.ctrl)
            positions = np.array(key.qpos if len(key.qpos) else model.qpos0)[addresses]
            ctrl[controls] = positions * takes_position
            key.ctrl = ctrl
        if model.actuator_actnum[list(joints)].any():
            key.act = []
