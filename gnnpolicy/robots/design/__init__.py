"""A robot's design parameters, and the robot and the file that other values give."""
