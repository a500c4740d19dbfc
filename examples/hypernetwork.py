"""A hypernetwork: each joint's descriptors generate the weights of its own small policy.

gnnpolicy train snake-3 snake-4 --network examples/hypernetwork.py:Hypernetwork --out runs/hyper
gnnpolicy eval runs/hyper snake-5 --network examples/hypernetwork.py:Hypernetwork
"""

import torch
from torch import nn

import gnnpolicy


def generator(inputs, outputs):
    return nn.Sequential(nn.Linear(inputs, 32), nn.Tanh(), nn.Linear(32, outputs))


class Hypernetwork(gnnpolicy.GraphNetwork):
    def __init__(self, sizes):
        super().__init__(sizes)
        self.encoders = generator(sizes.node_descriptors, sizes.features * sizes.width)
        self.mix = nn.Sequential(nn.Linear(3 * sizes.width, sizes.width), nn.ReLU())
        self.decoders = generator(sizes.node_descriptors + sizes.action_descriptors, sizes.width)

    def forward(self, x, graph, state):
        features = self.sizes.features
        width = self.sizes.width
        encoders = self.encoders(graph.node_descriptors).view(-1, features, width)
        nodes = torch.bmm(x, encoders / features**0.5).relu()  # [nodes, sims, width]

        # Each node hears its parent's state, and the sum of its children's.
        source, target = graph.edge_index
        heard = []
        for edge_type in (0, 1):
            messages = nodes[source] * (graph.edge_type == edge_type)[:, None, None]
            heard.append(torch.zeros_like(nodes).index_add(0, target, messages))
        nodes = self.mix(torch.cat([nodes, *heard], dim=-1))

        joint = graph.action_node
        descriptors = torch.cat([graph.node_descriptors[joint], graph.action_descriptors], dim=-1)
        decoders = self.decoders(descriptors)[:, None] / width
        return (nodes[joint] * decoders).sum(-1), state  # [actions, sims]
