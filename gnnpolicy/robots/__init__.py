"""From a name or a file to a `Body`: its graph, its pose and its motors. No torch."""
