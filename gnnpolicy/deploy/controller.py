"""`Controller`: a policy's weights on one body, in the caller's own MuJoCo loop."""

from typing import Any

import mujoco
import numpy as np
import torch

from gnnpolicy.config.schema import Config
from gnnpolicy.deploy.control_step import ControlStep
from gnnpolicy.deploy.pd import PdLoop
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask

_STATE_FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat")


class Controller:
    """Drives one body in the caller's own MuJoCo loop. Get one from `Policy.bind`."""

    def __init__(self, actor: Actor, task: TensorTask, config: Config) -> None:
        self.model: mujoco.MjModel = task.body.model
        """The model to simulate."""
        self.dt: float = task.dt
        """Seconds between calls of `act`."""
        kind = kind_of(config.network)
        self._task = task
        self._state = RobotState.of(task, actions=kind.action_count(task.body))
        self._batch = self._state.simulation.batches[0]
        self._step = ControlStep(actor, self._state, config)
        self._history = self._step.blank_history
        self._hidden_state: HiddenState = None
        data = mujoco.MjData(self.model)
        task.body.put_home(data)
        self._ctrl = data.ctrl.copy()
        self._calls = 0
        self._calls_per_action = 1
        self._pd_loop = None
        if kind.gives_joint_targets and len((pd_loop := PdLoop(task.body)).channels):
            # Torques must follow the joints at every physics step. The network keeps its own rate.
            self._pd_loop = pd_loop
            self._calls_per_action = task.substeps
            self.dt = self.model.opt.timestep

    def reset(self, data: mujoco.MjData | None = None) -> None:
        """Begin an episode: clear the memory, and put `data`, if given, in the home pose."""
        self._history = self._step.blank_history
        self._hidden_state = None
        self._calls = 0
        if data is not None:
            self._check(data)
            self._task.body.put_home(data)
            mujoco.mj_forward(self.model, data)

    def act(self, data: mujoco.MjData, *, goal: Any = None) -> np.ndarray:
        """Return the controls, `[nu]`, for the state in `data`, which is left untouched.

        Args:
            data: the simulation. Only its state is read, never its derived fields.
            goal: for `run`, a world heading in radians; for `walk`, (vx, vy, yaw_rate) in m/s and
                rad/s, along the robot's own heading; for `reach`, a world point.
        """
        self._check(data)
        if self._calls % self._calls_per_action == 0:
            self._choose(data, goal)
        self._calls += 1
        return self._pd_loop(self._ctrl, data) if self._pd_loop else self._ctrl.copy()

    @torch.inference_mode()
    def _choose(self, data: mujoco.MjData, goal: Any) -> None:
        state = self._state
        for name in _STATE_FIELDS:
            self._batch.array(name)[0] = getattr(data, name)
        if not np.isfinite(self._batch.state).all():
            raise Error("The state in `data` is not finite: the simulation has diverged. Reset it.")
        self._batch.forward()
        state.simulation.changed()
        state.episodes.command.numpy()[0] = self._task.parse_goal(goal)
        state.episodes.steps.numpy()[0] = self._calls
        controls, self._history, self._hidden_state = self._step(self._history, self._hidden_state)
        self._ctrl[self._task.body.scaling.ctrl] = controls.numpy()

    def _check(self, data: mujoco.MjData) -> None:
        if not isinstance(data, mujoco.MjData) or any(
            getattr(data, name).shape != self._batch.array(name).shape[1:] for name in _STATE_FIELDS
        ):
            raise Error(
                "`data` does not belong to this controller's model. Make it with "
                "`mujoco.MjData(controller.model)`, or bind the policy to your own MjModel."
            )
