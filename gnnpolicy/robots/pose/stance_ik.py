"""Solve for a stance by inverse kinematics: knees bent, soles level, feet around the weight."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.robots.legs.geometry import unit
from gnnpolicy.robots.legs.leg import BIPED_CROUCH, UPRIGHT_CROUCH
from gnnpolicy.robots.legs.orientation import Z, left_of
from gnnpolicy.robots.legs.skeleton import Skeleton
from gnnpolicy.robots.linkages.bones import LimbLinkage
from gnnpolicy.robots.linkages.closing import Followers
from gnnpolicy.robots.linkages.travel import travels
from gnnpolicy.robots.pose.keyframes import follow_leaders
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor


class _Posture(NamedTuple):
    """How far below its hip a foot stands, and how far out, as shares of the leg's reach."""

    drop: float
    splay: float


_UPRIGHT = _Posture(drop=UPRIGHT_CROUCH, splay=0.0)
_BIPED = _Posture(drop=BIPED_CROUCH, splay=0.0)
_SPRAWLED = _Posture(drop=0.5, splay=0.5)
_SPRAWLED_WITHOUT_THIGH = _Posture(drop=0.8, splay=0.6)
_MAX_DROP = 0.98
_MAX_EXTENSION_SQUARED = 0.95  # drop² + splay², which keeps a knee from locking straight

_LIMIT_MARGIN = 0.03  # rad, kept between a joint and its limits
_BENT = 0.1  # rad, from which a knee's way is plain
_SIDEWAYS = 0.8  # a knee whose plane has a lower cosine with forward bends to the side

# The search: offsets of its starts in radians, and the terms of a solution's cost.
_KNEE_STARTS = (-1.8, -0.7, 0.7, 1.8)
_HIP_STARTS = (-1.0, 1.0)
_RESIDUAL_COST = 20
_OFF_CENTRE_COST = 0.3  # a radian, of a limited joint from the middle of its range
_TURN_COST = 0.01  # a radian, of an unlimited joint from the given pose
_INWARD_FOOT_COST = 2
# The cost of a knee that bends the unusual way. The usual way yields to the joints' ranges, but
# that of a given pose or of a biped does not.
_KNEE_COST = 0.3
_BIPED_KNEE_COST = 2.0
_SPRAWLED_KNEE_SURCHARGE = 1.0
_GIVEN_KNEE_COST = 4.0
_STOPPED_KNEE_COST = 5.0  # of a biped's knee against its limit, which is worse than either
_GOOD_ENOUGH = 0.6  # a cost below which further starts are not tried

# The descent.
_FINITE_DIFFERENCE = 1e-5  # rad
_REST_PULL = 2e-4  # so weak that it only decides among poses that are equally good
_MIN_DAMPING = 1e-4
_DAMPING_PER_ERROR = 0.3
_CONVERGED = 2e-3  # rad, the largest step
_PLANE_WEIGHT = 0.1  # of the direction of a knee's axis
_HEIGHT_FIRST = np.array([0.1, 0.1, 1.0])


@dataclass
class _Goal:
    """What each leg is asked for."""

    feet: np.ndarray
    """`[legs, 3]`, in the world."""
    reach: np.ndarray
    """`[legs]`, in metres: the unit of a foot's error."""
    weights: np.ndarray
    """`[3]`, of a foot's error along the world's x, y and z."""
    rest: np.ndarray
    """`[legs, joints]`: the angles that joints with nothing else to do are drawn to."""


class StanceSolver:
    """Bends the legs of an upright robot. They are independent, so all are solved at once.

    Angles are `[legs, joints]`, padded for legs with fewer joints than the others. Methods that
    take no angles read the pose that `_set_pose` left in `data`.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        robot: Robot,
        skeletons: list[Skeleton],
        given_pose: mujoco.MjData,
        mid_range_pose: mujoco.MjData,
        forward: np.ndarray,
        held: set[int],
        reverse_knees: bool = False,
    ) -> None:
        """Prepare to solve from the file's pose and from that at mid-range. `held` joints stay.

        With `reverse_knees`, knees bend the unusual way wherever they can.
        """
        self.reverse_knees = reverse_knees
        self.model = model
        self.root = robot.root_body
        self.skeletons = skeletons
        self.biped = len(skeletons) == 2
        self.forward = forward
        self.left = left_of(forward)
        self.data = floor.posed(model, given_pose.qpos)

        # Each of these has a row for each leg.
        self.hips = np.array([leg.limb.joints[leg.hip] for leg in skeletons])
        self.knees = np.array([leg.knee_joint for leg in skeletons])
        self.foot_bodies = np.array([leg.body for leg in skeletons])
        self.foot_points = np.array([leg.point for leg in skeletons])
        self.sole_normals = np.array([leg.normal for leg in skeletons])
        self.has_sole = np.array([leg.has_sole for leg in skeletons])
        self.sprawled, self.ahead = self._knee_planes(mid_range_pose)
        postures = list(map(self._posture, skeletons, self.sprawled))
        self.drop = np.array([posture.drop for posture in postures])
        self.splay = np.array([posture.splay for posture in postures])

        # Each of these is [legs, joints].
        width = max(len(leg.limb.joints) for leg in skeletons)
        self.joints = np.full((len(skeletons), width), -1)
        for row, leg in zip(self.joints, skeletons, strict=True):
            row[: len(leg.limb.joints)] = leg.limb.joints
        is_toe = model.jnt_bodyid[self.joints] > self.foot_bodies[:, None]  # beyond the sole's body
        self.free = (self.joints >= 0) & ~np.isin(self.joints, list(held)) & ~is_toe
        self.limited = model.jnt_limited[self.joints] & self.free
        ranges = model.jnt_range[self.joints]
        margins = np.minimum(_LIMIT_MARGIN, np.ptp(ranges, axis=2) / 2)
        self.low = np.where(self.limited, ranges[..., 0] + margins, -np.inf)
        self.high = np.where(self.limited, ranges[..., 1] - margins, np.inf)
        self.addresses = model.jnt_qposadr[self.joints]
        self.given = given_pose.qpos[self.addresses]
        self.mid_range = mid_range_pose.qpos[self.addresses]
        linkages = [linked for leg in skeletons for linked in leg.limb.linkages]
        self.followers = Followers(model, linkages, given_pose.qpos)
        self._obey_linkages(linkages, held)

        has_thigh = self.hips != self.knees
        self.starts_bent = bool((np.abs(self._knee_bends()) > _BENT)[has_thigh].all())
        """Whether every knee is bent in the file's pose."""

    def _obey_linkages(self, linkages: list[LimbLinkage], held: set[int]) -> None:
        """Free only one bone for each motor, and keep it within the travel of its linkage."""
        for linked in linkages:
            free_bones = [bone for bone, motor in linked.motor_of.items() if motor not in held]
            self.free &= ~np.isin(self.joints, np.setdiff1d(linked.bones, free_bones))
        for joint, (low, high) in travels(self.model, linkages, self.data.qpos).items():
            slot = (self.joints == joint) & self.free
            margin = min(_LIMIT_MARGIN, (high - low) / 2)
            self.limited[slot] = True
            self.low[slot] = low + margin
            self.high[slot] = high - margin
            self.mid_range[slot] = (low + high) / 2

    def _knee_planes(self, pose: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
        """Return which legs stand out, and the level direction in which each one's knee bends."""
        in_plane = unit(left_of(pose.xaxis[self.knees]))
        outward = pose.xanchor[self.hips] - pose.xanchor[self.hips].mean(axis=0)
        in_plane[_dot(in_plane, outward) < 0] *= -1
        sprawled = np.array([leg.sprawled for leg in self.skeletons])
        if not self.biped:  # a leg whose first joint already swings it sideways stands out too
            sideways = np.abs(in_plane @ self.forward) < _SIDEWAYS
            sprawled |= sideways & [leg.hip == 0 for leg in self.skeletons]
        return sprawled, np.where(sprawled[:, None], in_plane, self.forward)

    def _posture(self, leg: Skeleton, sprawled: bool) -> _Posture:
        if sprawled:
            return _SPRAWLED_WITHOUT_THIGH if leg.hip == leg.knee else _SPRAWLED
        return _BIPED if self.biped else _UPRIGHT

    def solve(self, taller: float, follow: bool, search: bool) -> np.ndarray:
        """Return the qpos of a stance.

        Args:
            taller: the share of the way from the usual height to straight legs. May be negative.
            follow: whether knees should bend the way they do in the file's pose.
            search: whether to try many starts, or only the file's pose.
        """
        drop = self.drop + taller * (1 - self.drop)
        angles = self._search(drop, follow) if search else self.given.clip(self.low, self.high)
        for _ in range(3):  # the goal depends on the centre of mass, which moves with the legs
            self._close_linkages(angles)
            goal = self._goal(drop, balanced=True)
            angles = self._descend(angles, goal, steps=6)
        angles = self._level_feet(angles, goal)
        # A joint without limits may have gone round.
        revolutions = np.where(self.limited, 0, np.round((angles - self.given) / (2 * np.pi)))
        self._close_linkages(angles - 2 * np.pi * revolutions)
        return self.data.qpos.copy()

    def _level_feet(self, angles: np.ndarray, goal: _Goal) -> np.ndarray:
        """Return angles with all feet on one level: that of the leg furthest from its goal's."""
        feet = self._set_pose(angles)
        most_hindered = np.abs(goal.feet[:, 2] - feet[:, 2]).argmax()
        level = self._foot_bottoms()[most_hindered]
        for _ in range(2):
            feet = self._set_pose(angles)
            feet[:, 2] += level - self._foot_bottoms()
            level_goal = _Goal(feet, goal.reach, _HEIGHT_FIRST, rest=angles)
            angles = self._descend(angles, level_goal, steps=6)
        return angles

    def _search(self, drop: np.ndarray, follow: bool) -> np.ndarray:
        """Return each leg's best angles from many starts, which find both ways to bend a knee."""
        wanted_signs, knee_costs = self._knee_preferences(follow)
        is_knee = self.joints == self.knees[:, None]
        is_hip = self.joints == self.hips[:, None]
        best_angles = self.given.copy()
        best_costs = np.full(len(self.skeletons), np.inf)
        for base in (self.mid_range, self.given):
            for knee_offset, hip_offset in product(_KNEE_STARTS, _HIP_STARTS):
                angles = base.copy()
                angles[is_knee] += knee_offset
                angles[is_hip] += hip_offset
                angles = angles.clip(self.low, self.high)
                for _ in range(2):
                    self._set_pose(angles)
                    goal = self._goal(drop, balanced=False)
                    angles = self._descend(angles, goal, steps=8)
                costs = self._costs(angles, goal)
                costs += np.where(self._knee_bends() * wanted_signs < 0, knee_costs, 0.0)
                better = costs < best_costs - 1e-3  # so that rounding does not pick among equals
                best_angles[better] = angles[better]
                best_costs[better] = costs[better]
            if best_costs.max() < _GOOD_ENOUGH or np.array_equal(self.mid_range, self.given):
                break
        return best_angles

    def _knee_preferences(self, follow: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return the sign that `_knee_bends` should have, and the cost of the other. `[legs]`."""
        signs = np.where(self.sprawled | self.biped, 1.0, -1.0)
        costs = np.full(len(signs), _BIPED_KNEE_COST if self.biped else _KNEE_COST)
        costs[self.sprawled] += _SPRAWLED_KNEE_SURCHARGE
        if self.reverse_knees:
            return -signs, np.full(len(signs), _GIVEN_KNEE_COST)
        if follow:
            self._set_pose(self.given)
            bends = self._knee_bends()
            is_bent = np.abs(bends) > _BENT
            signs[is_bent] = np.sign(bends[is_bent])
            costs[is_bent] = _GIVEN_KNEE_COST
        return signs, costs

    def _costs(self, angles: np.ndarray, goal: _Goal) -> np.ndarray:
        """Pose the robot, and return how poor each leg's solution is, `[legs]`."""
        residual = np.linalg.norm(self._residuals(angles, goal), axis=1)
        off_centre = np.abs(angles - self.mid_range)
        turned = np.abs((angles - self.given + np.pi) % (2 * np.pi) - np.pi)
        joint_costs = np.where(self.limited, _OFF_CENTRE_COST * off_centre, _TURN_COST * turned)
        costs = _RESIDUAL_COST * residual + np.where(self.free, joint_costs, 0.0).sum(axis=1)
        if self.biped:
            is_knee = self.joints == self.knees[:, None]
            is_stopped = ((angles <= self.low) | (angles >= self.high))[is_knee]
            return costs + _STOPPED_KNEE_COST * is_stopped
        # A hip that is rolled right over puts its foot on the inner side.
        mounts = self.data.xanchor[self.joints[:, 0]]
        sides = np.sign((mounts - mounts.mean(axis=0)) @ self.left)
        inward = (mounts - self._feet()) @ self.left * sides / goal.reach
        return costs + _INWARD_FOOT_COST * inward.clip(0)

    def _knee_bends(self) -> np.ndarray:
        """Return the sine of each knee's bend: positive if it points ahead, or up and out."""
        hips = self.data.xanchor[self.hips]
        knees = self.data.xanchor[self.knees]
        ankles = self.data.xanchor[[leg.bending[-1] for leg in self.skeletons]]
        shin_ends = np.where(self.has_sole[:, None], ankles, self._feet())
        return _dot(np.cross(unit(knees - hips), unit(shin_ends - knees)), left_of(self.ahead))

    def _goal(self, drop: np.ndarray, balanced: bool) -> _Goal:
        """Return where the feet should be, given the pose that the robot is in.

        Each is `drop` below its hip. If `balanced`, they are then moved onto one level that all
        can reach, and centred under the centre of mass.
        """
        reach = np.array([leg.reach(self.data) for leg in self.skeletons])
        hips = self.data.xanchor[self.hips]
        feet = self._feet()
        splay = np.minimum(self.splay, np.sqrt((_MAX_EXTENSION_SQUARED - drop**2).clip(0)))
        targets = hips + (splay * reach)[:, None] * self.ahead - np.outer(drop * reach, Z)
        # A foot stays in its leg's own plane, which may be to one side of the hip.
        sideways = left_of(self.ahead)
        knee_axes = self.data.xaxis[self.knees]
        plane_offsets = _dot(feet - hips, knee_axes) * np.sign(_dot(knee_axes, sideways))
        targets += plane_offsets[:, None] * sideways
        if balanced:
            foot_heights = feet[:, 2] - self._foot_bottoms()
            lowest_reachable = (hips[:, 2] - _MAX_DROP * reach - foot_heights).max()
            floor_height = max((targets[:, 2] - foot_heights).mean(), lowest_reachable)
            targets[:, 2] = floor_height + foot_heights
            mujoco.mj_comPos(self.model, self.data)
            support_centre = (targets.min(axis=0) + targets.max(axis=0)) / 2
            targets[:, :2] += (self.data.subtree_com[self.root] - support_centre)[:2]
        return _Goal(targets, reach, weights=np.ones(3), rest=self.mid_range)

    def _descend(self, angles: np.ndarray, goal: _Goal, steps: int) -> np.ndarray:
        """Return angles that are nearer to a goal, by Levenberg-Marquardt within the limits.

        With the residuals r and their Jacobian J, a step solves
        (JᵀJ + damping I) step = Jᵀr + pull (angles - rest). The damping grows with |r|².
        """
        identity = np.eye(angles.shape[1])
        pull = np.where(self.limited, _REST_PULL, 0.0)
        for _ in range(steps):
            residuals = self._residuals(angles, goal)
            perturbed = [
                self._residuals(angles + _FINITE_DIFFERENCE * row, goal) for row in identity
            ]
            jacobian = (np.stack(perturbed, axis=2) - residuals[..., None]) / _FINITE_DIFFERENCE
            gradient = np.einsum("lmj,lm->lj", jacobian, residuals) + pull * (angles - goal.rest)

            # A joint that the gradient pushes against its limit takes no part in this step.
            at_low = (angles <= self.low) & (gradient > 0)
            at_high = (angles >= self.high) & (gradient < 0)
            moving = self.free & ~at_low & ~at_high
            jacobian = np.where(moving[:, None], jacobian, 0.0)
            gradient = np.where(moving, gradient, 0.0)

            squared_error = np.square(residuals).sum(axis=1, keepdims=True)
            damping = pull + _MIN_DAMPING + _DAMPING_PER_ERROR * squared_error
            hessian = jacobian.transpose(0, 2, 1) @ jacobian + damping[..., None] * identity
            step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
            angles = (angles - step).clip(self.low, self.high)
            if np.abs(step).max() < _CONVERGED:
                break
        return angles

    def _residuals(self, angles: np.ndarray, goal: _Goal) -> np.ndarray:
        """Pose the robot, and return each leg's errors, `[legs, 8]`."""
        foot_error = (self._set_pose(angles) - goal.feet) * goal.weights / goal.reach[:, None]
        # A sole's normal should be -z. A foot without one has a zero normal, and no error.
        sole_error = self._rotated_to_world(self.sole_normals)
        sole_error[self.has_sole] += Z
        # A knee's axis should be level, and square to the direction in which it bends.
        knee_axes = self.data.xaxis[self.knees]
        knee_tilt = _PLANE_WEIGHT * knee_axes[:, 2]
        knee_yaw = _PLANE_WEIGHT * _dot(knee_axes, self.ahead)
        return np.column_stack([foot_error, sole_error, knee_tilt, knee_yaw])

    def _set_pose(self, angles: np.ndarray) -> np.ndarray:
        """Pose the robot, and return its feet, `[legs, 3]`."""
        self.data.qpos[self.addresses[self.free]] = angles[self.free]
        self.followers.follow(self.data.qpos)
        follow_leaders(self.model, self.data.qpos)
        mujoco.mj_kinematics(self.model, self.data)
        return self._feet()

    def _close_linkages(self, angles: np.ndarray) -> None:
        """Pose the robot with its linkages exactly closed, which `_set_pose` only nearly does."""
        self._set_pose(angles)
        self.followers.close(self.data.qpos)
        mujoco.mj_kinematics(self.model, self.data)

    def _feet(self) -> np.ndarray:
        """Return each foot's point in the world, `[legs, 3]`."""
        return self.data.xpos[self.foot_bodies] + self._rotated_to_world(self.foot_points)

    def _rotated_to_world(self, vectors: np.ndarray) -> np.ndarray:
        """Return `[legs, 3]` vectors, each in its foot's frame, along the world's axes."""
        rotations = self.data.xmat[self.foot_bodies].reshape(-1, 3, 3)
        return (rotations @ vectors[..., None])[..., 0]

    def _foot_bottoms(self) -> np.ndarray:
        """Return the height of each foot's lowest point, `[legs]`."""
        feet = [leg.foot for leg in self.skeletons]
        return np.array([(foot.centres(self.data)[:, 2] - foot.radii).min() for foot in feet])


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the dot product of each row of two `[legs, 3]`."""
    return (first * second).sum(axis=1)
