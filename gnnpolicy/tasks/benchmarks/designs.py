"""The tasks of the design spaces, from Neural Graph Evolution. None scales with the body."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from gnnpolicy.robots.body import Body
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.state import RobotState, along
from gnnpolicy.tasks.task import BodySpecificTask, Terms, goal_numbers

_RESET_ANGLE = 0.2  # rad


class _Designed(BodySpecificTask):
    needs = "a body from its own design space"
    reset_yaw: ClassVar[float | None] = None
    """Of a body that turns in a level plane: how far it may start turned, in rad."""

    @property
    def start_bounds(self) -> np.ndarray:
        """`[3, nq]`: the noise of each entry of `qpos` at a start, and its lowest and highest."""
        model = self.body.model
        home = self.body.home.data.qpos
        bounds = np.array([np.zeros(model.nq), home, home])
        for node in self.body.nodes[1:]:
            ends = model.jnt_range[node.joint] if model.jnt_limited[node.joint] else (-1, 1)
            bounds[:, model.jnt_qposadr[node.joint]] = (_RESET_ANGLE, *ends)
        if self.reset_yaw is not None:
            bounds[:, 2] = (self.reset_yaw, -self.reset_yaw, self.reset_yaw)
        return bounds

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        noise, low, high = state.constant("start_bounds")[state.tensor(env_ids)].unbind(dim=1)
        drawn = noise * state.tensor(rng.uniform(-1, 1, noise.shape))
        state.simulation.write("qpos", env_ids, drawn.clamp(low, high))


class Sprint(_Designed):
    name = "sprint"
    prescribed_dt = 0.025

    def position(self, state: RobotState) -> Tensor:
        return state.pick("subtree_com", state.constant("body.robot.root_body"))

    def reward_terms(self) -> Terms:
        return {
            "speed": (1.0, lambda state: rewards.speed_x(state).clamp(-10, 10)),
            "effort": (-0.001, rewards.effort),
        }


class Gallop(Sprint):
    name = "gallop"
    prescribed_dt = 0.02


class Crawl(Sprint):
    """In space a body can turn away or roll over, and speed alone takes long to teach it not to."""

    name = "crawl"

    def reward_terms(self) -> Terms:
        return super().reward_terms() | {
            "heading": (-0.5, lambda state: 1 - state.forward[:, 0]),
            "tilt": (-0.5, rewards.tilt),
        }


class Hop(Sprint):
    name = "hop"
    prescribed_dt = 0.05
    default_length = 500

    @property
    def is_link(self) -> np.ndarray:
        """True for each body but the world, so that padding can be told from them."""
        return np.arange(self.body.model.nbody) > 0

    def terminated(self, state: RobotState) -> Tensor:
        heights = state.data("xipos")[..., 2].where(state.constant("is_link"), torch.inf)
        return state.root_position[:, 2] - heights.amin(dim=1) < 0.6


class FishSpeed(_Designed):
    name = "fish-speed"
    needs = "a fish from `evolve fish`"
    prescribed_dt = 0.04
    reset_yaw = 0.2

    @classmethod
    def fits(cls, body: Body) -> bool:
        return (body.origin.task or "").startswith("fish-")

    def reward_terms(self) -> Terms:
        return {"speed": (1.0, lambda state: state.data("qvel")[:, 0])}


class FishTarget(FishSpeed):
    """The goal is a point in the plane."""

    name = "fish-target"
    reset_yaw = np.pi
    measurable = False
    arrival_distance: ClassVar[float] = 0.045

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        return state.tensor(rng.uniform(-0.4, 0.4, (len(env_ids), 3)) * [1, 1, 0])

    def parse_goal(self, goal: Any) -> np.ndarray:
        return np.append(goal_numbers((0, 0) if goal is None else goal, 2, "a point (x, y)"), 0)

    def target(self, state: RobotState) -> Tensor:
        """Return where the target now is, `[num_envs, 2]`."""
        return state.episodes.command[:, :2]

    def _miss(self, state: RobotState) -> Tensor:
        return self.target(state) - state.data("site_xpos")[:, 0, :2]

    def reward_terms(self) -> Terms:
        return {"distance": (-1.0, lambda state: self._miss(state).norm(dim=1))}

    def terminated(self, state: RobotState) -> Tensor:
        return self._miss(state).norm(dim=1) < self.arrival_distance

    def observed_command(self, state: RobotState) -> Tensor:
        ahead, left = along(5 * self._miss(state), state.heading)
        return pad(torch.stack([state.heading, ahead, left], dim=1), (0, 4))


class FishAhead(FishTarget):
    name = "fish-ahead"
    reset_yaw = 0.2

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        distance, angle = rng.uniform([0.6, -np.pi / 6], [0.8, np.pi / 6], (len(env_ids), 2)).T
        points = np.column_stack([distance * np.cos(angle), distance * np.sin(angle)])
        return pad(state.tensor(points), (0, 1))


class FishSine(FishTarget):
    """The target moves along a path, away from the goal."""

    name = "fish-sine"
    reset_yaw = 0.2
    arrival_distance = 0.0

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        return state.tensor(np.tile([0.15, 0.0, 0.0], (len(env_ids), 1)))

    def target(self, state: RobotState) -> Tensor:
        distance = 0.002 * state.episodes.steps.to(state.dtype)
        path = torch.stack([distance, 0.1 * (10 * distance).sin()], dim=1)
        return super().target(state) + path


class FishCircle(FishSine):
    name = "fish-circle"

    def target(self, state: RobotState) -> Tensor:
        angle = 0.002 * state.episodes.steps.to(state.dtype)
        path = 0.5 * torch.stack([angle.sin(), 1 - angle.cos()], dim=1)
        return state.episodes.command[:, :2] + path


TASKS = (Sprint, Gallop, Crawl, Hop, FishSpeed, FishTarget, FishAhead, FishSine, FishCircle)
