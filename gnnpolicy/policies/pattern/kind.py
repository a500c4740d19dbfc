"""The kind `pattern`."""

from typing import ClassVar

from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.interface import ActionMap, Observation
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.leg_kind import LegKind
from gnnpolicy.policies.legs import SLOTS
from gnnpolicy.policies.pattern.actions import PatternActions
from gnnpolicy.policies.pattern.legs import PatternLegs
from gnnpolicy.policies.pattern.network import PatternActor, PatternCritic
from gnnpolicy.policies.pattern.observation import (
    CRITIC_FEATURES,
    LIMB_FEATURES,
    PatternObservation,
)
from gnnpolicy.robots.body import Body
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask
from gnnpolicy.tasks.walking.leg_units import time_unit

_CONTROL_PERIOD = 0.12  # in sqrt(L/g)


class PatternKind(LegKind):
    """A hand-tuned stepping pattern with linear feedback, and a small learned correction."""

    default_task: ClassVar[Settings] = {"task.recipe": "stride"}
    defaults: ClassVar[Settings] = {
        "sensors": "onboard",
        "body.servo.motors": True,
        "network.clipped_mean": False,
        "network.width": 64,
        "network.rounds": 1,
        "network.baseline_rounds": 1,
        "network.hidden": 64,
        "network.log_std": -1.7,
        "learner.averaging": 1,
        "learner.sims": 128,
        "learner.horizon": 16,
        "learner.minibatch": 1024,
        "learner.epochs": 2,
        "learner.gamma": 0.97,
        "learner.gamma_halving": 0,
        "learner.kl_halving": 0,
        "learner.gae_lambda": 0.9,
        "learner.clip": 0.3,
        "learner.kl_target": 0.03,
        "learner.lr": 2e-3,
        "learner.value_lr": 2e-3,
        "learner.entropy_weight": 0.0005,
        "learner.bound_weight": 0.0,
    }
    fine_tuning: ClassVar[Settings] = {
        "task.random.siblings": 0.0,
        "learner.lr": 6e-4,
        "learner.minibatch": 512,
    }

    def connect(self, state: RobotState, config: Config) -> tuple[Observation, ActionMap]:
        legs = PatternLegs(state)
        return PatternObservation(state, legs, config), PatternActions(legs)

    def networks(
        self, config: NetworkConfig, model_spec: ModelSpec, code: UserCode
    ) -> tuple[Actor, Critic]:
        return PatternActor(config), PatternCritic(config)

    def input_names(self, config: NetworkConfig) -> dict[str, list[str]]:
        return {"features": list(LIMB_FEATURES), "critic_features": list(CRITIC_FEATURES)}

    def choose_task(self, body: Body, asked: type[TensorTask] | None) -> type[TensorTask]:
        if body.wheel_radii:
            raise Error(
                f"A pattern policy cannot drive the wheels of {body.name}. Use locomotion, or "
                "another policy with network.kind limbs."
            )
        return super().choose_task(body, asked)

    def action_count(self, body: Body) -> int:
        return 2 * SLOTS if len(body.legs) == 2 else 3 * len(body.legs)

    def control_period(self, body: Body) -> float:
        return _CONTROL_PERIOD * time_unit(body)

    def check_settings(self, config: Config, code: UserCode) -> None:
        super().check_settings(config, code)
        if config.network.memory:
            raise Error("A pattern policy has its own memory. Leave network.memory out.")
        if code.features or config.network.own_features:
            raise _closed("features of your own")

    def feature_names(self, config: NetworkConfig) -> list[str]:
        raise _closed("make_env or module")

    def student_settings(self, student: NetworkConfig, teacher: Config) -> Settings:
        raise _closed("students")


def _closed(what: str) -> Error:
    return Error(
        f"A pattern policy has no {what}. Use locomotion, or another with network.kind limbs."
    )
