"""What can change in a legged robot, and what each change does to its bodies and joints."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design import links
from gnnpolicy.robots.design.links import Part, Span
from gnnpolicy.robots.design.motors import Motor, motor_mass, read_motors
from gnnpolicy.robots.generators.reshape import looped_links
from gnnpolicy.robots.legs.leg import Leg
from gnnpolicy.robots.robot import label

Kind = Literal["length", "hips_along", "hips_across", "motor", "gear", "ahead", "outward"]
SPACINGS: tuple[Kind, Kind] = ("hips_along", "hips_across")
SHIFTS = ("ahead", "outward")
_UNITS = {"motor": "N m", "gear": "ratio"}
_SHORTEST, _USUAL = 0.02, 0.2  # of a leg's reach: the lengths that may change, and do by default
_MOTOR_SHARE = 0.8  # the most of a body's mass that is taken to be motors
_FRAME_SHARE = 0.2  # of the rest of a trunk's mass. Its battery and computer do not grow with it.


@dataclass(frozen=True, eq=False)
class Dimension:
    """One quantity of one link or joint."""

    name: str
    kind: Kind
    was: float
    target: int
    """MuJoCo's id of the link's head, or of the joint."""
    leg: int = -1
    place: int = 0
    """Along its leg, from the hip."""
    usual: bool = True
    """Whether it changes unless the user chooses."""

    @property
    def unit(self) -> str:
        return _UNITS.get(self.kind, "m")


Values = Mapping[Dimension, float]
"""Those that are left out stay as they were."""


class Dimensions:
    """Measures a robot on its legs, in its home pose."""

    def __init__(self, body: Body, unit_mass: float) -> None:
        self.body, self._unit_mass = body, unit_mass
        self._biped = len(body.legs) == 2
        self.all: list[Dimension] = []
        self.looped = looped_links(body)
        self.bones = [_bones(body, leg) for leg in body.legs]
        """Each leg's links, from hip to foot."""
        self.motors = read_motors(body, [joint for leg in body.legs for joint in leg.joints])
        self._spans = {span.head: span for bones in self.bones for span in bones}
        for index, leg in enumerate(body.legs):
            self._measure_leg(index, leg)
        self._measure_hips()
        model, data = body.model, body.home.data
        self._elastic = {
            head: links.stretching(model, data, span) for head, span in self._spans.items()
        }
        self._carriers = {
            joint: links.heaviest(model, self._above(model.jnt_bodyid[joint]))
            for joint in self.motors
        }
        self._carried = np.zeros(model.nbody)
        for joint, motor in self.motors.items():
            self._carried[self._carriers[joint]] += motor_mass(motor.torque, unit_mass)
        self._held = np.minimum(self._carried, _MOTOR_SHARE * model.body_mass)

    def _above(self, body: int) -> int:
        return int(self.body.model.body_weldid[self.body.model.body_parentid[body]])

    def _add(self, owner: str, kind: Kind, was: float, target: int, **rest: Any) -> None:
        self.all.append(Dimension(f"{owner}.{kind}", kind, float(was), target, **rest))

    def _measure_leg(self, index: int, leg: Leg) -> None:
        model = self.body.model
        for place, span in enumerate(self.bones[index]):
            sole = span.foot and leg.flat and len(leg.joints) > 3
            if span.length > _SHORTEST * leg.reach and not sole and span.head not in self.looped:
                name, usual = label(model, "body", span.head), span.length > _USUAL * leg.reach
                self._add(
                    name, "length", span.length, span.head, leg=index, place=place, usual=usual
                )
        for place, joint in enumerate(leg.joints):
            if motor := self.motors.get(joint):
                name = label(model, "joint", joint)
                self._add(name, "motor", motor.torque, joint, leg=index, place=place)
                if motor.speed:
                    self._add(name, "gear", 1.0, joint, leg=index, place=place)

    def _measure_hips(self) -> None:
        model, trunks = self.body.model, defaultdict(list)
        for index, bones in enumerate(self.bones):
            trunks[self._above(bones[0].head)].append(index)
        for trunk, legs in trunks.items():
            hips = [self.bones[leg][0] for leg in legs]
            if not self.looped.isdisjoint(hip.head for hip in hips):
                continue
            points, frame = np.array([hip.start for hip in hips]), self.body.home.frame
            places = points @ frame
            middle = frame @ (places.min(axis=0) + places.max(axis=0)) / 2
            self._spans[trunk] = Span(trunk, middle, middle)
            name = label(model, "body", links.heaviest(model, trunk))
            for kind, spacing in zip(SPACINGS, np.ptp(places, axis=0), strict=False):
                if spacing > 2 * _SHORTEST * self.body.legs[legs[0]].reach:
                    self._add(name, kind, spacing, trunk)
            for leg, hip in zip(legs, hips, strict=True):
                name = label(model, "joint", self.body.legs[leg].joints[0])
                self._add(name, "ahead", 0, hip.head, leg=leg, usual=False)
                self._add(name, "outward", 0, hip.head, leg=leg, usual=False)

    def motors_at(self, values: Values) -> dict[int, Motor]:
        """Return the motor of each of the legs' joints."""
        motors = dict(self.motors)
        for one, value in values.items():
            if one.kind == "motor":
                motors[one.target] = replace(motors[one.target], size=value / one.was)
            elif one.kind == "gear":
                motors[one.target] = replace(motors[one.target], gear=value)
        return motors

    def masses_at(self, values: Values) -> np.ndarray:
        """Return each body's mass, `[nbody]`."""
        masses = self.body.model.body_mass.copy()
        structure = masses - self._held
        for one, value in values.items():
            if one.kind == "length" or (one.kind in SPACINGS and not self._biped):
                bodies, share = self._elastic[one.target], 1 if one.leg >= 0 else _FRAME_SHARE
                masses[bodies] += share * structure[bodies] * (value / one.was - 1)
            elif one.kind == "motor" and self._unit_mass:
                body = self._carriers[one.target]
                more = motor_mass(value, self._unit_mass) - motor_mass(one.was, self._unit_mass)
                # A body that is lighter than its motors should be cannot lose all their mass.
                masses[body] += more if more > 0 else more * self._held[body] / self._carried[body]
        return masses

    def parts_at(self, values: Values) -> dict[int, Part]:
        """Return what changes in each body that does."""
        model, data, frame = self.body.model, self.body.home.data, self.body.home.frame
        parts: dict[int, Part] = defaultdict(Part)
        strains: dict[int, np.ndarray] = defaultdict(lambda: np.zeros((3, 3)))
        for one, value in values.items():
            if value == one.was or one.kind in ("motor", "gear"):
                continue
            span = self._spans[one.target]
            way = frame[:, 0 if one.kind in ("hips_along", "ahead") else 1]
            if one.kind in SHIFTS:
                middle = self._spans[self._above(span.head)].start
                inward = one.kind == "outward" and (span.start - middle) @ way < -1e-9
                self._move_hip(parts, span, (-value if inward else value) * way)
            elif one.kind in SPACINGS and self._biped:  # whose shoulders are no wider for it
                for hip, *_ in self.bones:
                    aside = (hip.start - span.start) @ way
                    self._move_hip(parts, hip, (value / one.was - 1) * aside * way)
            else:
                way = (span.end - span.start) / span.length if one.kind == "length" else way
                strains[span.head] += (value / one.was - 1) * np.outer(way, way)
        for head, strain in strains.items():
            links.stretch(parts, model, data, self._spans[head], strain)
        masses = self.masses_at(values)
        for body in np.flatnonzero((masses != model.body_mass) & (model.body_mass > 0)):
            parts[int(body)].weight = masses[body] / model.body_mass[body]
        return dict(parts)

    def _move_hip(self, parts: dict[int, Part], hip: Span, by: np.ndarray) -> None:
        turn = self.body.home.data.xmat[self.body.model.body_parentid[hip.head]].reshape(3, 3)
        parts[hip.head].move += by @ turn


def _bones(body: Body, leg: Leg) -> list[Span]:
    model, data = body.model, body.home.data
    end = data.xpos[leg.foot] + data.xmat[leg.foot].reshape(3, 3) @ leg.point
    head, bones = int(model.body_weldid[leg.foot]), list[Span]()
    while head >= model.jnt_bodyid[leg.joints[0]]:
        first = model.body_jntadr[head]
        own = model.jnt_pos[first + model.body_jntnum[head] - 1]
        start = data.xpos[head] + data.xmat[head].reshape(3, 3) @ own
        bones.insert(0, Span(head, start, end, foot=not bones))
        head, end = int(model.body_weldid[model.body_parentid[head]]), data.xanchor[first]
    return bones
