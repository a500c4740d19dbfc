"""`PdLoop`: servos in software, for a caller's model that has only torque motors."""

import mujoco
import numpy as np

from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body


class PdLoop:
    """Turns the joint targets on the motors' channels into torques, within each motor's limit."""

    def __init__(self, body: Body) -> None:
        model = body.model
        servos = joint_servos(body)
        joints = np.flatnonzero(servos.motor)
        self.channels = body.scaling.ctrl[servos.action[joints]]
        self._qpos = model.jnt_qposadr[joints]
        self._qvel = model.jnt_dofadr[joints]
        self._takes_speed = servos.takes_speed[joints]
        self._limit = servos.torque[joints]
        self._per_torque = servos.slope[joints]

    @np.errstate(all="ignore")
    def __call__(
        self, targets: np.ndarray, kp: np.ndarray, kd: np.ndarray, data: mujoco.MjData
    ) -> np.ndarray:
        """Return all controls. Arrays are `[nu]`, and the other channels' targets pass through."""
        error = targets[self.channels] - data.qpos[self._qpos]
        speed_error = self._takes_speed * targets[self.channels] - data.qvel[self._qvel]
        torque = kp[self.channels] * error + kd[self.channels] * speed_error
        torque[~np.isfinite(torque)] = 0.0
        ctrl = targets.copy()
        ctrl[self.channels] = self._per_torque * torque.clip(-self._limit, self._limit)
        return ctrl
