"""Reading MJCF."""
