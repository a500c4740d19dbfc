"""Ground other than a level floor."""
