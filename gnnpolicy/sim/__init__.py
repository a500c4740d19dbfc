"""Batched stepping of one body or many."""
