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
from gnnpolicy.robots.scene import floor

X, Y, Z = np.eye(3)
AXES = {"+x": X, "-x": -X, "+y": Y, "-y": -Y, "+z": Z, "-z": -Z}
# The greatest ratios between the lengths of limbs that count as alike:
_MIRROR_IMAGES = 1.05
_ALIKE_FOR_UP = 1.25
_ALIKE_AS_LEGS = 1.6
# As shares of a leg's length:
_MAX_SHORTFALL = 0.4  # by which a leg, stretched straight down, may miss the floor
_MAX_OVERHANG = 0.6  # of the centre of mass, outside the hips
_MAX_BIPED_WIDTH = 1.5  # between two hips
_MAX_HIP_STEP = 0.15  # in height, between an unlike leg's hip and the others
_MIN_UNLIKE_LENGTH = 0.55
_FOOT_DOWN = 0.05  # the height up to which a tip is on the floor
_CLAW_RAISED = 0.5  # the height from which it is held up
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
    family = _main_family(limbs, _ALIKE_FOR_UP)
    if len(family) < 2:
        return "+z"
    hips = _hips(family, poses[0])
    length = family[0].length
    # The mean direction from tips to hips, summed over the two poses: up to 2 long, and upward.
    tips_to_hips = np.zeros(3)
    for pose in poses:
        tips_to_hips += unit(hips - [limb.tip_point(pose) for limb in family]).mean(axis=0)
    _, spreads, principal_axes = np.linalg.svd(hips - hips.mean(axis=0))
    hips_span_a_plane = len(family) > 2 and spreads[1] > 0.05 * length
    if hips_span_a_plane:
        height_range = np.ptp(hips[:, 2]) / length
        return _up_from_plane(principal_axes[2], tips_to_hips, height_range)
    return _up_from_line(principal_axes[0], tips_to_hips, (centre - hips.mean(axis=0)) / length)


def _up_from_plane(normal: np.ndarray, tips_to_hips: np.ndarray, height_range: float) -> str:
    """Return up for hips that lie in a plane, which is level on all but a humanoid.

    `height_range` is the hips' extent along z, in limb lengths.
    """
    if abs(normal @ Y) < 0.9:
        return "+z"
    # An upright plane whose limbs hang along -z is that of a humanoid's hips and shoulders.
    hangs_along_z = tips_to_hips @ Z > 1.2 and abs(tips_to_hips @ Y) < 0.6
    if hangs_along_z and height_range > 0.3:
        return "+z"
    return "-y" if tips_to_hips @ Y < -0.6 else "+y"


def _up_from_line(hip_line: np.ndarray, tips_to_hips: np.ndarray, to_trunk: np.ndarray) -> str:
    """Return up for hips on a line: a biped carries its trunk above them, and its legs hang below.

    `to_trunk` runs from the hips to the trunk's centre of mass, in limb lengths.
    """
    upward = tips_to_hips + to_trunk / max(0.1, float(np.linalg.norm(to_trunk)))
    plainly_along_y = abs(upward @ Y) > max(1.0, 1.5 * abs(upward @ Z))
    if plainly_along_y and abs(hip_line @ Y) < 0.5:
        return "+y" if upward @ Y > 0 else "-y"
    return "+z"


def pick_legs(
    model: mujoco.MjModel, robot: Robot, limbs: list[Limb], data: mujoco.MjData
) -> list[Limb]:
    """Return the limbs of an upright robot that are legs: two or more, or none."""
    family = _main_family(limbs, _ALIKE_AS_LEGS)
    if len(family) < 2:
        return []
    length = median(limb.length for limb in family)
    # The floor is about where the lower half of the family would end, stretched straight down.
    depths = {limb: data.xanchor[limb.joints[0], 2] - limb.length for limb in family}
    floor_height = median(sorted(depths.values())[: max(2, len(family) // 2)])
    legs = [limb for limb in family if depths[limb] < floor_height + _MAX_SHORTFALL * length]
    legs += _unlike_legs([limb for limb in limbs if limb not in family], legs, data, length)
    legs = _without_raised(legs, data, length)
    if len(legs) < 2:
        return []

    hips = _hips(legs, data)
    if margin(hips, data.subtree_com[robot.root_body]) < -_MAX_OVERHANG * length:
        return []
    if len(legs) == 2 and np.linalg.norm(hips[0] - hips[1]) > _MAX_BIPED_WIDTH * length:
        return []
    # Legs reach below the trunk, which the arms of a base that slides or flies do not.
    first_joints = [limb.joints[0] for limb in limbs]
    trunk_geoms = geoms_outside(model, floor.solid_geoms(model, robot), first_joints)
    return [] if (data.geom_xpos[trunk_geoms, 2] < floor_height).any() else legs


def _hips(limbs: list[Limb], data: mujoco.MjData) -> np.ndarray:
    """Return where each limb's first joint is in the world, `[limbs, 3]`."""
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
    # One limb of each build is enough to seed a family, which saves time on hundreds of legs.
    builds = {(len(limb.joints), f"{limb.length:.3g}", f"{limb.mass:.3g}"): limb for limb in limbs}
    families = [[limb for limb in limbs if _alike(seed, limb, ratio)] for seed in builds.values()]
    families = [family for family in families if len(family) > 1]

    def bulk(family: list[Limb]) -> float:
        return sum(limb.mass * limb.length for limb in family)

    return max(families, key=bulk, default=[])


def _unlike_legs(
    others: list[Limb], legs: list[Limb], data: mujoco.MjData, length: float
) -> list[Limb]:
    """Return the limbs of another build that begin level with the legs, off the middle line."""
    hips = _hips(legs, data)
    found = []
    for limb in others:
        hip = data.xanchor[limb.joints[0]]
        is_level = abs(hip[2] - hips[:, 2].mean()) < _MAX_HIP_STEP * length
        is_leg_sized = _MIN_UNLIKE_LENGTH < limb.length / length < _ALIKE_AS_LEGS
        # An odd leg is in line with others both along x and along y. A tail is between two.
        in_line = np.abs(hip - hips)[:, :2] < 0.2 * np.ptp(hips, axis=0)[:2]  # [legs, 2]
        paired = any(other is not limb and _alike(limb, other, _MIRROR_IMAGES) for other in others)
        if is_level and is_leg_sized and (paired or in_line.any(axis=0).all()):
            found.append(limb)
    return found


def _without_raised(legs: list[Limb], data: mujoco.MjData, length: float) -> list[Limb]:
    """Leave out claws: limbs held high, in a pose that stands on four others unlike them."""
    if len(legs) <= 4:
        return legs
    tip_heights = {limb: limb.tip_point(data)[2] for limb in legs}
    lowest = min(tip_heights.values())
    grounded = [limb for limb in legs if tip_heights[limb] - lowest < _FOOT_DOWN * length]
    if len(grounded) < 4:
        return legs
    return [
        limb
        for limb in legs
        if tip_heights[limb] - lowest < _CLAW_RAISED * length
        or any(_alike(limb, other, _MIRROR_IMAGES) for other in grounded)
    ]
