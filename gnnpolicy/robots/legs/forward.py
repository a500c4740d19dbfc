"""Which way a robot on legs faces, and whether its build leaves that in doubt.

Its hips and knees give the line along which it walks. Its toes, its knees and the custom that
files face +x then each have a vote on which end of that line is the front.
"""

from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.robots.legs.geometry import unit
from gnnpolicy.robots.legs.orientation import X, Y, left_of, positive_way
from gnnpolicy.robots.legs.skeleton import Skeleton

_ON_AXIS = 0.98  # the cosine from which forward is taken to be exactly along x or y
_BENT = 0.3  # the sine from which a knee's way is plain
# How far a sole's middle lies ahead of its ankle, in limb lengths:
_MIN_TOE_LEAD = 0.01
_PLAIN_TOE_LEAD = 0.05
# The weights of the votes. Only a biped's toes or knees can outvote the custom alone.
_CUSTOM = 1.0
_CUSTOM_OFF_X = 0.1
_BIPED_TOES = 2.0
_HUMAN_KNEES = 1.5
_OTHER_SIGN = 0.75
_CRAB_WIDTH = 1.5  # along the knees' axes over across them, between the hips


class Forward(NamedTuple):
    """The way that a robot faces."""

    direction: np.ndarray
    """Level, in the world."""
    doubt: str = ""
    """Why it may be wrong, or ""."""


def find_forward(
    skeletons: list[Skeleton], poses: list[mujoco.MjData], drawn: mujoco.MjData, up: str
) -> Forward:
    """Return the way that an upright robot walks.

    `poses` are its working pose, and then any other that may show its knees bent. `drawn` is its
    zero pose.
    """
    working = poses[0]
    forward, along_x, doubt = _walking_line(skeletons, working, up)
    toes = _toe_vote(skeletons, working, forward)
    knees = _knee_vote(skeletons, poses, drawn, forward)
    if toes + knees + (_CUSTOM if along_x else _CUSTOM_OFF_X) < 0:
        return Forward(-forward, doubt or _doubt(-toes, -knees, is_customary=False))
    return Forward(forward, doubt or _doubt(toes, knees, is_customary=along_x))


def plain_forward(skeletons: list[Skeleton], data: mujoco.MjData, up: str) -> Forward:
    """Return the way of a robot that faces -x only if its toes and its knees both say so."""
    forward, along_x, _ = _walking_line(skeletons, data, up)
    votes = [_toe_vote(skeletons, data, forward), _knee_vote(skeletons, [data], data, forward)]
    faces_back = max(votes) < 0 if along_x else (votes[0] or votes[1]) < 0
    return Forward(-forward if faces_back else forward)


def _walking_line(
    skeletons: list[Skeleton], data: mujoco.MjData, up: str
) -> tuple[np.ndarray, bool, str]:
    """Return the line's positive direction, whether that is nearer x than y, and any doubt."""
    lateral, doubt = _lateral_axis(skeletons, data)
    forward = -left_of(lateral)
    along_x = bool(abs(forward[0]) > abs(forward[1]) - 1e-6)
    axis = X if along_x else Y
    if abs(forward @ axis) > _ON_AXIS:
        forward = axis
    return positive_way(forward, up), along_x, doubt


def _doubt(toes: float, knees: float, is_customary: bool) -> str:
    """Return what speaks against the chosen front, given the votes for it."""
    if toes < 0:
        return "its soles reach further behind their ankles than ahead"
    if knees < 0:
        return "its knees bend the other way from most robots'"
    if toes > _HUMAN_KNEES or (is_customary and (toes or knees)):
        return ""
    if knees:
        return "little but its knees tells front from back, and some robots' bend the other way"
    return "its legs do not tell front from back"


def _lateral_axis(skeletons: list[Skeleton], data: mujoco.MjData) -> tuple[np.ndarray, str]:
    """Return the level direction from side to side, either way round, and any doubt about it."""
    level = X + Y  # multiplying by it drops z
    hips = data.xanchor[[leg.limb.joints[0] for leg in skeletons]]
    extent_x, extent_y, _ = np.ptp(hips, axis=0)
    if len(skeletons) == 2 and max(extent_x, extent_y) > 1e-3 * skeletons[0].limb.length:
        return unit((hips[0] - hips[1]) * level), ""

    knee_axes = data.xaxis[[leg.knee_joint for leg in skeletons]] * level
    _, spreads, principal_axes = np.linalg.svd(knee_axes)
    knees_fan_out = spreads[1] >= 0.5 * spreads[0]
    if knees_fan_out or any(leg.sprawled for leg in skeletons):
        # Sprawled legs stand out to the sides, so their knees' axes run lengthways.
        # Both of these run from -1 to 1, and x is forward unless they plainly say otherwise.
        longer_in_y = (extent_y - extent_x) / (extent_y + extent_x + 1e-9)
        knees_along_y = (abs(knee_axes[:, 1]) - abs(knee_axes[:, 0])).mean()
        along_y = longer_in_y + knees_along_y
        doubt = "its legs stand out alike on all sides" if abs(along_y) < 0.3 else ""
        return (X if along_y > 0.15 else Y), doubt

    knee_axis = principal_axes[0]
    across = left_of(knee_axis)
    if np.ptp(hips @ knee_axis) <= _CRAB_WIDTH * np.ptp(hips @ across):
        return knee_axis, ""
    # A crab and a short, wide dog have the same build, so the custom decides.
    doubt = "its knees bend across the length of its body"
    return (knee_axis if abs(knee_axis[1]) > abs(across[1]) else across), doubt


def _toe_vote(skeletons: list[Skeleton], data: mujoco.MjData, forward: np.ndarray) -> float:
    """Return a vote that is positive if the soles lie ahead of their ankles."""
    lead = 0.0
    for leg in skeletons:
        if leg.has_sole:
            # Which way the toes point once the sole is turned down, about the lateral axis.
            normal = data.xmat[leg.body].reshape(3, 3) @ leg.normal
            offset = leg.foot_point(data) - data.xanchor[leg.bending[-1]]
            lead += offset @ np.cross(normal, left_of(forward)) / leg.limb.length / len(skeletons)
    if abs(lead) < _MIN_TOE_LEAD:
        return 0.0
    weight = _BIPED_TOES if len(skeletons) == 2 else _OTHER_SIGN
    return weight * float(np.clip(lead / _PLAIN_TOE_LEAD, -1, 1))


def _knee_vote(
    skeletons: list[Skeleton], poses: list[mujoco.MjData], drawn: mujoco.MjData, forward: np.ndarray
) -> float:
    """Return a vote that is positive if a biped's knees point ahead, or another robot's back."""
    bends = (_knee_bend(skeletons, pose, forward) for pose in poses)
    bend = next((bend for bend in bends if abs(bend) >= _BENT), 0.0)
    if not bend or any(leg.sprawled for leg in skeletons):
        return 0.0
    if len(skeletons) > 2:
        return -_OTHER_SIGN * float(np.sign(bend))
    # Legs like a bird's are drawn bent, or have no soles. A humanoid's are drawn straight.
    has_soles = all(leg.has_sole for leg in skeletons)
    is_human = has_soles and abs(_knee_bend(skeletons, drawn, forward)) < _BENT
    return (_HUMAN_KNEES if is_human else _OTHER_SIGN) * float(np.sign(bend))


def _knee_bend(skeletons: list[Skeleton], data: mujoco.MjData, forward: np.ndarray) -> float:
    """Return the mean sine of the knees' bends, positive if they point ahead."""
    return float(np.mean([np.cross(*leg.bones(data)) @ left_of(forward) for leg in skeletons]))
