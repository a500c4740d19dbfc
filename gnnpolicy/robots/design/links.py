"""Stretch a link: where its parts go, and what becomes of its shapes and its inertia.

A *link* is a moving body, its *head*, with all that is welded to it. Lengths are in metres.
"""

from dataclasses import dataclass, field

import mujoco
import numpy as np

_MAIN_PART = 0.25  # of a link's mass. Lighter parts, such as sensors, move and keep their shape.
_AT_THE_END = 0.85  # of the way along a link, from where a part is its foot


@dataclass(frozen=True, eq=False)
class Span:
    """The line along which a link is measured, in the world at home."""

    head: int
    start: np.ndarray
    end: np.ndarray
    """The next joint, or the foot. For a trunk, both ends are the middle of its hips."""
    foot: bool = False

    @property
    def length(self) -> float:
        return float(np.linalg.norm(self.end - self.start))


@dataclass(eq=False)
class Part:
    """What changes in one body, in its own frame. A point p of it moves by `strain @ p + shift`."""

    strain: np.ndarray = field(default_factory=lambda: np.zeros((3, 3)))
    shift: np.ndarray = field(default_factory=lambda: np.zeros(3))
    pin: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """The point at which a mesh follows exactly. It can only be scaled along its own axes."""
    foot: bool = False
    """Whether `pin` is a foot."""
    move: np.ndarray = field(default_factory=lambda: np.zeros(3))
    """Of the body itself, in its parent's frame."""
    weight: float = 1.0
    """The factor on its mass."""

    @property
    def reshaped(self) -> bool:
        return bool(self.strain.any() or self.shift.any())

    def moved(self, points: np.ndarray) -> np.ndarray:
        """Return where points `[..., 3]` go."""
        return points + points @ self.strain.T + self.shift

    def shape(
        self, kind: str, centre: np.ndarray, axes: np.ndarray, half: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a shape's new centre, and the factor along each of its axes.

        Args:
            kind: `mesh`, `box`, `rod` for what stays round about its z, or `rigid`.
            centre: its origin.
            axes: its own, as columns.
            half: how far it extends along each of them, which for a mesh is without end.
        """
        factors = np.linalg.norm(axes + self.strain @ axes, axis=0)
        factors[: {"rigid": 3, "rod": 2}.get(kind, 0)] = 1
        offset = (self.pin - centre) @ axes
        pinned = np.isinf(half).all() or (self.foot and (np.abs(offset) <= 1.01 * half).all())
        if not pinned:
            return self.moved(centre), factors
        return self.moved(self.pin) - axes @ (factors * offset), factors

    def inertial(self, model: mujoco.MjModel, body: int) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the body's new mass, centre of mass, and inertia tensor about that."""
        inertia = model.body_inertia[body]
        axes = (np.eye(3) + self.strain) @ matrix_of(model.body_iquat[body])
        # The second moments of a solid follow any linear map of it exactly.
        spreads = inertia.sum() / 2 - inertia
        moments = self.weight * (axes * spreads) @ axes.T
        least, _, most = np.linalg.eigvalsh(moments)
        moments += max(1e-4 * most - least, 0) * np.eye(3)  # so that rounding leaves it a solid's
        tensor = np.trace(moments) * np.eye(3) - moments
        return self.weight * model.body_mass[body], self.moved(model.body_ipos[body]), tensor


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
    bodies, masses = members(model, span.head), model.body_mass
    least = _MAIN_PART * masses[bodies].sum()
    return [
        body
        for body in bodies
        if body == span.head
        or not masses[body]
        or (masses[body] >= least and not _at_the_end(data.xipos[body], span))
    ]


def stretch(
    parts: dict[int, Part],
    model: mujoco.MjModel,
    data: mujoco.MjData,
    span: Span,
    strain: np.ndarray,
) -> None:
    """Add to `parts` what it does to move each point p of a link by `strain @ (p - span.start)`."""

    def shift(point: np.ndarray) -> np.ndarray:
        return strain @ (point - span.start)

    elastic = stretching(model, data, span)
    for body in members(model, span.head):
        part, origin, turn = parts[body], data.xpos[body], data.xmat[body].reshape(3, 3)
        own = np.zeros(3) if body == span.head else shift(origin)
        part.pin, part.foot = ((span.end if span.foot else span.start) - origin) @ turn, span.foot
        if body in elastic:
            part.strain, part.shift = turn.T @ strain @ turn, (shift(origin) - own) @ turn
        else:
            is_foot = span.foot and _at_the_end(data.xipos[body], span)
            part.shift = (shift(span.end if is_foot else data.xipos[body]) - own) @ turn
        for child in np.flatnonzero(model.body_parentid == body):
            joint = model.body_jntadr[child]
            point = data.xanchor[joint] if joint >= 0 else data.xpos[child]
            parts[int(child)].move += (shift(point) - own) @ turn


def _at_the_end(point: np.ndarray, span: Span) -> bool:
    line = span.end - span.start
    return bool((point - span.start) @ line > _AT_THE_END * line @ line)
