"""`MotorMeter`: the motors' power and peak torque, read at every physics step."""

import numpy as np

from gnnpolicy.tasks.state import State


class MotorMeter:
    """Holds what the motors did in the last control step.

    A servo's torque jumps when its target does, and has decayed by the end of the control step. A
    single reading there misses the peak and much of the power.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        state.bind(["qfrc_actuator"])
        self.power = np.zeros(state.sims)
        """The mean mechanical power, in W, `[sims]`. Braking counts as driving does."""
        self.peak_torque = np.zeros_like(state.qvel)
        """The largest size of each joint's torque, in N m, `[sims, nv]`."""
        self._readings = 0

    def restart(self) -> None:
        """Begin a control step."""
        self.power = np.zeros_like(self.power)
        self.peak_torque = np.zeros_like(self.peak_torque)
        self._readings = 0

    @np.errstate(invalid="ignore", over="ignore")  # a simulation may have diverged
    def read(self) -> None:
        """Take in the physics step that has just been made.

        MuJoCo moves a joint at its new speed, so that speed times the torque gives the step's work.
        """
        torque = np.abs(self._state.torque)
        power = (torque * np.abs(self._state.qvel)).sum(axis=1)
        self._readings += 1
        self.power += (power - self.power) / self._readings
        self.peak_torque = np.maximum(self.peak_torque, torque)
