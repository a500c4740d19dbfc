"""The tasks of NerveNet's centipedes, snakes, reachers and pendulums.

They read a body's structure, not its names.
"""

from functools import cached_property

import mujoco
import numpy as np
from torch import Tensor

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask, Terms, start_near_qpos0

_RESET_NOISE = 0.1


def _spheres(body: Body) -> np.ndarray:
    """Return the geoms of a centipede's segments, rear first."""
    model = body.model
    is_sphere = model.geom_type == mujoco.mjtGeom.mjGEOM_SPHERE.value
    return np.flatnonzero(is_sphere & np.isin(model.geom_bodyid, body.robot.bodies))


class Centipede(TensorTask):
    """Run along +x, with every segment off the floor and the spine roughly straight."""

    name = "centipede"
    needs = "a free chain of spheres with legs, such as centipede-6"
    prescribed_dt = 0.05
    stale_kinematics = True
    reads_contact_forces = True

    @classmethod
    def fits(cls, body: Body) -> bool:
        model = body.model
        segments = model.geom_bodyid[_spheres(body)]
        return body.origin.task == cls.name or (
            len(body.robot.root_joints) == 1
            and len(segments) > 1
            and segments[0] == body.robot.root_body
            and np.array_equal(model.body_parentid[segments[1:]], segments[:-1])
            and bool(np.all(model.body_jntnum[segments[1:]] == 2))
        )

    @cached_property
    def spheres(self) -> np.ndarray:
        return _spheres(self.body)

    @property
    def has_sphere(self) -> np.ndarray:
        """True for each segment, so that padding can be told from them."""
        return np.ones(len(self.spheres), dtype=bool)

    @property
    def segments(self) -> np.ndarray:
        """Their links, rear first."""
        return self.body.model.geom_bodyid[self.spheres]

    @property
    def front_segment(self) -> int:
        return int(self.segments[-1])

    @property
    def position_noise(self) -> np.ndarray:
        """The reset noise of each entry of `qpos`. Pitch adds up along the spine, so gets less."""
        model = self.body.model
        root_pitch = model.jnt_qposadr[self.body.robot.root_joints[0]] + 5
        spine_pitches = model.jnt_qposadr[model.body_jntadr[self.segments[1:]] + 1]
        noise = np.full(model.nq, _RESET_NOISE)
        noise[[root_pitch, *spine_pitches]] /= max(1, len(self.segments) - 1)
        return noise

    def position(self, state: RobotState) -> Tensor:
        return state.pick("subtree_com", state.constant("front_segment"))

    def reward_terms(self) -> Terms:
        parents = self.body.model.body_parentid[self.body.robot.bodies]
        children = int(np.isin(parents, self.segments).sum())
        legs = max(1, children - (len(self.segments) - 1))
        return {
            "speed": (1.0, rewards.speed_x),
            "alive": (1.0, rewards.alive),
            "effort": (-2 / legs, rewards.effort),
            "contact": (-0.002 / legs, rewards.contact),
        }

    def terminated(self, state: RobotState) -> Tensor:
        _, sideways, height = state.pick("geom_xpos", state.constant("spheres")).unbind(dim=-1)
        has_sphere = state.constant("has_sphere")
        is_off_height = ((height <= 0.35) | (height >= 1.15)) & has_sphere
        is_bent = (sideways.diff(dim=1).abs() >= 0.45) & has_sphere[:, 1:]
        return is_off_height.any(dim=1) | is_bent.any(dim=1)

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        noise = state.constant("position_noise")[state.tensor(env_ids)]
        start_near_qpos0(state, env_ids, rng, noise, None)


class Snake(TensorTask):
    """Swim along +x, nose first."""

    name = "snake"
    needs = "a body that moves in the horizontal plane, such as snake-4"
    prescribed_dt = 0.04
    stale_kinematics = True

    @classmethod
    def fits(cls, body: Body) -> bool:
        _, directions = floor.travel(body.model, body.robot, body.home.data)
        return body.robot.root == "planar" and np.allclose(directions[:, 2], 0)

    def position(self, state: RobotState) -> Tensor:
        return state.pick("xpos", state.constant("body.robot.root_body"))

    def reward_terms(self) -> Terms:
        links = len(self.body.robot.bodies)
        return {"speed": (1.0, rewards.speed_x), "effort": (-0.0003 / links, rewards.effort)}

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        start_near_qpos0(state, env_ids, rng, _RESET_NOISE, 0.1)


class Reacher(Reach):
    """Bring the tip to a point in a square around the base, with little effort."""

    name = "reacher"
    needs = "a fixed chain of upright hinges, such as reacher-3"
    prescribed_dt = 0.02
    default_length = 50

    @classmethod
    def fits(cls, body: Body) -> bool:
        is_upright = np.allclose(np.abs(body.home.data.xaxis[list(body.robot.joints), 2]), 1)
        joint_types = {node.type for node in body.nodes[1:]}
        return not body.robot.mobile and is_upright and joint_types == {"hinge"}

    @property
    def square(self) -> np.ndarray:
        """The centre and the half sizes of the square that targets lie in, `[2, 3]`."""
        half_width = 0.1 * len(self.body.robot.joints)
        return np.array([self.body.nodes[0].com, [half_width, half_width, 0]])

    def reward_terms(self) -> Terms:
        links = len(self.body.robot.joints)
        return {
            "distance": (-2 / links, _earlier_miss),
            "effort": (-2 / (links // 2 + 1), rewards.effort),
        }

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        start_near_qpos0(state, env_ids, rng, _RESET_NOISE, 0.005)

    def sample_commands(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> Tensor:
        centre, half_sizes = state.constant("square")[state.tensor(env_ids)].unbind(dim=1)
        return centre + half_sizes * state.tensor(rng.uniform(-1, 1, (len(env_ids), 3)))


def _earlier_miss(state: RobotState) -> Tensor:
    """As published, the tip's distance from the target before the step."""
    earlier_tip = state.tip - state.episodes.velocity * state.constant("dt")[:, None]
    return (state.episodes.command - earlier_tip).norm(dim=1)


class Pendulum(TensorTask):
    """Keep a stack of poles upright and still, above the middle of the rail."""

    name = "pendulum"
    needs = "a cart with a chain of poles, such as pendulum-2"
    prescribed_dt = 0.05
    stale_kinematics = True

    @classmethod
    def fits(cls, body: Body) -> bool:
        types = [node.type for node in body.nodes[1:]]
        return not body.robot.mobile and types[0] == "slide" and set(types[1:]) == {"hinge"}

    @property
    def poles(self) -> float:
        return float(len(self.body.nodes) - 2)

    @property
    def speed_costs(self) -> np.ndarray:
        """The cost of each squared entry of `qvel`."""
        model = self.body.model
        dofs = model.jnt_dofadr[list(self.body.robot.joints[1:])]
        costs = np.zeros(model.nv)
        costs[dofs] = 0.01 / len(dofs)
        costs[dofs[0]] = 0.001
        return costs

    def position(self, state: RobotState) -> Tensor:
        return state.tip

    def reward_terms(self) -> Terms:
        return {
            "distance": (-1.0, _tip_offset),
            "motion": (-1.0, _pole_motion),
            "alive": (10.0, rewards.alive),
        }

    def terminated(self, state: RobotState) -> Tensor:
        return state.tip[:, 2] <= 0.4 * state.constant("poles")

    def randomize_start(
        self, state: RobotState, env_ids: np.ndarray, rng: np.random.Generator
    ) -> None:
        start_near_qpos0(state, env_ids, rng, _RESET_NOISE, None)


def _tip_offset(state: RobotState) -> Tensor:
    wanted_height = 0.6 * state.constant("poles") + 0.8
    return 0.01 * state.tip[:, 0].square() + (state.tip[:, 2] - wanted_height).square()


def _pole_motion(state: RobotState) -> Tensor:
    return (state.data("qvel").square() * state.constant("speed_costs")).sum(dim=1)
