"""Training's progress, on stderr: a bar on a terminal, and else a line now and then."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from gnnpolicy.config.task import TOP_LEVEL

if TYPE_CHECKING:
    from gnnpolicy.runs.run import Run

_SECONDS_PER_LINE = 15


@contextmanager
def progress_bar() -> Iterator[Callable[["Run", dict[str, Any]], None]]:
    """Yield a callback for `train` or `evolve`."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = BarColumn(24), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}"
    bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False)
    bar_id = bar.add_task("")
    printed_at = time.monotonic()
    advice_if_stopped = ""

    def update(run: "Run", metrics: dict[str, Any]) -> None:
        nonlocal printed_at, advice_if_stopped
        steps = metrics["steps"]
        advice_if_stopped = f"Stopped at {steps:,} steps. Continue {run.path} with --resume."
        status = _status(metrics)
        scores = [
            f"{key.removeprefix('eval/')} {value:.4g}"
            for key, value in metrics.items()
            if key.startswith("eval/")
        ]
        if scores:
            console.print(f"{steps:,} steps, with mean actions: {', '.join(scores)}")
        if console.is_terminal:
            bar.start()
            bar.update(
                bar_id, completed=steps, total=run.config.steps, description=status, refresh=True
            )
        elif time.monotonic() - printed_at >= _SECONDS_PER_LINE:
            printed_at = time.monotonic()
            # Updates and a search's final are never cut short, so they may pass the budget.
            budget = f" of {run.config.steps:,}" if steps <= run.config.steps else ""
            console.print(f"{steps:,}{budget} steps: {status}")

    try:
        yield update
    except (KeyboardInterrupt, SystemExit):
        if advice_if_stopped:
            console.print(advice_if_stopped)
        raise
    finally:
        if console.is_terminal:
            bar.stop()


def _status(metrics: dict[str, Any]) -> str:
    """Return the words beside the bar: how well it goes, and how fast."""
    status = _search_status(metrics) if "best" in metrics else _training_status(metrics)
    return f"{status}, {metrics['steps_per_second']:,.0f} steps/s"


def _training_status(metrics: dict[str, Any]) -> str:
    status = "first episodes under way"
    if metrics["return"] is not None and math.isfinite(metrics["return"]):
        status = f"return {metrics['return']:.4g}"
    if "terrain/level" in metrics:
        status += f", terrain level {metrics['terrain/level']:.1f} of {TOP_LEVEL}"
    return status


def _search_status(metrics: dict[str, Any]) -> str:
    best = f"body {metrics['best']}, fitness {metrics['best_fitness']:.4g}"
    if "round" not in metrics:
        return f"generation {metrics['generation']}, best so far {best}"
    status = f"round {metrics['round']} of the final, {best}"
    # The original is shown only in the final, since only there is it scored at its own speed.
    if "original_fitness" in metrics:
        status += f" against the original's {metrics['original_fitness']:.4g}"
    return status
