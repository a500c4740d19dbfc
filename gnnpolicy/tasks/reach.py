"""The general task for a fixed robot: bring its tip to a target."""

from functools import cached_property
from typing import Any

import mujoco
import numpy as np
import torch
from torch import Tensor

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import RobotState, rotate
from gnnpolicy.tasks.task import TensorTask, Terms, goal_numbers

_TARGETS = 4096
_RANGE_USED = 0.9


class Reach(TensorTask):
    """Move the tip to a random point that it can reach, and hold it there."""

    name = "reach"
    needs = "a robot with a fixed base"
    default_length = 100

    @classmethod
    def fits(cls, body: Body) -> bool:
        return not body.robot.mobile

    @cached_property
    def targets(self) -> np.ndarray:
        """Where the tip is in random poses within the joints' ranges, above any floor."""
        model = self.body.model
        tip = self.body.tip
        home = self.body.home.data
        low, high = _joint_travel(self.body)
        twists = _RANGE_USED * np.random.default_rng(0).uniform(low, high, (_TARGETS, model.nv))
        data = mujoco.MjData(model)
        points = np.empty((_TARGETS, 3))
        for point, twist in zip(points, twists, strict=True):
            data.qpos[:] = home.qpos
            mujoco.mj_integratePos(model, data.qpos, twist, 1.0)
            mujoco.mj_kinematics(model, data)
            point[:] = data.xpos[tip.body] + data.xmat[tip.body].reshape(3, 3) @ tip.offset
        planes = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value) & (model.geom_contype != 0)
        floor = home.geom_xpos[planes, 2].max(initial=-np.inf)
        is_clear = points[:, 2] > floor + 0.05 * self.body.size
        return points[is_clear] if is_clear.any() else points

    def position(self, state: RobotState) -> Tensor:
        return state.tip

    def reward_terms(self) -> Terms:
        return {
            "distance": (1.0, lambda state: 1 - rewards.tip_error(state)),
            # This one keeps the last centimetres worth working for.
            "precision": (-1.0, lambda state: (10 * rewards.tip_error(state)).tanh()),
            "action_rate": (-self.config.smooth_weight, rewards.action_rate),
        }

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        # The targets stay with their robot: a copy for each environment would be large.
        points = np.empty((len(env_ids), 3))
        for robot, sims, rows in state.simulation.split(env_ids):
            task = state.robot_tasks[robot]
            assert isinstance(task, Reach)
            points[rows] = rng.choice(task.targets, len(sims))
        return state.tensor(points)

    def measures(self, state: RobotState) -> dict[str, Tensor]:
        return {"misses": (state.episodes.command - state.tip).norm(dim=1).nan_to_num()}

    def parse_goal(self, goal: Any) -> np.ndarray:
        return goal_numbers(self.body.tip.point if goal is None else goal, 3, "a point (x, y, z)")

    def observed_command(self, state: RobotState) -> Tensor:
        miss = rotate(state.constant("body.home.frame").mT, state.episodes.command - state.tip)
        heading = state.constant("body.home.heading")[:, None]
        return torch.cat([heading, miss / state.constant("body.size")[:, None], state.tip], dim=1)


def _joint_travel(body: Body) -> tuple[np.ndarray, np.ndarray]:
    """Return how far each degree of freedom that moves the tip can go from home, each `[nv]`."""
    model = body.model
    low = np.zeros(model.nv)
    high = np.zeros(model.nv)
    for index in sorted(body.chain_to(body.tip.node)):
        node = body.nodes[index]
        dof = model.jnt_dofadr[node.joint]
        is_limited = model.jnt_limited[node.joint]
        ends = model.jnt_range[node.joint]
        if node.type == "ball":
            high[dof : dof + 3] = (ends[1] if is_limited else np.pi) / np.sqrt(3)
            low[dof : dof + 3] = -high[dof]
        elif is_limited:
            low[dof], high[dof] = ends - body.home.data.qpos[model.jnt_qposadr[node.joint]]
        elif node.type != "free":
            high[dof] = np.pi if node.type == "hinge" else body.size
            low[dof] = -high[dof]
    return low, high
