"""Constraint rows and their solvers."""
