"""Co-design: a search on a robot that ends in a paired comparison with the original."""
