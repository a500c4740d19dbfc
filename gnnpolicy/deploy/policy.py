"""`Policy`: trained weights for no particular body. `Controller`: those weights on one body."""

import copy
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np
import torch

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config
from gnnpolicy.config.usercode import NO_CODE
from gnnpolicy.deploy.agent import Agent
from gnnpolicy.envs.features import FIELDS, join, node_features, pack
from gnnpolicy.envs.sensors import onboard
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Memory
from gnnpolicy.models.factory import ModelSpec
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource, resolve
from gnnpolicy.robots.stored import StoredBody
from gnnpolicy.tasks.choice import TaskChoice, find_task, from_caller, make_task
from gnnpolicy.tasks.state import VELOCITY_STAGE, State
from gnnpolicy.tasks.task import Task

_STATE_FIELDS = ("qpos", "qvel", "act", "ctrl", "mocap_pos", "mocap_quat")


class Policy:
    """A run's weights and normaliser. Get one from `Run.policy`, and use it through `bind`."""

    def __init__(
        self, actor: Actor | None, config: Config, bodies: Sequence[StoredBody], layout: ModelSpec
    ) -> None:
        self._actor, self.config, self.bodies, self.layout = actor, config, bodies, layout

    @property
    def actor(self) -> Actor:
        """The network. A run that was loaded without the user's code for it has none."""
        if self._actor is None:
            self.layout.check_code(NO_CODE)
        assert self._actor is not None
        return self._actor

    def agent(self, player: int = 0) -> Agent:
        """Return an agent for the environment, or a player of the game, that it was trained on."""
        if not self.layout.environment:
            raise Error("This policy drives robots. Use `bind`, which returns a Controller.")
        sides = self.actor.members()
        player = settings.number("player", player, int, 0, max(0, self.layout.players - 1))
        return Agent(copy.deepcopy(sides[player % len(sides)]), self.layout)

    def bind(
        self, body: BodySource | None = None, *, task: TaskChoice = None, dt: float | None = None
    ) -> "Controller":
        """Return a controller for one body, with a copy of the weights as they are now.

        Args:
            body: a path, a name, a `Body`, an `MjSpec` or an `MjModel`, which is never repaired.
                By default, the first body that the policy was trained on.
            task: by default a named body's own, else the run's if it fits, else a general one.
            dt: seconds between actions, rounded to whole physics steps. By default the named
                body's or the task's, else the run's.
        """
        period = None if dt is None else settings.number("dt", dt, float, 1e-9)
        chosen = self.task_on(body, from_caller(task), period)
        return Controller(copy.deepcopy(self.actor), chosen, self.config.sensors)

    def task_on(
        self,
        source: BodySource | StoredBody | None,
        task: type[Task] | None = None,
        dt: float | None = None,
    ) -> Task:
        """Load a body, or the first trained on, with the run's settings, and return its task."""
        self._check_for_robots()
        source = self.bodies[0] if source is None else source
        trained = [(stored.task, stored.dt) for stored in self.bodies]
        if isinstance(source, StoredBody):
            body = source.load()
            task, trained = task or find_task(source.task), [(source.task, source.dt)]
        else:
            body = resolve(source, self.config.body)
        self.check_fit(body)
        return make_task(body, self.config, task, dt, trained)

    def check_fit(self, body: Body) -> None:
        """Refuse a body that the weights cannot drive."""
        self._check_for_robots()
        if self.config.network.kind == "mlp" and not self.layout.fits(body):
            raise Error(
                f"An MLP policy fits only the joints and motors of {self.bodies[0].origin.name}, "
                f"and those of {body.name} differ. Train without --preset mlp to use other bodies."
            )

    def _check_for_robots(self) -> None:
        if self.layout.environment:
            raise Error(
                f"This policy was trained on the environment {self.layout.environment}, and drives "
                "no robot. Score it with eval, or act with `policy.agent()`."
            )


class Controller:
    """Drives one body in the caller's own MuJoCo loop. Get one from `Policy.bind`."""

    def __init__(self, actor: Actor, task: Task, sensors: str) -> None:
        self.model: mujoco.MjModel = task.body.model
        """The model to simulate."""
        self.dt: float = task.dt
        """Seconds between calls of `act`."""
        self._task, self._graph = task, join([task.body])
        self._onboard = sensors == "onboard"
        self._state = State(task.body, sims=1)
        self._arrays = {name: getattr(self._state, name) for name in FIELDS}
        with torch.no_grad():
            self._policy = actor.on(self._graph)
        self._memory: Memory = None
        data = mujoco.MjData(self.model)
        task.body.put_home(data)
        self._home_ctrl = data.ctrl.copy()

    def reset(self, data: mujoco.MjData | None = None) -> None:
        """Begin an episode: clear the memory, and put `data`, if given, in the home pose."""
        self._memory = None
        if data is not None:
            self._check(data)
            self._task.body.put_home(data)
            mujoco.mj_forward(self.model, data)

    @torch.no_grad()
    def act(self, data: mujoco.MjData, *, goal: Any = None) -> np.ndarray:
        """Return the controls, `[nu]`, for the state in `data`, which is left untouched.

        Args:
            data: the simulation. Only its state is read, never its derived fields.
            goal: for `run`, a world heading in radians; for `walk`, (vx, vy, yaw_rate) in m/s and
                rad/s, along the robot's own heading; for `reach`, a world point.
        """
        self._check(data)
        state = self._state
        for name in _STATE_FIELDS:
            getattr(state, name)[0] = getattr(data, name)
        if not np.isfinite(state.batch.state).all():
            raise Error("The state in `data` is not finite: the simulation has diverged. Reset it.")
        state.goal[0] = self._task.parse_goal(goal)
        state.batch.forward(stage=VELOCITY_STAGE)
        readings = torch.from_numpy(pack(self._arrays, self._task.command(state)).T)
        features = node_features(readings, self._graph)
        seen = onboard(features, self._graph) if self._onboard else features
        action, self._memory = self._policy(seen, self._memory)
        ctrl = self._home_ctrl.copy()
        self._task.body.write_ctrl(ctrl, action.mode[:, 0].numpy())
        return ctrl

    def _check(self, data: mujoco.MjData) -> None:
        if not isinstance(data, mujoco.MjData) or any(
            getattr(data, name).shape != getattr(self._state, name).shape[1:]
            for name in _STATE_FIELDS
        ):
            raise Error(
                "`data` does not belong to this controller's model. Make it with "
                "`mujoco.MjData(controller.model)`, or bind the policy to your own MjModel."
            )
