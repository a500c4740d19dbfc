"""Keep linkages closed while a robot is posed."""

from collections.abc import Sequence

import mujoco
import numpy as np
from mujoco import mjtJoint

from gnnpolicy.robots.couplings import qpos_joints
from gnnpolicy.robots.linkages.bones import LimbLinkage
from gnnpolicy.robots.linkages.finding import find_linkages
from gnnpolicy.robots.linkages.mechanism import mechanisms, position_rates
from gnnpolicy.robots.robot import Robot

_SHUT = 1e-4  # m or rad: a pose with no larger gap is left as it is


def close_linkages(
    model: mujoco.MjModel, robot: Robot, before: np.ndarray, qpos: np.ndarray
) -> None:
    """Close the linkages in `qpos`, which is the pose `before` with some joints moved.

    Motors stay where `qpos` has them. If only a linkage's passive joints were moved, those stay.
    """
    has_moved = np.bincount(qpos_joints(model), qpos != before) > 0
    is_scalar = model.jnt_type != mjtJoint.mjJNT_BALL.value
    for mechanism in mechanisms(model, find_linkages(model, robot)):
        if mechanism.gap(qpos) < _SHUT:
            continue
        linkage = mechanism.linkage
        moved = [joint for joint in linkage.joints if has_moved[joint] and is_scalar[joint]]
        moved.sort(key=lambda joint: joint not in linkage.motors)
        inputs: list[int] = []
        for joint in [*moved, *linkage.motors]:
            if joint not in inputs and mechanism.are_independent(before, [*inputs, joint]):
                inputs.append(joint)
        start = mechanism.closed(before, inputs)
        if start is None:  # as where the file draws a loop open
            start = mechanism.closed(before, held=())
        if start is not None:
            pose = mechanism.moved(start, inputs, qpos[model.jnt_qposadr[inputs]])
            entries = np.isin(qpos_joints(model), linkage.joints)
            qpos[entries] = pose[entries]


class Followers:
    """The joints of some limbs' linkages that follow their `inputs`, for a search over poses.

    Such a search tries thousands, so `follow` is only linear, about the pose that was last closed.
    """

    def __init__(
        self, model: mujoco.MjModel, linkages: Sequence[LimbLinkage], qpos: np.ndarray
    ) -> None:
        self._model = model
        self._mechanisms = mechanisms(model, [linked.linkage for linked in linkages])
        self._inputs = [linked.inputs for linked in linkages]
        inputs = [joint for linked in linkages for joint in linked.inputs]
        joints = [joint for linked in linkages for joint in linked.linkage.joints]
        self._input_addresses = model.jnt_qposadr[inputs]
        self._entries = np.flatnonzero(np.isin(qpos_joints(model), joints))
        self._closed = qpos.copy()
        self._rates = np.zeros((len(self._entries), len(inputs)))
        self.close(qpos.copy())

    def follow(self, qpos: np.ndarray) -> None:
        """Put the followers in `qpos` about where its inputs take them."""
        if self._mechanisms:
            change = (qpos - self._closed)[self._input_addresses]
            qpos[self._entries] = self._closed[self._entries] + self._rates @ change

    def close(self, qpos: np.ndarray) -> None:
        """Put them exactly there. An input that cannot get as far as `qpos` has it is put back."""
        model = self._model
        rates = []
        for mechanism, inputs in zip(self._mechanisms, self._inputs, strict=True):
            self._closed = mechanism.moved(self._closed, inputs, qpos[model.jnt_qposadr[inputs]])
            tangent = mechanism.tangent(self._closed, inputs)
            rates += [position_rates(model, self._closed, column) for column in tangent.T]
        if rates:
            self._rates = np.transpose(rates)[self._entries]
            qpos[self._entries] = self._closed[self._entries]
