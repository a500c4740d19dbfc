"""How a motor's size and its gearing change a joint.

Motors of one family are scaled copies of one another. With their width w, torque grows as w^4,
mass as w^3 and the rotor's inertia as w^5. Their top speed stays.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

from mujoco import mjtJoint

from gnnpolicy.robots.back_emf import recorded
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.joint_servos import joint_servos

MASS_EXPONENT, ROTOR_EXPONENT = 3 / 4, 5 / 4
FASTEST = 99.0
"""In rad/s. A higher limit in a robot file stands for none."""


@dataclass(frozen=True)
class Motor:
    """A joint's motor: as the original has it, and the factors by which it changes."""

    rated_torque: float
    """In N m at the joint."""
    rated_speed: float
    """In rad/s at the joint, or 0 if it has no limit."""
    size: float = 1.0
    gear: float = 1.0

    @property
    def strength(self) -> float:
        """The factor on the joint's torque, and on its dry friction."""
        return self.size * self.gear

    @property
    def torque(self) -> float:
        return self.rated_torque * self.strength

    @property
    def speed(self) -> float:
        return self.rated_speed / self.gear

    @property
    def damping(self) -> float:
        """The factor on the joint's damping, which takes up the torque at the top speed."""
        return self.size * self.gear**2

    @property
    def rotor(self) -> float:
        """The factor on the rotor's inertia, as the joint feels it."""
        return float(self.size**ROTOR_EXPONENT * self.gear**2)


def motor_mass(torque: float, unit_mass: float) -> float:
    """Return the mass in kg of a motor of this torque, if one of 1 N m weighs `unit_mass`."""
    return float(unit_mass * torque**MASS_EXPONENT)


def read_motors(body: Body, joints: Iterable[int]) -> dict[int, Motor]:
    """Return the motors of those joints that are hinges with a highest torque.

    Without a stated top speed, that is where the joint's damping takes up all the torque.
    """
    model, torques, motors = body.model, joint_servos(body).torque, {}
    for joint in joints:
        torque, damping = float(torques[joint]), float(model.dof_damping[model.jnt_dofadr[joint]])
        if model.jnt_type[joint] != mjtJoint.mjJNT_HINGE or not 0 < torque < inf:
            continue
        if record := recorded(model, joint):
            motors[joint] = Motor(torque, record[1])
        else:
            motors[joint] = Motor(torque, torque / damping if torque <= FASTEST * damping else 0.0)
    return motors
