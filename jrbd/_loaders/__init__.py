"""Reads URDF and MJCF, through the `Builder`."""
