"""Lengths that are linear in a robot's coordinates: of one hinge or slide, or of a fixed tendon."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._model.configuration import Q, V


class Term(NamedTuple):
    """One joint's share of a length."""

    coordinate: int
    dof: int
    coefficient: float = 1.0


class Length(NamedTuple):
    """A weighted sum of coordinates, plus `offset`. Without terms, it is a length that nothing moves."""

    terms: tuple[Term, ...] = ()
    offset: float = 0.0

    def scaled(self, factor: float) -> "Length":
        terms = tuple(term._replace(coefficient=factor * term.coefficient) for term in self.terms)
        return Length(terms, factor * self.offset)

    def shifted(self, change: float) -> "Length":
        return self._replace(offset=self.offset + change)


def lengths_at(lengths: Sequence[Length], q: Q) -> Float[Array, "n"]:
    weights = np.zeros((len(lengths), len(q)), q.dtype)
    for row, length in zip(weights, lengths):
        for term in length.terms:
            row[term.coordinate] += term.coefficient
    return jnp.dot(weights, q) + np.array([length.offset for length in lengths], q.dtype)


def moment_arms(lengths: Sequence[Length], v: V | np.ndarray) -> Float[Array, "n nv"]:
    """The constant matrix that takes a velocity like `v` to the rates of the lengths."""
    arms = np.zeros((len(lengths), len(v)), v.dtype)
    for row, length in zip(arms, lengths):
        for term in length.terms:
            row[term.dof] += term.coefficient
    return jnp.asarray(arms)
