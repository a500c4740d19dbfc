"""The design spaces on land: NGE's walker, cheetah and hopper in a plane, and a crawler in space.

A limb is a capsule with one motor. Its genes: `at` is where it sits along its parent, with 1 the
far end; `way` makes it go on from there, or if negative turn back; `range` is its joint's, in
degrees, and `back` the share of that behind the straight pose.
"""

from typing import Any, ClassVar

import mujoco
import numpy as np

from gnnpolicy.evolution.spaces.genome import Limb
from gnnpolicy.evolution.spaces.mutation import Rules
from gnnpolicy.evolution.spaces.trees import TreeSpace, chain
from gnnpolicy.robots.generators import parts

X, Y, Z = np.eye(3)
_PLACE = {"at": (-1.0, 1.0), "way": (-1.0, 1.0), "back": (0.0, 1.0)}
_SIZES = ("radius", "half_length", "gear", "range")
_DESIGN = (*_PLACE, *_SIZES)


def _planar(chains: int, first: int, *bounds: tuple[float, float]) -> Rules:
    genes = _PLACE | dict(zip(_SIZES, bounds, strict=True))
    return Rules(genes, chains, 1, first, ["at"], onward=["at", "way"], sizes=_SIZES)


class _OnLand(TreeSpace):
    height: ClassVar[float]
    trunk: ClassVar[np.ndarray]
    """From the torso's centre to its far end."""
    radius: ClassVar[float]
    joint: ClassVar[dict[str, Any]] = {"damping": 0.1, "armature": 0.01}
    geom: ClassVar[dict[str, Any]] = {
        "friction": [0.7, 0.1, 0.1],
        "solimp": [0.99, 0.99, 0.003, 0.5, 2],
        "solref": [0.015, 1],
    }
    floor: ClassVar[dict[str, Any]] = {}

    def begin(self) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
        spec = parts.new_spec(type(self).__name__.lower(), self.floor, 0.005)
        # Euler's method lets a body gain speed in flight, and evolution finds that.
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_RK4
        torso = spec.worldbody.add_body(name="torso", pos=self.height * Z)
        looks = self.geom | {"rgba": parts.TRUNK_COLOUR}
        parts.add_capsule(torso, -self.trunk, self.trunk, self.radius, **looks)
        self.free(torso)
        return spec, torso

    def free(self, torso: mujoco.MjsBody) -> None:
        parts.add_planar_root(torso)

    def fill(self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, axis: Any) -> None:
        """Give a body its capsule, along -z, and its joint and motor."""
        genes = limb.genes
        parts.add_capsule(body, 0 * Z, -2 * genes["half_length"] * Z, genes["radius"], **self.geom)
        # Stiff limits: soft ones are overshot by tens of degrees.
        limits = {"solref_limit": [0.01, 1], "solimp_limit": [0.9, 0.99, 0.01, 0.5, 2]}
        ends = genes["range"] * (np.array([0, 1]) - genes["back"])
        body.add_joint(name=body.name, axis=axis, range=ends, **limits, **self.joint)
        parts.add_motor(spec, body.name, genes["gear"])

    def seat(self, limb: Limb, parent: Limb) -> np.ndarray:
        """Return where a limb's joint is, in its parent's frame."""
        at = limb.genes["at"]
        return -(1 + at) * parent.genes["half_length"] * Z if parent.id else at * self.trunk

    def attach(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, parent: Limb, side: int
    ) -> mujoco.MjsBody:
        body.pos = self.seat(limb, parent)
        body.quat = [1, 0, 0, 0] if limb.genes["way"] >= 0 else [0, 0, 1, 0]
        self.fill(spec, body, limb, -Y)
        return body


def _walker_leg(first_id: int) -> Limb:
    rows = [(2 / 9, 0.05, 0.225), (1, 0.04, 0.25), (0, 0.05, 0.08)]
    return chain(first_id, _DESIGN, *((1, 1, *row, 40, 90) for row in rows))


class Walker(_OnLand):
    task, height, trunk, radius = "sprint", 1.3, -0.3 * Z, 0.07
    rules = _planar(2, 3, (0.03, 0.07), (0.1, 0.3), (30, 40), (30, 90))
    design = Limb(children=(_walker_leg(1), _walker_leg(4)))


def _cheetah_leg(first_id: int, at: int, *rows: tuple[float, float, float]) -> Limb:
    seats = [at, 1, 1]
    genes = [(seats[i], 1, back, 0.046, *sizes, 90) for i, (back, *sizes) in enumerate(rows)]
    return chain(first_id, _DESIGN, *genes)


class Cheetah(_OnLand):
    task, height, trunk, radius = "gallop", 0.7, 0.5 * X, 0.046
    rules = _planar(2, 3, (0.002, 0.03), (0.03, 0.15), (30, 120), (30, 120))
    design = Limb(
        children=(
            _cheetah_leg(1, -1, (7 / 9, 0.145, 120), (1, 0.15, 90), (7 / 9, 0.15, 60)),
            _cheetah_leg(4, 1, (1, 0.145, 90), (0, 0.106, 60), (7 / 9, 0.07, 30)),
        )
    )
    joint: ClassVar = {"damping": 0.01, "armature": 0.1, "stiffness": 8}
    floor: ClassVar = {"friction": [0.4, 0.1, 0.1]}
    geom: ClassVar = floor

    def begin(self) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
        spec, torso = super().begin()
        spec.compiler.settotalmass = 14
        head = self.trunk + 0.2 * (X + Z)
        parts.add_capsule(
            torso, self.trunk, head, self.radius, rgba=parts.TRUNK_COLOUR, **self.geom
        )
        return spec, torso


class Hopper(_OnLand):
    task, height, trunk, radius = "hop", 1.0, -0.125 * Z, 0.065
    rules = _planar(1, 4, (0.03, 0.07), (0.05, 0.2), (30, 30), (30, 120))
    design = Limb(
        children=(
            chain(
                *(1, _DESIGN),
                (1, 1, 0.5, 0.065, 0.075, 30, 90),
                (1, 1, 0, 0.04, 0.165, 30, 90),
                (1, 1, 1, 0.03, 0.16, 30, 90),
                (1, 1, 0, 0.04, 0.09, 30, 90),
            ),
        )
    )
    joint: ClassVar = {"damping": 0.05, "armature": 0.2}


class Crawler(_OnLand):
    """A limb points `out` and `ahead` of its parent by degrees, and `twist` turns its hinge."""

    task, height, trunk, radius = "crawl", 0.3, 0.25 * X, 0.08
    rules = Rules(
        {"at": (-1.0, 1.0), "out": (-30, 90), "ahead": (-70, 70), "twist": (-90, 90)}
        | {"back": (0.0, 1.0), "radius": (0.025, 0.05), "half_length": (0.06, 0.2)}
        | {"gear": (8, 20), "range": (30, 120)},
        *(6, 1, 6, ["at"]),
        symmetric=True,
        onward=["at"],
        sizes=_SIZES,
    )
    joint: ClassVar = {"damping": 0.2, "armature": 0.02}

    def free(self, torso: mujoco.MjsBody) -> None:
        torso.add_freejoint(name="root")

    def attach(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, parent: Limb, side: int
    ) -> mujoco.MjsBody:
        out, ahead, twist = np.radians([limb.genes[name] for name in ("out", "ahead", "twist")])
        body.pos = self.seat(limb, parent) + (not parent.id) * side * self.radius * Y
        mujoco.mju_euler2Quat(body.quat, np.array([side * out, -ahead, 0]), "xyz")
        self.fill(spec, body, limb, side * np.sin(twist) * X - np.cos(twist) * Y)
        return body
