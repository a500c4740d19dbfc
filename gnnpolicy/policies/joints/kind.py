"""The kind of every policy on the joint graph: ours, and the published ones."""

from gnnpolicy.config.schema import Config, NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.interface import ActionMap, Observation
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.spec import ModelSpec
from gnnpolicy.policies.joints.actions import JointActions
from gnnpolicy.policies.joints.factory import joint_networks
from gnnpolicy.policies.joints.observation import JointObservation
from gnnpolicy.policies.kind import PolicyKind
from gnnpolicy.robots.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS
from gnnpolicy.robots.graph import EDGE_TYPES, NODE_TYPES
from gnnpolicy.tasks.state import RobotState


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
