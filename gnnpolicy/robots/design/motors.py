"""How a motor's size, or a catalogue's motor, and the gearing change a joint.

Within one family, the rotor's inertia grows as the torque to the power 5/4, and the top speed
stays. `motor_types.py` has the other laws.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import mujoco
import numpy as np
from mujoco import mjtJoint, mjtTrn
from scipy.optimize import brentq

from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.actuators.rotors import at_joints, joint_damping
from gnnpolicy.robots.actuators.speed_limit import recorded
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.design.motor_types import MotorLaws, MotorType

ROTOR_EXPONENT = 5 / 4
_POWERS = np.array([1, 2, 3])  # of the speed, in the three terms of MuJoCo's damping
FASTEST = 99.0
"""In rad/s. A higher limit in a robot file stands for none."""


@dataclass(frozen=True)
class Motor:
    """A joint's motor: as the original has it, and the factors by which it changes."""

    file_torque: float
    """In N m at the joint."""
    file_speed: float
    """In rad/s at the joint, or 0 if it has no limit."""
    speed_is_damping: bool = False
    """Whether only the joint's damping gives it that limit."""
    size: float = 1.0
    gear: float = 1.0
    bought: MotorType | None = None
    """The catalogue's motor that takes the original's place."""

    @property
    def strength(self) -> float:
        """The factor on the joint's torque, and on its dry friction."""
        return self.size * self.gear

    @property
    def torque(self) -> float:
        return self.file_torque * self.strength

    @property
    def speed(self) -> float:
        return (self.bought.top_speed if self.bought else self.file_speed) / self.gear

    @property
    def quickness(self) -> float:
        """The factor on the joint's top speed."""
        return self.speed / self.file_speed if self.file_speed else 1.0

    @property
    def damping(self) -> np.ndarray:
        """The factors on the joint's linear, quadratic and cubic damping, `[3]`.

        The motor turns `gear` times as fast, and its drag reaches the joint `strength` times as
        strong. Damping that takes up all the torque at the top speed still does so.
        """
        slowness = 1 / self.quickness if self.speed_is_damping else self.gear
        return self.strength * slowness**_POWERS

    @property
    def rotor(self) -> float:
        """The factor on the rotor's inertia, as the joint feels it."""
        return float(self.size**ROTOR_EXPONENT * self.gear**2)

    def motor_type(self, laws: MotorLaws) -> MotorType:
        """Return the motor itself, before `gear`."""
        return self.bought or laws.motor(self.file_torque * self.size, self.file_speed)


def read_motors(body: Body, joints: Iterable[int]) -> dict[int, Motor]:
    """Return the motors of those joints that are hinges with a highest torque.

    Without a stated top speed, that is where the joint's damping takes up all the torque.
    """
    model = body.model
    torques = joint_servos(body).torque
    motors = {}
    for joint in joints:
        torque = float(torques[joint])
        if model.jnt_type[joint] != mjtJoint.mjJNT_HINGE or not 0 < torque < inf:
            continue
        if record := recorded(model, joint):
            _, top_speed = record
            motors[joint] = Motor(torque, top_speed)
        else:
            top_speed = _top_speed(torque, _damping(model, joint))
            motors[joint] = Motor(torque, top_speed, speed_is_damping=bool(top_speed))
    return motors


def actuators_on(model: mujoco.MjModel, joint: int) -> list[int]:
    """Return the actuators that act straight on a joint, which feels their damping and rotors."""
    kinds = [mjtTrn.mjTRN_JOINT.value, mjtTrn.mjTRN_JOINTINPARENT.value]
    on_joint = np.isin(model.actuator_trntype, kinds) & (model.actuator_trnid[:, 0] == joint)
    return [int(actuator) for actuator in np.flatnonzero(on_joint)]


def _damping(model: mujoco.MjModel, joint: int) -> np.ndarray:
    """Return a joint's linear, quadratic and cubic damping, `[3]`, with its actuators'."""
    on_actuators = [at_joints(model, column)[joint] for column in model.actuator_dampingpoly.T]
    higher_terms = model.dof_dampingpoly[model.jnt_dofadr[joint]] + on_actuators
    return np.append(joint_damping(model)[joint], higher_terms)


def _top_speed(torque: float, damping: np.ndarray) -> float:
    """Return the speed in rad/s at which damping takes up a torque, or 0 if beyond `FASTEST`."""

    def spare_torque(speed: float) -> float:
        return float(torque - damping @ speed**_POWERS)

    return float(brentq(spare_torque, 0, FASTEST)) if spare_torque(FASTEST) <= 0 else 0.0
