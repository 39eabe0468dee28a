"""The `Plant`: a robot with its actuators, limits, loops and contacts."""
