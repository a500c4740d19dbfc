"""The general task for a fixed robot: bring its tip to a target."""

from functools import cached_property
from typing import Any

import mujoco
import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import Pose, State
from gnnpolicy.tasks.task import Task, Terms, goal_numbers

_TARGETS = 4096


class Reach(Task):
    """Move the tip to a random point that it can reach, and hold it there."""

    name = "reach"
    needs = "a robot with a fixed base"
    default_length = 100

    @classmethod
    def fits(cls, body: Body) -> bool:
        return not body.robot.mobile

    @cached_property
    def _targets(self) -> np.ndarray:
        """Where the tip is in random poses within the joints' ranges, above any floor."""
        model, tip, home = self.body.model, self.body.tip, self.body.home.data
        nodes = [self.body.nodes[node] for node in sorted(self.body.chain_to(tip.node))]
        low, high = np.zeros((2, model.nv))
        for node in nodes:
            dof, limited = model.jnt_dofadr[node.joint], model.jnt_limited[node.joint]
            ends = model.jnt_range[node.joint]
            if node.type == "ball":
                high[dof : dof + 3] = (ends[1] if limited else np.pi) / np.sqrt(3)
                low[dof : dof + 3] = -high[dof]
            elif limited:
                low[dof], high[dof] = ends - home.qpos[model.jnt_qposadr[node.joint]]
            elif node.type != "free":
                high[dof] = np.pi if node.type == "hinge" else self.body.size
                low[dof] = -high[dof]
        data, points = mujoco.MjData(model), np.empty((_TARGETS, 3))
        twists = 0.9 * np.random.default_rng(0).uniform(low, high, (_TARGETS, model.nv))
        for point, twist in zip(points, twists, strict=True):
            data.qpos[:] = home.qpos
            mujoco.mj_integratePos(model, data.qpos, twist, 1.0)
            mujoco.mj_kinematics(model, data)
            point[:] = data.xpos[tip.body] + data.xmat[tip.body].reshape(3, 3) @ tip.offset
        planes = (model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value) & (model.geom_contype != 0)
        clear = (
            points[:, 2] > home.geom_xpos[planes, 2].max(initial=-np.inf) + 0.05 * self.body.size
        )
        return points[clear] if clear.any() else points

    def position(self, state: State) -> np.ndarray:
        return state.tip

    def reward_terms(self) -> Terms:
        return {
            "distance": (1.0, lambda state: 1 - rewards.tip_error(state)),
            # This one keeps the last centimetres worth working for.
            "precision": (-1.0, lambda state: np.tanh(10 * rewards.tip_error(state))),
            "action_rate": (-self.config.smooth_weight, rewards.action_rate),
        }

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self._targets, count)

    def measures(self, state: State) -> dict[str, np.ndarray]:
        return {"misses": np.nan_to_num(np.linalg.norm(state.goal - state.tip, axis=1))}

    def parse_goal(self, goal: Any) -> np.ndarray:
        return goal_numbers(self.body.tip.point if goal is None else goal, 3, "a point (x, y, z)")

    def observed_command(self, state: Pose) -> tuple[Any, Any, Any]:
        home, tip = self.body.home, state.tip
        error = (state.goal - tip) @ state.constant(home.frame) / self.body.size
        return state.zeros(1) + home.heading, error, tip
