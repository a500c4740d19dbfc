"""Bodies that have no file: built from a name and a seed, or varied from another."""
