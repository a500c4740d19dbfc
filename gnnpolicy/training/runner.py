"""`Runner`: a rank's loop to the end of a run. Rank 0 also logs, calls back and saves."""

import logging
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error
from gnnpolicy.rl.distributed import ProcessGroup
from gnnpolicy.runs.checkpoint import decode, encode
from gnnpolicy.runs.run import Run
from gnnpolicy.runs.writer import RunWriter
from gnnpolicy.training.signals import deferred_stop

Callback = Callable[[Run, dict[str, Any]], bool | None]

_RUINOUS_KL = 10.0
log = logging.getLogger("gnnpolicy")


class Runner:
    """Every rank has one, and calls `iterate` in step with the others."""

    def __init__(self, run: Run, code: UserCode, pg: ProcessGroup) -> None:
        self.run = run
        self.code = code
        self.pg = pg
        self.steps = 0
        self._warned: set[str] = set()

    def iterate(self) -> dict[str, Any]:
        """Run an update or a generation, and return its metrics."""
        raise NotImplementedError

    def save(self, writer: RunWriter, ranks: Sequence[dict[str, Any]]) -> None:
        """On rank 0, write a checkpoint, with each rank's own state."""
        raise NotImplementedError

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a checkpoint."""
        raise NotImplementedError

    def own_state(self) -> dict[str, Any]:
        """Return what differs between ranks."""
        return {}

    def close(self) -> None:
        """Release what the simulations hold."""

    def run_main(self, writer: RunWriter, callback: Callback | None) -> None:
        """Work as rank 0 until the run is finished or stopped."""
        run = self.run
        saved_at = time.monotonic()
        stop = False
        with deferred_stop() as signals:
            while not stop:
                metrics = self.iterate()
                self._warn(metrics)
                run.metrics.append(metrics)
                writer.append_metrics(metrics)
                wants_stop = True  # should the callback raise, the work so far is still saved
                try:
                    answer = callback(run, metrics) if callback else None
                    wants_stop = answer in (False,)  # by equality, so numpy's False counts
                finally:
                    wants_stop = wants_stop or bool(signals) or self.steps >= run.config.steps
                    save_due = time.monotonic() - saved_at >= run.config.checkpoint_seconds
                    stop, states = self._agree(wants_stop, save_due)
                    if states:
                        self.save(writer, states)
                        saved_at = time.monotonic()
        if not wants_stop:
            raise Error(
                f"A worker was told to stop, so {run.path} was saved at {self.steps:,} steps. "
                "Continue it with --resume."
            )

    def run_worker(self) -> None:
        """Work as another rank for as long as rank 0 does."""
        stop = False
        with deferred_stop() as signals:
            while not stop:
                self.run.metrics.append(self.iterate())
                stop, _ = self._agree(stop=bool(signals), save=False)

    def _agree(self, stop: bool, save: bool) -> tuple[bool, list[dict[str, Any]]]:
        """Return whether any rank would stop and, if rank 0 must save, there each rank's state."""
        votes = self.pg.sum(torch.tensor([int(stop), int(save)]))
        stop, save = (votes > 0).tolist()
        states = self.pg.gather(encode(self.own_state())) if stop or save else []
        return stop, [decode(state) for state in states]

    def _warn(self, metrics: dict[str, Any]) -> None:
        """Say once what is going wrong."""
        # A search expects some bodies to diverge, and drops them.
        if metrics["diverged"] and not self.run.search and "diverged" not in self._warned:
            self._warned.add("diverged")
            log.warning(
                "A simulation diverged. Such episodes end without reward, and are counted in "
                "the metrics. If the physics is the cause, use a smaller timestep or softer servos."
            )
        is_ruined = not metrics.get("kl", 0) < _RUINOUS_KL and "imitation_loss" not in metrics
        if is_ruined and "kl" not in self._warned:
            self._warned.add("kl")
            log.warning(
                f"One update moved the policy by a KL of {metrics['kl']:.3g}, which ruins it. "
                f"Lower the learning rate: --learner.lr is {self.run.config.learner.lr:g}."
            )


RunnerType = Callable[[Run, UserCode, ProcessGroup], Runner]
"""A subclass, or a function that chooses one by the run."""
