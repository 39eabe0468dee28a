"""Rules that compute: elementwise operations, reductions and products."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.graph.nodes import BOOL, FALSE, FLOATS, I32, I64, MATH, ONE, TRUE, ZERO, Unsupported, negated
from jrbd._compiler.rules.call import Call, Handles, NeedsOperands, Template, each, flat, handles

# Beyond this many products, a loop beats straight-line code that no longer fits the instruction cache.
_ROLLED_PRODUCTS = 4000
_ROLLED_DENSITY = 0.4


def _boolean(t: str, handle: int) -> int:
    if t != BOOL:
        raise Unsupported("it has a bitwise operation on integers")
    return handle


def _divide(g: Graph, t: str, a: int, b: int) -> int:
    if t in FLOATS:
        return g.div(t, a, b)
    # The processor traps on both of these; XLA gives -1 and the wrapped negative.
    by_zero, by_minus_one = g.compare("eq", t, b, ZERO), g.compare("eq", t, b, negated(ONE))
    quotient = g.div(t, a, g.select(t, g.either(by_zero, by_minus_one), ONE, b))
    return g.select(t, by_zero, negated(ONE), g.select(t, by_minus_one, g.neg(a), quotient))


def _remainder(g: Graph, t: str, a: int, b: int) -> int:
    return g.math("fmod", t, a, b) if t in FLOATS else g.add(t, a, g.neg(g.mul(t, b, _divide(g, t, a, b))))


def _sign(g: Graph, t: str, a: int) -> int:
    return g.select(t, g.compare("lt", t, ZERO, a), ONE, g.select(t, g.compare("lt", t, a, ZERO), negated(ONE), a))


def _logistic(g: Graph, t: str, a: int) -> int:
    return g.div(t, ONE, g.add(t, ONE, g.math("exp", t, g.neg(a))))


SCALAR: dict[str, Callable[..., int]] = {
    "add": Graph.add,
    "add_any": Graph.add,
    "sub": lambda g, t, a, b: g.add(t, a, g.neg(b)),
    "neg": lambda g, t, a: g.neg(a),
    "mul": Graph.mul,
    "square": lambda g, t, a: g.mul(t, a, a),
    "one_minus_square": lambda g, t, a: g.mul(t, g.add(t, ONE, a), g.add(t, ONE, g.neg(a))),
    "div": _divide,
    "rem": _remainder,
    "abs": lambda g, t, a: g.unary("abs", t, a) if t in FLOATS else g.maximum(t, a, g.neg(a)),
    "sign": _sign,
    "sqrt": lambda g, t, a: g.unary("sqrt", t, a),
    "rsqrt": lambda g, t, a: g.div(t, ONE, g.unary("sqrt", t, a)),
    "floor": lambda g, t, a: g.unary("floor", t, a),
    "ceil": lambda g, t, a: g.neg(g.unary("floor", t, g.neg(a))),
    "max": Graph.maximum,
    "min": functools.partial(Graph.maximum, smallest=True),
    "clamp": lambda g, t, low, a, high: g.maximum(t, g.maximum(t, a, low), high, smallest=True),
    "logistic": _logistic,
    "is_finite": lambda g, t, a: g.compare("lt", t, g.unary("abs", t, a), g.const(t, math.inf)),
    "lt": lambda g, t, a, b: g.compare("lt", t, a, b),
    "le": lambda g, t, a, b: g.compare("le", t, a, b),
    "gt": lambda g, t, a, b: g.compare("lt", t, b, a),
    "ge": lambda g, t, a, b: g.compare("le", t, b, a),
    "eq": lambda g, t, a, b: g.compare("eq", t, a, b),
    "ne": lambda g, t, a, b: negated(g.compare("eq", t, a, b)),
    "not": lambda g, t, a: negated(_boolean(t, a)),
    "and": lambda g, t, a, b: g.both(_boolean(t, a), b),
    "or": lambda g, t, a, b: g.either(_boolean(t, a), b),
    "xor": lambda g, t, a, b: g.select(t, _boolean(t, a), negated(b), b),
    **{name: lambda g, t, *xs, name=name: g.math(name, t, *xs) for name in MATH if name != "fmod"},
}
"""Each takes the graph, the operands' type, and one handle for each operand."""


def wrapped(c: Call, result: Handles) -> Handles:
    """The result of arithmetic, brought back into range if it is uint32."""
    if c.outs[0].dtype != np.uint32:
        return result
    if c.in_type() in FLOATS:
        raise Unsupported("it converts a float to uint32")
    g = c.graph

    def wrap(a: int) -> int:
        signed = g.convert(I64, I32, g.convert(I32, I64, a))
        return g.select(I64, g.compare("lt", I64, signed, ZERO), g.add(I64, signed, g.const(I64, 2**32)), signed)

    return each(wrap, result)


def converted(t: str, source: str, g: Graph, x: Handles) -> Handles:
    return x if source == t else each(functools.partial(g.convert, t, source), x)


def _converted(c: Call, t: str, xs: Sequence[Handles]) -> list[Handles]:
    return [converted(t, c.in_type(k), c.graph, x) for k, x in enumerate(xs)]


def _elementwise(f: Callable[..., int]) -> Callable[..., Handles]:
    def rule(c: Call, *xs: Handles, out_dtype: Any = None) -> Handles:
        t = c.in_type() if out_dtype is None else c.type
        return each(functools.partial(f, c.graph, t), *_converted(c, t, xs))

    return rule


def _integer_power(c: Call, x: Handles, y: int) -> Handles:
    g, t = c.graph, c.type

    def power(a: int) -> int:
        result = ONE
        for bit in bin(abs(y))[2:]:
            result = g.mul(t, g.mul(t, result, result), a if bit == "1" else ONE)
        return result if y >= 0 else _divide(g, t, ONE, result)

    return each(power, x)


def _round(c: Call, x: Handles, rounding_method: Any) -> Handles:
    g, t = c.graph, c.type

    def away_from_zero(a: int) -> int:
        size = g.unary("abs", t, a)
        whole = g.unary("floor", t, size)
        is_up = g.compare("le", t, g.const(t, 0.5), g.add(t, size, g.neg(whole)))
        return g.mul(t, _sign(g, t, a), g.add(t, whole, g.convert(t, BOOL, is_up)))

    return each(
        functools.partial(g.unary, "rint", t) if rounding_method.name == "TO_NEAREST_EVEN" else away_from_zero, x
    )


def choose(g: Graph, t: str, which_type: str, which: Handles, cases: Sequence[Handles]) -> Handles:
    """Elementwise, the case that a boolean or an integer names. Integers out of range take the nearest."""
    result = cases[0]
    for i, case in enumerate(cases[1:], 1):
        reached = which
        if which_type != BOOL:
            reached = each(functools.partial(g.compare, "le", which_type, g.const(which_type, i)), which)
        result = each(functools.partial(g.select, t), reached, case, result)
    return result


def identity(g: Graph, t: str, name: str) -> int:
    """What an operation of `SCALAR` gives for no operands."""
    if t == BOOL:
        return TRUE if name in ("and", "min") else FALSE
    if name in ("add", "mul"):
        return ZERO if name == "add" else ONE
    low, high = (-math.inf, math.inf) if t in FLOATS else (np.iinfo(t).min, np.iinfo(t).max)
    return g.const(t, low if name == "max" else high)


def _rows(x: Handles, axes: Sequence[int]) -> list[list[int]]:
    """For each index of the other axes, the elements along these."""
    rest = [i for i in range(x.ndim) if i not in axes]
    shape = (math.prod(x.shape[i] for i in part) for part in (rest, axes))
    return x.transpose(*rest, *axes).reshape(*shape).tolist()


def reduced(g: Graph, t: str, name: str, x: Handles, axes: Sequence[int]) -> Handles:
    f = functools.partial(SCALAR[name], g, t)
    totals = [functools.reduce(f, row or [identity(g, t, name)]) for row in _rows(x, axes)]
    return handles(totals, [size for axis, size in enumerate(x.shape) if axis not in axes])


def accumulated(g: Graph, t: str, name: str, x: Handles, axis: int, reverse: bool) -> Handles:
    f, step = functools.partial(SCALAR[name], g, t), -1 if reverse else 1
    rows = [list(itertools.accumulate(row[::step], f))[::step] for row in _rows(x, [axis])]
    return np.moveaxis(handles(rows, np.moveaxis(x, axis, -1).shape), -1, axis)


def _reduction(name: str) -> Callable[..., Handles]:
    return lambda c, x, axes: reduced(c.graph, c.type, name, x, axes)


def _cumulative(name: str) -> Callable[..., Handles]:
    return lambda c, x, axis, reverse: accumulated(c.graph, c.type, name, x, axis, reverse)


def _dense_product(g: Graph, t: str, a: Handles, b: Handles) -> Handles | None:
    """The product as one node, if it is large and has few zeros."""
    if a.size * b.shape[1] <= _ROLLED_PRODUCTS or t not in FLOATS or min(len(a), b.shape[1]) <= 1:
        return None
    if isinstance(g, Template):
        raise NeedsOperands
    rows, columns = np.flatnonzero(a.any(1)), np.flatnonzero(b.any(0))
    inner = np.flatnonzero(a.any(0) & b.any(1))
    shape = len(rows), len(inner), len(columns)
    is_factor = [~np.isin(x, (ZERO, ONE, negated(ONE))) for x in (a, b)]
    if is_factor[0].sum(0) @ is_factor[1].sum(1) <= max(_ROLLED_PRODUCTS, _ROLLED_DENSITY * math.prod(shape)):
        return None
    args = flat([a[np.ix_(rows, inner)], b[np.ix_(inner, columns)]])
    picks = g.picks("matmul", t, tuple(args), shape, [t] * (len(rows) * len(columns)))
    result = np.zeros((len(a), b.shape[1]), np.int64)
    result[np.ix_(rows, columns)] = handles(picks, (len(rows), len(columns)))
    return result


def matrix_product(g: Graph, t: str, a: Handles, b: Handles) -> Handles:
    if (product := _dense_product(g, t, a, b)) is not None:
        return product
    add, mul, totals, columns = g.add, g.mul, [], b.T.tolist()
    for row in a.tolist():
        terms = [(k, x) for k, x in enumerate(row) if x]
        for column in columns:
            total = ZERO
            for k, x in terms:
                if column[k]:
                    total = add(t, total, mul(t, x, column[k]))
            totals.append(total)
    return handles(totals, (len(a), b.shape[1]))


def as_matrices(t: str, xs: Sequence[Handles], dimension_numbers: Any) -> list[Handles]:
    """The operands of a `dot_general`, each with three axes: the batch, the rest, and those that are summed over."""
    if t == BOOL:
        raise Unsupported("it has a `dot_general` of booleans")
    matrices = []
    for x, summed, batch in zip(xs, *dimension_numbers):
        parts = batch, [i for i in range(x.ndim) if i not in (*summed, *batch)], summed
        shape = [math.prod(x.shape[i] for i in part) for part in parts]
        matrices.append(x.transpose(*itertools.chain(*parts)).reshape(shape))
    return matrices


def _dot(c: Call, a: Handles, b: Handles, dimension_numbers: Any, preferred_element_type: Any) -> Handles:
    lefts, rights = as_matrices(c.type, _converted(c, c.type, [a, b]), dimension_numbers)
    return handles([matrix_product(c.graph, c.type, left, right.T) for left, right in zip(lefts, rights)], c.shape)


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: _elementwise(f) for name, f in SCALAR.items()},
    "integer_pow": _integer_power,
    "round": _round,
    "select_n": lambda c, which, *cases: choose(c.graph, c.type, c.in_type(), which, cases),
    "convert_element_type": lambda c, x, new_dtype: _converted(c, c.type, [x])[0],
}
REDUCTIONS = {"reduce_sum": "add", "reduce_prod": "mul"} | {f"reduce_{op}": op for op in ("max", "min", "and", "or")}
CUMULATIVE = {"cumsum": "add", "cumprod": "mul", "cummax": "max", "cummin": "min"}
RULES: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    **{name: _reduction(operation) for name, operation in REDUCTIONS.items()},
    **{name: _cumulative(operation) for name, operation in CUMULATIVE.items()},
    "dot_general": _dot,
}
