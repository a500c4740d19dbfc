"""Finding and reading the meshes and images that a robot file names."""
