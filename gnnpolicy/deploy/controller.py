"""`Controller`: a policy's weights on one body, in the caller's own MuJoCo loop."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
import torch
from numpy.typing import ArrayLike

from gnnpolicy.config.schema import Config
from gnnpolicy.deploy.control_step import ControlStep
from gnnpolicy.deploy.held import HeldJoints
from gnnpolicy.deploy.pd import PdLoop
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, checked_numbers
from gnnpolicy.tasks.walking.scan import OFFSETS, scan_points
from gnnpolicy.tasks.walking.style import parse_style

_STATE_FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat")


class Controller:
    """Drives one body in the caller's own MuJoCo loop. Get one from `Policy.bind`."""

    def __init__(self, actor: Actor, task: TensorTask, config: Config) -> None:
        self.model: mujoco.MjModel = task.body.model
        """The model to simulate."""
        self.dt: float = task.dt
        """Seconds between calls of `act`."""
        kind = kind_of(config.network)
        self._kind = kind
        self._task = task
        self._held_joints = HeldJoints(task.body)
        self._usual_style = parse_style(task.body, config.task.style)
        self._state = RobotState.of(task, actions=kind.action_count(task.body))
        self._batch = self._state.simulation.batches[0]
        self._step = ControlStep(actor, self._state, config)
        self._history = self._step.blank_history
        self._hidden_state: HiddenState = None
        data = mujoco.MjData(self.model)
        task.body.put_home(data)
        self._ctrl = data.ctrl.copy()
        self._heights: np.ndarray | None = None
        self._blind_scan = torch.zeros(1, len(OFFSETS) * len(task.body.legs), dtype=torch.float64)
        self._calls = 0
        self._calls_per_action = 1
        self._pd_loop = None
        if kind.gives_joint_targets and len((pd_loop := PdLoop(task.body)).channels):
            # Torques must follow the joints at every physics step. The network keeps its own rate.
            self._pd_loop = pd_loop
            self._calls_per_action = task.substeps
            self.dt = self.model.opt.timestep

    @property
    def scan_points(self) -> np.ndarray:
        """Where `heights` are measured: m ahead and left of the root link's origin, `[n, 2]`.

        The points turn with the robot's heading, and do not tilt with it.
        """
        self._kind.check_style()
        return scan_points(self._task.body)

    def reset(self, data: mujoco.MjData | None = None) -> None:
        """Begin an episode: clear the memory, and put `data`, if given, in the home pose."""
        self._history = self._step.blank_history
        self._hidden_state = None
        self._calls = 0
        if data is not None:
            self._check(data)
            self._task.body.put_home(data)
            mujoco.mj_forward(self.model, data)

    def act(
        self,
        data: mujoco.MjData,
        *,
        goal: Any = None,
        style: Mapping[str, Any] | None = None,
        heights: ArrayLike | None = None,
        held: Mapping[str, float] | None = None,
    ) -> np.ndarray:
        """Return the controls, `[nu]`, for the state in `data`, which is left untouched.

        Args:
            data: the simulation. Only its state is read, never its derived fields.
            goal: for `run`, a world heading in radians; for `walk`, (vx, vy, yaw_rate) in m/s and
                rad/s, along the robot's own heading; for `reach`, a world point.
            style: a limb policy's `gait`, `frequency`, `lift` and `height`. What it leaves out is
                as in `task.style`.
            heights: the ground's world z at each of `scan_points`, in m, or None for a blind step.
            held: targets in rad, by joint name, for a limb policy's joints outside the legs.
        """
        self._check(data)
        if self._calls % self._calls_per_action == 0:
            # All is checked before the policy's memory moves on.
            self._set_style(style)
            self._set_heights(heights)
            held_controls = {}
            if held is not None:
                self._kind.check_held_joints()
                held_controls = self._held_joints.controls(held)
            self._choose(data, goal)
            for channel, control in held_controls.items():
                self._ctrl[channel] = control
        self._calls += 1
        return self._pd_loop(self._ctrl, data) if self._pd_loop else self._ctrl.copy()

    def _set_style(self, style: Mapping[str, Any] | None) -> None:
        row = self._usual_style
        if style is not None:
            self._kind.check_style()
            row = parse_style(self._task.body, self._task.config.style, style)
        self._state.episodes.style.numpy()[0] = row

    def _set_heights(self, heights: ArrayLike | None) -> None:
        self._state.episodes.sighted.numpy()[0] = heights is not None
        self._heights = None
        if heights is not None:
            self._kind.check_style()
            count = self._blind_scan.numel()
            self._heights = checked_numbers(heights, count)
            if self._heights is None:
                raise Error(
                    f"heights must be {count} finite numbers, one for each of scan_points. "
                    "Give None for a step without them."
                )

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
        state.measured_ground = self._blind_scan
        if self._heights is not None:
            state.measured_ground = state.tensor(self._heights) - state.root_origin[:, 2:]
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
