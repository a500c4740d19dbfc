"""`learner.cheap_physics`: a run's shortcuts, the tasks that take them, and what they cost it."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import USER_PREFIX, UserCode
from gnnpolicy.policies.kinds import env_for
from gnnpolicy.rl.acting import first_episodes
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.runs.run import Run
from gnnpolicy.sim.cheap.choice import Chooser
from gnnpolicy.sim.cheap.shortcuts import NO_SHORTCUTS, Shortcuts
from gnnpolicy.tasks.task import TensorTask

_COMPARED_FROM = 200_000  # steps. Before that, the comparison would be much of a run's time.
_EPISODES = 16
_TOLERATED_LOSS = 0.2  # of the return in the copy
_STANDARD_ERRORS = 3
log = logging.getLogger("gnnpolicy")


class CheapPhysics:
    """Chooses once, when a run is planned. Other ranks, and a resumed run, read the record."""

    def __init__(self, config: Config, code: UserCode, is_search: bool) -> None:
        # A search, and siblings, simulate bodies that no check has seen.
        has_other_bodies = is_search or config.task.random.siblings > 0
        self._is_on = config.learner.cheap_physics and not has_other_bodies
        has_user_task = config.task.name.startswith(USER_PREFIX)
        self._chooser = Chooser(has_user_task or bool(code.rewards or code.features))

    def shortcuts_for(self, task: TensorTask) -> Shortcuts:
        return self._chooser.choose(task.body, task.dt) if self._is_on else NO_SHORTCUTS

    def notes(self, bodies: Sequence[StoredBody]) -> list[str]:
        """Return the line that tells the user, if there is anything to tell."""
        changed = [body for body in bodies if body.shortcuts]
        if not changed:
            return []
        phrases = [phrase for body in changed for phrase in body.shortcuts.in_words(body.dt)]
        copies = "a cheaper copy of the model"
        if len(bodies) > 1:
            copies = f"cheaper copies of {len(changed)} of the {len(bodies)} models"
        if unchecked := self._chooser.unchecked:
            copies += f" ({unchecked} were not checked, to save time)"
        return [
            f"Training steps {copies}, with {', '.join(dict.fromkeys(phrases))}. Scores use the "
            "original. --learner.cheap_physics false turns this off."
        ]


def with_shortcuts(task: TensorTask, shortcuts: Shortcuts) -> TensorTask:
    """Return the same task, at the same control period, in the cheaper copy of its model."""
    if not shortcuts:
        return task
    model = shortcuts.model_of(task.body, task.dt)
    cheap_task = task.with_body(replace(task.body, model=model))
    cheap_task.substeps = shortcuts.substeps or task.substeps
    return cheap_task


def compare_models(run: Run, task_of: Callable[[int], TensorTask]) -> dict[str, float]:
    """Score a finished run in the copies and in the originals, and warn if it needs the copies.

    The check before training has random actions, and cannot find all that a policy can exploit.
    """
    bodies = run.policy.bodies
    changed = [index for index, body in enumerate(bodies) if body.shortcuts][:_EPISODES]
    if not changed or run.config.steps < _COMPARED_FROM:
        return {}
    tasks = {index: task_of(index) for index in changed}
    copies = [with_shortcuts(task, bodies[index].shortcuts) for index, task in tasks.items()]
    in_copies = _returns(run, copies)
    in_originals = _returns(run, list(tasks.values()))
    losses = in_copies - in_originals
    chance = _STANDARD_ERRORS * losses.std(ddof=1) / math.sqrt(len(losses))
    if losses.mean() > max(_TOLERATED_LOSS * abs(in_copies.mean()), chance):
        log.warning(
            "The policy scores %.1f in the cheaper copy that it trained in, but %.1f in the "
            "original. Train on in the original, with --init %s --learner.cheap_physics false.",
            in_copies.mean(),
            in_originals.mean(),
            run.path,
        )
    return {"final/copy": fmean(in_copies), "final/original": fmean(in_originals)}


def _returns(run: Run, tasks: Sequence[TensorTask]) -> np.ndarray:
    """Return each simulation's first return with mean actions, in the order of the simulations."""
    sims = math.ceil(_EPISODES / len(tasks))
    env = env_for(tasks, run.config, sims, (run.config.seed, 2))
    episodes = first_episodes(run.policy.actor, env, None)
    return np.array([episode.total for episode in episodes])
