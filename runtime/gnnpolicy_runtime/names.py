"""The names of an exported file's inputs, and the numbers that named choices stand for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

Metadata = Mapping[str, Any]
"""An exported file's metadata, with each entry decoded from JSON."""

SENSORS = (
    "joint_pos",
    "joint_vel",
    "root_quat",
    "root_gyro",
    "imu_quat",
    "imu_gyro",
    "root_linvel",
    "root_height",
    "actuator_act",
    "actuator_pos",
    "actuator_vel",
)
OPTIONAL = ("style", "heights", "held")
W_LAST = ("root_quat_xyzw", "imu_quat_xyzw")
NAMES = (*SENSORS, *OPTIONAL, *W_LAST, "joint_torque", "goal", "mode", "last_ctrl", "state")
ASKABLE_MODES = ("limp", "stand", "walk", "lie")


def mode_number(about: Metadata, mode: Any) -> Any:
    """Turn a mode's name into its number."""
    if not isinstance(mode, str):
        return mode
    if mode not in ASKABLE_MODES:
        raise ValueError(f"There is no mode {mode!r}. Ask for {', '.join(ASKABLE_MODES)}.")
    return about["modes"][mode]


def optional_numbers(about: Metadata, name: str, value: Any) -> Any:
    """Turn None or a dict into an optional input. What a dict leaves out is as at home."""
    if name == "heights":
        return np.full(len(about["scan_points"]), np.nan) if value is None else value
    if value is not None and not isinstance(value, Mapping):
        return value
    keys = about["style"]["names"] if name == "style" else about["held"]["joint"]
    entries = dict(zip(keys, about["home"][name], strict=True))
    for key, entry in (value or {}).items():
        if key not in keys:
            raise ValueError(f"{name} has no {key!r}. It has {', '.join(keys)}.")
        entries[key] = _style_number(about, key, entry) if name == "style" else entry
    return list(entries.values())


def _style_number(about: Metadata, key: str, entry: str | float | None) -> str | float:
    gaits = about["style"]["gaits"]
    if entry is None or entry == "auto":
        return 0
    if key == "gait" and entry not in gaits:
        raise ValueError(f"There is no gait {entry!r}. This robot has {['auto', *gaits]}.")
    return gaits.index(entry) if key == "gait" else entry
