"""The user's tasks and reward terms, which are written in numpy for one robot."""
