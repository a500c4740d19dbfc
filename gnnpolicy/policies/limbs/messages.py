"""The ways in which a limb policy's legs may hear one another, besides through the trunk."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu
from torch_geometric.data import Data

from gnnpolicy.envs.joint_graph.features import GraphBatch
from gnnpolicy.models.graph_network import GraphNetwork, Sizes
from gnnpolicy.models.layers import hidden_layers, output_layer
from gnnpolicy.models.user.layer import UserLayer
from gnnpolicy.policies.limbs.slots import LIMB_SLOTS


class LegLayer(nn.Module):
    """A leg's own layer, to which the user's layer, if there is one, adds its messages."""

    def __init__(self, width: int, user_layer: UserLayer | None = None) -> None:
        super().__init__()
        self.own = nn.Linear(width, width)
        self.user_layer = user_layer

    def forward(self, states: Tensor, graph: GraphBatch) -> Tensor:
        """Take and return the legs' states, `[legs, sims, width]`."""
        total = self.own(states)
        if self.user_layer is not None:
            total = total + self.user_layer.messages(states, graph)
        return states + silu(total)


class PaddedLegs(GraphNetwork):
    """An MLP on a robot's legs in a row, and then zeros. Each place has outputs of its own."""

    def __init__(self, sizes: Sizes, legs: int) -> None:
        super().__init__(sizes)
        self.legs = legs
        self.layers = hidden_layers(legs * sizes.features, sizes.width)
        self.output = output_layer(sizes.width, legs * LIMB_SLOTS)

    def forward(self, x: Tensor, graph: Data, state: Tensor) -> tuple[Tensor, Tensor]:
        sequences, _ = self.to_sequences(x, graph, self.legs)
        outputs = self.output(self.layers(sequences.flatten(1))).unflatten(1, (self.legs, -1))
        slots = self.to_nodes(outputs, graph).index_select(0, graph.action_node)
        return torch.bmm(slots, graph.action_descriptors[:, :LIMB_SLOTS, None])[..., 0], state
