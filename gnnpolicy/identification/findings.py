"""A wiring in words: what is wrong, and what to change."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from gnnpolicy.identification.rig import Rig
from gnnpolicy.identification.wiring import Fault, Wiring
from gnnpolicy.robots.robot import label

_ONE_SIDE = {
    "encoder": (", in the readings alone", "Mend the code that reads the encoders."),
    "command": (", in the commands alone", "Mend the code that sends the targets."),
}
_ARGUMENTS = {"swap": "joints", "sign": "signs", "zero": "zeros"}


@dataclass(frozen=True)
class Finding:
    """A fault, as a replay reports it."""

    kind: str
    joints: list[str]
    text: str
    remedy: str
    side: str = "both"
    amount: float | list[float] | None = None
    """A zero's error, or the IMU's turn as a rotation vector, in rad."""


def findings_of(rig: Rig, wiring: Wiring) -> list[Finding]:
    """Return each of a wiring's faults."""
    return [_finding(rig, wiring, fault) for fault in wiring.faults()]


def _finding(rig: Rig, wiring: Wiring, fault: Fault) -> Finding:
    if fault.kind == "imu":
        return _turned_imu(rig, wiring)
    names = [rig.names[joint] for joint in fault.joints]
    amount = None
    if fault.kind == "swap" and len(names) == 2:
        text = f"{names[0]} and {names[1]} are swapped"
    elif fault.kind == "swap":
        text = f"Each of {', '.join(names)} is taken for the next, and the last for the first"
    elif fault.kind == "sign":
        text = f"{names[0]} is reversed"
    else:
        amount = wiring.of(fault.side)[fault.joints[0]].zero
        text = f"{names[0]} has a wrong zero: at the file's 0 it is given as {amount:+.2f} rad"
    of_both = ("", f"Give the Driver the `{_ARGUMENTS[fault.kind]}` below.")
    where, remedy = _ONE_SIDE.get(fault.side, of_both)
    return Finding(fault.kind, names, f"{text}{where}.", remedy, fault.side, amount)


def _turned_imu(rig: Rig, wiring: Wiring) -> Finding:
    mount = rig.imu_mount * Rotation.from_rotvec(wiring.imu)
    quat = _numbers(mount.as_quat(canonical=True, scalar_first=True), 4)
    angles = _numbers(mount.as_euler("xyz", suppress_warnings=True), 4)
    remedy = (
        f"Mount it as the file says. Or add to {label(rig.model, 'body', rig.imu_link)} a site "
        f'with quat="{quat}" (in a URDF, a fixed link with rpy="{angles}"), and export again '
        "with --body.imu and its name."
    )
    text = f"The IMU is turned by {_turn(wiring.imu)}."
    return Finding("imu", [], text, remedy, amount=list(wiring.imu))


def _turn(rotation_vector: Sequence[float]) -> str:
    angle = np.linalg.norm(rotation_vector)
    axis = np.divide(rotation_vector, angle)
    nearest = np.abs(axis).argmax()
    if abs(axis[nearest]) > 0.98:
        return f"{np.degrees(angle) * np.sign(axis[nearest]):+.0f} degrees about {'xyz'[nearest]}"
    return f"{np.degrees(angle):.0f} degrees about ({_numbers(axis, 2)})"


def _numbers(values: np.ndarray, digits: int) -> str:
    return " ".join(f"{value:g}" for value in values.round(digits) + 0.0)


def untested(rig: Rig, found: Wiring, wirings: Sequence[Wiring]) -> dict[str, list[Any]]:
    """Return, by kind, the single mistakes that make these wirings of the one that was found."""
    kinds: dict[str, list[Any]] = {"swap": [], "sign": [], "zero": [], "imu": []}
    for wiring in wirings:
        pairs = zip(rig.names, wiring.encoders, found.encoders, strict=True)
        changed = {name: (new, old) for name, new, old in pairs if new != old}
        if not changed:
            turn = Rotation.from_rotvec(wiring.imu) * Rotation.from_rotvec(found.imu).inv()
            kinds["imu"].append(_turn(turn.as_rotvec()))
        elif len(changed) == 2:
            kinds["swap"].append(list(changed))
        else:
            [(name, (new, old))] = changed.items()
            kinds["sign" if new.sign != old.sign else "zero"].append(name)
    unmodelled = [name for name, known in zip(rig.names, rig.is_modelled, strict=True) if not known]
    return kinds | {kind: [*dict.fromkeys(kinds[kind]), *unmodelled] for kind in ("sign", "zero")}


def driver_arguments(rig: Rig, wiring: Wiring, used: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the `joints`, `signs` and `zeros` that mend the faults which they can, if any.

    `used` has those with which the recording was made. They had been applied to its columns.
    """
    for fault in reversed(wiring.faults()):
        if fault.side != "both":
            wiring = wiring.without(fault)
    if wiring.encoders == Wiring.sound(len(rig.names)).encoders:
        return None
    true_names = {}
    signs = {}
    zeros = {}
    for name, channel in zip(rig.names, wiring.encoders, strict=True):
        recorded_as = rig.names[channel.column]
        sign = used.get("signs", {}).get(recorded_as, 1)
        true_names[recorded_as] = name
        signs[name] = int(sign * channel.sign)
        zeros[name] = round(used.get("zeros", {}).get(recorded_as, 0) + sign * channel.zero, 4)
    order = used.get("joints", rig.names)
    true_order = [true_names[name] for name in order]
    return ({} if true_order == rig.names == order else {"joints": true_order}) | {
        "signs": {name: sign for name, sign in signs.items() if sign < 0},
        "zeros": {name: zero for name, zero in zeros.items() if zero},
    }
