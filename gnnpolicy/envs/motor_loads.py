"""What the motors did in a control step, from every one of its physics steps.

A servo's torque jumps when its target does, and has decayed by the end of the control step. A
single reading there misses the peak and much of the power.
"""

from typing import NamedTuple

from torch import Tensor

from gnnpolicy.tasks.state import RobotState


class MotorLoads(NamedTuple):
    power: Tensor
    """The mean mechanical power, in W, `[num_envs]`. Braking counts as driving does."""
    peak_torque: Tensor
    """The largest size of each joint's torque, in N m, `[num_envs, nv]`."""
    mean_square_torque: Tensor
    peak_speed: Tensor


def motor_loads(state: RobotState) -> MotorLoads:
    """Return the loads in the last step of an environment that `records_substeps`.

    MuJoCo moves a joint at its new speed, so that speed times the torque gives a step's work.
    """
    torque = state.substep_torque.abs()
    speed = state.data("substep_qvel").abs()
    substeps = state.constant("substeps")
    return MotorLoads(
        power=(torque * speed).sum(dim=(1, 2)) / substeps,
        peak_torque=torque.amax(dim=1),
        mean_square_torque=torque.square().sum(dim=1) / substeps[:, None],
        peak_speed=speed.amax(dim=1),
    )
