"""Legs as they stand: where each touches the floor, and how far it reaches."""

from dataclasses import dataclass

import mujoco
import numpy as np

from gnnpolicy.robots.legs.orientation import Z
from gnnpolicy.robots.legs.skeleton import Skeleton

_SOLE = 0.15  # the share of its reach over which a flat foot touches the floor


@dataclass(frozen=True, eq=False)
class Leg:
    """A leg in the home pose. All ids are MuJoCo's, and lengths are in metres."""

    joints: tuple[int, ...]
    """Its own driven joints, from hip to foot."""
    foot: int
    """The body that touches the floor."""
    point: np.ndarray
    """In that body's frame: the centre of a ball foot, or the middle of a flat sole."""
    radius: float
    """From that point down to the floor."""
    flat: bool
    """Whether it stands on a sole."""
    reach: float
    """From the joint that swings its thigh to its foot, when it is straight."""
    patch: np.ndarray
    """The corners of where it touches the floor, as world points at home. Shape `[4, 3]`."""


def measure_legs(
    model: mujoco.MjModel, skeletons: list[Skeleton], data: mujoco.MjData, frame: np.ndarray
) -> tuple[Leg, ...]:
    """Return the legs in a pose: the left ones from front to rear, and then the right ones."""
    legs = [_measure(model, skeleton, data, frame) for skeleton in skeletons]
    if not legs:
        return ()
    places = np.array([data.xanchor[leg.joints[0]] + leg.patch.mean(axis=0) for leg in legs]) / 2
    places = places @ frame / np.mean([leg.reach for leg in legs])
    middle = (places[:, 1].min() + places[:, 1].max()) / 2
    on_the_right = places[:, 1] < middle - 0.02
    return tuple(legs[index] for index in np.lexsort([-places[:, 0], on_the_right]))


def standing_length(legs: tuple[Leg, ...]) -> float:
    """Return the length of a leg that is bent to stand, in metres: a robot's own unit."""
    return float(np.mean([leg.reach for leg in legs])) * (0.94 if len(legs) == 2 else 0.72)


def _measure(
    model: mujoco.MjModel, skeleton: Skeleton, data: mujoco.MjData, frame: np.ndarray
) -> Leg:
    foot, reach = skeleton.foot, skeleton.reach(data)
    centres = foot.centres(data)
    bottoms = centres[:, 2] - foot.radii
    lowest = int(bottoms.argmin())
    touching = bottoms < bottoms[lowest] + (0.02 if skeleton.normal.any() else 0.005) * reach
    spots = centres[touching] @ frame[:, :2]
    (back, right), (front, left) = spots.min(axis=0), spots.max(axis=0)
    corners = np.array([[front, left], [front, right], [back, right], [back, left]])
    patch = corners @ frame[:, :2].T + bottoms[lowest] * Z
    flat = bool(max(front - back, left - right) > _SOLE * reach)
    if flat or not foot.radii[lowest]:
        point, radius = patch.mean(axis=0), 0.0
    else:
        point, radius = centres[lowest], float(foot.radii[lowest])
    body = foot.main_body(model, data, touching)
    local = (point - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
    return Leg(skeleton.limb.joints, body, local, radius, flat, reach, patch)
