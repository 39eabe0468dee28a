"""A graph's nodes as the JAX operations that Mosaic GPU compiles. A value is a scalar, or a number for each thread."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.mosaic import select
from jrbd._compiler.gpu.schedule import scheduled
from jrbd._compiler.gpu.spans import Span, Workspace
from jrbd._compiler.graph.contract import contracted
from jrbd._compiler.graph.nodes import (
    BOOL,
    CARRIES,
    FLOATS,
    I32,
    INVARIANTS,
    LEAVES,
    STEP,
    ZERO,
    Function,
    Loop,
    Node,
    Table,
    argument_types,
    constant_value,
    handle_of,
    is_negated,
    node_of,
    table_in,
    unsigned,
)


def prepared(function: Function) -> Function:
    return scheduled(contracted(function))


def _like(x: Any, value: float) -> Any:
    return np.array(value, x.dtype)


def _rint(x: Any) -> Any:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _floor(x: Any) -> Any:
    nearest = _rint(x)
    return select(lax.lt(x, nearest), lax.sub(nearest, _like(x, 1)), nearest)


def _other_leg(x: Any) -> Any:
    return lax.sqrt(lax.mul(lax.sub(_like(x, 1), x), lax.add(_like(x, 1), x)))


def _atan2(y: Any, x: Any) -> Any:
    """Folding does not keep the sign of every zero, so all are taken as positive."""
    return lax.atan2(*(select(lax.eq(a, _like(a, 0)), _like(a, 0), a) for a in (y, x)))


def _convert(x: Any, t: str) -> Any:
    if t in FLOATS or str(x.dtype) not in FLOATS:
        return lax.convert_element_type(x, t)
    # Mosaic's conversion is undefined outside the integer's range.
    low, high = np.array(np.iinfo(t).min, t), np.array(np.iinfo(t).max, t)
    is_inside = lax.lt(lax.abs(x), _like(x, -float(low)))
    outside = select(lax.lt(x, _like(x, 0)), low, select(lax.eq(x, x), high, np.array(0, t)))
    return select(is_inside, lax.convert_element_type(select(is_inside, x, _like(x, 0)), t), outside)


_PLAIN: dict[str, Callable[..., Any]] = {
    **{kind: getattr(lax, kind) for kind in ("mul", "div", "abs", "sqrt", "lt", "le", "eq")},
    **{"floor": _floor, "rint": _rint, "and": lax.bitwise_and},
}
# Mosaic calls CUDA's own routines, which reduce the argument of a sine exactly however large it is.
_MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in ("sin", "cos", "tanh", "exp", "exp2", "log", "erf")},
    "tan": lambda x: lax.div(lax.sin(x), lax.cos(x)),
    "asin": lambda x: lax.atan2(x, _other_leg(x)),
    "acos": lambda x: lax.atan2(_other_leg(x), x),
    "atan": lambda x: lax.atan2(x, _like(x, 1)),
    "atan2": _atan2,
}


def fits_in_kernel(node: Node) -> bool:
    """Whether a thread can compute a node. A `pick` goes wherever its argument does."""
    kind, _, _, param = node
    if kind == "loop":
        return all(map(fits_in_kernel, param.body.nodes))
    return param in _MATH if kind == "math" else kind not in ("matmul", "scatter_add")


class Values:
    """Computes nodes inside a kernel. Any other node is fetched by `load` when it is first read."""

    def __init__(
        self, nodes: Sequence[Node], load: Callable[[int], Any], workspace: Workspace, scope: Loop | None = None
    ) -> None:
        self._nodes, self._load, self._workspace, self._scope = nodes, load, workspace, scope
        self._values: dict[int, Any] = {}

    def read(self, t: Any, handle: int) -> Any:
        """A table is a `Span`."""
        kind, _, _, param = self._nodes[node_of(handle)]
        if kind == "const":
            return np.array(constant_value(t, param, handle), t)
        if handle not in self._values:
            negate = lax.bitwise_not if t == BOOL else lax.neg
            is_loaded = not is_negated(handle)
            self._values[handle] = self._load(node_of(handle)) if is_loaded else negate(self.read(t, unsigned(handle)))
        return self._values[handle]

    def compute(self, i: int) -> None:
        self._values[handle_of(i)] = self._result(i)

    def _result(self, i: int) -> Any:
        kind, t, args, param = node = self._nodes[i]
        if kind == "add":
            return self._sum(t, self.read(t, args[0]), args[1])
        if kind == "fma":  # Mosaic has no such operation, but fuses a product into the sum that reads it.
            a, b, c = args
            product = lax.mul(self.read(t, unsigned(a)), self.read(t, unsigned(b)))
            return lax.sub(self.read(t, c), product) if is_negated(a) != is_negated(b) else self._sum(t, product, c)
        xs = list(map(self.read, argument_types(self._nodes, node), args))
        if kind == "select":
            return select(*xs)
        if kind == "convert":
            return _convert(xs[0], t)
        if kind == "data":
            return self._workspace.constant(param)
        if kind == "pack":
            table = self._workspace.take((self._scope, i), t)
            for position, x in enumerate(xs):
                table.write(x, position)
            return table
        if kind == "load":
            return xs[0].read(0 if args[1] == ZERO else xs[1], param)
        if kind == "loop":
            return _Loop(param, xs, self._workspace).run()
        if kind == "pick":
            return xs[0][param]
        return _MATH[param](*xs) if kind == "math" else _PLAIN[kind](*xs)

    def _sum(self, t: str, x: Any, handle: int) -> Any:
        return (lax.sub if is_negated(handle) else lax.add)(x, self.read(t, unsigned(handle)))


class _Loop:
    """A loop inside a kernel. It carries numbers in registers, and tables in the workspace."""

    def __init__(self, loop: Loop, args: Sequence[Any], workspace: Workspace) -> None:
        self._loop, self._workspace, self._body = loop, workspace, prepared(loop.body)
        self._invariants, firsts = loop.split(args)
        self._stacks = [workspace.take((loop, "stack", k), stack) for k, stack in enumerate(loop.stacks)]
        self._tables: dict[int, Span] = {}
        self._numbers: dict[int, Any] = {}
        for k, (t, first) in enumerate(zip(loop.carries, firsts)):
            if isinstance(t, Table):
                self._tables[k] = self._copy(first, t, ("carry", k))
            else:
                self._numbers[k] = mosaic.in_each_thread(first)

    def _copy(self, source: Span, t: Table, role: tuple[str, int]) -> Span:
        copy = self._workspace.take((self._loop, *role), t)
        copy.fill(source, t.size)
        return copy

    def run(self) -> list[Any]:
        """The loop's results."""
        length = self._loop.length
        if length is None:
            numbers = lax.while_loop(_is_any_running, lambda numbers: self._step(None, numbers), self._numbers)
        else:
            numbers = mosaic.count(length, self._counted_step, self._numbers)
        carries = numbers | self._tables
        return [carries[k] for k in sorted(carries)] + self._stacks

    def _counted_step(self, done: Any, numbers: dict[int, Any]) -> dict[int, Any]:
        last = np.int32((self._loop.length or 0) - 1)
        return self._step(lax.sub(last, done) if self._loop.is_reversed else done, numbers)

    def _step(self, step: Any, numbers: dict[int, Any]) -> dict[int, Any]:
        loop, (nodes, (following, *rows)) = self._loop, self._body
        operands = {INVARIANTS: self._invariants, CARRIES: numbers | self._tables, STEP: [step]}

        def load(i: int) -> Any:
            operand, element = nodes[i][3]
            return operands[operand][element]

        values = Values(nodes, load, self._workspace, loop)
        for i, node in enumerate(nodes):
            if node[0] not in LEAVES:
                values.compute(i)
        for row, stack in zip(rows, self._stacks):
            table = table_in(nodes, row)
            start = lax.mul(step, np.int32(table.size if table else len(row)))
            if table:
                stack.fill(values.read(table, row[0]), table.size, start)
                continue
            for offset, handle in enumerate(row):
                stack.write(values.read(stack.type, handle), start, offset)
        new = [values.read(t, handle) for t, handle in zip(loop.carries, following, strict=True)]
        self._carry_tables(new)
        return {k: mosaic.in_each_thread(new[k]) for k in numbers}

    def _carry_tables(self, new: Sequence[Any]) -> None:
        moves = []
        for k, t in enumerate(self._loop.carries):
            if not isinstance(t, Table) or new[k] is self._tables[k]:
                continue
            # No carry changes while another may still read it.
            is_carry = any(new[k] is table for table in self._tables.values())
            moves.append((self._tables[k], self._copy(new[k], t, ("spare", k)) if is_carry else new[k], t.size))
        for carry, source, size in moves:
            carry.fill(source, size)


def _is_any_running(numbers: dict[int, Any]) -> Any:
    one, zero = np.array(1, I32), np.array(0, I32)
    return lax.lt(zero, lax.reduce_max(select(numbers[0], one, zero), (0,)))
