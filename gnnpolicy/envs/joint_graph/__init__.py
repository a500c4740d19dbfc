"""A robot as a graph of joints, and the features of its nodes."""
