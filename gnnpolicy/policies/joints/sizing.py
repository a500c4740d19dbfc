"""The baselines whose weights depend on their bodies: how large they are made, and what fits."""

from collections.abc import Sequence
from pathlib import Path

from gnnpolicy.config.schema import NetworkConfig
from gnnpolicy.errors import Error
from gnnpolicy.models.baselines.padding import size_of
from gnnpolicy.models.spec import PUBLISHED, ModelSpec
from gnnpolicy.robots.body import Body


def with_rows_for(network: NetworkConfig, model_spec: ModelSpec, body: Body) -> ModelSpec:
    """Add a body's joints to the spec, if the network has weights for each kind of joint."""
    return model_spec.with_joints([body]) if network.kind in PUBLISHED else model_spec


def mlp_padding(
    network: NetworkConfig,
    rooms: Sequence[tuple[int, int]],
    earlier: Path | None,
    earlier_padding: Sequence[int],
    searching: bool,
) -> list[int]:
    """Return the nodes and controls that a run's MLPs are padded to; nothing for one body.

    Args:
        network: the run's settings.
        rooms: the nodes and the controls that each body needs.
        earlier: the run that `--init` names.
        earlier_padding: that run's.
        searching: whether the run is a search.
    """
    if "mlp" not in (network.kind, network.baseline):
        return []
    if len(rooms) == 1 and not network.max_nodes and not earlier_padding:
        return []
    if searching and (network.kind == "mlp" or network.max_nodes):
        raise Error("A search gives each body an unpadded MLP. Drop --init or --network.max-nodes.")
    if earlier and network.kind == "mlp" and not earlier_padding:
        raise Error(f"The MLP of {earlier} fits one body. Name only one, or drop --init.")
    nodes, controls = earlier_padding or (0, 0)
    for body_nodes, body_controls in rooms:
        nodes = max(nodes, body_nodes)
        controls = max(controls, body_controls)
    if 0 < network.max_nodes < nodes:
        raise Error(
            f"network.max_nodes is {network.max_nodes}, and the largest body has {nodes} nodes. "
            "Raise it in a new run, or leave it out."
        )
    return [network.max_nodes or nodes, controls]


def check_mlp_fits(
    network: NetworkConfig, model_spec: ModelSpec, body: Body, trained_on: str
) -> None:
    """Refuse a body that an MLP has no room for. Any other network fits every body."""
    if network.kind != "mlp" or model_spec.fits(body):
        return
    if not model_spec.padding:
        raise Error(
            f"An MLP policy fits only the joints and motors of {trained_on}, "
            f"and those of {body.name} differ. To use other bodies, train with "
            "--network.max-nodes, or train a graph network."
        )
    nodes, controls = size_of(body)
    max_nodes, max_controls = model_spec.padding
    if nodes > max_nodes:
        raise Error(
            f"This MLP policy is padded to {max_nodes} nodes, and {body.name} has {nodes}. "
            f"Train a new one with --network.max-nodes {nodes}, or train a graph network."
        )
    raise Error(
        f"{body.name} has {controls} controls on one joint, and this MLP policy has outputs "
        f"for {max_controls}. Train a new one on such a body too, or train a graph network."
    )


def width_setting(network: NetworkConfig) -> str:
    """Return the setting that widens a policy."""
    return "network.hidden" if network.kind == "mlp" else "network.width"
