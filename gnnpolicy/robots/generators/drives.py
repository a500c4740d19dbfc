"""Random motors and servos for a robot's joints, in the units of `anatomy`."""

from dataclasses import dataclass, replace

import numpy as np

from gnnpolicy.robots.generators.anatomy import Role, log_uniform

# Each kind's range of top speeds, and of rotor inertias as the joint feels them.
GEARINGS = {
    "direct": ((6, 80), (0.003, 0.012)),
    "geared": ((2, 8), (0.004, 0.05)),
    "hobby": ((0.6, 2.5), (0.015, 0.35)),
}
GEARING_CHANCES = 0.42, 0.31, 0.27
RESERVE = 3.0
"""A motor's least torque over its standing load: half the legs must carry it all, and push."""


@dataclass(frozen=True)
class Drive:
    """A joint's motor and servo."""

    torque: float
    kp: float
    kd: float
    armature: float
    damping: float
    friction: float

    def dead(self) -> "Drive":
        """Return it without power, so that its joint hangs limp."""
        slack = {"damping": min(self.damping, 0.02), "friction": min(self.friction, 0.002)}
        return replace(self, torque=1e-4 * self.torque, **slack)


class Drives:
    """One robot's family of motors. `timestep` is that of its physics."""

    def __init__(self, rng: np.random.Generator, legs: int, timestep: float) -> None:
        self.timestep = timestep
        speeds, armatures = list(GEARINGS.values())[rng.choice(len(GEARINGS), p=GEARING_CHANCES)]
        self.speed, self.armature = log_uniform(rng, *speeds), log_uniform(rng, *armatures)
        hip = log_uniform(rng, 0.35, 1.2) if legs == 2 else log_uniform(rng, 0.3, 1.8) * 4 / legs
        if legs > 2 and self.armature > 0.12:  # a toy's rotors can outweigh the whole robot
            self.armature *= (self.armature / 0.12) ** 2
            hip = max(hip, 0.8 * self.armature)
        self.torques: dict[Role, float] = {
            "hip": hip,
            "knee": hip * max(1, rng.uniform(0.5, 1.7)),
            "ankle": max(0.09, hip * log_uniform(rng, 0.17, 1.1)),
            "arm": log_uniform(rng, 0.06, 0.3),
        }
        self.kp, self.lag = (1.2, 0.1) if legs == 2 else (1.3 * 4 / legs, 0.14)
        usual = rng.random() < 0.6
        self.stiffness = log_uniform(rng, 0.75, 1.4) if usual else log_uniform(rng, 0.6, 4)
        self.lag *= log_uniform(rng, 0.7, 1.4) if usual else log_uniform(rng, 0.6, 2.2)
        # Most robots have no dry friction, since each joint that has it costs a constraint.
        self.friction = log_uniform(rng, 0.003, 0.04) if rng.random() < 0.3 else 0.0

    def size(self, role: Role, load: float) -> Drive:
        """Return the drive of a joint that needs the torque `load` to stand."""
        torque = max(self.torques[role], RESERVE * abs(load))
        armature = self.armature * min(1, torque / self.torques["hip"])
        least = 0.4 * self.kp if role == "arm" else self.kp
        kp = self.stiffness * max(least, armature * 4**2)
        # A motor's back EMF takes all its torque at top speed. Its servo must still outpull it.
        damping = min(torque / self.speed, 0.4 * kp)
        wanted = max(self.lag * kp, (kp * armature) ** 0.5)  # or a heavy rotor would ring
        kd = max(wanted - damping, 0.1 * self.lag * kp)
        # At its torque limit a servo is integrated explicitly, and a lighter rotor would chatter.
        armature = max(armature, 0.5 * kd * self.timestep)
        return Drive(torque, kp, kd, armature, damping, self.friction * torque)
