"""`Policy`: trained weights for no particular body."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mujoco

from gnnpolicy.config import settings
from gnnpolicy.config.body import AS_IN_FILE, BodyConfig
from gnnpolicy.config.schema import Config
from gnnpolicy.config.task import TerrainConfig
from gnnpolicy.config.usercode import NO_CODE
from gnnpolicy.deploy.agent import Agent
from gnnpolicy.deploy.controller import Controller
from gnnpolicy.deploy.make_env import env_of
from gnnpolicy.deploy.module import PolicyModule
from gnnpolicy.envs.events.randomization import nominal
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Sides
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.output import PathLike
from gnnpolicy.policies.checks import check_objects
from gnnpolicy.policies.joints.sizing import check_mlp_fits
from gnnpolicy.policies.kind import check_actuated
from gnnpolicy.policies.kinds import task_for
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.loading import BodySource
from gnnpolicy.runs.bodies import StoredBody, load_for_run
from gnnpolicy.tasks.choice import TaskChoice, find_task, from_caller
from gnnpolicy.tasks.plausibility import rounded_period
from gnnpolicy.tasks.task import TensorTask

log = logging.getLogger("gnnpolicy")


class Policy:
    """A run's weights and normaliser. Get one from `Run.policy`, and use it through `bind`."""

    def __init__(
        self,
        actor: Actor | None,
        config: Config,
        bodies: Sequence[StoredBody],
        model_spec: ModelSpec,
    ) -> None:
        self._actor = actor
        self.config = config
        self.bodies = bodies
        self.model_spec = model_spec
        self.run: object = None
        """The `Run` that it came from."""

    @property
    def has_actor(self) -> bool:
        """False if the run was loaded without the user's code that its network needs."""
        return self._actor is not None

    def with_config(self, config: Config) -> "Policy":
        """Return a policy that shares these weights, and has other settings."""
        return Policy(self._actor, config, self.bodies, self.model_spec)

    def save(self, folder: PathLike) -> Path:
        """Store the weights as they are now in a new folder, which then serves as any run does."""
        from gnnpolicy.runs.starting import save_policy

        return save_policy(self, folder)

    @property
    def actor(self) -> Actor:
        """The network. A run that was loaded without the user's code for it has none."""
        if self._actor is None:
            self.model_spec.check_code(NO_CODE)
        assert self._actor is not None
        return self._actor

    def agent(self, player: int = 0) -> Agent:
        """Return an agent for the environment, or a player of the game, that it was trained on."""
        if not self.model_spec.environment:
            raise Error("This policy drives robots. Use `bind`, which returns a Controller.")
        player = settings.number("player", player, int, 0, max(0, self.model_spec.players - 1))
        actor = self.actor.of(player) if isinstance(self.actor, Sides) else self.actor
        return Agent(copy.deepcopy(actor), self.model_spec)

    def bind(
        self, body: BodySource | None = None, *, task: TaskChoice = None, dt: float | None = None
    ) -> Controller:
        """Return a controller for one body, with a copy of the weights as they are now.

        Args:
            body: a path, a name, a `Body`, an `MjSpec` or an `MjModel`, which is never repaired.
                By default, the first body that the policy was trained on.
            task: by default a named body's own, else the run's if it fits, else a general one.
            dt: seconds between actions, rounded to whole physics steps. By default the named
                body's or the task's, else the run's.
        """
        period = None if dt is None else settings.number("dt", dt, float, 1e-9)
        chosen = self.task_on(body, from_caller(task), period, plain=True)
        if rounding := rounded_period(chosen, period or self.config.body.dt):
            log.warning("%s", rounding)
        return Controller(copy.deepcopy(self.actor), chosen, self.config)

    def module(self) -> PolicyModule:
        """Return the network as an `nn.Module` on a PyG `Batch`. Training it changes the policy."""
        self._check_for_robots()
        return PolicyModule(self.actor, self.config.network)

    def make_env(
        self,
        body: BodySource | None = None,
        *,
        task: TaskChoice = None,
        num_envs: int | None = None,
    ) -> Any:
        """Return what `make_env` does, with this policy's features, sensors, task and period.

        `body` and `task` are as for `evaluate`, and as there nothing is randomised.
        """
        policy = self.with_config(nominal(self.config))
        chosen = policy.task_on(body, from_caller(task))
        check_actuated(chosen.body)
        return env_of(chosen, policy.config, num_envs)

    def task_on(
        self,
        source: BodySource | StoredBody | None,
        task: type[TensorTask] | None = None,
        dt: float | None = None,
        plain: bool = False,
    ) -> TensorTask:
        """Load a body, or the first trained on, with the run's settings, and return its task.

        A `plain` one has no terrain and no payload.
        """
        self._check_for_robots()
        if source is None:
            source = self.bodies[0]
        if isinstance(source, StoredBody):
            body = source.load()
            task = task or find_task(source.task)
            trained = [(source.task, source.dt)]
        else:
            body = load_for_run(source, self.bodies, self._body_config_for(source))
            trained = [(stored.task, stored.dt) for stored in self.bodies]
        self.check_fit(body)
        config = self.config
        if plain:
            plain_task = replace(nominal(config).task, terrain=TerrainConfig(), payload=0.0)
            config = replace(config, task=plain_task)
        body_task = task_for(body, config, task, dt, trained)
        check_objects(config.network, body_task)
        if self.model_spec.features:
            body_task.user_features = self.actor.user_features
        return body_task

    def _body_config_for(self, source: BodySource) -> BodyConfig:
        """Return the settings to read a source with. An `MjModel` is posed as the run's were."""
        config = self.config.body
        keep_pose = bool(self.bodies) and all(body.keeps_pose for body in self.bodies)
        asks_for_a_pose = config.home != "auto" or config.servo.motors
        if isinstance(source, mujoco.MjModel) and keep_pose and not asks_for_a_pose:
            return replace(config, home=AS_IN_FILE)
        return config

    def check_fit(self, body: Body) -> None:
        """Refuse a body that the weights cannot drive."""
        self._check_for_robots()
        trained_on = self.bodies[0].origin.name if self.bodies else "its robot"
        check_mlp_fits(self.config.network, self.model_spec, body, trained_on)

    def _check_for_robots(self) -> None:
        if self.model_spec.environment:
            raise Error(
                f"This policy was trained on the environment {self.model_spec.environment}, and "
                "drives no robot. Score it with eval, or act with `policy.agent()`."
            )
