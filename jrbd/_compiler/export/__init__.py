"""Writes a scalar graph as source code that needs neither jrbd nor JAX."""
