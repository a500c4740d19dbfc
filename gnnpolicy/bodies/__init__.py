"""From a name or a file to a `Body`: its model, home pose, graph and notes. No torch."""
