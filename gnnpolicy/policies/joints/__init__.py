"""The joint graph: a node for the root and for each joint."""
