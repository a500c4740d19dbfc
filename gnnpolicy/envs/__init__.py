"""Batched simulations, what a policy observes of them, and how its actions reach the motors."""
