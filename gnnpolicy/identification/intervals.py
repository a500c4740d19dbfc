"""`Intervals`: the short stretches of a trace over which the equations of motion are averaged."""

from dataclasses import dataclass

import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.trace import Trace
from gnnpolicy.identification.wiring import Wiring

LONGEST_LATENCY = 0.12  # s
MOST_INTERVALS = 640
_FEWEST = 20
_LEAST_MOTION = 0.4  # s
_SHORTEST = 0.03  # s; over less, noise in the changes of speed makes the motors look strong
_LONGEST_PERIOD = 0.06  # s
_MOVING = 0.3  # rad/s, of the fastest joint
_MINOR_SHARE = 0.2  # of the driven intervals, so that a long rest or a fall does not outweigh them
_LEAST_COMMANDED = 0.3  # of the intervals
_JUMP = 0.3  # rad, between a change of angle and what the speeds account for
_SLICES = 8
_SHARES = (np.arange(_SLICES) + 0.5) / _SLICES


@dataclass(frozen=True)
class Intervals:
    """They are in a random order, so that the first few are a fair sample."""

    first: np.ndarray
    """The step at which each begins."""
    last: np.ndarray

    def __len__(self) -> int:
        return len(self.first)

    def head(self, count: int) -> "Intervals":
        """Return the first few."""
        return Intervals(self.first[:count], self.last[:count])

    def blocks(self, count: int) -> np.ndarray:
        """Return which of `count` stretches of the trace each lies in. They hold equally many."""
        return self.first.argsort().argsort() * count // len(self)


def are_commanded(trace: Trace, intervals: Intervals) -> bool:
    """Whether targets move in enough of the intervals for the motion to show the dynamics."""
    first = intervals.first
    changes = np.abs(trace.target[intervals.last] - trace.target[first]) * (trace.kp[first] > 0)
    seconds = trace.time[intervals.last] - trace.time[first]
    return bool(np.mean(changes.max(axis=1) > _MOVING * seconds) >= _LEAST_COMMANDED)


def choose_intervals(trace: Trace, needs_motion: bool) -> Intervals:
    """Return intervals with sound readings, and if possible most of them in motion."""
    period = trace.period
    if period > _LONGEST_PERIOD:
        raise Error(
            f"The recording's steps are {period:.3g} s apart, and the replay needs at most "
            f"{_LONGEST_PERIOD} s. Record every step, with its time in seconds."
        )
    stride = int(np.ceil(_SHORTEST / period))
    first = np.arange(len(trace.time) - stride)
    last = first + stride
    seconds = (trace.time[last] - trace.time[first])[:, None]
    travel = trace.position[last] - trace.position[first]
    jump = np.abs(travel - seconds * (trace.speed[first] + trace.speed[last]) / 2).max(axis=1)
    is_usable = trace.is_sound[first] & trace.is_sound[last] & (jump < _JUMP)
    is_usable &= np.abs(seconds[:, 0] / (stride * period) - 1) < 0.6
    is_moving = (np.abs(travel) > _MOVING * seconds).any(axis=1)
    rng = np.random.default_rng(0)
    is_powered = trace.kp[first].any(axis=1)
    moving, still, limp = (
        rng.permutation(np.flatnonzero(is_usable & is_of_kind))
        for is_of_kind in (is_moving & is_powered, ~is_moving & is_powered, is_moving & ~is_powered)
    )
    if len(moving) * period < _LEAST_MOTION or len(moving) < _FEWEST:
        if not needs_motion and is_usable.sum() >= _FEWEST:
            chosen = rng.permutation(np.flatnonzero(is_usable))
            return Intervals(first[chosen], last[chosen]).head(_FEWEST)
        raise Error(
            f"The recording has only {len(moving) * period:.2f} s in which motors move joints and "
            "the readings are sound. Record 30 s of walking, on the floor or hanging."
        )
    few = int(_MINOR_SHARE * len(moving))
    chosen = rng.permutation([*moving, *still[:few], *limp[:few]])
    return Intervals(first[chosen], last[chosen]).head(MOST_INTERVALS)


class Motion:
    """The true joints' motion in some intervals, for one wiring.

    Within an interval, an angle is the cubic that has the measured angle and speed at both ends.
    """

    def __init__(self, rig: Rig, trace: Trace, intervals: Intervals, wiring: Wiring) -> None:
        self._rig = rig
        self._trace = trace
        self._wiring = wiring
        self.start = wiring.corrected(trace, intervals.first)
        self.end = wiring.corrected(trace, intervals.last)
        self.seconds = (self.end.time - self.start.time)[:, None]
        """`[intervals, 1]`."""
        self.mean_speed = (self.end.position - self.start.position) / self.seconds
        self.acceleration = (self.end.speed - self.start.speed) / self.seconds
        share = _SHARES[:, None, None]
        square = 3 * self.mean_speed - 2 * self.start.speed - self.end.speed
        cubic = self.start.speed + self.end.speed - 2 * self.mean_speed
        travel = share * (self.start.speed + share * (square + share * cubic))
        self.positions = self.start.position + self.seconds * travel
        """With `speeds`, in the middle of each slice: `[slices, intervals, joints]`."""
        self.speeds = self.start.speed + share * (2 * square + 3 * share * cubic)

    def torque(self, latency: float) -> np.ndarray:
        """Return the mean torque that the drivers ask for, `[intervals, joints]`."""
        width = self.seconds[:, 0] / _SLICES
        begins = self.start.time + _SHARES[:, None] * self.seconds[:, 0] - width / 2 - latency
        earlier = self._trace.commands_at(begins)
        later = self._trace.commands_at(begins + width)
        # A command that arrives within a slice counts for the rest of it.
        earlier_share = ((self._trace.time[later] - begins) / width).clip(0, 1)[..., None]
        steps, places = np.unique([earlier, later], return_inverse=True)
        sent = self._wiring.corrected(self._trace, steps)
        commands = (sent.target[places], sent.kp[places], sent.kd[places])
        before, after = servo_torque(self._rig, *commands, self.positions, self.speeds)
        return (earlier_share * before + (1 - earlier_share) * after).mean(axis=0)


def servo_torque(
    rig: Rig,
    target: np.ndarray,
    kp: np.ndarray,
    kd: np.ndarray,
    position: np.ndarray,
    speed: np.ndarray,
) -> np.ndarray:
    """Return what the drivers' PD loops ask for. All arrays are `[..., joints]`."""
    torque = kp * (target - position) + kd * (rig.takes_speed * target - speed)
    return torque.clip(-rig.torque, rig.torque)
