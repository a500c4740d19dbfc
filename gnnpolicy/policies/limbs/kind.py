"""The kind `limbs`, which is that of `locomotion`."""

from typing import ClassVar

import numpy as np
from torch_geometric.data import Data

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.task import RandomConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.interface import ActionMap, Observation
from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.leg_kind import LegKind
from gnnpolicy.policies.legs import Legs
from gnnpolicy.policies.limb_graph import limb_graph, of_one_robot
from gnnpolicy.policies.limbs.actions import LimbActions
from gnnpolicy.policies.limbs.factory import limb_networks, padded_legs
from gnnpolicy.policies.limbs.legs import LARGEST_ACTION, LimbLegs
from gnnpolicy.policies.limbs.observation import LimbObservation
from gnnpolicy.policies.limbs.slots import used_slots
from gnnpolicy.policies.limbs.terms import ACTOR_TERMS, CRITIC_TERMS, actor_terms, column_names
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.leg_units import time_unit

_USUAL_PERIOD = 0.02  # s
_PERIODS = (0.08, 0.12)  # the shortest and the longest, in sqrt(L/g)


class LimbKind(LegKind):
    """An open-loop gait in any style, and a network with memory that gives all the feedback."""

    takes_style = True
    largest_action = LARGEST_ACTION
    unseen: ClassVar[Settings] = {}
    default_task: ClassVar[Settings] = {"task.recipe": "agile"}
    defaults: ClassVar[Settings] = {
        "sensors": "onboard",
        "body.servo.motors": True,
        "network.clipped_mean": False,
        "network.width": 128,
        "network.rounds": 2,
        "network.memory": 128,
        "network.baseline_width": 96,
        "network.baseline_rounds": 1,
        "network.hidden": 96,
        "network.log_std": -1.0,
        "learner.averaging": 20,
        "learner.sims": 256,
        "learner.horizon": 24,
        "learner.chunk": 12,
        "learner.minibatch": 1536,
        "learner.epochs": 2,
        "learner.gamma": 0.985,
        "learner.gamma_halving": 0,
        "learner.kl_halving": 0,
        "learner.gae_lambda": 0.92,
        "learner.clip": 0.3,
        "learner.kl_target": 0.03,
        "learner.lr": 1e-3,
        "learner.value_lr": 1e-3,
        "learner.entropy_weight": 0.003,
        "learner.bound_weight": 0.0,
        "learner.max_grad_norm": 1.0,
        "learner.patience": 0.0,
    }
    fine_tuning: ClassVar[Settings] = {
        "task.random.siblings": 0.0,
        "task.random.first_level": 0.7,
        "learner.lr": 3e-4,
        "learner.kl_target": 0.04,
        "learner.kl_halving": 40,
        "learner.entropy_weight": 0.001,
        "learner.averaging": 50,
        "learner.keep_start": True,
    }
    # A search has only a few updates for each body, so they go to ordinary walking.
    searching: ClassVar[Settings] = settings.of(RandomConfig(), "task.random.") | {
        "task.random.push": 0.25,
        "task.random.noise": 0.01,
        "task.random.delay": 0.012,
        "learner.averaging": 1,
        "learner.kl_halving": 0,
        "learner.keep_start": False,
    }

    def connect(self, state: RobotState, config: Config) -> tuple[Observation, ActionMap]:
        for task in state.robot_tasks:
            _check_room(config.network, task.body)
        legs = LimbLegs(state, config.task.straddle)
        return LimbObservation(state, legs, config), LimbActions(legs)

    def networks(
        self, config: NetworkConfig, model_spec: ModelSpec, code: UserCode
    ) -> tuple[Actor, Critic]:
        return limb_networks(config, code)

    def input_names(self, config: NetworkConfig) -> dict[str, list[str]]:
        return {"terms": self.feature_names(config), "critic_terms": column_names(CRITIC_TERMS)}

    def feature_names(self, config: NetworkConfig) -> list[str]:
        return [*actor_terms(config)]

    def structure(self, task: TensorTask) -> Data:
        state = RobotState.of(task, actions=self.action_count(task.body))
        return of_one_robot(Legs(state, used_slots(task.body)).graph)

    def indexed(self, batch: GraphBatch) -> GraphBatch:
        return limb_graph(batch.batch, batch.is_right, batch.is_used)

    def student_settings(self, student: NetworkConfig, teacher: Config) -> Settings:
        if student.kind == "pattern":
            raise Error("A pattern policy takes no teacher. Use --network.kind limbs.")
        # The teacher's targets follow its gait's phase, which a student must therefore be told.
        return {} if student.kind == "limbs" else {"network.clock": True}

    def action_count(self, body: Body) -> int:
        return int(used_slots(body).sum())

    def control_period(self, body: Body) -> float:
        shortest, longest = np.multiply(_PERIODS, time_unit(body))
        return float(np.clip(_USUAL_PERIOD, shortest, longest))

    def check_settings(self, config: Config, code: UserCode) -> None:
        super().check_settings(config, code)
        network = config.network
        if not network.rounds or network.memory % network.rounds:
            raise Error(
                "A limb policy shares network.memory out among network.rounds. Give it at least "
                "one round, and a memory that is a multiple of their number."
            )
        if network.messages == "flat" and network.memory:
            raise Error("The padded MLP over legs has no memory. Add --network.memory 0.")
        if taken := set(network.own_features) & set(column_names(ACTOR_TERMS | CRITIC_TERMS)):
            raise Error(f"Two features are called {min(taken)}. Give your function another name.")


def _check_room(network: NetworkConfig, body: Body) -> None:
    if network.messages == "flat" and len(body.legs) > padded_legs(network):
        raise Error(
            f"This MLP policy is padded to {padded_legs(network)} legs, and {body.name} has "
            f"{len(body.legs)}. Train a new one with --network.max-nodes {len(body.legs)}."
        )
