"""Print a command's result for people. Names from users' files are never read as markup."""

import io
import shlex
import sys
from collections.abc import Callable
from typing import Any

from rich.console import Console

from gnnpolicy.cli.eval_tables import show_eval
from gnnpolicy.cli.inspect_tables import show_inspect
from gnnpolicy.cli.replay_tables import show_replay
from gnnpolicy.cli.tables import make_table

_KEPT = {"trained": "trained", "start": "starting"}
_PIPED_WIDTH = 200  # columns, so that a table in a file or a pipe is not folded


def show(command: str, result: dict[str, Any]) -> None:
    """Print what a command's `--json` would hold, for people."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # for a terminal that knows only ASCII
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    views: dict[str, Callable[[Console, dict[str, Any]], None]] = {
        "train": _show_train,
        "evolve": _show_evolve,
        "compare": _show_compare,
        "eval": show_eval,
        "inspect": show_inspect,
        "replay": show_replay,
        "list": _show_list,
    }
    view = views.get(command, _show_written_file)
    view(console, result)


def _show_train(console: Console, result: dict[str, Any]) -> None:
    score = ""
    if result["return"] is not None:
        score = f" Return, with exploration noise: {result['return']:.4g}."
        if "start_return" in result:
            score += f" It began at {result['start_return']:.4g}."
    if "kept" in result:
        kept = _KEPT[result["kept"]]
        score += f"\nIn a final test the {kept} weights did better, so the run has those."
    console.print(
        f"Trained for {result['steps']:,} steps in {result['seconds']:.0f} s "
        f"({result['steps_per_second']:,.0f} steps/s).{score}\n"
        f"Score it with: gnnpolicy eval {shlex.quote(result['run'])}",
        soft_wrap=True,
    )


def _show_evolve(console: Console, result: dict[str, Any]) -> None:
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
        tables = (answer.chosen, answer.motors, answer.styles, answer.front, answer.scores)
        for table in (make(result) for make in tables):
            if table.rows:
                console.print(make_table(*table), "")
        if result.get("worth"):
            console.print(answer.WORTH, soft_wrap=True)
        found = f"{answer.headline(result)}\nIts file is {best['source']}"
    run = shlex.quote(result["run"])
    watch = f"Watch it with: gnnpolicy render {run} --out best.mp4"
    if "verdict" in result:
        watch = (
            f"See both move, and each joint's load, with: gnnpolicy report {run} --out best.html"
        )
    console.print(f"{found}\n{watch}", soft_wrap=True)


def _show_compare(console: Console, result: dict[str, Any]) -> None:
    from gnnpolicy.viz import standings

    console.print(standings.BY_BODY, make_table(*standings.by_body(result)), "")
    console.print(standings.BY_SEED, make_table(*standings.by_seed(result)), "")
    if standings.has_agility(result):
        console.print(standings.AGILITY, make_table(*standings.agility(result)), "")
    summary = make_table(*standings.summary(result))
    summary.padding = (0, 1, 0, 0)  # to fit 80 columns
    console.print(summary, "")
    written = f"The tables, curves.pdf and report.html are in {result['folder']}"
    console.print(*standings.remarks(result), written, sep="\n", soft_wrap=True)


def _show_written_file(console: Console, result: dict[str, Any]) -> None:
    console.print(f"Wrote {result['file']}", soft_wrap=True)


def _show_list(console: Console, result: dict[str, Any]) -> None:
    headers = {
        "bodies": "body",
        "tasks": "task",
        "spaces": "design space",
        "policies": "shipped policy",
    }
    for key, header in headers.items():
        console.print(make_table((header, ""), result[key].items(), text_columns=2), "")
    console.print(f"presets: {', '.join(result['presets'])}")
