"""A bill of motors: what drives each joint of a robot."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.motor_types import MotorLaws, MotorType
from gnnpolicy.robots.design.motors import read_motors
from gnnpolicy.robots.robot import label
from gnnpolicy.spreadsheet import as_csv

_TITLES = {
    "count": "count",
    "name": "name",
    "mass": "mass (kg)",
    "peak_torque": "peak torque (N m)",
    "rated_torque": "rated torque (N m)",
    "top_speed": "top speed (rad/s)",
    "motor_constant": "motor constant (N m/sqrt(W))",
    "price": "price",
    "gear": "further gear ratio",
    "joints": "joints",
}


class FittedMotor(NamedTuple):
    """A motor, and the further reduction between it and its joint."""

    motor: MotorType
    gear: float = 1.0

    @property
    def at_joint(self) -> MotorType:
        return self.motor.geared(self.gear)


Bill = Mapping[str, FittedMotor]
"""By the joints' names."""


def usual_bill(body: Body) -> Bill:
    """Return what the laws give for each hinge that has a highest torque."""
    return {
        label(body.model, "joint", joint): FittedMotor(motor.motor_type(MotorLaws()))
        for joint, motor in read_motors(body, body.hinges.tolist()).items()
    }


def bill_rows(bill: Bill) -> list[dict[str, Any]]:
    """Return a row for each motor and gear that is used, with its `joints` and its figures."""
    joints_of = defaultdict(list)
    for joint, fitted in bill.items():
        joints_of[fitted].append(joint)
    return [
        {"count": len(joints), **vars(fitted.motor), "gear": fitted.gear, "joints": joints}
        for fitted, joints in joints_of.items()
    ]


def bill_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Return `bill_rows` for a spreadsheet."""
    cells = [[row[key] for key in _TITLES] for row in rows]
    for row_cells in cells:
        row_cells[-1] = " ".join(row_cells[-1])
    return as_csv([list(_TITLES.values()), *cells])
