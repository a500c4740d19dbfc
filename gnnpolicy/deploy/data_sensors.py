"""`DataSensors`: the state in a caller's `MjData`, as a sample for the guards."""

import mujoco
import numpy as np
import torch
from torch import Tensor

from gnnpolicy.robots.body import Body

STATE_FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat")


class DataSensors:
    """Reads no derived field, and repairs nothing: MuJoCo would make a zero quaternion level."""

    def __init__(self, body: Body) -> None:
        model = body.model
        self._body = body
        self._posed = mujoco.MjData(model)
        self.joints = [node.joint for node in body.nodes if node.joint >= 0 and node.type != "free"]
        """The ids of those in `joint_pos`."""
        self._qpos = _addresses(model.jnt_qposadr, model.nq, self.joints)
        self._qvel = _addresses(model.jnt_dofadr, model.nv, self.joints)
        roots = list(body.robot.root_joints)
        turning = [joint for joint in roots if model.jnt_type[joint] != mujoco.mjtJoint.mjJNT_SLIDE]
        self._root_qpos = _addresses(model.jnt_qposadr, model.nq, turning)[-4:]
        self._root_qvel = _addresses(model.jnt_dofadr, model.nv, turning)[-3:]
        self._other_qpos = np.setdiff1d(range(model.nq), [*self._qpos, *self._root_qpos])
        self._other_qvel = np.setdiff1d(range(model.nv), [*self._qvel, *self._root_qvel])

    def sample(self, data: mujoco.MjData) -> dict[str, Tensor]:
        """Return the inputs of an export by their names, and the rest of the state as one."""
        others = [getattr(data, name).ravel() for name in STATE_FIELDS[2:]]
        sample = {
            "joint_pos": data.qpos[self._qpos],
            "joint_vel": data.qvel[self._qvel],
            "rest": np.hstack([data.qpos[self._other_qpos], data.qvel[self._other_qvel], *others]),
        }
        if self._body.robot.mobile:
            sample["root_quat"] = self._root_quaternion(data)
            sample["root_gyro"] = np.append(data.qvel[self._root_qvel], np.zeros(3))[:3]
        return {name: torch.from_numpy(values) for name, values in sample.items() if values.size}

    def _root_quaternion(self, data: mujoco.MjData) -> np.ndarray:
        """Return the root link's, with the length that its joint's has."""
        attitude = data.qpos[self._root_qpos]
        self._posed.qpos[self._root_qpos] = attitude
        mujoco.mj_kinematics(self._body.model, self._posed)
        with np.errstate(all="ignore"):
            length = np.linalg.norm(attitude) if len(attitude) == 4 else 1.0
            return self._posed.xquat[self._body.robot.root_body] * length


def _addresses(starts: np.ndarray, size: int, joints: list[int]) -> np.ndarray:
    """Return the places of some joints' coordinates, in a vector where each has its start."""
    ends = np.append(starts[1:], size)
    return np.array([place for joint in joints for place in range(starts[joint], ends[joint])], int)
