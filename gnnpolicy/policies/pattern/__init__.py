"""A hand-tuned stepping pattern with a small learned correction, on a graph of legs."""
