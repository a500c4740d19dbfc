"""The kind of every policy on the joint graph: ours, and the published ones."""

from typing import ClassVar

from torch_geometric.data import Data

from gnnpolicy.config import settings
from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.interface import ActionMap, Observation
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.envs.joint_graph.features import GraphBatch, indexed, structure
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.joints.actions import JointActions
from gnnpolicy.policies.joints.factory import joint_networks
from gnnpolicy.policies.joints.observation import JointObservation, joint_links
from gnnpolicy.policies.kind import PolicyKind
from gnnpolicy.policies.limbs.kind import LimbKind
from gnnpolicy.robots.body import Body
from gnnpolicy.robots.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS
from gnnpolicy.robots.graph import EDGE_TYPES, NODE_TYPES
from gnnpolicy.tasks.state import RobotState
from gnnpolicy.tasks.task import TensorTask


class JointKind(PolicyKind):
    """A node for the root and for each joint, and an action for each control channel."""

    def connect(self, state: RobotState, config: Config) -> tuple[Observation, ActionMap]:
        return JointObservation(state, config), JointActions(state)

    def networks(
        self, config: NetworkConfig, model_spec: ModelSpec, code: UserCode
    ) -> tuple[Actor, Critic]:
        return joint_networks(config, model_spec, code)

    def input_names(self, config: NetworkConfig) -> dict[str, list[str]]:
        return {
            "features": feature_names(config),
            "node_descriptors": list(NODE_DESCRIPTORS),
            "action_descriptors": list(ACTION_DESCRIPTORS),
            "node_types": list(NODE_TYPES),
            "edge_types": list(EDGE_TYPES),
        }

    def node_links(self, task: TensorTask) -> list[int]:
        return joint_links(task)

    def feature_names(self, config: NetworkConfig) -> list[str]:
        return feature_names(config)

    def structure(self, task: TensorTask) -> Data:
        return structure(task.body_with_objects)

    def indexed(self, batch: GraphBatch) -> GraphBatch:
        return indexed(batch)

    def student_settings(self, student: NetworkConfig, teacher: Config) -> Settings:
        if student.kind in ("limbs", "pattern"):
            raise Error(
                "A limb policy moves feet, and cannot give a joint graph's actions. Leave "
                "network.kind out, or take a limb policy as the teacher, such as locomotion."
            )
        # With the teacher's body settings, an action means the same to both.
        shared = {
            "network.clock": teacher.network.clock,
            "network.goal_size": teacher.network.goal_size,
        }
        return settings.of(teacher.body, "body.") | shared


class ClockedJointKind(JointKind):
    """The joint graph at a limb policy's task, with that policy's rhythm among its features."""

    default_task: ClassVar[Settings] = LimbKind.default_task
    defaults: ClassVar[Settings] = {
        key: value for key, value in LimbKind.defaults.items() if not key.startswith("network.")
    } | {
        "body.servo.span": 1.0,
        "network.width": 64,
        "network.clipped_mean": False,
        "network.log_std": -2.5,
        "learner.lr": 3e-3,
        "learner.minibatch": 512,
        "learner.entropy_weight": 0.0,
    }
    _limbs = LimbKind()

    def control_period(self, body: Body) -> float:
        return self._limbs.control_period(body)

    def choose_task(self, body: Body, asked: type[TensorTask] | None) -> type[TensorTask]:
        task = self._limbs.choose_task(body, asked)
        self._limbs.check_simulable(body)
        return task
