"""`Motion`: what a robot does under random actions, for other models to repeat."""

from typing import NamedTuple

import mujoco
import numpy as np
from mujoco import mjtState

from gnnpolicy.robots.body import Body

_EPISODES = 8
_STRETCHES = 4  # in each episode
_STRETCH_SECONDS = 0.1  # contacts make any two models part ways soon after
_LARGEST_NOISE = 0.7  # of the actions in the last episode. The first ones are gentler.
_STATE = mjtState.mjSTATE_INTEGRATION
_TINY = 1e-30


class Difference(NamedTuple):
    """How another model's motion compares with the original's, over all stretches."""

    error: float
    """The distance between their ends, over the distance moved. Joints count by their inertia."""
    energy: float
    """The kinetic energy gained or lost at the ends, as a share of the original's."""
    speeds: float
    """Likewise for squared speeds, in which a light joint that chatters counts like any other."""


class _Ends(NamedTuple):
    """Each is `[stretches, nv]`."""

    shift: np.ndarray
    qvel: np.ndarray


def control_steps(dt: float) -> int:
    """Return how many a `Motion` has, at a control period of `dt` seconds."""
    return _EPISODES * _STRETCHES * _stretch_length(dt)


def _stretch_length(dt: float) -> int:
    return max(1, round(_STRETCH_SECONDS / dt))


class Motion:
    """Episodes from the home pose, cut into short stretches. The same body gives the same ones.

    Another model begins each stretch in the original's state, and gets the same controls.
    """

    def __init__(self, body: Body, dt: float, substeps: int) -> None:
        model = body.model
        self._model = model
        self._data = mujoco.MjData(model)
        self._stretches: list[tuple[np.ndarray, np.ndarray]] = []
        self._constraint_counts: list[int] = []
        self.is_sound = True
        """False if MuJoCo has warned, of a blow-up or of a lack of memory."""
        rng = np.random.default_rng(0)
        length = _stretch_length(dt)
        ends = []
        for noise in np.linspace(0, _LARGEST_NOISE, _EPISODES + 1)[1:]:
            body.put_home(self._data)
            for _ in range(_STRETCHES):
                start = np.empty(mujoco.mj_stateSize(model, _STATE))
                mujoco.mj_getState(model, self._data, start, _STATE)
                held = rng.standard_normal(len(body.actions))
                actions = noise * (held + rng.standard_normal((length, len(body.actions))))
                controls = np.tile(self._data.ctrl, (length, 1))
                body.write_ctrl(controls, actions.clip(-1, 1))
                self._stretches.append((start, controls))
                ends.append(self._play(model, self._data, controls, substeps))
                self._constraint_counts.append(self._data.nefc)
            self.is_sound &= not self._data.warning.number.any()
        self._ends = _Ends(*np.swapaxes(ends, 0, 1))

    @property
    def constraints(self) -> float:
        """The mean number of rows that the solver had."""
        return float(np.mean(self._constraint_counts))

    def compare(self, model: mujoco.MjModel, substeps: int) -> Difference:
        """Repeat the stretches in a model of the same sizes. A blow-up differs infinitely."""
        data = mujoco.MjData(model)
        ends = []
        for start, controls in self._stretches:
            mujoco.mj_setState(model, data, start, _STATE)
            ends.append(self._play(model, data, controls, substeps))
            if data.warning.number.any():
                return Difference(np.inf, np.inf, np.inf)
        other = _Ends(*np.swapaxes(ends, 0, 1))
        original = self._ends
        inertia = self._model.dof_M0
        return Difference(
            error=_ratio(other.shift - original.shift, original.shift, inertia) ** 0.5,
            energy=abs(_ratio(other.qvel, original.qvel, inertia) - 1),
            speeds=abs(_ratio(other.qvel, original.qvel, np.ones_like(inertia)) - 1),
        )

    @staticmethod
    def _play(
        model: mujoco.MjModel, data: mujoco.MjData, controls: np.ndarray, substeps: int
    ) -> np.ndarray:
        """Return the change of position and the last velocity, `[2, nv]`."""
        start = data.qpos.copy()
        for control in controls:
            data.ctrl[:] = control
            mujoco.mj_step(model, data, substeps)
        shift = np.empty(model.nv)
        mujoco.mj_differentiatePos(model, shift, 1.0, start, data.qpos)
        return np.stack([shift, data.qvel])


def _ratio(values: np.ndarray, reference: np.ndarray, weights: np.ndarray) -> float:
    """Return the ratio of two weighted sums of squares."""
    return float((weights * values**2).sum() / ((weights * reference**2).sum() + _TINY))
