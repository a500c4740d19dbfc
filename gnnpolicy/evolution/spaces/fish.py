"""NGE's fish: ellipsoids on an ellipsoid, each with three servos, in a dense medium.

A limb sits at the longitude `u` and the colatitude `v` of its parent, points along the normal
there, and is turned about that by `twist`. `a`, `b` and `c` are its semi-axes, with `b` outward.
"""

from dataclasses import replace

import mujoco
import numpy as np
from mujoco import mjtGeom, mjtJoint

from gnnpolicy.evolution.spaces.genome import Limb
from gnnpolicy.evolution.spaces.mutation import Rules
from gnnpolicy.evolution.spaces.trees import TreeSpace, chain
from gnnpolicy.robots.generators import parts

_GENES = {"u": (0, 2 * np.pi), "v": (0, np.pi), "twist": (-np.pi / 2, np.pi / 2)}
_GENES |= dict.fromkeys("abc", (0.002, 0.03))
_TORSO = np.array([0.01, 0.08, 0.04])
_DAMPING = 2e-5
_TAIL = (
    (1.5 * np.pi, np.pi / 2, 0, 0.001, 0.008, 0.016),
    (np.pi / 2, np.pi / 2, 0, 0.001, 0.018, 0.035),
)
_FIN = 0, np.pi / 2, 0, 0.02, 0.015, 0.001


class Fish(TreeSpace):
    task = "fish-speed"
    rules = Rules(_GENES, 8, 2, 4, symmetric=True)
    design = Limb(
        children=(chain(1, [*_GENES], *_TAIL), replace(chain(3, [*_GENES], _FIN), paired=True))
    )

    def begin(self) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
        spec = parts.new_spec("fish", {"contype": 0, "conaffinity": 0}, 0.004)
        option = spec.option
        option.density, option.gravity = 5000, [0, 0, 0]
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
        # Its own y is forward, as published, and is turned to the world's x.
        torso = spec.worldbody.add_body(name="torso", pos=[0, 0, 0.1], quat=[1, 0, 0, -1])
        for name, axis in (("x", [0, 1, 0]), ("y", [-1, 0, 0])):
            torso.add_joint(name=name, type=mjtJoint.mjJNT_SLIDE, axis=axis, damping=_DAMPING)
        torso.add_joint(name="yaw", pos=[0, 0.1, 0], axis=[0, 0, 1], damping=_DAMPING)
        torso.add_geom(type=mjtGeom.mjGEOM_ELLIPSOID, size=_TORSO, mass=0, rgba=parts.TRUNK_COLOUR)
        torso.add_geom(type=mjtGeom.mjGEOM_BOX, size=[0.0075, 0.06, 0.03], group=4)
        torso.add_site(name="mouth", pos=[0, 0.075, 0], group=4)
        return spec, torso

    def attach(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, parent: Limb, side: int
    ) -> mujoco.MjsBody:
        u, v, twist, *size = (limb.genes[name] for name in _GENES)
        around = np.array([parent.genes[name] for name in "abc"]) if parent.id else _TORSO
        sphere = np.array([np.cos(u) * np.sin(v), np.sin(u) * np.sin(v), np.cos(v)])
        normal = sphere / around / np.linalg.norm(sphere / around)
        level = np.array([np.sin(u) * around[0], -np.cos(u) * around[1], 0])  # never zero
        level /= np.linalg.norm(level)
        across = np.cos(twist) * level + np.sin(twist) * np.cross(level, normal)
        mirror = np.array([side, 1, 1])
        frame = np.column_stack([across, normal, np.cross(across, normal)])
        body.pos = mirror * around * sphere + [0, around[1] * bool(parent.id), 0]
        mujoco.mju_mat2Quat(body.quat, (mirror[:, None] * frame * mirror).flatten())
        shape = {"type": mjtGeom.mjGEOM_ELLIPSOID, "size": size, "pos": [0, size[1], 0]}
        body.add_geom(rgba=parts.LIMB_COLOUR, **shape)
        body.add_geom(size=[0.003, 0, 0], rgba=parts.LIMB_COLOUR)
        for name, axis in zip("xyz", np.diag([1, side, side]), strict=True):
            body.add_joint(name=f"{body.name}_{name}", axis=axis, damping=_DAMPING)
            parts.add_servo(spec, f"{body.name}_{name}", 5e-4, ctrlrange=[-1, 1])
        return body
