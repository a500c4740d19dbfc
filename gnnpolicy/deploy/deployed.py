"""`Deployed`: a policy on one body, as one function from what a robot measures to its controls."""

from collections.abc import Iterable
from functools import partial

import mujoco
import numpy as np
import torch
from torch import Tensor, nn

from gnnpolicy.config.schema import Config
from gnnpolicy.deploy.channels import read_channels
from gnnpolicy.deploy.control_step import ControlStep
from gnnpolicy.deploy.imu_mount import ImuMount
from gnnpolicy.deploy.kinematics import constant
from gnnpolicy.deploy.measured import MeasuredState
from gnnpolicy.deploy.optional_inputs import OptionalInputs
from gnnpolicy.deploy.sample_check import SampleCheck
from gnnpolicy.envs.interface import Observation
from gnnpolicy.errors import Error, listed
from gnnpolicy.models.base import Actor
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.task import TensorTask


class Deployed(nn.Module):
    """Does what `Controller.act` does, in float32 and without MuJoCo."""

    def __init__(
        self, actor: Actor, task: TensorTask, config: Config, optional: str | Iterable[str] = ()
    ) -> None:
        super().__init__()
        if not task.measurable:
            raise Error(
                f"The task '{task.name}' needs the robot's place in the world, which it cannot "
                "measure. Drive this policy with a Controller."
            )
        if task.objects:
            raise Error(
                f"The policy sees where {listed(task.objects)} is, which the robot cannot measure. "
                "Drive it with a Controller."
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
        unmeasured = body.followers if kind.gives_joint_targets else []
        self._measured = MeasuredState(task, kind.action_count(body), unmeasured)
        self.kinematics = self._measured.kinematics
        self.home = mujoco.MjData(body.model)
        body.put_home(self.home)
        mujoco.mj_forward(body.model, self.home)
        joints = [node.joint for node in self.kinematics.joints]
        self.imu = ImuMount(body, config.body.imu, self.kinematics)
        observation, action_map = kind.connect(self._measured, config)
        needed = self._needed_inputs(observation, config.sensors == "onboard")
        self._sensors = [name for name in needed if name != "goal"]
        sample = {name: constant(needed[name]) for name in self._sensors}
        channels = read_channels(body, kind.gives_joint_targets)
        check = SampleCheck(body, task.dt, channels, joints, sample)
        self.step = ControlStep(actor, observation, action_map, self._measured, channels, check)
        self.inputs = self.imu.as_measured(needed) | self.optional.home
        """Each input that the policy uses, with its value at home."""
        self.outputs = ["ctrl", "next_state", *(("kp", "kd") if "mode" in self.inputs else ())]
        # A first call shows the state's size, and makes every constant before any tracing.
        with torch.no_grad():
            _, state, *_ = self(*map(constant, self.inputs.values()))
        self.inputs["state"] = np.zeros_like(state.numpy())

    def _needed_inputs(self, observation: Observation, is_onboard: bool) -> dict[str, np.ndarray]:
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
            "goal": (is_steered or takes_heading, goal[: task.goal_size if is_steered else 1]),
            "last_ctrl": (observation.reads("ctrl"), home.ctrl),
            "actuator_act": (observation.reads("act"), home.act),
            "actuator_pos": (measures_actuators, home.actuator_length),
            "actuator_vel": (measures_actuators, home.actuator_velocity),
        }
        return {name: value for name, (is_used, value) in offered.items() if is_used and value.size}

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """Return the `outputs`, from `inputs` in their order."""
        inputs = self.imu.at_root(dict(zip(self.inputs, values, strict=True)))
        self._measured.measure(inputs)
        goal = inputs.get("goal")
        if goal is not None and len(goal) < 3:
            goal = torch.nn.functional.pad(goal, (0, 3 - len(goal)))
        step = self.step(
            {name: inputs[name] for name in self._sensors},
            inputs.get("state"),
            goal,
            inputs.get("mode"),
            partial(self.optional.hold, inputs=inputs),
        )
        return step.ctrl, step.state, *step.gains
