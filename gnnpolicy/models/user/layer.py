"""A message round around the user's own PyG layer."""

from collections.abc import Collection, Iterator
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing, aggr

from gnnpolicy.envs.joint_graph.features import EDGE_ATTRIBUTES, GraphBatch
from gnnpolicy.errors import Error
from gnnpolicy.models.layers import GlobalPath
from gnnpolicy.models.user.arguments import arguments_of
from gnnpolicy.models.user.edge_width import edge_columns
from gnnpolicy.models.user.parts import UserPart, describe_value, expect_tensor, noise
from gnnpolicy.models.user.probe_graphs import LARGER_TREE, PROBED_TREE, SMALLER_TREE, probe_graph

_SEQUENCE_AGGREGATIONS = (
    aggr.GRUAggregation,
    aggr.GraphMultisetTransformer,
    aggr.LCMAggregation,
    aggr.LSTMAggregation,
    aggr.MLPAggregation,
    aggr.PatchTransformerAggregation,
    aggr.SetTransformerAggregation,
    aggr.SortAggregation,
)
"""Those that read a node's messages as one padded list, and so need the edges sorted by target."""


class UserLayer(UserPart):
    """A `MessagePassingLayer` in which the user's layer carries the messages between neighbours.

    Args:
        width: Of the node states.
        global_path: As `network.global_path`.
        mirror: As `network.mirror`.
        make_layer: The user's function from a width to a module.
        allowed: The only optional arguments that the layer may get. None allows all.
    """

    kind = "layer"
    remedy = (
        "Give its forward an argument `batch`, which numbers each node's graph, "
        "and pass that to whatever pools, attends or normalises."
    )

    def __init__(
        self,
        width: int,
        global_path: str = "body",
        mirror: bool = False,
        *,
        make_layer: object,
        allowed: Collection[str] | None = None,
    ) -> None:
        super().__init__()
        self.width = width
        self.layer = _build(make_layer, width).eval()
        self.whole = None if global_path == "off" else GlobalPath(width, global_path, mirror)
        self.sorts_edges = _needs_edges_by_target(self.layer)
        arguments = arguments_of(self.layer)
        self.edges_second = arguments.edges_second
        self.keywords = [
            name
            for name in arguments.keywords
            if allowed is None or name in allowed or name == "edge_index"
        ]
        self.edge_columns = len(EDGE_ATTRIBUTES)
        with torch.no_grad():
            if "edge_attr" in self.keywords:
                self._fit_edge_columns()
            # A call gives a lazy layer its weights, and shows a wrong one before a run is made.
            self.probe(batch_seed=0)

    def _fit_edge_columns(self) -> None:
        self.edge_columns = edge_columns(
            self.layer, lambda: self.probe(batch_seed=None), offered=self.edge_columns
        )
        if self.edge_columns == 0:
            self.keywords.remove("edge_attr")

    @property
    def user_module(self) -> nn.Module:
        return self.layer

    def describe_keywords(self) -> str:
        """List the arguments that the layer gets by name, for a message."""
        names = [
            f"{name} of {self.edge_columns} columns" if name == "edge_attr" else name
            for name in self.keywords
        ]
        return ", ".join(names) or "no further argument"

    def forward(self, states: Tensor, graph: GraphBatch, bias: Tensor) -> Tensor:
        messages = self.messages(states, graph)
        if self.whole is not None:
            messages = messages + self.whole.messages(states, graph)
        return states + (messages + bias).relu_()

    def messages(self, states: Tensor, graph: GraphBatch) -> Tensor:
        """Return the layer's output for these node states. Both are `[nodes, sims, width]`."""
        if not self.sorts_edges:
            return self._call_layer(states, graph)
        # Such a layer pads every node's list of messages to the longest list in the batch, and
        # reads the padding too. One call for each body keeps the others from changing its output.
        return torch.cat([self._call_layer(states[nodes], body) for nodes, body in _bodies(graph)])

    def _call_layer(self, states: Tensor, graph: GraphBatch) -> Tensor:
        # PyG's layers have no axis for simulations, so each simulation gets a copy of the graph.
        # The copies come one after another, since PyG needs `batch` sorted.
        nodes, sims, _ = states.shape
        flat = states.transpose(0, 1).flatten(0, 1)
        keywords = {name: self._argument(name, graph, sims) for name in self.keywords}
        if self.edges_second:
            output = self.layer(flat, self._argument("edge_index", graph, sims), **keywords)
        else:
            output = self.layer(flat, **keywords)
        name = f"The output of {type(self.layer).__name__}"
        expect_tensor(output, flat.shape, name, "[nodes, width]")
        return output.unflatten(0, (sims, nodes)).transpose(0, 1)

    def _argument(self, name: str, graph: GraphBatch, sims: int) -> Tensor | int:
        """Return one of the layer's arguments, for `sims` copies of the graph."""
        bodies = len(graph.root_node)
        sim = torch.arange(sims, device=graph.batch.device)[:, None]
        if name == "edge_index":
            return (graph.edge_index[:, None] + sim * len(graph.batch)).flatten(1)
        if name == "batch":
            return (graph.batch + sim * bodies).flatten()
        if name == "batch_size":
            return sims * bodies
        if name == "edge_attr":
            # A negative padding cuts columns off.
            padding = (0, self.edge_columns - len(EDGE_ATTRIBUTES))
            return nn.functional.pad(graph.edge_attr, padding).repeat(sims, 1)
        return graph[name].repeat(sims)  # node_type or edge_type

    def probe(self, batch_seed: int | None) -> Tensor:
        states = noise((len(PROBED_TREE) + 1, 1, self.width), seed=0)
        if batch_seed is None:
            return self.messages(states, probe_graph([PROBED_TREE]))
        # The probed body is the middle one of three, in the middle one of three simulations.
        graph = probe_graph([SMALLER_TREE, PROBED_TREE, LARGER_TREE])
        nodes = slice(int(graph.ptr[1]), int(graph.ptr[2]))
        sim = slice(1, 2)
        batch = 2 * noise((len(graph.batch), 3, self.width), seed=1 + batch_seed)
        batch[nodes, sim] = states
        return self.messages(batch, graph)[nodes, sim]


def _build(make_layer: object, width: int) -> nn.Module:
    layer = None
    if callable(make_layer) and not isinstance(make_layer, nn.Module):
        layer = make_layer(width)
    if not isinstance(layer, nn.Module):
        raise Error(
            "A layer is a function from a width to a new module, such as `lambda width: "
            f"GCNConv(width, width)`. This one is {describe_value(make_layer)}, and gives "
            f"{describe_value(layer)}."
        )
    if any(getattr(module, "cached", False) for module in layer.modules()):
        raise Error("The layer has cached=True, but its graph changes. Set cached=False.")
    return layer


def _needs_edges_by_target(layer: nn.Module) -> bool:
    for module in layer.modules():
        # With the other flow, messages arrive at the sources, by which the edges are sorted.
        sends_to_targets = isinstance(module, MessagePassing) and module.flow == "source_to_target"
        if sends_to_targets and any(
            isinstance(inner, _SEQUENCE_AGGREGATIONS) for inner in module.modules()
        ):
            return True
    return False


def _bodies(graph: GraphBatch) -> Iterator[tuple[slice, GraphBatch]]:
    """Yield each body's nodes in the batch, and its own graph with the edges sorted by target."""
    targets, by_target = graph.edge_index[1].sort(stable=True)
    for start, end in pairwise(graph.ptr.tolist()):
        nodes = slice(start, end)
        edges = by_target[(start <= targets) & (targets < end)]
        body = GraphBatch(
            edge_index=graph.edge_index[:, edges] - start,
            edge_type=graph.edge_type[edges],
            edge_attr=graph.edge_attr[edges],
            batch=graph.batch.new_zeros(end - start),
            root_node=graph.root_node.new_zeros(1),
            node_type=graph.node_type[nodes],
        )
        yield nodes, body
