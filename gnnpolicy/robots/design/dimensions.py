"""What can change in a legged robot, and what each change does to its bodies and joints."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design import links
from gnnpolicy.robots.design.links import Part, Span
from gnnpolicy.robots.design.motor_types import MotorLaws, MotorType
from gnnpolicy.robots.design.motors import Motor, read_motors
from gnnpolicy.robots.design.stretch import Stretch
from gnnpolicy.robots.generators.reshape import looped_links
from gnnpolicy.robots.legs.leg import Leg
from gnnpolicy.robots.robot import label

Kind = Literal["length", "hips_along", "hips_across", "motor", "gear", "ahead", "outward"]
SPACINGS: tuple[Kind, Kind] = ("hips_along", "hips_across")
"""The distances between a trunk's outermost hips, forward and sideways."""
SHIFTS: tuple[Kind, Kind] = ("ahead", "outward")
"""How far one hip is moved. The original's are 0, so they change by a distance, not a factor."""
_UNITS = {"motor": "N m", "gear": "ratio"}

# These three are shares of a leg's reach.
_MIN_LENGTH = 0.02  # a shorter link cannot change
_MIN_DEFAULT_LENGTH = 0.2  # a shorter link changes only if the user asks
_MIN_SPACING = 0.04

_MAX_MOTOR_SHARE = 0.8  # the most of a body's mass that is taken to be motors
_FRAME_SHARE = 0.2  # of the rest of a trunk's mass. Its battery and computer do not grow with it.


@dataclass(frozen=True, eq=False)
class Dimension:
    """One quantity of one link or joint."""

    name: str
    kind: Kind
    was: float
    """Its value in the original."""
    target: int
    """MuJoCo's id of the link's head, or of the joint."""
    leg: int = -1
    """The index of its leg, or -1 on a trunk."""
    index_in_leg: int = 0
    """Counted from the hip."""
    varies_by_default: bool = True

    @property
    def unit(self) -> str:
        return _UNITS.get(self.kind, "m")


Value = float | MotorType
"""A motor is given by its torque, or as one of a catalogue."""
Values = Mapping[Dimension, Value]
"""Those that are left out stay as they were."""


class Dimensions:
    """Measures a robot on its legs, in its home pose."""

    def __init__(self, body: Body, laws: MotorLaws) -> None:
        self.body = body
        self._laws = laws
        self._is_biped = len(body.legs) == 2
        self.looped = looped_links(body)
        """The links in a loop or under a tendon, which must keep their lengths."""
        self.leg_spans = [_leg_spans(body, leg) for leg in body.legs]
        """Each leg's links, from hip to foot."""
        self.motors = read_motors(body, [joint for leg in body.legs for joint in leg.joints])
        self._spans = {span.head: span for spans in self.leg_spans for span in spans}

        self.all: list[Dimension] = []
        for leg_index in range(len(body.legs)):
            self._measure_links(leg_index)
            self._measure_motors(leg_index)
        self._measure_hips()

        model = body.model
        self._elastic_bodies = {
            head: links.stretching(model, body.home.data, span)
            for head, span in self._spans.items()
        }
        # A joint's motor sits in the heaviest body of the link above it.
        self._motor_bodies = {
            joint: links.heaviest(model, self._parent_link(model.jnt_bodyid[joint]))
            for joint in self.motors
        }
        # Each body's motors, `[nbody]` in kg: as their torques suggest, and as its mass allows.
        self._nominal_motor_mass = np.zeros(model.nbody)
        for joint, motor in self.motors.items():
            self._nominal_motor_mass[self._motor_bodies[joint]] += motor.motor_type(laws).mass
        self._motor_mass = np.minimum(self._nominal_motor_mass, _MAX_MOTOR_SHARE * model.body_mass)

    def _parent_link(self, body: int) -> int:
        model = self.body.model
        return int(model.body_weldid[model.body_parentid[body]])

    def _measure_links(self, leg_index: int) -> None:
        """Add the length of each of a leg's links that can stretch."""
        leg = self.body.legs[leg_index]
        for index_in_leg, span in enumerate(self.leg_spans[leg_index]):
            is_sole = span.ends_at_foot and leg.flat and len(leg.joints) > 3
            if span.length <= _MIN_LENGTH * leg.reach or is_sole or span.head in self.looped:
                continue
            link_name = label(self.body.model, "body", span.head)
            length = Dimension(
                name=f"{link_name}.length",
                kind="length",
                was=span.length,
                target=span.head,
                leg=leg_index,
                index_in_leg=index_in_leg,
                varies_by_default=span.length > _MIN_DEFAULT_LENGTH * leg.reach,
            )
            self.all.append(length)

    def _measure_motors(self, leg_index: int) -> None:
        """Add the torque of each of a leg's motors, and the gear of each that has a top speed."""
        for index_in_leg, joint in enumerate(self.body.legs[leg_index].joints):
            motor = self.motors.get(joint)
            if motor is None:
                continue
            name = label(self.body.model, "joint", joint)
            torque = Dimension(
                f"{name}.motor", "motor", motor.torque, joint, leg_index, index_in_leg
            )
            self.all.append(torque)
            if motor.speed:
                self.all.append(replace(torque, name=f"{name}.gear", kind="gear", was=1.0))

    def _measure_hips(self) -> None:
        """Add the spacing of the hips on each trunk, and each hip's own shifts."""
        legs_of_trunk = defaultdict(list)
        for leg_index, spans in enumerate(self.leg_spans):
            legs_of_trunk[self._parent_link(spans[0].head)].append(leg_index)
        for trunk, leg_indices in legs_of_trunk.items():
            if any(self.leg_spans[index][0].head in self.looped for index in leg_indices):
                continue
            self._measure_trunk(trunk, leg_indices)
            for leg_index in leg_indices:
                self._add_shifts(leg_index)

    def _measure_trunk(self, trunk: int, leg_indices: list[int]) -> None:
        """Add a trunk's span, and the spacing of its hips in each direction where they have any."""
        model = self.body.model
        frame = self.body.home.frame
        hips = np.array([self.leg_spans[index][0].start for index in leg_indices]) @ frame
        middle = frame @ (hips.min(axis=0) + hips.max(axis=0)) / 2
        self._spans[trunk] = Span(trunk, middle, middle)
        name = label(model, "body", links.heaviest(model, trunk))
        reach = self.body.legs[leg_indices[0]].reach
        for kind, spacing in zip(SPACINGS, np.ptp(hips[:, :2], axis=0), strict=True):
            if spacing > _MIN_SPACING * reach:
                self.all.append(Dimension(f"{name}.{kind}", kind, float(spacing), trunk))

    def _add_shifts(self, leg_index: int) -> None:
        name = label(self.body.model, "joint", self.body.legs[leg_index].joints[0])
        hip = self.leg_spans[leg_index][0].head
        for kind in SHIFTS:
            shift = Dimension(f"{name}.{kind}", kind, 0.0, hip, leg_index, varies_by_default=False)
            self.all.append(shift)

    def motors_at(self, values: Values) -> dict[int, Motor]:
        """Return the motor of each of the legs' joints."""
        motors = dict(self.motors)
        for dimension, value in values.items():
            joint = dimension.target
            if dimension.kind == "motor":
                size = float(value) / dimension.was
                bought = value if isinstance(value, MotorType) else None
                motors[joint] = replace(motors[joint], size=size, bought=bought)
            elif dimension.kind == "gear":
                motors[joint] = replace(motors[joint], gear=float(value))
        return motors

    def masses_at(self, values: Values) -> np.ndarray:
        """Return each body's mass, `[nbody]` in kg. What is not a motor grows with its length."""
        masses = self.body.model.body_mass.copy()
        structure = masses - self._motor_mass
        for dimension, value in values.items():
            stretches_trunk = dimension.kind in SPACINGS and not self._is_biped
            if dimension.kind == "length" or stretches_trunk:
                bodies = self._elastic_bodies[dimension.target]
                share = _FRAME_SHARE if stretches_trunk else 1
                masses[bodies] += share * structure[bodies] * (float(value) / dimension.was - 1)
        for joint, motor in self.motors_at(values).items():
            if self._laws.unit_mass:
                masses[self._motor_bodies[joint]] += self._motor_mass_change(joint, motor)
        return masses

    def _motor_mass_change(self, joint: int, motor: Motor) -> float:
        body = self._motor_bodies[joint]
        change = motor.motor_type(self._laws).mass - self.motors[joint].motor_type(self._laws).mass
        if change > 0:
            return change
        # A body that is lighter than its motors should be cannot lose all their mass.
        return float(change * self._motor_mass[body] / self._nominal_motor_mass[body])

    def parts_at(self, values: Values) -> dict[int, Part]:
        """Return what changes in each body that does."""
        model = self.body.model
        parts: dict[int, Part] = defaultdict(Part)
        stretches: dict[int, list[Stretch]] = defaultdict(list)
        for dimension, given in values.items():
            value = float(given)
            if value == dimension.was or dimension.kind in ("motor", "gear"):
                continue
            span = self._spans[dimension.target]
            direction = self._direction(dimension)
            if dimension.kind in SHIFTS:
                self._move_hip(parts, span, value * direction)
                continue
            elongation = value / dimension.was - 1
            if dimension.kind in SPACINGS and self._is_biped:
                # Only the hips move: stretching the trunk would widen the shoulders too.
                for hip, *_ in self.leg_spans:
                    distance = (hip.start - span.start) @ direction
                    self._move_hip(parts, hip, elongation * distance * direction)
            else:
                middle = (span.start + span.end) / 2
                stretch = Stretch(span.start, middle, direction, dimension.was, elongation)
                stretches[span.head].append(stretch)
        for head, of_link in stretches.items():
            links.stretch(parts, model, self.body.home.data, self._spans[head], of_link)
        masses = self.masses_at(values)
        for body in np.flatnonzero((masses != model.body_mass) & (model.body_mass > 0)):
            parts[int(body)].mass_factor = masses[body] / model.body_mass[body]
        return dict(parts)

    def _direction(self, dimension: Dimension) -> np.ndarray:
        """Return the unit vector along which a length, a spacing or a shift grows, in the world."""
        span = self._spans[dimension.target]
        forward, left, _ = self.body.home.frame.T
        if dimension.kind == "length":
            return (span.end - span.start) / span.length
        if dimension.kind in ("hips_along", "ahead"):
            return forward
        if dimension.kind == "hips_across":
            return left
        trunk_middle = self._spans[self._parent_link(span.head)].start
        is_right_hip = (span.start - trunk_middle) @ left < -1e-9
        return -left if is_right_hip else left

    def _move_hip(self, parts: dict[int, Part], hip: Span, displacement: np.ndarray) -> None:
        """Add a displacement `[3]`, in the world's frame, to a leg's first link."""
        parent = self.body.model.body_parentid[hip.head]
        parent_rotation = self.body.home.data.xmat[parent].reshape(3, 3)
        parts[hip.head].move += displacement @ parent_rotation


def _leg_spans(body: Body, leg: Leg) -> list[Span]:
    """Return a leg's links from hip to foot, each from its last joint to the next link's first."""
    model = body.model
    data = body.home.data
    spans: list[Span] = []
    head = int(model.body_weldid[leg.foot])
    end = data.xpos[leg.foot] + data.xmat[leg.foot].reshape(3, 3) @ leg.point
    while head >= model.jnt_bodyid[leg.chain[0]]:  # ids fall toward the root
        first_joint = model.body_jntadr[head]
        last_joint = first_joint + model.body_jntnum[head] - 1
        start = data.xpos[head] + data.xmat[head].reshape(3, 3) @ model.jnt_pos[last_joint]
        spans.insert(0, Span(head, start, end, ends_at_foot=not spans))
        head = int(model.body_weldid[model.body_parentid[head]])
        end = data.xanchor[first_joint]
    return spans
