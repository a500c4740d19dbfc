"""`replay`: from a robot's recording to its wiring faults, and its motors as they really are."""
