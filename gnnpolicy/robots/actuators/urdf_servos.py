"""URDF has no actuators. Add servos, sized from the file's limits and the robot's inertia."""

from collections import defaultdict
from math import log10, sqrt

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import AS_IN_FILE
from gnnpolicy.errors import listed
from gnnpolicy.robots.actuators.gains import Need, joint_needs, servo_gains
from gnnpolicy.robots.actuators.speed_limit import limit_speed
from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.robots.legs.wheels import find_rotary_legs, find_wheels

_LEG_SPEED = 4.0  # rad in the time sqrt(L/g), which real legs' motors reach
_PLACEHOLDER = "look like placeholders"
_REPLACED = f"{_PLACEHOLDER}, so ones that suit its size are taken; set --body.servo"
_NOTES = {
    "driven": "URDF has no actuators, so servos are added to",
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


def add_servos(spec: mujoco.MjSpec, body: Body, speeds: dict[str, float], notes: list[str]) -> None:
    """Add actuators to `spec`, of which `body` is the analysis so far."""
    model, config = body.model, body.config.servo
    mimics = set(model.eq_obj1id[model.eq_type == mujoco.mjtEq.mjEQ_JOINT.value].tolist())
    wheels, casters = find_wheels(model, body.home.data) if body.robot.mobile else ({}, set())
    as_in_file = body.config.home == AS_IN_FILE
    legged = not as_in_file and bool(body.legs)
    ankles = {leg.joints[-1] for leg in body.legs} if legged else set()
    wheels = {joint: radius for joint, radius in wheels.items() if joint not in ankles}
    rotary = find_rotary_legs(model, body.home.data) if body.stands and not as_in_file else {}
    radii = wheels | rotary
    needs = joint_needs(body)
    driven = {joint: need for joint, need in needs.items() if joint not in mimics | casters}
    found = defaultdict(list, driven=list(driven), wheels=sorted(wheels), rotary=sorted(rotary))
    found.update(casters=sorted(casters), mimics=sorted(mimics & set(needs)))
    torques = _torques(body, driven, legged, found)
    limits = _speeds(body, driven, speeds, radii, legged, found)
    walking = servo_gains(body) if config.motors and legged else None

    for index, need in needs.items():
        joint = spec.joint(model.joint(index).name)
        stiffness = walking[0][index] if walking else config.kp or need.stiffness
        # Without this much rotor inertia, so stiff a servo would be unstable.
        joint.armature = max(joint.armature, stiffness * (2 * model.opt.timestep) ** 2)
        if index in casters:
            joint.armature = 0.0
        if index not in driven:
            joint.actfrcrange = [0, 0]
            continue
        torque, speed = torques[index], limits[index]
        joint.actfrcrange, joint.actfrclimited = [-torque, torque], True
        if index in radii:
            top = config.speed or min(speed or np.inf, 4 * body.pace / radii[index])
            gain = 4 * min(torque, need.torque) / top
            joint.armature = max(joint.armature, gain * model.opt.timestep)
            _add(spec, joint.name, 0, [-top, top]).set_to_velocity(kv=gain)
            continue
        in_joint = limit_speed(spec, joint, min(torque, stiffness), speed, config.kd)
        if walking:
            wanted = walking[1][index]
            damping = max(wanted - in_joint, 0.1 * wanted)
            joint.armature = max(joint.armature, 0.5 * damping * model.opt.timestep)
        else:
            critical = 2 * np.sqrt(stiffness * (need.inertia + joint.armature))
            damping = max(critical - joint.damping[0], 0.0)
        damping = config.kd - in_joint if config.kd else damping
        _add_position_servo(spec, joint, stiffness, damping, torque)

    for kind, text in _NOTES.items():
        if found[kind]:
            notes.append(f"{text}: {listed([model.joint(joint).name for joint in found[kind]])}.")


def _torques(
    body: Body, needs: dict[int, Need], legged: bool, found: dict[str, list[int]]
) -> dict[int, float]:
    """Return each joint's highest torque, and add those that deserve a note to `found`."""
    if body.config.servo.torque:
        return dict.fromkeys(needs, body.config.servo.torque)
    rated = {joint: float(body.model.jnt_actfrcrange[joint, 1]) for joint in needs}
    found["unrated"] = [joint for joint in needs if not rated[joint]]
    weak = [joint for joint, need in needs.items() if 0 < rated[joint] < 0.15 * need.torque]
    strong = [joint for joint, need in needs.items() if rated[joint] > 20 * need.torque]
    # A neck or a wrist may well be far weaker or stronger than it needs to be, but not all.
    weak = weak if 2 * len(weak) > len(needs) else []
    strong = strong if len(strong) == len(needs) else []
    # Low efforts may be true, unless they are an exporter's round number.
    if legged and (strong or all(_is_round(rated[joint]) for joint in weak)):
        found["new efforts"] = weak + strong
    else:
        found["weak"], found["strong"] = weak, strong
    estimated = found["unrated"] + found["new efforts"]
    return {joint: needs[joint].torque if joint in estimated else rated[joint] for joint in needs}


def _speeds(
    body: Body,
    needs: dict[int, Need],
    given: dict[str, float],
    radii: dict[int, float],
    legged: bool,
    found: dict[str, list[int]],
) -> dict[int, float]:
    """Return each joint's top speed or 0, and add those that deserve a note to `found`."""
    if body.config.servo.speed:
        return dict.fromkeys(needs, body.config.servo.speed)
    speeds = {joint: max(given.get(body.model.joint(joint).name, 0.0), 0.0) for joint in needs}
    for joint, speed in speeds.items():
        if body.model.jnt_type[joint] == mjtJoint.mjJNT_SLIDE:
            continue
        # A wheel may really turn at over 100 rad/s.
        fast = speed >= 100 and (joint not in radii or _is_round(speed) or speed >= 1000)
        if legged and joint not in radii and (fast or 0 < speed < 0.6 or speed == 1):
            speeds[joint] = _LEG_SPEED * sqrt(GRAVITY / body.leg_length)
            found["new speeds"].append(joint)
        elif fast or 0 < speed < 0.6:
            found["odd"].append(joint)
    return speeds


def _is_round(limit: float) -> bool:
    return limit >= 1 and log10(limit).is_integer()


def _add(spec: mujoco.MjSpec, joint: str, axis: int, ends: list[float]) -> mujoco.MjsActuator:
    return spec.add_actuator(
        name=f"{joint}/{axis}" if axis else joint,
        target=joint,
        trntype=mujoco.mjtTrn.mjTRN_JOINT,
        gear=np.eye(6)[axis],
        ctrlrange=ends,
    )


def _add_position_servo(
    spec: mujoco.MjSpec, joint: mujoco.MjsJoint, stiffness: float, damping: float, torque: float
) -> None:
    is_ball = joint.type == mjtJoint.mjJNT_BALL
    if is_ball:
        joint.actfrcrange, joint.actfrclimited = [0, 0], False
    ends = list(joint.range) if joint.range[0] < joint.range[1] else [-np.pi, np.pi]
    for axis in range(3 if is_ball else 1):
        servo = _add(spec, joint.name, axis, [-1.5, 1.5] if is_ball else ends)
        servo.set_to_position(kp=stiffness, kv=damping)
        if is_ball:
            servo.forcerange = [-torque, torque]
