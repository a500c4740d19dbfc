"""What `replay` prints."""

import shlex
from statistics import fmean
from typing import Any

from rich.console import Console

from gnnpolicy.cli.tables import make_table
from gnnpolicy.errors import listed

_ROTOR_HEADERS = {
    "friction": "friction, N m",
    "damping": "damping, N m s",
    "inertia": "rotor inertia, kg m^2",
}
_UNTESTED = {
    "swap": "a swap of",
    "sign": "a reversed sign of",
    "zero": "a zero that is 0.2 rad off in",
    "imu": "an IMU that is turned by",
}


def show_replay(console: Console, result: dict[str, Any]) -> None:
    """Print the faults, what the recording cannot tell, and the fit."""
    lines = [
        f"Replayed {result['seconds']:.1f} s. The floor carried the robot for "
        f"{result['on_floor']:.0%} of its motion.",
        *result["notes"],
        "",
        *_faults(result),
        *_untested(result),
        "",
    ]
    console.print("\n".join(lines), soft_wrap=True)
    if result["doubt"]:
        console.print(f"{result['doubt']} No settings were fitted.", soft_wrap=True)
    else:
        _show_fit(console, result)
    if result["plot"]:
        console.print(f"Wrote {result['plot']}.", soft_wrap=True)
    if result["out"]:
        command = f"gnnpolicy train ROBOT --init RUN --config {shlex.quote(result['out'])}"
        console.print(f"Wrote {result['out']}. Fine-tune with: {command}", soft_wrap=True)


def _faults(result: dict[str, Any]) -> list[str]:
    lines = [f"Fault: {fault['text']} {fault['remedy']}" for fault in result["faults"]]
    if arguments := result["driver"]:
        keywords = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        lines.append(f"  Driver(..., {keywords})")
    for faults in result["alternatives"]:
        texts = " ".join(fault["text"] for fault in faults)
        lines.append(f"This fits about as well, so check it by hand: {texts}")
    return lines or ["No fault was found."]


def _untested(result: dict[str, Any]) -> list[str]:
    lines = []
    for kind, phrase in _UNTESTED.items():
        entries = result["untested"][kind]
        if texts := [" with ".join(entry) if kind == "swap" else entry for entry in entries]:
            lines.append(f"  {phrase} {listed(texts, 4 if kind in ('swap', 'imu') else 12)}")
    if not lines:
        return []
    advice = "Zeros show best on the floor. " if result["on_floor"] < 0.5 else ""
    return [
        "This recording cannot rule out:",
        *lines,
        f"  {advice}Check by hand what is left, such as a joint that hardly moved.",
    ]


def _show_fit(console: Console, result: dict[str, Any]) -> None:
    fit = result["fit"]
    console.print(
        f"Latency: {1e3 * fit['latency']:.1f} ms. "
        f"Motor strength: {fit['strength']:.2f} of what is asked.",
        soft_wrap=True,
    )
    rows = [
        [
            listed(motor["joints"], 2),
            *(f"{motor[name]:.4f} +- {motor[f'{name}_error']:.4f}" for name in _ROTOR_HEADERS),
        ]
        for motor in fit["motors"]
    ]
    if rows:
        console.print(make_table(["motors", *_ROTOR_HEADERS.values()], rows, text_columns=1))
    of_file = fmean(joint["file_error"] for joint in result["joints"])
    fitted = fmean(joint["fitted_error"] for joint in result["joints"])
    console.print(
        f"A simulated joint is {of_file:.4f} rad from the measured one with the file's motors, "
        f"and {fitted:.4f} rad with these.",
        soft_wrap=True,
    )
