"""URDF has no actuators. Add servos, sized from the file's limits and the robot's inertia."""

from collections import defaultdict
from dataclasses import dataclass
from math import log10, sqrt

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import AS_IN_FILE
from gnnpolicy.errors import listed
from gnnpolicy.robots.actuators.gains import (
    MIN_SERVO_SHARE,
    Need,
    joint_needs,
    servo_gains,
    suited_stiffness,
    useful_wheel_speed,
)
from gnnpolicy.robots.actuators.overrides import overrides
from gnnpolicy.robots.actuators.speed_limit import limit_speed
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.legs.wheels import find_rotary_legs, find_wheels
from gnnpolicy.robots.notes import Routine

_LEG_SPEED = 4.0  # rad in the time sqrt(L/g), which real legs' motors reach
_BALL_RANGE = 1.5  # rad each way, of the servos on a ball joint
# Limits outside these look like placeholders. Efforts are in multiples of what the joint needs.
_MIN_EFFORT = 0.15
_MAX_EFFORT = 20
_MIN_SPEED = 0.6  # rad/s, as are the next two
_MAX_SPEED = 100
_MAX_WHEEL_SPEED = 1000
_PLACEHOLDER = "look like placeholders"
_REPLACED = f"{_PLACEHOLDER}, so ones that suit its size are taken; set --body.servo"
_NOTES = {
    "driven": "The file has no actuators, so servos are added to",
    "wheels": "These are wheels, whose speed is controlled",
    "rotary": "These legs turn without end, so their speed is controlled",
    "casters": "These are casters, which roll freely",
    "mimics": "These mimic another joint, and get no servo",
    "unrated": "No effort limit is given, so one is estimated for",
    "weak": f"Efforts too low to move it {_PLACEHOLDER}; set --body.servo.torque",
    "strong": f"Very high efforts {_PLACEHOLDER}; set --body.servo.torque",
    "new efforts": f"Efforts {_REPLACED}.torque",
    "odd": f"Velocity limits {_PLACEHOLDER}; set --body.servo.speed",
    "new speeds": f"Velocity limits {_REPLACED}.speed",
}


@dataclass(frozen=True)
class _Roles:
    """The joints that get no position servo."""

    wheels: dict[int, float]
    """With each one's radius in metres, as is `rotary_legs`."""
    rotary_legs: dict[int, float]
    casters: set[int]
    mimics: set[int]


def add_servos(spec: mujoco.MjSpec, body: Body, speeds: dict[str, float], notes: list[str]) -> None:
    """Add actuators to `spec`, of which `body` is the analysis so far.

    `speeds` has the file's velocity limits, by joint name.
    """
    model = body.model
    given = overrides(body)
    legged = body.config.home != AS_IN_FILE and bool(body.legs)
    roles = _find_roles(body, legged)
    radii = roles.wheels | roles.rotary_legs
    passive = roles.mimics | roles.casters
    needs = joint_needs(body)
    driven = {joint: need for joint, need in needs.items() if joint not in passive}
    noted = defaultdict(
        list,
        driven=list(driven),
        wheels=sorted(roles.wheels),
        rotary=sorted(roles.rotary_legs),
        casters=sorted(roles.casters),
        mimics=sorted(roles.mimics & set(needs)),
    )
    torques = _torques(body, driven, given.torque, legged, noted)
    without_speed = {joint: need for joint, need in driven.items() if not given.speed[joint]}
    top_speeds = dict(enumerate(given.speed.tolist()))
    top_speeds |= _speeds(body, without_speed, speeds, radii, legged, noted)
    for_walking = body.config.servo.motors and legged
    if for_walking:
        stiffnesses, walking_kd = servo_gains(body, torques)
    else:
        stiffnesses = np.zeros(model.njnt)
        stiffnesses[list(needs)] = [need.stiffness for need in needs.values()]
        if legged:
            stiffnesses = suited_stiffness(body, stiffnesses, torques)

    for index, need in needs.items():
        joint = spec.joint(model.joint(index).name)
        kp = given.kp[index] or stiffnesses[index]
        # Without this much rotor inertia, so stiff a servo would be unstable.
        joint.armature = max(joint.armature, kp * (2 * model.opt.timestep) ** 2)
        if index in roles.casters:
            joint.armature = 0.0
        if index in passive:
            joint.actfrcrange = [0, 0]
            continue
        torque = torques[index]
        joint.actfrcrange = [-torque, torque]
        joint.actfrclimited = True
        if index in radii:
            useful_speed = useful_wheel_speed(body, radii[index])
            top_speed = given.speed[index] or min(top_speeds[index] or np.inf, useful_speed)
            # It gives what it needs when it is off its target by a quarter of the top speed.
            kv = 4 * min(torque, need.torque) / top_speed
            if for_walking and index in body.wheel_radii:
                kv = walking_kd[index]
            _add_velocity_servo(spec, joint, top_speed, kv, model.opt.timestep)
            continue
        # The speed limit is damping in the joint, so the servo needs that much less.
        back_emf = limit_speed(spec, joint, min(torque, kp), top_speeds[index], given.kd[index])
        if for_walking:
            kd = max(walking_kd[index] - back_emf, MIN_SERVO_SHARE * walking_kd[index])
            joint.armature = max(joint.armature, 0.5 * kd * model.opt.timestep)
        else:
            critical_kd = 2 * np.sqrt(kp * (need.inertia + joint.armature))
            kd = max(critical_kd - joint.damping[0], 0.0)
        if given.kd[index]:
            kd = given.kd[index] - back_emf
        _add_position_servo(spec, joint, model.jnt_range[index], kp, kd, torque)

    for kind, text in _NOTES.items():
        if noted[kind]:
            note = f"{text}: {listed([model.joint(joint).name for joint in noted[kind]])}."
            notes.append(Routine(note) if kind == "driven" else note)


def _find_roles(body: Body, legged: bool) -> _Roles:
    model = body.model
    mimics = set(model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value].tolist())
    wheels, casters = find_wheels(model, body.home.data) if body.robot.mobile else ({}, set())
    if legged:  # a foot that is centred on an ankle without limits looks like a wheel
        ankles = {leg.joints[-1] for leg in body.legs}
        wheels = {joint: radius for joint, radius in wheels.items() if joint not in ankles}
        wheels |= body.wheel_radii
    rotary_legs: dict[int, float] = {}
    if body.stands and body.config.home != AS_IN_FILE:
        rotary_legs = find_rotary_legs(model, body.home.data)
    return _Roles(wheels, rotary_legs, casters, mimics)


def _torques(
    body: Body, needs: dict[int, Need], given: np.ndarray, legged: bool, noted: dict[str, list[int]]
) -> np.ndarray:
    """Return each joint's highest torque, and add those that deserve a note to `noted`.

    `given` has those of the settings, or 0. Both arrays are `[njnt]`.
    """
    rated = {joint: float(body.model.jnt_actfrcrange[joint, 1]) for joint in needs}
    noted["unrated"] = [joint for joint in needs if not rated[joint]]
    weak = [joint for joint, need in needs.items() if 0 < rated[joint] < _MIN_EFFORT * need.torque]
    strong = [joint for joint, need in needs.items() if rated[joint] > _MAX_EFFORT * need.torque]
    # A neck or a wrist may well be far weaker or stronger than it needs to be, but not all.
    # On legs only they can tell, however many joints the arms and the hands have.
    judged = {joint for leg in body.legs for joint in leg.joints} if legged else set(needs)
    weak = weak if 2 * len(judged.intersection(weak)) > len(judged) else []
    strong = strong if len(strong) == len(needs) else []
    # Low efforts may be true, unless they are an exporter's round number.
    if legged and (strong or all(_is_round(rated[joint]) for joint in weak)):
        noted["new efforts"] = weak + strong
    else:
        noted["weak"] = weak
        noted["strong"] = strong
    estimated = noted["unrated"] + noted["new efforts"]
    torques = np.zeros(body.model.njnt)
    for joint, need in needs.items():
        torques[joint] = given[joint] or (need.torque if joint in estimated else rated[joint])
    for kind in ("unrated", "new efforts", "weak", "strong"):
        noted[kind] = [joint for joint in noted[kind] if not given[joint]]
    return torques


def _speeds(
    body: Body,
    needs: dict[int, Need],
    given: dict[str, float],
    radii: dict[int, float],
    legged: bool,
    noted: dict[str, list[int]],
) -> dict[int, float]:
    """Return each joint's top speed or 0, and add those that deserve a note to `noted`."""
    speeds = {joint: max(given.get(body.model.joint(joint).name, 0.0), 0.0) for joint in needs}
    for joint, speed in speeds.items():
        if body.model.jnt_type[joint] == mjtJoint.mjJNT_SLIDE:
            continue
        is_wheel = joint in radii
        too_slow = 0 < speed < _MIN_SPEED
        too_fast = speed >= _MAX_SPEED
        if is_wheel and not _is_round(speed):  # a wheel may really turn that fast
            too_fast = speed >= _MAX_WHEEL_SPEED
        if legged and not is_wheel and (too_fast or too_slow or speed == 1):
            speeds[joint] = _LEG_SPEED * sqrt(GRAVITY / body.leg_length)
            noted["new speeds"].append(joint)
        elif too_fast or too_slow:
            noted["odd"].append(joint)
    return speeds


def _is_round(limit: float) -> bool:
    """Whether a limit is 1, 10, 100 and so on, as exporters write when they know none."""
    return limit >= 1 and log10(limit).is_integer()


def _add_actuator(
    spec: mujoco.MjSpec, joint: str, axis: int, ctrl_range: list[float]
) -> mujoco.MjsActuator:
    """Add an actuator on a joint. `axis` is 0, or for a ball joint 0, 1 or 2."""
    return spec.add_actuator(
        name=f"{joint}/{axis}" if axis else joint,
        target=joint,
        trntype=mujoco.mjtTrn.mjTRN_JOINT,
        gear=np.eye(6)[axis],
        ctrlrange=ctrl_range,
    )


def _add_velocity_servo(
    spec: mujoco.MjSpec, joint: mujoco.MjsJoint, top_speed: float, kv: float, timestep: float
) -> None:
    """Add a servo whose control is its joint's speed."""
    joint.armature = max(joint.armature, kv * timestep)  # or one step would overshoot the target
    _add_actuator(spec, joint.name, 0, [-top_speed, top_speed]).set_to_velocity(kv=kv)


def _add_position_servo(
    spec: mujoco.MjSpec,
    joint: mujoco.MjsJoint,
    limits: np.ndarray,
    kp: float,
    kd: float,
    torque: float,
) -> None:
    """Add a servo to a hinge or a slide, or one about each axis of a ball joint.

    `limits` are the compiled joint's, in radians whatever the file's unit.
    """
    if joint.type != mjtJoint.mjJNT_BALL:
        low, high = limits
        ctrl_range = [low, high] if low < high else [-np.pi, np.pi]
        _add_actuator(spec, joint.name, 0, ctrl_range).set_to_position(kp=kp, kv=kd)
        return
    # MuJoCo limits the torque of hinges and slides only, so here each servo has the limit.
    joint.actfrcrange = [0, 0]
    joint.actfrclimited = False
    for axis in range(3):
        servo = _add_actuator(spec, joint.name, axis, [-_BALL_RANGE, _BALL_RANGE])
        servo.set_to_position(kp=kp, kv=kd)
        servo.forcerange = [-torque, torque]
