"""`learner.cheap_physics`: a new run's shortcuts, and the tasks that take them."""

from collections.abc import Sequence
from dataclasses import replace

from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import USER_PREFIX, UserCode
from gnnpolicy.runs.bodies import StoredBody
from gnnpolicy.sim.cheap.choice import Chooser
from gnnpolicy.sim.cheap.shortcuts import NO_SHORTCUTS, Shortcuts
from gnnpolicy.tasks.task import TensorTask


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
