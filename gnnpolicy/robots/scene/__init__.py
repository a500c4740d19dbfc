"""What surrounds a robot: its floor, other ground, and loads."""
