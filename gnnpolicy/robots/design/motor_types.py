"""`MotorType`: an actuator as a datasheet gives it, and the laws for one that has no datasheet.

The laws are power laws of the peak torque, fitted to the six motors of `assets/motors`. They are
within 9% of those motors' masses, 15% of their motor constants and 8% of their prices.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import geometric_mean

UNIT_MASS = 0.058
"""In kg, of a motor of 1 N m."""
UNIT_PRICE = 290.0
"""In yuan."""
MASS_EXPONENT = 0.66
_PRICE_EXPONENT = 0.3
_UNIT_MOTOR_CONSTANT = 0.15
_MOTOR_CONSTANT_EXPONENT = 0.72
_RATED_SHARE = 1 / 3  # of the peak torque


@dataclass(frozen=True)
class MotorType:
    """A motor with its gearbox. Every figure is at its output, in SI units."""

    name: str
    """Empty for one that is made up by the laws."""
    mass: float
    peak_torque: float
    rated_torque: float
    """What it can give for ever, as a root mean square."""
    top_speed: float
    """0 if it is not known."""
    motor_constant: float
    """Km, in N m / sqrt(W). A torque makes (torque / Km)^2 watts of heat."""
    rotor_inertia: float | None
    price: float

    def __float__(self) -> float:
        """Among a design's values, it counts as its peak torque."""
        return self.peak_torque

    def geared(self, ratio: float) -> "MotorType":
        """Return it as a joint feels it through a further reduction, such as a belt."""
        return replace(
            self,
            peak_torque=self.peak_torque * ratio,
            rated_torque=self.rated_torque * ratio,
            top_speed=self.top_speed / ratio,
            motor_constant=self.motor_constant * ratio,
            rotor_inertia=self.rotor_inertia and self.rotor_inertia * ratio**2,
        )


@dataclass(frozen=True)
class MotorLaws:
    """The coefficients that a user's settings and catalogue can change."""

    unit_mass: float = UNIT_MASS
    unit_price: float = UNIT_PRICE

    def motor(self, peak_torque: float, top_speed: float = 0.0) -> MotorType:
        """Return a usual motor of this size."""
        return MotorType(
            name="",
            mass=self.unit_mass * peak_torque**MASS_EXPONENT,
            peak_torque=peak_torque,
            rated_torque=_RATED_SHARE * peak_torque,
            top_speed=top_speed,
            motor_constant=_UNIT_MOTOR_CONSTANT * peak_torque**_MOTOR_CONSTANT_EXPONENT,
            rotor_inertia=None,
            price=self.unit_price * peak_torque**_PRICE_EXPONENT,
        )


def unit_price_of(catalogue: Sequence[MotorType]) -> float:
    """Return the price law's coefficient in a catalogue's own currency."""
    prices = [motor.price / motor.peak_torque**_PRICE_EXPONENT for motor in catalogue]
    return geometric_mean(prices) if prices else UNIT_PRICE
