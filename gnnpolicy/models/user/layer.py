"""A message round around the user's own PyG layer."""

import inspect
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import Sequential

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.errors import Error, listed
from gnnpolicy.models.baselines.mlp import expect, shown
from gnnpolicy.models.layers import GlobalPath
from gnnpolicy.models.user.parts import UserPart, noise
from gnnpolicy.robots.descriptors import NODE_DESCRIPTORS, vector
from gnnpolicy.robots.graph import EDGE_TYPES

EDGE_ATTRIBUTES = (*EDGE_TYPES, *vector("direction"))
OFFERED = ("batch", "batch_size", "node_type", "edge_type", "edge_attr")
"""What a layer gets by name if it takes it, besides the states and the edges."""
_MOST_COLUMNS = 64
_FROM_PARENT = NODE_DESCRIPTORS.index("from_parent_x")
_TRIAL_PARENTS = ([0, 1], [0, 0, 2, 3, 4], [0, 1, 1, 0, 4, 5, 6])  # of each node but the root


def edge_attributes(graph: GraphBatch) -> Tensor:
    """Return `EDGE_ATTRIBUTES`, `[edges, 6]`: the type, and the way from source to target at home.

    A coupling has no direction.
    """
    types = torch.eye(len(EDGE_TYPES), device=graph.edge_type.device)[graph.edge_type]
    source, target = graph.node_descriptors[graph.edge_index, _FROM_PARENT : _FROM_PARENT + 3]
    return torch.cat([types, types[:, :1] * target - types[:, 1:2] * source], dim=1)


class UserLayer(UserPart):
    """The same round, in which the user's PyG layer carries the messages between neighbours."""

    what = "layer"
    remedy = (
        "Give its forward an argument `batch`, which numbers each node's graph, "
        "and pass that to whatever pools, attends or normalises."
    )

    def __init__(self, width: int, layer: Any, global_path: str = "body") -> None:
        super().__init__()
        made = layer(width) if callable(layer) and not isinstance(layer, nn.Module) else None
        if not isinstance(made, nn.Module):
            raise Error(
                "A layer is a function from a width to a new module, such as `lambda width: "
                f"GCNConv(width, width)`. This one is {shown(layer)}, and gives {shown(made)}."
            )
        if any(getattr(module, "cached", False) for module in made.modules()):
            raise Error("The layer has cached=True, but its graph changes. Set cached=False.")
        self.layer, self.width = made.eval(), width
        self.whole = None if global_path == "off" else GlobalPath(width, global_path)
        self._edges_second, self.given = _arguments(made)
        """The names of the keyword arguments that the layer gets."""
        self.columns = len(EDGE_ATTRIBUTES)
        """Of `edge_attr`."""
        self.sorts_edges = False
        """Whether the layer needs its edges sorted by target, as PyG's LSTM aggregation does."""
        with torch.no_grad():
            # The order by source is tried first, since stored weights and probes may depend on it.
            if not self._fit_arguments():
                self.sorts_edges = True
                self._fit_arguments()
            # A trial gives a lazy layer its weights, and shows a wrong one before a run is made.
            self.trial(company=0)

    @property
    def own(self) -> nn.Module:
        return self.layer

    def _fit_arguments(self) -> bool:
        """Find a width of `edge_attr` with which the layer runs, and return whether it does run.

        The widths are tried, since each layer declares its own in another way.
        """
        if "edge_attr" not in self.given:
            return self._runs()
        for columns in (self.columns, self.width, *range(_MOST_COLUMNS, 0, -1)):
            self.columns = columns
            if self._runs():
                return True
        self.columns = len(EDGE_ATTRIBUTES)
        self.given.remove("edge_attr")
        if self._runs():  # as attention without an `edge_dim` takes none
            return True
        self.given.append("edge_attr")  # so that the next trial shows the layer's own error
        return False

    def _runs(self) -> bool:
        try:
            self.trial(company=None)
        except Exception:
            return False
        return True

    def trial(self, company: int | None) -> Tensor:
        x = noise((len(_TRIAL_PARENTS[1]) + 1, 1, self.width), seed=0)
        if company is None:
            return self._pass(x, _trial_graph(_TRIAL_PARENTS[1:2]))
        graph = _trial_graph(_TRIAL_PARENTS)
        own = slice(*graph.ptr[1:3].tolist()), slice(1, 2)
        crowd = 2 * noise((len(graph.batch), 3, self.width), seed=1 + company)
        crowd[own] = x
        return self._pass(crowd, graph)[own]

    def _pass(self, x: Tensor, graph: GraphBatch) -> Tensor:
        """Return the layer's output for the node states `x`. Both are `[nodes, sims, width]`."""
        if not self.sorts_edges:
            return self._call_layer(x, graph)
        # Such a layer pads every node's list of messages to the longest list in the batch, and
        # reads the padding too. One call for each body keeps the others from changing its output.
        return torch.cat([self._call_layer(x[nodes], body) for nodes, body in _bodies(graph)])

    def _call_layer(self, x: Tensor, graph: GraphBatch) -> Tensor:
        # Stock layers know nothing of our second axis, so each simulation gets graphs of its own.
        # They come one after another, since PyG needs `batch` sorted.
        (nodes, sims, _), bodies = x.shape, len(graph.root_node)
        flat, sim = x.transpose(0, 1).flatten(0, 1), torch.arange(sims, device=x.device)[:, None]
        edges = (graph.edge_index[:, None] + sim * nodes).flatten(1)
        makers = {
            "edge_index": lambda: edges,
            "batch": lambda: (graph.batch + sim * bodies).flatten(),
            "batch_size": lambda: sims * bodies,
            "node_type": lambda: graph.node_type.repeat(sims),
            "edge_type": lambda: graph.edge_type.repeat(sims),
            "edge_attr": lambda: _widened(edge_attributes(graph), self.columns).repeat(sims, 1),
        }
        given = {name: makers[name]() for name in self.given}
        y: Tensor = self.layer(flat, *[edges] * self._edges_second, **given)
        expect(y, flat.shape, f"The output of {type(self.layer).__name__}", "[nodes, width]")
        return y.unflatten(0, (sims, nodes)).transpose(0, 1)

    def forward(self, x: Tensor, graph: GraphBatch, bias: Tensor) -> Tensor:
        heard = self._pass(x, graph)
        if self.whole is not None:
            heard = heard + self.whole.hear(x, graph)
        return x + (heard + bias).relu_()


def _bodies(graph: GraphBatch) -> Iterator[tuple[slice, GraphBatch]]:
    """Yield each body's nodes in the batch, and its own graph with the edges sorted by target."""
    targets, by_target = graph.edge_index[1].sort(stable=True)
    for start, end in pairwise(graph.ptr.tolist()):
        nodes = slice(start, end)
        edges = by_target[(start <= targets) & (targets < end)]
        body = GraphBatch(
            edge_index=graph.edge_index[:, edges] - start,
            edge_type=graph.edge_type[edges],
            batch=graph.batch.new_zeros(end - start),
            root_node=graph.root_node.new_zeros(1),
            node_type=graph.node_type[nodes],
            node_descriptors=graph.node_descriptors[nodes],
        )
        yield nodes, body


def _widened(attributes: Tensor, columns: int) -> Tensor:
    """Return the first so many columns, with zeros after the last."""
    return nn.functional.pad(attributes, (0, columns - attributes.shape[1]))


def _arguments(layer: nn.Module) -> tuple[bool, list[str]]:
    """Return whether the edges are a layer's second argument, and what it takes by name.

    They are, under any name, unless `edge_index` comes later or that place is for something else.
    """
    every = _parameters(layer)
    rest = every if every and every[0].kind == every[0].VAR_POSITIONAL else every[1:]
    second = bool(rest) and rest[0].name not in OFFERED and rest[0].kind < rest[0].KEYWORD_ONLY
    second &= all(later.name != "edge_index" for later in rest[1:])
    known = OFFERED if second else ("edge_index", *OFFERED)
    needed = [x.name for x in rest[second:] if x.default is x.empty and _named(x)]
    if lacking := [name for name in needed if name not in known]:
        raise Error(
            f"{type(layer).__name__}.forward needs {listed(lacking)}. A layer gets x and "
            f"edge_index, and any of {', '.join(OFFERED)}. Wrap it in a module that takes those."
        )
    names = _keywords(layer)
    return second, [name for name in known if name in names]


def _named(parameter: inspect.Parameter) -> bool:
    return parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)


def _parameters(layer: nn.Module) -> list[inspect.Parameter]:
    if isinstance(layer, Sequential):  # whose own forward may take just *args
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        return [inspect.Parameter(name, kind) for name in layer.signature.param_dict]
    return list(inspect.signature(layer.forward).parameters.values())


def _keywords(layer: nn.Module) -> set[str]:
    """Return the names that a layer takes, and with `**kwargs` those of the layers inside it."""
    parameters = _parameters(layer)
    names = {parameter.name for parameter in parameters}
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        inner = [own for own in map(_keywords, layer.children()) if "edge_index" in own]
        names |= set.intersection(*inner) if inner else set()
    return names


def _trial_graph(trees: tuple[list[int], ...]) -> GraphBatch:
    """Return made-up bodies, each with one coupling. Stored probes depend on them."""
    edges, batch, types, directions, ptr = [], [], [], [], [0]
    for body, parents in enumerate(trees):
        root, nodes = ptr[-1], len(parents) + 1
        for child, parent in enumerate(parents, start=1):
            edges += [(root + parent, root + child, 0), (root + child, root + parent, 1)]
        edges += [(root, root + nodes - 1, 2), (root + nodes - 1, root, 2)]
        batch += [body] * nodes
        types += [0, 2] + [1] * (nodes - 2)
        directions.append(noise((nodes, 3), seed=nodes).tanh())
        ptr.append(root + nodes)
    table = torch.tensor(sorted(edges)).T
    return GraphBatch(
        edge_index=table[:2],
        edge_type=table[2],
        batch=torch.tensor(batch),
        ptr=torch.tensor(ptr),
        root_node=torch.tensor(ptr[:-1]),
        node_type=torch.tensor(types),
        node_descriptors=nn.functional.pad(torch.cat(directions), (_FROM_PARENT, 0)),
    )
