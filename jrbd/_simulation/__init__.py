"""Stepping a robot through time."""
