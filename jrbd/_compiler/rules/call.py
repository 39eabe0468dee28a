"""What a rule is given, and the helpers that most rules need."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler.graph import I64, Graph

Handles = np.ndarray


class NeedsOperands(Exception):
    """A rule can do much better once it knows which of its operands are constant, so it cannot go in a template."""


class Template(Graph):
    """The graph of a function for any operands, built once and inlined at each call."""


class Call(NamedTuple):
    """One equation: the abstract values of its operands and results, and how to translate a jaxpr inside it."""

    graph: Graph
    ins: Sequence[Any]
    outs: Sequence[Any]
    run: Callable[[Graph, Any, Sequence[Handles]], list[Handles]]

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
    return handles(list(map(f, *(x.ravel().tolist() for x in xs))), xs[0].shape)


def constants(graph: Graph, type_: str, values: Any) -> Handles:
    return each(functools.partial(graph.const, type_), values)


def all_constant(graph: Graph, *xs: Handles) -> bool:
    return all(map(graph.is_const, flat(xs)))


def values_of(graph: Graph, type_: str, x: Handles) -> np.ndarray:
    return np.array([graph.value(type_, handle) for handle in x.ravel().tolist()], type_).reshape(x.shape)
