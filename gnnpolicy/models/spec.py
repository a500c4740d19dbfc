"""`ModelSpec`: what the shapes of a run's networks depend on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from gnnpolicy.config import usercode
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.envs.joint_graph.features import join
from gnnpolicy.envs.joint_graph.user_features import Samples, find_features
from gnnpolicy.errors import Error
from gnnpolicy.models.baselines.nervenet import channel_keys, joint_keys
from gnnpolicy.models.baselines.padding import size_of
from gnnpolicy.robots.body import Body

PUBLISHED = ("nervenet", "snowflake")
"""The kinds of network that have weights for each joint."""


@dataclass(frozen=True)
class ModelSpec:
    """What it takes to build a run's networks again, besides the settings.

    The default network needs none of it. A run stores the fields under these names.
    """

    parents: list[int] = field(default_factory=list)
    """The parent of each node of the first body, for a flat network."""
    actions: list[int] = field(default_factory=list)
    """The node of each of that body's actions."""
    joints: list[str] = field(default_factory=list)
    """The keys of a published network's rows for nodes."""
    channels: list[str] = field(default_factory=list)
    """The keys of its rows for actions."""
    environment: str = ""
    """The name of what is trained on, if that is not a robot."""
    observation_space: dict[str, Any] | None = None
    """That environment's, as `spaces.describe` returns it. So is `action_space`."""
    action_space: dict[str, Any] | None = None
    players: int = 0
    """The number of a game's players."""
    sides: int = 0
    """The number of a game's actors: one for each player, or for each team."""
    action_values: bool = False
    """Whether the critic gives a value for each option."""
    layer: str = ""
    """The name of the user's layer."""
    layer_arguments: list[str] | None = None
    """The only optional arguments that this layer may get. None allows all that it names."""
    network: str = ""
    """The name of the user's network."""
    probe: list[float] | None = None
    """The fingerprint of that layer or network. Without one, only its name is checked."""
    rewards: list[str] = field(default_factory=list)
    """The names of the user's reward terms."""
    features: list[str] = field(default_factory=list)
    """The names of the user's node features."""
    samples: Samples = field(default_factory=dict)
    """What those features give in fixed poses."""
    padding: list[int] = field(default_factory=list)
    """The nodes, and the controls of a node, that a padded MLP has room for."""

    def fits(self, body: Body) -> bool:
        """Whether a flat network with this spec can drive the body."""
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
        joints = dict.fromkeys(self.joints + joint_keys(graph))
        channels = dict.fromkeys(self.channels + channel_keys(graph))
        return replace(self, joints=list(joints), channels=list(channels))

    def for_body(self, body: Body) -> "ModelSpec":
        """Return the spec of another body, with the same layer or network of the user's."""
        return replace(
            spec_of(body),
            layer=self.layer,
            layer_arguments=self.layer_arguments,
            network=self.network,
            probe=self.probe,
        )

    def check_code(self, code: UserCode) -> None:
        """Refuse user code that is missing, or that these weights were not made for."""
        _check_given("layer", self.layer, code.layer)
        _check_given("network", self.network, code.network)
        given_features = find_features(code.features)
        for name in self.features:
            if name not in given_features:
                remedy = "--feature file.py:{0}, or features=[{0}] to load_run or train"
                raise usercode.not_stored("feature", name, remedy)
        for name in given_features:
            if name not in self.features:
                raise Error(f"The run has no feature {name}. Leave it out, or add it with --init.")


def _check_given(kind: str, trained_name: str, given: object) -> None:
    if trained_name and given is None:
        remedy = f"--{kind} file.py:{{0}}, or {kind}={{0}} to load_run or train"
        raise usercode.not_stored(kind, trained_name, remedy)
    if given is not None and not trained_name:
        raise Error(f"The run was trained without a {kind} of your own. Leave it out.")


def spec_of(body: Body) -> ModelSpec:
    """Return what a flat network on this body depends on."""
    parents = [node.parent for node in body.nodes]
    action_nodes = [action.node for action in body.actions]
    return ModelSpec(parents=parents, actions=action_nodes)
