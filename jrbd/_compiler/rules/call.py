"""What a rule is given, and the helpers that most rules need."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.graph.nodes import I64

Handles = np.ndarray
LARGE = 2048
"""Beyond this many elements, an array is worth keeping in a table and working on in a loop."""


class Typed(NamedTuple):
    """An array with its type, which its constants do not bear."""

    type: str
    handles: Handles


class NeedsOperands(Exception):
    """A rule can do much better once it knows which of its operands are constant, so it cannot go in a template."""


class Template(Graph):
    """The graph of a function for any operands, built once and inlined at each call."""


class Call(NamedTuple):
    """One equation: the abstract values of its operands and results, and how to translate a jaxpr inside it."""

    graph: Graph
    ins: Sequence[Any]
    outs: Sequence[Any]
    run: Callable[[Graph, Any, Sequence[Any]], list[Any]]

    @property
    def type(self) -> str:
        """Of the first result."""
        return type_of(self.outs[0])

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the first result."""
        return self.outs[0].shape

    def in_type(self, operand: int = 0) -> str:
        return type_of(self.ins[operand])

    def needs_operands(self) -> None:
        if isinstance(self.graph, Template):
            raise NeedsOperands


@functools.cache
def _name(dtype: Any) -> str:
    return I64 if dtype == np.uint32 else str(dtype)


def type_of(aval: Any) -> str:
    """The graph's type for an array. JAX counts in uint32 in places; an int64 holds that."""
    return _name(aval.dtype)


def handles(values: Any, shape: Sequence[int]) -> Handles:
    return np.array(values, np.int64).reshape(shape)


def flat(arrays: Sequence[Handles]) -> list[int]:
    return [handle for array in arrays for handle in array.ravel().tolist()]


def each(f: Callable[..., int], *xs: Any) -> Handles:
    """`f` of every element, with broadcasting."""
    xs = tuple(map(np.asarray, xs))
    if any(x.shape != xs[0].shape for x in xs):
        xs = np.broadcast_arrays(*xs)
    if xs[0].size > LARGE:
        return _each_new_row(f, xs)
    return _each(f, xs)


def _each(f: Callable[..., int], xs: Sequence[np.ndarray]) -> Handles:
    return handles(list(map(f, *(x.ravel().tolist() for x in xs))), xs[0].shape)


def _each_new_row(f: Callable[..., int], xs: Sequence[np.ndarray]) -> Handles:
    """Large arrays are often one row again and again, so a row like the one before it is not worked out anew."""
    is_new = np.arange(len(xs[0])) == 0
    for x in xs:
        is_new[1:] |= (x[1:] != x[:-1]).any(tuple(range(1, x.ndim)))
    return _each(f, [x[is_new] for x in xs])[is_new.cumsum() - 1]
