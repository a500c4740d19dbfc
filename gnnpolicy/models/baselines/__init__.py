"""The networks that ours is compared with."""
