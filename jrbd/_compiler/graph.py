"""The scalar graph that every back end compiles.

A value is a handle, `2 * node + sign`, so that negation is free and `a * b` and `-a * b` share a node. On a boolean
the sign means "not". Constants have no type of their own: they take that of the operation that reads them.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

KINDS = {
    "const": "`param`, a number that is not negative, or NaN",
    "input": "element `param[1]` of operand `param[0]`",
    "add": "a + b; integers wrap",
    "mul": "a * b",
    "fma": "a * b + c, rounded once; only `contract` makes it",
    "div": "a / b; integers round towards zero, and never overflow or divide by zero",
    "abs": "|a|, of a float",
    "sqrt": "the square root",
    "floor": "the largest whole float that is at most a",
    "rint": "the nearest whole float, ties to even",
    "lt": "a < b, for a and b of type `param`",
    "le": "a <= b, likewise",
    "eq": "a == b, likewise",
    "and": "a and b, of booleans",
    "select": "b if a else c",
    "convert": "a, from type `param`; to an integer it truncates and saturates, and NaN gives 0",
    "math": "the function `param` of C's math.h, one of `MATH`",
    "matmul": "the product of an m × k and a k × n matrix, both row-major in the arguments; `param` is (m, k, n)",
    "loop": "runs `param`, a `Loop`",
    "pick": "result `param` of a matmul or a loop",
}

MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "cbrt", "fmod")},
    **{name: getattr(np, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh", "atan2", "pow")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log1p")},
    "erf": math.erf,
    "erfc": math.erfc,
}

F32, F64, I32, I64, BOOL = TYPES = ("float32", "float64", "int32", "int64", "bool")
FLOATS = (F32, F64)
SIZES = {F32: 4, F64: 8, I32: 4, I64: 8, BOOL: 1}
ZERO, ONE = 0, 2
FALSE, TRUE = 0, 1
MAX_NODES = 4_000_000

Node = tuple[str, str, tuple[int, ...], Any]
"""A kind, the result's type, the handles of the arguments, and a parameter."""


class Unsupported(Exception):
    """A function cannot be written as a scalar graph. The message names the cause."""


class Function(NamedTuple):
    """A finished graph. Each node comes after its arguments, and node 0 is the constant zero."""

    nodes: list[Node]
    outputs: list[list[int]]


class Loop:
    """Runs `body` either `length` times or, if that is None, while the first carry is true in any lane.

    The body's operands are the invariants, the carries and one step's inputs; its outputs are the new carries and one
    step's outputs. The node's arguments are the invariants, the first carries and every step's inputs in turn; its
    results are the last carries and every step's outputs in turn. The other fields give the types of these parts.
    A body that runs until a condition leaves the carries of finished lanes as they are.
    """

    def __init__(self, body: Function, length: int | None, *types: Sequence[str]) -> None:
        self.body, self.length = body, length
        self.invariants, self.carries, self.inputs, self.outputs = map(list, types)

    def __repr__(self) -> str:
        """All of it, since the kernel cache knows a graph by its text."""
        return f"Loop({vars(self)})"


def pruned(nodes: Sequence[Node], outputs: Iterable[Sequence[int]]) -> Function:
    """The nodes that the outputs depend on, in their order."""
    outputs = list(outputs)
    live = bytearray(len(nodes))
    live[0] = True
    for output in outputs:
        for handle in output:
            live[handle >> 1] = True
    for i in range(len(nodes) - 1, 0, -1):
        if live[i]:
            for handle in nodes[i][2]:
                live[handle >> 1] = True
    return reordered(nodes, outputs, [i for i in range(len(nodes)) if live[i]])


def reordered(nodes: Sequence[Node], outputs: Iterable[Sequence[int]], order: Iterable[int]) -> Function:
    """The same function with just these nodes, in this order."""
    new, kept = [0] * len(nodes), []
    for i in order:
        kind, type_, args, param = nodes[i]
        new[i] = 2 * len(kept)
        kept.append((kind, type_, tuple([new[h >> 1] | (h & 1) for h in args]), param))
    return Function(kept, [[new[h >> 1] | (h & 1) for h in output] for output in outputs])


def constant_value(type_: str, magnitude: float, handle: int) -> Any:
    """What a handle to the constant `magnitude` stands for."""
    if type_ == BOOL:
        return bool(handle & 1)
    value = -magnitude if handle & 1 else magnitude
    return float(value) if type_ in FLOATS else _wrapped(type_, int(value)) if type_ in TYPES else value


def _wrapped(type_: str, value: int) -> int:
    half = 1 << (8 * SIZES[type_] - 1)
    return (value + half) % (2 * half) - half


class Graph:
    """Builds a function, sharing equal nodes and folding constants. `0 * x`, `0 / x` and `x - x` fold to zero."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._index: dict[Node, int] = {}
        self._values: dict[int, Any] = {}
        self.guard = TRUE
        """False in the lanes that do not take the branch being built, where a loop must not wait for its condition."""
        self.const(F64, 0), self.const(F64, 1)  # pyright: ignore[reportUnusedExpression]

    def node(self, kind: str, type_: str, args: tuple[int, ...], param: Any = None) -> int:
        key = (kind, type_, args, param)
        handle = self._index.get(key)
        if handle is None:
            handle = self._index[key] = 2 * len(self.nodes)
            self.nodes.append(key)
            if handle > 2 * MAX_NODES:
                raise Unsupported(f"it has more than {MAX_NODES:,} scalar operations")
        return handle

    def const(self, type_: str, value: Any) -> int:
        if type_ == BOOL:
            return int(bool(value))
        if type_ == F32:
            with np.errstate(over="ignore"):
                value = np.float32(value)
        value = float(value) if type_ in FLOATS else _wrapped(type_, int(value)) if type_ in TYPES else value
        magnitude = abs(value) if value == value else math.nan
        handle = self.node("const", "", (), magnitude)
        if handle not in self._values:
            self._values[handle], self._values[handle + 1] = magnitude, -magnitude
        return handle + int(value < 0)

    def is_const(self, handle: int) -> bool:
        return handle in self._values

    def value(self, type_: str, handle: int) -> Any:
        return constant_value(type_, self._values[handle & ~1], handle)

    def _fold(self, result: str, f: Callable[..., Any], type_: str, *args: int) -> int:
        values = [self.value(type_, h) for h in args]
        with np.errstate(all="ignore"):
            return self.const(result, f(*(map(np.float64, values) if type_ in FLOATS else values)))

    @staticmethod
    def neg(a: int) -> int:
        return a ^ 1 if a else a

    def add(self, t: str, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a < ONE:
            return b
        if b in self._values and a in self._values:
            return self.const(t, self.value(t, a) + self.value(t, b))
        if a == b ^ 1:
            return ZERO
        sign = a & 1
        return self.node("add", t, (a ^ sign, b ^ sign)) ^ sign

    def mul(self, t: str, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a < ONE:
            return ZERO
        if a < ONE + 2:
            return b ^ (a & 1)
        if b in self._values and a in self._values:
            return self.const(t, self.value(t, a) * self.value(t, b))
        return self.node("mul", t, (a & ~1, b & ~1)) ^ ((a ^ b) & 1)

    def div(self, t: str, a: int, b: int) -> int:
        if a in self._values and b in self._values:
            if t in FLOATS:
                return self._fold(t, np.divide, t, a, b)
            return self._fold(t, lambda x, y: abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1), t, a, b)
        if t not in FLOATS:
            return self.node("div", t, (a, b))
        if a == ZERO:
            return ZERO
        if b in self._values:
            mantissa, exponent = math.frexp(self._values[b])
            if abs(mantissa) == 0.5 and abs(exponent) < 100:  # Only for a power of two is the reciprocal exact.
                return self.mul(t, a, self.const(t, 1 / self._values[b]))
        return self.node("div", t, (a & ~1, b & ~1)) ^ ((a ^ b) & 1)

    def unary(self, kind: str, t: str, a: int) -> int:
        """`abs`, `sqrt`, `floor` or `rint`."""
        if a in self._values:
            return self._fold(t, getattr(np, kind), t, a)
        return self.node(kind, t, (a & ~1 if kind == "abs" else a,))

    def math(self, name: str, t: str, *args: int) -> int:
        if all(a in self._values for a in args):
            return self._fold(t, MATH[name], t, *args)
        if name in ("sin", "cos"):
            return self.node("math", t, (args[0] & ~1,), name) ^ (args[0] & (name == "sin"))
        return self.node("math", t, args, name)

    def compare(self, kind: str, t: str, a: int, b: int) -> int:
        """`lt`, `le` or `eq`."""
        if t == BOOL:
            t, a, b = I32, self.convert(I32, BOOL, a), self.convert(I32, BOOL, b)
        if a in self._values and b in self._values:
            x, y = self.value(t, a), self.value(t, b)
            return int(x < y if kind == "lt" else x <= y if kind == "le" else x == y)
        return self.node(kind, BOOL, (a, b), t)

    def both(self, a: int, b: int) -> int:
        if a > b:
            a, b = b, a
        if a == FALSE or a == b ^ 1:
            return FALSE
        return b if a in (TRUE, b) else self.node("and", BOOL, (a, b))

    def either(self, a: int, b: int) -> int:
        return self.both(a ^ 1, b ^ 1) ^ 1

    def select(self, t: str, condition: int, a: int, b: int) -> int:
        if condition & 1:
            condition, a, b = condition ^ 1, b, a
        if condition == FALSE or a == b:
            return b
        if t == BOOL:
            return self.either(self.both(condition, a), self.both(condition ^ 1, b))
        return self.node("select", t, (condition, a, b))

    def maximum(self, t: str, a: int, b: int, *, smallest: bool = False) -> int:
        """The larger of the two, or the smaller. NaN wins, as in XLA."""
        if a in self._values:
            a, b = b, a
        take_b = self.compare("lt", t, *((b, a) if smallest else (a, b)))
        return self.select(t, self.either(take_b, self.compare("eq", t, b, b) ^ 1) if t in FLOATS else take_b, b, a)

    def convert(self, t: str, source: str, a: int) -> int:
        if t == source:
            return a
        if t == BOOL:
            return self.compare("eq", source, a, ZERO) ^ 1
        if source == BOOL:
            return self.select(t, a, ONE, ZERO)
        if a not in self._values:
            return self.node("convert", t, (a,), source)
        value = self.value(source, a)
        if source in FLOATS and t not in FLOATS:
            value = min(max(value, np.iinfo(t).min), np.iinfo(t).max) if value == value else 0
        return self.const(t, value)

    def picks(self, node: int, types: Iterable[str]) -> list[int]:
        return [self.node("pick", t, (node,), i) for i, t in enumerate(types)]

    def inline(self, function: Function, operands: Sequence[Sequence[int]]) -> list[list[int]]:
        """The outputs of a function without loops or matrix products, folded anew for these operands."""
        new: list[int] = []
        add, mul = self.add, self.mul
        for kind, t, args, param in function.nodes:
            if kind == "mul":
                a, b = new[args[0] >> 1], new[args[1] >> 1]
                new.append(mul(t, a, b) if a and b else ZERO)
            elif kind == "add":
                new.append(add(t, new[args[0] >> 1], self.neg(new[args[1] >> 1]) if args[1] & 1 else new[args[1] >> 1]))
            elif kind == "input":
                new.append(operands[param[0]][param[1]])
            else:
                new.append(self._rebuild(kind, t, [new[h >> 1] ^ (h & 1) for h in args], param))
        return [[new[h >> 1] ^ (h & 1) for h in output] for output in function.outputs]

    def _rebuild(self, kind: str, t: str, args: list[int], param: Any) -> int:
        if kind == "const":
            return self.const("", param)
        if kind == "and":
            return self.both(*args)
        if kind == "select":
            return self.select(t, args[0], *map(numeric, args[1:]))
        if kind == "convert":
            return self.convert(t, param, numeric(args[0]))
        args = [numeric(a) for a in args]
        if kind == "div":
            return self.div(t, *args)
        if kind == "math":
            return self.math(param, t, *args)
        return self.compare(kind, param, *args) if kind in ("lt", "le", "eq") else self.unary(kind, t, *args)


def numeric(handle: int) -> int:
    """A number's handle, with the negative of zero as zero."""
    return ZERO if handle == 1 else handle
