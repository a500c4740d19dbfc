"""Whether a design, once it is loaded, is still the robot that its numbers describe."""

from collections.abc import Mapping
from math import isclose

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.motors import Motor, read_motors
from gnnpolicy.robots.io.repairs import overlapping
from gnnpolicy.robots.robot import label

Pairs = set[tuple[int, int]]


def touching(body: Body) -> Pairs:
    """Return the pairs of bodies that overlap at home, or that are let pass through each other."""
    excluded = [divmod(int(signature), 1 << 16) for signature in body.model.exclude_signature]
    return {*overlapping(body), *((min(pair), max(pair)) for pair in excluded)}


def flaw(body: Body, original: Body, motors: Mapping[int, Motor], allowed: Pairs) -> str:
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
    for pair in sorted(touching(body) - allowed):
        return " and ".join(label(model, "body", end) for end in pair) + " overlap as it stands"
    for joint, found in read_motors(body, motors).items():
        wanted = motors[joint]
        limits = [(found.torque, wanted.torque), (found.speed, wanted.speed or found.speed)]
        if not all(isclose(*pair, rel_tol=1e-4) for pair in limits):
            return f"the limits of {label(model, 'joint', joint)} would pass for placeholders"
    return ""
