"""The home pose: where episodes start, and what orientations and servo offsets refer to."""

from dataclasses import dataclass, replace

import mujoco
import numpy as np

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.legs.chains import find_limbs
from gnnpolicy.robots.legs.leg import Leg, standing_length
from gnnpolicy.robots.legs.orientation import (
    AXES,
    Axes,
    X,
    Y,
    nearest_axis,
    positive_way,
    upright_matrix,
)
from gnnpolicy.robots.legs.wheels import find_wheels
from gnnpolicy.robots.notes import Routine
from gnnpolicy.robots.pose.choices import Reading, choose, stand
from gnnpolicy.robots.pose.keyframes import Given, given_pose
from gnnpolicy.robots.pose.record import Record, read_record, signature, write_record
from gnnpolicy.robots.pose.standing import (
    Legged,
    as_it_stands,
    frame_of,
    guess_up,
    has_free_joint,
    root_quaternion,
    turned_upright,
)
from gnnpolicy.robots.robot import Robot, label
from gnnpolicy.robots.scene import floor
from gnnpolicy.robots.scene.obstacles import Clearing

HEADINGS = {"+x": 0.0, "+y": np.pi / 2, "-x": np.pi, "-y": -np.pi / 2}
# Gaps under a robot, as shares of the height of its centre of mass above its lowest point:
_MAX_FILE_GAP = 0.3  # that a file's default pose may keep
_MAX_KEYFRAME_SINK = 0.1  # by which a keyframe may be inside the floor
_SOLVED_GAP = 0.002  # given to a solved stance
_MOVED_GAP = 0.01  # given to any other pose that is moved


@dataclass(frozen=True, eq=False)
class Home:
    """A robot at rest, before its first action."""

    data: mujoco.MjData
    """The pose, with its kinematics."""
    keyframe: int
    """The keyframe that gives its controls, or -1."""
    heading: float
    """The world direction that the robot faces, in radians."""
    floor: float | None
    """The height of the floor, for a robot that stands on one."""
    gap: float
    """The distance from the floor up to the robot's lowest point."""
    axes: Axes
    legs: tuple[Leg, ...] | None = None
    """None if they were not looked for, as in a pose that is taken as it is."""
    chosen: bool = False
    """Whether the pose or the heading is other than the file alone would give."""
    solved: bool = False
    """Whether the legs were bent by the solver, just now."""
    notes: tuple[str, ...] = ()
    """How it was arrived at."""
    doubts: tuple[str, ...] = ()
    """Notes on what the robot's build left open, and on what was chosen."""

    @property
    def frame(self) -> np.ndarray:
        """The robot's forward, left and up as world vectors, in the columns of a `[3, 3]`."""
        return frame_of(np.array([np.cos(self.heading), np.sin(self.heading)]))


def find_home(model: mujoco.MjModel, robot: Robot, config: BodyConfig, solve: bool) -> Home:
    """Return a pose clear of the floor: the file's own or, with `solve`, one that stands."""
    notes: list[str] = []
    record = read_record(model)
    if record:
        home = _recorded(model, robot, config, record, notes)
    else:
        home = _from_file(model, robot, config, solve, notes)
    home = _on_the_floor(model, robot, home, notes)
    return replace(home, notes=tuple(notes))


def clear_of_obstacles(model: mujoco.MjModel, robot: Robot, home: Home) -> Home:
    """Return a legged robot's home, moved along the floor if it lies inside something fixed."""
    if not home.legs or home.floor is None or not has_free_joint(model, robot):
        return home
    clearing = Clearing(model, robot, home.data, home.floor, standing_length(home.legs))
    names = listed([label(model, "geom", geom) for geom in clearing.inside(np.zeros(3))])
    if not names:
        return home
    shift = clearing.nearest()
    if shift is None:
        note = f"It starts inside {names}, with no clear place near. Move it in the file."
        return replace(home, notes=(*home.notes, note))
    note = f"It would start inside {names}, so it is moved by ({shift[0]:.2f}, {shift[1]:.2f}) m."
    return replace(
        home,
        data=floor.posed(model, clearing.moved(shift)),
        legs=tuple(replace(leg, patch=leg.patch + shift) for leg in home.legs),
        chosen=True,
        notes=(*home.notes, note),
    )


def record_home(spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, home: Home) -> None:
    """Write a pose into a spec, so that a stored copy has it whatever later solvers would find."""
    record = Record(home.keyframe, home.axes, home.heading, signature(robot, home.data))
    write_record(spec, model, home.data.qpos, record)


def _recorded(
    model: mujoco.MjModel, robot: Robot, config: BodyConfig, record: Record, notes: list[str]
) -> Home:
    """Return a recorded pose. It is judged again if the robot's sizes or masses have changed."""
    start = Given(model.key_qpos[record.keyframe].copy(), record.keyframe)
    data = floor.posed(model, start.qpos)
    home = Home(
        data, record.keyframe, record.heading, floor=None, gap=0.0, axes=record.axes, chosen=True
    )
    if has_free_joint(model, robot) and not record.fits(robot, data):
        legged = as_it_stands(model, robot, data, home.frame[:, 0])
        if not legged.skeletons:
            return replace(home, legs=())
        return _on_its_legs(stand(legged, home.frame[:, 0], start, config), home, notes)
    return home


def _from_file(
    model: mujoco.MjModel, robot: Robot, config: BodyConfig, solve: bool, notes: list[str]
) -> Home:
    """Return the pose that the file and the settings give, upright, and with `solve` standing."""
    start = given_pose(model, robot, config.home, notes)
    data = floor.posed(model, start.qpos)
    is_free = has_free_joint(model, robot)
    if solve and config.home != AS_IN_FILE and is_free and floor.can_fall(model, robot, data):
        return _stood_up(model, robot, config, start, data, notes)
    up = "+z" if config.up == "auto" else config.up
    if up != "+z" and is_free:  # any other base is turned in its spec
        data = floor.posed(model, turned_upright(model, robot, start.qpos, up))
    return _facing(data, start, up, _plain_forward(model, robot, data, config, up, notes))


def _stood_up(
    model: mujoco.MjModel,
    robot: Robot,
    config: BodyConfig,
    start: Given,
    data: mujoco.MjData,
    notes: list[str],
) -> Home:
    """Return a robot with a free root turned upright, and on its legs if it has any."""
    legged, data = _upright(model, robot, config, start, data)
    up = legged.up
    if up != "+z" and config.up == "auto":
        notes.append(f"Up is {up}, by how its legs or wheels are laid out. --body.up overrides.")
    if not legged.skeletons:
        forward = _plain_forward(model, robot, data, config, up, notes)
        return replace(_facing(data, start, up, forward), legs=())
    is_set = config.forward != "auto"
    set_forward = _plain_forward(model, robot, data, config, up, notes) if is_set else None
    reading = choose(legged, set_forward, start, config)
    home = _facing(data, start, up, reading.forward)
    if home.heading and not is_set:
        way = f"{home.axes.forward}, by how its legs are laid out"
        notes.append(f"Forward is {way}. --body.forward overrides.")
        home = replace(home, chosen=True)
    return _on_its_legs(reading, home, notes)


def _upright(
    model: mujoco.MjModel, robot: Robot, config: BodyConfig, start: Given, data: mujoco.MjData
) -> tuple[Legged, mujoco.MjData]:
    """Return a robot's legs and pose once it is upright. Only legs, wheels or settings turn it."""
    limbs = find_limbs(model, robot, data)
    as_given = Legged(model, robot, data, limbs)
    keyframe_stands = start.keyframe >= 0 and as_given.skeletons and not as_given.given_stance.flaw
    if keyframe_stands and config.up == "auto":
        return as_given, data
    is_named_keyframe = len(start.held) == len(robot.joints)
    qpos = start.qpos if is_named_keyframe else _untilted(model, robot, start)
    up = guess_up(model, robot, limbs, qpos) if config.up == "auto" else config.up
    upright = floor.posed(model, turned_upright(model, robot, qpos, up))
    turned = Legged(model, robot, upright, limbs, up)
    turned_by_wheels = up != "+z" and not limbs
    if turned.skeletons or config.up != "auto" or turned_by_wheels:
        return turned, upright
    if np.array_equal(upright.qpos, data.qpos):
        return as_given, data
    # Limbs that are no legs when it is upright are none in a tilted pose either.
    return Legged(model, robot, data, []), data


def _untilted(model: mujoco.MjModel, robot: Robot, start: Given) -> np.ndarray:
    """Return the starting pose, with the root as the file draws it if a keyframe tilts it."""
    qpos = start.qpos.copy()
    quaternion = root_quaternion(model, robot)
    drawn_inverse = model.qpos0[quaternion] * [1, -1, -1, -1]
    turn = np.zeros(4)
    mujoco.mju_mulQuat(turn, qpos[quaternion], drawn_inverse)
    _, about_x, about_y, _ = np.abs(turn)
    if max(about_x, about_y) > 1e-6:
        qpos[quaternion] = model.qpos0[quaternion]
    return qpos


def _on_its_legs(reading: Reading, home: Home, notes: list[str]) -> Home:
    """Return a home with the stance of a reading."""
    stance = reading.stance
    if reading.solved_since:
        notes[:] = [note for note in notes if not note.startswith("The home pose")]
        legs = len(stance.legs)
        notes.append(Routine(f"A stance on {legs} legs is solved, since {reading.solved_since}."))
        home = replace(home, data=stance.data, keyframe=-1, chosen=True, solved=True)
    if stance.flaw:
        limits = reading.legged.limits_in_the_way(stance)
        notes.append(f"It cannot stand: {stance.flaw}.{limits} --body.home sets a pose.")
    return replace(home, legs=stance.legs, doubts=reading.doubts)


def _plain_forward(
    model: mujoco.MjModel,
    robot: Robot,
    data: mujoco.MjData,
    config: BodyConfig,
    up: str,
    notes: list[str],
) -> np.ndarray:
    """Return the direction that the settings, the root or the wheels give as forward."""
    if config.forward != "auto":
        forward = upright_matrix(up) @ AXES[config.forward]
        if forward[2]:
            raise Error(
                f"body.forward cannot be {config.forward}, since up is {up}. Choose a level axis, "
                "or set body.up as well."
            )
        return forward
    _, directions = floor.travel(model, robot, data)
    if robot.root == "planar" and np.all(np.abs(directions[:, 0]) < 0.1):
        notes.append("Forward is +y, since the root cannot move along x.")
        return Y
    if robot.root == "free" and config.home != AS_IN_FILE:
        wheels, _ = find_wheels(model, data)
        axles = data.xaxis[list(wheels)]
        if len(axles) > 1 and np.all(np.abs(axles[:, 0]) > 0.9):
            forward = positive_way(Y, up)
            way = nearest_axis(forward @ upright_matrix(up))
            notes.append(f"Forward is {way}, as its wheels roll. --body.forward overrides.")
            return forward
    return X


def _facing(data: mujoco.MjData, start: Given, up: str, forward: np.ndarray) -> Home:
    """Return a pose that faces the world direction `forward`, and has no floor yet."""
    world_axis = nearest_axis(forward)
    on_axis = np.array_equal(forward, AXES[world_axis])
    heading = HEADINGS[world_axis] if on_axis else float(np.arctan2(forward[1], forward[0]))
    axes = Axes(up, nearest_axis(forward @ upright_matrix(up)))
    chosen = up != "+z" or bool(start.held)
    return Home(data, start.keyframe, heading, floor=None, gap=0.0, axes=axes, chosen=chosen)


def _on_the_floor(model: mujoco.MjModel, robot: Robot, home: Home, notes: list[str]) -> Home:
    """Return a pose with its floor, and moved to stand on it if the file's height is far off."""
    data = home.data
    if not floor.can_fall(model, robot, data):
        return replace(home, legs=())
    floor_height = floor.floor_height(model, robot, data)
    if floor_height is None:
        return home
    lowest = min(floor.lowest_point(model, data, geom) for geom in floor.solid_geoms(model, robot))
    gap = lowest - floor_height
    stature = data.subtree_com[robot.root_body, 2] - lowest
    # Keep the author's height if it is nearly right. A keyframe may hover, or sink in a little.
    if home.keyframe >= 0:
        nearly_right = gap >= -_MAX_KEYFRAME_SINK * stature
    else:
        nearly_right = -1e-6 <= gap <= _MAX_FILE_GAP * stature
    if nearly_right and not home.solved:
        return replace(home, floor=floor_height, gap=gap)

    lift = (_SOLVED_GAP if home.solved else _MOVED_GAP) * stature - gap
    shift = -lift * floor.DOWN
    addresses, directions = floor.travel(model, robot, data)
    qpos = data.qpos.copy()
    qpos[addresses] += np.linalg.lstsq(directions.T, shift)[0]
    notes.append(Routine(f"The robot is moved {lift:+.3f} m in height, to stand on the floor."))
    legs = home.legs and tuple(replace(leg, patch=leg.patch + shift) for leg in home.legs)
    moved = floor.posed(model, qpos)
    return replace(home, data=moved, floor=floor_height, gap=gap + lift, legs=legs)
