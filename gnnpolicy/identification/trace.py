"""`Trace`: a recording's checked numbers, with a column for each joint."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.identification.rig import Rig
from gnnpolicy_runtime import Recording, read_recording

MAX_STEPS = 500_000
_LARGEST = 1e5  # of any reading or command; more is a damaged number
_QUAT_TOLERANCE = 0.1  # of its length
_REMEDY = "Make the recording with Driver(record=...)."


@dataclass(frozen=True)
class Trace:
    """Arrays are `[steps, joints]`, unless they say otherwise. All numbers are finite."""

    time: np.ndarray
    """`[steps]`, in s. It rises."""
    position: np.ndarray
    speed: np.ndarray
    quat: np.ndarray
    """The IMU's, `[steps, 4]`, with w first."""
    gyro: np.ndarray
    target: np.ndarray
    """With `kp` and `kd`, the command that was sent at each step."""
    kp: np.ndarray
    kd: np.ndarray
    is_sound: np.ndarray
    """Whether a step's readings can be used, `[steps]`. Those of the others are stand-ins."""

    @cached_property
    def period(self) -> float:
        """The usual seconds from one step to the next."""
        return float(np.median(np.diff(self.time)))

    def commands_at(self, times: np.ndarray) -> np.ndarray:
        """Return the latest step at each of some times, or before the first step that one."""
        return (np.searchsorted(self.time, times, side="right") - 1).clip(min=0)


def open_recording(file: Path) -> Recording:
    """Read a recording whose header says which joints and servos it has."""
    try:
        recording = read_recording(file)
    except ValueError as error:
        raise Error(str(error)) from error
    if len(recording) > MAX_STEPS:
        raise Error(f"{file} has over {MAX_STEPS:,} steps. Keep only a few minutes of its lines.")
    about = recording.about
    if not _is_names(about.get("joints")):
        raise Error(f"The header of {file} does not name its joints, each once. {_REMEDY}")
    if "servos" not in about:
        raise Error(
            f"The controls of {file} are not joint targets, which the replay needs. "
            "Train and export the policy with --body.servo.motors."
        )
    is_described = {
        "servos": _describes_servos(about),
        "imu": _describes_imu(about.get("imu", {})),
        "wiring": _describes_wiring(recording.header.get("wiring", {}), about["joints"]),
    }
    for key, is_sound in is_described.items():
        if not is_sound:
            raise Error(f"The header of {file} has a damaged `{key}`. {_REMEDY}")
    return recording


def _is_names(names: object) -> bool:
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        return False
    return 0 < len(names) == len(set(names))


def _is_numbers(numbers: object, size: int) -> bool:
    if not isinstance(numbers, list) or len(numbers) != size:
        return False
    return all(isinstance(number, int | float) and abs(number) < 1e12 for number in numbers)


def _describes_servos(about: Mapping[str, Any]) -> bool:
    servos = about["servos"]
    if not isinstance(servos, dict) or not _is_names(servos.get("joint")):
        return False
    size = len(servos["joint"])
    torques = servos.get("torque")
    columns: list[Any] = [
        servos.get("kp"),
        servos.get("kd"),
        [most or 0 for most in torques] if isinstance(torques, list) else None,
        servos.get("takes_speed", [False] * size),
    ]
    is_known = set(servos["joint"]) <= set(about["joints"])
    return is_known and all(_is_numbers(column, size) and min(column) >= 0 for column in columns)


def _describes_imu(imu: object) -> bool:
    if not isinstance(imu, dict):
        return False
    has_mount = _is_numbers(imu.get("quat"), 4) and any(imu["quat"])
    return not imu or (isinstance(imu.get("link"), str) and has_mount)


def _describes_wiring(wiring: dict[str, Any], names: list[str]) -> bool:
    order = wiring.get("joints", names)
    tables = [wiring.get(key, {}) for key in ("signs", "zeros")]
    is_order = _is_names(order) and set(order) == set(names)
    return is_order and all(
        isinstance(table, dict) and _is_numbers(list(table.values()), len(table))
        for table in tables
    )


def trace_of(recording: Recording, rig: Rig, notes: list[str]) -> Trace:
    """Return the steps of a recording that have a time and a command. Note what was left out."""
    columns = _columns(recording, rig)
    time = columns.pop("time")[:, 0]
    is_possible = {
        name: (np.abs(values) < _LARGEST).all(axis=1) for name, values in columns.items()
    }
    is_kept = np.isfinite(time) & is_possible["target"] & is_possible["kp"] & is_possible["kd"]
    is_sound = is_kept & np.all(list(is_possible.values()), axis=0)
    lengths = np.linalg.norm(columns["quat"].clip(-_LARGEST, _LARGEST), axis=1)
    is_sound &= np.abs(lengths - 1) < _QUAT_TOLERANCE
    if is_sound.sum() < 2:
        raise Error(
            f"Of the recording's {len(time)} steps, {is_sound.sum()} have finite readings and a "
            "quaternion of length 1. Check the sensors, and record some seconds of walking."
        )
    if (backwards := np.diff(time[is_kept]) <= 0).any():
        step = np.flatnonzero(is_kept)[backwards.argmax() + 1]
        raise Error(
            f"The recording's time does not rise at line {step + 3}. Cut the file there, or "
            "record again with a clock that only goes forward."
        )
    if not recording.is_complete:
        notes.append(f"Line {len(time) + 3} is cut short or damaged, so the recording ends there.")
    if not is_sound.all():
        notes.append(f"Left out: {(~is_sound).sum()} of {len(time)} steps, for impossible numbers.")
    for name in ("position", "speed", "quat", "gyro"):
        columns[name] = np.where(is_sound[:, None], columns[name], columns[name][is_sound.argmax()])
    kept = {name: values[is_kept] for name, values in columns.items()}
    return Trace(time=time[is_kept], is_sound=is_sound[is_kept], **kept)


def _columns(recording: Recording, rig: Rig) -> dict[str, np.ndarray]:
    """Return the recording's columns by the names of `Trace`'s fields."""
    servos = recording.about["servos"]
    steps = len(recording)
    joints = len(rig.names)
    imu = "imu" if "imu_quat" in recording.columns else "root"

    def column(name: str, size: int, default: list[float] | None = None) -> np.ndarray:
        if name not in recording.columns and default is not None:
            return np.tile(np.array(default, float), (steps, 1))
        found = recording[name].shape[1] if name in recording.columns else 0
        if found != size:
            raise Error(f"The recording has {found} columns of {name}, and needs {size}. {_REMEDY}")
        return recording[name]

    def by_joint(name: str, default: list[float] | None = None) -> np.ndarray:
        values = np.zeros((steps, joints))
        values[:, rig.driven] = column(name, len(rig.driven), default)
        return values

    return {
        "time": column("time", 1),
        "position": column("joint_pos", joints),
        "speed": column("joint_vel", joints),
        "quat": column(f"{imu}_quat", 4, None if rig.is_free else [1, 0, 0, 0]),
        "gyro": column(f"{imu}_gyro", 3, None if rig.is_free else [0, 0, 0]),
        "target": by_joint("ctrl"),
        "kp": by_joint("kp", servos["kp"]),
        "kd": by_joint("kd", servos["kd"]),
    }
