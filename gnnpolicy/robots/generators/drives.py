"""Random motors and servos for a robot's joints, in the units of `anatomy`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gnnpolicy.robots.generators.anatomy import Role, log_uniform


class Gearing(NamedTuple):
    """A kind of motor."""

    chance: float
    speeds: tuple[float, float]
    """The range of its top speed."""
    armatures: tuple[float, float]
    """The range of its rotor's inertia, as the joint feels it."""


GEARINGS = {
    "direct": Gearing(chance=0.42, speeds=(6, 80), armatures=(0.003, 0.012)),
    "geared": Gearing(chance=0.31, speeds=(2, 8), armatures=(0.004, 0.05)),
    "hobby": Gearing(chance=0.27, speeds=(0.6, 2.5), armatures=(0.015, 0.35)),
}
RESERVE = 3.0
"""A motor's least torque over its standing load: half the legs must carry it all, and push."""
_TOY_ARMATURE = 0.12  # above which a rotor is a toy's, and can outweigh the whole robot
_USUAL_GAINS_CHANCE = 0.6
_SOFT_GAINS_CHANCE = 0.3  # of the gains that people run on hardware, in place of any others
_SOFT_ANKLES_CHANCE = 0.4
_MIN_ANKLE_KP = 0.15
_FRICTION_CHANCE = 0.3  # low, since each joint with dry friction costs the solver a constraint
_SWING_FREQUENCY = 4  # the least natural frequency of a servo with its rotor


@dataclass(frozen=True)
class Drive:
    """A joint's motor and servo."""

    torque: float
    kp: float
    kd: float
    armature: float
    damping: float
    friction: float
    top_speed: float = 0.0
    """That a wheel's servo can be asked for."""

    def dead(self) -> "Drive":
        """Return it without power, so that its joint hangs limp."""
        return replace(
            self,
            torque=1e-4 * self.torque,
            damping=min(self.damping, 0.02),
            friction=min(self.friction, 0.002),
        )


class Drives:
    """One robot's family of motors. `timestep` is that of its physics.

    The usual gains are those that `actuators.gains` advises. They are repeated here, since a seed
    must give the same robot even when that advice changes.
    """

    wheel: Drive
    """Once `fit_wheels` has drawn it."""

    def __init__(self, rng: np.random.Generator, legs: int, timestep: float) -> None:
        self.timestep = timestep
        biped = legs == 2
        gearings = list(GEARINGS.values())
        gearing = gearings[rng.choice(len(gearings), p=[kind.chance for kind in gearings])]
        self.top_speed = log_uniform(rng, *gearing.speeds)
        self.armature = log_uniform(rng, *gearing.armatures)

        hip_torque = log_uniform(rng, 0.22, 1.2) if biped else log_uniform(rng, 0.3, 1.8) * 4 / legs
        if biped:  # it must swing a leg forward before it falls, however heavy its rotors are
            hip_torque = max(hip_torque, 2 * self.armature)
        elif self.armature > _TOY_ARMATURE:
            self.armature *= (self.armature / _TOY_ARMATURE) ** 2
            hip_torque = max(hip_torque, 0.8 * self.armature)
        self.torques: dict[Role, float] = {
            "hip": hip_torque,
            "knee": hip_torque * max(1, rng.uniform(0.5, 1.7)),
            "ankle": max(0.09, hip_torque * log_uniform(rng, 0.17, 1.1)),
            "arm": log_uniform(rng, 0.06, 0.3),
        }

        self.usual_kp = 1.2 if biped else 1.3 * 4 / legs
        usual_lag = 0.1 if biped else 0.14  # kd / kp
        if rng.random() < _USUAL_GAINS_CHANCE:
            self.kp_factor = log_uniform(rng, 0.75, 1.4)
            self.lag = usual_lag * log_uniform(rng, 0.7, 1.4)
        else:
            self.kp_factor = log_uniform(rng, 0.6, 4)
            self.lag = usual_lag * log_uniform(rng, 0.6, 2.2)
        has_friction = rng.random() < _FRICTION_CHANCE
        self.friction_share = log_uniform(rng, 0.003, 0.04) if has_friction else 0.0
        has_soft_ankles = rng.random() < _SOFT_ANKLES_CHANCE
        self.ankle_factor = log_uniform(rng, 0.3, 1) if has_soft_ankles else 1.0
        if rng.random() < _SOFT_GAINS_CHANCE:
            self.kp_factor = log_uniform(rng, 0.33, 0.8)
            self.lag = rng.uniform(0.07, 0.2)

    def make_hobby(self, rng: np.random.Generator) -> None:
        """Make the servos those of a kit: slow, stiff, and late to follow their targets."""
        self.top_speed = log_uniform(rng, 0.6, 1.6)
        self.armature = log_uniform(rng, 0.01, 0.3)
        torque = max(log_uniform(rng, 0.45, 1.8), 2 * self.armature)
        self.torques |= {"hip": torque, "knee": torque, "ankle": torque}  # one servo for all
        self.kp_factor = log_uniform(rng, 1, 5)
        self.lag = rng.uniform(0.15, 0.5)
        self.ankle_factor = 1.0

    def weaken(self, rng: np.random.Generator) -> None:
        """Give a biped ankles that can hardly stop it from pitching over, and modest hips."""
        self.armature = log_uniform(rng, 0.005, 0.06)
        torque = log_uniform(rng, 0.22, 0.6)
        self.torques |= {"hip": torque, "knee": torque, "ankle": log_uniform(rng, 0.08, 0.27)}
        self.lag = rng.uniform(0.1, 0.28)

    def fit_wheels(self, rng: np.random.Generator, radius: float, load: float) -> None:
        """Draw the velocity servo of a wheel that carries the share `load` of the robot."""
        kd = load * radius**2 / log_uniform(rng, 0.2, 1.0)  # the time that it takes to speed up
        torque = load * radius * log_uniform(rng, 0.8, 6)
        damping = kd * log_uniform(rng, 0.003, 0.25)
        top_speed = rng.uniform(1.3, 4) / radius
        armature = 0.5 * kd * self.timestep
        friction = self.friction_share * torque / 2
        self.wheel = Drive(torque, 0.0, kd, armature, damping, friction, top_speed)

    def size(self, role: Role, load: float) -> Drive:
        """Return the drive of a joint that needs the torque `load` to stand."""
        if role == "wheel":
            return self.wheel
        torque = max(self.torques[role], RESERVE * abs(load))
        armature = self.armature * min(1, torque / self.torques["hip"])
        usual_kp = 0.4 * self.usual_kp if role == "arm" else self.usual_kp
        kp = self.kp_factor * max(usual_kp, armature * _SWING_FREQUENCY**2)
        # A motor's back EMF takes all its torque at top speed. Its servo must still outpull it.
        damping = min(torque / self.top_speed, 0.4 * kp)
        # A damping ratio of at least 0.5, or a heavy rotor would ring.
        total_damping = max(self.lag * kp, (kp * armature) ** 0.5)
        kd = max(total_damping - damping, 0.1 * self.lag * kp)
        # At its torque limit a servo is integrated explicitly, and a lighter rotor would chatter.
        armature = max(armature, 0.5 * kd * self.timestep)
        if role == "ankle":
            factor = max(self.ankle_factor, min(1, _MIN_ANKLE_KP / kp))
            kp *= factor
            kd *= factor
        return Drive(torque, kp, kd, armature, damping, friction=self.friction_share * torque)
