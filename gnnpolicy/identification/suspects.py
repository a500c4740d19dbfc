"""The wirings that one more mistake, or one fewer, would make of a given one."""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np
from scipy.spatial.transform import Rotation

from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.trace import Trace
from gnnpolicy.identification.wiring import Side, Wiring

TRIED_ZERO = 0.2  # rad
TRIED_TILT = np.radians(10)
RIGHT_ANGLES = Rotation.create_group("O")
"""The 24 ways to mount a sensor square to a link."""
_LARGE_ZEROS = (0.6, np.pi / 2)  # rad; with `TRIED_ZERO`, where the search for a zero starts
_ONE_SIDE: tuple[Side, ...] = ("encoder", "command")
_BETTER_TRACKING = 0.8  # the share of its error that a servo may keep, once one side is mended
_LEAST_OFFSET = 0.1  # rad, between a joint and its target


def single_mistakes(rig: Rig, wiring: Wiring) -> list[Wiring]:
    """Return the wirings of which a replay says whether it has ruled them out."""
    joints = np.flatnonzero(rig.is_modelled).tolist()
    wirings = [wiring.swapped([pair]) for pair in combinations(joints, 2)]
    for joint in joints:
        wirings.append(wiring.reversed({joint: 0.0}))
        wirings += [wiring.shifted({joint: zero}) for zero in (-TRIED_ZERO, TRIED_ZERO)]
    if rig.is_free:
        tilts = Rotation.from_rotvec(TRIED_TILT * np.vstack([np.eye(3), -np.eye(3)]))
        turns = [turn for turn in RIGHT_ANGLES if turn.magnitude() > 0]
        wirings += [wiring.turned(turn) for turn in (*turns, *tilts)]
    return wirings


def suspects(rig: Rig, trace: Trace, wiring: Wiring) -> list[Wiring]:
    """Return each wiring that is worth trying after this one. `trace` may be a sample of steps."""
    wirings = [
        *(wiring.without(fault) for fault in wiring.faults()),
        *single_mistakes(rig, wiring),
        *_large_zeros(rig, wiring),
        *_in_several_legs(rig, wiring),
        *_on_one_side(rig, trace, wiring),
    ]
    return [suspect for suspect in dict.fromkeys(wirings) if suspect != wiring]


def _large_zeros(rig: Rig, wiring: Wiring) -> Iterator[Wiring]:
    for joint in np.flatnonzero(rig.is_modelled).tolist():
        # A reversed joint that was zeroed in the home pose is right there, and wrong elsewhere.
        yield wiring.reversed({joint: rig.home[joint]})
        for zero, way in product(_LARGE_ZEROS, (-1, 1)):
            yield wiring.shifted({joint: way * zero})


def _in_several_legs(rig: Rig, wiring: Wiring) -> Iterator[Wiring]:
    """Yield the mistakes of convention: legs in another order, or one joint wrong in each."""
    legs = rig.legs
    if len({len(leg) for leg in legs}) != 1 or len(legs) % 2:
        return
    left = legs[: len(legs) // 2]
    right = legs[len(legs) // 2 :]
    for first, second in combinations(legs, 2):
        yield wiring.swapped(list(zip(first, second, strict=True)))
    by_leg = [joint for leg in legs for joint in leg]
    for order in (right + left, left[::-1] + right[::-1]):
        sources = [joint for leg in order for joint in leg]
        yield wiring.reordered(dict(zip(by_leg, sources, strict=True)))
    for place in range(len(legs[0])):
        for group in (legs, left, right, [left[0], right[0]], [left[-1], right[-1]]):
            yield wiring.reversed({leg[place]: 0.0 for leg in group})
        for zero, mirror in product((-TRIED_ZERO, TRIED_ZERO), (-1, 1)):
            zeros = {leg[place]: zero if leg in left else mirror * zero for leg in legs}
            yield wiring.shifted(zeros)


def _on_one_side(rig: Rig, trace: Trace, wiring: Wiring) -> Iterator[Wiring]:
    """Yield the mistakes in the encoders or the commands alone after which a servo would track."""
    true = wiring.corrected(trace)
    is_powered = true.is_sound & true.kp.any(axis=1)
    if not is_powered.any():
        return
    positions = true.position[is_powered]
    targets = true.target[is_powered]
    errors = np.abs(positions[:, :, None] - targets[:, None]).mean(axis=0)
    allowed = _BETTER_TRACKING * errors.diagonal()
    offsets = np.median(positions - targets, axis=0)
    joints = np.flatnonzero(rig.is_modelled & ~rig.takes_speed).tolist()
    for side in _ONE_SIDE:
        for first, second in combinations(joints, 2):
            if errors[first, second] + errors[second, first] < allowed[first] + allowed[second]:
                yield wiring.swapped([(first, second)], side)
        for joint in joints:
            if np.abs(positions[:, joint] + targets[:, joint]).mean() < allowed[joint]:
                yield wiring.reversed({joint: 0.0}, side)
            if abs(offsets[joint]) > _LEAST_OFFSET:
                way = wiring.of(side)[joint].sign * (1 if side == "encoder" else -1)
                yield wiring.shifted({joint: way * offsets[joint]}, side)
