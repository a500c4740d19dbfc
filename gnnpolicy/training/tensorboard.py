"""Logging a run's metrics for TensorBoard."""

from pathlib import Path
from typing import Any

from gnnpolicy.errors import require
from gnnpolicy.training.iteration import Callback
from gnnpolicy.training.runs.run import Run


class TensorBoard:
    """Writes events to `tensorboard/` in a run's folder, from the first update on."""

    def __init__(self, run: Path) -> None:
        self._open = require("tensorboardX", "tensorboard", "TensorBoard logging").SummaryWriter
        # Absolute, since tensorboardX would upload to a folder that begins with s3: or gs:.
        self._folder = str(run.absolute() / "tensorboard")
        self._writer: Any = None

    def before(self, callback: Callback | None) -> Callback:
        """Return a callback that logs, and then calls the caller's."""

        def log(run: Run, metrics: dict[str, Any]) -> bool | None:
            steps = metrics["steps"]
            # Purging hides what an interrupted run logged after its last checkpoint.
            self._writer = self._writer or self._open(self._folder, purge_step=steps, flush_secs=10)
            for name, value in metrics.items():
                self._writer.add_scalar(name, value, steps)
            return callback(run, metrics) if callback else None

        return log

    def close(self) -> None:
        if self._writer:
            self._writer.close()
