"""`Controller`: a policy's weights on one body, in the caller's own MuJoCo loop."""

from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import Config
from gnnpolicy.deploy.pd import PdLoop
from gnnpolicy.deploy.replay import Replay
from gnnpolicy.envs.joint_graph.features import FIELDS
from gnnpolicy.envs.kinds import observation_and_actions
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.policies.pattern.observation import LimbObservation
from gnnpolicy.tasks.gait import LimbWalk
from gnnpolicy.tasks.state import VELOCITY_STAGE
from gnnpolicy.tasks.task import Task

_STATE_FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat")


class ControlStep(nn.Module):
    """Observe, choose the mean action, and map it to controls. An export holds just this."""

    def __init__(self, actor: Actor, task: Task, config: Config) -> None:
        super().__init__()
        self.actor = actor
        self.observation, self.actions = observation_and_actions(config, [task])
        self.blank = torch.zeros(self.observation.graph.num_nodes, 1, self.observation.history_size)
        """The history when an episode begins."""

    def forward(
        self, readings: Tensor, history: Tensor, memory: HiddenState
    ) -> tuple[Tensor, Tensor, HiddenState]:
        """Return the controls of the robot's own channels, and the next history and memory."""
        seen = self.observation(readings, history)
        action, memory = self.actor(seen, self.observation.graph, memory)
        ctrl = self.actions(action.mode, seen).flatten()
        return ctrl, self.observation.remember(history, seen, action.mode), memory


class Controller:
    """Drives one body in the caller's own MuJoCo loop. Get one from `Policy.bind`."""

    @torch.inference_mode(False)  # a recording must see torch's plain operations
    def __init__(self, actor: Actor, task: Task, config: Config) -> None:
        self.model: mujoco.MjModel = task.body.model
        """The model to simulate."""
        self.dt: float = task.dt
        """Seconds between calls of `act`."""
        self._task, self._step = task, ControlStep(actor, task, config)
        self._state, self._history = task.new_state(sims=1), self._step.blank
        self._replay = self._record()
        self._state.bind(() if self._replay else FIELDS)
        self._memory: HiddenState = None
        data = mujoco.MjData(self.model)
        task.body.put_home(data)
        self._ctrl, self._calls = data.ctrl.copy(), 0
        self._pd, self._calls_per_action = None, 1
        if isinstance(task, LimbWalk) and len((pd := PdLoop(task.body)).channels):
            # Torques must follow the joints at every physics step. The network keeps its own rate.
            self._pd, self._calls_per_action, self.dt = pd, task.substeps, self.model.opt.timestep

    def _record(self) -> Replay | None:
        """Record a limb policy's step. A user's own layer or hook must run each time."""
        observation, modules = self._step.observation, self._step.modules()
        hooked = any(one._forward_hooks or one._forward_pre_hooks for one in modules)
        if hooked or not isinstance(observation, LimbObservation):
            return None

        def step(sensors: Tensor, history: Tensor) -> tuple[Tensor, Tensor]:
            return self._step.forward(observation.arrange(sensors), history, None)[:2]

        sensors = torch.from_numpy(observation.sensors([self._state])).float()
        return Replay(step, sensors, self._step.blank)

    def reset(self, data: mujoco.MjData | None = None) -> None:
        """Begin an episode: clear the memory, and put `data`, if given, in the home pose."""
        self._history, self._memory, self._calls = self._step.blank, None, 0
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
        return self._pd(self._ctrl, data) if self._pd else self._ctrl.copy()

    def _choose(self, data: mujoco.MjData, goal: Any) -> None:
        state = self._state
        for name in _STATE_FIELDS:
            getattr(state, name)[0] = getattr(data, name)
        if not np.isfinite(state.batch.state).all():
            raise Error("The state in `data` is not finite: the simulation has diverged. Reset it.")
        state.goal[0], state.steps[0] = self._task.parse_goal(goal), self._calls
        state.batch.forward(stage=VELOCITY_STAGE)
        if self._replay:
            own, history = self._replay(LimbObservation.sensors([state]), self._history.numpy())
            self._history = torch.from_numpy(history)
        else:
            with torch.inference_mode():
                readings = self._step.observation.read([state])
                ctrl, self._history, self._memory = self._step(
                    readings, self._history, self._memory
                )
            own = ctrl.numpy()
        self._ctrl[self._task.body.scaling[0]] = own

    def _check(self, data: mujoco.MjData) -> None:
        if not isinstance(data, mujoco.MjData) or any(
            getattr(data, name).shape != getattr(self._state, name).shape[1:]
            for name in _STATE_FIELDS
        ):
            raise Error(
                "`data` does not belong to this controller's model. Make it with "
                "`mujoco.MjData(controller.model)`, or bind the policy to your own MjModel."
            )
