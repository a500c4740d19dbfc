"""Stand a legged robot up: keep the pose that its file gives if that stands, or else solve one."""

from dataclasses import dataclass
from functools import cached_property

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.errors import listed
from gnnpolicy.robots.legs.chains import Limb, find_limbs, has_plain_legs
from gnnpolicy.robots.legs.forward import Forward, find_forward, plain_forward
from gnnpolicy.robots.legs.geometry import margin, unit
from gnnpolicy.robots.legs.leg import Leg, measure_legs
from gnnpolicy.robots.legs.linked import foreign_loop
from gnnpolicy.robots.legs.orientation import Z, find_up, pick_legs, upright_turn
from gnnpolicy.robots.legs.skeleton import Skeleton, find_skeletons
from gnnpolicy.robots.legs.wheels import rolls
from gnnpolicy.robots.pose import statics
from gnnpolicy.robots.pose.keyframes import default_pose, mid_range_pose
from gnnpolicy.robots.pose.stance_ik import StanceSolver
from gnnpolicy.robots.robot import Robot, label
from gnnpolicy.robots.scene import floor

# Heights to try in turn: a low belly or a weak knee needs a taller stance, a stiff knee a lower.
_TALLER = (0.0, 0.4, 0.7, -0.5)  # shares of the way from the usual height to straight legs
MOST_LEGS = 64
"""A robot with more keeps its file's pose."""
_COMFORTABLE = 0.7  # of a joint's strength
_HANGING = 0.3  # the least cosine between straight down and a biped's leg
_LOPSIDED = 0.5  # rad, from the file's angle to the middle of a range that is wide to one side
_TILTED = 0.1  # the sine by which a knee's axis is plainly less level
_AT_LIMIT = 0.04  # rad, a little more than the solver keeps between a joint and its limits
# How far inside the hips a trunk's centre of mass must be, as a share of a leg's length:
_TRUNK_MARGIN = 0.02
_BIPED_TRUNK_MARGIN = -0.25


@dataclass(frozen=True, eq=False)
class Stance:
    """A pose on legs."""

    data: mujoco.MjData
    legs: tuple[Leg, ...]
    flaw: str
    """Why it does not stand, or ""."""


def has_free_joint(model: mujoco.MjModel, robot: Robot) -> bool:
    """Whether a robot's root is one free joint, which can turn it any way up."""
    return robot.mobile and model.jnt_type[robot.root_joints[0]] == mjtJoint.mjJNT_FREE.value


def guess_up(model: mujoco.MjModel, robot: Robot, limbs: list[Limb], qpos: np.ndarray) -> str:
    """Return the file's axis that is up, for a robot that may have legs or wheels."""
    data = floor.posed(model, qpos)
    if len(limbs) > 1:
        poses = [data, _at_mid_range(model, limbs, data)]
        return find_up(limbs, poses, _trunk_centre(model, limbs, data))
    if rolls(model, robot, data):
        return "+z"
    tipped = floor.posed(model, turned_upright(model, robot, qpos, "+y"))
    return "+y" if rolls(model, robot, tipped) else "+z"


def _trunk_centre(model: mujoco.MjModel, limbs: list[Limb], data: mujoco.MjData) -> np.ndarray:
    """Return the centre of mass of all but the limbs."""
    limb_roots = model.jnt_bodyid[[limb.joints[0] for limb in limbs]]
    root = model.body_rootid[limb_roots[0]]
    whole_moment = model.body_subtreemass[root] * data.subtree_com[root]
    limbs_moment = model.body_subtreemass[limb_roots] @ data.subtree_com[limb_roots]
    trunk_mass = model.body_subtreemass[root] - model.body_subtreemass[limb_roots].sum()
    return (whole_moment - limbs_moment) / max(trunk_mass, 1e-9)


def root_quaternion(model: mujoco.MjModel, robot: Robot) -> slice:
    """Return where in qpos a free root's orientation is: after its three coordinates."""
    start = model.jnt_qposadr[robot.root_joints[0]] + 3
    return slice(start, start + 4)


def turned_upright(model: mujoco.MjModel, robot: Robot, qpos: np.ndarray, up: str) -> np.ndarray:
    """Return a pose whose free root is turned so that the axis `up` points up."""
    quaternion = root_quaternion(model, robot)
    turned = qpos.copy()
    mujoco.mju_mulQuat(turned[quaternion], upright_turn(up), qpos[quaternion])
    return turned


def frame_of(forward: np.ndarray) -> np.ndarray:
    """Return forward, left and up in the columns of a `[3, 3]`."""
    return np.array([[forward[0], -forward[1], 0], [forward[1], forward[0], 0], [0, 0, 1]])


def _at_mid_range(model: mujoco.MjModel, limbs: list[Limb], data: mujoco.MjData) -> mujoco.MjData:
    joints = [joint for limb in limbs for joint in limb.joints]
    return floor.posed(model, mid_range_pose(model, data.qpos, joints))


class Legged:
    """An upright robot's legs, in the pose that its file gives. `skeletons` may be empty."""

    def __init__(
        self,
        model: mujoco.MjModel,
        robot: Robot,
        data: mujoco.MjData,
        limbs: list[Limb],
        up: str = "+z",
    ) -> None:
        self.model = model
        self.robot = robot
        self.up = up
        self.limbs = limbs
        legs = pick_legs(model, robot, limbs, data)
        self.given_pose = data
        self._mid_range_pose = _at_mid_range(model, legs, data)
        self.skeletons = find_skeletons(model, robot, legs, [data, self._mid_range_pose])
        if len(legs) == 2 and not self._is_biped():
            self.skeletons = []

    def _is_biped(self) -> bool:
        """Tell two legs from the two halves of a snake: they have soles, or both hang down."""
        if all(leg.has_sole for leg in self.skeletons):
            return True
        hips = [leg.limb.joints[0] for leg in self.skeletons]
        for data in (self.given_pose, self._mid_range_pose):
            feet = np.array([leg.foot_point(data) for leg in self.skeletons])
            if (unit(data.xanchor[hips] - feet) @ Z).min() > _HANGING:
                return True
        return False

    @cached_property
    def working_pose(self) -> mujoco.MjData:
        """A pose near the one that the legs work in: that at mid-range, as a rule.

        A hip that can roll or turn far to one side is not used in the middle of its range. It stays
        as it is drawn if that is well inside the range, or makes the knee's axis more level.
        """
        model = self.model
        pose = self._mid_range_pose
        for leg in self.skeletons:
            for joint in sorted(set(leg.limb.joints) - set(leg.bending)):
                address = model.jnt_qposadr[joint]
                angle = np.clip(model.qpos0[address], *model.jnt_range[joint])
                if not model.jnt_limited[joint] or abs(angle - pose.qpos[address]) < _LOPSIDED:
                    continue
                qpos = pose.qpos.copy()
                qpos[address] = angle
                as_drawn = floor.posed(model, qpos)
                levelling = abs(pose.xaxis[leg.knee_joint, 2]) - abs(
                    as_drawn.xaxis[leg.knee_joint, 2]
                )
                is_inside = np.abs(model.jnt_range[joint] - angle).min() > 2 * _AT_LIMIT
                if levelling > _TILTED or (is_inside and levelling > -_TILTED):
                    pose = as_drawn
        return pose

    @cached_property
    def facing(self) -> Forward:
        """The way that the legs would carry it, and any doubt about that."""
        if has_plain_legs(self.model):
            return plain_forward(self.skeletons, self._mid_range_pose, self.up)
        qpos = self.given_pose.qpos.copy()
        joints = [joint for leg in self.skeletons for joint in leg.limb.joints]
        addresses = self.model.jnt_qposadr[joints]
        qpos[addresses] = self.model.qpos0[addresses]
        drawn = floor.posed(self.model, qpos)
        return find_forward(self.skeletons, [self.working_pose, self.given_pose], drawn, self.up)

    @property
    def forward(self) -> np.ndarray:
        """That way, as a level direction in the world."""
        return self.facing.direction

    def on_other_limbs(self) -> "Legged | None":
        """Return the robot with the next likeliest of its limbs as legs, if any could be."""
        legs = [leg.limb for leg in self.skeletons]
        others = [limb for limb in self.limbs if limb not in legs]
        if not legs or len(others) < 2 or has_plain_legs(self.model):
            return None
        legged = Legged(self.model, self.robot, self.given_pose, others, self.up)
        return legged if legged.skeletons else None

    def knees_bend_both_ways(self, stance: Stance) -> bool:
        """Whether the limits would let each knee of a stance bend as far the other way."""
        model = self.model
        for leg in self.skeletons:
            knee = leg.knee_joint
            thigh, shin = leg.bones(stance.data)
            bend = np.arctan2(np.cross(thigh, shin) @ stance.data.xaxis[knee], thigh @ shin)
            mirrored = stance.data.qpos[model.jnt_qposadr[knee]] - 2 * bend
            low, high = model.jnt_range[knee]
            is_barred = model.jnt_limited[knee] and not low < mirrored < high
            if is_barred or leg.sprawled or leg.hip == leg.knee:
                return False
        return True

    @cached_property
    def given_stance(self) -> Stance:
        """The pose that its file gives."""
        return self.judge(self.given_pose, self.forward)

    def judge(self, data: mujoco.MjData, forward: np.ndarray) -> Stance:
        """Return a pose with its legs, and whether it stands."""
        legs = measure_legs(self.model, self.skeletons, data, frame_of(forward))
        return Stance(data, legs, statics.flaw(self.model, self.robot, self.skeletons, legs, data))

    @property
    def solvable(self) -> bool:
        """Whether the legs are few enough, and chains of hinges that bend to a height."""
        model = self.model
        if len(self.skeletons) > MOST_LEGS:
            return False
        if foreign_loop(model, self.robot, self.given_stance.legs) is not None:
            return False
        return all(self._can_bend(leg) for leg in self.skeletons)

    def _can_bend(self, leg: Skeleton) -> bool:
        """Whether a leg is all hinges. A biped's also needs a thigh, to bend over its foot."""
        is_hinge = self.model.jnt_type[list(leg.limb.joints)] == mjtJoint.mjJNT_HINGE.value
        has_thigh = leg.hip < leg.knee
        return bool(is_hinge.all() and (has_thigh or len(self.skeletons) > 2))

    def solve(
        self, forward: np.ndarray, held: set[int], follow: bool, reverse_knees: bool = False
    ) -> Stance:
        """Return the first stance that stands with ease, or else the best.

        Args:
            forward: the level direction that the robot faces.
            held: joints that stay as they are.
            follow: whether knees should bend the way they do now.
            reverse_knees: whether they should bend the unusual way instead.
        """
        solver = StanceSolver(
            self.model,
            self.robot,
            self.skeletons,
            self.given_pose,
            self.working_pose,
            forward,
            held,
            reverse_knees,
        )
        attempts = [(taller, True) for taller in _TALLER]  # each height, and whether to search
        if follow and solver.starts_bent:
            attempts.insert(0, (0.0, False))
        strains = {}
        for taller, search in attempts:
            qpos = solver.solve(taller, follow, search)
            stance = self.judge(floor.posed(self.model, qpos), forward)
            strains[stance] = self._strain(stance)
            if strains[stance] < _COMFORTABLE:
                return stance
        return min(strains, key=lambda stance: strains[stance])

    def _strain(self, stance: Stance) -> float:
        """Return the greatest share of a leg joint's strength that a stance needs, or inf.

        It is at most 1 for one that stands, so that a robot that is too weak at any height keeps
        the first that was tried.
        """
        if stance.flaw:
            return np.inf
        torques = statics.holding_torques(self.model, self.robot, stance.legs, stance.data)
        joints = [joint for leg in stance.legs for joint in leg.joints]
        return min(1.0, statics.strains(self.model, self.robot, torques)[joints].max())

    def limits_in_the_way(self, stance: Stance) -> str:
        """Return a sentence that names the joints that a stance has pushed to their limits."""
        model = self.model
        joints = [joint for leg in stance.legs for joint in leg.joints if model.jnt_limited[joint]]
        angles = stance.data.qpos[model.jnt_qposadr[joints]]
        gaps = np.abs(model.jnt_range[joints] - angles[:, None]).min(axis=1)
        names = [
            label(model, "joint", joint)
            for joint, gap in zip(joints, gaps, strict=True)
            if gap < _AT_LIMIT
        ]
        return f" The limits of these joints are in the way: {listed(names)}." if names else ""


def would_stand(model: mujoco.MjModel, robot: Robot, up: str) -> bool:
    """Whether a robot with a free root has legs or wheels, and not fingers or arms."""
    data = floor.posed(model, default_pose(model, robot, []))
    limbs = find_limbs(model, robot, data)
    up = guess_up(model, robot, limbs, data.qpos) if up == "auto" else up
    upright = floor.posed(model, turned_upright(model, robot, data.qpos, up))
    if up != "+z" and rolls(model, robot, upright):
        return True
    legged = Legged(model, robot, upright, limbs, up)
    legs = [leg.limb for leg in legged.skeletons]
    has_soles = bool(legs) and all(leg.has_sole for leg in legged.skeletons)
    if len(legs) < 4 and not has_soles:
        return False
    # Fingers are in a row, or are all to one side of their palm's middle.
    hips = upright.xanchor[[leg.joints[0] for leg in legs]]
    centre = _trunk_centre(model, limbs, upright)
    min_margin = _TRUNK_MARGIN if len(legs) > 2 else _BIPED_TRUNK_MARGIN
    if margin(hips, centre) < min_margin * legs[0].length:
        return False
    return legged.solvable and not legged.solve(legged.forward, set(), follow=False).flaw


def find_legs(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, forward: np.ndarray
) -> tuple[Leg, ...]:
    """Return the legs of an upright robot, in the pose that it is in."""
    skeletons = as_it_stands(model, robot, data, forward).skeletons
    return measure_legs(model, skeletons, data, frame_of(forward))


def as_it_stands(
    model: mujoco.MjModel, robot: Robot, data: mujoco.MjData, forward: np.ndarray
) -> Legged:
    """Return an upright robot on its likeliest legs, unless its pose stands only on others."""
    legged = Legged(model, robot, data, find_limbs(model, robot, data))
    other = legged.on_other_limbs()
    if other and legged.judge(data, forward).flaw and not other.judge(data, forward).flaw:
        return other
    return legged
