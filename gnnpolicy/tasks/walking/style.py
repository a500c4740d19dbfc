"""The style of a walk: its gait, frequency, lift and height.

`episodes.style` holds it as the user asks for it, in SI units and with 0 for `auto`. The open-loop
gait takes it in the robot's own units: lengths in the leg length L, and times in T = sqrt(L/g).
"""

from collections.abc import Mapping
from dataclasses import asdict
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnpolicy.config import settings
from gnnpolicy.config.task import StyleConfig
from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.leg_units import leg_model_of, time_unit

GAITS = ("trot", "pace", "bound", "walk")
"""A style's first number is a place in this. Only a quadruped has more than the first."""
STYLE_NAMES = ("gait", "frequency", "lift", "height")
"""The first columns of `episodes.style`."""
USUAL_PERIOD = 2.4
USUAL_SWING = 0.42
"""The share of a stride that a foot spends in the air."""
USUAL_LIFT = 0.18
PERIODS = (2.4, 2.4, 2.0, 3.2)
"""Of each gait, before a sluggish robot's stretch."""
SWINGS = (0.42, 0.42, 0.42, 0.24)
PERIOD_CHANGES = (-0.7, 0.5)
"""How much shorter and longer than that the policy has learned to make a stride."""
_BIPED_LIFT_CHANGE = -0.04
_LIFT_CHANGES = {False: (-0.08, 0.14), True: (-0.08, 0.09)}  # on many legs, and on two
_HEIGHTS = {False: (-0.2, 0.1), True: (-0.15, 0.0)}
_TOLERANCE = 0.02  # of a range, so that its rounded ends can be typed


class GaitStyle(NamedTuple):
    """In the robot's own units. Each is `[..., 1]`."""

    period: Tensor
    swing: Tensor
    lift: Tensor
    height: Tensor


def gaits_of(body: Body) -> tuple[str, ...]:
    """Return the gaits that a robot can be asked for."""
    return GAITS if len(body.legs) == 4 else ()


def style_ranges(body: Body, gait: int = 0) -> dict[str, tuple[float, float]]:
    """Return the frequencies (Hz), lifts (m) and heights (m) that a robot can be asked for."""
    length = body.leg_length
    is_biped = len(body.legs) == 2
    longest, shortest = (PERIODS[gait] + change for change in PERIOD_CHANGES[::-1])
    lowest_lift, highest_lift = _lift_range(body)
    lowest, highest = _HEIGHTS[is_biped]
    return {
        "frequency": (
            1 / (longest * _stride_seconds(body)),
            1 / (shortest * _stride_seconds(body)),
        ),
        "lift": (lowest_lift * length, highest_lift * length),
        "height": (lowest * length, highest * length),
    }


def usual_style(body: Body, gait: int = 0) -> dict[str, float]:
    """Return what `auto` comes to, in SI units."""
    frequency = 1 / (PERIODS[gait] * _stride_seconds(body))
    return {"frequency": frequency, "lift": _usual_lift(body) * body.leg_length, "height": 0.0}


def parse_style(
    body: Body, style: StyleConfig, changes: Mapping[str, Any] | None = None
) -> np.ndarray:
    """Return a row of `episodes.style`: the gait, frequency, lift, height and change of swing.

    `changes` are a caller's, and beat the settings.
    """
    if not isinstance(changes, Mapping | None):
        raise Error(f"A style is a dict, such as {{'gait': 'pace'}}, and not {changes!r}.")
    asked = asdict(style)
    for name, value in (changes or {}).items():
        if name not in asked:
            raise Error(f"A style has no '{name}'. {suggest(str(name), asked)}")
        asked[name] = value
    given = {name: value for name, value in asked.items() if not _is_auto(value)}
    if not given:
        return np.zeros(5)
    if len(body.legs) < 2:
        raise Error(f"A style needs legs, and {body.name} has none. Leave task.style out.")
    gait = _gait_number(body, given.pop("gait", None))
    numbers = dict.fromkeys(STYLE_NAMES[1:], 0.0)
    for name, (low, high) in style_ranges(body, gait).items():
        if name in given:
            numbers[name] = settings.number(f"The style's {name}", given[name], float, -np.inf)
            margin = _TOLERANCE * (high - low)
            if not low - margin <= numbers[name] <= high + margin:
                unit = "strides a second" if name == "frequency" else "m"
                raise Error(
                    f"{body.name} can be asked for a {name} of {low:.3g} to {high:.3g} {unit}, "
                    f"and not {numbers[name]:g}. Choose one in that range, or auto."
                )
    return np.array([gait, *numbers.values(), 0.0])


def configured_style(task: TensorTask) -> np.ndarray:
    """The row of `episodes.style` that the settings ask for."""
    return parse_style(task.body, task.config.style)


def gait_style(state: RobotState) -> GaitStyle:
    """Return `episodes.style` in each robot's units, each `[num_envs, 1]`, within its ranges."""
    _, frequency, lift, height, swing_change = state.episodes.style.split(1, dim=1)
    stride_seconds, length, usual_lift, *bounds = state.stacked(_style_constants).split(1, dim=1)
    lowest_lift, highest_lift, lowest, highest = bounds
    usual_period, usual_swing = (_gait_choice(state) @ state.stacked(_gait_table))[:, 0].split(1, 1)
    period = 1 / (frequency.clamp(min=1e-3) * stride_seconds)
    period = period.clamp(usual_period + PERIOD_CHANGES[0], usual_period + PERIOD_CHANGES[1])
    return GaitStyle(
        period=torch.where(frequency > 0, period, usual_period),
        swing=usual_swing + swing_change,
        lift=torch.where(lift > 0, (lift / length).clamp(lowest_lift, highest_lift), usual_lift),
        height=(height / length).clamp(lowest, highest),
    )


def leg_offsets(state: RobotState) -> Tensor:
    """Return when in a stride each leg lifts, from 0 to 1, `[num_envs, legs, 1]`."""
    return state.stacked(_offset_table) @ _gait_choice(state).mT


def random_styles(
    state: RobotState, env_ids: np.ndarray, gait: Tensor, rng: np.random.Generator
) -> Tensor:
    """Return a frequency, lift, height and change of swing for these gaits, `[count, 4]`."""
    constants = state.stacked(_style_constants)[state.tensor(env_ids)]
    stride_seconds, length, _, lowest_lift, highest_lift, lowest, highest = constants.T
    shares = state.tensor(rng.random((3, len(env_ids))))
    period_change = state.tensor(rng.uniform(*PERIOD_CHANGES, len(env_ids)))
    period = state.tensor(PERIODS)[gait.long()] + period_change
    swing_change = (0.11 * shares[2] - 0.05) * (gait != GAITS.index("walk"))
    columns = [
        1 / (period * stride_seconds),
        length * lowest_lift.lerp(highest_lift, shares[0]),
        length * lowest.lerp(highest, shares[1]),
        swing_change,
    ]
    return torch.stack(columns, dim=1)


def _is_auto(value: object) -> bool:
    return value is None or (isinstance(value, str | Real) and value in ("auto", 0))


def _gait_number(body: Body, name: object) -> int:
    if name is None:
        return 0
    gait = str(name).strip().lower()
    if gait not in GAITS:
        raise Error(f"There is no gait '{name}'. {suggest(gait, GAITS)}")
    if not gaits_of(body):
        raise Error(
            f"The gait {gait} is for four legs, and {body.name} has {len(body.legs)}. Leave it out."
        )
    return GAITS.index(gait)


def _gait_choice(state: RobotState) -> Tensor:
    """Return 1 at each environment's gait and 0 at the others, `[num_envs, 1, gaits]`."""
    numbers = state.stacked(_gait_numbers)
    return (state.episodes.style[:, :1].round() == numbers).to(state.dtype)[:, None]


def _stretch(body: Body) -> float:
    return float(leg_model_of(body).stretch[0])


def _stride_seconds(body: Body) -> float:
    """Return the seconds that one unit of a style's period lasts."""
    return _stretch(body) * time_unit(body)


def _usual_lift(body: Body) -> float:
    """Sluggish motors trail a high step, so they get a lower one."""
    change = _BIPED_LIFT_CHANGE if len(body.legs) == 2 else 0.0
    return USUAL_LIFT / max(1.0, _stretch(body)) + change


def _lift_range(body: Body) -> tuple[float, float]:
    lower, higher = _LIFT_CHANGES[len(body.legs) == 2]
    slowness = max(1.0, _stretch(body))
    return _usual_lift(body) + lower / slowness, _usual_lift(body) + higher / slowness


def _style_constants(task: TensorTask) -> np.ndarray:
    body = task.body
    heights = _HEIGHTS[len(body.legs) == 2]
    usual = [_stride_seconds(body), body.leg_length, _usual_lift(body)]
    return np.array([*usual, *_lift_range(body), *heights])


def _gait_numbers(task: TensorTask) -> np.ndarray:
    return np.arange(len(GAITS), dtype=float)


def _gait_table(task: TensorTask) -> np.ndarray:
    """Each gait's period and swing, `[gaits, 2]`."""
    return np.column_stack([PERIODS, SWINGS])


def _offset_table(task: TensorTask) -> np.ndarray:
    """Each leg's offset in each gait, `[legs, gaits]`."""
    legs = leg_model_of(task.body)
    if len(legs.phase) != 4:
        return np.tile(legs.phase[:, None], len(GAITS))
    right = (legs.side < 0).astype(float)
    rear = (legs.place[:, 0] < np.median(legs.place[:, 0])).astype(float)
    return np.column_stack([legs.phase, right / 2, rear / 2, right / 2 + rear / 4])
