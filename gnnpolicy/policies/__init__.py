"""Each kind of policy: an observation, a network and an action map."""
