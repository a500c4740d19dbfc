"""Reading MJCF, URDF and meshes, and repairing what they get wrong."""
