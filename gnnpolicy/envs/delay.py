"""`Delay`: the time that controls take to reach the motors."""

import math

import numpy as np

from gnnpolicy.tasks.state import State


class Delay:
    """Holds each simulation's controls back by `least` control steps, and up to `spread` more."""

    def __init__(self, state: State, least: float, spread: float) -> None:
        self._least, self._spread, self.on = least, spread, bool(least or spread)
        self._ages = np.arange(math.ceil(least + spread) + 1)
        self.history = np.zeros((state.sims, len(self._ages), len(state.body.actions)))
        """The latest controls, newest first, in spans from neutral."""
        self.steps = np.full((state.sims, 1), least)
        """Each simulation's delay."""
        _, self._neutral, self._span, *_ = state.body.scaling

    def draw(self, sims: np.ndarray, rng: np.random.Generator) -> None:
        """Give some simulations new delays."""
        if self._spread:
            self.steps[sims] = self._least + rng.uniform(0, self._spread, (len(sims), 1))

    def clear(self, sims: np.ndarray, ctrl: np.ndarray) -> None:
        """Begin episodes, as if these controls had been given all along."""
        if self.on:
            self.history[sims] = ((ctrl - self._neutral) / self._span)[:, None]

    def __call__(self, ctrl: np.ndarray) -> np.ndarray:
        """Take in the newest controls, and return those that reach the motors."""
        if not self.on:
            return ctrl
        self.history[:, 1:] = self.history[:, :-1].copy()
        self.history[:, 0] = (ctrl - self._neutral) / self._span
        # A delay between two whole steps mixes their controls.
        weights = (1 - np.abs(self.steps - self._ages)).clip(0)[..., None]
        return self._neutral + self._span * (weights * self.history).sum(axis=1)
