"""What happens to a robot besides its policy: pushes, delay, other models, and terrain."""
