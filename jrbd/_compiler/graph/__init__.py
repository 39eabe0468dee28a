"""The scalar graph that every back end compiles, and the passes over it."""
