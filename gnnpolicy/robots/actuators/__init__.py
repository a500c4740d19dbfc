"""What drives the joints: control channels, servos and their gains."""
