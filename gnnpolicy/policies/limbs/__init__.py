"""The limb policy: an open-loop gait, and a network with memory that learns all the feedback."""
