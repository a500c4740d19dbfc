"""The numbers by which a control step is asked for a mode, and tells how it went."""

from enum import IntEnum, IntFlag


class Status(IntFlag):
    """What was wrong at a step. A healthy step has none of these."""

    JOINTS = 1
    """No encoder can have given this position or speed."""
    IMU = 2
    """No IMU can have given this quaternion or turning rate."""
    OTHER_INPUT = 4
    MEMORY = 8
    """The state, or what the policy made of a good sample, was not finite."""
    COMMAND = 16
    """The goal was clamped, or it or the mode was no valid number."""
    LOST = 32
    """Too many steps in a row had no usable sample."""
    FALLEN = 64


class Mode(IntEnum):
    """What a robot is doing. A caller may ask for the first four."""

    LIMP = 0
    STAND = 1
    WALK = 2
    LIE = 3
    RISE = 4
    TRIPPED = 5
    """Limp after a fall or lost samples, until the caller has asked for `LIMP`."""


ASKABLE = (Mode.LIMP, Mode.STAND, Mode.WALK, Mode.LIE)


def numbers_by_name(members: type[Status] | type[Mode]) -> dict[str, int]:
    """Return the names as the manual and the metadata have them, each with its number."""
    return {name.lower(): int(member) for name, member in members.__members__.items()}
