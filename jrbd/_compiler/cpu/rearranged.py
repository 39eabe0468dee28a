"""Sees through a loop that only copies entries into another order, as one that transposes a large result does.

A tile's results are written from any places in scratch memory, so such a loop need not run.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler.graph.nodes import (
    BOOL,
    FLOATS,
    INDEX,
    INVARIANTS,
    ZERO,
    Loop,
    Node,
    Table,
    constant_value,
    is_negated,
    node_of,
)

_LARGEST = 2**20  # Each entry's offset is a constant of the kernel.
_ON_INDICES = {"add": operator.add, "mul": operator.mul, "and": operator.and_}
_ON_INDICES |= {"lt": operator.lt, "le": operator.le, "eq": operator.eq}


class Origins(NamedTuple):
    """Where each entry comes from."""

    handles: Any
    """Of tables and of numbers, in the graph around the loop."""
    positions: Any
    """In those tables, and zero for a number."""


class _Computes(Exception):
    """The loop does more than copy."""


def origins_of(nodes: Sequence[Node], table: int) -> Origins | None:
    """None unless the table is all that a loop makes, and the loop only copies."""
    kind, type_, picked, _ = nodes[node_of(table)]
    if kind != "pick" or type_.type not in FLOATS or type_.size > _LARGEST:
        return None
    _, _, args, loop = nodes[node_of(picked[0])]
    if loop.carries or len(loop.stacks) != 1:
        return None
    try:
        row = _Steps(loop, args).row()
    except _Computes:
        return None
    columns = ([np.broadcast_to(part, loop.length) for part in parts] for parts in zip(*row))
    return Origins(*(np.stack(column, 1).ravel() for column in columns))


def shared_entries(nodes: Sequence[Node], uniform: Sequence[bool], origins: Origins) -> int:
    """The size of all the tables among the origins that are the same in every lane."""
    types = (nodes[i][1] for i in map(node_of, np.unique(origins.handles).tolist()) if uniform[i])
    return sum(t.size for t in types if isinstance(t, Table))


class _Steps:
    """Runs all of a loop's steps at once. An index is an array, and a float is its `Origins`."""

    def __init__(self, loop: Loop, args: Sequence[int]) -> None:
        self.loop, self.args, self.values = loop, args, []
        for node in loop.body.nodes:
            self.values.append(self._value(*node))

    def row(self) -> list[Origins]:
        (row,), (stack,) = self.loop.rows, self.loop.stacks
        if isinstance(self.loop.body.nodes[node_of(row[0])][1], Table):
            raise _Computes
        return [self._read(stack.type, handle) for handle in row]

    def _read(self, t: Any, handle: int) -> Any:
        kind, _, _, param = self.loop.body.nodes[node_of(handle)]
        if t in FLOATS:
            if is_negated(handle) or (kind == "const" and handle != ZERO):
                raise _Computes
            return Origins(ZERO, 0) if handle == ZERO else self.values[node_of(handle)]
        if kind == "const":
            return np.array(constant_value(t, param, handle), t)
        value = self.values[node_of(handle)]
        return value if not is_negated(handle) else ~value if t == BOOL else -value

    def _value(self, kind: str, t: Any, args: tuple[int, ...], param: Any) -> Any:
        if kind == "const":
            return None
        if kind == "data" and t.type == INDEX:
            return param.values
        if kind == "input" and param[0] != INVARIANTS:
            return np.arange(self.loop.length or 0, dtype=INDEX)
        if kind == "input" and (t.type if isinstance(t, Table) else t) in FLOATS:
            return Origins(self.args[param[1]], 0)
        if kind == "load":
            table, position = self.values[node_of(args[0])], self._read(INDEX, args[1]) + param
            return Origins(table.handles, position) if t in FLOATS else table[position]
        if kind == "select":
            condition, a, b = map(self._read, (BOOL, t, t), args)
            return Origins(*map(np.where, [condition] * 2, a, b)) if t in FLOATS else np.where(condition, a, b)
        if kind in _ON_INDICES and (read_as := param or t) in (INDEX, BOOL):
            return _ON_INDICES[kind](*(self._read(read_as, handle) for handle in args))
        raise _Computes
