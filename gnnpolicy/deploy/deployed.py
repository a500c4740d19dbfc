"""`Deployed`: a policy on one body, as one function from what a robot measures to its controls."""

from collections.abc import Mapping

import mujoco
import numpy as np
import torch
from torch import Tensor, nn

from gnnpolicy.deploy.kinematics import Kinematics, constant
from gnnpolicy.envs.features import COMMAND, FEATURES, FIELDS, join, node_features
from gnnpolicy.envs.sensors import onboard
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor
from gnnpolicy.tasks.general import Walk
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.tasks.task import Task


class Deployed(nn.Module):
    """Does what `Controller.act` does, in float32 and without MuJoCo."""

    def __init__(self, actor: Actor, task: Task, sensors: str) -> None:
        super().__init__()
        if type(task).command not in (Task.command, Walk.command, Reach.command):
            raise Error(
                f"The task '{task.name}' needs the robot's place in the world, which it cannot "
                "measure. Drive this policy with a Controller."
            )
        body = task.body
        self.actor, self._task, self._onboard = actor, task, sensors == "onboard"
        self.kinematics = Kinematics(body)
        graph = join([body])
        self._graph = graph.apply(lambda x: x.float() if x.is_floating_point() else x)
        with torch.no_grad():
            self._policy = actor.on(self._graph)
            _, memory = self._policy(torch.zeros(len(body.nodes), 1, len(FEATURES)), None)
        self.home = mujoco.MjData(body.model)
        body.put_home(self.home)
        mujoco.mj_forward(body.model, self.home)
        self._tendons = _fixed_tendons(task, self.kinematics.qpos, self.kinematics.qvel)
        self.inputs = self._needed() | ({} if memory is None else {"state": 0 * memory.numpy()})
        """Each input that the policy uses, with its value at home."""

    def _needed(self) -> dict[str, np.ndarray]:
        task, home, body = self._task, self.home, self._task.body
        root, full, mobile = body.robot.root_body, not self._onboard, body.robot.mobile
        steered = type(task).command is not Task.command
        goal = task.parse_goal(None)
        offered = {
            "joint_pos": (True, home.qpos[self.kinematics.qpos]),
            "joint_vel": (True, home.qvel[self.kinematics.qvel]),
            "root_quat": (mobile, home.xquat[root]),
            "root_gyro": (mobile, np.zeros(3)),
            "root_linvel": (mobile and full, np.zeros(3)),
            "root_height": (mobile and full, home.xpos[root, 2:] - (body.home.floor or 0.0)),
            "goal": (steered or (full and body.robot.root == "free"), goal[: 3 if steered else 1]),
            "last_ctrl": (self._reads("ctrl"), home.ctrl),
            "actuator_act": (self._reads("act"), home.act),
            "actuator_pos": (self._tendons is None, home.actuator_length),
            "actuator_vel": (self._tendons is None, home.actuator_velocity),
        }
        return {name: value for name, (used, value) in offered.items() if used and value.size}

    def _reads(self, field: str) -> bool:
        sizes = [getattr(self.home, name).size for name in FIELDS[: FIELDS.index(field) + 1]]
        end, read = 1 + COMMAND + sum(sizes), self._graph.drive_readings
        return bool(((end - sizes[-1] <= read) & (read < end)).any())

    def forward(self, *values: Tensor) -> tuple[Tensor, ...]:
        """Return `ctrl`, and with memory the next state, from `inputs` in their order."""
        given, graph = dict(zip(self.inputs, values, strict=True)), self._graph
        arrays = self._arrays(given)
        fields = [
            arrays[name].flatten() if name in arrays else torch.zeros(getattr(self.home, name).size)
            for name in FIELDS
        ]
        readings = torch.cat([torch.zeros(1), self._command(given, arrays), *fields])
        features = node_features(readings[:, None], graph)
        seen = onboard(features, graph) if self._onboard else features
        action, memory = self._policy(seen, given.get("state"))
        index, neutral, span, low, high = map(constant, self._task.body.scaling)
        asked = (neutral + span * action.mode[:, 0]).clamp(low, high)
        ctrl = constant(self.home.ctrl).scatter(0, index.long(), asked)
        return (ctrl,) if memory is None else (ctrl, memory)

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

    def _command(self, given: Mapping[str, Tensor], arrays: Mapping[str, Tensor]) -> Tensor:
        """Return what `Task.aim` does."""
        task, body = self._task, self._task.body
        heading = constant([body.home.heading])
        if isinstance(task, Walk):
            root = body.robot.root_body
            ahead = body.home.data.xmat[root].reshape(3, 3).T @ body.home.frame[:, 0]
            x, y, _ = (arrays["xmat"][root] @ constant(ahead)).split(1)
            return torch.cat([y.atan2(x), given["goal"] / constant(task.largest), torch.zeros(3)])
        if isinstance(task, Reach):
            link = body.tip.body
            tip = arrays["xpos"][link] + arrays["xmat"][link] @ constant(body.tip.offset)
            miss = (given["goal"] - tip) @ constant(body.home.frame / body.size)
            return torch.cat([heading, miss, tip])
        return torch.cat([given.get("goal", heading), torch.zeros(6)])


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
