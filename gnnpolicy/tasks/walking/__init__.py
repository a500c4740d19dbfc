"""The task `walk`, in each of its recipes."""
