"""Make each simulation differ from the model, as a real robot would."""

import math
from dataclasses import replace

import numpy as np
from mujoco import mjtGain

from gnnpolicy.config.schema import Config
from gnnpolicy.config.task import RandomConfig
from gnnpolicy.errors import Error
from gnnpolicy.tasks.state import State

NOMINAL = RandomConfig()
SECONDS_PER_PUSH = 2.0


def nominal(config: Config) -> Config:
    """Return the settings with all randomisation off."""
    return replace(config, task=replace(config.task, random=NOMINAL))


def vary_models(state: State, config: RandomConfig, rng: np.random.Generator) -> None:
    """Give each simulation masses, friction and motors of its own, for good."""
    model, expand = state.body.model, state.batch.expand
    if config.siblings and (config.mass or config.friction or config.motor):
        raise Error(
            "Siblings already differ in mass, friction and motors. "
            "Set task.random.siblings to 0, or those three."
        )

    def factors(share: float, count: int) -> np.ndarray:
        return rng.uniform(1 - share, 1 + share, (state.sims, count, 1))

    if config.friction:
        # One factor for all, since a contact takes the larger friction of its two geoms.
        factor = factors(config.friction, 1)
        expand("geom_friction")[..., :1] *= factor
        if model.npair:
            expand("pair_friction")[..., :2] *= factor
    if config.motor:
        factor = factors(config.motor, model.nactuator)
        # Scaling gain and bias alike changes a servo's force, and not where it settles.
        columns = np.zeros(model.actuator_gainprm.shape, dtype=bool)
        muscle = model.actuator_gaintype == mjtGain.mjGAIN_MUSCLE.value
        electric = model.actuator_gaintype == mjtGain.mjGAIN_DCMOTOR.value
        columns[~muscle & ~electric, :3] = columns[muscle, 2:4] = True
        for field in ("actuator_gainprm", "actuator_biasprm"):
            expand(field)[:] *= np.where(columns, factor, 1.0)
        expand("actuator_gainprm")[:, electric, :1] /= factor[:, electric]  # the resistance
        expand("actuator_forcerange")[:] *= factor
        for action in state.body.actions:
            if (joint := state.body.nodes[action.node].joint) >= 0:
                limit = model.jnt_actfrcrange[joint] * factor[:, action.actuator]
                expand("jnt_actfrcrange")[:, joint] = limit
    if config.mass:
        links = state.body.robot.bodies
        factor = factors(config.mass, len(links))
        expand("body_mass")[:, links] *= factor[..., 0]
        expand("body_inertia")[:, links] *= factor
        state.batch.set_const()


class Delay:
    """Holds each simulation's controls back by its own time, of up to `steps` control steps."""

    def __init__(self, state: State, steps: float, rng: np.random.Generator) -> None:
        self.steps = steps
        ages = np.arange(math.ceil(steps) + 1)
        self.history = np.zeros((state.sims, len(ages), len(state.body.actions)))
        """The latest controls, newest first, in spans from neutral."""
        _, self._neutral, self._span, *_ = state.body.scaling
        delays = rng.uniform(0, steps, (state.sims, 1)) if steps else np.zeros((state.sims, 1))
        # A delay between two whole steps mixes their controls.
        self._weights = (1 - np.abs(delays - ages)).clip(0)[..., None]

    def clear(self, sims: np.ndarray, ctrl: np.ndarray) -> None:
        """Begin episodes, as if these controls had been given all along."""
        if self.steps:
            self.history[sims] = ((ctrl - self._neutral) / self._span)[:, None]

    def __call__(self, ctrl: np.ndarray) -> np.ndarray:
        """Take in the newest controls, and return those that reach the motors."""
        if not self.steps:
            return ctrl
        self.history[:, 1:] = self.history[:, :-1].copy()
        self.history[:, 0] = (ctrl - self._neutral) / self._span
        return self._neutral + self._span * (self._weights * self.history).sum(axis=1)
