"""Robots: their static tree, their leaves, and the space of their configurations."""
