"""Where a robot's bodies and frames are, and how they move."""
