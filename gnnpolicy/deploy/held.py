"""`HeldJoints`: the caller's own targets for the joints that a limb policy leaves alone."""

import math
from collections.abc import Mapping

import numpy as np

from gnnpolicy.config import settings
from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legs.leg_model import moved_joints
from gnnpolicy.robots.robot import label


class HeldJoints:
    """The joints outside the legs that a servo or a torque motor drives."""

    def __init__(self, body: Body) -> None:
        self._body = body
        self._servos = joint_servos(body)
        in_legs = [joint for leg in body.legs for joint in moved_joints(leg)]
        joints = np.setdiff1d(np.flatnonzero(self._servos.action >= 0), in_legs)
        self.joints = {label(body.model, "joint", joint): joint for joint in joints.tolist()}
        """Their ids, by name."""

    def write(self, ctrl: np.ndarray, targets: Mapping[str, float]) -> None:
        """Put targets in rad into `ctrl`, each within its joint's range."""
        servos = self._servos
        if not isinstance(targets, Mapping):
            raise Error("held must be a dict from joints' names to their targets in rad.")
        for name, asked in targets.items():
            if name not in self.joints:
                advice = suggest(str(name), self.joints) if self.joints else "Leave `held` out."
                raise Error(
                    f"{self._body.name} has no driven joint '{name}' outside its legs. {advice}"
                )
            joint = self.joints[name]
            target = settings.number(f"The target of {name}", asked, float, -math.inf)
            target = np.clip(target, servos.low[joint], servos.high[joint])
            channel = self._body.scaling.ctrl[servos.action[joint]]
            control = servos.offset[joint] + servos.slope[joint] * target
            ctrl[channel] = (
                target if servos.motor[joint] else control
            )  # a PD loop follows a motor's
