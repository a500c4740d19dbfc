"""Choose among the ways that a robot could stand, where its build leaves a doubt.

The likeliest reading is kept unless it fails and another passes: other limbs as legs, forward
along the other axis, or knees that bend the other way.
"""

from dataclasses import dataclass, replace

import numpy as np

from gnnpolicy.config.body import BodyConfig
from gnnpolicy.errors import listed
from gnnpolicy.robots.legs.mobility import Mobility
from gnnpolicy.robots.legs.orientation import left_of, nearest_axis, positive_way, upright_matrix
from gnnpolicy.robots.pose.keyframes import Given
from gnnpolicy.robots.pose.probe import holds
from gnnpolicy.robots.pose.standing import Legged, Stance, frame_of
from gnnpolicy.robots.robot import label


@dataclass(frozen=True, eq=False)
class Reading:
    """A robot on certain legs, facing a certain way."""

    legged: Legged
    forward: np.ndarray
    """Level, in the world."""
    stance: Stance
    solved_since: str = ""
    """Why the stance was solved, or "" for the pose that was given."""
    doubts: tuple[str, ...] = ()
    """Notes on what was left open, and on what was chosen."""

    @property
    def holds(self) -> bool:
        """Whether the stance stands, and then stays up in simulation."""
        stance = self.stance
        return not stance.flaw and holds(
            self.legged.model, self.legged.robot, stance.legs, stance.data
        )

    @property
    def mobility(self) -> Mobility:
        frame = frame_of(self.forward)
        return Mobility(self.legged.model, self.stance.legs, self.stance.data, frame)

    def noting(self, doubt: str) -> "Reading":
        return replace(self, doubts=(*self.doubts, doubt))


def stand(legged: Legged, forward: np.ndarray, start: Given, config: BodyConfig) -> Reading:
    """Return the pose that was given if it will do, and else a solved one."""
    if np.allclose(forward, legged.forward):
        stance = legged.given_stance
    else:
        stance = legged.judge(legged.given_pose, forward)
    free_joints = {joint for leg in stance.legs for joint in leg.joints} - start.held
    is_keyframe = start.keyframe >= 0
    # Legs of only a thigh and a shin are drawn as they stand. For walking, they too are bent.
    drawn_standing = all(len(leg.joints) == 2 for leg in stance.legs) and not config.servo.motors
    will_do = not stance.flaw and (is_keyframe or drawn_standing)
    if not will_do and free_joints and legged.solvable:
        solved = legged.solve(forward, set(start.held), follow=is_keyframe or bool(start.held))
        if stance.flaw or not solved.flaw:
            return Reading(legged, forward, solved, _reason_to_solve(start, stance.flaw))
    return Reading(legged, forward, stance)


def _reason_to_solve(start: Given, flaw: str) -> str:
    if start.held:
        return "body.home leaves some joints out"
    if start.keyframe >= 0:
        return f"its keyframe does not stand: {flaw}"
    return "the file gives none"


def choose(legged: Legged, forward: np.ndarray | None, start: Given, config: BodyConfig) -> Reading:
    """Return the best reading of a robot that has legs. `forward` is the settings', if any."""
    reading = _choose_legs(legged, forward, start, config)
    if forward is None:
        reading = _choose_forward(reading, start, config)
    if reading.solved_since and start.keyframe < 0 and not start.held:
        reading = _choose_knees(reading)
    return reading


def _choose_legs(
    legged: Legged, forward: np.ndarray | None, start: Given, config: BodyConfig
) -> Reading:
    """Stand on the heaviest limbs, or on the next if only they hold it up, as under heavy arms."""

    def on(candidate: Legged) -> Reading:
        return stand(candidate, candidate.forward if forward is None else forward, start, config)

    first = on(legged)
    other = legged.on_other_limbs() if first.stance.flaw else None
    if other is None or not (second := on(other)).holds:
        return first
    return second.noting(
        f"Its legs are the limbs of {_hip_names(second)}, on which it stays up in simulation. "
        f"It cannot stand on the heavier ones of {_hip_names(first)}."
    )


def _hip_names(reading: Reading) -> str:
    model = reading.legged.model
    return listed([label(model, "joint", leg.limb.joints[0]) for leg in reading.legged.skeletons])


def _choose_forward(reading: Reading, start: Given, config: BodyConfig) -> Reading:
    """Face along the other axis if only there its feet can step, and note any doubt.

    No trial can tell front from back, since legs that walk one way also walk the other.
    """
    legged = reading.legged
    doubt = legged.facing.doubt
    if doubt and len(legged.skeletons) > 2:
        mobility = reading.mobility
        if mobility.steps_sideways and not mobility.steps_ahead:
            turned = stand(legged, positive_way(left_of(reading.forward), legged.up), start, config)
            if turned.holds and turned.mobility.steps_ahead:
                reading = replace(turned, doubts=reading.doubts)
                doubt = "its feet can step only across the length of its body"
    if not doubt:
        return reading
    way = nearest_axis(reading.forward @ upright_matrix(legged.up))
    return reading.noting(
        f"Which way it faces cannot be told for sure: {doubt}. {way} is taken. If that is wrong, "
        "set --body.forward."
    )


def _choose_knees(reading: Reading) -> Reading:
    """Where the limits allow both, bend the knees the usual way unless only the other holds."""
    legged = reading.legged
    if not legged.knees_bend_both_ways(reading.stance):
        return reading
    usual, unusual = ("ahead", "back") if len(legged.skeletons) == 2 else ("back", "ahead")
    if reading.holds:
        choice = f"{_knee_ways(reading)}, and it stays up so in simulation"
    else:
        stance = legged.solve(reading.forward, set(), follow=False, reverse_knees=True)
        reverse = replace(reading, stance=stance)
        if reverse.holds:
            reading = reverse
            choice = f"{unusual}, since in simulation it does not stay up with them {usual}"
        else:
            choice = _knee_ways(reading)
    return reading.noting(
        f"Its knees can bend either way. They point {choice}. --body.home overrides."
    )


def _knee_ways(reading: Reading) -> str:
    left = left_of(reading.forward)
    bends = [np.cross(*leg.bones(reading.stance.data)) @ left for leg in reading.legged.skeletons]
    return " and ".join(sorted({"ahead" if bend > 0 else "back" for bend in bends}))
