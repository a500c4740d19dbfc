"""Attention over a body's joints, with a memory in each, and a critic that attends too.

gnnpolicy train snake-3 snake-4 --network examples/attention.py:Attention --out runs/attention
gnnpolicy eval runs/attention snake-5 --network examples/attention.py:Attention
"""

import torch
from torch import nn

import gnnpolicy


class Encoder(gnnpolicy.GraphNetwork):
    def __init__(self, sizes):
        super().__init__(sizes)
        self.sense = nn.Linear(sizes.features, sizes.width)
        self.describe = nn.Linear(sizes.node_descriptors, sizes.width)
        self.parent = nn.Linear(sizes.width, sizes.width)
        self.attention = nn.MultiheadAttention(sizes.width, num_heads=2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(sizes.width, sizes.width), nn.ReLU())

    def encode(self, x, graph):
        nodes = (self.sense(x) + self.describe(graph.node_descriptors)[:, None]).relu()
        # Attention knows no order, so each joint is first told of its parent.
        source, target = graph.edge_index
        from_parent = self.parent(nodes)[source] * (graph.edge_type == 0)[:, None, None]
        nodes = nodes.index_add(0, target, from_parent)
        tokens, is_padding = self.to_sequences(nodes, graph)
        attended, _ = self.attention(tokens, tokens, tokens, key_padding_mask=is_padding)
        return nodes + self.mlp(nodes + self.to_nodes(attended, graph))


class Critic(Encoder):
    def __init__(self, sizes):
        super().__init__(sizes)
        self.value = nn.Linear(sizes.width, 1)

    def forward(self, x, graph, state):
        return self.value(self.encode(x, graph)[graph.root_node])[..., 0], state


class Attention(Encoder):
    critic = Critic
    state_size = 8

    def __init__(self, sizes):
        super().__init__(sizes)
        self.write = nn.Linear(sizes.width, self.state_size)
        descriptors = sizes.node_descriptors + sizes.action_descriptors
        self.heads = nn.Linear(descriptors, sizes.width + self.state_size)

    def forward(self, x, graph, state):
        nodes = self.encode(x, graph)
        state = 0.8 * state + 0.2 * self.write(nodes).tanh()
        joint = graph.action_node
        heads = self.heads(torch.cat([graph.node_descriptors[joint], graph.action_descriptors], 1))
        return (torch.cat([nodes, state], dim=-1)[joint] * heads[:, None]).mean(-1), state
