"""Build the networks that a run's settings describe."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from gymnasium import Space
from gymnasium.spaces import Box
from torch import nn

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.config.usercode import NO_CODE, UserCode
from gnnpolicy.envs import spaces
from gnnpolicy.envs.features import join
from gnnpolicy.envs.own_features import Samples, find_features
from gnnpolicy.errors import Error
from gnnpolicy.models.base import Actor, Critic, Sides
from gnnpolicy.models.gnn import GraphActor, GraphCritic, NodeNetwork, RootCritic
from gnnpolicy.models.limbs import LimbActor, LimbCritic
from gnnpolicy.models.mlp import FlatActor, FlatCritic, Mlp, node_space, shown
from gnnpolicy.models.nervenet import NerveNetActor, NerveNetCore, channel_keys, joint_keys
from gnnpolicy.models.padding import PaddedActor, PaddedCritic, size_of
from gnnpolicy.models.sequential import sequential_without_import
from gnnpolicy.models.transformer import TransformerActor
from gnnpolicy.models.user_layer import UserLayer
from gnnpolicy.models.user_parts import parts_of
from gnnpolicy.processors import torch_threads
from gnnpolicy.robots.body import Body

PUBLISHED = ("nervenet", "snowflake")


@dataclass(frozen=True)
class ModelSpec:
    """What the networks' shapes depend on, besides the settings: for the default, nothing."""

    parents: list[int] = field(default_factory=list)
    """Of each node of the first body."""
    actions: list[int] = field(default_factory=list)
    """The node of each of its actions."""
    joints: list[str] = field(default_factory=list)
    """The keys of a published network's rows, as are `channels`."""
    channels: list[str] = field(default_factory=list)
    environment: str = ""
    """The name of what is trained on, if that is not a robot. It has the two spaces."""
    observation_space: dict[str, Any] | None = None
    action_space: dict[str, Any] | None = None
    players: int = 0
    """Of a game, as `sides` is the number of its learners."""
    sides: int = 0
    action_values: bool = False
    """Whether the baseline is Q."""
    layer: str = ""
    """The name of the user's layer, as `network` is of the user's network."""
    network: str = ""
    probe: list[float] | None = None
    """What that code computes on a fixed trial. Runs of the first release have none."""
    rewards: list[str] = field(default_factory=list)
    """The names of the user's reward terms."""
    features: list[str] = field(default_factory=list)
    """The names of the user's node features, and in `samples` what they give in fixed poses."""
    samples: Samples = field(default_factory=dict)
    padding: list[int] = field(default_factory=list)
    """The nodes, and the controls of a node, that a padded MLP has room for."""

    def fits(self, body: Body) -> bool:
        """Whether a flat network with this layout can drive the body."""
        if self.padding:
            return all(need <= room for need, room in zip(size_of(body), self.padding, strict=True))
        other = spec_of(body)
        return (self.parents, self.actions) == (other.parents, other.actions)

    def has_spaces_of(self, other: "ModelSpec") -> bool:
        """Whether networks for the one environment or game fit the other."""
        names = ("observation_space", "action_space", "players", "sides")
        return all(getattr(self, name) == getattr(other, name) for name in names)

    def with_joints(self, bodies: Iterable[Body]) -> "ModelSpec":
        """Add rows for the joints of these bodies."""
        graph = join(list(bodies))
        joints, channels = (
            self.joints + joint_keys(graph),
            self.channels + channel_keys(graph),
        )
        return replace(self, joints=[*dict.fromkeys(joints)], channels=[*dict.fromkeys(channels)])

    def check_code(self, code: UserCode) -> None:
        """Refuse a layer or a network that is missing, or that these weights were not made for."""
        for what in ("layer", "network"):
            name, given = getattr(self, what), getattr(code, what) is not None
            if name and not given:
                how = f"--{what} file.py:{{0}}, or {what}={{0}} to load_run or train"
                raise usercode.not_stored(what, name, how)
            if given and not name:
                raise Error(f"The run was trained without a {what} of your own. Leave it out.")
        features = find_features(code.features)
        for name in (name for name in self.features if name not in features):
            how = "--feature file.py:{0}, or features=[{0}] to load_run or train"
            raise usercode.not_stored("feature", name, how)
        for name in (name for name in features if name not in self.features):
            raise Error(f"The run has no feature {name}. Leave it out, or add it with --init.")


def spec_of(body: Body) -> ModelSpec:
    """Return what a flat network on this body depends on."""
    return ModelSpec([node.parent for node in body.nodes], [action.node for action in body.actions])


def make_networks(
    config: NetworkConfig, layout: ModelSpec, seed: int, code: UserCode = NO_CODE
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
        if layout.sides:
            actors, critics = zip(
                *(_flat(config, layout, code) for _ in range(layout.sides)), strict=True
            )
            actor, critic = Sides(actors), Sides(critics)
        elif config.kind == "limbs":
            actor, critic = LimbActor(config), LimbCritic(config)
        elif config.kind == "mlp" and layout.padding:
            actor = PaddedActor(config, layout.padding)
            critic = PaddedCritic(config, layout.padding[0], config.memory)
        elif config.kind == "mlp":
            actor, critic = _flat(config, layout, code)
        else:
            actor, critic = _graph(config, layout, code)
    if layout.layer and layout.probe is None:  # it must act as the first release trained it
        for part in parts_of([actor, critic]):
            if isinstance(part, UserLayer):
                part.given = [name for name in part.given if name == "edge_type"]
    actor.own_features = find_features(code.features)
    actor.clipped_mean = config.clipped_mean and not layout.environment  # which may not clip at all
    # Dropout or batch statistics would make the update see another policy than the rollout did.
    return actor.eval(), critic.eval()


def _graph(config: NetworkConfig, layout: ModelSpec, code: UserCode) -> tuple[Any, Any]:
    layer, published = usercode.find(code.layer), config.kind in PUBLISHED
    actor: NodeNetwork
    if published:
        actor = NerveNetActor(config, layout.joints, layout.channels)
    elif config.kind == "transformer":
        actor = TransformerActor(config)
    else:
        actor = GraphActor(config, layer)
    if config.baseline == "mlp" and layout.padding:
        return actor, PaddedCritic(config, layout.padding[0])
    if config.baseline == "mlp":
        space = node_space(len(layout.parents), config)
        return actor, FlatCritic(Mlp(space, config.hidden), space, config.hidden)
    if config.baseline == "shared":
        return actor, RootCritic(actor, True, config.hidden)
    if published:
        return actor, RootCritic(NerveNetCore(config, layout.joints), False, config.hidden)
    return actor, GraphCritic(config, layer)


def _flat(config: NetworkConfig, layout: ModelSpec, code: UserCode) -> tuple[Any, Any]:
    space: Space[Any]
    actions: Space[Any]
    if layout.observation_space and layout.action_space:
        space, actions = map(spaces.rebuild, (layout.observation_space, layout.action_space))
    else:
        space, actions = node_space(len(layout.parents), config), Box(-1, 1, (len(layout.actions),))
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

    options = spaces.choices(actions)[0] if layout.action_values else 0
    actor = FlatActor(module(), space, width, actions, config.log_std)
    critic = FlatCritic(module(), space, width, options)
    if own is not None:
        # A trial gives a lazy module its weights, and shows a wrong one before a run is made.
        with torch.no_grad():
            for network in (actor, critic):
                network.eval().trial(company=0)
    return actor, critic
