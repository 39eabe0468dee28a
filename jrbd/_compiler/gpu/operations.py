"""A graph's nodes as the JAX operations that Mosaic GPU compiles. A value is a scalar, or a number for each thread."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from jax import lax

from jrbd._compiler.gpu import angles, mosaic
from jrbd._compiler.gpu.mosaic import select
from jrbd._compiler.gpu.schedule import scheduled
from jrbd._compiler.gpu.spans import Span, Workspace, copy_table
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
_ANGLES = ("sin", "cos")
# Mosaic calls CUDA's own routines.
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


def owner_of(nodes: Sequence[Node], i: int) -> Hashable | None:
    """The name under which the workspace holds the table of a kernel's node, if it is one that is only written."""
    kind, _, args, param = nodes[i]
    if kind in ("pack", "join"):
        return None, i
    loop = nodes[node_of(args[0])][3] if kind == "pick" else None
    return (loop, "stack", param - len(loop.carries)) if loop and param >= len(loop.carries) else None


class Values:
    """Computes nodes inside a kernel. Any other node is fetched by `load` when it is first read."""

    def __init__(
        self,
        nodes: Sequence[Node],
        order: Sequence[int],
        load: Callable[[int], Any],
        workspace: Workspace,
        scope: Loop | None = None,
    ) -> None:
        self._nodes, self._load, self._workspace, self._scope = nodes, load, workspace, scope
        self._values: dict[int, Any] = {}
        self._awaited = set(order)
        self._angles = {nodes[i][2][0]: nodes[i][1] for i in order if nodes[i][0] == "math" and nodes[i][3] in _ANGLES}
        """The types of those whose sine and cosine are still to come."""
        self._sincos: dict[int, list[Any]] = {}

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
        self._awaited.discard(i)

    def _sine_and_cosine(self, t: str, angle: int) -> list[Any]:
        """With them come those of the next few angles that are already known."""
        if angle not in self._sincos:
            del self._angles[angle]
            known = (other for other, own in self._angles.items() if own == t and node_of(other) not in self._awaited)
            group = [angle, *itertools.islice(known, angles.GROUP - 1)]
            self._sincos.update(zip(group, angles.sines_and_cosines(t, [self.read(t, handle) for handle in group])))
            for other in group[1:]:
                del self._angles[other]
        return self._sincos[angle]

    def _result(self, i: int) -> Any:
        kind, t, args, param = node = self._nodes[i]
        if kind == "add":
            return self._sum(t, self.read(t, args[0]), args[1])
        if kind == "fma":  # Mosaic has no such operation, but fuses a product into the sum that reads it.
            a, b, c = args
            product = lax.mul(self.read(t, unsigned(a)), self.read(t, unsigned(b)))
            return lax.sub(self.read(t, c), product) if is_negated(a) != is_negated(b) else self._sum(t, product, c)
        if kind == "math" and param in _ANGLES:
            return self._sine_and_cosine(t, args[0])[_ANGLES.index(param)]
        xs = list(map(self.read, argument_types(self._nodes, node), args))
        if kind == "select":
            return select(*xs)
        if kind == "convert":
            return _convert(xs[0], t)
        if kind == "data":
            return self._workspace.constant(param)
        if kind == "pack":
            table = self._workspace.take((self._scope, i), t)
            table.write(xs)
            return table
        if kind == "join":
            table, offset = self._workspace.take((self._scope, i), t), 0
            for part, (_, size) in zip(xs, argument_types(self._nodes, node)):
                copy_table(part, size, table, offset=offset)
                offset += size
            return table
        if kind == "load":
            return xs[0].read(None if args[1] == ZERO else xs[1], param)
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
        copy_table(source, t.size, copy)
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

        order = [i for i, node in enumerate(nodes) if node[0] not in LEAVES]
        values = Values(nodes, order, load, self._workspace, loop)
        for i in order:
            values.compute(i)
        for row, stack in zip(rows, self._stacks):
            table = table_in(nodes, row)
            start = lax.mul(step, np.int32(table.size if table else len(row)))
            if table:
                copy_table(values.read(table, row[0]), table.size, stack, start)
            else:
                stack.write([values.read(stack.type, handle) for handle in row], start)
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
            copy_table(source, size, carry)


def _is_any_running(numbers: dict[int, Any]) -> Any:
    one, zero = np.array(1, I32), np.array(0, I32)
    return lax.lt(zero, lax.reduce_max(select(numbers[0], one, zero), (0,)))
