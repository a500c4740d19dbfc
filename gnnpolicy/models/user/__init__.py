"""Running and checking the user's own layer or network."""
