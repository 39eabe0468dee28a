"""Compares the results of two front ends, or of a function and its export."""

import chex
import jax
import numpy as np


def assert_same_leaves(actual, expected, tolerance=1e-12):
    """In shape, in type and entry by entry, whatever containers or kinds of array hold them."""
    actual, expected = (list(map(np.asarray, jax.tree.leaves(tree))) for tree in (actual, expected))
    chex.assert_trees_all_close(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
