"""Refuse settings that the kind of network asked for does not have."""

from typing import Any

from gymnasium import Space

from gnnpolicy.config import usercode
from gnnpolicy.config.schema import SHARING, Config, NetworkConfig
from gnnpolicy.config.settings import Settings
from gnnpolicy.config.usercode import UserCode
from gnnpolicy.errors import Error
from gnnpolicy.models.graph_network import is_graph_network
from gnnpolicy.models.spec import PUBLISHED
from gnnpolicy.policies.kinds import kind_of
from gnnpolicy.tasks.task import TensorTask

_OPEN_KINDS = ("graph", "limbs")
"""Those in which the user's code may stand in for ours."""


def check_network(config: Config, code: UserCode, actions: Space[Any] | None) -> None:
    """Refuse a network that does not go with the rest. `actions` is None for a robot's."""
    _check_network_kind(config.network, code, actions)
    kind_of(config.network).check_settings(config, code)
    _check_network_options(config.network, actions)


def check_graph_policy(network: NetworkConfig) -> None:
    """Refuse a network that stable-baselines3's `GraphPolicy` cannot be."""
    if (
        network.kind not in ("graph", "transformer")
        or network.baseline != "graph"
        or network.memory
    ):
        raise Error(
            "GraphPolicy is the graph network or the transformer, with the graph baseline and no "
            "memory. Leave network.kind, network.baseline and network.memory out."
        )


def can_mirror(network: NetworkConfig) -> bool:
    """Whether it can read a body as two halves. They hear each other along the global path."""
    is_plain = not network.memory and network.baseline != "shared"
    return network.kind == "graph" and is_plain and network.global_path != "off"


def _check_network_kind(network: NetworkConfig, code: UserCode, actions: Space[Any] | None) -> None:
    if actions is not None and network.kind != "mlp":
        raise Error(
            f"An environment has no graph, which a network of the kind {network.kind} needs. "
            "Train it with the default network, an MLP."
        )
    if code.layer is not None and network.kind not in _OPEN_KINDS:
        raise Error("A layer of your own goes into the default graph network, on robots only.")
    is_whole = is_graph_network(usercode.find(code.network))
    if is_whole and actions is not None:
        raise Error("An environment has no graph, which a GraphNetwork needs. Give a flat network.")
    if code.network is not None and network.kind not in (_OPEN_KINDS if is_whole else ("mlp",)):
        raise Error(
            f"Your own network replaces ours, so it cannot also be of the kind {network.kind}. "
            "Ask for only one of the two."
            + ("" if is_whole else " To read a graph, subclass gnnpolicy.GraphNetwork.")
        )
    if code.network is not None and network.memory:
        raise Error("Your own network keeps its own state. Leave network.memory out.")
    if is_whole and (code.layer or network.mirror or network.baseline != "graph"):
        raise Error(
            "Your GraphNetwork is the whole policy. Leave a layer, network.mirror and "
            "network.baseline out."
        )
    if network.messages != "trunk" and (network.kind != "limbs" or code.layer or code.network):
        raise Error(
            "network.messages is part of our own limb network. Leave it out, or use it with "
            "--network.kind limbs and no layer or network of your own."
        )


def _check_network_options(network: NetworkConfig, actions: Space[Any] | None) -> None:
    """Refuse an option that this kind of network does not have."""
    usual = NetworkConfig()
    published_only = network.embedding != usual.embedding or network.links != usual.links
    if published_only and network.kind not in PUBLISHED:
        raise Error("network.embedding and network.links need --preset nervenet or snowflake.")
    is_flat = "mlp" in (network.kind, network.baseline) or network.messages == "flat"
    if network.max_nodes and (actions is not None or not is_flat):
        raise Error("network.max_nodes pads an MLP on robots, as in --preset mlp. Leave it out.")
    if network.global_path == "off" and network.kind != "graph":
        raise Error("network.global_path is part of the default graph network. Leave it out.")
    if network.mirror and not can_mirror(network):
        raise Error(
            "network.mirror needs the default graph network, with a global path, no memory, and "
            "a baseline that is not shared. Leave it out."
        )


def check_fits_all(config: Config, code: UserCode, bodies: int, searching: bool) -> None:
    """Refuse a flat network where one must drive several bodies."""
    network = config.network
    method = config.search.method
    if searching and method in SHARING and "mlp" in (network.kind, network.baseline):
        setting = "network.kind" if network.kind == "mlp" else "network.baseline"
        raise Error(
            f"The method {method} needs networks that fit every body, and {setting} is mlp. "
            "Use the default network, or --method ess."
        )
    if code.network is not None and network.kind == "mlp" and (bodies > 1 or network.max_nodes):
        raise Error(
            "A flat network of your own fits one body, unpadded. For more, subclass "
            "gnnpolicy.GraphNetwork."
        )


def check_objects(network: NetworkConfig, task: TensorTask) -> None:
    """Refuse a network that has no place for the nodes of a task's objects."""
    is_sized = {network.kind, network.baseline} & {"mlp", *PUBLISHED}
    if task.objects and is_sized:
        raise Error(
            f"The network {min(is_sized)} has weights for each joint, and none for the task's "
            "objects. Use the default network, the transformer or a GraphNetwork."
        )


def settings_for_network(network: object) -> Settings:
    """Return the settings that follow from a network of the user's."""
    if network is None:
        return {}
    if is_graph_network(usercode.find(network)):
        return {"network.mirror": False, "network.memory": 0}
    return {"network.kind": "mlp"}
