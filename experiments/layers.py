"""Other kinds of message, which centipedes.toml compares with the default's."""

from torch_geometric.nn import GATv2Conv, SAGEConv


def attention(width):
    """A node weighs its neighbours by their states, and by the edges' types and directions."""
    return GATv2Conv(width, width // 2, heads=2, edge_dim=6, add_self_loops=False, residual=True)


def untyped(width):
    """One matrix for a node's own state and one for its neighbours' mean, whatever their types."""
    return SAGEConv(width, width)
