"""`LimbLegs`: the constants by which the limb policy knows any robot's legs.

Lengths are in the standing leg length L, and times in T = sqrt(L/g). With J and H a foot's Jacobian
and Hessian at home, a turn dq of its joints moves it by x = J dq + dq' H dq / 2.
"""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.policies.legs import SLOTS, Legs
from gnnpolicy.policies.limbs.slots import used_slots
from gnnpolicy.policies.limbs.wheels import LimbWheels
from gnnpolicy.robots.legs.leg_model import JOINTS, LEG_DESCRIPTORS
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.agile import robot_gait_constants, split_gait_constants
from gnnpolicy.tasks.walking.leg_units import control_period, leg_constant, leg_model_of

DESCRIPTORS = (
    *LEG_DESCRIPTORS,
    *("gyration_x", "gyration_y", "gyration_z", "sole_length", "sole_width"),
    *("leg_mass", "last_give", "control_period", "leg_share", "two_joints"),
)
_FOOT_SCALES = {False: (0.2, 0.16, 0.14, 0, 0, 0), True: (0.15, 0.12, 0.08, 0.07, 0.07, 0.07)}
"""How far an action of 1 moves a foot and turns its sole: on many legs, and on two."""
LARGEST_ACTION = 4.0


class LimbLegs(Legs):
    """Constants are `[legs, sims or 1, ...]`. `LegModel` describes those that it has too."""

    def __init__(self, state: RobotState, straddle: float) -> None:
        bodies = [task.body for task in state.robot_tasks]
        super().__init__(state, np.concatenate([used_slots(body) for body in bodies]))
        self.gait_constants = split_gait_constants(state, self.robot_constant(robot_gait_constants))
        self.wheels = LimbWheels(state, self) if any(body.wheel_radii for body in bodies) else None
        """None if no robot has any, so that those pay nothing for them."""
        self.time = self.constant(leg_constant, "time")[..., None]
        self.alive = self.constant(leg_constant, "alive")[..., None]
        self.place = self.constant(leg_constant, "place")
        self.home = self.constant(leg_constant, "home")
        self.rest = self.constant(leg_constant, "rest")
        self.give = self.constant(leg_constant, "give")
        self.lag = self.constant(leg_constant, "lag")
        self.low = self.constant(leg_constant, "low")
        self.high = self.constant(leg_constant, "high")
        self.overshoot = self.constant(leg_constant, "overshoot")
        self.ratio = self.constant(leg_constant, "ratio")
        self.jacobian = self.constant(leg_constant, "jacobian")
        self.inverse = self.constant(leg_constant, "inverse")
        self.hessian = self.constant(leg_constant, "hessian")
        self.descriptors = self.constant(_descriptors)
        outward = straddle * (1 - self.gait_constants.is_biped)
        self.stance_shift = torch.nn.functional.pad(outward, (1, SLOTS - 2))
        """Of each foot from home. The network is not shown it, or it would step back in."""
        scales = [_FOOT_SCALES[is_biped] for is_biped in self.is_biped.tolist()]
        self._foot_scale = torch.tensor(scales)[:, None]
        self._robots = len(state.robot_tasks)
        shares = [1 / len(body.legs) for body in bodies for _ in body.legs]
        self._share = torch.tensor(shares)[:, None, None]

    def jacobian_change(self, dq: Tensor) -> Tensor:
        """Return H dq, `[..., 3, JOINTS]`, for a turn from home `[..., JOINTS]`."""
        return times(self.hessian, dq).unflatten(-1, (3, JOINTS))

    def total(self, values: Tensor) -> Tensor:
        """Give each leg the sum over its robot's legs."""
        if self._robots == 1:
            return values.sum(dim=0, keepdim=True)
        sums = values.new_zeros(self._robots, *values.shape[1:]).index_add_(0, self.robot, values)
        return sums.index_select(0, self.robot)

    def mean(self, values: Tensor) -> Tensor:
        """Give each leg the mean over its robot's legs."""
        return self.total(values) * self._share

    def foot_target(self, planned: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return where an action puts each foot, and that action by slot: `[legs, sims, ...]`."""
        by_slot = self.by_slot(action).clamp(-LARGEST_ACTION, LARGEST_ACTION)
        return planned[..., :SLOTS] + self._foot_scale * by_slot[..., :SLOTS], by_slot


def times(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Return `[legs, sims or 1, rows, columns]` times `[legs, sims, columns]`."""
    if matrices.shape[1] == 1:
        return vectors @ matrices[:, 0].mT
    return (matrices @ vectors[..., None])[..., 0]


def _descriptors(task: TensorTask) -> np.ndarray:
    """`DESCRIPTORS`, `[legs, descriptors]`, each scaled to about 1."""
    body = task.body
    model = body.model
    legs = leg_model_of(body)
    count = len(body.legs)
    level_axes = body.home.frame[:, :2]
    soles = [np.ptp(leg.patch @ level_axes, axis=0) * leg.flat for leg in body.legs]
    masses = [model.body_subtreemass[model.jnt_bodyid[leg.chain[0]]] for leg in body.legs]
    last_gives = [
        give[min(len(leg.joints), JOINTS) - 1]
        for give, leg in zip(legs.give * legs.ratio**2, body.legs, strict=True)
    ]
    columns = [
        legs.descriptors,
        np.tile(2 * _radii_of_gyration(task) / body.leg_length, (count, 1)),
        3 * np.array(soles) / body.leg_length,
        2 * count * np.array(masses) / body.mass,
        np.log(last_gives).clip(-2, 2.5),
        np.full(count, 30 * (control_period(task) - 0.11)),
        np.full(count, 2 / count),
        [len(leg.joints) == 2 for leg in body.legs],
    ]
    return np.column_stack(columns)


def _radii_of_gyration(task: TensorTask) -> np.ndarray:
    """Of the whole robot at home, about its forward, left and up, in m."""
    body = task.plain
    model = body.model
    data = body.home.data
    links = body.robot.bodies
    offsets = (data.xipos[links] - data.subtree_com[body.robot.root_body]) @ body.home.frame
    principal_axes = body.home.frame.T @ data.ximat[links].reshape(-1, 3, 3)
    about_own_centres = (principal_axes**2 @ model.body_inertia[links][..., None])[..., 0]
    distances_squared = (offsets**2).sum(axis=1, keepdims=True) - offsets**2
    inertia = about_own_centres + model.body_mass[links, None] * distances_squared
    return np.sqrt(inertia.sum(axis=0) / body.mass)
