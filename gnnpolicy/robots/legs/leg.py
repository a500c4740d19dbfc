"""Legs as they stand: where each touches the floor, and how far it reaches."""

from dataclasses import dataclass

import mujoco
import numpy as np

from gnnpolicy.robots.legs.orientation import Z
from gnnpolicy.robots.legs.skeleton import Skeleton
from gnnpolicy.robots.legs.wheels import Wheel
from gnnpolicy.robots.linkages.bones import LimbLinkage, chain_motors

UPRIGHT_CROUCH = 0.72
"""How far below its hip a foot stands, as a share of the leg's reach."""
BIPED_CROUCH = 0.94
MIDLINE_TOLERANCE = 0.02
"""A leg within so many leg lengths of the robot's middle line counts as a left one."""
# As shares of a leg's reach:
_MIN_SOLE = 0.15  # the length or width over which a flat foot touches the floor
_SOLE_CONTACT_DEPTH = 0.02  # above a sole's lowest point, up to which its shapes touch
_POINT_CONTACT_DEPTH = 0.005  # the same for a foot without a sole


@dataclass(frozen=True, eq=False)
class Leg:
    """A leg in the home pose. All ids are MuJoCo's, and lengths are in metres."""

    joints: tuple[int, ...]
    """Its own driven joints, from hip to foot. A wheel's is not among them."""
    foot: int
    """The body that touches the floor."""
    point: np.ndarray
    """In that body's frame: the centre of a ball foot or a wheel, or the middle of a flat sole."""
    radius: float
    """From that point down to the floor."""
    flat: bool
    """Whether it stands on a sole."""
    reach: float
    """From the joint that swings its thigh to its foot, when it is straight."""
    patch: np.ndarray
    """The corners of where it touches the floor, as world points at home. Shape `[4, 3]`."""
    shin: int
    """The body that its knee moves."""
    wheel: Wheel | None
    """If it has one, that is its foot."""
    chain: tuple[int, ...]
    """The joints of its bones, from hip to foot. Without linkages, these are `joints`."""
    linkages: tuple[LimbLinkage, ...]
    """Those through which some of `joints` drive some of `chain`."""


def measure_legs(
    model: mujoco.MjModel, skeletons: list[Skeleton], data: mujoco.MjData, frame: np.ndarray
) -> tuple[Leg, ...]:
    """Return the legs in a pose: the left ones from front to rear, and then the right ones."""
    legs = [_measure(model, skeleton, data, frame) for skeleton in skeletons]
    if not legs:
        return ()
    # Each leg's place is halfway from its hip to its foot: forward, left and up, in leg lengths.
    places = np.array([data.xanchor[leg.chain[0]] + leg.patch.mean(axis=0) for leg in legs]) / 2
    forward, left, _ = (places @ frame / np.mean([leg.reach for leg in legs])).T
    midline = (left.min() + left.max()) / 2
    on_the_right = left < midline - MIDLINE_TOLERANCE
    return tuple(legs[index] for index in np.lexsort([-forward, on_the_right]))


def standing_length(legs: tuple[Leg, ...]) -> float:
    """Return the length of a leg that is bent to stand, in metres: a robot's own unit."""
    crouch = BIPED_CROUCH if len(legs) == 2 else UPRIGHT_CROUCH
    return float(np.mean([leg.reach for leg in legs])) * crouch


def _measure(
    model: mujoco.MjModel, skeleton: Skeleton, data: mujoco.MjData, frame: np.ndarray
) -> Leg:
    """Return a leg in a pose. Its patch is the rectangle around the lowest balls of its foot."""
    foot = skeleton.foot
    reach = skeleton.reach(data)
    centres = foot.centres(data)
    bottoms = centres[:, 2] - foot.radii
    lowest = int(bottoms.argmin())
    contact_depth = _SOLE_CONTACT_DEPTH if skeleton.has_sole else _POINT_CONTACT_DEPTH
    touching = bottoms < bottoms[lowest] + contact_depth * reach

    level_axes = frame[:, :2]  # forward and left
    contacts = centres[touching] @ level_axes
    back, right = contacts.min(axis=0)
    front, left = contacts.max(axis=0)
    corners = np.array([[front, left], [front, right], [back, right], [back, left]])
    patch = corners @ level_axes.T + bottoms[lowest] * Z

    flat = bool(max(front - back, left - right) > _MIN_SOLE * reach)
    radius = 0.0 if flat else float(foot.radii[lowest])
    world_point = centres[lowest] if radius else patch.mean(axis=0)
    body = foot.main_body(model, data, touching)
    point = (world_point - data.xpos[body]) @ data.xmat[body].reshape(3, 3)
    limb = skeleton.limb
    return Leg(
        joints=chain_motors(limb.joints, limb.linkages),
        foot=body,
        point=point,
        radius=radius,
        flat=flat,
        reach=reach,
        patch=patch,
        shin=int(model.jnt_bodyid[skeleton.knee_joint]),
        wheel=limb.wheel,
        chain=limb.joints,
        linkages=limb.linkages,
    )
