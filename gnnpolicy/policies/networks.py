"""Build the networks that a run's settings describe."""

import copy
from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import nn

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.config.usercode import NO_CODE, UserCode
from gnnpolicy.envs.gymnasium import spaces
from gnnpolicy.envs.joint_graph.user_features import find_features
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic, Sides
from gnnpolicy.models.baselines.mlp import FlatActor, FlatCritic, Mlp, node_space, shown
from gnnpolicy.models.baselines.nervenet import (
    NerveNetActor,
    NerveNetCore,
)
from gnnpolicy.models.baselines.padding import PaddedActor, PaddedCritic
from gnnpolicy.models.baselines.transformer import TransformerActor
from gnnpolicy.models.node_networks import DescriptorActor, GraphCritic, NodeNetwork, RootCritic
from gnnpolicy.models.spec import PUBLISHED, ModelSpec
from gnnpolicy.models.user.layer import UserLayer
from gnnpolicy.models.user.parts import parts_of
from gnnpolicy.models.user.sequential import sequential_without_import
from gnnpolicy.policies.pattern.network import LimbActor, LimbCritic
from gnnpolicy.processors import torch_threads


def make_networks(
    config: NetworkConfig, model_spec: ModelSpec, seed: int, code: UserCode = NO_CODE
) -> tuple[Actor, Critic]:
    """Return a fresh policy and baseline, leaving torch's global generator as it was."""
    with (
        torch.random.fork_rng(devices=[]),
        torch_threads(1),  # the same bits on any machine size
        sequential_without_import(),
    ):
        torch.manual_seed(seed)
        actor: Actor
        critic: Critic
        if model_spec.sides:
            actors, critics = zip(
                *(_flat(config, model_spec, code) for _ in range(model_spec.sides)), strict=True
            )
            actor, critic = Sides(actors), Sides(critics)
        elif config.kind == "limbs":
            actor, critic = LimbActor(config), LimbCritic(config)
        elif config.kind == "mlp" and model_spec.padding:
            actor = PaddedActor(config, model_spec.padding)
            critic = PaddedCritic(config, model_spec.padding[0], config.memory)
        elif config.kind == "mlp":
            actor, critic = _flat(config, model_spec, code)
        else:
            actor, critic = _graph(config, model_spec, code)
    if model_spec.layer and model_spec.probe is None:  # it must act as the first release trained it
        for part in parts_of([actor, critic]):
            if isinstance(part, UserLayer):
                part.given = [name for name in part.given if name == "edge_type"]
    actor.user_features = find_features(code.features)
    actor.clipped_mean = (
        config.clipped_mean and not model_spec.environment
    )  # which may not clip at all
    # Dropout or batch statistics would make the update see another policy than the rollout did.
    return actor.eval(), critic.eval()


def _graph(config: NetworkConfig, model_spec: ModelSpec, code: UserCode) -> tuple[Any, Any]:
    layer, published = usercode.find(code.layer), config.kind in PUBLISHED
    actor: NodeNetwork
    if published:
        actor = NerveNetActor(config, model_spec.joints, model_spec.channels)
    elif config.kind == "transformer":
        actor = TransformerActor(config)
    else:
        actor = DescriptorActor(config, layer)
    if config.baseline == "mlp" and model_spec.padding:
        return actor, PaddedCritic(config, model_spec.padding[0])
    if config.baseline == "mlp":
        space = node_space(len(model_spec.parents), config)
        return actor, FlatCritic(Mlp(space, config.hidden), space, config.hidden)
    if config.baseline == "shared":
        return actor, RootCritic(actor, True, config.hidden)
    if published:
        return actor, RootCritic(NerveNetCore(config, model_spec.joints), False, config.hidden)
    return actor, GraphCritic(config, layer)


def _flat(config: NetworkConfig, model_spec: ModelSpec, code: UserCode) -> tuple[Any, Any]:
    space: Space[Any]
    actions: Space[Any]
    if model_spec.observation_space and model_spec.action_space:
        space, actions = map(
            spaces.rebuild, (model_spec.observation_space, model_spec.action_space)
        )
    else:
        space, actions = (
            node_space(len(model_spec.parents), config),
            Box(-1, 1, (len(model_spec.actions),)),
        )
    width, own = config.hidden, usercode.find(code.network)

    def module() -> nn.Module:
        if own is None:
            return Mlp(space, width, config.memory)
        made = (
            copy.deepcopy(own)
            if isinstance(own, nn.Module) or not callable(own)
            else own(space, width)
        )
        if not isinstance(made, nn.Module):
            raise Error(
                "A network is an nn.Module, or a class or function that makes one from "
                f"(observation_space, width). This one gives {shown(made)}."
            )
        return made

    options = spaces.choices(actions)[0] if model_spec.action_values else 0
    actor = FlatActor(module(), space, width, actions, config.log_std)
    critic = FlatCritic(module(), space, width, options)
    if own is not None:
        # A trial gives a lazy module its weights, and shows a wrong one before a run is made.
        with torch.no_grad():
            for network in (actor, critic):
                network.eval().trial(company=0)
    return actor, critic
