"""Writing a design back into the robot's own files."""
