"""The home pose: read from the file, or solved for."""
