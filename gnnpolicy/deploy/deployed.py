"""`Deployed`: a policy on one body, as one function from what a robot measures to its controls."""

from collections.abc import Iterable

import mujoco
import numpy as np
import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import Config
from gnnpolicy.deploy.control_step import ControlStep
from gnnpolicy.deploy.kinematics import constant
from gnnpolicy.deploy.measured import MeasuredState
from gnnpolicy.deploy.optional_inputs import OptionalInputs
from gnnpolicy.errors import Error, listed
from gnnpolicy.models.base import Actor, HiddenState
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.task import TensorTask


class Deployed(nn.Module):
    """Does what `Controller.act` does, in float32 and without MuJoCo.

    Its one `state` is the observation's history, and then the network's hidden state.
    """

    def __init__(
        self, actor: Actor, task: TensorTask, config: Config, optional: str | Iterable[str] = ()
    ) -> None:
        super().__init__()
        if not task.measurable:
            raise Error(
                f"The task '{task.name}' needs the robot's place in the world, which it cannot "
                "measure. Drive this policy with a Controller."
            )
        if task.user_features:
            raise Error(
                f"The policy reads your own {listed([*task.user_features])}, and an ONNX file "
                "cannot hold a Python function. Drive this policy with a Controller."
            )
        body = task.body
        self._task = task
        kind = kind_of(config.network)
        self.optional = OptionalInputs(kind, task, optional)
        self._measured = MeasuredState(task, kind.action_count(body))
        self.kinematics = self._measured.kinematics
        self.step = ControlStep(actor, self._measured, config)
        self.home = mujoco.MjData(body.model)
        body.put_home(self.home)
        mujoco.mj_forward(body.model, self.home)
        self.inputs = self._needed_inputs(config.sensors == "onboard") | self.optional.home
        """Each input that the policy uses, with its value at home."""
        # A first call shows the state's shape, and makes every constant before any tracing.
        with torch.no_grad():
            _, *state = self(*map(constant, self.inputs.values()))
        if state:
            self.inputs["state"] = np.zeros_like(state[0].numpy())

    def _needed_inputs(self, is_onboard: bool) -> dict[str, np.ndarray]:
        task = self._task
        body = task.body
        home = self.home
        root = body.robot.root_body
        is_mobile = body.robot.mobile
        is_tracked = is_mobile and not is_onboard
        is_steered = type(task).observed_command is not TensorTask.observed_command
        takes_heading = not is_onboard and body.robot.root == "free"
        goal = task.parse_goal(None)
        measures_actuators = self._measured.tendons is None
        offered = {
            "joint_pos": (True, home.qpos[self.kinematics.qpos]),
            "joint_vel": (True, home.qvel[self.kinematics.qvel]),
            "root_quat": (is_mobile, home.xquat[root]),
            "root_gyro": (is_mobile, np.zeros(3)),
            "root_linvel": (is_tracked, np.zeros(3)),
            "root_height": (is_tracked, home.xpos[root, 2:] - (body.home.floor or 0.0)),
            "goal": (is_steered or takes_heading, goal if is_steered else goal[:1]),
            "last_ctrl": (self.step.observation.reads("ctrl"), home.ctrl),
            "actuator_act": (self.step.observation.reads("act"), home.act),
            "actuator_pos": (measures_actuators, home.actuator_length),
            "actuator_vel": (measures_actuators, home.actuator_velocity),
        }
        return {name: value for name, (is_used, value) in offered.items() if is_used and value.size}

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """Return `ctrl`, and the next state if there is one, from `inputs` in their order."""
        inputs = dict(zip(self.inputs, values, strict=True))
        self._measured.measure(inputs)
        controls, history, hidden_state = self.step(*self._split(inputs.get("state")))
        body = self._task.body
        ctrl = controls.float()
        if len(ctrl) < body.model.nu:  # the others are not the robot's
            ctrl = constant(self.home.ctrl).scatter(0, constant(body.scaling.ctrl).long(), ctrl)
        ctrl = self.optional.hold(ctrl, inputs)
        parts = [part for part in (history, hidden_state) if part is not None and part.numel()]
        return (ctrl, torch.cat(parts, dim=-1)) if parts else (ctrl,)

    def _split(self, state: Tensor | None) -> tuple[Tensor, HiddenState]:
        size = self.step.observation.history_size
        if state is None or not size:
            return self.step.blank_history, state
        return state[..., :size], state[..., size:] if state.shape[-1] > size else None
