"""The home pose: where episodes start, and what orientations and servo offsets refer to."""

from dataclasses import dataclass, replace

import mujoco
import numpy as np

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.legs.chains import find_limbs
from gnnpolicy.robots.legs.leg import Leg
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
from gnnpolicy.robots.pose.keyframes import Given, given_pose
from gnnpolicy.robots.pose.record import Record, read_record, signature, write_record
from gnnpolicy.robots.pose.standing import (
    Legged,
    frame_of,
    guess_up,
    has_free_joint,
    turned_upright,
)
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor as ground

HEADINGS = {"+x": 0.0, "+y": np.pi / 2, "-x": np.pi, "-y": -np.pi / 2}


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

    @property
    def frame(self) -> np.ndarray:
        """The robot's forward, left and up as world vectors, in the columns of a `[3, 3]`."""
        return frame_of(np.array([np.cos(self.heading), np.sin(self.heading)]))


def find_home(model: mujoco.MjModel, robot: Robot, config: BodyConfig, solve: bool) -> Home:
    """Return a pose clear of the floor: the file's own or, with `solve`, one that stands."""
    notes: list[str] = []
    record = read_record(model)
    if record:
        start = Given(model.key_qpos[record.keyframe].copy(), record.keyframe)
    else:
        start = given_pose(model, robot, config.home, notes)
    data = ground.posed(model, start.qpos)
    if record:
        home = Home(data, record.keyframe, record.heading, None, 0.0, record.axes, chosen=True)
        if has_free_joint(model, robot) and not record.fits(robot, data):
            legged = Legged(model, robot, data, find_limbs(model, robot, data))
            home = _on_its_legs(legged, home, start, config, notes)
    elif (
        solve
        and config.home != AS_IN_FILE
        and has_free_joint(model, robot)
        and ground.can_fall(model, robot, data)
    ):
        home = _stood_up(model, robot, config, start, data, notes)
    else:
        up = "+z" if config.up == "auto" else config.up
        if up != "+z" and has_free_joint(model, robot):  # any other base is turned in its spec
            data = ground.posed(model, turned_upright(model, robot, start.qpos, up))
        home = _facing(data, start, up, _plain_forward(model, robot, data, config, up, notes))
    home = _on_the_floor(model, robot, home, notes)
    return replace(home, notes=tuple(notes))


def record_home(spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, home: Home) -> None:
    """Write a pose into a spec, so that a stored copy has it whatever later solvers would find."""
    record = Record(home.keyframe, home.axes, home.heading, signature(robot, home.data))
    write_record(spec, model, home.data.qpos, record)


def _stood_up(
    model: mujoco.MjModel,
    robot: Robot,
    config: BodyConfig,
    start: Given,
    data: mujoco.MjData,
    notes: list[str],
) -> Home:
    """Return a robot with a free root turned upright, and on its legs if it has any."""
    limbs = find_limbs(model, robot, data)
    legged, up = Legged(model, robot, data, limbs), "+z"
    stands = start.keyframe >= 0 and legged.skeletons and not legged.own.flaw
    if not stands or config.up != "auto":
        qpos = start.qpos if len(start.held) == len(robot.joints) else _level(model, robot, start)
        guess = guess_up(model, robot, limbs, qpos) if config.up == "auto" else config.up
        upright = ground.posed(model, turned_upright(model, robot, qpos, guess))
        turned = Legged(model, robot, upright, limbs, guess)
        if turned.skeletons or config.up != "auto" or (guess != "+z" and not limbs):
            legged, data, up = turned, upright, guess
        elif not np.array_equal(upright.qpos, data.qpos):
            legged = Legged(model, robot, data, [])
    if up != "+z" and config.up == "auto":
        notes.append(f"Up is {up}, by how its legs or wheels are laid out. --body.up overrides.")
    if legged.skeletons and config.forward == "auto":
        home = _facing(data, start, up, legged.forward)
        if home.heading:
            way = f"{home.axes.forward}, by how its legs are laid out"
            notes.append(f"Forward is {way}. --body.forward overrides.")
            home = replace(home, chosen=True)
    else:
        home = _facing(data, start, up, _plain_forward(model, robot, data, config, up, notes))
    return _on_its_legs(legged, home, start, config, notes)


def _level(model: mujoco.MjModel, robot: Robot, start: Given) -> np.ndarray:
    """Return the starting pose, with the root as the file draws it if a keyframe tilts it."""
    qpos = start.qpos.copy()
    root = slice(*model.jnt_qposadr[robot.root_joints[0]] + np.array([3, 7]))
    inverse, turn = model.qpos0[root] * [1, -1, -1, -1], np.zeros(4)
    mujoco.mju_mulQuat(turn, qpos[root], inverse)
    if np.abs(turn[1:3]).max() > 1e-6:
        qpos[root] = model.qpos0[root]
    return qpos


def _on_its_legs(
    legged: Legged, home: Home, start: Given, config: BodyConfig, notes: list[str]
) -> Home:
    """Return the pose that was given if it will do, and else a solved one."""
    if not legged.skeletons:
        return replace(home, legs=())
    forward = home.frame[:, 0]
    stance = (
        legged.own if np.allclose(forward, legged.forward) else legged.judge(home.data, forward)
    )
    loose = {joint for leg in stance.legs for joint in leg.joints} - start.held
    given = start.keyframe >= 0
    # Legs of only a thigh and a shin are drawn as they stand. For walking, they too are bent.
    simple = all(len(leg.joints) == 2 for leg in stance.legs) and not config.servo.motors
    if (stance.flaw or not (given or simple)) and loose and legged.solvable:
        solved = legged.solve(forward, set(start.held), follow=given or bool(start.held))
        if stance.flaw or not solved.flaw:
            why = f"its keyframe does not stand: {stance.flaw}" if given else "the file gives none"
            why = "body.home leaves some joints out" if start.held else why
            notes[:] = [note for note in notes if not note.startswith("The home pose")]
            notes.append(f"A stance on {len(stance.legs)} legs is solved, since {why}.")
            stance, home = (
                solved,
                replace(home, data=solved.data, keyframe=-1, chosen=True, solved=True),
            )
    if stance.flaw:
        limits = legged.limits_in_the_way(stance)
        notes.append(f"It cannot stand: {stance.flaw}.{limits} --body.home sets a pose.")
    return replace(home, legs=stance.legs)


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
    directions = ground.travel(model, robot, data)[1]
    if robot.root == "planar" and np.all(np.abs(directions[:, 0]) < 0.1):
        notes.append("Forward is +y, since the root cannot move along x.")
        return Y
    if robot.root == "free" and config.home != AS_IN_FILE:
        axles = data.xaxis[list(find_wheels(model, data)[0])]
        if len(axles) > 1 and np.all(np.abs(axles[:, 0]) > 0.9):
            forward = positive_way(Y, up)
            way = nearest_axis(forward @ upright_matrix(up))
            notes.append(f"Forward is {way}, as its wheels roll. --body.forward overrides.")
            return forward
    return X


def _facing(data: mujoco.MjData, start: Given, up: str, forward: np.ndarray) -> Home:
    level = nearest_axis(forward)
    on_axis = np.array_equal(forward, AXES[level])
    heading = HEADINGS[level] if on_axis else float(np.arctan2(forward[1], forward[0]))
    axes = Axes(up, nearest_axis(forward @ upright_matrix(up)))
    chosen = up != "+z" or bool(start.held)
    return Home(data, start.keyframe, heading, None, 0.0, axes, None, chosen)


def _on_the_floor(model: mujoco.MjModel, robot: Robot, home: Home, notes: list[str]) -> Home:
    """Return a pose with its floor, and moved to stand on it if the file's height is far off."""
    data = home.data
    if not ground.can_fall(model, robot, data):
        return replace(home, legs=())
    floor = ground.floor_height(model, robot, data)
    if floor is None:
        return home
    lowest = min(ground.lowest_point(model, data, g) for g in ground.solid_geoms(model, robot))
    gap, stature = lowest - floor, data.subtree_com[robot.root_body, 2] - lowest
    # Keep the author's height if it is nearly right. A keyframe may hover, or sink in a little.
    low, high = (-0.1 * stature, np.inf) if home.keyframe >= 0 else (-1e-6, 0.3 * stature)
    if low <= gap <= high and not home.solved:
        return replace(home, floor=floor, gap=gap)
    addresses, directions = ground.travel(model, robot, data)
    lift = (0.002 if home.solved else 0.01) * stature - gap
    qpos = data.qpos.copy()
    qpos[addresses] += np.linalg.lstsq(directions.T, -lift * ground.DOWN)[0]
    notes.append(f"The robot is moved {lift:+.3f} m in height, to stand on the floor.")
    legs = home.legs and tuple(
        replace(leg, patch=leg.patch - lift * ground.DOWN) for leg in home.legs
    )
    return replace(home, data=ground.posed(model, qpos), floor=floor, gap=gap + lift, legs=legs)
