"""Stretch a link: where its parts go, and what becomes of its shapes and its inertia.

A *link* is a moving body, its *head*, with all that is welded to it. Lengths are in metres.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import mujoco
import numpy as np

from gnnpolicy.robots.design.stretch import Stretch

_MAIN_PART_SHARE = 0.25  # of a link's mass. Lighter parts, such as sensors, keep their shape.
_FOOT_START = 0.85  # of the way along a link, from where a part is its foot
_SURFACE_SLACK = 1.01  # a point counts as inside a shape up to this factor on its half sizes
_MIN_SECOND_MOMENT = 1e-4  # of the largest, so that a rounded inertia is still a solid's

ShapeKind = Literal["mesh", "box", "cylinder", "capsule", "rigid"]
_ELASTIC_AXES = {"box": [1, 1, 1], "cylinder": [0, 0, 1], "capsule": [0, 0, 1], "rigid": [0, 0, 0]}


@dataclass(frozen=True, eq=False)
class Span:
    """The line along which a link is measured, in the world at home."""

    head: int
    """MuJoCo's id of the link's moving body."""
    start: np.ndarray
    end: np.ndarray
    """The next joint, or the foot. For a trunk, both ends are the middle of its hips."""
    ends_at_foot: bool = False

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.end - self.start))


class Inertial(NamedTuple):
    """A body's mass in kg, its centre of mass `[3]`, and its inertia about that `[3, 3]`."""

    mass: float
    centre: np.ndarray
    tensor: np.ndarray


@dataclass(eq=False)
class Part:
    """What changes in one body, in its own frame."""

    stretches: list[Stretch] = field(default_factory=list)
    shift: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Of all its points, besides that."""
    pin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """The point at which a mesh follows exactly. It can only be scaled along its own axes."""
    pin_is_foot: bool = False
    move: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Of the body itself, in its parent's frame."""
    mass_factor: float = 1.0

    @property
    def strain(self) -> np.ndarray:
        """The even strain `[3, 3]` by which a mesh and the inertia are stretched."""
        return sum((stretch.strain for stretch in self.stretches), np.zeros((3, 3)))

    @property
    def reshaped(self) -> bool:
        return bool(self.stretches or self.shift.any())

    @property
    def changes_inertia(self) -> bool:
        return self.reshaped or self.mass_factor != 1

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Return where points `[..., 3]` go."""
        return points + self.shift + sum(stretch.displacement(points) for stretch in self.stretches)

    def _moved_evenly(self, point: np.ndarray) -> np.ndarray:
        moves = (stretch.strain @ (point - stretch.anchor) for stretch in self.stretches)
        return point + self.shift + sum(moves)

    def shape(
        self, kind: ShapeKind, centre: np.ndarray, axes: np.ndarray, half_sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a shape's new centre `[3]`, and the factor along each of its axes `[3]`.

        A shape can stretch only along its own axes, so just one of its points goes exactly where
        it should: `pin` for a mesh or a shape around a foot, and else its centre.

        Args:
            kind: how it may stretch.
            centre: its origin, `[3]`.
            axes: its axes as columns, `[3, 3]`.
            half_sizes: how far it extends along each, `[3]`. Infinite for a mesh.
        """
        pin_in_shape = (self.pin - centre) @ axes
        if kind == "mesh":
            factors = np.linalg.norm(axes + self.strain @ axes, axis=0)
            return self.moved(self.pin) - axes @ (factors * pin_in_shape), factors
        is_elastic = np.array(_ELASTIC_AXES[kind], bool)
        elastic_sizes = np.where(is_elastic, half_sizes, 0.0)
        if kind == "capsule":  # whose round ends stay as they are
            elastic_sizes[2] -= half_sizes[0]
        new_centre = centre + self.shift
        strain = np.zeros((3, 3))
        for stretch in self.stretches:
            reach = float(elastic_sizes @ np.abs(stretch.direction @ axes))
            displacement, shape_strain = stretch.of_shape(centre, reach)
            new_centre += displacement
            strain += shape_strain
        factors = np.where(is_elastic, np.linalg.norm(axes + strain @ axes, axis=0), 1.0)
        is_kept_mesh = np.isinf(half_sizes).all()
        holds_pin = (np.abs(pin_in_shape) <= _SURFACE_SLACK * half_sizes).all()
        if is_kept_mesh or (self.pin_is_foot and holds_pin):
            growth = (factors - 1) * pin_in_shape.clip(-elastic_sizes, elastic_sizes)
            return self.moved(self.pin) - axes @ (pin_in_shape + growth), factors
        return new_centre, factors

    def inertial(self, model: mujoco.MjModel, body: int) -> Inertial:
        """Return the body's mass properties once it has changed.

        The second moments C = integral of p p^T dm follow a linear map F = 1 + strain exactly, as
        F C F^T. They convert to the inertia as I = trace(C) - C, and back as C = trace(I) / 2 - I.
        """
        inertia = model.body_inertia[body]
        principal_moments = inertia.sum() / 2 - inertia
        axes = (np.eye(3) + self.strain) @ matrix_of(model.body_iquat[body])
        second_moments = self.mass_factor * (axes * principal_moments) @ axes.T
        smallest, _, largest = np.linalg.eigvalsh(second_moments)
        second_moments += max(_MIN_SECOND_MOMENT * largest - smallest, 0) * np.eye(3)
        return Inertial(
            mass=self.mass_factor * model.body_mass[body],
            centre=self._moved_evenly(model.body_ipos[body]),
            tensor=np.trace(second_moments) * np.eye(3) - second_moments,
        )


def matrix_of(quaternion: np.ndarray) -> np.ndarray:
    """Return the rotation `[3, 3]` of a quaternion of any length."""
    matrix = np.zeros(9)
    mujoco.mju_quat2Mat(matrix, np.divide(quaternion, np.linalg.norm(quaternion)))
    return matrix.reshape(3, 3)


def members(model: mujoco.MjModel, head: int) -> list[int]:
    """Return the bodies of a link."""
    return [int(body) for body in np.flatnonzero(model.body_weldid == head)]


def heaviest(model: mujoco.MjModel, head: int) -> int:
    """Return the body of a link that has the most mass."""
    return max(members(model, head), key=lambda body: model.body_mass[body])


def stretching(model: mujoco.MjModel, data: mujoco.MjData, span: Span) -> list[int]:
    """Return the bodies of a link that stretch with it. The others only move."""
    bodies = members(model, span.head)
    masses = model.body_mass
    least_mass = _MAIN_PART_SHARE * masses[bodies].sum()
    return [
        body
        for body in bodies
        if body == span.head
        or not masses[body]
        or (masses[body] >= least_mass and not _at_the_end(data.xipos[body], span))
    ]


def stretch(
    parts: dict[int, Part],
    model: mujoco.MjModel,
    data: mujoco.MjData,
    span: Span,
    stretches: Sequence[Stretch],
) -> None:
    """Add to `parts` what it does to stretch a link.

    `stretches` are in the world's frame. `vector @ rotation` takes a vector into a body's.
    """

    def displacement(point: np.ndarray) -> np.ndarray:
        return np.sum([stretch.displacement(point) for stretch in stretches], axis=0)

    elastic_bodies = stretching(model, data, span)
    pin = span.end if span.ends_at_foot else span.start
    for body in members(model, span.head):
        part = parts[body]
        origin = data.xpos[body]
        rotation = data.xmat[body].reshape(3, 3)
        # The head's frame stays. Another body's frame moves, and carries its contents that far.
        frame_move = np.zeros(3) if body == span.head else displacement(origin)
        part.pin = (pin - origin) @ rotation
        part.pin_is_foot = span.ends_at_foot
        if body in elastic_bodies:
            part.stretches = [stretch.in_frame(origin, rotation) for stretch in stretches]
            part.shift = -frame_move @ rotation
        else:
            is_foot = span.ends_at_foot and _at_the_end(data.xipos[body], span)
            anchor = span.end if is_foot else data.xipos[body]
            part.shift = (displacement(anchor) - frame_move) @ rotation
        for child in np.flatnonzero(model.body_parentid == body):
            joint = model.body_jntadr[child]
            mount = data.xanchor[joint] if joint >= 0 else data.xpos[child]
            parts[int(child)].move += (displacement(mount) - frame_move) @ rotation


def _at_the_end(point: np.ndarray, span: Span) -> bool:
    line = span.end - span.start
    return bool((point - span.start) @ line > _FOOT_START * line @ line)
