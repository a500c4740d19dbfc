"""Build the networks that read the limb graph."""

from collections.abc import Callable
from functools import partial

from torch import nn

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.models.base import Actor, Critic
from gnnpolicy.models.baselines.transformer import TransformerLayer
from gnnpolicy.models.graph_network import GraphNetwork, Sizes
from gnnpolicy.models.normaliser import FixedScales
from gnnpolicy.models.user.layer import UserLayer
from gnnpolicy.models.user.whole import WholeActor, whole_critic
from gnnpolicy.policies.limb_graph import LEG_NODE_DESCRIPTORS
from gnnpolicy.policies.limbs.messages import LegLayer, PaddedLegs
from gnnpolicy.policies.limbs.network import LARGEST_INPUT, LimbActor, LimbCritic
from gnnpolicy.policies.limbs.slots import LIMB_SLOTS
from gnnpolicy.policies.limbs.terms import actor_terms, critic_terms
from gnnpolicy.policies.trunk import TrunkLayer

_LAYERS: dict[str, Callable[[int], nn.Module]] = {
    "trunk": TrunkLayer,
    "attention": TransformerLayer,
    "none": LegLayer,
}
_PADDED_LEGS = 8


def limb_networks(config: NetworkConfig, code: UserCode) -> tuple[Actor, Critic]:
    if code.network is not None:
        return _whole_networks(usercode.find(code.network), config)
    if config.messages == "flat":
        return _whole_networks(partial(PaddedLegs, legs=padded_legs(config)), config)
    make_layer = _LAYERS[config.messages]
    if code.layer is not None:
        make_layer = partial(_with_user_layer, usercode.find(code.layer))
    return LimbActor(config, make_layer), LimbCritic(config)


def padded_legs(config: NetworkConfig) -> int:
    """Return the legs that the padded MLP has room for."""
    return config.max_nodes or _PADDED_LEGS


def _with_user_layer(make_layer: object, width: int) -> LegLayer:
    return LegLayer(width, UserLayer(width, "off", make_layer=make_layer))


def _whole_networks(
    network: Callable[[Sizes], GraphNetwork], config: NetworkConfig
) -> tuple[Actor, Critic]:
    scales = [*actor_terms(config).values()]
    sizes = Sizes(
        len(scales), len(LEG_NODE_DESCRIPTORS), LIMB_SLOTS + 1, config.width, config.rounds
    )
    actor = WholeActor(network(sizes), sizes, FixedScales(scales, LARGEST_INPUT), config.log_std)
    scales = [*critic_terms(config).values()]
    sizes = sizes._replace(
        features=len(scales), width=config.baseline_width, rounds=config.baseline_rounds
    )
    critic = whole_critic(actor, sizes, FixedScales(scales, LARGEST_INPUT))
    return actor, critic or LimbCritic(config)
