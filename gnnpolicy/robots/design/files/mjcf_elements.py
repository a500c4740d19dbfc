"""Match the elements of an MJCF's text with the objects that MuJoCo parses from them."""

from typing import NamedTuple

import mujoco
import numpy as np

from gnnpolicy.robots.design.files.source import Source
from gnnpolicy.robots.design.links import matrix_of
from gnnpolicy.robots.io.xml_scan import Element


class Pose(NamedTuple):
    """An origin `[3]` and axes as columns `[3, 3]`, in a body's frame."""

    origin: np.ndarray
    axes: np.ndarray


class MjcfElements:
    """Finds an element, to write to, and its object in the spec, which has the defaults applied.

    Bodies, joints and actuators go by their ids in the compiled model.
    """

    def __init__(self, source: Source) -> None:
        self.source = source
        self.spec = source.parse().spec
        """Never compiled, so its numbers are those of the text."""
        self._bodies = list(zip(source.bodies(), self.spec.bodies[1:], strict=True))
        self._actuators = source.section("actuator")

    def body(self, body_id: int) -> tuple[Element, mujoco.MjsBody]:
        return self._bodies[body_id - 1]  # the world, 0, has no <body>

    def joint(self, model: mujoco.MjModel, joint_id: int) -> tuple[Element, mujoco.MjsJoint]:
        body_id = int(model.jnt_bodyid[joint_id])
        element, body = self.body(body_id)
        joints = list(zip(self.source.children(element, "joint"), body.joints, strict=True))
        return joints[joint_id - model.body_jntadr[body_id]]

    def actuator(self, actuator_id: int) -> tuple[Element, mujoco.MjsActuator]:
        return self._actuators[actuator_id], self.spec.actuators[actuator_id]

    def rotation(self, quat: np.ndarray, alternative: mujoco.MjsOrientation) -> np.ndarray:
        """Return an object's rotation `[3, 3]`, from its `quat` and its `alt`."""
        if alternative.type == mujoco.mjtOrientation.mjORIENTATION_QUAT:
            return matrix_of(quat)
        compiler = self.spec.compiler
        resolved = self.spec.resolve_orientation(compiler.degree, compiler.eulerseq, alternative)
        return matrix_of(np.array(resolved))

    def frame_pose(self, frame: mujoco.MjsFrame | None) -> Pose:
        """Return the pose of a `<frame>` in its body, or the body's own for None."""
        origin = np.zeros(3)
        axes = np.eye(3)
        while frame:
            rotation = self.rotation(frame.quat, frame.alt)
            origin = frame.pos + rotation @ origin
            axes = rotation @ axes
            frame = frame.frame
        return Pose(origin, axes)

    def inertial_frame(self, body_id: int) -> mujoco.MjsFrame | None:
        """Return the innermost `<frame>` around a body's `<inertial>`, which the spec omits."""
        element, body = self.body(body_id)
        innermost = None
        for frame_element, frame in zip(self.source.frames(element), body.frames, strict=True):
            if self.source.children(frame_element, "inertial"):
                innermost = frame
        return innermost
