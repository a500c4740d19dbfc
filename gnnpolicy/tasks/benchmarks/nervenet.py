"""The tasks of NerveNet's centipedes, snakes, reachers and pendulums.

They read a body's structure, not its names.
"""

from functools import cached_property

import mujoco
import numpy as np

from gnnpolicy.robots.body import Body
from gnnpolicy.robots.scene import floor as ground
from gnnpolicy.tasks import rewards
from gnnpolicy.tasks.reach import Reach
from gnnpolicy.tasks.state import State
from gnnpolicy.tasks.task import Task, Terms, jitter


def _spheres(body: Body) -> np.ndarray:
    """Return the geoms of a centipede's segments, rear first."""
    model = body.model
    is_sphere = model.geom_type == mujoco.mjtGeom.mjGEOM_SPHERE.value
    return np.flatnonzero(is_sphere & np.isin(model.geom_bodyid, body.robot.bodies))


class Centipede(Task):
    """Run along +x, with every segment off the floor and the spine roughly straight."""

    name = "centipede"
    needs = "a free chain of spheres with legs, such as centipede-6"
    own_dt = 0.05
    lagged = True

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
    def _geoms(self) -> np.ndarray:
        return _spheres(self.body)

    @cached_property
    def _segments(self) -> np.ndarray:
        return self.body.model.geom_bodyid[self._geoms]

    @cached_property
    def _legs(self) -> int:
        parents = self.body.model.body_parentid[self.body.robot.bodies]
        return max(1, int(np.isin(parents, self._segments).sum()) - len(self._segments) + 1)

    def position(self, state: State) -> np.ndarray:
        return state.subtree_com[:, self._segments[-1]]

    def reward_terms(self) -> Terms:
        return {
            "speed": (1.0, rewards.speed_x),
            "alive": (1.0, rewards.alive),
            "effort": (-2 / self._legs, rewards.effort),
            "contact": (-0.002 / self._legs, rewards.contact),
        }

    def ended(self, state: State) -> np.ndarray:
        _, y, z = state.geom_xpos[:, self._geoms].T
        return ((z <= 0.35) | (z >= 1.15)).any(axis=0) | (abs(np.diff(y, axis=0)) >= 0.45).any(
            axis=0
        )

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        model = self.body.model
        qpos = model.qpos0 + rng.uniform(-0.1, 0.1, (len(sims), model.nq))
        # Pitch adds up along the spine, so a long body gets less of it.
        root_pitch = model.jnt_qposadr[self.body.robot.root_joints[0]] + 5
        pitches = [root_pitch, *model.jnt_qposadr[model.body_jntadr[self._segments[1:]] + 1]]
        limit = 0.1 / max(1, len(self._segments) - 1)
        qpos[:, pitches] = rng.uniform(-limit, limit, (len(sims), len(pitches)))
        state.qpos[sims] = qpos
        state.qvel[sims] = 0.1 * rng.standard_normal((len(sims), model.nv))


class Snake(Task):
    """Swim along +x, nose first."""

    name = "snake"
    needs = "a body that moves in the horizontal plane, such as snake-4"
    own_dt = 0.04
    lagged = True

    @classmethod
    def fits(cls, body: Body) -> bool:
        directions = ground.travel(body.model, body.robot, body.home.data)[1]
        return body.robot.root == "planar" and np.allclose(directions[:, 2], 0)

    def position(self, state: State) -> np.ndarray:
        return state.xpos[:, self.body.robot.root_body]

    def reward_terms(self) -> Terms:
        links = len(self.body.robot.bodies)
        return {"speed": (1.0, rewards.speed_x), "effort": (-0.0003 / links, rewards.effort)}

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        jitter(state, sims, rng, 0.1, 0.1)


class Reacher(Reach):
    """Bring the tip to a point in a square around the base, with little effort."""

    name = "reacher"
    needs = "a fixed chain of upright hinges, such as reacher-3"
    own_dt, default_length = 0.02, 50

    @classmethod
    def fits(cls, body: Body) -> bool:
        upright = np.allclose(np.abs(body.home.data.xaxis[list(body.robot.joints), 2]), 1)
        return not body.robot.mobile and upright and {n.type for n in body.nodes[1:]} == {"hinge"}

    def _miss(self, state: State) -> np.ndarray:
        before = state.tip - state.velocity * self.dt  # as published, the miss is one step old
        return np.linalg.norm(state.goal - before, axis=1)

    def reward_terms(self) -> Terms:
        links = len(self.body.robot.joints)
        effort = -2 / (links // 2 + 1), rewards.effort
        return {"distance": (-2 / links, self._miss), "effort": effort}

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        jitter(state, sims, rng, 0.1, 0.005)

    def draw_goals(self, count: int, rng: np.random.Generator) -> np.ndarray:
        half = 0.1 * len(self.body.robot.joints) * np.array([1, 1, 0])
        return self.body.nodes[0].com + rng.uniform(-half, half, (count, 3))


class Pendulum(Task):
    """Keep a stack of poles upright and still, above the middle of the rail."""

    name = "pendulum"
    needs = "a cart with a chain of poles, such as pendulum-2"
    own_dt, lagged = 0.05, True

    @classmethod
    def fits(cls, body: Body) -> bool:
        types = [node.type for node in body.nodes[1:]]
        return not body.robot.mobile and types[0] == "slide" and set(types[1:]) == {"hinge"}

    def position(self, state: State) -> np.ndarray:
        return state.tip

    def _miss(self, state: State) -> np.ndarray:
        x, _, z = state.tip.T
        return 0.01 * x**2 + (z - 0.6 * (len(self.body.nodes) - 2) - 0.8) ** 2

    def _motion(self, state: State) -> np.ndarray:
        dofs = self.body.model.jnt_dofadr[list(self.body.robot.joints[1:])]
        spins = np.square(state.qvel[:, dofs])
        return 0.001 * spins[:, 0] + 0.01 / len(dofs) * spins[:, 1:].sum(axis=1)

    def reward_terms(self) -> Terms:
        costs: Terms = {"distance": (-1.0, self._miss), "motion": (-1.0, self._motion)}
        return costs | {"alive": (10.0, rewards.alive)}

    def ended(self, state: State) -> np.ndarray:
        return state.tip[:, 2] <= 0.4 * (len(self.body.nodes) - 2)

    def reset(self, state: State, sims: np.ndarray, rng: np.random.Generator) -> None:
        jitter(state, sims, rng, 0.1, None)
