"""Reward terms: pure functions from the state to `[sims]`. A task gives each its weight."""

import numpy as np

from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.tasks.state import State


def alive(state: State) -> np.ndarray:
    return np.ones(state.sims)


def speed_x(state: State) -> np.ndarray:
    """The speed along the world's x, in m/s."""
    return state.velocity[:, 0]


def effort(state: State) -> np.ndarray:
    """The sum of the squared actions. As in the papers, they are not clipped first."""
    return np.square(state.raw_action).sum(axis=1)


def contact(state: State) -> np.ndarray:
    """The sum of the squared contact forces, each clipped to 1."""
    return np.square(np.clip(state.contact_forces(), -1, 1)).sum(axis=(1, 2))


def tilt(state: State) -> np.ndarray:
    """One less the cosine of the root's tilt."""
    return 1 - state.up[:, 2]


def action_rate(state: State) -> np.ndarray:
    return state.action_rate


def power(state: State) -> np.ndarray:
    """The motors' mechanical power, over the robot's weight times its pace."""
    watts = np.abs(state.qfrc_actuator * state.qvel).sum(axis=1)
    return watts / (state.body.mass * GRAVITY * state.body.pace)


def progress(state: State) -> np.ndarray:
    """The speed along the heading that the goal gives, over the pace."""
    return along(state.velocity, state.goal[:, 0])[0] / state.body.pace


def drift(state: State) -> np.ndarray:
    """The speed across that heading, likewise."""
    return np.abs(along(state.velocity, state.goal[:, 0])[1]) / state.body.pace


def heading_error(state: State) -> np.ndarray:
    """One less the cosine of the angle from that heading."""
    return 1 - np.cos(state.heading - state.goal[:, 0])


def wandering(state: State) -> np.ndarray:
    """The speed in any direction, over the pace."""
    return np.linalg.norm(state.velocity, axis=1) / state.body.pace


def sag(state: State) -> np.ndarray:
    """How far the root, or on a fixed base the tip, has sunk, as a share of its height."""
    body = state.body
    if body.robot.mobile:
        return np.abs(1 - state.height / body.height) * body.stands
    return (body.tip.point[2] - state.tip[:, 2]).clip(0) / body.size


def tip_error(state: State) -> np.ndarray:
    """The tip's distance from the goal, over the robot's size."""
    return np.linalg.norm(state.goal - state.tip, axis=1) / state.body.size


def along(velocity: np.ndarray, heading: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the speeds along a heading and to its left."""
    cos, sin = np.cos(heading), np.sin(heading)
    return cos * velocity[:, 0] + sin * velocity[:, 1], cos * velocity[:, 1] - sin * velocity[:, 0]
