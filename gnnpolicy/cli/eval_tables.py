"""What `eval` prints: a table of returns, or each body's trials and the loads on its joints."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from rich.console import Console

from gnnpolicy.cli.notes import print_note
from gnnpolicy.cli.tables import make_table
from gnnpolicy.viz.scorecard import AGILITY_HEADERS, Row, agility_rows, verdict

_LARGEST_RETURN_WITH_DECIMALS = 20
_TRIAL_HEADERS = (
    *("", "asked: m/s ahead,\nm/s left, rad/s", "measured", "fell"),
    *("foot\nlift", "foot\nslip", "peak/limit\nN m", "cost of\ntransport"),
)
_JOINT_HEADERS = ("joint, walking", "peak N m", "RMS N m", "limit", "peak rad/s", "limit")


def show_eval(console: Console, result: Mapping[str, Any]) -> None:
    """Print the result of `eval`."""
    rows = result["results"]
    if "trial" in rows[0]:
        for row in rows:
            _show_trial(console, row)
        return
    _show_returns(console, rows)
    _show_remarks(console, rows)


def _show_returns(console: Console, rows: Sequence[Row]) -> None:
    """Print a line for each body. Environments and games have no distance, speed or falls."""
    are_robots = "speed" in rows[0]
    headers = ["body", "task", "return", "steps"]
    if are_robots:
        headers += ["metres", "m/s", "fell"]
    has_successes = all("success_rate" in row for row in rows)
    if has_successes:
        headers.append("success")
    lines = []
    for row in rows:
        cells = [row["body"], row["task"], _return_text(row), f"{row['length']:.0f}"]
        if are_robots:
            falls = f"{row['fell']}/{len(row['returns'])}"
            cells += [f"{row['distance']:.1f}", f"{row['speed']:.2f}", falls]
        if has_successes:
            cells.append(f"{row['success_rate']:.0%}")
        lines.append(cells)
    console.print(make_table(headers, lines, text_columns=2))


def _return_text(row: Row) -> str:
    mean = row["return_mean"]
    std = row["return_std"]
    decimals = 0 if abs(mean) + std > _LARGEST_RETURN_WITH_DECIMALS else 2
    return f"{mean:.{decimals}f} ± {std:.{decimals}f}"


def _show_remarks(console: Console, rows: Sequence[Row]) -> None:
    """Print the figures that only some tasks have, and note episodes that diverged."""
    if "nash_conv" in rows[-1]:
        nash_conv = rows[-1]["nash_conv"]
        console.print(f"Each plays against random moves. Their NashConv is {nash_conv:.3f}.")
    for row in rows:
        if "misses" in row:
            miss = f"{100 * median(row['misses']):.1f} cm (median)"
            console.print(f"{row['body']}: the tip ends {miss} from its target.", soft_wrap=True)
        if row.get("diverged"):
            print_note(f"{row['body']}: {row['diverged']} episodes diverged.")


def _show_trial(console: Console, row: Row) -> None:
    """Print a body's verdict, its walking trial and return, its agility, and its joints."""
    trial = row["trial"]
    ground = "" if trial["ground"] == "flat" else f" (ground: {trial['ground']})"
    console.print(f"{row['body']} {verdict(row)}{ground}.", soft_wrap=True)
    lines = [_command_cells(command) for command in trial["commands"]]
    console.print(make_table(_TRIAL_HEADERS, lines, text_columns=1))
    console.print(
        f"Under random commands it scores {row['return_mean']:.0f} ± {row['return_std']:.0f}, and "
        f"falls in {row['fell']} of {len(row['returns'])} episodes.\n"
    )
    if "top_speed" in trial:
        _show_agility(console, trial)
    lines = [_joint_cells(joint) for joint in row["joints"]]
    console.print(make_table(_JOINT_HEADERS, lines, text_columns=1))
    console.print()


def _show_agility(console: Console, trial: Mapping[str, Any]) -> None:
    """Print the scorecard of the agility trial, and what it was played under."""
    console.print(make_table(AGILITY_HEADERS, agility_rows(trial), text_columns=3))
    conditions = {
        "without the terrain": trial["ground"] != "flat",
        f"with the payload of {trial['payload']:g} kg": trial["payload"],
        f"with the latency of {1e3 * trial['latency']:g} ms": trial["latency"],
        "with sight on the stairs": trial["sighted"],
    }
    if applying := [text for text, applies in conditions.items() if applies]:
        console.print(f"The agility trial was played {', '.join(applying)}.")
    console.print()


def _joint_cells(joint: Mapping[str, Any]) -> list[str]:
    """Return one joint's cells, in the order of `_JOINT_HEADERS`."""
    return [
        joint["name"],
        _load_text(joint["peak_torque"], joint["torque_limit"]),
        _load_text(joint["rms_torque"], joint["torque_limit"]),
        _size_text(joint["torque_limit"]) or "none",
        _load_text(joint["peak_speed"], joint["speed_limit"]),
        _size_text(joint["speed_limit"]) or "none",
    ]


def _load_text(load: float | None, limit: float | None) -> str:
    """Return a load, and its share of any limit."""
    if load is None or not limit:
        return _size_text(load)
    return f"{_size_text(load)} {load / limit:4.0%}"


def _size_text(size: float | None) -> str:
    """Return three digits, without the exponent that a large number would get."""
    return _number_text(size, ".0f" if size and size >= 100 else ".3g")


def _command_cells(command: Mapping[str, Any]) -> list[str]:
    """Return one command's cells, in the order of `_TRIAL_HEADERS`."""
    torque = _number_text(command["torque"], ".3g")
    torque_limit = _number_text(command["torque_limit"], ".3g")
    return [
        command["command"],
        _velocity_text(command["asked"]),
        _velocity_text(command["measured"]),
        "yes" if command["fell"] else "no",
        _number_text(command["clearance"], ".0%"),
        _number_text(command["slip"], ".0%"),
        "/".join(text for text in (torque, torque_limit) if text),
        _number_text(command["cost_of_transport"], ".2f"),
    ]


def _velocity_text(velocity: Sequence[float] | None) -> str:
    return " ".join(f"{component:z5.2f}" for component in velocity or ())


def _number_text(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)
