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
        """Whether a flat network with this model_spec can drive the body."""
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
