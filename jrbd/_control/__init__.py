"""Stepping a robot through time, and what optimisers need around that."""
