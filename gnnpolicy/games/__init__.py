"""Players that take turns. They learn with `rl`, which knows nothing of them."""
