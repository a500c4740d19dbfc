"""`Siblings`: another generated robot in each simulation, all of one plan and in one batch."""

from typing import Any

import numpy as np

from gnnpolicy.errors import Error
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.generators.named import plan_of
from gnnpolicy.robots.generators.realistic import PLANS
from gnnpolicy.robots.legs.leg_model import leg_model, wiring
from gnnpolicy.robots.loading import resolve
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Task

FIRST, LAST = 1_000_000, 900_000_000
"""The numbers that are drawn. Training never meets the others, so they can serve for tests."""


class Siblings:
    """Keeps a batch's models, and its task's legs, in step with each simulation's `numbers`."""

    def __init__(self, task: Task, state: State) -> None:
        plan = plan_of(task.body.name)
        if plan is None:
            raise Error(
                f"task.random.siblings needs a generated robot such as robot-0, and "
                f"{task.body.name} is not one. Set it to 0."
            )
        if not isinstance(task, LimbWalk):
            raise Error(
                "task.random.siblings needs a limb policy. Set it to 0, or add "
                "--network.kind limbs."
            )
        if task.body is not task.plain:
            raise Error("Siblings get no terrain and no payload. Set task.random.siblings to 0.")
        self._task, self._state, self._plan = task, state, plan
        self.numbers = np.zeros(state.sims, dtype=np.int64)
        self._built: dict[int, tuple[Body, Any]] = {}

    def draw(self, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Choose new robots for some simulations."""
        families = rng.integers(FIRST // len(PLANS) + 1, LAST // len(PLANS), len(sims))
        self.numbers[sims] = families * len(PLANS) + self._plan

    def build(self) -> list[Body]:
        """Put the chosen robots into the simulations, and return them."""
        numbers = self.numbers.tolist()
        self._built = {n: self._built.get(n) or self._make(n) for n in numbers}
        bodies, legs = zip(*(self._built[n] for n in numbers), strict=True)
        self._state.batch.set_models([body.model for body in bodies])
        self._task.use(legs)
        return list(bodies)

    def _make(self, number: int) -> tuple[Body, Any]:
        body = resolve(f"robot-{number}", self._task.body.config)
        return body, (leg_model(body), wiring(body))
