"""Training's progress, on stderr: a bar on a terminal, and else a line now and then."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

from gnnpolicy.config.task import TOP_LEVEL

_SECONDS_PER_LINE = 15


@contextmanager
def progress_bar() -> Iterator[Callable[[Any, dict[str, Any]], None]]:
    """Yield a callback for `train` or `evolve`."""
    console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
    columns = BarColumn(24), TaskProgressColumn(), TimeRemainingColumn(), "{task.description}"
    bar = Progress(*columns, console=console, auto_refresh=False, redirect_stdout=False)
    row = bar.add_task("")
    printed_at, reached = time.monotonic(), None

    def update(run: Any, metrics: dict[str, Any]) -> None:
        nonlocal printed_at, reached
        steps = metrics["steps"]
        reached = run.path, steps
        status = "first episodes under way"
        if metrics["return"] is not None and math.isfinite(metrics["return"]):
            status = f"return {metrics['return']:.4g}"
        if "terrain/level" in metrics:
            status += f", terrain level {metrics['terrain/level']:.1f} of {TOP_LEVEL}"
        if "best" in metrics:
            best = f"body {metrics['best']}, fitness {metrics['best_fitness']:.4g}"
            status = f"generation {metrics['generation']}, best so far {best}"
        if "round" in metrics:
            status = f"round {metrics['round']} of the final, {best}"
        if "round" in metrics and "original_fitness" in metrics:  # only then at its own pace
            status += f" against the original's {metrics['original_fitness']:.4g}"
        status += f", {metrics['steps_per_second']:,.0f} steps/s"
        scores = [f"{key[5:]} {value:.4g}" for key, value in metrics.items() if key[:5] == "eval/"]
        if scores:
            console.print(f"{steps:,} steps, with mean actions: {', '.join(scores)}")
        if console.is_terminal:
            bar.start()
            bar.update(
                row, completed=steps, total=run.config.steps, description=status, refresh=True
            )
        elif time.monotonic() - printed_at >= _SECONDS_PER_LINE:
            printed_at = time.monotonic()
            console.print(f"{steps:,} of {run.config.steps:,} steps: {status}")

    try:
        yield update
    except (KeyboardInterrupt, SystemExit):
        if reached:
            console.print(f"Stopped at {reached[1]:,} steps. Continue {reached[0]} with --resume.")
        raise
    finally:
        if console.is_terminal:
            bar.stop()
