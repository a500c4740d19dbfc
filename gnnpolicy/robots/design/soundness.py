"""Whether a design, once it is loaded, is still the robot that its numbers describe."""

from collections.abc import Mapping
from math import isclose

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.motors import Motor, read_motors
from gnnpolicy.robots.io.repairs import overlapping
from gnnpolicy.robots.robot import label

Pairs = set[tuple[int, int]]
_SIGNATURE_BASE = 1 << 16  # MuJoCo stores an excluded pair as body1 * this + body2
_LIMIT_TOLERANCE = 1e-4  # relative. A design's file has six digits.


def touching(body: Body) -> Pairs:
    """Return the pairs of bodies that overlap at home, or that are let pass through each other."""
    excluded = [
        divmod(int(signature), _SIGNATURE_BASE) for signature in body.model.exclude_signature
    ]
    return {*overlapping(body), *((min(pair), max(pair)) for pair in excluded)}


def invalid_reason(body: Body, original: Body, motors: Mapping[int, Motor], allowed: Pairs) -> str:
    """Return why a design's body cannot be compared with the original, or "" if it can.

    Args:
        body: the design, loaded.
        original: the robot that it was made from.
        motors: those that it is meant to have.
        allowed: what `touching` returns for the original.
    """
    model = body.model
    if {leg.joints for leg in body.legs} != {leg.joints for leg in original.legs}:
        return "its legs are too unlike for it to stand on all of them"
    if body.home.axes != original.home.axes:
        return "it would face another way, unless --body.forward and --body.up are set"
    if new_overlaps := touching(body) - allowed:
        names = [label(model, "body", link) for link in min(new_overlaps)]
        return " and ".join(names) + " overlap as it stands"
    for joint, loaded in read_motors(body, motors).items():
        if not _has_limits_of(loaded, motors[joint]):
            return f"the limits of {label(model, 'joint', joint)} would pass for placeholders"
    return ""


def _has_limits_of(loaded: Motor, intended: Motor) -> bool:
    """Whether a loaded motor has the intended torque, and any intended top speed."""
    if not isclose(loaded.torque, intended.torque, rel_tol=_LIMIT_TOLERANCE):
        return False
    return not intended.speed or isclose(loaded.speed, intended.speed, rel_tol=_LIMIT_TOLERANCE)
