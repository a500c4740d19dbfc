"""The cheaper copy of a model that `train` steps, and the check that guards it."""
