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
_TORSO = np.array([0.01, 0.08, 0.04])  # semi-axes, in m
_DAMPING = 2e-5
_SERVO_GAIN = 5e-4
_MEDIUM_DENSITY = 5000  # kg/m³
_HIDDEN_GROUP = 4  # of geoms and sites, which viewers do not draw
# The hand-made fish. The columns are u, v, twist, a, b and c.
_TAIL = (
    (1.5 * np.pi, np.pi / 2, 0, 0.001, 0.008, 0.016),
    (np.pi / 2, np.pi / 2, 0, 0.001, 0.018, 0.035),
)
_FIN = (0, np.pi / 2, 0, 0.02, 0.015, 0.001)


class Fish(TreeSpace):
    task = "fish-speed"
    rules = Rules(_GENES, max_on_torso=8, max_on_limb=2, initial_limbs=4, symmetric=True)
    design = Limb(
        children=(chain(1, [*_GENES], *_TAIL), replace(chain(3, [*_GENES], _FIN), paired=True))
    )

    def begin(self) -> tuple[mujoco.MjSpec, mujoco.MjsBody]:
        spec = parts.new_spec("fish", {"contype": 0, "conaffinity": 0}, 0.004)
        option = spec.option
        option.density = _MEDIUM_DENSITY
        option.gravity = [0, 0, 0]
        option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
        option.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
        # Its own y is forward, as published, and is turned to the world's x.
        torso = spec.worldbody.add_body(name="torso", pos=[0, 0, 0.1], quat=[1, 0, 0, -1])
        for name, axis in (("x", [0, 1, 0]), ("y", [-1, 0, 0])):
            torso.add_joint(name=name, type=mjtJoint.mjJNT_SLIDE, axis=axis, damping=_DAMPING)
        torso.add_joint(name="yaw", pos=[0, 0.1, 0], axis=[0, 0, 1], damping=_DAMPING)
        torso.add_geom(type=mjtGeom.mjGEOM_ELLIPSOID, size=_TORSO, mass=0, rgba=parts.TRUNK_COLOUR)
        torso.add_geom(type=mjtGeom.mjGEOM_BOX, size=[0.0075, 0.06, 0.03], group=_HIDDEN_GROUP)
        torso.add_site(name="mouth", pos=[0, 0.075, 0], group=_HIDDEN_GROUP)
        return spec, torso

    def attach(
        self, spec: mujoco.MjSpec, body: mujoco.MjsBody, limb: Limb, parent: Limb, side: int
    ) -> mujoco.MjsBody:
        u, v, twist, *size = (limb.genes[name] for name in _GENES)
        parent_axes = _TORSO
        parent_centre = np.zeros(3)
        if not parent.is_torso:
            parent_axes = np.array([parent.genes[name] for name in "abc"])
            parent_centre[1] = parent.genes["b"]
        on_unit_sphere = np.array([np.cos(u) * np.sin(v), np.sin(u) * np.sin(v), np.cos(v)])
        gradient = on_unit_sphere / parent_axes
        normal = gradient / np.linalg.norm(gradient)
        # The tangent along the parent's circle of latitude, which is defined even at the poles.
        tangent = np.array([np.sin(u) * parent_axes[0], -np.cos(u) * parent_axes[1], 0])
        tangent /= np.linalg.norm(tangent)
        across = np.cos(twist) * tangent + np.sin(twist) * np.cross(tangent, normal)
        frame = np.column_stack([across, normal, np.cross(across, normal)])
        # With M the reflection in x, the twin's frame is M R M, which is again a rotation.
        mirror = np.array([side, 1, 1])
        body.pos = mirror * parent_axes * on_unit_sphere + parent_centre
        mujoco.mju_mat2Quat(body.quat, (mirror[:, None] * frame * mirror).flatten())
        shape = {"type": mjtGeom.mjGEOM_ELLIPSOID, "size": size, "pos": [0, limb.genes["b"], 0]}
        body.add_geom(rgba=parts.LIMB_COLOUR, **shape)
        body.add_geom(size=[0.003, 0, 0], rgba=parts.LIMB_COLOUR)
        for name, axis in zip("xyz", np.diag([1, side, side]), strict=True):
            body.add_joint(name=f"{body.name}_{name}", axis=axis, damping=_DAMPING)
            parts.add_servo(spec, f"{body.name}_{name}", _SERVO_GAIN, ctrlrange=[-1, 1])
        return body
