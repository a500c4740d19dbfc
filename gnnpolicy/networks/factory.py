"""Build the networks that a run's settings describe."""

import torch

from gnnpolicy.bodies.body import Body
from gnnpolicy.config import NetworkConfig
from gnnpolicy.networks.contract import Actor, Critic
from gnnpolicy.networks.graph import GraphActor, GraphCritic
from gnnpolicy.networks.mlp import MlpActor, MlpCritic
from gnnpolicy.processors import torch_threads

Layout = dict[str, list[int]]


def layout_of(body: Body) -> Layout:
    """Return what a flat network depends on: each node's parent, and each action's node."""
    return {
        "parents": [node.parent for node in body.nodes],
        "actions": [action.node for action in body.actions],
    }


def make_networks(config: NetworkConfig, layout: Layout, seed: int) -> tuple[Actor, Critic]:
    """Return a fresh policy and baseline, leaving torch's global generator as it was."""
    with torch.random.fork_rng(devices=[]), torch_threads(1):  # the same bits on any machine size
        torch.manual_seed(seed)
        if config.kind == "graph":
            return GraphActor(config), GraphCritic(config)
        nodes, actions = len(layout["parents"]), len(layout["actions"])
        return MlpActor(config, nodes, actions), MlpCritic(config, nodes)
