"""`Controller`: a policy's weights on one body, in the caller's own MuJoCo loop."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from gnnpolicy.config.schema import Config
from gnnpolicy.deploy.channels import read_channels
from gnnpolicy.deploy.control_step import ControlStep
from gnnpolicy.deploy.data_sensors import STATE_FIELDS, DataSensors
from gnnpolicy.deploy.held import HeldJoints
from gnnpolicy.deploy.pd import PdLoop
from gnnpolicy.deploy.sample_check import LARGEST, SampleCheck
from gnnpolicy.deploy.status import ASKABLE, Mode, Status, numbers_by_name
from gnnpolicy.errors import Error, suggest
from gnnpolicy.models.base import Actor
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, checked_numbers
from gnnpolicy.tasks.walking.scan import OFFSETS, scan_points
from gnnpolicy.tasks.walking.style import parse_style

_LONGEST_GAP = 2.5
"""In control periods of `data.time`. After a longer gap, or none, the state may be any."""


class Controller:
    """Drives one body in the caller's own MuJoCo loop. Get one from `Policy.bind`.

    A joint policy reads its last action from `data.ctrl`, so write each result there. A limb policy
    that is bound to an `MjModel` with torque motors returns torques, at every physics step.

    Attributes:
        model: the model to simulate.
        dt: seconds between calls of `act`.
        kp: with `kd`, the servos' gains at the latest step, `[nu]`. A limp servo has no `kp`.
    """

    def __init__(self, actor: Actor, task: TensorTask, config: Config) -> None:
        self.model: mujoco.MjModel = task.body.model
        self.dt: float = task.dt
        kind = kind_of(config.network)
        self._kind = kind
        self._task = task
        self._held_joints = HeldJoints(task.body)
        self._usual_style = parse_style(task.body, config.task.style)
        self._state = RobotState.of(task, actions=kind.action_count(task.body))
        self._batch = self._state.simulation.batches[0]
        self._sensors = DataSensors(task.body)
        channels = read_channels(task.body, kind.gives_joint_targets)
        sample = self._sensors.sample(task.body.home.data)
        check = SampleCheck(task.body, task.dt, channels, self._sensors.joints, sample)
        observation, action_map = kind.connect(self._state, config)
        self._step = ControlStep(actor, observation, action_map, self._state, channels, check)
        self._ctrl = channels.home
        self._heights: np.ndarray | None = None
        self._blind_scan = torch.zeros(1, len(OFFSETS) * len(task.body.legs), dtype=torch.float64)
        self._calls_per_action = 1
        self._pd_loop = None
        if kind.gives_joint_targets and len((pd_loop := PdLoop(task.body)).channels):
            # Torques must follow the joints at every physics step. The network keeps its own rate.
            self._pd_loop = pd_loop
            self._calls_per_action = task.substeps
            self.dt = self.model.opt.timestep
        self.reset()

    @property
    def status(self) -> list[str]:
        """The names of what was wrong at the latest step: none, if it was healthy."""
        bits = 0 if self._step_state is None else int(self._step_state[0])
        return [name for name, bit in numbers_by_name(Status).items() if bits & bit]

    @property
    def mode(self) -> str:
        """The name of the mode that the robot is in, which can differ from the one asked for."""
        return Mode(0 if self._step_state is None else int(self._step_state[1])).name.lower()

    @property
    def command_range(self) -> np.ndarray:
        """The lowest and the highest goal, `[2, 3]`. Only that of `walk` is finite."""
        return self._task.goal_range

    @property
    def scan_points(self) -> np.ndarray:
        """Where `heights` are measured: m ahead and left of the root link's origin, `[n, 2]`.

        The points turn with the robot's heading, and do not tilt with it.
        """
        self._kind.check_style()
        return scan_points(self._task.body)

    def reset(self, data: mujoco.MjData | None = None) -> None:
        """Begin an episode: clear the memory, and put `data`, if given, in the home pose."""
        self._step_state: Tensor | None = None
        self._asked_mode: Tensor | None = None
        self._sample_time = 0.0
        self.kp: np.ndarray = self._step.channels.kp.copy()
        self.kd: np.ndarray = self._step.channels.kd.copy()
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
        mode: str | None = None,
    ) -> np.ndarray:
        """Return the controls, `[nu]`, for the state in `data`, which is left untouched.

        Args:
            data: the simulation. Only its state is read, never its derived fields.
            goal: for `run`, a world heading in radians; for `walk`, (vx, vy, yaw_rate) in m/s and
                rad/s, along the robot's own heading; for `reach`, a world point; for your own task,
                its `goal_size` numbers.
            style: a limb policy's `gait`, `frequency`, `lift` and `height`. What it leaves out is
                as in `task.style`.
            heights: the ground's world z at each of `scan_points`, in m, or None for a blind step.
            held: targets in rad, by joint name, for a limb policy's joints outside the legs.
            mode: `limp`, `stand`, `walk` or `lie`. It lasts until another is asked for. If none
                has been since `reset`, the policy drives the robot whatever happens.
        """
        self._check(data)
        if mode is not None:
            self._asked_mode = self._mode_number(mode)
        if self._calls % self._calls_per_action == 0:
            # All is checked before the policy's memory moves on.
            self._set_style(style)
            self._set_heights(heights)
            held_controls = {}
            if held is not None:
                self._kind.check_held_joints()
                held_controls = self._held_joints.controls(held)
            self._choose(data, self._task.parse_goal(goal), held_controls)
        self._calls += 1
        if self._pd_loop:
            return self._pd_loop(self._ctrl, self.kp, self.kd, data)
        return self._ctrl.copy()

    def _mode_number(self, mode: str) -> Tensor:
        names = [askable.name.lower() for askable in ASKABLE]
        if not isinstance(mode, str) or mode not in names:
            raise Error(f"There is no mode {mode!r} to ask for. {suggest(str(mode), names)}")
        assert self._step.modes  # which refuses a robot that can have none
        return self._state.tensor([float(Mode[mode.upper()])])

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
    def _choose(self, data: mujoco.MjData, goal: np.ndarray, held: Mapping[int, float]) -> None:
        """Take a control step. `held` has controls by their places in `ctrl`."""
        state = self._state
        self._mirror(data)
        state.episodes.steps.numpy()[0] = self._calls
        state.measured_ground = self._blind_scan
        if self._heights is not None:
            state.measured_ground = state.tensor(self._heights) - state.root_origin[:, 2:]
        step_state = self._step_state
        is_successor = 0 < data.time - self._sample_time < _LONGEST_GAP * self._task.dt
        if step_state is not None and not is_successor:
            step_state = self._step.without_last_sample(step_state)
        self._sample_time = data.time

        def hold(ctrl: Tensor) -> Tensor:
            if not held:
                return ctrl
            return ctrl.scatter(0, state.tensor([*held]), state.tensor([*held.values()]))

        sample = self._sensors.sample(data)
        step = self._step(sample, step_state, state.tensor(goal), self._asked_mode, hold)
        self._ctrl = step.ctrl.numpy()
        self._step_state = step.state
        if step.gains:
            self.kp, self.kd = (gains.numpy() for gains in step.gains)

    def _mirror(self, data: mujoco.MjData) -> None:
        """Copy the state into the policy's own simulation. MuJoCo is given no absurd number."""
        for name in STATE_FIELDS:
            values = getattr(data, name)
            self._batch.array(name)[0] = np.where(np.abs(values) < LARGEST, values, 0.0)
        self._batch.forward()
        self._state.simulation.changed()

    def _check(self, data: mujoco.MjData) -> None:
        if not isinstance(data, mujoco.MjData) or any(
            getattr(data, name).shape != self._batch.array(name).shape[1:] for name in STATE_FIELDS
        ):
            raise Error(
                "`data` does not belong to this controller's model. Make it with "
                "`mujoco.MjData(controller.model)`, or bind the policy to your own MjModel."
            )
