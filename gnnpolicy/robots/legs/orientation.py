"""Which limbs are legs, and which way is up and forward, from how the limbs are laid out.

Where the hips are does not depend on the pose that a file happens to call zero, so they decide
wherever they can. The axes are the file's own, unless the robot is plainly turned off them.
"""

from dataclasses import dataclass
from statistics import median

import mujoco
import numpy as np

from gnnpolicy.robots.legs.chains import Limb, geoms_outside
from gnnpolicy.robots.legs.geometry import margin, unit
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor as ground

X, Y, Z = np.eye(3)
AXES = {"+x": X, "-x": -X, "+y": Y, "-y": -Y, "+z": Z, "-z": -Z}
_QUARTER_TURN = np.array([Y, -X, np.zeros(3)])
_TURNS = {  # the shortest turns that bring each axis to +z, as quaternions
    "+x": [1, 0, -1, 0],
    "-x": [1, 0, 1, 0],
    "+y": [1, 1, 0, 0],
    "-y": [1, -1, 0, 0],
    "+z": [1, 0, 0, 0],
    "-z": [0, 1, 0, 0],
}


@dataclass(frozen=True)
class Axes:
    """The file's axes that are the robot's up and forward."""

    up: str = "+z"
    forward: str = "+x"


def nearest_axis(direction: np.ndarray) -> str:
    """Return the name of the axis that is closest to a direction."""
    return max(AXES, key=lambda name: round(float(AXES[name] @ direction), 6))


def upright_turn(up: str) -> np.ndarray:
    """Return the quaternion that turns the axis `up` to +z."""
    return unit(np.array(_TURNS[up], float))


def upright_matrix(up: str) -> np.ndarray:
    """Return that turn as a `[3, 3]`."""
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, upright_turn(up))
    return matrix.reshape(3, 3).round()


def positive_way(direction: np.ndarray, up: str) -> np.ndarray:
    """Return a level direction or its opposite: the one along a positive axis of the file."""
    return direction if nearest_axis(direction @ upright_matrix(up))[0] == "+" else -direction


def left_of(directions: np.ndarray) -> np.ndarray:
    """Return the level parts of `[..., 3]`, turned a quarter to the left."""
    return directions @ _QUARTER_TURN


def find_up(limbs: list[Limb], poses: list[mujoco.MjData], centre: np.ndarray) -> str:
    """Return +z, unless the limbs say +y or -y. `centre` is the centre of mass of the trunk."""
    family = _main_family(limbs, 1.25)
    if len(family) < 2:
        return "+z"
    hips = _hips(family, poses[0])
    length = family[0].length
    hanging = sum(
        unit(hips - [limb.tip_point(data) for limb in family]).mean(axis=0) for data in poses
    )
    spreads, directions = np.linalg.svd(hips - hips.mean(axis=0))[1:]
    if len(family) > 2 and spreads[1] > 0.05 * length:
        # Hips lie in a level plane. If it is upright, they include a humanoid's shoulders.
        if abs(directions[2] @ Y) < 0.9:
            return "+z"
        rows = np.ptp(hips, axis=0)
        if hanging @ Z > 1.2 and abs(hanging @ Y) < 0.6 and rows[2] > 0.3 * length:
            return "+z"
        return "-y" if hanging @ Y < -0.6 else "+y"
    # A biped carries its trunk above its hips, and its legs hang below them.
    lift = (centre - hips.mean(axis=0)) / length
    evidence = hanging + lift / max(0.1, float(np.linalg.norm(lift)))
    if abs(evidence @ Y) > max(1.0, 1.5 * abs(evidence @ Z)) and abs(directions[0] @ Y) < 0.5:
        return "+y" if evidence @ Y > 0 else "-y"
    return "+z"


def pick_legs(
    model: mujoco.MjModel, robot: Robot, limbs: list[Limb], data: mujoco.MjData
) -> list[Limb]:
    """Return the limbs of an upright robot that are legs: two or more, or none."""
    family = _main_family(limbs, 1.6)
    if len(family) < 2:
        return []
    length = median(limb.length for limb in family)
    floors = {limb: data.xanchor[limb.joints[0], 2] - limb.length for limb in limbs}
    floor = median(sorted(floors[limb] for limb in family)[: max(2, len(family) // 2)])
    legs = [limb for limb in family if floors[limb] < floor + 0.4 * length]
    legs += _unlike_legs([limb for limb in limbs if limb not in family], legs, data, length)
    legs = _without_raised(legs, data, length)
    if len(legs) < 2:
        return []

    hips, centre = _hips(legs, data), data.subtree_com[robot.root_body]
    if margin(hips, centre) < -0.6 * length:
        return []
    if len(legs) == 2 and np.linalg.norm(hips[0] - hips[1]) > 1.5 * length:
        return []
    # Legs reach below the trunk, which the arms of a base that slides or flies do not.
    tops = [limb.joints[0] for limb in limbs]
    trunk = geoms_outside(model, ground.solid_geoms(model, robot), tops)
    return [] if (data.geom_xpos[trunk, 2] < floor).any() else legs


def _hips(limbs: list[Limb], data: mujoco.MjData) -> np.ndarray:
    return data.xanchor[[limb.joints[0] for limb in limbs]]


def _alike(first: Limb, second: Limb, ratio: float) -> bool:
    """Whether two limbs have as many joints, and lengths within a ratio. Masses vary more."""
    return (
        len(first.joints) == len(second.joints)
        and 1 / ratio < first.length / second.length < ratio
        and second.mass / ratio**2 <= first.mass <= second.mass * ratio**2
    )


def _main_family(limbs: list[Limb], ratio: float) -> list[Limb]:
    """Return the heaviest set of two like limbs or more. Arms, necks and tails weigh less."""
    builds = {(len(m.joints), f"{m.length:.3g}", f"{m.mass:.3g}"): m for m in limbs}.values()
    families = [[other for other in limbs if _alike(limb, other, ratio)] for limb in builds]
    families = [family for family in families if len(family) > 1]
    return max(families, key=lambda family: sum(m.mass * m.length for m in family), default=[])


def _unlike_legs(
    others: list[Limb], legs: list[Limb], data: mujoco.MjData, length: float
) -> list[Limb]:
    """Return the limbs of another build that begin level with the legs, off the middle line."""
    hips = _hips(legs, data)
    found = []
    for limb in others:
        hip = data.xanchor[limb.joints[0]]
        level = abs(hip[2] - hips[:, 2].mean()) < 0.15 * length
        # An odd leg is in line with others both along x and along y. A tail is between two.
        in_line = np.abs(hip - hips)[:, :2] < 0.2 * np.ptp(hips, axis=0)[:2]
        paired = any(other is not limb and _alike(limb, other, 1.05) for other in others)
        if level and 0.55 < limb.length / length < 1.6 and (paired or in_line.any(axis=0).all()):
            found.append(limb)
    return found


def _without_raised(legs: list[Limb], data: mujoco.MjData, length: float) -> list[Limb]:
    """Leave out claws: limbs held high, in a pose that stands on four others unlike them."""
    if len(legs) <= 4:
        return legs
    heights = np.array([limb.tip_point(data)[2] for limb in legs])
    heights -= heights.min()
    down = [limb for limb, height in zip(legs, heights, strict=True) if height < 0.05 * length]
    if len(down) < 4:
        return legs
    return [
        limb
        for limb, height in zip(legs, heights, strict=True)
        if height < 0.5 * length or any(_alike(limb, other, 1.05) for other in down)
    ]
