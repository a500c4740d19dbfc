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
"""The columns of the hand-made designs: at, way, back, radius, half_length, gear and range."""
_TIMESTEP = 0.005
_STIFF_LIMITS = {"solref_limit": [0.01, 1], "solimp_limit": [0.9, 0.99, 0.01, 0.5, 2]}
"""MuJoCo's default limits are overshot by tens of degrees."""
_UNTURNED = (1, 0, 0, 0)
_HALF_TURN_ABOUT_Y = (0, 0, 1, 0)


def _planar_rules(chains: int, initial_limbs: int, **sizes: tuple[float, float]) -> Rules:
    """Return the rules for so many chains of limbs. `sizes` has the bounds of `_SIZES`."""
    return Rules(
        _PLACE | sizes,
        max_on_torso=chains,
        max_on_limb=1,
        initial_limbs=initial_limbs,
        endpoint_genes=["at"],
        extending_genes=["at", "way"],
        size_genes=_SIZES,
    )


class _OnLand(TreeSpace):
    height: ClassVar[float]
    trunk: ClassVar[np.ndarray]
    """From the torso's centre to its far end."""
    radius: ClassVar[float]
    """The torso's. All lengths are in m."""
    joint: ClassVar[dict[str, Any]] = {"damping": 0.1, "armature": 0.01}
    geom: ClassVar[dict[str, Any]] = {
        "friction": [0.7, 0.1, 0.1],
        "solimp": [0.99, 0.99, 0.003, 0.5, 2],
        "solref": [0.015, 1],
    }
    floor: ClassVar[dict[str, Any]] = {}

    def begin(self) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
        spec = parts.new_spec(type(self).__name__.lower(), self.floor, _TIMESTEP)
        # Euler's method lets a body gain speed in flight, and evolution finds that.
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_RK4
        torso = spec.worldbody.add_body(name="torso", pos=self.height * Z)
        geom_options = self.geom | {"rgba": parts.TRUNK_COLOUR}
        parts.add_capsule(torso, -self.trunk, self.trunk, self.radius, **geom_options)
        self.add_root_joints(torso)
        return spec, torso

    def add_root_joints(self, torso: mujoco.MjsBody) -> None:
        parts.add_planar_root(torso)

    def add_limb_parts(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, axis: np.ndarray
    ) -> None:
        """Give a body its capsule, along -z, and its joint and motor."""
        genes = limb.genes
        parts.add_capsule(body, 0 * Z, -2 * genes["half_length"] * Z, genes["radius"], **self.geom)
        joint_range = genes["range"] * (np.array([0, 1]) - genes["back"])
        body.add_joint(name=body.name, axis=axis, range=joint_range, **_STIFF_LIMITS, **self.joint)
        parts.add_motor(spec, body.name, genes["gear"])

    def joint_position(self, limb: Limb, parent: Limb) -> np.ndarray:
        """Return where a limb's joint is, in its parent's frame."""
        at = limb.genes["at"]
        if parent.is_torso:
            return at * self.trunk
        return -(1 + at) * parent.genes["half_length"] * Z

    def attach(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, parent: Limb, side: int
    ) -> mujoco.MjsBody:
        body.pos = self.joint_position(limb, parent)
        body.quat = _UNTURNED if limb.genes["way"] >= 0 else _HALF_TURN_ABOUT_Y
        self.add_limb_parts(spec, body, limb, -Y)
        return body


_WALKER_LEG = (
    (1, 1, 2 / 9, 0.05, 0.225, 40, 90),
    (1, 1, 1, 0.04, 0.25, 40, 90),
    (1, 1, 0, 0.05, 0.08, 40, 90),
)
_CHEETAH_HIND_LEG = (
    (-1, 1, 7 / 9, 0.046, 0.145, 120, 90),
    (1, 1, 1, 0.046, 0.15, 90, 90),
    (1, 1, 7 / 9, 0.046, 0.15, 60, 90),
)
_CHEETAH_FRONT_LEG = (
    (1, 1, 1, 0.046, 0.145, 90, 90),
    (1, 1, 0, 0.046, 0.106, 60, 90),
    (1, 1, 7 / 9, 0.046, 0.07, 30, 90),
)
_HOPPER_LEG = (
    (1, 1, 0.5, 0.065, 0.075, 30, 90),
    (1, 1, 0, 0.04, 0.165, 30, 90),
    (1, 1, 1, 0.03, 0.16, 30, 90),
    (1, 1, 0, 0.04, 0.09, 30, 90),
)


class Walker(_OnLand):
    task = "sprint"
    height = 1.3
    trunk = -0.3 * Z
    radius = 0.07
    rules = _planar_rules(
        chains=2,
        initial_limbs=3,
        radius=(0.03, 0.07),
        half_length=(0.1, 0.3),
        gear=(30, 40),
        range=(30, 90),
    )
    design = Limb(children=(chain(1, _DESIGN, *_WALKER_LEG), chain(4, _DESIGN, *_WALKER_LEG)))


class Cheetah(_OnLand):
    task = "gallop"
    height = 0.7
    trunk = 0.5 * X
    radius = 0.046
    rules = _planar_rules(
        chains=2,
        initial_limbs=3,
        radius=(0.002, 0.03),
        half_length=(0.03, 0.15),
        gear=(30, 120),
        range=(30, 120),
    )
    design = Limb(
        children=(chain(1, _DESIGN, *_CHEETAH_HIND_LEG), chain(4, _DESIGN, *_CHEETAH_FRONT_LEG))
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
    task = "hop"
    height = 1.0
    trunk = -0.125 * Z
    radius = 0.065
    rules = _planar_rules(
        chains=1,
        initial_limbs=4,
        radius=(0.03, 0.07),
        half_length=(0.05, 0.2),
        gear=(30, 30),
        range=(30, 120),
    )
    design = Limb(children=(chain(1, _DESIGN, *_HOPPER_LEG),))
    joint: ClassVar = {"damping": 0.05, "armature": 0.2}


class Crawler(_OnLand):
    """A limb points `out` and `ahead` of its parent by degrees, and `twist` turns its hinge."""

    task = "crawl"
    height = 0.3
    trunk = 0.25 * X
    radius = 0.08
    rules = Rules(
        {
            "at": (-1.0, 1.0),
            "out": (-30, 90),
            "ahead": (-70, 70),
            "twist": (-90, 90),
            "back": (0.0, 1.0),
            "radius": (0.025, 0.05),
            "half_length": (0.06, 0.2),
            "gear": (8, 20),
            "range": (30, 120),
        },
        max_on_torso=6,
        max_on_limb=1,
        initial_limbs=6,
        symmetric=True,
        endpoint_genes=["at"],
        extending_genes=["at"],
        size_genes=_SIZES,
    )
    joint: ClassVar = {"damping": 0.2, "armature": 0.02}

    def add_root_joints(self, torso: mujoco.MjsBody) -> None:
        torso.add_freejoint(name="root")

    def attach(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, parent: Limb, side: int
    ) -> mujoco.MjsBody:
        out, ahead, twist = np.radians([limb.genes[name] for name in ("out", "ahead", "twist")])
        body.pos = self.joint_position(limb, parent)
        if parent.is_torso:  # a leg begins at the trunk's flank
            body.pos += side * self.radius * Y
        mujoco.mju_euler2Quat(body.quat, np.array([side * out, -ahead, 0]), "xyz")
        self.add_limb_parts(spec, body, limb, side * np.sin(twist) * X - np.cos(twist) * Y)
        return body
