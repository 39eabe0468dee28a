"""Builds a scalar graph. This is the compiler's hot loop, so it works on the bits of handles itself."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from jrbd._compiler.graph.nodes import (
    BOOL,
    COMPARISONS,
    F32,
    F64,
    FALSE,
    FLOATS,
    I32,
    INDEX,
    MATH,
    ONE,
    TRUE,
    ZERO,
    Data,
    Function,
    Node,
    Table,
    Unsupported,
    as_type,
    constant_value,
    renamed,
)

MAX_NODES = 4_000_000


class Graph:
    """Builds a function, sharing equal nodes and folding constants. `0 * x`, `0 / x` and `x - x` fold to zero."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._index: dict[Node, int] = {}
        self._values: dict[int, Any] = {}
        self.guard = TRUE
        """False in the lanes that do not take the branch being built, where a loop must not wait for its condition."""
        self.const(F64, 0), self.const(F64, 1)  # pyright: ignore[reportUnusedExpression]

    def node(self, kind: str, type_: str | Table, args: tuple[int, ...], param: Any = None) -> int:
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
        value = as_type(type_, value)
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
        # The sign stays inside, since `-(b - a)` is the zero of the wrong sign, and one over that the wrong infinity.
        return self.node("add", t, (b, a) if a & 1 > b & 1 else (a, b))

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

    def picks(
        self, kind: str, type_: str, args: tuple[int, ...], param: Any, types: Iterable[str | Table]
    ) -> list[int]:
        """The results, of these types, of a node that has several."""
        node = self.node(kind, type_, args, param)
        return [self.node("pick", t, (node,), i) for i, t in enumerate(types)]

    def data(self, values: np.ndarray) -> int:
        """A constant table."""
        return self.node("data", Table(str(values.dtype), values.size), (), Data(values))

    def pack(self, t: str, values: Sequence[int]) -> int:
        """A table of these values."""
        if all(map(self.is_const, values)):
            return self.data(np.array([self.value(t, handle) for handle in values], t))
        return self.node("pack", Table(t, len(values)), tuple(values))

    def table_type(self, table: int) -> Table:
        return self.nodes[table >> 1][1]

    def entry(self, table: int, position: int) -> int:
        """An entry of a table that is known before the graph runs."""
        kind, (t, _), args, param = self.nodes[table >> 1]
        if kind == "data":
            return self.const(t, param.values[position].item())
        if kind == "pack":
            return args[position]
        if kind == "input" and param[1] is None:
            return self.node("input", t, (), (param[0], position))
        return self.node("load", t, (table, ZERO), position)

    def load(self, table: int, index: int, offset: int = 0) -> int:
        """Entry `index + offset` of a table. The caller sees to it that there is one."""
        if index in self._values:
            return self.entry(table, self.value(INDEX, index) + offset)
        return self.node("load", self.table_type(table).type, (table, index), offset)

    def inline(self, function: Function, operands: Sequence[Sequence[int]]) -> list[list[int]]:
        """The outputs of a function without tables, loops or matrix products, folded anew for these operands."""
        new: list[int] = []
        add, mul = self.add, self.mul
        for kind, t, args, param in function.nodes:
            if kind == "mul":
                a, b = new[args[0] >> 1], new[args[1] >> 1]
                new.append(mul(t, a, b) if a and b else ZERO)
            elif kind == "add":
                a, b = new[args[0] >> 1], new[args[1] >> 1]
                new.append(add(t, a and a ^ (args[0] & 1), b and b ^ (args[1] & 1)))
            elif kind == "input":
                new.append(operands[param[0]][param[1]])
            else:
                new.append(self._rebuild(kind, t, renamed(args, new), param))
        return [renamed(output, new) for output in function.outputs]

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
        return self.compare(kind, param, *args) if kind in COMPARISONS else self.unary(kind, t, *args)


def numeric(handle: int) -> int:
    """A number's handle, with the negative of zero as zero."""
    return ZERO if handle == 1 else handle
