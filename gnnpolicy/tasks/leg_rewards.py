"""Reward terms for the feet and the joints: pure functions from the state to `[sims]`.

They have no units, so one weight suits any robot. With h the root's standing height, lengths are
in h, speeds in sqrt(gh), times in sqrt(h/g) and torques in mgh.
"""

import numpy as np

from gnnpolicy.robots.body import GRAVITY, Body
from gnnpolicy.tasks.state import State

_SHORT_STEP, _LONG_STEP = 0.5, 1.2
_SWING_HEIGHT = 0.15
_MARGIN = 0.05  # of a joint's range, at each end


def _time(body: Body) -> float:
    return body.height / body.pace


def _mean(values: np.ndarray) -> np.ndarray:
    return values.sum(axis=1) / max(values.shape[1], 1)


def _foot_speed(state: State) -> np.ndarray:
    return np.linalg.norm(state.feet.velocity[..., :2], axis=-1) / state.body.pace


def air_time(state: State) -> np.ndarray:
    """For each landing, the time in the air less that of a short step, up to a long step's."""
    flight = state.feet.landed_after / _time(state.body)
    return _mean((np.minimum(flight, _LONG_STEP) - _SHORT_STEP) * (flight > 0))


def clearance(state: State) -> np.ndarray:
    """How far each foot is from a good height, times its speed along the ground."""
    return _mean(np.abs(state.feet.height / state.body.height - _SWING_HEIGHT) * _foot_speed(state))


def slip(state: State) -> np.ndarray:
    """The speed of the feet that touch."""
    return _mean(_foot_speed(state) * state.feet.contact)


def impact(state: State) -> np.ndarray:
    """For each landing, the foot's squared speed downward."""
    return _mean(np.square(state.feet.landing_speed / state.body.pace))


def torque(state: State) -> np.ndarray:
    """The motors' mean squared torque."""
    body = state.body
    torques = state.torque[:, body.model.jnt_dofadr[body.hinges]]
    return _mean(np.square(torques / (body.mass * GRAVITY * body.height)))


def acceleration(state: State, dt: float) -> np.ndarray:
    """The joints' mean squared acceleration, over a control step of `dt` seconds."""
    change = state.qvel_change[:, state.body.model.jnt_dofadr[state.body.hinges]]
    return _mean(np.square(change / dt * _time(state.body) ** 2))


def joint_limits(state: State) -> np.ndarray:
    """The radians by which joints are into the outer twentieths of their ranges."""
    model, joints = state.body.model, state.body.hinges
    joints = joints[model.jnt_limited[joints].astype(bool)]
    angles, (low, high) = state.qpos[:, model.jnt_qposadr[joints]], model.jnt_range[joints].T
    beyond = np.abs(angles - (low + high) / 2) - (0.5 - _MARGIN) * (high - low)
    return beyond.clip(0).sum(axis=1)


def contacts(state: State) -> np.ndarray:
    """The number of links that touch something, other than with a foot."""
    return state.feet.other_contacts.sum(axis=1)


def posture(state: State) -> np.ndarray:
    """The joints' mean squared angle from home."""
    places = state.body.model.jnt_qposadr[state.body.hinges]
    return _mean(np.square(state.qpos[:, places] - state.body.home.data.qpos[places]))


def joint_motion(state: State) -> np.ndarray:
    """The joints' mean speed."""
    speeds = state.qvel[:, state.body.model.jnt_dofadr[state.body.hinges]]
    return _mean(np.abs(speeds)) * _time(state.body)
