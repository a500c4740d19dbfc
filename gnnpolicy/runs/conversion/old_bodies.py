"""Write into an old body's model the numbers with which it was trained.

They are ordinary `<numeric>`s that any robot file could state, and are added only where the model
would now be understood differently. The stored file stays as it is.
"""

from collections.abc import Iterator, Sequence

import mujoco
import numpy as np

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.robots.actuators import controls, speed_limit
from gnnpolicy.robots.actuators.rotors import OBSERVE_ROTORS, joint_damping
from gnnpolicy.robots.body import Origin, analyse
from gnnpolicy.robots.io.files import compile_spec
from gnnpolicy.robots.legs.chains import PLAIN_LEGS
from gnnpolicy.robots.linkages.finding import SOLVE_LINKAGES
from gnnpolicy.robots.pose.keyframes import given_pose
from gnnpolicy.robots.pose.record import read_record
from gnnpolicy.robots.pose.statics import joint_actuators
from gnnpolicy.robots.robot import Robot, find_robot, label
from gnnpolicy.robots.scene import floor

FIRST_BODY_FORMAT = 1
SECOND_BODY_FORMAT = 2
THIRD_BODY_FORMAT = 3
_FIRST_FORMAT_MARK = "gnnpolicy/legacy"
"""The second release put this into a body of the first when it stored that again."""

Numeric = tuple[str, Sequence[float]]


def convert_body(spec: mujoco.MjSpec, body_format: int, name: str, config: BodyConfig) -> bool:
    """Add what a body of an older format needs to its spec. Return whether it needed anything."""
    mark = spec.numeric(_FIRST_FORMAT_MARK)
    is_first_format = body_format == FIRST_BODY_FORMAT or mark is not None
    if mark is not None:
        spec.delete(mark)
    numerics = list(_unsolved_linkages(spec))
    if body_format < THIRD_BODY_FORMAT:
        numerics += _unobserved_rotors(spec)
    if is_first_format:
        model = compile_spec(spec)
        robot = find_robot(model, config.robot, [])
        numerics += _one_floor_height(model, robot, config)
        numerics += _whole_control_ranges(model, robot)
        numerics += _unit_dc_motor_gains(model, robot)
        if name.lower().endswith(".urdf"):
            numerics += _servo_damping_in_joints(model, robot)
    for numeric_name, numbers in numerics:
        if spec.numeric(numeric_name) is None:
            spec.add_numeric(name=numeric_name, data=numbers, size=len(numbers))
    return _keep_plain_legs(spec, config) or bool(numerics)


def _keep_plain_legs(spec: mujoco.MjSpec, config: BodyConfig) -> bool:
    """State `PLAIN_LEGS` if the legs or the heading would differ without it. Return whether.

    No leg had a wheel, a loose part or a canted hip, and knees alone never turned a robot round.
    """
    if spec.numeric(PLAIN_LEGS) is not None:
        return False
    numeric = spec.add_numeric(name=PLAIN_LEGS, data=[1.0], size=1)
    model = compile_spec(spec)
    readings = []
    for is_plain in (1.0, 0.0):
        model.numeric(PLAIN_LEGS).data[:] = is_plain
        body = analyse(model, spec, Origin(""), config)
        legs = [(leg.joints, leg.reach, *leg.point) for leg in body.legs]
        readings.append((body.home.heading, legs))
    if readings[0] == readings[1]:
        spec.delete(numeric)
    return readings[0] != readings[1]


def _unsolved_linkages(spec: mujoco.MjSpec) -> Iterator[Numeric]:
    """A leg had only its driven joints, and no load or motion was followed through a linkage."""
    if spec.equalities or any(tendon.range.any() for tendon in spec.tendons):
        yield SOLVE_LINKAGES, [0.0]


def _unobserved_rotors(spec: mujoco.MjSpec) -> Iterator[Numeric]:
    """Unless a body said so, its policy was not told of its actuators' damping and armature."""
    has_rotors = any(actuator.damping.any() or actuator.armature for actuator in spec.actuators)
    if has_rotors and spec.numeric(OBSERVE_ROTORS) is None:
        yield OBSERVE_ROTORS, [0.0]


def _one_floor_height(model: mujoco.MjModel, robot: Robot, config: BodyConfig) -> Iterator[Numeric]:
    """The ground was level, at the first wide geom of the world under the centre of mass."""
    if record := read_record(model):
        qpos = model.key_qpos[record.keyframe]
    else:
        qpos = given_pose(model, robot, config.home, []).qpos
    data = floor.posed(model, qpos)
    if not floor.can_fall(model, robot, data):
        return
    wide, narrow = floor.ground_geoms(model, robot, data)
    of_the_world = wide[model.body_weldid[model.geom_bodyid[wide]] == 0]
    start = data.subtree_com[robot.root_body] - 1e-3 * floor.DOWN
    heights = [floor.hit(model, data, geom, start, floor.DOWN) for geom in of_the_world.tolist()]
    height = max(heights, default=-np.inf)
    is_one_level_plane = (
        len(wide) == 1
        and len(narrow) == 0
        and model.geom_type[wide[0]] == mujoco.mjtGeom.mjGEOM_PLANE
        and data.geom_xmat[wide[0]].reshape(3, 3)[2, 2] == 1
    )
    if np.isfinite(height) and not is_one_level_plane:
        yield floor.STATED_FLOOR, [height]


def _whole_control_ranges(model: mujoco.MjModel, robot: Robot) -> Iterator[Numeric]:
    """Actions covered a whole `ctrlrange`, whatever the limits of force and position."""
    for actuator in robot.actuators:
        numbers: list[float] = []
        is_narrowed = False
        for channel in range(model.actuator_ctrlnum[actuator]):
            kind = controls.control_kind(model, actuator, channel)
            written = controls.written_range(model, actuator, channel)
            if written and controls.useful_range(model, actuator, kind, written) != written:
                is_narrowed = True
            numbers += written or controls.assumed_range(model, actuator, kind)
        if is_narrowed:
            yield controls.STATED_RANGE.format(label(model, "actuator", actuator)), numbers


def _unit_dc_motor_gains(model: mujoco.MjModel, robot: Robot) -> Iterator[Numeric]:
    """A volt at a DC motor counted as one unit of force."""
    for actuator in robot.actuators:
        if model.actuator_gaintype[actuator] == mujoco.mjtGain.mjGAIN_DCMOTOR:
            yield controls.STATED_GAIN.format(label(model, "actuator", actuator)), [1.0]


def _servo_damping_in_joints(model: mujoco.MjModel, robot: Robot) -> Iterator[Numeric]:
    """All of the damping of a URDF's joint counted as its servo's, and no top speed was kept."""
    dampings = joint_damping(model)
    for actuator, joint in joint_actuators(model, robot).items():
        is_servo = controls.control_kind(model, actuator, 0) == "position"
        if is_servo and speed_limit.servo_part(model, actuator, joint) != dampings[joint]:
            name = speed_limit.MOTOR_RECORD.format(label(model, "joint", joint))
            yield name, [dampings[joint], 0.0]
