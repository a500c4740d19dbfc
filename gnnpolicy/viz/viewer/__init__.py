"""The viewer that `play` serves."""
