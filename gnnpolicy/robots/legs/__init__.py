"""Finding a robot's legs, and describing them."""
