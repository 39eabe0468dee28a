"""Costs, and the solvers that minimise them over trajectories."""
