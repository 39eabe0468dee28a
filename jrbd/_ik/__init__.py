"""Inverse kinematics, of positions and of velocities."""
