"""Build the networks that read the joint graph, or an environment's observations."""

import copy
from functools import partial
from typing import Any

from gymnasium import Space
from gymnasium.spaces import Box
from torch import nn

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.joint_graph.feature_choice import feature_names
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic, Sides
from gnnpolicy.models.baselines.mlp import FlatActor, FlatCritic, Mlp, node_space
from gnnpolicy.models.baselines.nervenet import NerveNetActor, NerveNetCore
from gnnpolicy.models.baselines.padding import PaddedActor, PaddedCritic
from gnnpolicy.models.baselines.transformer import TransformerActor
from gnnpolicy.models.graph_network import GraphNetwork, Sizes, is_graph_network
from gnnpolicy.models.layers import MakeRound, MessagePassingLayer
from gnnpolicy.models.node_networks import DescriptorActor, NodeNetwork, RootCritic
from gnnpolicy.models.normaliser import Normaliser
from gnnpolicy.models.spec import PUBLISHED, ModelSpec
from gnnpolicy.models.user.layer import UserLayer
from gnnpolicy.models.user.parts import describe_value
from gnnpolicy.models.user.whole import WholeActor, whole_critic
from gnnpolicy.policies.joints.network import GraphActor, GraphCritic
from gnnpolicy.robots.descriptors import ACTION_DESCRIPTORS, NODE_DESCRIPTORS


def joint_networks(
    config: NetworkConfig, model_spec: ModelSpec, code: UserCode
) -> tuple[Actor, Critic]:
    if model_spec.sides:
        pairs = [_flat_networks(config, model_spec, code) for _ in range(model_spec.sides)]
        actors, critics = zip(*pairs, strict=True)
        return Sides(actors), Sides(critics)
    if is_graph_network(network := usercode.find(code.network)):
        return _whole_networks(network, config, model_spec)
    if config.kind == "mlp" and model_spec.padding:
        max_nodes, max_controls = model_spec.padding
        actor = PaddedActor(config, max_nodes, max_controls)
        return actor, PaddedCritic(config, max_nodes, config.memory)
    if config.kind == "mlp":
        return _flat_networks(config, model_spec, code)
    make_round = _round_maker(model_spec, code)
    node_actor = _node_actor(config, model_spec, make_round)
    return node_actor, _critic_for(node_actor, config, model_spec, make_round)


def _whole_networks(
    network: type[GraphNetwork], config: NetworkConfig, model_spec: ModelSpec
) -> tuple[Actor, Critic]:
    features = len(feature_names(config))
    sizes = Sizes(
        features, len(NODE_DESCRIPTORS), len(ACTION_DESCRIPTORS), config.width, config.rounds
    )
    actor = WholeActor(network(sizes), sizes, Normaliser(features), config.log_std)
    critic_sizes = sizes._replace(width=config.baseline_width, rounds=config.baseline_rounds)
    critic = whole_critic(actor, critic_sizes, Normaliser(features))
    return actor, critic or GraphCritic(config)


def _round_maker(model_spec: ModelSpec, code: UserCode) -> MakeRound:
    if code.layer is None:
        return MessagePassingLayer
    allowed = model_spec.layer_arguments
    return partial(UserLayer, make_layer=usercode.find(code.layer), allowed=allowed)


def _node_actor(
    config: NetworkConfig, model_spec: ModelSpec, make_round: MakeRound
) -> NerveNetActor | DescriptorActor:
    if config.kind in PUBLISHED:
        return NerveNetActor(config, model_spec.joints, model_spec.channels)
    if config.kind == "transformer":
        return TransformerActor(config)
    return GraphActor(config, make_round)


def _critic_for(
    actor: NodeNetwork, config: NetworkConfig, model_spec: ModelSpec, make_round: MakeRound
) -> Critic:
    """Return the critic that `network.baseline` chooses."""
    if config.baseline == "mlp" and model_spec.padding:
        max_nodes, _ = model_spec.padding
        return PaddedCritic(config, max_nodes)
    if config.baseline == "mlp":
        space = node_space(len(model_spec.parents), config)
        return FlatCritic(Mlp(space, config.hidden), space, config.hidden)
    if config.baseline == "shared":
        return RootCritic(actor, config.hidden, shared=True)
    if config.kind in PUBLISHED:
        return RootCritic(NerveNetCore(config, model_spec.joints), config.hidden, shared=False)
    return GraphCritic(config, make_round)


def _flat_networks(
    config: NetworkConfig, model_spec: ModelSpec, code: UserCode
) -> tuple[FlatActor, FlatCritic]:
    """Return networks for an environment, for one side of a game, or for one body."""
    if model_spec.observation_space and model_spec.action_space:
        space = spaces.rebuild(model_spec.observation_space)
        action_space = spaces.rebuild(model_spec.action_space)
    else:
        space = node_space(len(model_spec.parents), config)
        action_space = Box(-1, 1, (len(model_spec.actions),))
    options = spaces.choices(action_space)[0] if model_spec.action_values else 0
    actor_module = _flat_module(config, space, code)
    actor = FlatActor(actor_module, space, config.hidden, action_space, config.log_std)
    critic = FlatCritic(_flat_module(config, space, code), space, config.hidden, options)
    return actor, critic


def _flat_module(config: NetworkConfig, space: Space[Any], code: UserCode) -> nn.Module:
    """Return a new instance of the user's network, or else of our MLP."""
    network = usercode.find(code.network)
    if network is None:
        return Mlp(space, config.hidden, config.memory)
    if isinstance(network, nn.Module):
        return copy.deepcopy(network)
    module = network(space, config.hidden) if callable(network) else network
    if not isinstance(module, nn.Module):
        raise Error(
            "A network is an nn.Module, or a class or function that makes one from "
            f"(observation_space, width). This one gives {describe_value(module)}."
        )
    return module
