"""The episodes of a paired evaluation: what each asks of a robot, and what it measures."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gnnpolicy.evolution.evaluation.joint_loads import JointLoad
from gnnpolicy.evolution.evaluation.styles import Style
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.training.agility.stairs import Flight

_SETTLING_SHARE = 0.15
"""The share of an episode in which a robot gets going, and which does not count."""
_RAMP_UP_SHARE = 0.6  # of that time, in which the command rises from nothing
_PLATEAU_SHARE = 0.98  # of the top speed, so that a plateau counts from its beginning
_TOP_SPEED_WINDOW = 0.4  # of an episode. A shorter mean would reward surging.
_SHORT_WINDOW = 0.1  # of an episode: for a limb policy, two strides
_STALL_SHARE = 0.5  # of the command
FRAME_SECONDS = 0.04
"""About how far apart the frames of a clip are."""
_FRAMES = 60

EpisodeKind = Literal["fast", "cruise", "loaded", "mission", "task"]
STEADY_KINDS = ("cruise", "mission")
"""In these the command is trimmed until the robot makes the speed asked, as a driver would."""


class Condition(NamedTuple):
    """What an episode asks of a robot."""

    kind: EpisodeKind
    speed: float | None = None
    """The command ahead, in m/s. At None the task draws its own."""
    rise: float = 0.0
    """What is added to that by the end of the episode."""
    load: float = 0.0
    """The kilograms on the trunk by the end of the episode."""
    style: Style | None = None
    """At None it is that of the settings."""
    flight: Flight | None = None
    """The stairs that lie ahead in the episode's model."""


class EpisodeSpec(NamedTuple):
    """What one simulation plays."""

    task: TensorTask
    condition: Condition
    seed: tuple[int, ...]
    """It decides the start, the pushes, the task's own commands and `task.random`."""


class EpisodeTrace(NamedTuple):
    """An episode's series, each `[time]`. All are zero after a fall."""

    reward: np.ndarray
    alive: np.ndarray
    forward_speed: np.ndarray
    """In m/s."""
    power: np.ndarray
    """In W, as is the next."""
    driving_power: np.ndarray
    slip: np.ndarray
    """The mean speed of the feet that are on the ground, in m/s."""


@dataclass(frozen=True)
class EpisodeResult:
    """One episode with mean actions. What comes after a fall counts as standing still."""

    reward: float
    steps: float
    """Until it ended. This and `reward` are scaled up to an episode of the task's length."""
    top_speed: float
    """The highest that it held for a while, and did not fall soon after, in m/s."""
    top_command: float
    """What it was being asked for when it got there."""
    mean_speed: float
    """This and the next five are for the time after the robot has got going."""
    share_up: float
    """Of that time, before any fall."""
    power: float
    """The motors' mechanical power, in W. Braking costs as driving does."""
    driving_power: float
    """The same without braking."""
    slip: float
    joints: dict[str, JointLoad]
    load: float
    """The most that it carried, in kg."""
    fell: bool
    diverged: bool
    poses: list[list[float]]
    """Its `qpos` in each frame of a short clip, or nothing if that was not asked for."""


@dataclass(frozen=True)
class Timeline:
    """How an episode of `length` control steps is divided, and how its demands rise."""

    length: int

    @property
    def settling_steps(self) -> int:
        return max(1, int(_SETTLING_SHARE * self.length))

    @property
    def measured_steps(self) -> int:
        """The last steps of the episode, which are those that count."""
        return max(1, self.length - self.settling_steps)

    def command(
        self, speed: np.ndarray | float, rise: np.ndarray | float, step: np.ndarray | int
    ) -> np.ndarray:
        """Return the command at a step, in m/s. It ramps up to `speed`, and then by `rise`."""
        ramp_up = np.minimum(1, (1 + step) / (_RAMP_UP_SHARE * self.settling_steps))
        progress = np.clip((step - self.settling_steps) / self.measured_steps, 0, 1)
        return speed * ramp_up + rise * progress

    def load_share(self, step: np.ndarray) -> np.ndarray:
        """Return the share of a condition's load that is carried at a step."""
        return np.minimum(1, step / self.length)


def summarise_episode(
    spec: EpisodeSpec,
    trace: EpisodeTrace,
    joints: dict[str, JointLoad],
    diverged: bool,
    poses: np.ndarray,
) -> EpisodeResult:
    """Return an episode's result. `poses` is `[time, nq]`, or empty."""
    condition = spec.condition
    timeline = Timeline(len(trace.reward))
    measured = slice(-timeline.measured_steps, None)
    fell = not trace.alive[-1]
    scale_to_task = 1.0 if fell else spec.task.length / timeline.length
    speed, step_reached = top_speed(trace.forward_speed, int(trace.alive.sum()))
    # The clip ends where a rising command was best followed, or else in the episode's middle.
    stride = max(1, round(FRAME_SECONDS / spec.task.dt))
    clip_end = max(step_reached if condition.rise else timeline.length // 2, _FRAMES * stride)
    clip = poses[:clip_end:stride][-_FRAMES:, : spec.task.body.model.nq]
    return EpisodeResult(
        reward=float(scale_to_task * trace.reward.sum()),
        steps=float(scale_to_task * max(1, trace.alive.sum())),
        top_speed=speed,
        top_command=float(timeline.command(condition.speed or 0.0, condition.rise, step_reached)),
        mean_speed=float(trace.forward_speed[measured].mean()),
        power=float(trace.power[measured].mean()),
        share_up=float(trace.alive[measured].mean()),
        driving_power=float(trace.driving_power[measured].mean()),
        slip=float(trace.slip[measured].mean()),
        joints=joints,
        load=float(condition.load * _share_before_failing(trace, condition.speed, timeline)),
        fell=fell,
        diverged=diverged,
        poses=clip.round(4).tolist(),
    )


def _share_before_failing(trace: EpisodeTrace, command: float | None, timeline: Timeline) -> float:
    """Return the share of an episode before the robot fell, or slowed to half its command."""
    coping = trace.alive > 0
    if command:
        stalled = _running_mean(trace.forward_speed, _SHORT_WINDOW) < _STALL_SHARE * command
        stalled[: timeline.settling_steps] = False
        coping &= ~stalled
    return np.logical_and.accumulate(coping).mean()


def top_speed(forward_speed: np.ndarray, steps_alive: int) -> tuple[float, int]:
    """Return the highest sustained speed of a series `[time]`, and the step that reached it."""
    length = len(forward_speed)
    sustained = _running_mean(forward_speed, _TOP_SPEED_WINDOW)
    if steps_alive < length:  # leave out the steps just before the fall, which are a lunge
        sustained = sustained[: max(0, steps_alive - round(_SHORT_WINDOW * length))]
    top = float(sustained.max(initial=0))
    [on_plateau] = np.nonzero(sustained >= _PLATEAU_SHARE * top)
    return top, int(on_plateau[0]) if len(on_plateau) else len(sustained)


def _running_mean(series: np.ndarray, window_share: float) -> np.ndarray:
    """Return each step's mean over the window that ends there, with zeros before the start."""
    window = max(1, round(window_share * len(series)))
    return np.convolve(series, np.ones(window) / window)[: len(series)]
