"""`Wiring`: between a robot's order, signs and zeros of joints, and those of the exported file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gnnpolicy_runtime.names import Metadata


class Wiring:
    """A joint's angle in the file is `sign * (encoder - zero)`.

    Readings come in the order of `joints`, and commands go out in that of `motors`. With no order
    given, those are the file's own two orders.
    """

    def __init__(
        self,
        about: Metadata,
        joints: Sequence[str] | None,
        signs: Mapping[str, float],
        zeros: Mapping[str, float],
    ) -> None:
        file_joints = about["joints"]
        self.is_plain = joints is None and not signs and not zeros
        self.joints: list[str] = list(file_joints if joints is None else joints)
        self.motors: list[str] = about["servos"]["joint"] if "servos" in about else []
        self.signs = {name: float(sign) for name, sign in signs.items()}
        self.zeros = {name: float(zero) for name, zero in zeros.items()}
        if self.is_plain:
            return
        self._check(about)
        file_motors = self.motors
        if joints is not None:
            self.motors = [name for name in self.joints if name in file_motors]
        self._joint_order = np.array([self.joints.index(name) for name in file_joints])
        self._joint_signs = np.array([self.signs.get(name, 1.0) for name in file_joints])
        self._joint_zeros = np.array([self.zeros.get(name, 0.0) for name in file_joints])
        self._motor_order = np.array([file_motors.index(name) for name in self.motors])
        self._motor_signs = np.array([self.signs.get(name, 1.0) for name in self.motors])
        self._motor_zeros = np.array([self.zeros.get(name, 0.0) for name in self.motors])
        self._motor_zeros[self.by_motor(takes_speed(about))] = 0.0

    def _check(self, about: Metadata) -> None:
        file_joints = about["joints"]
        has_ball = len(about["home"].get("joint_pos", ())) != len(file_joints)
        if not self.motors or has_ball:
            raise ValueError(
                "joints, signs and zeros need a file whose joints are hinges or slides, and whose "
                "controls are their targets. Leave them out, and use the file's own order."
            )
        for argument in ("joints", "signs", "zeros"):
            if unknown := [name for name in getattr(self, argument) if name not in file_joints]:
                raise ValueError(
                    f"{argument} has {_listed(unknown)}, which the file has not. "
                    f"Its joints are {_listed(file_joints)}."
                )
        counts = Counter(self.joints)
        if miscounted := [name for name in file_joints if counts[name] != 1]:
            raise ValueError(f"joints must name each joint once: see {_listed(miscounted)}.")
        if unsigned := [name for name, sign in self.signs.items() if abs(sign) != 1]:
            raise ValueError(f"A sign is 1 or -1: see {_listed(unsigned)}.")
        if endless := [name for name, zero in self.zeros.items() if not np.isfinite(zero)]:
            raise ValueError(f"A zero is a finite number: see {_listed(endless)}.")

    def to_file(self, name: str, reading: np.ndarray) -> np.ndarray:
        """Return one of the robot's readings as the file takes it."""
        if self.is_plain or not name.startswith("joint_"):
            return reading
        zeros = self._joint_zeros if name == "joint_pos" else 0.0
        return self._joint_signs * (reading[self._joint_order] - zeros)

    def by_motor(self, values: np.ndarray) -> np.ndarray:
        """Return a gain or a limit for each of the file's controls in the order of `motors`."""
        return values if self.is_plain else values[self._motor_order]

    def targets(self, controls: np.ndarray) -> np.ndarray:
        """Return the file's controls as the robot takes them."""
        if self.is_plain:
            return controls
        return self._motor_signs * self.by_motor(controls) + self._motor_zeros

    def describe(self) -> dict[str, object]:
        """Return it for a recording's header."""
        return {"joints": self.joints, "signs": self.signs, "zeros": self.zeros}


def takes_speed(about: Metadata) -> np.ndarray:
    """Return, for each of the file's controls, whether it is a wheel's speed and not an angle."""
    return np.array(about.get("servos", {}).get("takes_speed", [0] * len(about["actuators"])), bool)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
