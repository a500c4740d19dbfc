"""Physics. This is the only code that touches `mujoco.batch`."""
