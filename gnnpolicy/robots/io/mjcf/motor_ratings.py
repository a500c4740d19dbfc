"""Add to a parsed MJCF what its text says and MuJoCo does not keep."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
from mujoco import mjtCtrlInput

from gnnpolicy.errors import listed
from gnnpolicy.robots.io.xml_scan import Element


class Nominal(NamedTuple):
    """A DC motor's data sheet, in V, N m and rad/s. What is not given is 0."""

    voltage: float = 0.0
    stall_torque: float = 0.0
    speed: float = 0.0

    def fits(self, resistance: float, constant: float) -> bool:
        """Whether MuJoCo derives this resistance R and motor constant K from it.

        At the voltage V, the speed without load is V / K, and the stall torque V K / R.
        """
        speed = self.voltage / constant
        stall_torque = self.voltage * constant / resistance
        speed_fits = not self.speed or math.isclose(self.speed, speed)
        torque_fits = not self.stall_torque or math.isclose(self.stall_torque, stall_torque)
        return speed_fits and torque_fits


def read_nominals(dc_motors: Sequence[Element]) -> list[Nominal]:
    """Return the data sheets of `<dcmotor>` elements that MuJoCo has accepted."""
    sheets = (Nominal(*map(float, motor["nominal"].split())) for motor in dc_motors)
    return [sheet for sheet in dict.fromkeys(sheets) if sheet.voltage > 0]


def rate_dc_motors(spec: mujoco.MjSpec, nominals: Sequence[Nominal], notes: list[str]) -> None:
    """Give each DC motor without a `ctrlrange` its nominal voltage, or torque, as one."""
    if not nominals:
        return
    rated = []
    for motor in spec.actuators:
        low, high = motor.ctrlrange
        if motor.gaintype != mujoco.mjtGain.mjGAIN_DCMOTOR or low < high:
            continue
        # Defaults and <attach> leave no trace of which element a motor came from.
        resistance, constant = motor.gainprm[:2]
        sheet = next((sheet for sheet in nominals if sheet.fits(resistance, constant)), None)
        if sheet and motor.ctrlspec in (0, mjtCtrlInput.mjINPUT_VOLTAGE.value):
            motor.ctrlrange = [-sheet.voltage, sheet.voltage]
            rated.append(f"'{motor.name or motor.target}' {sheet.voltage:.3g} V")
        elif sheet and motor.ctrlspec == mjtCtrlInput.mjINPUT_FF.value:
            torque = sheet.voltage * constant / resistance
            motor.ctrlrange = [-torque, torque]
            rated.append(f"'{motor.name or motor.target}' {torque:.3g} N m")
    if rated:
        notes.append(f"DC motors without a ctrlrange get their nominal one: {listed(rated)}.")
