"""`ImuMount`: from the readings of a robot's own IMU to those of its root link.

With R(a, θ) a turn about the axis that a joint has in the root's frame at `qpos0`, the IMU's
attitude is root * R(a1, θ1) * ... * R(an, θn) * mount. The factors are undone from the right.
"""

from typing import Any, NamedTuple

import mujoco
import numpy as np
from torch import Tensor

from gnnpolicy.deploy.kinematics import Kinematics, constant
from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.imu import ROOT, find_imu, root_imu
from gnnpolicy.robots.robot import label
from gnnpolicy.robots.scene import floor

_ROOT_INPUTS = ("root_quat", "root_gyro")
_IMU_INPUTS = ("imu_quat", "imu_gyro")


class _Hinge(NamedTuple):
    position_place: int
    speed_place: int
    reference: float
    axis: Tensor
    times_axis: Tensor
    """`[4, 4]`: multiplies a quaternion from the right by the axis."""
    cross_axis: Tensor
    """`[3, 3]`: gives the cross product of the axis with a vector."""


class ImuMount:
    """Unless the IMU has the root link's axes, its inputs have names of their own.

    So a program that gives the root's readings fails at once, and does not drive the robot wrongly.
    """

    def __init__(self, body: Body, wanted: str, kinematics: Kinematics) -> None:
        """Take the run's `body.imu`. If that is `auto`, the body's own setting counts."""
        model = body.model
        self._body = body
        setting = body.config.imu if wanted == "auto" else wanted
        self._imu = find_imu(model, body.robot, setting if body.robot.mobile else ROOT)
        self._is_turned = not self._imu.reads_as(root_imu(model, body.robot))
        mount = self._imu.mount
        self._unmount = constant(_right_product(mount * [1, -1, -1, -1]))
        self._mount_axes = constant(_matrix(mount))
        self._hinges = [self._hinge(joint, kinematics) for joint in self._imu.joints]

    def _hinge(self, joint: int, kinematics: Kinematics) -> _Hinge:
        body = self._body
        model = body.model
        address = model.jnt_qposadr[joint]
        if joint not in body.hinges or address not in kinematics.qpos:
            raise Error(
                f"The IMU '{self._imu.name}' lies beyond '{label(model, 'joint', joint)}', which "
                f"is no hinge with an encoder. Name another with --body.imu, or give it {ROOT}."
            )
        reference = floor.posed(model, model.qpos0)
        axis = reference.xaxis[joint] @ reference.xmat[body.robot.root_body].reshape(3, 3)
        return _Hinge(
            position_place=kinematics.qpos.index(address),
            speed_place=kinematics.qvel.index(model.jnt_dofadr[joint]),
            reference=float(model.qpos0[address]),
            axis=constant(axis),
            times_axis=constant(_right_product(np.array([0, *axis]))),
            cross_axis=constant(np.cross(axis, np.eye(3)).T),
        )

    def as_measured(self, home: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the inputs at home, with the IMU's in the places of the root's."""
        if not self._is_turned:
            return home
        attitude = _right_product(self._imu.quat) @ self._body.home.data.xquat[self._imu.link]
        names = dict(zip(_ROOT_INPUTS, _IMU_INPUTS, strict=True))
        renamed = {names.get(name, name): values for name, values in home.items()}
        return renamed | {"imu_quat": attitude}

    def at_root(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the inputs, with the root's quaternion and gyro among them."""
        if not self._is_turned:
            return inputs
        quaternion = self._unmount @ inputs["imu_quat"]
        gyro = self._mount_axes @ inputs["imu_gyro"]
        for hinge in reversed(self._hinges):
            angle = inputs["joint_pos"][hinge.position_place] - hinge.reference
            cos = (angle / 2).cos()
            sin = (angle / 2).sin()
            quaternion = cos * quaternion - sin * (hinge.times_axis @ quaternion)
            gyro = gyro - hinge.axis * inputs["joint_vel"][hinge.speed_place]
            # Rodrigues' formula, in half angles.
            across = 2 * sin * (hinge.cross_axis @ gyro)
            gyro = gyro + cos * across + sin * (hinge.cross_axis @ across)
        return inputs | {"root_quat": quaternion, "root_gyro": gyro}

    def describe(self) -> dict[str, Any]:
        """Return the metadata, with which the IMU can be simulated."""
        if not self._body.robot.mobile:
            return {}
        imu = self._imu
        return {
            "imu": {
                "name": imu.name,
                "inputs": _IMU_INPUTS if self._is_turned else _ROOT_INPUTS,
                "body": imu.link,
                "link": label(self._body.model, "body", imu.link),
                "quat": imu.quat.tolist(),
            }
        }


def _right_product(quaternion: np.ndarray) -> np.ndarray:
    """Return the matrix M for which M q is the product q * quaternion."""
    columns = np.zeros((4, 4))
    for column, unit in zip(columns, np.eye(4), strict=True):
        mujoco.mju_mulQuat(column, unit, quaternion)
    return columns.T


def _matrix(quaternion: np.ndarray) -> np.ndarray:
    entries = np.zeros(9)
    mujoco.mju_quat2Mat(entries, quaternion)
    return entries.reshape(3, 3)
