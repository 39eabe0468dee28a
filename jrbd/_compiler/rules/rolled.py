"""Arithmetic on long arrays in tables, as a loop over the longest axis whose body is the ordinary rule."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.rules import arithmetic, tables
from jrbd._compiler.rules.body import Body, is_regular
from jrbd._compiler.rules.call import LARGE, Call, Handles, Typed, each, handles

LONG_AXIS = 64
_WIDEST_ROW = 16


def is_long(*xs: Handles) -> bool:
    """Whether work on these arrays should be a loop."""
    largest = max(xs, key=np.size)
    if largest.size <= LARGE or max(largest.shape) < LONG_AXIS:
        return False
    has_table = any(x.size > LARGE and tables.has_entries(x) for x in xs)
    return has_table and all(is_regular(x, largest.size) for x in xs)


def _axis_of(shape: Sequence[int]) -> int:
    """The first axis where its rows are short, since they then come out in order, and otherwise the longest."""
    return 0 if np.prod(shape[1:]) <= tables.SMALL else int(np.argmax(shape))


def elementwise(graph: Graph, f: Callable[..., Handles], t: str, *xs: Typed) -> Handles:
    """`f(graph, *arrays)`, which treats each element by itself and gives type `t`, for arrays of any length."""
    arrays = [x.handles for x in xs]
    if not is_long(*arrays):
        return f(graph, *(tables.loaded(graph, x) for x in arrays))
    arrays = np.broadcast_arrays(*arrays)
    shape = arrays[0].shape
    if len(shape) == 1:  # With one element a step, the loop would cost more than the work.
        widest = min(_WIDEST_ROW, shape[0] // (tables.SMALL + 1))  # A small column is copied entry by entry.
        width = next(n for n in range(widest, 0, -1) if shape[0] % n == 0)
        arrays = [array.reshape(-1, width) for array in arrays]
    axis, body = _axis_of(arrays[0].shape), Body(graph)
    rows = [body.loaded_row(x.type, np.moveaxis(array, axis, 0)) for x, array in zip(xs, arrays)]
    _, (stack,) = body.counted(arrays[0].shape[axis], [], [Typed(t, f(body, *rows))])
    return np.moveaxis(stack, 0, axis).reshape(shape)


def chosen(graph: Graph, t: str, which: Typed, cases: Sequence[Handles]) -> Handles:
    """`arithmetic.choose`, for arrays of any length."""
    if all(np.array_equal(case, cases[0]) for case in cases[1:]):
        return cases[0]

    def choose(g: Graph, index: Handles, *options: Handles) -> Handles:
        return arithmetic.choose(g, t, which.type, index, options)

    return elementwise(graph, choose, t, which, *(Typed(t, case) for case in cases))


def added(graph: Graph, t: str, a: Handles, b: Handles) -> Handles:
    """`a + b`, for arrays of one shape and any length."""
    if not (a.any() and b.any()):
        return a if a.any() else b
    return elementwise(graph, lambda g, *xs: each(functools.partial(g.add, t), *xs), t, Typed(t, a), Typed(t, b))


def _elementwise(name: str, c: Call, *xs: Handles, **params: Any) -> Handles:
    def rule(graph: Graph, *rows: Handles) -> Handles:
        return arithmetic.RULES[name](c._replace(graph=graph), *rows, **params)

    return elementwise(c.graph, rule, c.type, *(Typed(c.in_type(k), x) for k, x in enumerate(xs)))


def _accumulated(body: Body, t: str, operation: str, term: Handles) -> Handles:
    """A new carry's next value, once `term` has joined it."""
    total = body.carry(t, np.full(term.shape, arithmetic.identity(body.outer, t, operation)))
    return each(functools.partial(arithmetic.SCALAR[operation], body, t), tables.loaded(body, total), term)


def _reduction(operation: str, c: Call, x: Handles, axes: Sequence[int]) -> Handles:
    t, axis, body = c.type, _axis_of(x.shape), Body(c.graph)
    row = body.loaded_row(t, np.moveaxis(x, axis, 0))
    partial = arithmetic.reduced(body, t, operation, row, [a - (a > axis) for a in axes if a != axis])
    if axis in axes:
        (total,), _ = body.counted(x.shape[axis], [_accumulated(body, t, operation, partial)])
        return total
    _, (stack,) = body.counted(x.shape[axis], [], [Typed(t, partial)])
    return np.moveaxis(stack, 0, axis - sum(a < axis for a in axes))


def _cumulative(operation: str, c: Call, x: Handles, axis: int, reverse: bool) -> Handles:
    t, along, body = c.type, _axis_of(x.shape), Body(c.graph)
    row = body.loaded_row(t, np.moveaxis(x, along, 0))
    if along == axis:
        result = _accumulated(body, t, operation, row)
    else:
        result = arithmetic.accumulated(body, t, operation, row, axis - (axis > along), reverse)
    carries = [result] if along == axis else []
    _, (stack,) = body.counted(x.shape[along], carries, [Typed(t, result)], reverse)
    return np.moveaxis(stack, 0, along)


def _product(graph: Graph, t: str, a: Handles, b: Handles) -> Handles:
    """Of `a` (batch, m, k) and `b` (batch, n, k), as (batch, m, n)."""
    sizes = {"batch": len(a), "m": a.shape[1], "n": b.shape[1], "k": a.shape[2]}
    along, body = max(sizes, key=sizes.__getitem__), Body(graph)

    def factor(x: Handles, axes: Sequence[str]) -> Handles:
        if along not in axes:
            return tables.loaded(body, body.imported(x))
        return np.expand_dims(body.loaded_row(t, np.moveaxis(x, axes.index(along), 0)), axes.index(along))

    pairs = zip(factor(a, ("batch", "m", "k")), factor(b, ("batch", "n", "k")))
    part = np.array([arithmetic.matrix_product(body, t, left, right.T) for left, right in pairs])
    if along == "k":
        (total,), _ = body.counted(sizes["k"], [_accumulated(body, t, "add", part)])
        return total
    axis = ("batch", "m", "n").index(along)
    _, (stack,) = body.counted(sizes[along], [], [Typed(t, part.squeeze(axis))])
    return np.moveaxis(stack, 0, axis)


def _converted(graph: Graph, t: str, x: Typed) -> Handles:
    return x.handles if x.type == t else elementwise(graph, functools.partial(arithmetic.converted, t, x.type), t, x)


def _dot(c: Call, a: Handles, b: Handles, dimension_numbers: Any, preferred_element_type: Any) -> Handles:
    operands = [_converted(c.graph, c.type, Typed(c.in_type(k), x)) for k, x in enumerate((a, b))]
    left, right = arithmetic.as_matrices(c.type, operands, dimension_numbers)
    if not (left.size and right.size):
        return np.zeros(c.shape, np.int64)
    return handles(_product(c.graph, c.type, left, right), c.shape)


RULES: dict[str, Callable[..., Handles]] = {
    **{name: functools.partial(_elementwise, name) for name in arithmetic.ELEMENTWISE},
    **{name: functools.partial(_reduction, operation) for name, operation in arithmetic.REDUCTIONS.items()},
    **{name: functools.partial(_cumulative, operation) for name, operation in arithmetic.CUMULATIVE.items()},
    "convert_element_type": lambda c, x, new_dtype: _converted(c.graph, c.type, Typed(c.in_type(), x)),
    "dot_general": _dot,
}
"""For operands that are `is_long`, and results that need no wrapping."""
