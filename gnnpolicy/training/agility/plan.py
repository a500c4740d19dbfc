"""The episodes of the agility trial, scaled to a robot.

With h the root's standing height, the constants are in h, in v = sqrt(gh) and in sqrt(h/g).
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.training.agility.stairs import Flight

Part = Literal["speed", "shoves", "changes", "faults", "stairs"]
Triple = tuple[float, float, float]

SHOVE_TIME = 2.5  # s
CHANGE_TIME = 4.0  # s
_SECONDS = 8.0  # of a change, and of a fault
_AHEAD = 0.3
_SPEEDS = (0.5, 0.7, 0.9, 1.1, 1.3, 1.5)
_RUN_TIME = 50.0
_SHOVES = (0.3, 0.6, 0.9, 1.2)
_RECOVERY_TIME = 15.0
_LATENCIES = (0.12, 0.24)
_LOAD = 0.25  # of the robot's mass
_SLIPPERY = 0.3
_RISES = (0.15, 0.3, 0.45)
_STAIR_PATIENCE = 2.5  # times as long as the command would take on the flat
_REST: Triple = (0.0, 0.0, 0.0)


class _Scale(NamedTuple):
    """What the constants are multiplied by."""

    command: float
    """Of the commands, and of the load."""
    speed: float
    shove: float
    rise: float
    tread: float
    """In h."""


_MANY_LEGS = _Scale(command=1.0, speed=1.0, shove=1.0, rise=1.0, tread=0.9)
_TWO_LEGS = _Scale(command=0.7, speed=0.6, shove=0.4, rise=1 / 3, tread=0.6)


@dataclass(frozen=True)
class Episode:
    """One episode from rest, in SI units."""

    part: Part
    name: str
    command: Triple
    """(vx, vy, yaw rate)."""
    seconds: float
    next_command: Triple | None = None
    """The command after `CHANGE_TIME`."""
    shove: Triple | None = None
    """Added to the root's velocity at `SHOVE_TIME`, along its forward, left and up at home."""
    latency: float = 0.0
    load: float = 0.0
    """Added to the root link's mass."""
    friction: float | None = None
    """Of every contact."""
    is_noisy: bool = False
    flight: Flight | None = None
    """The stairs that lie ahead."""


def plan_episodes(body: Body) -> list[Episode]:
    """Return all 34 episodes. Those of each part begin with the mildest."""
    scale = _TWO_LEGS if len(body.legs) == 2 else _MANY_LEGS
    parts = (_runs, _shoves, _changes, _faults, _stairs)
    return [episode for part in parts for episode in part(body, scale)]


def _ahead(body: Body, scale: _Scale, factor: float = 1.0) -> Triple:
    """Return the usual command, or a multiple of it."""
    return (factor * _AHEAD * scale.command * body.pace, 0.0, 0.0)


def _time_unit(body: Body) -> float:
    return body.height / body.pace


def _runs(body: Body, scale: _Scale) -> list[Episode]:
    speeds = [speed * scale.speed * body.pace for speed in _SPEEDS]
    seconds = _RUN_TIME * _time_unit(body)
    return [Episode("speed", f"{speed:.2f} m/s", (speed, 0.0, 0.0), seconds) for speed in speeds]


def _shoves(body: Body, scale: _Scale) -> list[Episode]:
    ahead = _ahead(body, scale)
    seconds = SHOVE_TIME + _RECOVERY_TIME * _time_unit(body)
    episodes = []
    for size in _SHOVES:
        speed = size * scale.shove * body.pace
        ways = {
            "forward, standing": (_REST, (speed, 0.0, 0.0)),
            "left, standing": (_REST, (0.0, speed, 0.0)),
            "back, walking": (ahead, (-speed, 0.0, 0.0)),
            "right, walking": (ahead, (0.0, -speed, 0.0)),
        }
        for way, (command, shove) in ways.items():
            name = f"{speed:.2f} m/s {way}"
            episodes.append(Episode("shoves", name, command, seconds, shove=shove))
    return episodes


def _changes(body: Body, scale: _Scale) -> list[Episode]:
    ahead = _ahead(body, scale)
    yaw_rate = 0.25 * scale.command / _time_unit(body)
    sideways = 0.15 * scale.command * body.pace
    changes = {
        "a stop from speed": (_ahead(body, scale, 1.7), _REST),
        "a reversal": (ahead, _ahead(body, scale, -1.0)),
        "a sudden turn": (ahead, (0.0, 0.0, yaw_rate)),
        "left to right": ((0.0, sideways, 0.0), (0.0, -sideways, 0.0)),
    }
    return [
        Episode("changes", name, command, _SECONDS, next_command=next_command)
        for name, (command, next_command) in changes.items()
    ]


def _faults(body: Body, scale: _Scale) -> list[Episode]:
    sound = Episode("faults", "", _ahead(body, scale), _SECONDS)
    latencies = [latency * _time_unit(body) for latency in _LATENCIES]
    load = _LOAD * scale.command * body.mass
    return [
        *(replace(sound, name=f"{1e3 * lag:.0f} ms of latency", latency=lag) for lag in latencies),
        replace(sound, name=f"{load:.3g} kg more", load=load),
        replace(sound, name=f"friction {_SLIPPERY}", friction=_SLIPPERY),
        replace(sound, name="sensor noise", is_noisy=True),
    ]


def _stairs(body: Body, scale: _Scale) -> list[Episode]:
    ahead = _ahead(body, scale)
    episodes = []
    for lane, rise in enumerate(np.multiply(_RISES, scale.rise * body.height).tolist(), start=1):
        flight = Flight(lane, rise, scale.tread * body.height, body.height)
        seconds = _STAIR_PATIENCE * flight.finish / ahead[0]
        name = f"steps of {100 * rise:.3g} cm"
        episodes.append(Episode("stairs", name, ahead, seconds, flight=flight))
    return episodes
