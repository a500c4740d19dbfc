"""The `body` settings."""

from dataclasses import dataclass, field
from math import inf
from typing import Literal

from gnnpolicy.config.field import Table, setting

AS_IN_FILE = "file"
"""The `body.home` that takes a file's pose, axes and limits as they are."""


@dataclass(frozen=True)
class ServoConfig:
    """Servos. All but `span` and `motors` override what a file says or implies."""

    span: float = setting(
        0.4,
        "radians from the home pose that a full action asks of a mobile robot's servo",
        1e-3,
        auto="0.4, or 1 in the space fish",
    )
    torque: float | Table = setting(  # noqa: RUF009
        0.0, "a servo's highest torque in N m, or a table of them by joint; 0 takes the file's"
    )
    speed: float | Table = setting(  # noqa: RUF009
        0.0, "a servo's highest speed in rad/s, or a table of them by joint; 0 takes the file's"
    )
    kp: float | Table = setting(  # noqa: RUF009
        0.0,
        "a servo's stiffness in N m/rad, or a table of them by joint, such as '*hip*=100' "
        "'*knee*=150'; 0 takes the file's, or sizes it",
    )
    kd: float | Table = setting(  # noqa: RUF009
        0.0,
        "a servo's damping in N m s/rad, or a table of them by joint; 0 takes the file's, or "
        "sizes it",
    )
    motors: bool = setting(
        False,
        "put a position servo over each torque motor, with gains for walking",
        auto="false, or true for a limb policy",
    )

    @property
    def retunes(self) -> bool:
        """Whether any gain or limit is given."""
        return bool(self.kp or self.kd or self.torque or self.speed)


@dataclass(frozen=True)
class BodyConfig:
    """How a robot file is read."""

    dt: float = setting(
        0.0,
        "seconds between actions, in whole physics steps",
        high=10,
        auto="the body's or the task's",
    )
    timestep: float = setting(0.0, "seconds of a physics step; 0 takes the file's", high=0.05)
    forward: Literal["auto", "+x", "-x", "+y", "-y", "+z", "-z"] = setting(
        "auto", "the file's axis that the robot faces; auto is +x, unless it cannot go that way"
    )
    up: Literal["auto", "+x", "-x", "+y", "-y", "+z", "-z"] = setting(
        "auto", "the file's axis that is up; auto is +z, unless its legs say y"
    )
    home: str | Table = setting(  # noqa: RUF009
        "auto",
        "the pose at rest: a keyframe's name, or a table of joints and positions; auto solves a "
        "stance for legs that need one, and file never does",
        low=-inf,
    )
    root: Literal["auto", "free", "fixed"] = setting(
        "auto", "whether the base floats; auto follows the file, or a URDF's shape"
    )
    robot: str = setting("", "in a scene with several robots, a body of the one to control")
    imu: str = setting(
        "auto",
        "the site or link whose readings an export takes, or root; auto is the file's only IMU",
    )
    servo: ServoConfig = field(default_factory=ServoConfig)
