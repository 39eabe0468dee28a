"""Shapes, meshes and terrain."""
