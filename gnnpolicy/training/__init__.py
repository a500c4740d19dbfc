"""`train`: from a caller's request to a finished run."""
