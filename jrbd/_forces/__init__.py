"""Forces that a robot's own parts apply."""
