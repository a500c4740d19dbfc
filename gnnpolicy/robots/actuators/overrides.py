"""What `body.servo` asks of each joint, be it one number for all or a table of patterns."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np

from gnnpolicy.config.field import Table
from gnnpolicy.errors import Error, listed
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.robot import label

_MOST_LISTED = 60


@dataclass(frozen=True)
class Overrides:
    """The settings of the same names. Each is `[njnt]`, and 0 where it gives nothing."""

    kp: np.ndarray
    kd: np.ndarray
    torque: np.ndarray
    speed: np.ndarray

    def touches(self, joint: int) -> bool:
        """Whether any setting gives this joint a value."""
        return bool(self.kp[joint] or self.kd[joint] or self.torque[joint] or self.speed[joint])


def overrides(body: Body) -> Overrides:
    """Return a body's settings for servos, joint by joint."""
    config = body.config.servo
    return Overrides(
        kp=for_each_joint(body, "body.servo.kp", config.kp),
        kd=for_each_joint(body, "body.servo.kd", config.kd),
        torque=for_each_joint(body, "body.servo.torque", config.torque),
        speed=for_each_joint(body, "body.servo.speed", config.speed),
    )


def for_each_joint(body: Body, key: str, setting: float | Table) -> np.ndarray:
    """Return a setting's value for each joint, `[njnt]`.

    Of the patterns that match a joint, the one that matches the fewest joints counts. Their order
    must not matter, since two tables in different orders are equal.
    """
    if not isinstance(setting, dict):
        return np.full(body.model.njnt, float(setting))
    names = {joint: label(body.model, "joint", joint) for joint in body.robot.joints}
    matches = {pattern: _matching_joints(key, pattern, names) for pattern in setting}
    values = np.zeros(body.model.njnt)
    for joint, name in names.items():
        patterns = [pattern for pattern in setting if joint in matches[pattern]]
        if not patterns:
            continue
        fewest = min(len(matches[pattern]) for pattern in patterns)
        narrowest = [pattern for pattern in patterns if len(matches[pattern]) == fewest]
        if len({setting[pattern] for pattern in narrowest}) > 1:
            raise Error(
                f"{key} gives the joint '{name}' different values, by the patterns "
                f"{listed(narrowest)}. Make one of them narrower, or leave it out."
            )
        values[joint] = setting[narrowest[0]]
    return values


def _matching_joints(key: str, pattern: str, names: dict[int, str]) -> list[int]:
    """Return the joints that a pattern names, in any letter case. There is at least one."""
    glob = pattern.lower().replace("[", "[[]")  # a name may have brackets
    joints = [joint for joint, name in names.items() if fnmatchcase(name.lower(), glob)]
    if not joints:
        raise Error(
            f"'{pattern}' in {key} matches no joint. Use * for any text, as in '*knee*'. "
            f"Its joints are: {listed(list(names.values()), _MOST_LISTED)}."
        )
    return joints
