"""The build of a leg, which no pose changes: its hip, its knee and its sole."""

from dataclasses import dataclass

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.legs.chains import Limb, geoms_beneath
from gnnpolicy.robots.legs.geometry import Hull, hull_of, unit
from gnnpolicy.robots.legs.orientation import X, Y, left_of, positive_way
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor as ground

_PARALLEL = 0.8  # the cosine between two axes that bend a leg in one plane
_AROUND = np.linspace(0, 2 * np.pi, 72, endpoint=False) + 0.01


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A leg's build. `hip` and `knee` are places in `limb.joints`."""

    limb: Limb
    hip: int
    """The first joint that turns in the knee's plane. Without a thigh, that is the knee."""
    knee: int
    bending: list[int]
    """The ids of all the joints that turn in the knee's plane."""
    sprawled: bool
    """Whether it first turns about the vertical, and so stands out to the side."""
    foot: Hull
    """The shapes that may touch the floor."""
    body: int
    point: np.ndarray
    """In that body's frame: the far end of the foot, or the middle of its sole."""
    normal: np.ndarray
    """In that body's frame: out of a sole that an ankle can level. Zero without one."""

    def foot_point(self, data: mujoco.MjData) -> np.ndarray:
        """Return `point` in the world."""
        return data.xpos[self.body] + data.xmat[self.body].reshape(3, 3) @ self.point

    def reach(self, data: mujoco.MjData) -> float:
        """Return how far the foot is from the hip when the leg is straight, in metres."""
        bones = np.diff([*data.xanchor[self.bending], self.foot_point(data)], axis=0)
        axis = data.xaxis[self.limb.joints[self.knee]]
        lengths = np.linalg.norm(bones - np.outer(bones @ axis, axis), axis=1)
        if self.normal.any():  # a sole adds its depth, and not the length of its toes
            lengths[-1] = abs(bones[-1] @ data.xmat[self.body].reshape(3, 3) @ self.normal)
        return max(float(lengths.sum()), 0.3 * self.limb.length)


def find_skeletons(
    model: mujoco.MjModel, robot: Robot, legs: list[Limb], poses: list[mujoco.MjData]
) -> list[Skeleton]:
    """Return the build of each leg of an upright robot, seen in one pose or more."""
    data, solid = poses[0], ground.solid_geoms(model, robot)
    skeletons = []
    for limb in legs:
        joints = list(limb.joints)
        knee = _knee(model, data, limb, len(legs) == 2)
        along = np.max([abs(p.xaxis[joints] @ p.xaxis[joints[knee]]) for p in poses], axis=0)
        places = np.flatnonzero(along > _PARALLEL).tolist()
        hip, bending = places[0], [joints[place] for place in places]
        sprawled = len(legs) > 2 and hip == 1 and abs(data.xaxis[joints[0], 2]) > 0.7
        foot, point, normal = limb.end, limb.tip_point(data), np.zeros(3)
        touching = limb.tip
        if ankles := [joints[place] for place in places if place > knee]:
            shapes = hull_of(model, geoms_beneath(model, solid, ankles[0]))
            if sole := _sole(data, shapes, ankles[0], joints[knee], limb.length, len(legs) == 2):
                foot, (touching, point, normal) = shapes, sole
        body = foot.main_body(model, data, touching)
        rotation = data.xmat[body].reshape(3, 3)
        point, normal = (point - data.xpos[body]) @ rotation, normal @ rotation
        skeletons.append(
            Skeleton(limb, hip, knee, bending, bool(sprawled), foot, body, point, normal)
        )
    return skeletons


def _knee(model: mujoco.MjModel, data: mujoco.MjData, limb: Limb, biped: bool) -> int:
    """Return the place of the joint that best folds a limb in two."""
    joints = list(limb.joints)
    if len(joints) == 2:
        return 1
    bones = np.diff([*data.xanchor[joints], limb.tip_point(data)], axis=0)
    lengths, directions = np.linalg.norm(bones, axis=1), unit(bones)
    if biped or len(joints) > 3:
        lengths[-1] *= 0.6  # it may be a foot, whose toes add nothing to a leg's reach
    hinges = model.jnt_type[joints] == mjtJoint.mjJNT_HINGE.value
    folds = [-1.0]
    for place in range(1, len(joints)):
        # A joint whose axis runs along the next bone only twists it.
        bone = directions[place + (lengths[place:] > 0.05 * limb.length).argmax()]
        lever = 1 - (bone @ data.xaxis[joints[place]]) ** 2
        folds.append(hinges[place] * lever * min(lengths[:place].sum(), lengths[place:].sum()))
    return int(np.argmax(np.round(np.array(folds) / limb.length, 6)))


def _sole(
    data: mujoco.MjData, foot: Hull, ankle: int, knee: int, length: float, biped: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Return the balls on a foot's sole, its middle and its normal, or None if it has no sole.

    Seen along the ankle's axis, a sole is a long straight edge that runs past the ankle.
    """
    axis = data.xaxis[ankle]
    shin = data.xanchor[ankle] - data.xanchor[knee]
    shin = unit(shin - (shin @ axis) * axis)
    plane = np.array([shin, np.cross(axis, shin)])
    offsets = foot.centres(data) - data.xanchor[ankle]
    flat = offsets @ plane.T
    ways = np.column_stack([np.cos(_AROUND), np.sin(_AROUND)])
    corners = np.argmax(flat @ ways.T + foot.radii[:, None], axis=0)
    starts, ends = flat[corners], flat[np.roll(corners, -1)]
    lengths, along = np.linalg.norm(ends - starts, axis=1), unit(ends - starts)
    normals = along[:, ::-1] * [1, -1]
    depths = (starts * normals).sum(axis=1) + foot.radii[corners]
    heels = np.minimum(-(starts * along).sum(axis=1), (ends * along).sum(axis=1))
    # Without a heel it is one more bone, unless it is a biped's and lies across the shin.
    heeled = (heels > 0.08 * lengths) | (biped & (normals[:, 0] > 0.9))
    scores = heeled * (depths > 0) * (lengths + depths) * (1.2 + normals[:, 0])
    scores *= lengths > 0.08 * length
    if not scores.any():
        return None
    best = int(np.argmax(scores))
    normal = normals[best] @ plane
    touching = offsets @ normal + foot.radii > depths[best] - 0.01 * length
    frame = np.array([along[best] @ plane, axis])
    patch = offsets[touching] @ frame.T
    middle = (patch.min(axis=0) + patch.max(axis=0)) / 2 @ frame + depths[best] * normal
    return touching, data.xanchor[ankle] + middle, normal


def find_forward(skeletons: list[Skeleton], data: mujoco.MjData, up: str) -> np.ndarray:
    """Return the level direction in which an upright robot walks. `data` is at mid-range."""
    hips = data.xanchor[[leg.limb.joints[0] for leg in skeletons]]
    knees = data.xaxis[[leg.limb.joints[leg.knee] for leg in skeletons]] * (X + Y)
    spread = np.ptp(hips, axis=0)
    longer_in_y = (spread[1] - spread[0]) / (spread[1] + spread[0] + 1e-9)
    strengths, directions = np.linalg.svd(knees)[1:]
    if len(skeletons) == 2 and spread[:2].max() > 1e-3 * skeletons[0].limb.length:
        left = unit((hips[0] - hips[1]) * (X + Y))
    elif any(leg.sprawled for leg in skeletons) or strengths[1] >= 0.5 * strengths[0]:
        # Sprawled legs stand out to the sides, so their knees' axes run lengthways.
        knees_along_y = (abs(knees[:, 1]) - abs(knees[:, 0])).mean()
        left = X if longer_in_y + knees_along_y > 0.15 else Y
    else:
        left = directions[0]
        if np.ptp(hips @ left) > 1.5 * np.ptp(hips @ left_of(left)):  # it walks like a crab
            left = left_of(left)
    forward = -left_of(left)
    axis = X if abs(forward[0]) > abs(forward[1]) - 1e-6 else Y
    forward = positive_way(axis if abs(forward @ axis) > 0.98 else forward, up)
    return -forward if _faces_back(skeletons, data, forward, axis is X) else forward


def _faces_back(
    skeletons: list[Skeleton], data: mujoco.MjData, forward: np.ndarray, usual: bool
) -> bool:
    """Whether toes and knees say that the front is the other end. The `usual` way needs both."""
    if usual and not any(leg.normal.any() for leg in skeletons):
        return False
    toes = knees = 0.0
    for leg in skeletons:
        hip, knee, ankle = data.xanchor[
            [leg.bending[0], leg.limb.joints[leg.knee], leg.bending[-1]]
        ]
        foot = leg.foot_point(data)
        if leg.normal.any():
            # Which way the toes point once the sole is turned down, about the lateral axis.
            normal = data.xmat[leg.body].reshape(3, 3) @ leg.normal
            toes += (foot - ankle) @ np.cross(normal, left_of(forward)) / leg.limb.length
            foot = ankle
        knees += np.cross(unit(knee - hip), unit(foot - knee)) @ left_of(forward)
    toes_back = toes / len(skeletons) < -0.01
    # A biped's knees point ahead, and most other robots' point back.
    knees_back = knees / len(skeletons) * (1 if len(skeletons) == 2 else -1) < -0.3
    if usual:
        return bool(toes_back and knees_back)
    sprawled = any(leg.sprawled for leg in skeletons)
    return bool(toes_back or (knees_back and not sprawled and toes / len(skeletons) < 0.01))
