"""Solve for a stance by inverse kinematics: knees bent, soles level, feet around the weight."""

from dataclasses import dataclass
from itertools import product

import mujoco
import numpy as np

from gnnpolicy.robots.legs.geometry import unit
from gnnpolicy.robots.legs.orientation import Z, left_of
from gnnpolicy.robots.legs.skeleton import Skeleton
from gnnpolicy.robots.pose.keyframes import follow_leaders
from gnnpolicy.robots.robot import Robot
from gnnpolicy.robots.scene import floor as ground

# How far below its hip a foot stands, and how far out, as shares of the leg's reach.
UPRIGHT, BIPED, SPRAWLED = (0.72, 0.0), (0.94, 0.0), (0.5, 0.5)
_NO_THIGH = 0.8, 0.6
_ROOM = 0.03  # rad, kept between a joint and its limits
_BENT = 0.1  # rad, from which a knee's way is plain
_GOOD_ENOUGH = 0.6  # a cost below which further starts are not tried
_NUDGE = 1e-5  # rad, for finite differences
_KNEE_STARTS, _HIP_STARTS = (-1.8, -0.7, 0.7, 1.8), (-1.0, 1.0)  # rad


@dataclass
class _Goal:
    """What each leg is asked for. All arrays begin with `[legs]`."""

    feet: np.ndarray
    reach: np.ndarray
    weights: np.ndarray
    """Of a foot's miss along the world's x, y and z."""
    rest: np.ndarray
    """The angles that joints with nothing else to do are drawn to."""


class StanceSolver:
    """Bends the legs of an upright robot. They are independent, so all are solved at once.

    Angles are `[legs, joints]`, padded for legs with fewer joints than the others.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        robot: Robot,
        skeletons: list[Skeleton],
        poses: list[mujoco.MjData],
        forward: np.ndarray,
        held: set[int],
    ) -> None:
        """Prepare to solve from `poses`, the file's and that at mid-range. `held` joints stay."""
        self.model, self.root, self.skeletons = model, robot.root_body, skeletons
        self.forward, self.left = forward, left_of(forward)
        self.data = ground.posed(model, poses[0].qpos)
        width = max(len(leg.limb.joints) for leg in skeletons)
        self.joints = np.array([[*leg.limb.joints, *[-1] * width][:width] for leg in skeletons])
        self.bodies = np.array([leg.body for leg in skeletons])
        # A toe, which is beyond the sole's own body, stays as well.
        self.free: np.ndarray = (self.joints >= 0) & ~np.isin(self.joints, list(held))
        self.free &= model.jnt_bodyid[self.joints] <= self.bodies[:, None]
        self.addresses = model.jnt_qposadr[self.joints]
        self.limited = model.jnt_limited[self.joints] & self.free
        ranges = model.jnt_range[self.joints]
        room = np.minimum(_ROOM, np.ptp(ranges, axis=2) / 2)
        self.low = np.where(self.limited, ranges[..., 0] + room, -np.inf)
        self.high = np.where(self.limited, ranges[..., 1] - room, np.inf)
        self.given, self.middle = (pose.qpos[self.addresses] for pose in poses)

        self.hips = np.array([leg.limb.joints[leg.hip] for leg in skeletons])
        self.knees = np.array([leg.limb.joints[leg.knee] for leg in skeletons])
        self.points = np.array([leg.point for leg in skeletons])
        self.normals = np.array([leg.normal for leg in skeletons])
        self.soled = np.array([leg.normal.any() for leg in skeletons])
        self.biped = len(skeletons) == 2
        self.sprawled, self.ahead = self._planes(poses[1])
        shapes = [self._shape(leg, out) for leg, out in zip(skeletons, self.sprawled, strict=True)]
        self.drop, self.out = np.array(shapes).T
        self.bent = bool((np.abs(self._bends()) > _BENT)[self.hips != self.knees].all())
        """Whether every knee is bent in the file's pose."""

    def _planes(self, middle: mujoco.MjData) -> tuple[np.ndarray, np.ndarray]:
        """Return which legs stand out, and the level direction in which each one's knee bends."""
        across = unit(left_of(middle.xaxis[self.knees]))
        outward = middle.xanchor[self.hips] - middle.xanchor[self.hips].mean(axis=0)
        across *= np.where((across * outward).sum(axis=1) < 0, -1, 1)[:, None]
        sideways = np.abs(across @ self.forward) < 0.8
        sprawled = np.array([leg.sprawled for leg in self.skeletons])
        sprawled |= sideways & [leg.hip == 0 and not self.biped for leg in self.skeletons]
        return sprawled, np.where(sprawled[:, None], across, self.forward)

    def _shape(self, leg: Skeleton, sprawled: bool) -> tuple[float, float]:
        if sprawled:
            return _NO_THIGH if leg.hip == leg.knee else SPRAWLED
        return BIPED if self.biped else UPRIGHT

    def solve(self, taller: float, follow: bool, search: bool) -> np.ndarray:
        """Return the qpos of a stance.

        Args:
            taller: the share of the way from the usual height to straight legs. May be negative.
            follow: whether knees should bend the way they do in the file's pose.
            search: whether to try many starts, or only the file's pose.
        """
        drop = self.drop + taller * (1 - self.drop)
        angles = self.given.clip(self.low, self.high)
        if search:
            angles = self._search(drop, follow)
        for _ in range(3):
            self._place(angles)
            goal = self._goal(drop, balanced=True)
            angles = self._descend(angles, goal, 6)
        # Whatever else was missed, the feet must end on one level: that of the most hindered leg.
        level = None
        for _ in range(2):
            feet = self._place(angles)
            bottoms = self._bottoms()
            if level is None:
                level = bottoms[np.abs(goal.feet[:, 2] - feet[:, 2]).argmax()]
            feet[:, 2] += level - bottoms
            goal = _Goal(feet, goal.reach, np.array([0.1, 0.1, 1.0]), angles)
            angles = self._descend(angles, goal, 6)
        # A joint without limits may have gone round.
        turns = np.where(self.limited, 0, np.round((angles - self.given) / (2 * np.pi)))
        self._place(angles - 2 * np.pi * turns)
        return self.data.qpos.copy()

    def _search(self, drop: np.ndarray, follow: bool) -> np.ndarray:
        """Return each leg's best angles from many starts, which find both ways to bend a knee."""
        self._place(self.given)
        ways = np.where(self.sprawled | self.biped, 1.0, -1.0)
        # The usual way to bend yields to the joints' ranges, but a given pose or a biped does not.
        firmness = np.full(len(ways), 2.0 if self.biped else 0.3) + self.sprawled
        if follow:
            bent = np.abs(self._bends()) > _BENT
            ways[bent], firmness[bent] = np.sign(self._bends())[bent], 4.0
        is_knee, is_hip = self.joints == self.knees[:, None], self.joints == self.hips[:, None]
        best, lowest = self.given.copy(), np.full(len(ways), np.inf)
        for base in (self.middle, self.given):
            for knee, hip in product(_KNEE_STARTS, _HIP_STARTS):
                angles = (base + knee * is_knee + hip * is_hip).clip(self.low, self.high)
                for _ in range(2):
                    self._place(angles)
                    goal = self._goal(drop, balanced=False)
                    angles = self._descend(angles, goal, 8)
                costs = self._costs(angles, goal) + firmness * (self._bends() * ways < 0)
                better = costs < lowest - 1e-3
                best[better], lowest[better] = angles[better], costs[better]
            if lowest.max() < _GOOD_ENOUGH or np.array_equal(self.middle, self.given):
                break
        return best

    def _costs(self, angles: np.ndarray, goal: _Goal) -> np.ndarray:
        """Return how poor each leg's solution is, `[legs]`."""
        missed = np.linalg.norm(self._misses(angles, goal), axis=1)
        off_centre = np.abs(angles - self.middle)
        turned = np.abs((angles - self.given + np.pi) % (2 * np.pi) - np.pi)
        awkward = (self.free * np.where(self.limited, 0.3 * off_centre, 0.01 * turned)).sum(axis=1)
        # A hip that is rolled right over puts its foot on the inner side.
        firsts = self.data.xanchor[self.joints[:, 0]]
        sides = np.sign((firsts - firsts.mean(axis=0)) @ self.left)
        inward = (firsts - self._place(angles)) @ self.left * sides / goal.reach
        return 20 * missed + awkward + 2 * inward.clip(0) * (not self.biped)

    def _bends(self) -> np.ndarray:
        """Return the sine of each knee's bend: positive if it points ahead, or up and out."""
        hips, knees = self.data.xanchor[self.hips], self.data.xanchor[self.knees]
        ankles = self.data.xanchor[[leg.bending[-1] for leg in self.skeletons]]
        ends = np.where(self.soled[:, None], ankles, self._feet())
        turn = np.cross(unit(knees - hips), unit(ends - knees))
        return (turn * left_of(self.ahead)).sum(axis=1)

    def _goal(self, drop: np.ndarray, balanced: bool) -> _Goal:
        """Return where the feet should be, given the pose that the robot is in."""
        reach = np.array([leg.reach(self.data) for leg in self.skeletons])
        hips, feet = self.data.xanchor[self.hips], self._feet()
        out = np.minimum(self.out, np.sqrt((0.95 - drop**2).clip(0)))
        places = hips + (out * reach)[:, None] * self.ahead - np.outer(drop * reach, Z)
        # A foot stays in its leg's own plane, which may be to one side of the hip.
        sideways, axes = left_of(self.ahead), self.data.xaxis[self.knees]
        aside = ((feet - hips) * axes).sum(axis=1) * np.sign((axes * sideways).sum(axis=1))
        places += aside[:, None] * sideways
        if balanced:
            heights = feet[:, 2] - self._bottoms()
            lowest = (hips[:, 2] - 0.98 * reach - heights).max()
            places[:, 2] = max((places[:, 2] - heights).mean(), lowest) + heights
            mujoco.mj_comPos(self.model, self.data)
            middle = (places.min(axis=0) + places.max(axis=0)) / 2
            places[:, :2] += (self.data.subtree_com[self.root] - middle)[:2]
        return _Goal(places, reach, np.ones(3), self.middle)

    def _descend(self, angles: np.ndarray, goal: _Goal, steps: int) -> np.ndarray:
        """Return angles that miss a goal by less, by damped least squares within the limits."""
        identity = np.eye(angles.shape[1])
        # Weakly, so that it only decides among poses that are equally good.
        pull = 2e-4 * self.limited
        for _ in range(steps):
            misses = self._misses(angles, goal)
            nudged = [self._misses(angles + _NUDGE * way, goal) for way in identity]
            jacobian = (np.stack(nudged, axis=2) - misses[..., None]) / _NUDGE
            slope = np.einsum("lmj,lm->lj", jacobian, misses) + pull * (angles - goal.rest)
            stuck = ((angles <= self.low) & (slope > 0)) | ((angles >= self.high) & (slope < 0))
            moving = self.free & ~stuck
            jacobian *= moving[:, None]
            damping = pull + 1e-4 + 0.3 * np.square(misses).sum(axis=1, keepdims=True)
            curvature = jacobian.transpose(0, 2, 1) @ jacobian + damping[..., None] * identity
            step = np.linalg.solve(curvature, (slope * moving)[..., None])[..., 0]
            angles = (angles - step).clip(self.low, self.high)
            if np.abs(step).max() < 2e-3:
                break
        return angles

    def _misses(self, angles: np.ndarray, goal: _Goal) -> np.ndarray:
        """Return each leg's errors, `[legs, 8]`: its foot's place, its sole and its plane."""
        misses = np.empty((len(angles), 8))
        misses[:, :3] = (self._place(angles) - goal.feet) * goal.weights / goal.reach[:, None]
        rotations = self.data.xmat[self.bodies].reshape(-1, 3, 3)
        misses[:, 3:6] = (rotations @ self.normals[..., None])[..., 0] + self.soled[:, None] * Z
        axes = self.data.xaxis[self.knees]
        misses[:, 6] = 0.1 * axes[:, 2]
        misses[:, 7] = 0.1 * (axes * self.ahead).sum(axis=1)
        return misses

    def _place(self, angles: np.ndarray) -> np.ndarray:
        """Pose the robot, and return its feet, `[legs, 3]`."""
        self.data.qpos[self.addresses[self.free]] = angles[self.free]
        follow_leaders(self.model, self.data.qpos)
        mujoco.mj_kinematics(self.model, self.data)
        return self._feet()

    def _feet(self) -> np.ndarray:
        rotations = self.data.xmat[self.bodies].reshape(-1, 3, 3)
        return self.data.xpos[self.bodies] + (rotations @ self.points[..., None])[..., 0]

    def _bottoms(self) -> np.ndarray:
        """Return the height of each foot's lowest point."""
        feet = [leg.foot for leg in self.skeletons]
        return np.array([(foot.centres(self.data)[:, 2] - foot.radii).min() for foot in feet])
