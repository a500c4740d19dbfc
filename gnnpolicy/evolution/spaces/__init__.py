"""Design spaces: genomes, their mutations, and the bodies that they build."""
