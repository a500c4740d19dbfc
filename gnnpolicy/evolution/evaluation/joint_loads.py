"""`LoadRecorder`: what each motor does in a paired episode, from every physics step."""

from typing import TypedDict

import numpy as np
import torch

from gnnpolicy.envs.motor_loads import motor_loads
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.robot import label
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

SPEED_STEP = 1.0
"""The width of a bin of an envelope, in rad/s."""
_SPEED_BINS = 100
_AT_THE_LIMIT = 0.98  # of the torque that a motor has at its present speed
_OUT_OF_SPEED = 0.5  # of the peak torque: a motor at its limit that gives less lacks speed


class JointLoad(TypedDict):
    """Means are over the steps that count, in which a fallen robot has zeros."""

    peak_torque: float
    square_torque: float
    """The mean, in N² m²."""
    out_of_torque: float
    """The share of the time in which the motor gave all that it has, and was slow."""
    out_of_speed: float
    """The same while it was so fast that it had under half of its torque."""
    envelope: list[float]
    """The highest torque in each bin of speed, or nothing if that was not asked for."""


class LoadRecorder:
    """Its arrays are `[num_envs, nv]`. The environment must record its physics steps."""

    def __init__(self, state: RobotState, with_envelopes: bool) -> None:
        self._state = state
        shape = state.data("qvel").shape
        self._peak = torch.zeros(shape, dtype=state.dtype)
        self._sums = torch.zeros(3, *shape, dtype=state.dtype)
        """Of the square torque, and of the two shares of `JointLoad`."""
        self._envelopes = self._peak.new_zeros(len(self._peak), _SPEED_BINS, shape[1])
        self._with_envelopes = with_envelopes

    def record(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Take the last step of the environments where it `counts`.

        Returns:
            The mechanical power with braking, and that of driving alone, each `[num_envs]` in W.
        """
        state = self._state
        loads = motor_loads(state)
        torque = state.substep_torque
        speed = state.data("substep_qvel")
        substeps = state.constant("substeps")
        driving_power = (torque * speed).clamp(min=0).sum(dim=(1, 2)) / substeps
        if counts.any():
            mask = torch.from_numpy(counts)[:, None]
            limit = state.stacked(_torque_limits)[:, None]
            # What an actuator is asked for includes the torque that its motor loses with speed.
            at_limit = state.data("substep_qfrc_actuator").abs() > _AT_THE_LIMIT * limit
            is_fast = torque.abs() < _OUT_OF_SPEED * limit
            shares = torch.stack([at_limit & ~is_fast, at_limit & is_fast]).sum(dim=2)
            sums = torch.cat([loads.mean_square_torque[None], shares / substeps[:, None]])
            self._sums += sums.where(mask, 0.0)
            self._peak = self._peak.maximum(loads.peak_torque.where(mask, 0.0))
            if self._with_envelopes:
                bins = (speed.abs().nan_to_num() / SPEED_STEP).clamp(max=_SPEED_BINS - 1).long()
                self._envelopes.scatter_reduce_(
                    1, bins, torque.abs().where(mask[:, None], 0.0), "amax"
                )
        return loads.power.numpy(), driving_power.numpy()

    def loads(self, env_id: int, body: Body, steps: int) -> dict[str, JointLoad]:
        """Return the load of each driven joint, by its name. `steps` is the number that count."""
        model = body.model
        means = (self._sums[:, env_id] / steps).T.tolist()
        peaks = self._peak[env_id].tolist()
        envelopes = self._envelopes[env_id].numpy().T
        loads = {}
        for joint in (body.nodes[action.node].joint for action in body.actions):
            if joint >= 0:
                dof = model.jnt_dofadr[joint]
                square_torque, out_of_torque, out_of_speed = means[dof]
                loads[label(model, "joint", joint)] = JointLoad(
                    peak_torque=peaks[dof],
                    square_torque=square_torque,
                    out_of_torque=out_of_torque,
                    out_of_speed=out_of_speed,
                    envelope=np.trim_zeros(envelopes[dof], "b").tolist(),
                )
        return loads


def _torque_limits(task: TensorTask) -> np.ndarray:
    """Each degree of freedom's, `[nv]`. It is infinite where there is no motor."""
    torque = joint_servos(task.body).torque
    return np.where(torque > 0, torque, np.inf)[task.body.model.dof_jntid]
