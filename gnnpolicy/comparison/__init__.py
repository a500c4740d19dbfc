"""Variants of a policy, each trained with several seeds, and the table of how they score."""
