"""How soft a constraint is: "Solver parameters" in the Modeling chapter of MuJoCo's documentation.

A row is pulled towards the acceleration of a damped spring. Its impedance, from 0 to 1, is the share of that
acceleration that it would reach alone.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._model.configuration import Scalar

Softness = Float[Array, "6"]
"""MJCF's `solref`, then its `solimp` without the power."""
DEFAULT_SOFTNESS = (0.02, 1.0, 0.9, 0.95, 0.001, 0.5)
DEFAULT_POWER = 2.0

_IMPEDANCES = 1e-4, 0.9999
_TINY = 1e-15


class Response(NamedTuple):
    """A row's target is the acceleration `-stiffness · violation - damping · speed`. Missing it costs `weight`."""

    stiffness: Scalar
    damping: Scalar
    weight: Scalar


def _impedance(softness: Softness, power: Scalar, violation: Scalar) -> Scalar:
    """Goes from its first value to its second over `width`, along two power curves that meet at `middle`."""
    first, last, _, middle = jnp.clip(softness[2:], *_IMPEDANCES)
    width = softness[4]
    has_width = width > _TINY
    x = jnp.minimum(abs(violation) * (1 / jnp.where(has_width, width, 1)), 1)

    is_early = x <= middle
    span = jnp.where(is_early, middle, 1 - middle)
    share = jnp.where(is_early, x, 1 - x) / span
    # The power is nearly always a constant 2, and a kernel then drops the other cases.
    general = jnp.maximum(share, _TINY) ** power
    curve = span * jnp.where(power == 2, share * share, jnp.where(power <= 1, share, general))
    return first + (last - first) * jnp.where(has_width, jnp.where(is_early, curve, 1 - curve), 0.5)


@jax.jit
def response(softness: Softness, power: Scalar, violation: Scalar, mobility: Scalar, shortest: Scalar) -> Response:
    """How a row responds.

    Args:
        violation: How far the constraint is from being met. Only its size counts.
        mobility: About the acceleration that a unit force along the row gives.
        shortest: The least time constant, which keeps the step stable.
    """
    impedance, last = _impedance(softness, power, violation), jnp.clip(softness[3], *_IMPEDANCES)
    # Two positive numbers are a time constant and a damping ratio. Otherwise they are a stiffness and a damping.
    is_ambiguous = (softness[0] > 0) != (softness[1] > 0)  # MuJoCo then takes its default.
    softness = softness.at[:2].set(
        jnp.where(is_ambiguous, np.array(DEFAULT_SOFTNESS[:2], softness.dtype), softness[:2])
    )
    is_timed = softness[0] > 0
    time = jnp.where(is_timed, jnp.maximum(softness[0], shortest), 1)
    ratio = jnp.where(is_timed, softness[1], 1)
    stiffness = jnp.where(is_timed, 1 / jnp.maximum((last * time * ratio) ** 2, _TINY), -softness[0] / last**2)
    damping = jnp.where(is_timed, 2 / time, -softness[1]) / last
    weight = impedance / jnp.maximum((1 - impedance) * mobility, _TINY)
    return Response(stiffness * impedance, damping, weight)


responses = jax.vmap(response, (0, 0, 0, 0, None))
