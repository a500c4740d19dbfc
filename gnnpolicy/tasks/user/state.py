"""`State`: the simulations of one robot, as the user's tasks, terms and features see them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnnpolicy.errors import Error, suggest
from gnnpolicy.sim.batch import MJDATA_FIELDS
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import RobotState

_DERIVED = ("root_position", "height", "heading", "forward", "up", "ang_vel", "tip", "torque")
_OF_EPISODE = ("velocity", "action", "raw_action", "last_action", "steps")
_OF_FEET = (
    *("position", "velocity", "height", "force", "contact", "other_contacts"),
    *("air_time", "landed_after", "landing_speed"),
)


class State:
    """Arrays whose first axis is the simulation, in SI units and the world's frame.

    Any array of `MjData`, such as `qpos` or `site_xpos`, is one too. Writes count in those, in
    `memory` and in `goal`. The others are copies. Do not keep a state after the call.

    Attributes:
        sims: the number of simulations. `body` is the `Body`.
        root_position: the root link's centre of mass. `velocity` is its mean over the step.
        height: of that point above the ground. `heading` is its turn from +x.
        forward: with `up`, the root's directions. `ang_vel` is its angular velocity.
        tip: the end of the longest limb.
        action: with `last_action`, in [-1, 1].
        steps: control steps since the reset.
        memory: three numbers for the task to keep, which are zeroed with each episode.
        goal: what is asked. For `walk` it is (vx, vy, yaw_rate).
        torque: what the motors give the joints, `[sims, nv]`.
        feet.position: with `feet.velocity`, of each foot's lowest point, `[sims, legs, 3]`.
        feet.height: above the ground under it, `[sims, legs]`.
        feet.contact: whether it touches something. `feet.air_time` is the seconds since it did.
        feet.landed_after: in the step of a landing, the seconds in the air, and else 0.
            `feet.landing_speed` is then its speed downward.
        feet.force: of all contacts on the foot's body, `[sims, legs, 3]`.
        feet.other_contacts: whether each link touches something, other than with a foot.
    """

    def __init__(self, state: RobotState) -> None:
        self._state = state
        self.body = state.robot_tasks[0].body
        self.sims = state.sims
        self.feet = _NumpyFeet(state)
        self.memory = _to_numpy(state.episodes.memory)
        """For the task to keep what it likes. It is checkpointed, and zeroed with each episode."""
        self.goal = _to_numpy(state.episodes.command[:, : state.robot_tasks[0].goal_size])

    def __getattr__(self, name: str) -> np.ndarray:
        if name in _DERIVED:
            return _to_numpy(getattr(self._state, name))
        if name in _OF_EPISODE:
            return _to_numpy(getattr(self._state.episodes, name))
        if name in MJDATA_FIELDS:
            return self._state.simulation.batches[0].array(name)
        known = [*_DERIVED, *_OF_EPISODE, "action_rate", *sorted(MJDATA_FIELDS)]
        raise AttributeError(f"The state has no '{name}'. {suggest(name, known)}")

    @property
    def action_rate(self) -> np.ndarray:
        """The mean squared change from the last action to this one, `[sims]`."""
        return _to_numpy(rewards.action_rate(self._state))

    def contact_forces(self) -> np.ndarray:
        """Return `cfrc_ext`, `[sims, nbody, 6]`."""
        return _to_numpy(self._state.data("cfrc_ext"))


class _NumpyFeet:
    def __init__(self, state: RobotState) -> None:
        self._feet = state.feet

    def __getattr__(self, name: str) -> np.ndarray:
        if name not in _OF_FEET:
            raise AttributeError(f"The feet have no '{name}'. {suggest(name, _OF_FEET)}")
        return _to_numpy(getattr(self._feet, name))


@contextmanager
def numpy_view(state: RobotState) -> Iterator[State]:
    """Yield one robot's state in numpy, and then keep what was written to its memory and goal."""
    view = State(state)
    yield view
    state.episodes.memory.copy_(torch.as_tensor(view.memory))
    state.episodes.command[:, : state.robot_tasks[0].goal_size] = torch.as_tensor(view.goal)


def per_simulation(function: str, values: ArrayLike, state: RobotState, dtype: type) -> Tensor:
    """Return what one of the user's functions gave, if it is one value for each simulation."""
    if np.shape(values) != (state.sims,):
        raise Error(
            f"{function} must return one value per simulation, shape "
            f"({state.sims},), but returned shape {np.shape(values)}."
        )
    return state.tensor(np.asarray(values, dtype=dtype))


def _to_numpy(tensor: Tensor) -> np.ndarray:
    """Return a copy, which the user may change freely."""
    return tensor.numpy().copy()
