"""Reward terms for the feet and the joints: pure functions from the state to `[num_envs]`.

They have no units, so one weight suits any robot. With h the root's standing height, lengths are
in h, speeds in sqrt(gh), times in sqrt(h/g) and torques in mgh.
"""

import numpy as np
from torch import Tensor

from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.tasks import constants
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

_SHORT_STEP = 0.5
_LONG_STEP = 1.2
_SWING_HEIGHT = 0.15
_LIMIT_MARGIN = 0.05  # of a joint's range, at each end


def air_time(state: RobotState) -> Tensor:
    """For each landing, the time in the air less that of a short step, up to a long step's."""
    flight = state.feet.landed_after / _time_unit(state)
    return state.feet.mean((flight.clamp(max=_LONG_STEP) - _SHORT_STEP) * (flight > 0))


def clearance(state: RobotState) -> Tensor:
    """How far each foot is from a good height, times its speed along the ground."""
    height = state.feet.height / state.constant("body.height")[:, None]
    return state.feet.mean((height - _SWING_HEIGHT).abs() * _foot_speed(state))


def slip(state: RobotState) -> Tensor:
    """The speed of the feet that touch."""
    return state.feet.mean(_foot_speed(state) * state.feet.contact)


def impact(state: RobotState) -> Tensor:
    """For each landing, the foot's squared speed downward."""
    speed = state.feet.landing_speed / state.constant("body.pace")[:, None]
    return state.feet.mean(speed.square())


def torque(state: RobotState) -> Tensor:
    """The motors' mean squared torque."""
    unit = GRAVITY * state.constant("body.mass") * state.constant("body.height")
    return _hinge_mean(state, (state.torque / unit[:, None]).square())


def acceleration(state: RobotState) -> Tensor:
    """The joints' mean squared acceleration over the control step."""
    change = state.episodes.qvel_change / state.constant("dt")[:, None]
    return _hinge_mean(state, (change * _time_unit(state).square()).square())


def joint_limits(state: RobotState) -> Tensor:
    """The radians by which joints are into the outer twentieths of their ranges."""
    is_limited, middle, free_travel = state.stacked(_soft_limits).unbind(dim=1)
    beyond = (state.data("qpos") - middle).abs() - free_travel
    return (beyond.clamp(min=0) * is_limited).sum(dim=1)


def contacts(state: RobotState) -> Tensor:
    """The number of links that touch something, other than with a foot."""
    return state.feet.other_contacts.sum(dim=1).to(state.dtype)


def posture(state: RobotState) -> Tensor:
    """The joints' mean squared angle from home."""
    angles = state.data("qpos") - state.stacked(constants.home_qpos)
    return (angles.square() * state.stacked(constants.hinge_positions)).sum(dim=1)


def joint_motion(state: RobotState) -> Tensor:
    """The joints' mean speed."""
    return _hinge_mean(state, state.data("qvel").abs() * _time_unit(state))


def _time_unit(state: RobotState) -> Tensor:
    """Return sqrt(h/g), `[num_envs, 1]`."""
    return (state.constant("body.height") / state.constant("body.pace"))[:, None]


def _hinge_mean(state: RobotState, values: Tensor) -> Tensor:
    return (values * state.stacked(constants.hinge_dofs)).sum(dim=1)


def _foot_speed(state: RobotState) -> Tensor:
    return state.feet.velocity[..., :2].norm(dim=-1) / state.constant("body.pace")[:, None]


def _soft_limits(task: TensorTask) -> np.ndarray:
    """`[3, nq]`: 1 for a limited hinge, the middle of its range, and its travel free of cost."""
    model = task.body.model
    joints = task.body.hinges[model.jnt_limited[task.body.hinges].astype(bool)]
    low, high = model.jnt_range[joints].T
    limits = np.zeros((3, model.nq))
    addresses = model.jnt_qposadr[joints]
    limits[0, addresses] = 1
    limits[1, addresses] = (low + high) / 2
    limits[2, addresses] = (0.5 - _LIMIT_MARGIN) * (high - low)
    return limits
