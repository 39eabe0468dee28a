"""Compiles small JAX functions to kernels that solve one problem per lane. It knows nothing of robots."""
