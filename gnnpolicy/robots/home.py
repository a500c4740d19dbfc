"""The home pose: where episodes start, and what orientations and servo offsets refer to."""

from dataclasses import dataclass, replace

import mujoco
import numpy as np
from mujoco import mjtJoint, mjtObj

from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots import ground, poses
from gnnpolicy.robots.axes import AXES, Axes, X, Y, nearest_axis, upright_matrix
from gnnpolicy.robots.legs import Leg
from gnnpolicy.robots.limbs import find_limbs
from gnnpolicy.robots.robot import Robot, label
from gnnpolicy.robots.standing import Legged, Stance, frame_of, guess_up, turned_upright
from gnnpolicy.robots.wheels import find_wheels

RECORD = "gnnpolicy/home"
"""The name of the keyframe and the `<numeric>` that keep a chosen pose with its robot."""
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
    notes: tuple[str, ...] = ()
    """How it was arrived at."""

    @property
    def frame(self) -> np.ndarray:
        """The robot's forward, left and up as world vectors, in the columns of a `[3, 3]`."""
        return frame_of(np.array([np.cos(self.heading), np.sin(self.heading)]))


@dataclass(frozen=True)
class _Start:
    """The pose that the file and the settings give."""

    qpos: np.ndarray
    keyframe: int
    held: frozenset[int] = frozenset()
    """The joints that the settings place."""
    record: np.ndarray | None = None


def find_home(model: mujoco.MjModel, robot: Robot, config: BodyConfig, solve: bool) -> Home:
    """Return a pose clear of the floor: the file's own or, with `solve`, one that stands."""
    said: list[str] = []
    start = _start(model, robot, config, said)
    data = ground.posed(model, start.qpos)
    free = robot.mobile and model.jnt_type[robot.root_joints[0]] == mjtJoint.mjJNT_FREE
    if start.record is not None:
        up, forward = (list(AXES)[int(index)] for index in start.record[:2])
        home = Home(data, start.keyframe, start.record[2], None, 0.0, Axes(up, forward), None, True)
        if np.allclose(start.record[3:], _signature(robot, data), atol=1e-4):
            return _on_the_floor(model, robot, home, [])
        if free:  # its sizes have been changed since
            home = _stood_up(model, robot, config, start, home, said)
    elif solve and free and config.home != AS_IN_FILE and ground.can_fall(model, robot, data):
        home = _stood_up(model, robot, config, start, None, said)
    else:
        up = "+z" if config.up == "auto" else config.up
        if free and up != "+z":  # any other base is turned in its spec
            data = ground.posed(model, turned_upright(model, robot, start.qpos, up))
        home = _facing(data, start, up, _plain_forward(model, robot, data, config, up, said))
    home = _on_the_floor(model, robot, home, said)
    return replace(home, notes=tuple(said))


def record_home(spec: mujoco.MjSpec, model: mujoco.MjModel, robot: Robot, home: Home) -> None:
    """Write a pose into a spec, so that a stored copy has it whatever later solvers would find."""
    forget_home(spec)
    key = spec.add_key(name=RECORD, qpos=home.data.qpos)
    if home.keyframe >= 0:
        for name in ("ctrl", "act", "mpos", "mquat"):
            setattr(key, name, getattr(model, f"key_{name}")[home.keyframe])
    axes = [list(AXES).index(name) for name in (home.axes.up, home.axes.forward)]
    values = [*axes, home.heading, *_signature(robot, home.data)]
    spec.add_numeric(name=RECORD, data=values, size=len(values))


def recorded_up(model: mujoco.MjModel) -> str:
    """Return the axis that was up when a pose was recorded, or +z if none was."""
    if mujoco.mj_name2id(model, mjtObj.mjOBJ_NUMERIC, RECORD) < 0:
        return "+z"
    return list(AXES)[int(model.numeric(RECORD).data[0])]


def forget_home(spec: mujoco.MjSpec) -> bool:
    """Take a recorded pose out of a spec, and return whether it had one."""
    records = [element for element in [*spec.keys, *spec.numerics] if element.name == RECORD]
    for element in records:
        spec.delete(element)
    return bool(records)


def _signature(robot: Robot, data: mujoco.MjData) -> np.ndarray:
    """Return six lengths, of which any change to a robot's sizes or masses moves some."""
    centre = data.subtree_com[robot.root_body]
    offsets = data.xipos[robot.bodies] - centre
    return np.concatenate([offsets.mean(axis=0), np.abs(offsets).mean(axis=0)])


def _start(model: mujoco.MjModel, robot: Robot, config: BodyConfig, notes: list[str]) -> _Start:
    recorded = mujoco.mj_name2id(model, mjtObj.mjOBJ_KEY, RECORD)
    if recorded >= 0 and mujoco.mj_name2id(model, mjtObj.mjOBJ_NUMERIC, RECORD) >= 0:
        return _Start(model.key_qpos[recorded].copy(), recorded, record=model.numeric(RECORD).data)
    named = isinstance(config.home, str) and config.home not in ("auto", AS_IN_FILE)
    keyframe = _keyframe(model, str(config.home)) if named else poses.home_keyframe(model, robot)
    if keyframe >= 0:
        qpos = poses.keyframe_pose(model, robot, keyframe)
        notes.append(f"The home pose is the keyframe '{label(model, 'keyframe', keyframe)}'.")
    else:
        qpos = poses.default_pose(model, robot, notes)
    if isinstance(config.home, str):
        return _Start(qpos, keyframe, frozenset(robot.joints if named else ()))
    held = {_joint(model, robot, name, at): at for name, at in config.home.items()}
    qpos[model.jnt_qposadr[list(held)]] = list(held.values())
    poses.follow_leaders(model, qpos)
    notes[:] = [f"The home pose has {len(held)} joints where body.home puts them."]
    return _Start(qpos, -1, frozenset(held))


def _keyframe(model: mujoco.MjModel, name: str) -> int:
    names = [model.key(key).name for key in range(model.nkey)]
    if name not in names:
        advice = suggest(name, filter(None, names)) if any(names) else "Give a table of joints."
        raise Error(f"body.home: it has no keyframe named '{name}'. {advice}")
    return names.index(name)


def _joint(model: mujoco.MjModel, robot: Robot, name: str, position: float) -> int:
    scalar = [joint for joint in robot.joints if model.jnt_type[joint] >= int(mjtJoint.mjJNT_SLIDE)]
    joints = {label(model, "joint", joint): joint for joint in scalar}
    if name not in joints:
        raise Error(f"body.home: it has no hinge or slide named '{name}'. {suggest(name, joints)}")
    low, high = model.jnt_range[joints[name]]
    if model.jnt_limited[joints[name]] and not low - 1e-6 <= position <= high + 1e-6:
        raise Error(
            f"body.home puts '{name}' at {position:g}, outside its limits. Give a position from "
            f"{low:.4g} to {high:.4g}, in radians or metres."
        )
    return joints[name]


def _stood_up(
    model: mujoco.MjModel,
    robot: Robot,
    config: BodyConfig,
    start: _Start,
    before: Home | None,
    notes: list[str],
) -> Home:
    """Return a robot with a free root turned upright, and on its legs if it has any."""
    data = ground.posed(model, start.qpos)
    limbs = find_limbs(model, robot, data)
    legged = Legged(model, robot, data, limbs)
    given = start.keyframe >= 0
    stands = given and legged.skeletons and not legged.judge(data, X).flaw
    if before or (stands and config.up == "auto"):
        up = "+z"
    else:
        qpos = start.qpos if len(start.held) == len(robot.joints) else _level(model, robot, start)
        level = ground.posed(model, qpos)
        up = guess_up(model, robot, limbs, level) if config.up == "auto" else config.up
        upright = ground.posed(model, turned_upright(model, robot, qpos, up))
        legged = Legged(model, robot, upright, limbs)
        if legged.skeletons or config.up != "auto":
            data = upright
        else:
            up = "+z"

    if before:
        home = before
    elif legged.skeletons and config.forward == "auto":
        home = _facing(data, start, up, legged.forward())
    else:
        home = _facing(data, start, up, _plain_forward(model, robot, data, config, up, notes))
    if not legged.skeletons:
        return replace(home, legs=())

    stance = _stance(legged, home.frame[:, 0], start, config.servo.motors, notes)
    if up != "+z" and config.up == "auto":
        notes.append(f"Up is {up}, by how its legs are laid out. --body.up overrides.")
    if home.heading and not before and config.forward == "auto":
        way = f"{home.axes.forward}, by how its legs are laid out"
        notes.append(f"Forward is {way}. --body.forward overrides.")
    if stance.data is data:
        return replace(home, legs=stance.legs, chosen=home.chosen or bool(home.heading))
    return replace(home, data=stance.data, keyframe=-1, legs=stance.legs, chosen=True)


def _level(model: mujoco.MjModel, robot: Robot, start: _Start) -> np.ndarray:
    """Return the starting pose, with the root as the file draws it if a keyframe tilts it."""
    qpos = start.qpos.copy()
    root = slice(*model.jnt_qposadr[robot.root_joints[0]] + np.array([3, 7]))
    inverse, turn = model.qpos0[root] * [1, -1, -1, -1], np.zeros(4)
    mujoco.mju_mulQuat(turn, qpos[root], inverse)
    if np.abs(turn[1:3]).max() > 1e-6:
        qpos[root] = model.qpos0[root]
    return qpos


def _stance(
    legged: Legged, forward: np.ndarray, start: _Start, motors: bool, notes: list[str]
) -> Stance:
    """Return the pose that was given if it will do, and else a solved one."""
    own = legged.judge(legged.poses[0], forward)
    joints = {joint for leg in own.legs for joint in leg.joints}
    given = start.keyframe >= 0
    # Thighs and shins alone, as toys have, are drawn as they stand. To walk, they too must bend.
    stilts = all(len(leg.joints) == 2 for leg in own.legs) and not motors and not start.held
    stance = own
    if legged.solvable and joints - start.held and (own.flaw or not (given or stilts)):
        solved = legged.solve(forward, set(start.held), follow=given or bool(start.held))
        if own.flaw or not solved.flaw:
            stance = solved
            why = f"its keyframe does not stand: {own.flaw}" if given else "the file gives none"
            why = "body.home leaves some joints out" if start.held else why
            notes[:] = [f"A stance on {len(own.legs)} legs is solved, since {why}."]
    if stance.flaw:
        limits = legged.limits_in_the_way(stance)
        notes.append(f"It cannot stand: {stance.flaw}.{limits} --body.home sets a pose.")
    return stance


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
            way = nearest_axis(Y @ upright_matrix(up))
            notes.append(f"Forward is {way}, as its wheels roll. --body.forward overrides.")
            return Y
    return X


def _facing(data: mujoco.MjData, start: _Start, up: str, forward: np.ndarray) -> Home:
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
    solved = home.chosen and home.keyframe < 0
    if low <= gap <= high and not solved:
        return replace(home, floor=floor, gap=gap)
    addresses, directions = ground.travel(model, robot, data)
    lift = (0.002 if solved else 0.01) * stature - gap
    qpos = data.qpos.copy()
    qpos[addresses] += np.linalg.lstsq(directions.T, -lift * ground.DOWN)[0]
    notes.append(f"The robot is moved {lift:+.3f} m in height, to stand on the floor.")
    legs = home.legs and tuple(
        replace(leg, patch=leg.patch - lift * ground.DOWN) for leg in home.legs
    )
    return replace(home, data=ground.posed(model, qpos), floor=floor, gap=gap + lift, legs=legs)
