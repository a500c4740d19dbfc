"""The build of a leg, which no pose changes: its hip, its knee and its sole."""

from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.legs.chains import (
    Limb,
    find_loose_joints,
    geoms_beneath,
    geoms_outside,
    has_plain_legs,
)
from gnnpolicy.robots.legs.geometry import Hull, hull_of, unit
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor

_PARALLEL = 0.8  # the cosine between two axes that bend a leg in one plane
_CANTED = 0.5  # the same, for a canted hip. One of three square axes always has 0.577.
_VERTICAL = 0.7  # the cosine between z and the first axis of a sprawled leg
_FOOT_BONE_WEIGHT = 0.6
# As shares of a limb's length:
_MIN_REACH = 0.3
_MIN_BONE = 0.05  # joints that are closer are one joint with several axes
_MIN_SOLE_LENGTH = 0.08
_SOLE_THICKNESS = 0.01  # within which a ball lies on the sole
_MIN_HEEL = 0.08  # as a share of the sole's length
# Directions all around a plane, `[72, 2]`. The offset keeps them off the normals of a box.
_AROUND = np.linspace(0, 2 * np.pi, 72, endpoint=False) + 0.01
_DIRECTIONS = np.column_stack([np.cos(_AROUND), np.sin(_AROUND)])


class _Sole(NamedTuple):
    touching: np.ndarray
    """Which balls of the foot lie on it."""
    middle: np.ndarray
    """In the world, as is `normal`."""
    normal: np.ndarray


@dataclass(frozen=True, eq=False)
class Skeleton:
    """A leg's build. `hip` and `knee` are places in `limb.joints`."""

    limb: Limb
    hip: int
    """The first joint that turns in or near the knee's plane. Without a thigh, the knee."""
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

    @property
    def has_sole(self) -> bool:
        """Whether it has a flat sole that an ankle can level."""
        return bool(self.normal.any())

    @property
    def knee_joint(self) -> int:
        """The id of the knee's joint."""
        return self.limb.joints[self.knee]

    def foot_point(self, data: mujoco.MjData) -> np.ndarray:
        """Return `point` in the world."""
        return data.xpos[self.body] + data.xmat[self.body].reshape(3, 3) @ self.point

    def bones(self, data: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
        """Return the directions of the thigh and of the shin, in the world."""
        hip, knee, ankle = data.xanchor[[self.bending[0], self.knee_joint, self.bending[-1]]]
        shin_end = ankle if self.has_sole else self.foot_point(data)
        return unit(knee - hip), unit(shin_end - knee)

    def reach(self, data: mujoco.MjData) -> float:
        """Return how far the foot is from the hip when the leg is straight, in metres."""
        bones = np.diff([*data.xanchor[self.bending], self.foot_point(data)], axis=0)
        axis = data.xaxis[self.knee_joint]
        lengths = np.linalg.norm(bones - np.outer(bones @ axis, axis), axis=1)  # in the leg's plane
        if self.has_sole:  # a sole adds its depth, and not the length of its toes
            lengths[-1] = abs(bones[-1] @ data.xmat[self.body].reshape(3, 3) @ self.normal)
        return max(float(lengths.sum()), _MIN_REACH * self.limb.length)


def find_skeletons(
    model: mujoco.MjModel, robot: Robot, legs: list[Limb], poses: list[mujoco.MjData]
) -> list[Skeleton]:
    """Return the build of each leg of an upright robot, seen in one pose or more."""
    if not legs:
        return []
    loose = find_loose_joints(model, robot, poses[0])
    solid = geoms_outside(model, floor.solid_geoms(model, robot), loose)
    return [_skeleton(model, limb, poses, solid, len(legs)) for limb in legs]


def _skeleton(
    model: mujoco.MjModel, limb: Limb, poses: list[mujoco.MjData], solid: np.ndarray, legs: int
) -> Skeleton:
    """Return the build of one of a robot's `legs` legs. `solid` has the robot's solid geoms."""
    data = poses[0]
    biped = legs == 2
    joints = list(limb.joints)
    knee = _knee(model, data, limb, biped)
    cosines = np.max([abs(pose.xaxis[joints] @ pose.xaxis[joints[knee]]) for pose in poses], axis=0)
    in_knee_plane = np.flatnonzero(cosines > _PARALLEL).tolist()
    if in_knee_plane[0] == knee and knee > 1 and not has_plain_legs(model):
        # In a canted hip no axis is the knee's, and the nearest does most to swing the thigh.
        nearest = int(cosines[:knee].round(3).argmax())
        if cosines[nearest] > _CANTED:
            in_knee_plane.insert(0, nearest)
    hip = in_knee_plane[0]

    foot = limb.end
    contact = _Sole(limb.tip, limb.tip_point(data), normal=np.zeros(3))
    ankles = [joints[place] for place in in_knee_plane if place > knee]
    if ankles and not limb.wheel:
        below_ankle = hull_of(model, geoms_beneath(model, solid, ankles[0]))
        if sole := _sole(data, below_ankle, ankles[0], joints[knee], limb.length, biped):
            foot = below_ankle
            contact = sole
    body = foot.main_body(model, data, contact.touching)
    rotation = data.xmat[body].reshape(3, 3)
    return Skeleton(
        limb=limb,
        hip=hip,
        knee=knee,
        bending=[joints[place] for place in in_knee_plane],
        sprawled=bool(legs > 2 and hip == 1 and abs(data.xaxis[joints[0], 2]) > _VERTICAL),
        foot=foot,
        body=body,
        point=(contact.middle - data.xpos[body]) @ rotation,
        normal=contact.normal @ rotation,
    )


def _knee(model: mujoco.MjModel, data: mujoco.MjData, limb: Limb, biped: bool) -> int:
    """Return the place of the joint that best folds a limb in two.

    A hinge's score is the shorter of the lengths above and below it, times sin² of the angle
    between its axis and the next bone. A joint whose axis runs along that bone only twists it.
    """
    joints = list(limb.joints)
    if len(joints) == 2:
        return 1
    bones = np.diff([*data.xanchor[joints], limb.tip_point(data)], axis=0)
    lengths = np.linalg.norm(bones, axis=1)
    directions = unit(bones)
    if biped or len(joints) > 3:
        lengths[-1] *= _FOOT_BONE_WEIGHT  # it may be a foot, whose toes add nothing to the reach
    scores = np.zeros(len(joints))
    scores[0] = -1.0  # the first joint is never the knee
    for place in range(1, len(joints)):
        if model.jnt_type[joints[place]] != mjtJoint.mjJNT_HINGE:
            continue
        next_bone = place + (lengths[place:] > _MIN_BONE * limb.length).argmax()
        sine_squared = 1 - (directions[next_bone] @ data.xaxis[joints[place]]) ** 2
        scores[place] = sine_squared * min(lengths[:place].sum(), lengths[place:].sum())
    return int(np.argmax(np.round(scores / limb.length, 6)))


def _sole(
    data: mujoco.MjData, foot: Hull, ankle: int, knee: int, length: float, biped: bool
) -> _Sole | None:
    """Return a foot's sole, or None if it has none. `length` is that of its limb.

    Seen along the ankle's axis, a sole is a long straight edge that runs past the ankle.
    """
    axis = data.xaxis[ankle]
    shin = data.xanchor[ankle] - data.xanchor[knee]
    shin = unit(shin - (shin @ axis) * axis)
    plane = np.array([shin, np.cross(axis, shin)])  # [2, 3]: down the shin, and across it
    offsets = foot.centres(data) - data.xanchor[ankle]
    projected = offsets @ plane.T

    # The outline's corners are the balls that reach furthest in each direction. Edges join them.
    corners = np.argmax(projected @ _DIRECTIONS.T + foot.radii[:, None], axis=0)
    starts = projected[corners]
    ends = projected[np.roll(corners, -1)]
    edge_lengths = np.linalg.norm(ends - starts, axis=1)
    tangents = unit(ends - starts)
    normals = tangents[:, ::-1] * [1, -1]
    downwardness = normals[:, 0]  # the cosine between an edge's outward normal and the shin
    depths = (starts * normals).sum(axis=1) + foot.radii[corners]  # from the ankle to the edge
    heels = np.minimum(-(starts * tangents).sum(axis=1), (ends * tangents).sum(axis=1))

    # Without a heel it is one more bone, unless it is a biped's and lies across the shin.
    has_heel = (heels > _MIN_HEEL * edge_lengths) | (biped & (downwardness > 0.9))
    is_candidate = has_heel & (depths > 0) & (edge_lengths > _MIN_SOLE_LENGTH * length)
    if not is_candidate.any():
        return None
    scores = (edge_lengths + depths) * (1.2 + downwardness)  # long, deep, and facing down
    best = int(np.argmax(np.where(is_candidate, scores, 0.0)))

    normal = normals[best] @ plane
    touching = offsets @ normal + foot.radii > depths[best] - _SOLE_THICKNESS * length
    sole_axes = np.array([tangents[best] @ plane, axis])
    patch = offsets[touching] @ sole_axes.T
    middle = (patch.min(axis=0) + patch.max(axis=0)) / 2 @ sole_axes + depths[best] * normal
    return _Sole(touching, data.xanchor[ankle] + middle, normal)
