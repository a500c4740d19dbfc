"""What the header declares: the fields of its structs, and its tables of the metadata."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike

from gnnpolicy_runtime.names import SENSORS, Metadata

_IMU_FIELDS = {"root_quat": "imu_quat", "root_gyro": "imu_gyro"}
"""The IMU's fields have one name, however it is mounted."""
_MEANINGS = {
    "joint_pos": "in the order of robot_joint_names",
    "joint_vel": "in the same order",
    "imu_quat": "the IMU's orientation in a world with z up: w, x, y, z",
    "imu_gyro": "the IMU's angular velocity, in its own frame",
    "goal": "for walking: m/s ahead, m/s to the left, rad/s to the left",
    "mode": "the robot_mode to go to",
    "heights": "at robot_scan_points, less the root's height; NaN for a blind step",
    "held": "targets, in the order of robot_held_names",
    "ctrl": "in the order of robot_control_names",
    "kp": "torque = kp * (ctrl - position) - kd * speed",
    "kd": "send both gains at every step",
}
_SERVO_TABLES = {
    "kp": "Each servo's stiffness, in the order of the controls.",
    "kd": "Each servo's damping.",
    "torque": "The limit of each servo's torque.",
    "low": "The lower limit of each servo's joint.",
    "high": "The upper limit of each servo's joint.",
}


@dataclass(frozen=True)
class Field:
    """An input or an output of the graph, as a member of a struct."""

    tensor: str
    size: int
    home: ArrayLike | None

    @classmethod
    def of(cls, value: onnx.ValueInfoProto, about: Metadata) -> "Field":
        size = math.prod(axis.dim_value for axis in value.type.tensor_type.shape.dim)
        return cls(value.name, size, about["home"].get(value.name))

    @property
    def name(self) -> str:
        return _IMU_FIELDS.get(self.tensor, self.tensor)

    @property
    def is_whole(self) -> bool:
        """Whether it is an `int` in C."""
        return self.tensor == "mode"

    @property
    def declaration(self) -> str:
        return f"int {self.name}" if self.is_whole else f"float {self.name}[{self.size}]"

    @property
    def meaning(self) -> str:
        return _MEANINGS.get(self.name, f"as `{self.tensor}` of the ONNX export")

    @property
    def default(self) -> str:
        """Its initialiser after a reset."""
        is_measured = self.tensor in (*SENSORS, "heights")
        numbers = np.full(self.size, np.nan) if is_measured else np.ravel(self.home or 0)
        return str(int(numbers[0])) if self.is_whole else f"{{{', '.join(_floats(numbers))}}}"

    def elements(self, struct: str) -> list[str]:
        """Return an expression of type float for each of its numbers, in a struct's pointer."""
        if self.is_whole:
            return [f"(float){struct}->{self.name}"]
        return [f"{struct}->{self.name}[{place}]" for place in range(self.size)]


@dataclass(frozen=True)
class Table:
    name: str
    type: str
    entries: list[str]
    meaning: str


def tables(about: Metadata) -> list[Table]:
    """Return the constant arrays of the header. C has no empty one."""
    home = about["home"]
    where = about["mujoco"]
    found = [
        _names("joint_names", about["joints"], "The order of the joints."),
        _numbers("home_pos", home.get("joint_pos", []), "The joints' positions at home."),
        _places("wheels", about["wheels"], "Places in joint_pos to keep within one turn of 0."),
        _names("control_names", about["actuators"], "The order of the controls."),
        _numbers("home_ctrl", where["home"]["ctrl"], "The controls that hold the home pose."),
    ]
    if servos := about.get("servos"):
        joints = [about["joints"].index(name) for name in servos["joint"]]
        found.append(_places("servo_joint", joints, "The joint that each control is a target for."))
        for name, meaning in _SERVO_TABLES.items():
            no_limit = -np.inf if name == "low" else np.inf
            numbers = [no_limit if number is None else number for number in servos[name]]
            found.append(_numbers(f"servo_{name}", numbers, meaning))
        meaning = "1 where the control is a speed: torque = kd * (ctrl - speed)."
        speeds = servos.get("takes_speed", [False] * len(joints))
        found.append(_places("servo_takes_speed", speeds, meaning))
    goals = about.get("command_range", {})
    imu = about.get("imu", {"quat": [1, 0, 0, 0]})
    found += [
        _numbers("goal_low", goals.get("low", []), "A goal is raised to at least this."),
        _numbers("goal_high", goals.get("high", []), "A goal is lowered to at most this."),
        _numbers("scan_points", about.get("scan_points", []), "Pairs of m ahead and m left."),
        _names("held_names", about.get("held", {}).get("joint", []), "The order of `held`."),
        _places("mujoco_qpos", where["qpos"], "In MuJoCo: the places of joint_pos in qpos."),
        _places("mujoco_qvel", where["qvel"], "In MuJoCo: the places of joint_vel in qvel."),
        _numbers("mujoco_home", where["home"]["qpos"], "In MuJoCo: qpos at home."),
        _numbers("mujoco_imu_quat", imu["quat"], "In MuJoCo: the IMU's turn from its body."),
    ]
    return [table for table in found if table.entries]


def _names(name: str, texts: Iterable[str], meaning: str) -> Table:
    return Table(name, "char *const", [string_literal(text) for text in texts], meaning)


def _numbers(name: str, numbers: ArrayLike, meaning: str) -> Table:
    return Table(name, "float", _floats(numbers), meaning)


def _places(name: str, places: Iterable[int], meaning: str) -> Table:
    return Table(name, "int", [str(int(place)) for place in places], meaning)


def _floats(numbers: ArrayLike) -> list[str]:
    special = {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}
    with np.errstate(over="ignore"):
        texts = [str(number) for number in np.ravel(numbers).astype(np.float32)]
    return [special.get(text, f"{text}f") for text in texts]


def string_literal(text: str) -> str:
    """Return a literal of the text's UTF-8, in which no quote, escape or trigraph can act."""
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="backslashreplace")
    )
    return f'"{"".join(characters)}"'
