"""`MeasuredState`: a robot's state as its sensors give it, without MuJoCo."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import mujoco
import numpy as np
import torch
from torch import Tensor

from gnnpolicy.deploy.kinematics import Kinematics, constant, up_of
from gnnpolicy.sim.batch import RobotBatch
from gnnpolicy.sim.simulation import Simulation
from gnnpolicy.tasks import constants
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.scan import OFFSETS
from gnnpolicy.tasks.walking.style import configured_style, gaits_of

_GIVEN_FIELDS = {
    "ctrl": "last_ctrl",
    "act": "actuator_act",
    "actuator_length": "actuator_pos",
    "actuator_velocity": "actuator_vel",
}
"""The input that gives each of these fields of `MjData`."""
_KINEMATIC_FIELDS = ("xpos", "xmat", "cvel", "xanchor", "xaxis")


class MeasuredState(RobotState):
    """One simulation in float32, with the root over the origin.

    A field is computed only when it is read, so an export holds no more than its policy needs.
    """

    dtype = torch.float32
    is_flat = True

    def __init__(self, task: TensorTask, actions: int, unmeasured: Collection[int] = ()) -> None:
        super().__init__([task], Simulation([RobotBatch(task.body, 1)]), [actions])
        self._body = task.body
        self._blank_episodes = self.episodes
        self.episodes.command[0] = self.tensor(task.parse_goal(None))
        self.episodes.style[0] = self.tensor(configured_style(task))
        # As a constant, it leaves neither the scan nor the root's heading in a blind export.
        self.measured_ground = torch.zeros(1, len(OFFSETS) * len(task.body.legs))
        self.kinematics = Kinematics(task.body, unmeasured)
        self.tendons = _fixed_tendons(task, self.kinematics)
        """From the joints to the actuators' lengths and speeds, or None if those are measured."""
        self._inputs: Mapping[str, Tensor] = {}
        self._fields: dict[str, Tensor] = {}

    def measure(self, inputs: Mapping[str, Tensor]) -> None:
        """Take the inputs of the ONNX file, by name. The goal is for `ControlStep` to set."""
        self._inputs = inputs
        self._fields = {}
        self.simulation.changed()
        self.episodes = self._blank_episodes
        if "style" in inputs:
            self.episodes = replace(self.episodes, style=self._style_row(inputs["style"])[None])
        if "heights" in inputs:
            is_sighted = inputs["heights"].isfinite().all()[None]
            self.measured_ground = inputs["heights"].where(is_sighted, 0.0)[None]
            self.episodes = replace(self.episodes, sighted=is_sighted)

    def _style_row(self, style: Tensor) -> Tensor:
        """Return a row of `episodes.style` with a gait that the robot has. A NaN is `auto`."""
        style = style.where(style.isfinite(), 0.0)
        last_gait = max(0, len(gaits_of(self._body)) - 1)
        swing_change = torch.zeros(1)
        return torch.cat([style[:1].clamp(0, last_gait), style[1:], swing_change])

    def data(self, name: str) -> Tensor:
        if name not in self._fields:
            self._fields |= self._compute(name)
        return self._fields[name][None]

    @property
    def up_in_root(self) -> Tensor:
        return up_of(self._inputs["root_quat"])[None] @ self.stacked(constants.root_axes)[0]

    @property
    def gyro(self) -> Tensor:
        return self._inputs["root_gyro"][None] @ self.stacked(constants.root_axes)[0]

    def _compute(self, name: str) -> dict[str, Tensor]:
        inputs = self._inputs
        positions = inputs.get("joint_pos", torch.zeros(0))
        speeds = inputs.get("joint_vel", torch.zeros(0))
        blank = torch.zeros(getattr(self._body.home.data, name).shape)
        if _GIVEN_FIELDS.get(name) in inputs:
            return {name: inputs[_GIVEN_FIELDS[name]]}
        if name in _KINEMATIC_FIELDS:
            return self.kinematics(positions, speeds, self._root())
        if not self.kinematics.joints:
            return {name: blank}
        if name == "qpos":
            return {name: blank.scatter(0, torch.tensor(self.kinematics.qpos), positions)}
        if name == "qvel":
            return {name: blank.scatter(0, torch.tensor(self.kinematics.qvel), speeds)}
        if name == "actuator_length" and self.tendons:
            return {name: constant(self.tendons[0]) @ positions}
        if name == "actuator_velocity" and self.tendons:
            return {name: constant(self.tendons[1]) @ speeds}
        return {name: blank}

    def _root(self) -> tuple[Tensor, Tensor, Tensor, Tensor] | None:
        """Return a mobile root's position, quaternion, angular velocity and linear velocity."""
        if not self._body.robot.mobile:
            return None
        inputs = self._inputs
        height = inputs.get("root_height", torch.zeros(1)) + (self._body.home.floor or 0.0)
        position = torch.cat([torch.zeros(2), height])
        velocity = inputs.get("root_linvel", torch.zeros(3))
        return position, inputs["root_quat"], inputs["root_gyro"], velocity


def _fixed_tendons(
    task: TensorTask, kinematics: Kinematics
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the matrices from joints to the lengths and speeds of actuators that have a node.

    If one of those is not a fixed tendon over the robot's joints, it must be measured: None.
    """
    body = task.body
    model = body.model
    outputs = body.home.data.actuator_length.size
    length = np.zeros((outputs, len(kinematics.qpos)))
    speed = np.zeros((outputs, len(kinematics.qvel)))
    for node in (node for node in body.nodes if node.actuator >= 0):
        if node.type != "tendon":
            return None
        tendon = model.actuator_trnid[node.actuator, 0]
        output = model.actuator_outadr[node.actuator]
        for wrap in model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon]):
            joint = model.wrap_objid[wrap]
            is_on_joint = model.wrap_type[wrap] == mujoco.mjtWrap.mjWRAP_JOINT.value
            if not is_on_joint or model.jnt_qposadr[joint] not in kinematics.qpos:
                return None
            factor = model.wrap_prm[wrap] * model.actuator_gear[output, 0]
            length[output, kinematics.qpos.index(model.jnt_qposadr[joint])] += factor
            speed[output, kinematics.qvel.index(model.jnt_dofadr[joint])] += factor
    return length, speed
