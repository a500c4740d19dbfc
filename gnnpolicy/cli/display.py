"""Tables on stdout and notes on stderr. Names from users' files are never read as markup."""

import io
import logging
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from gnnpolicy.config.task import TOP_LEVEL


class _ToStderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a progress bar swaps it to print above itself.
        print(f"note: {record.getMessage()}", file=sys.stderr)


@contextmanager
def notes() -> Iterator[None]:
    """Print the library's notes while the block runs."""
    logger, handler = logging.getLogger("gnnpolicy"), _ToStderr()
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def show(command: str, result: dict[str, Any]) -> None:
    """Print what a command's `--json` would hold, for people."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that knows only ASCII
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    views = {"train": _train, "evolve": _evolve, "eval": _eval, "inspect": _inspect, "list": _list}
    views |= {"compare": _compare}
    views.get(command, _written)(console, result)


def _table(headers: Sequence[str], rows: Iterable[Sequence[object]], text: int) -> Table:
    """Return a table whose first `text` columns are words, and the rest numbers."""
    columns = [
        Column(header, justify="left" if i < text else "right", overflow="fold")
        for i, header in enumerate(headers)
    ]
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    return table


def _train(console: Console, result: dict[str, Any]) -> None:
    score = "Too few episodes have ended to give a return."
    if result["return"] is not None:
        score = f"Return, with exploration noise: {result['return']:.4g}."
    if "start_return" in result:
        score += f" The starting policy scored {result['start_return']:.4g}."
    if "terrain_level" in result:
        score += f" It reached terrain level {result['terrain_level']:.1f} of {TOP_LEVEL}."
    console.print(
        f"Trained for {result['steps']:,} steps in {result['seconds']:.0f} s "
        f"({result['steps_per_second']:,.0f} steps/s). {score}\n"
        f"Score it with: gnnpolicy eval {shlex.quote(result['run'])}",
        soft_wrap=True,
    )


def _evolve(console: Console, result: dict[str, Any]) -> None:
    console.print(
        f"Tried {result['bodies']:,} bodies in {result['steps']:,} steps and "
        f"{result['seconds']:.0f} s, and dropped {result['dropped']:,} as unsound.",
        soft_wrap=True,
    )
    best = result["best"]
    found = f"The best has fitness {best['fitness']:.4g}: {best['file']}"
    if "verdict" in result:
        from gnnpolicy.viz import answer

        console.print()
        for table in (answer.changes(best), answer.front(result), answer.scores(result)):
            if table.rows:
                console.print(_table(*table), "")
        found = f"{answer.headline(result)}\nIts file is {best['source']}"
    watch = f"Watch it with: gnnpolicy render {shlex.quote(result['run'])} --out best.mp4"
    console.print(f"{found}\n{watch}", soft_wrap=True)


def _compare(console: Console, result: dict[str, Any]) -> None:
    from gnnpolicy.viz import standings

    console.print(standings.BY_BODY, _table(*standings.by_body(result)), "")
    console.print(standings.BY_SEED, _table(*standings.by_seed(result)), "")
    summary = _table(*standings.summary(result))
    summary.padding = (0, 1, 0, 0)  # to fit 80 columns
    console.print(summary, "")
    written = f"The tables, curves.pdf and report.html are in {result['folder']}"
    console.print(*standings.remarks(result), written, sep="\n", soft_wrap=True)


def _eval(console: Console, result: dict[str, Any]) -> None:
    if "trial" in result["results"][0]:
        for row in result["results"]:
            _trial(console, row)
        return
    robots, rows = "speed" in result["results"][0], []
    for row in result["results"]:
        digits = 0 if abs(row["return_mean"]) + row["return_std"] > 20 else 2
        score = f"{row['return_mean']:.{digits}f} ± {row['return_std']:.{digits}f}"
        rows.append([row["body"], row["task"], score, f"{row['length']:.0f}"])
        if robots:
            falls = f"{row['fell']}/{len(row['returns'])}"
            rows[-1] += [f"{row['distance']:.1f}", f"{row['speed']:.2f}", falls]
    headers = ("body", "task", "return", "steps", "metres", "m/s", "fell")
    console.print(_table(headers[: len(rows[0])], rows, 2))
    if "nash_conv" in row:
        console.print(f"Each plays against random moves. Their NashConv is {row['nash_conv']:.3f}.")
    for row in result["results"]:
        if "misses" in row:
            miss = f"{100 * median(row['misses']):.1f} cm (median)"
            console.print(f"{row['body']}: the tip ends {miss} from its target.", soft_wrap=True)
        if row.get("diverged"):
            print(f"note: {row['body']}: {row['diverged']} episodes diverged.", file=sys.stderr)


def _verdict(row: dict[str, Any]) -> str:
    if row["trial"]["follows"]:
        return "follows"
    if not row["trial"]["walks"]:
        return "does not walk"
    if row["fell"]:
        return f"walks, but falls in {row['fell']} of {len(row['returns'])} episodes"
    return "walks, but does not follow every command"


def _trial(console: Console, row: dict[str, Any]) -> None:
    def motion(values: Sequence[float] | None) -> str:
        return " ".join(f"{round(x, 2) + 0:5.2f}" for x in values or ())

    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    trial, rows = row["trial"], []
    for one in trial["commands"]:
        torques = [shown(one[key], ".3g") for key in ("torque", "torque_limit")]
        rows.append(
            [
                *(one["command"], motion(one["asked"]), motion(one["measured"])),
                "yes" if one["fell"] else "no",
                *(shown(one["clearance"], ".0%"), shown(one["slip"], ".0%")),
                *("/".join(filter(None, torques)), shown(one["cost_of_transport"], ".2f")),
            ]
        )
    ground = "" if trial["ground"] == "flat" else f" (ground: {trial['ground']})"
    console.print(f"{row['body']} {_verdict(row)}{ground}.", soft_wrap=True)
    console.print(_table(("", "asked", "measured", "fell", "lift", "slip", "N m", "CoT"), rows, 1))
    console.print(
        "Motions are ahead and left in m/s, and turning in rad/s. Lift is a foot's clearance over "
        "the standing height, and slip its speed on the floor over the trunk's. N m is the peak "
        "torque and its limit, and CoT the cost of transport.\n"
        f"Under random commands it scores {row['return_mean']:.0f} ± {row['return_std']:.0f}, and "
        f"falls in {row['fell']} of {len(row['returns'])} episodes.\n"
    )


def _inspect(console: Console, result: dict[str, Any]) -> None:
    console.print(
        f"{result['body']}: {result['root']} root, {result['mass']:.4g} kg, "
        f"task {result['task']}, an action every {result['dt']:g} s\n",
        soft_wrap=True,
    )
    if result["legs"]:
        console.print(
            f"It stands {result['height']:.3g} m high on {len(result['legs'])} legs. "
            f"Forward is {result['forward']}, and up is {result['up']}.\n",
            soft_wrap=True,
        )
        legs = [
            (index, leg["foot"], ", ".join(leg["joints"]))
            for index, leg in enumerate(result["legs"])
        ]
        console.print(_table(("leg", "foot", "joints, from the hip"), legs, 3), "")
    sources: dict[tuple[int, str], list[str]] = {}
    for edge in result["edges"]:
        sources.setdefault((edge["target"], edge["type"]), []).append(str(edge["source"]))
    home = result["home"]
    nodes = [
        (
            *(node["id"], node["type"], node["name"]),
            *(" ".join(sources.get((node["id"], kind), [])) for kind in ("parent", "coupling")),
            f"{home[node['name']]:z.3f}" if node["id"] and node["name"] in home else "",
        )
        for node in result["nodes"]
    ]
    console.print(_table(("node", "type", "name", "parent", "coupled to", "home"), nodes, 3), "")
    actions = [
        (a["ctrl"], a["kind"], a["target"], a["node"], f"{a['low']:.4g}", f"{a['high']:.4g}")
        for a in result["actions"]
    ]
    console.print(_table(("ctrl", "kind", "drives", "node", "at -1", "at +1"), actions, 3))
    for note in result["notes"]:
        print(f"note: {note}", file=sys.stderr)


def _written(console: Console, result: dict[str, Any]) -> None:
    console.print(f"Wrote {result['file']}", soft_wrap=True)


def _list(console: Console, result: dict[str, Any]) -> None:
    console.print(_table(("body", ""), result["bodies"].items(), 2), "")
    console.print(_table(("task", ""), result["tasks"].items(), 2), "")
    console.print(_table(("design space", ""), result["spaces"].items(), 2), "")
    console.print(_table(("shipped policy", ""), result["policies"].items(), 2), "")
    console.print(f"presets: {', '.join(result['presets'])}")
