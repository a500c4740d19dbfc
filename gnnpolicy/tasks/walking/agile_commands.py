"""The commands and styles that the recipe `agile` draws."""

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.walking.leg_units import command_unit
from gnnpolicy.tasks.walking.style import GAITS, random_styles
from gnnpolicy.tasks.walking.walk import STEERING

_AXIS_SHARE = 0.6  # of the commands, that have each of the three axes
_SMALL_SHARE = 0.1  # so that small commands are learned as well as large ones
_STOP_SHARE = 0.07
_FLOOR_STOP_SHARE = 0.25  # away from stairs, since a shove is hardest to catch from a stand
_CLIMBING_SHARE = 0.8  # of the commands on stairs
_ROLLING_SHARE = 0.5  # of a wheeled robot's slower commands, that lose their side step
_CLIMBING_SPEEDS = (0.15, 0.4)  # in L/T
# What a command is multiplied by:
_BACKWARD = 0.75
_SMALL = 0.2
_AT_A_WALK = 0.6


def random_commands(
    state: RobotState, env_ids: np.ndarray, sprint_share: float, rng: np.random.Generator
) -> Tensor:
    """Return `[len(env_ids), 3]`: mostly a walk in any way, or else a sprint, climb or stop."""
    episodes = state.episodes
    count = len(env_ids)
    index = state.tensor(env_ids)
    largest = state.constant("largest_command")[index]
    shares = rng.uniform(-1, 1, (count, 3)) * (rng.random((count, 3)) < _AXIS_SHARE)
    shares[:, 0] *= np.where(shares[:, 0] < 0, _BACKWARD, 1)
    command = state.tensor(shares) * largest
    kind_draw, speed_draw, size_draw, stop_draw = state.tensor(rng.random((4, count)))
    on_stairs = episodes.on_stairs[index]
    is_walk = episodes.style[index, 0] == GAITS.index("walk")

    # At the lowest level, sprints are half as common, and go half as far beyond a walk.
    boldness = (1 + episodes.level[index]) / 2
    fastest_sprint = state.constant("sprint_speed")[index]
    can_sprint = (fastest_sprint > largest[:, 0]) & ~on_stairs & ~is_walk
    sprints = can_sprint & (kind_draw < sprint_share * boldness)
    sprint_speed = largest[:, 0].lerp(fastest_sprint, boldness * speed_draw)
    command[:, 0] = torch.where(sprints, sprint_speed, command[:, 0])

    climbs = on_stairs & (kind_draw < _CLIMBING_SHARE)
    slowest, fastest = _CLIMBING_SPEEDS
    speed_unit = state.stacked(command_unit)[index, 0] / state.constant("slowness")[index]
    climbing_speed = speed_unit * (slowest + (fastest - slowest) * speed_draw)
    command[:, 0] = torch.where(climbs, climbing_speed, command[:, 0])

    command[sprints | climbs, 1:] *= STEERING
    # Any speed to the side makes a robot on wheels step, and it must practise rolling too.
    only_rolls = state.constant("rolls")[index] & (sprints | (speed_draw < _ROLLING_SHARE))
    command[:, 1] *= ~only_rolls
    command[is_walk] *= _AT_A_WALK
    command[size_draw < _SMALL_SHARE] *= _SMALL
    command[stop_draw < torch.where(on_stairs, _STOP_SHARE, _FLOOR_STOP_SHARE)] = 0.0
    return command


def drawn_range(largest: np.ndarray, sprint_speed: float) -> np.ndarray:
    """Return the lowest and the highest of `random_commands`, `[2, 3]`."""
    return np.array([largest * [-_BACKWARD, -1, -1], [max(largest[0], sprint_speed), *largest[1:]]])


def randomize_style(
    state: RobotState,
    env_ids: np.ndarray,
    last_gait: Tensor,
    share: float,
    rng: np.random.Generator,
) -> None:
    """Draw the parts of `episodes.style` that are `auto`. A gait lasts for its whole episode."""
    count = len(env_ids)
    index = state.tensor(env_ids)
    style = state.episodes.style[index]
    other_gait = rng.integers(1, len(GAITS), count) * (rng.random(count) < share / 2)
    gait = torch.where(state.episodes.steps[index] == 0, state.tensor(other_gait), last_gait)
    style[:, 0] = torch.where(state.constant("has_gaits")[index], gait, style[:, 0])
    drawn = random_styles(state, env_ids, style[:, 0], rng)
    is_drawn = state.tensor(rng.random((count, 1)) < share) & (style[:, 1:] == 0)
    style[:, 1:] = torch.where(is_drawn, drawn, style[:, 1:])
    state.episodes.style[index] = style
