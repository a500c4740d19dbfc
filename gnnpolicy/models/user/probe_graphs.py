"""Made-up bodies, on which the user's layer is checked. Stored fingerprints depend on them."""

from collections.abc import Sequence

import torch
from torch import nn

from gnnpolicy.envs.joint_graph.features import GraphBatch, edge_attributes
from gnnpolicy.models.user.parts import noise
from gnnpolicy.robots.descriptors import NODE_DESCRIPTORS
from gnnpolicy.robots.graph import EDGE_TYPES, NODE_TYPES

# Each tree lists the parent of every node but its root, which is node 0.
PROBED_TREE = (0, 0, 2, 3, 4)
SMALLER_TREE = (0, 1)
LARGER_TREE = (0, 1, 1, 0, 4, 5, 6)


def probe_graph(trees: Sequence[Sequence[int]]) -> GraphBatch:
    """Return a body for each tree, with a coupling between its root and its last node."""
    edges = []
    body_of_node = []
    type_names = []
    directions = []
    starts = [0]
    for body, parents in enumerate(trees):
        root = starts[-1]
        nodes = len(parents) + 1
        last = root + nodes - 1
        for child, parent in enumerate(parents, start=1):
            edges.append((root + parent, root + child, EDGE_TYPES.index("parent")))
            edges.append((root + child, root + parent, EDGE_TYPES.index("child")))
        edges.append((root, last, EDGE_TYPES.index("coupling")))
        edges.append((last, root, EDGE_TYPES.index("coupling")))
        body_of_node += [body] * nodes
        type_names += ["root", "slide"] + ["hinge"] * (nodes - 2)
        directions.append(noise((nodes, 3), seed=nodes).tanh())
        starts.append(root + nodes)
    source, target, edge_type = torch.tensor(sorted(edges)).T
    # Of the descriptors, a layer sees only the direction from the parent.
    columns_before = NODE_DESCRIPTORS.index("from_parent_x")
    graph = GraphBatch(
        edge_index=torch.stack([source, target]),
        edge_type=edge_type,
        batch=torch.tensor(body_of_node),
        ptr=torch.tensor(starts),
        root_node=torch.tensor(starts[:-1]),
        node_type=torch.tensor([NODE_TYPES.index(name) for name in type_names]),
        node_descriptors=nn.functional.pad(torch.cat(directions), (columns_before, 0)),
    )
    graph.edge_attr = edge_attributes(graph)
    return graph


def described_graph(
    trees: Sequence[Sequence[int]], node_descriptors: int, action_descriptors: int
) -> GraphBatch:
    """Return `probe_graph` with so many descriptors, and an action on all nodes but the roots."""
    graph = probe_graph(trees)
    sizes = [len(parents) for parents in trees]
    graph.node_descriptors = torch.cat([noise((n + 1, node_descriptors), n) for n in sizes])
    graph.action_descriptors = torch.cat([noise((n, action_descriptors), n) for n in sizes])
    nodes = torch.arange(len(graph.batch))
    graph.action_node = nodes[nodes != graph.root_node[graph.batch]]
    return graph
