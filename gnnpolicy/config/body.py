"""The `body` settings."""

from dataclasses import dataclass, field
from typing import Literal

from gnnpolicy.config.field import setting


@dataclass(frozen=True)
class ServoConfig:
    """Servos. `span` is for every file; the others override what a URDF says or implies."""

    span: float = setting(
        0.4, "radians from the home pose that a full action asks of a mobile robot's servo", 1e-3
    )
    torque: float = setting(0.0, "a URDF servo's highest torque, in N m; 0 takes the file's")
    speed: float = setting(0.0, "a URDF servo's highest speed, in rad/s; 0 takes the file's")
    kp: float = setting(0.0, "a URDF servo's stiffness, in N m/rad; 0 sizes it to the robot")


@dataclass(frozen=True)
class BodyConfig:
    """How a robot file is read."""

    dt: float = setting(
        0.0,
        "seconds between actions, in whole physics steps; 0 takes the body's or the task's",
        high=10,
    )
    forward: Literal["auto", "+x", "-x", "+y", "-y"] = setting(
        "auto", "the way the robot faces at home; auto is +x, unless its root cannot move that way"
    )
    root: Literal["auto", "free", "fixed"] = setting(
        "auto", "whether the base floats; auto follows the file, or a URDF's shape"
    )
    robot: str = setting("", "in a scene with several robots, a body of the one to control")
    servo: ServoConfig = field(default_factory=ServoConfig)
