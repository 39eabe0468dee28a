"""What is seen of robots and their surroundings: visuals, their meshes, and terrain."""
