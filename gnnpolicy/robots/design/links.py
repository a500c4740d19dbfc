"""Stretch a link: where its parts go, and what becomes of its shapes and its inertia.

A *link* is a moving body, its *head*, with all that is welded to it. Lengths are in metres.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import mujoco
import numpy as np

_MAIN_PART_SHARE = (
    0.25  # of a link's mass. Lighter parts, such as sensors, move and keep their shape.
)
_FOOT_START = 0.85  # of the way along a link, from where a part is its foot
_SURFACE_SLACK = 1.01  # a point counts as inside a shape up to this factor on its half sizes
_MIN_SECOND_MOMENT = (
    1e-4  # of the largest, so that rounding leaves an inertia that a solid can have
)

ShapeKind = Literal["mesh", "box", "rod", "rigid"]
"""How a shape may stretch: along all of its axes, only along its z (a rod), or not at all."""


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
    """What changes in one body, in its own frame. A point p of it moves by `strain @ p + shift`."""

    strain: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    shift: np.ndarray = field(default_factory=lambda: np.zeros(3))
    pin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """The point at which a mesh follows exactly. It can only be scaled along its own axes."""
    pin_is_foot: bool = False
    move: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Of the body itself, in its parent's frame."""
    mass_factor: float = 1.0

    @property
    def reshaped(self) -> bool:
        return bool(self.strain.any() or self.shift.any())

    @property
    def changes_inertia(self) -> bool:
        return self.reshaped or self.mass_factor != 1

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Return where points `[..., 3]` go."""
        return points + points @ self.strain.T + self.shift

    def shape(
        self, kind: ShapeKind, centre: np.ndarray, axes: np.ndarray, half_sizes: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a shape's new centre `[3]`, and the factor along each of its axes `[3]`.

        A shape can follow the strain only along its own axes, so just one of its points goes
        exactly where it should: `pin` for a mesh or a shape around a foot, and else its centre.

        Args:
            kind: how it may stretch.
            centre: its origin, `[3]`.
            axes: its axes as columns, `[3, 3]`.
            half_sizes: how far it extends along each, `[3]`. Infinite for a mesh.
        """
        factors = np.linalg.norm(axes + self.strain @ axes, axis=0)
        if kind == "rigid":
            factors[:] = 1
        elif kind == "rod":
            factors[:2] = 1
        pin_in_shape = (self.pin - centre) @ axes
        is_mesh = np.isinf(half_sizes).all()
        holds_pin = (np.abs(pin_in_shape) <= _SURFACE_SLACK * half_sizes).all()
        if is_mesh or (self.pin_is_foot and holds_pin):
            return self.moved(self.pin) - axes @ (factors * pin_in_shape), factors
        return self.moved(centre), factors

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
            centre=self.moved(model.body_ipos[body]),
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
    strain: np.ndarray,
) -> None:
    """Add to `parts` what it does to move each point p of a link by `strain @ (p - span.start)`.

    `strain` `[3, 3]` is in the world's frame. `vector @ rotation` takes a vector into a body's.
    """

    def displacement(point: np.ndarray) -> np.ndarray:
        return strain @ (point - span.start)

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
            part.strain = rotation.T @ strain @ rotation
            part.shift = (displacement(origin) - frame_move) @ rotation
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
