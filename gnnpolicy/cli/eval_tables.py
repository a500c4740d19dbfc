"""What `eval` prints: a table of returns, or a table of the walking trial for each body."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from rich.console import Console

from gnnpolicy.cli.notes import print_note
from gnnpolicy.cli.tables import make_table

Row = Mapping[str, Any]
"""One body's entry in what `evaluate` returns."""
_LARGEST_RETURN_WITH_DECIMALS = 20
_TRIAL_HEADERS = ("", "asked", "measured", "fell", "lift", "slip", "N m", "CoT")
_TRIAL_LEGEND = (
    "Motions are ahead and left in m/s, and turning in rad/s. Lift is a foot's clearance over "
    "the standing height, and slip its speed on the floor over the trunk's. N m is the peak "
    "torque and its limit, and CoT the cost of transport."
)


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
    lines = []
    for row in rows:
        cells = [row["body"], row["task"], _return_text(row), f"{row['length']:.0f}"]
        if are_robots:
            falls = f"{row['fell']}/{len(row['returns'])}"
            cells += [f"{row['distance']:.1f}", f"{row['speed']:.2f}", falls]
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
    """Print a body's verdict, a line for each command of the walking trial, and its return."""
    trial = row["trial"]
    ground = "" if trial["ground"] == "flat" else f" (ground: {trial['ground']})"
    console.print(f"{row['body']} {_verdict(row)}{ground}.", soft_wrap=True)
    lines = [_command_cells(command) for command in trial["commands"]]
    console.print(make_table(_TRIAL_HEADERS, lines, text_columns=1))
    console.print(
        f"{_TRIAL_LEGEND}\n"
        f"Under random commands it scores {row['return_mean']:.0f} ± {row['return_std']:.0f}, and "
        f"falls in {row['fell']} of {len(row['returns'])} episodes.\n"
    )


def _verdict(row: Row) -> str:
    if row["trial"]["follows"]:
        return "follows"
    if not row["trial"]["walks"]:
        return "does not walk"
    if row["fell"]:
        return f"walks, but falls in {row['fell']} of {len(row['returns'])} episodes"
    return "walks, but does not follow every command"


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
