"""`Follower`: keeps an actor up to date with a run that is still training."""

import logging

from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor
from gnnpolicy.runs.opening import open_run, weights_of
from gnnpolicy.runs.run import CHECKPOINT, Run

log = logging.getLogger("gnnpolicy")


class Follower:
    """Loads each new checkpoint's last or best weights, whichever the run was opened with."""

    def __init__(self, run: Run, actor: Actor) -> None:
        self._run = run
        self._actor = actor
        self._last_stamp: tuple[int, int] | None = None
        self.steps: int | None = None
        """How long the weights in use had trained."""

    def poll(self) -> None:
        """Look for a new checkpoint. One that cannot be used leaves the weights as they are."""
        run = self._run
        try:
            status = (run.path / CHECKPOINT).stat()
        except OSError:
            return
        stamp = (
            status.st_ino,
            status.st_mtime_ns,
        )  # each checkpoint is a new file, renamed into place
        if stamp == self._last_stamp:
            return
        self._last_stamp = stamp
        try:
            current_run, checkpoint = open_run(run.path)
            if _purpose(current_run) != _purpose(run):
                raise Error(f"{run.path} now holds another run. Start play again to see that one.")
        except Error as error:
            log.warning("%s The earlier weights stay in use.", error)
            return
        weights = weights_of(checkpoint, run.checkpoint)
        self._actor.load_state_dict(weights["actor"])
        self.steps = weights["steps"]


def _purpose(run: Run) -> tuple[object, ...]:
    """Return what must stay the same for new weights to mean what the old ones did."""
    config = run.config
    bodies = [(body.fingerprint, body.task, body.dt) for body in run.policy.bodies]
    return config.network, config.task, config.body, config.sensors, run.policy.model_spec, bodies
