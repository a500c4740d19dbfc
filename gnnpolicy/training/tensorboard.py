"""Logging a run's metrics for TensorBoard."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from gnnpolicy.errors import require
from gnnpolicy.runs.run import Run
from gnnpolicy.training.runner import Callback


@contextmanager
def logging_before(callback: Callback | None) -> Iterator[Callback]:
    """Yield a callback that logs to `tensorboard/` in the run's folder, then calls the caller's."""
    library = require("tensorboardX", "tensorboard", "TensorBoard logging")
    writer = None

    def log(run: Run, metrics: dict[str, Any]) -> bool | None:
        nonlocal writer
        if writer is None:
            # Absolute, since tensorboardX would upload to a folder that begins with s3: or gs:.
            folder = str(run.path.absolute() / "tensorboard")
            # Purging hides what an interrupted run logged after its last checkpoint.
            writer = library.SummaryWriter(folder, purge_step=metrics["steps"], flush_secs=10)
            stack.callback(writer.close)
        for name, value in metrics.items():
            if math.isfinite(value):
                writer.add_scalar(name, value, metrics["steps"])
        return callback(run, metrics) if callback else None

    with ExitStack() as stack:
        yield log
