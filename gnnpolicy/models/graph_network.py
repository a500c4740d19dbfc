"""`GraphNetwork`, which users subclass to write a whole actor or critic for any body."""

from typing import ClassVar, NamedTuple

from torch import Tensor, nn
from torch_geometric.data import Data

from gnnpolicy.errors import Error
from gnnpolicy.models import dense


class Sizes(NamedTuple):
    """The widths that a `GraphNetwork` is built for. None depends on the body."""

    features: int
    node_descriptors: int
    action_descriptors: int
    width: int
    """`network.width`, or for a critic `network.baseline_width`."""
    rounds: int
    """`network.rounds`, or for a critic `network.baseline_rounds`."""


class GraphNetwork(nn.Module):
    """An actor or a critic on a batch of bodies, be it the joint graph or the limb graph.

    Subclass it, build the layers in `__init__(self, sizes)`, and write `forward`.

    Attributes:
        sizes: has the numbers of `features`, `node_descriptors` and `action_descriptors`, and the
            `width` and `rounds` that the settings ask for.
        state_size: set it to the numbers that each node keeps between steps.
        critic: set it to the class of your own critic. By default it is the library's.
    """

    state_size: int = 0
    critic: ClassVar["type[GraphNetwork] | None"] = None

    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes

    def forward(self, x: Tensor, graph: Data, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the mean actions, `[actions, sims]`, and the next state.

        A critic returns standardised values, `[bodies, sims]`, and the state as it came.

        Args:
            x: the standardised features, `[nodes, sims, features]`.
            graph: the bodies, with `batch`, `ptr`, `root_node`, `node_type`, `node_descriptors`,
                `edge_index`, `edge_type`, `edge_attr`, `action_node` and `action_descriptors`.
            state: `[nodes, sims, state_size]`. A critic with a `state_size` gets the actor's.
        """
        raise Error(f"{type(self).__name__} needs a method `forward(self, x, graph, state)`.")

    @staticmethod
    def to_sequences(x: Tensor, graph: Data, length: int = 0) -> tuple[Tensor, Tensor]:
        """Return a sequence of nodes for each body and simulation, as attention takes them.

        The result is `[bodies * sims, length, width]`, and which of its places are padding,
        `[bodies * sims, length]`. The length is by default that of the largest body.
        """
        length = length or dense.most_nodes(graph)
        sequences = dense.pad(x, graph, length).transpose(1, 2).flatten(0, 1)
        padding = dense.is_padding(graph, length)[:, None].expand(-1, x.shape[1], -1)
        return sequences, padding.flatten(0, 1)

    @staticmethod
    def to_nodes(sequences: Tensor, graph: Data) -> Tensor:
        """Undo `to_sequences`, and return `[nodes, sims, width]`."""
        block = sequences.unflatten(0, (len(graph.root_node), -1))
        return dense.unpad(block.transpose(1, 2), graph)


def is_graph_network(network: object) -> bool:
    return isinstance(network, type) and issubclass(network, GraphNetwork)
