"""Collecting experience and learning from it. The maths is in pure functions."""
