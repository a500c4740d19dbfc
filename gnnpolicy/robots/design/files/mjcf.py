"""Write a design into the text of an MJCF.

A number that comes from a class of defaults is overridden on the element, since other elements may
share that class.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from mujoco import mjtJoint

from gnnpolicy.config.body import ServoConfig
from gnnpolicy.errors import Error
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.files.markup import Revision, floats
from gnnpolicy.robots.design.files.mjcf_elements import MjcfElements
from gnnpolicy.robots.design.files.mjcf_links import LinkWriter
from gnnpolicy.robots.design.files.mjcf_motors import MotorWriter
from gnnpolicy.robots.design.files.source import Source
from gnnpolicy.robots.design.links import Part
from gnnpolicy.robots.design.motors import Motor
from gnnpolicy.robots.design.stance import StanceAdapter
from gnnpolicy.robots.io.xml_scan import Element

_KEYFRAME_NOISE = 1e-6  # rad or m. A smaller change is not written.


class MjcfEditor:
    """Writes a design's links, its motors, and the pose in which it stands."""

    def __init__(self, source: Source, body: Body, stretch_meshes: bool) -> None:
        self._source = source
        self._body = body
        # The robot with the actuators that its text has, whatever the settings make of them.
        self._file_body = source.load(body.origin, replace(body.config, servo=ServoConfig()))
        if self._file_body.model.njnt != body.model.njnt:
            raise Error(
                f"The legs of {body.name} have motors on tendons, which cannot be designed. Put "
                "each motor on a joint of its own, and tie that to the leg with an <equality>."
            )
        self._file_servos = joint_servos(self._file_body)
        self._stance = StanceAdapter(body)
        elements = MjcfElements(source)
        self._links = LinkWriter(elements, body.model, stretch_meshes)
        self._motors = MotorWriter(elements, body, self._file_body)

    def edit(
        self, revision: Revision, parts: Mapping[int, Part], motors: Mapping[int, Motor]
    ) -> None:
        """Add a design's changes to a revision."""
        parts = dict(parts)
        if any(part.move.any() or part.reshaped for part in parts.values()):
            self._stance.reshape(parts)
            top = int(self._body.model.body_rootid[self._body.robot.root_body])
            lift = np.array([0, 0, self._stance.lift()])
            parts[top] = replace(parts.get(top, Part()), move=lift)
            self._write_stance(revision)
        self._links.write(revision, parts)
        self._motors.write(revision, motors)

    def _write_stance(self, revision: Revision) -> None:
        """Bend the legs of the keyframe that the robot stands in, with its servos' targets."""
        model = self._body.model
        home = self._body.home
        keys = self._source.section("keyframe")
        if not 0 <= home.keyframe < len(keys):
            return
        key = keys[home.keyframe]
        old_qpos = floats(key, "qpos", model.qpos0)
        if len(old_qpos) != model.nq:
            return
        qpos, rise = self._stance.solve()
        qpos_change = qpos - home.data.qpos
        root = self._body.robot.root_joints[0]
        if model.jnt_type[root] == mjtJoint.mjJNT_FREE:
            height_address = model.jnt_qposadr[root] + 2
            qpos_change[height_address] += rise
        revision.numbers(key, "qpos", old_qpos + qpos_change, old_qpos, _KEYFRAME_NOISE)
        self._write_targets(revision, key, qpos_change)

    def _write_targets(self, revision: Revision, key: Element, qpos_change: np.ndarray) -> None:
        """Move each position servo's control in a keyframe along with its joint."""
        model = self._body.model
        old_ctrl = floats(key, "ctrl", [])
        if len(old_ctrl) != model.nu or not old_ctrl.any():
            return
        ctrl = old_ctrl.copy()
        servos = self._file_servos
        for joint in np.flatnonzero((servos.action >= 0) & ~servos.motor):
            control = self._file_body.actions[servos.action[joint]].ctrl
            ctrl[control] += servos.slope[joint] * qpos_change[model.jnt_qposadr[joint]]
        revision.numbers(key, "ctrl", ctrl, old_ctrl, _KEYFRAME_NOISE)
