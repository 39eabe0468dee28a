"""Comparisons and finite differences that many tests share."""

import jax
import numpy as np

import jrbd


def assert_close(actual, expected, tolerance=1e-9):
    """Each leaf agrees to `tolerance` of the expected leaf's largest entry, or of one if that is smaller."""
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(np.asarray(b, float)).max(initial=1))


def slope(f, step=1e-3):
    """The derivative at zero of a function of one number, by five-point differences: good to about 1e-10."""
    values = [f(k * step) for k in (-2, -1, 1, 2)]
    return jax.tree.map(lambda a, b, c, d: (np.asarray(a) - 8 * b + 8 * c - d) / (12 * step), *values)


def slopes(f, size, step=1e-3):
    """The Jacobian at zero of a function of a vector, on a new last axis."""
    columns = [slope(lambda t, e=e: f(t * e), step) for e in np.eye(size)]
    return jax.tree.map(lambda *xs: np.stack(xs, -1), *columns)


def tangent_slopes(robot, f, q, step=1e-3):
    """The Jacobian of a function of the configuration, along `integrate`."""
    return slopes(lambda d: f(np.asarray(jrbd.integrate(robot, q, d))), robot.nv, step)


def like(tree, seed=0):
    """Random leaves of the same shapes."""
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda x: random.normal(size=np.shape(x)), tree)


def moved(tree, direction, t):
    return jax.tree.map(lambda x, d: x + t * d, tree, direction)


def inner(a, b):
    return sum(np.vdot(x, y) for x, y in zip(jax.tree.leaves(a), jax.tree.leaves(b), strict=True))


def assert_differentiable(f, *args, tolerance=1e-7, forward=True):
    """Both modes of differentiation agree with finite differences, in a random direction of all the arguments."""
    direction = jax.tree.map(lambda d: d / 30, like(args))
    expected = slope(lambda t: f(*moved(args, direction, t)))
    weights = like(expected, 1)
    pulled = jax.jit(lambda args, weights: jax.vjp(f, *args)[1](weights))(args, weights)
    assert_close(inner(pulled, direction), inner(weights, expected), tolerance)
    if forward:
        assert_close(
            jax.jit(lambda args, direction: jax.jvp(f, args, direction)[1])(args, direction), expected, tolerance
        )
