"""Reward terms: pure functions from the state to `[num_envs]`. A task gives each its weight."""

import torch
from torch import Tensor

from gnnpolicy.robots.body import GRAVITY
from gnnpolicy.tasks.state import RobotState, along


def alive(state: RobotState) -> Tensor:
    return torch.ones_like(state.episodes.returns)


def termination(state: RobotState) -> Tensor:
    """1 in the step that ends an episode, other than by a time limit."""
    return state.episodes.terminated.to(state.dtype)


def healthy(state: RobotState) -> Tensor:
    """1 in every other step."""
    return 1 - termination(state)


def speed_x(state: RobotState) -> Tensor:
    """The speed along the world's x, in m/s."""
    return state.episodes.velocity[:, 0]


def effort(state: RobotState) -> Tensor:
    """The sum of the squared actions. As in the papers, they are not clipped first."""
    return state.episodes.raw_action.square().sum(dim=1)


def contact(state: RobotState) -> Tensor:
    """The sum of the squared contact forces, each clipped to 1."""
    return state.data("cfrc_ext").clamp(-1, 1).square().sum(dim=(1, 2))


def tilt(state: RobotState) -> Tensor:
    """One less the cosine of the root's tilt."""
    return 1 - state.up[:, 2]


def action_rate(state: RobotState) -> Tensor:
    """The mean squared change from the last action to this one."""
    change = state.episodes.action - state.episodes.last_action
    return change.square().sum(dim=1) / state.action_count


def power(state: RobotState) -> Tensor:
    """The motors' mechanical power, over the robot's weight times its pace."""
    watts = (state.data("qfrc_actuator") * state.data("qvel")).abs().sum(dim=1)
    weight = GRAVITY * state.constant("body.mass")
    return watts / (weight * state.constant("body.pace"))


def progress(state: RobotState) -> Tensor:
    """The speed along the heading that is commanded, over the pace."""
    ahead, _ = along(state.episodes.velocity, state.episodes.command[:, 0])
    return ahead / state.constant("body.pace")


def drift(state: RobotState) -> Tensor:
    """The speed across that heading, over the pace."""
    _, left = along(state.episodes.velocity, state.episodes.command[:, 0])
    return left.abs() / state.constant("body.pace")


def heading_error(state: RobotState) -> Tensor:
    """One less the cosine of the angle from that heading."""
    return 1 - (state.heading - state.episodes.command[:, 0]).cos()


def wandering(state: RobotState) -> Tensor:
    """The speed in any direction, over the pace."""
    return state.episodes.velocity.norm(dim=1) / state.constant("body.pace")


def height_error(state: RobotState) -> Tensor:
    """How far the root, or on a fixed base the tip, is from its height at home, as a share."""
    root_error = (1 - state.height / state.constant("body.height")).abs()
    tip_drop = (state.constant("body.tip.point")[:, 2] - state.tip[:, 2]).clamp(min=0)
    return torch.where(
        state.constant("body.robot.mobile"),
        root_error * state.constant("body.stands"),
        tip_drop / state.constant("body.size"),
    )


def tip_error(state: RobotState) -> Tensor:
    """The tip's distance from the commanded point, over the robot's size."""
    return (state.episodes.command - state.tip).norm(dim=1) / state.constant("body.size")
