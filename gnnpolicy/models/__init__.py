"""Actors and critics. Tensors are `[nodes, sims, features]`; no weight belongs to a body."""
