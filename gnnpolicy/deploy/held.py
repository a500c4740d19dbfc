"""`HeldJoints`: the caller's own targets for the joints that a limb policy leaves alone."""

import math
from collections.abc import Mapping

import numpy as np

from gnnpolicy.config import settings
from gnnpolicy.errors import Error, suggest
from gnnpolicy.robots.actuators.joint_servos import joint_servos
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.legs.leg_model import moved_joints, wiring
from gnnpolicy.robots.robot import label


class HeldJoints:
    """The joints outside the legs that a servo or a torque motor drives. Arrays are `[joints]`.

    A joint's control is `offset + slope * target`, with the target kept from `low` to `high`.
    """

    def __init__(self, body: Body) -> None:
        self._body = body
        servos = joint_servos(body)
        in_legs = [joint for leg in body.legs for joint in moved_joints(leg)]
        in_legs += body.wheel_radii
        joints = np.setdiff1d(np.flatnonzero(servos.action >= 0), in_legs).astype(int)
        self.names = [label(body.model, "joint", joint) for joint in joints.tolist()]
        self._actions = servos.action[joints]
        self.channels = body.scaling.ctrl[self._actions]
        """Their places in `ctrl`."""
        self.low = servos.low[joints]
        self.high = servos.high[joints]
        # A torque motor's channel gets the target itself, which a PD loop follows.
        self.slope = np.where(servos.motor[joints], 1.0, servos.slope[joints])
        self.offset = np.where(servos.motor[joints], 0.0, servos.offset[joints])

    def home_targets(self) -> np.ndarray:
        """Return the targets that the joints get when the caller gives none."""
        controls = wiring(self._body).offset[self._actions, 0]
        return (controls - self.offset) / self.slope

    def controls(self, targets: Mapping[str, float]) -> dict[int, float]:
        """Return the controls, by their place in `ctrl`, for targets in rad or m."""
        if not isinstance(targets, Mapping):
            raise Error("held must be a dict from joints' names to their targets in rad.")
        controls = {}
        for name, asked in targets.items():
            if name not in self.names:
                advice = suggest(str(name), self.names) if self.names else "Leave `held` out."
                raise Error(
                    f"{self._body.name} has no driven joint '{name}' outside its legs. {advice}"
                )
            place = self.names.index(name)
            target = settings.number(f"The target of {name}", asked, float, -math.inf)
            target = min(max(target, self.low[place]), self.high[place])
            controls[self.channels[place]] = self.offset[place] + self.slope[place] * target
        return controls
