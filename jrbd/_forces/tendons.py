"""The springs, dampers and inertia of fixed tendons."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._model.configuration import Q, V
from jrbd._model.lengths import Length, lengths_at, moment_arms

Square = Float[Array, "nv nv"]


class Load(NamedTuple):
    """Joint torques, and their derivative in `v` with its sign changed, for integrators that are implicit in it."""

    torque: V
    damping: Square


class Tendon(NamedTuple):
    """A fixed tendon. Its spring pulls only while its length is outside `slack`."""

    length: Length
    stiffness: float
    slack: tuple[float, float]
    damping: float
    armature: float
    is_implicit: bool
    """Whether its damping counts in a `Load`'s: only if its joints are on one branch, so that it fills nothing in."""


def through(arms: Float[Array, "n nv"], coefficients: Float[Array, "n"]) -> Square:
    """The matrix that the joints feel of a damper or an inertia on each of several lengths."""
    return (arms.T * coefficients) @ arms


def tendon_load(tendons: Sequence[Tendon], q: Q, v: V) -> Load:
    lengths = [tendon.length for tendon in tendons]
    length, arms = lengths_at(lengths, q), moment_arms(lengths, v)
    rows = [(tendon.stiffness, tendon.damping, *tendon.slack) for tendon in tendons]
    stiffness, damping, shortest, longest = jnp.asarray(np.array(rows, q.dtype).reshape(-1, 4).T)
    is_implicit = np.array([tendon.is_implicit for tendon in tendons], bool)
    # Most springs have no slack. Those must not lose their stiffness at the one length where they rest.
    is_slack = (length > shortest) & (length < longest)
    stretch = jnp.where(is_slack, 0, length - jnp.where(length <= shortest, shortest, longest))
    return Load(-(stiffness * stretch + damping * (arms @ v)) @ arms, through(arms, jnp.where(is_implicit, damping, 0)))


def tendon_inertia(tendons: Sequence[Tendon], v: V) -> Square:
    """What the tendons add to the mass matrix."""
    armature = jnp.array([tendon.armature for tendon in tendons], v.dtype)
    return through(moment_arms([tendon.length for tendon in tendons], v), armature)
