"""A search's answer in words and tables, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from gnnpolicy.errors import listed
from gnnpolicy.evolution.codesign import verdict
from gnnpolicy.evolution.codesign.budget import Shortfall
from gnnpolicy.evolution.codesign.objectives import OBJECTIVES
from gnnpolicy.evolution.codesign.requirements import HEAT, MISSION, MISSION_UNITS

_VERDICTS = {
    verdict.BETTER: "The new design is better than the original.",
    verdict.NOISE: "No design gained beyond noise, so the original is returned.",
    verdict.TIMESTEP: "The gain vanished at half the timestep, so the original is returned.",
    verdict.UNSOUND: "The best design proved unsound in the final, so the original is returned.",
    verdict.SHORT: "There is no verdict, so the original is returned.",
    verdict.REQUIRED: "The original is outside your bounds, budgets, requirements or fitness, or "
    "overheats a motor. So the new design is returned whatever it gains.",
    verdict.UNMET: "The best design misses a requirement, so the original is returned.",
    verdict.CLOSEST: "No design meets every requirement. The one that comes closest is returned.",
}
_LIMITS = {
    "rating": "the heat of {joints}, at {share:.0%} of the rated torque",
    "torque": "the torque of {joints}, at the limit for {share:.0%} of the time",
    "speed": "the top speed of {joints}, at the limit for {share:.0%} of the time",
    "heat": "the heat of {joints}, which takes {share:.0%} of the power",
    "friction": "friction: its feet slide at {share:.0%} of its speed",
    "controller": "its controller, with its motors and its grip to spare",
}
_STYLE_TITLES = {"fast": "speed", "cruise": "energy", "loaded": "payload", "mission": "the mission"}
WORTH = (
    "A change's worth is the part of the gain that is lost if it alone is undone. One that is "
    "worth nothing or less may make room for the others, within the budgets of mass and motors."
)
_WHOLE_NUMBERS_FROM = 100  # smaller figures get three significant digits
Comparison = Mapping[str, Any]
"""What `Run.comparison` gives."""


class Table(NamedTuple):
    """Text in rows. The first `words` columns are words, and the rest numbers."""

    headers: list[str]
    rows: list[list[str]]
    words: int = 1


def headline(comparison: Comparison) -> str:
    """Return the verdict, what explains it, and then its limits, a line each."""
    return "\n".join([verdict_line(comparison), *reasons(comparison), *limits(comparison)])


def verdict_line(comparison: Comparison) -> str:
    """Return the verdict alone."""
    return _VERDICTS[comparison["verdict"]]


def _titles(comparison: Comparison) -> dict[str, str]:
    """Return what to call the two finalists, by their keys."""
    won = comparison["verdict"] in verdict.CANDIDATE_WINS
    return {"original": "original", "challenger": "new" if won else "best other"}


def reasons(comparison: Comparison) -> list[str]:
    """Return what each finalist misses and what limits it, and where the search met its bounds."""
    if "rounds" not in comparison or comparison["shortfall"]:
        return []
    lines = []
    if comparison["lineage"]:
        lines.append("The original is a robot that was sized for your brief by rule of thumb.")
    for key, title in _titles(comparison).items():
        body = comparison[key]
        limit = body["limit"]
        cause = _LIMITS[limit["cause"]].format(joints=listed(limit["joints"]), share=limit["share"])
        lines.append(f"The {title} design is limited by {cause}.")
        if body["unmet"]:
            misses = [_miss(name, body, comparison["require"]) for name in body["unmet"]]
            lines.append(f"It fails, since {'; '.join(misses)}.")
        if body["still_improving"]:
            lines.append("It was still improving when its fine-tuning ended. Give more --steps.")
    returned = comparison["challenger" if _has_won(comparison) else "original"]
    if {HEAT, MISSION} & returned["unmet"].keys() and comparison["require"].keys() & MISSION_UNITS:
        lines.append(_binding(comparison["binding"]))
    if on_bounds := [change for change in comparison["worth"] if change["bound"]]:
        names = ", ".join(f"{change['name']} ({change['bound']})" for change in on_bounds)
        lines.append(f"These ended on a bound, so wider bounds may gain more: {names}.")
    if comparison["undone"]:
        lines.append(
            f"These changes were worth nothing, and are undone: {', '.join(comparison['undone'])}."
        )
    if len(comparison["lineage"]) > 1:
        ancestors = [
            f"{ancestor['topology']} in generation {ancestor['generation']}"
            for ancestor in comparison["lineage"]
        ]
        lines.append(f"Its ancestors had {', then '.join(ancestors)}.")
    return lines


def _has_won(comparison: Comparison) -> bool:
    return comparison["verdict"] in verdict.CANDIDATE_WINS


def _miss(name: str, body: Mapping[str, Any], require: Mapping[str, float]) -> str:
    if name == HEAT:
        return f"a motor works at {body['motor_load']:.0%} of its rated torque"
    if name == MISSION:
        return (
            f"on the mission it makes {body['mission_speed']:.2f} m/s, and falls in "
            f"{body['mission_falls']:.0%} of the episodes"
        )
    return f"its {name} misses the {require[name]:g} required by {body['unmet'][name]:.0%}"


def _binding(parts: list[str]) -> str:
    if not parts:
        return "No single requirement binds: it would still fail without any one of them."
    ways = ["at half the speed" if part == "speed" else f"without the {part}" for part in parts]
    return f"What binds is the {' or the '.join(parts)}: it passes {', or '.join(ways)}."


def limits(comparison: Comparison) -> list[str]:
    """Return what the verdict does not show, or why there is none."""
    lines = []
    if shortfall := comparison.get("shortfall"):
        lines.append(Shortfall(**shortfall).explanation())
    elif comparison["verdict"] == verdict.NOISE:
        lines.append("A longer search, or one under another policy, may still find a gain.")
    elif comparison["gain"]:
        lines.append(
            "These figures are from simulation, under this search's policy and one seed. Under "
            "another policy the original can be the better robot."
        )
    if _has_won(comparison):
        has_heat = comparison["challenger"].get("motor_load") and not shortfall
        unchecked = "strength, stiffness or battery" if has_heat else "strength, stiffness or heat"
        lines.append(f"Nothing has checked the new design's {unchecked}.")
    return lines


def scores(comparison: Comparison) -> Table:
    """Return the original beside the best candidate: the objectives, and then ordinary commands.

    Episodes that were too short for a verdict give no rows.
    """
    headers = ["", *_titles(comparison).values(), "better by", "95% interval"]
    if comparison["verdict"] == verdict.SHORT or comparison.get("shortfall"):
        return Table(headers, [])
    return Table(headers, _objective_rows(comparison) + _ordinary_rows(comparison))


def _objective_rows(comparison: Comparison) -> list[list[str]]:
    original = comparison["original"]["scores"]
    candidate = comparison["challenger"]["scores"]
    gain = comparison["gain"]
    rows = []
    for name in original:
        interval = gain["objectives"][name] if gain else None
        title = OBJECTIVES[name].title
        rows.append([title, _number(original[name]), _number(candidate[name]), *_gain(interval)])
    if gain and len(original) > 1:
        rows.append(["mean gain", "", "", *_gain(gain)])
    if gain:
        rows.append(["at half the timestep", "", "", _percent(gain["half_timestep"]), ""])
    return rows


def _ordinary_rows(comparison: Comparison) -> list[list[str]]:
    """Return how both bodies do at ordinary commands. These figures have no gains."""
    original = comparison["original"]
    candidate = comparison["challenger"]
    cruise = f" at {comparison['cruise']:.2g} m/s" if comparison["cruise"] else ""
    titles = {
        "mass": OBJECTIVES["mass"].title,
        "price": OBJECTIVES["price"].title,
        "top_speed": "top speed at the usual gait, m/s",
        "mission_speed": "speed on the mission, m/s",
        "power": f"power{cruise}, W",
        "heat": "of which heat, W",
        "motor_load": "hardest motor's RMS torque over its rating",
        "peak_torque": "peak torque, N m",
        "return_mean": OBJECTIVES["return"].title,
    }
    shown = {OBJECTIVES[name].key for name in original["scores"]}
    rows = [
        [title, _number(original[key]), _number(candidate[key]), "", ""]
        for key, title in titles.items()
        if key not in shown and (original.get(key) or candidate.get(key))
    ]
    bodies = (original, candidate)
    if "mission_falls" in original:
        falls = [f"{body['mission_falls']:.0%}" for body in bodies]
        rows.append(["falls on the mission", *falls, "", ""])
    falls = [f"{body['falls']}/{body['episodes']}" for body in bodies]
    return [*rows, ["falls at ordinary commands", *falls, "", ""]]


def styles(comparison: Comparison) -> Table:
    """Return the values of `task.style` at which each finalist did best."""
    rows = []
    for key, title in _titles(comparison).items() if not comparison["shortfall"] else ():
        for kind, style in comparison[key].get("styles", {}).items():
            figures = [
                f"{style['frequency']:.2f}",
                f"{style['lift']:.3f}",
                f"{style['height']:+z.3f}",
            ]
            rows.append([title, _STYLE_TITLES[kind], style.get("gait", ""), *figures])
    return Table(["best style", "for", "gait", "frequency, Hz", "lift, m", "height, m"], rows, 3)


def motors(comparison: Comparison) -> Table:
    """Return the returned design's bill of motors."""
    rows = [
        [
            row["name"] or "generic",
            listed(row["joints"], most=2),
            str(row["count"]),
            *(f"{row[key]:.3g}" for key in ("peak_torque", "rated_torque", "mass", "gear")),
        ]
        for row in comparison.get("motors", [])
    ]
    headers = ["motor", "in", "count", "peak, N m", "rated, N m", "kg", "extra gear ratio"]
    return Table(headers, rows, words=2)


def chosen(comparison: Comparison) -> Table:
    """Return the winner's parameters, with what each is worth, or else all that has changed."""
    if not comparison.get("worth"):
        return changes(comparison["best"])
    rows = []
    for change in sorted(comparison["worth"], key=lambda change: -(change["worth"] or 0)):
        name = change["name"] + (f" and {change['parts'] - 1} alike" if change["parts"] > 1 else "")
        worth = "" if change["worth"] is None else f"{change['worth']:+z.0%}"
        needed_for = change["needed_for"] or ""
        rows.append([name, change["unit"], *_was_and_now(change), worth, needed_for])
    return Table(["what changed", "unit", "was", "now", "by", "worth", "needed for"], rows, words=2)


def changes(design: Mapping[str, Any]) -> Table:
    """Return how the best design, or one of the front, differs from the original."""
    rows = [[change["name"], change["unit"], *_was_and_now(change)] for change in design["changes"]]
    return Table(["what changed", "unit", "was", "now", "by"], rows, words=2)


def _was_and_now(change: Mapping[str, Any]) -> list[str]:
    """Return both values, and the change as a share if they are measures."""
    was = "" if change["was"] is None else change["was"]
    now = change["now"]
    cells = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in (was, now)]
    is_measure = was and isinstance(now, float)
    return [*cells, f"{now / was - 1:+z.0%}" if is_measure else ""]


def front(comparison: Comparison) -> Table:
    """Return the designs that no other beats at every objective, numbered from 1."""
    objectives = list(comparison["original"]["scores"])
    rows = []
    for number, design in enumerate(comparison.get("front", []), start=1):
        source = design["source"] if design["changes"] else f"{design['source']} (the original)"
        figures = [_number(design["scores"][name]) for name in objectives]
        rows.append([str(number), source, *figures])
    titles = [OBJECTIVES[name].title for name in objectives]
    return Table(["", "Pareto front, before fine-tuning", *titles], rows, words=2)


def _gain(interval: Mapping[str, float] | None) -> list[str]:
    if not interval:
        return ["", ""]
    mean, low, high = (_percent(interval[key]) for key in ("mean", "low", "high"))
    return [mean, f"{low} to {high}"]


def _percent(share: float) -> str:
    return f"{share:+z.1%}"


def _number(value: float | None) -> str:
    if value is None:
        return "none"
    return f"{value:,.0f}" if abs(value) >= _WHOLE_NUMBERS_FROM else f"{value:#.3g}"
