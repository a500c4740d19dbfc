"""`Deployed`: a policy on one body, as one function from what a robot measures to its controls."""

from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor, nn

from gnnpolicy.config.schema import Config
from gnnpolicy.deploy.controller import ControlStep
from gnnpolicy.deploy.kinematics import Kinematics, constant, up_of
from gnnpolicy.envs.joint_graph.features import COMMAND, FIELDS
from gnnpolicy.errors import Error, listed
from gnnpolicy.models.base import Actor
from gnnpolicy.policies.joints.observation import JointObservation
from gnnpolicy.policies.pattern.observation import LimbObservation
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import Pose
from gnnpolicy.tasks.task import Task


class Measured(Pose):
    """One simulation's arrays, as tensors that were computed from a robot's sensors."""

    xp = torch

    def __init__(self, body: Body, arrays: Mapping[str, Tensor]) -> None:
        super().__init__(body, sims=1)
        vars(self).update({name: array[None] for name, array in arrays.items()})

    def constant(self, values: Any) -> Tensor:
        return constant(values)


class Deployed(nn.Module):
    """Does what `Controller.act` does, in float32 and without MuJoCo."""

    def __init__(self, actor: Actor, task: Task, config: Config) -> None:
        super().__init__()
        if not task.measurable:
            raise Error(
                f"The task '{task.name}' needs the robot's place in the world, which it cannot "
                "measure. Drive this policy with a Controller."
            )
        if task.own_features:
            raise Error(
                f"The policy reads your own {listed([*task.own_features])}, and an ONNX file "
                "cannot hold a Python function. Drive this policy with a Controller."
            )
        body = task.body
        self._task, self._onboard = task, config.sensors == "onboard"
        self.step, self.kinematics = ControlStep(actor, task, config), Kinematics(body)
        self._graph = self.step.observation.graph
        self._graph.apply(lambda x: x.float() if x.is_floating_point() else x)
        self.home = mujoco.MjData(body.model)
        body.put_home(self.home)
        mujoco.mj_forward(body.model, self.home)
        self._tendons = _fixed_tendons(task, self.kinematics.qpos, self.kinematics.qvel)
        self._to_legs = self._sensors_to_legs()
        self.inputs = self._needed()
        """Each input that the policy uses, with its value at home."""
        with torch.no_grad():
            _, *state = self(*map(constant, self.inputs.values()))
        self.inputs |= {"state": 0 * state[0].numpy()} if state else {}

    def _needed(self) -> dict[str, np.ndarray]:
        task, home, body = self._task, self.home, self._task.body
        root, full, mobile = body.robot.root_body, not self._onboard, body.robot.mobile
        steered = type(task).observed_command is not Task.observed_command
        goal = task.parse_goal(None)
        offered = {
            "joint_pos": (True, home.qpos[self.kinematics.qpos]),
            "joint_vel": (True, home.qvel[self.kinematics.qvel]),
            "root_quat": (mobile, home.xquat[root]),
            "root_gyro": (mobile, np.zeros(3)),
            "root_linvel": (mobile and full, np.zeros(3)),
            "root_height": (mobile and full, home.xpos[root, 2:] - (body.home.floor or 0.0)),
            "goal": (
                steered or (full and body.robot.root == "free"),
                goal if steered else goal[:1],
            ),
            "last_ctrl": (self._reads("ctrl"), home.ctrl),
            "actuator_act": (self._reads("act"), home.act),
            "actuator_pos": (self._tendons is None, home.actuator_length),
            "actuator_vel": (self._tendons is None, home.actuator_velocity),
        }
        return {name: value for name, (used, value) in offered.items() if used and value.size}

    def _sensors_to_legs(self) -> Tensor | None:
        """Return a limb policy's `[legs, inputs, readings]`: its readings are linear in the inputs.

        The inputs are in a row, with the world's up in place of the quaternion.
        """
        observation, body = self.step.observation, self._task.body
        if not isinstance(observation, LimbObservation):
            return None
        frame = body.home.data.xmat[body.robot.root_body].reshape(3, 3).T @ body.home.frame
        joints = np.eye(body.model.nq)[self.kinematics.qpos]
        speeds = np.eye(body.model.nv)[self.kinematics.qvel]
        return observation.arrange(
            constant(block_diag(joints, speeds, frame[:, :2], frame, np.eye(3)))
        ).contiguous()

    def _reads(self, field: str) -> bool:
        sizes = [getattr(self.home, name).size for name in FIELDS[: FIELDS.index(field) + 1]]
        end, observation = 1 + COMMAND + sum(sizes), self.step.observation
        if not isinstance(observation, JointObservation):
            return False
        sources = {"drive": self._graph.drive_readings, "last_action": self._graph.ctrl_readings}
        read = (x for name, x in sources.items() if name in observation.features)
        return any(((end - sizes[-1] <= x) & (x < end)).any() for x in read)

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """Return `ctrl`, and the next state if there is one, from `inputs` in their order."""
        given, body = dict(zip(self.inputs, values, strict=True)), self._task.body
        readings = self._read(given)
        state, blank = given.get("state"), self.step.blank
        # `state` is the observation's history or the network's memory. No policy has both.
        if blank.numel():
            own, state, _ = self.step(readings, blank if state is None else state, None)
        else:
            own, _, state = self.step(readings, blank, state)
        ctrl = own.float()
        if len(ctrl) < body.model.nu:  # the others are not the robot's
            ctrl = constant(self.home.ctrl).scatter(0, constant(body.scaling[0]).long(), ctrl)
        return (ctrl,) if state is None else (ctrl, state)

    def _read(self, given: Mapping[str, Tensor]) -> Tensor:
        if self._to_legs is not None:
            joints, imu = (given["joint_pos"], given["joint_vel"]), given["root_gyro"]
            sensors = torch.cat([*joints, up_of(given["root_quat"]), imu, given["goal"]])
            return sensors[None, None] @ self._to_legs
        arrays = {name: torch.zeros(getattr(self.home, name).size) for name in FIELDS}
        arrays["goal"] = given.get("goal", constant(self._task.parse_goal(None)))
        return self.step.observation.read([Measured(self._task.body, arrays | self._arrays(given))])

    def _arrays(self, given: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return those of MuJoCo's arrays that the features read, with the root over the origin."""
        body, kinematics, root = self._task.body, self.kinematics, None
        q, v = (given.get(name, torch.zeros(0)) for name in ("joint_pos", "joint_vel"))
        if body.robot.mobile:
            height = given.get("root_height", torch.zeros(1)) + (body.home.floor or 0.0)
            linear = given.get("root_linvel", torch.zeros(3))
            root = (
                torch.cat([torch.zeros(2), height]),
                given["root_quat"],
                given["root_gyro"],
                linear,
            )
        arrays = kinematics(q, v, root)
        if kinematics.joints:
            arrays["qpos"] = torch.zeros(body.model.nq).scatter(0, torch.tensor(kinematics.qpos), q)
            arrays["qvel"] = torch.zeros(body.model.nv).scatter(0, torch.tensor(kinematics.qvel), v)
        if self._tendons and kinematics.joints:
            length, speed = map(constant, self._tendons)
            arrays |= {"actuator_length": length @ q, "actuator_velocity": speed @ v}
        names = {"last_ctrl": "ctrl", "actuator_act": "act"}
        names |= {"actuator_pos": "actuator_length", "actuator_vel": "actuator_velocity"}
        return arrays | {field: given[name] for name, field in names.items() if name in given}


def _fixed_tendons(task: Task, qpos: list[int], qvel: list[int]) -> tuple[np.ndarray, ...] | None:
    """Return the matrices from joints to the lengths and speeds of actuators that have a node.

    If one of those is not a fixed tendon over the robot's joints, it must be measured: None.
    """
    model, outputs = task.body.model, task.body.home.data.actuator_length.size
    length, speed = np.zeros((outputs, len(qpos))), np.zeros((outputs, len(qvel)))
    for node in (node for node in task.body.nodes if node.actuator >= 0):
        if node.type != "tendon":
            return None
        tendon, out = model.actuator_trnid[node.actuator, 0], model.actuator_outadr[node.actuator]
        for wrap in model.tendon_adr[tendon] + np.arange(model.tendon_num[tendon]):
            joint, factor = (
                model.wrap_objid[wrap],
                model.wrap_prm[wrap] * model.actuator_gear[out, 0],
            )
            on_joint = model.wrap_type[wrap] == mujoco.mjtWrap.mjWRAP_JOINT.value
            if not on_joint or joint not in task.body.robot.joints:
                return None
            length[out, qpos.index(model.jnt_qposadr[joint])] += factor
            speed[out, qvel.index(model.jnt_dofadr[joint])] += factor
    return length, speed
