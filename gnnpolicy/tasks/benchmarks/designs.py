"""The tasks of the design spaces, from Neural Graph Evolution. None scales with the body."""

from typing import Any

import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import OwnTask, Terms, goal_numbers


class _Designed(OwnTask):
    needs = "a body from its own design space"

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        model = self.body.model
        joints = [node.joint for node in self.body.nodes[1:]]
        low, high = np.where(model.jnt_limited[joints], model.jnt_range[joints].T, [[-1], [1]])
        angles = rng.uniform(-0.2, 0.2, (len(sims), len(joints))).clip(low, high)
        state.qpos[np.ix_(sims, model.jnt_qposadr[joints])] = angles


class Sprint(_Designed):
    name, own_dt = "sprint", 0.025

    def position(self, state: State) -> np.ndarray:
        return state.subtree_com[:, self.body.robot.root_body].copy()

    def reward_terms(self) -> Terms:
        return {
            "speed": (1.0, lambda state: rewards.speed_x(state).clip(-10, 10)),
            "effort": (-0.001, rewards.effort),
        }


class Gallop(Sprint):
    name, own_dt = "gallop", 0.02


class Crawl(Sprint):
    """In space a body can turn away or roll over, and speed alone takes long to teach it not to."""

    name = "crawl"

    def reward_terms(self) -> Terms:
        heading = -0.5, lambda state: 1 - state.forward[:, 0]
        return super().reward_terms() | {"heading": heading, "tilt": (-0.5, rewards.tilt)}


class Hop(Sprint):
    name, own_dt, default_length = "hop", 0.05, 500

    def ended(self, state: State) -> np.ndarray:
        return state.root_position[:, 2] - state.xipos[:, 1:, 2].min(axis=1) < 0.6


class FishSpeed(_Designed):
    name, own_dt, needs = "fish-speed", 0.04, "a fish from `evolve fish`"
    yaw = 0.2

    @classmethod
    def fits(cls, body: Body) -> bool:
        return (body.origin.task or "").startswith("fish-")

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        super().reset(state, sims, rng)
        state.qpos[sims, 2] = rng.uniform(-self.yaw, self.yaw, len(sims))

    def reward_terms(self) -> Terms:
        return {"speed": (1.0, lambda state: state.qvel[:, 0])}


class FishTarget(FishSpeed):
    """The goal is a point in the plane."""

    name, yaw = "fish-target", np.pi
    near, measurable = 0.045, False

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-0.4, 0.4, (count, 3)) * [1, 1, 0]

    def parse_goal(self, goal: Any) -> np.ndarray:
        return np.append(goal_numbers((0, 0) if goal is None else goal, 2, "a point (x, y)"), 0)

    def target(self, state: State) -> np.ndarray:
        """Return where the target now is, `[sims, 2]`."""
        return state.goal[:, :2]

    def _miss(self, state: State) -> np.ndarray:
        return self.target(state) - state.site_xpos[:, 0, :2]

    def reward_terms(self) -> Terms:
        return {"distance": (-1.0, lambda state: np.linalg.norm(self._miss(state), axis=1))}

    def ended(self, state: State) -> np.ndarray:
        return np.linalg.norm(self._miss(state), axis=1) < self.near

    def observed_command(self, state: Any) -> tuple[Any, Any, Any]:
        ahead, left = rewards.along(5 * self._miss(state), state.heading)
        return state.heading[:, None], np.column_stack([ahead, left, 0 * left]), state.zeros(3)


class FishAhead(FishTarget):
    name, yaw = "fish-ahead", 0.2

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        distance, angle = rng.uniform([0.6, -np.pi / 6], [0.8, np.pi / 6], (count, 2)).T
        return np.column_stack([distance * np.cos(angle), distance * np.sin(angle), 0 * angle])


class FishSine(FishTarget):
    """The target moves along a path, away from the goal."""

    name, yaw, near = "fish-sine", 0.2, 0.0

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return np.tile([0.15, 0.0, 0.0], (count, 1))

    def target(self, state: State) -> np.ndarray:
        along = 0.002 * state.steps
        return state.goal[:, :2] + np.column_stack([along, 0.1 * np.sin(10 * along)])


class FishCircle(FishSine):
    name = "fish-circle"

    def target(self, state: State) -> np.ndarray:
        angle = 0.002 * state.steps
        return state.goal[:, :2] + 0.5 * np.column_stack([np.sin(angle), 1 - np.cos(angle)])


TASKS = (Sprint, Gallop, Crawl, Hop, FishSpeed, FishTarget, FishAhead, FishSine, FishCircle)
