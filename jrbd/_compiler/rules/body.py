"""Builds loops, and with them the tables of arrays that are too long to list."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.graph.nodes import (
    BOOL,
    CARRIES,
    FALSE,
    INDEX,
    INVARIANTS,
    LEAVES,
    STEP,
    ZERO,
    Function,
    Loop,
    Table,
    node_of,
    nodes_of,
    signed_like,
    unsigned,
)
from jrbd._compiler.graph.prune import carries_read
from jrbd._compiler.rules import tables
from jrbd._compiler.rules.call import LARGE, Handles, Typed, handles

# An array is regular if it has at least this many elements for each distinct handle in it.
_REGULAR = 16


class _Carry(NamedTuple):
    type: str
    first: Handles
    """In the outer graph."""
    inside: Handles
    is_table: bool


class _Split(NamedTuple):
    """An array of a body, as the part that the outer graph has too and the part that only the body has."""

    outside: Handles
    """Flat, with -1 for each element of the second part."""
    distinct: Handles
    """The second part, without repeats."""
    places: np.ndarray
    """Where each element of the second part is in `distinct`."""

    def joined(self, found: Handles) -> Handles:
        """The flat array in the outer graph, given `distinct` there. Leading axes of `found` stay."""
        result = np.broadcast_to(self.outside, found.shape[:-1] + self.outside.shape).copy()
        result[..., self.outside < 0] = found[..., self.places]
        return result


class Body(Graph):
    """The graph of a loop's body. What it takes from outside is as constant here as it is there.

    Args:
        hoists: Whether work on invariants alone goes to the outer graph, to be done once before the loop.
    """

    def __init__(self, outer: Graph, *, hoists: bool = True) -> None:
        self._hoists, self._fixed = hoists, set()
        """The nodes that are the same at every step."""
        self._has_picks = False
        super().__init__()
        self.outer = outer
        self._invariants: dict[int, int] = {}
        """For each handle of the outer graph that is read here, its place among the invariants."""
        self._originals: list[int] = []
        self._rows: dict[int, int] = {}
        """For each load that repeats one of the outer graph, that one."""
        self._carries: list[_Carry] = []
        self._carry_types: list[str | Table] = []
        self.guard = self.invariant(outer.guard)

    def _moves_out(self, args: tuple[int, ...]) -> bool:
        return bool(args) and self._hoists and self._fixed.issuperset(nodes_of(args))

    def node(self, kind: str, type_: str | Table, args: tuple[int, ...], param: Any = None) -> int:
        if self._moves_out(args):
            return self.invariant(self.outer.node(kind, type_, tuple(map(self._original, args)), param))
        handle = super().node(kind, type_, args, param)
        if kind in ("const", "data") or (kind == "input" and param[0] == INVARIANTS):
            self._fixed.add(node_of(handle))
        return handle

    def picks(
        self, kind: str, type_: str, args: tuple[int, ...], param: Any, types: Iterable[str | Table]
    ) -> list[int]:
        self._has_picks = True
        if self._moves_out(args):
            return list(
                map(self.invariant, self.outer.picks(kind, type_, tuple(map(self._original, args)), param, types))
            )
        return super().picks(kind, type_, args, param, types)

    @property
    def step(self) -> int:
        return self.node("input", INDEX, (), (STEP, 0))

    def operations(self) -> float:
        """About how many there are so far. A loop or a product counts as more than any number."""
        return math.inf if self._has_picks else sum(node[0] not in LEAVES for node in self.nodes) - len(self._rows)

    def invariant(self, handle: int) -> int:
        """A value of the outer graph."""
        kind, type_, args, param = self.outer.nodes[node_of(handle)]
        if kind == "const":
            return signed_like(self.const("", param), handle)
        if kind == "data":
            return self.node(kind, type_, (), param)
        if kind == "load" and not self._hoists and args[1] != ZERO:
            # A branch reads its loop's row itself, so that nothing is read at the steps that skip it.
            own = self.node(kind, type_, tuple(map(self.invariant, args)), param)
            self._rows[own] = unsigned(handle)
            return signed_like(own, handle)
        if unsigned(handle) not in self._invariants:
            self._invariants[unsigned(handle)] = len(self._originals)
            self._originals.append(unsigned(handle))
        return signed_like(self.node("input", type_, (), (INVARIANTS, self._invariants[unsigned(handle)])), handle)

    def _original(self, handle: int) -> int:
        """The same value in the outer graph, or -1 if it may differ from step to step."""
        kind, type_, _, param = self.nodes[node_of(handle)]
        if kind == "const":
            return signed_like(self.outer.const("", param), handle)
        if kind == "data":
            return self.outer.node(kind, type_, (), param)
        if kind == "input" and param[0] == INVARIANTS:
            return signed_like(self._originals[param[1]], handle)
        if unsigned(handle) in self._rows:
            return signed_like(self._rows[unsigned(handle)], handle)
        return -1

    def pack(self, t: str, values: Sequence[int]) -> int:
        """A table of invariants is made outside, where it may be the table that they came from."""
        originals = list(map(self._original, values))
        return super().pack(t, values) if -1 in originals else self.invariant(self.outer.pack(t, originals))

    def entry(self, table: int, position: int) -> int:
        original = self._original(table)
        return super().entry(table, position) if original < 0 else self.invariant(self.outer.entry(original, position))

    def imported(self, x: Handles) -> Handles:
        """An array of the outer graph."""
        return tables.translated(x, self.invariant)

    def row(self, t: str, x: Handles) -> Handles:
        """The step's row of an array of the outer graph."""
        width = math.prod(x.shape[1:])
        if width <= tables.SMALL or not tables.is_entry(x).all():
            return self.loaded_row(t, x)
        # A wide row, such as an inner loop's inputs, is copied by a loop too.
        copy = Body(self)
        start = copy.invariant(self.mul(INDEX, self.step, self.const(INDEX, width)))
        column = tables.Column(copy, t, copy.imported(self.imported(x.ravel())))
        entry = np.array(column.at(copy.add(INDEX, start, copy.step)))
        _, (row,) = copy.close(width, [], [Typed(t, entry)])
        return row.reshape(x.shape[1:])

    def loaded_row(self, t: str, x: Handles) -> Handles:
        """The same, as handles alone."""
        return tables.row_at(self, t, self.imported(x), self.step)

    def carry(self, t: str, first: Handles) -> Handles:
        """An array that each step hands to the next."""
        is_table, start = first.size > LARGE, len(self._carry_types)
        types = [Table(t, first.size)] if is_table else [t] * first.size
        inputs = [self.node("input", type_, (), (CARRIES, k)) for k, type_ in enumerate(types, start)]
        inside = tables.entries(inputs[0], first.shape) if is_table else handles(inputs, first.shape)
        self._carry_types += types
        self._carries.append(_Carry(t, first, inside, is_table))
        return inside

    def carries_read_by(self, arrays: Sequence[Handles]) -> list[bool]:
        """For each carried array, whether any of these depends on it within one step."""
        roots = [handle for x in arrays for handle in _sources(x)]
        read = carries_read(self.nodes, [FALSE] * len(self._carry_types), roots)
        places = [[self.nodes[i][3][1] for i in nodes_of(_sources(carry.inside))] for carry in self._carries]
        return [not read.isdisjoint(own) for own in places]

    def _split(self, x: Handles) -> _Split:
        outside = tables.translated(x.ravel(), self._original)
        values, firsts, inverse = np.unique(x.ravel()[outside < 0], return_index=True, return_inverse=True)
        order = np.argsort(firsts)  # In the array's own order, a stack is often just the table that is wanted.
        return _Split(outside, values[order], np.argsort(order)[inverse])

    def counted(
        self, length: int, new_carries: Sequence[Handles], rows: Sequence[Typed] = (), is_reversed: bool = False
    ) -> tuple[list[Handles], list[Handles]]:
        """Adds a loop of so many steps to the outer graph. Gives the last carries, and the rows of all steps."""
        splits = [self._split(row.handles) for row in rows]
        stored = [Typed(row.type, split.distinct) for row, split in zip(rows, splits)]
        carries, stacks = self.close(length, new_carries, stored, is_reversed)
        shapes = [(length, *row.handles.shape) for row in rows]
        return carries, [split.joined(stack).reshape(shape) for split, stack, shape in zip(splits, stacks, shapes)]

    def once(self, results: Sequence[Typed], fallbacks: Sequence[Handles | None]) -> list[Handles]:
        """Adds the body to the outer graph as work that is skipped if no lane needs it.

        A result is its fallback, an array of the outer graph, in the lanes that do not need it. Without one it may be
        anything there.
        """
        self.carry(BOOL, np.array(self.outer.guard))
        splits, following = [], [np.array(FALSE)]
        for (t, x), fallback in zip(results, fallbacks, strict=True):
            if fallback is None:
                split = self._split(x)
                first = np.zeros_like(split.distinct)
            else:
                split, first = self._split_or(t, x, fallback)
            self.carry(t, first)
            splits.append(split)
            following.append(split.distinct)
        _, *found = self.close(None, following)[0]
        return [split.joined(x).reshape(result.handles.shape) for split, x, result in zip(splits, found, results)]

    def _split_or(self, t: str, x: Handles, fallback: Handles) -> tuple[_Split, Handles]:
        """The split of `x` or, where the guard is false, of `fallback`; and the fallback of each distinct element."""
        outer, chosen = self.outer, []
        x, fallback = tables.loaded(self, x).ravel(), tables.loaded(outer, fallback).ravel()
        for own, other in zip(x.tolist(), fallback.tolist()):
            if (original := self._original(own)) >= 0:
                chosen.append(self.invariant(outer.select(t, outer.guard, original, other)))
            else:
                chosen.append(self.select(t, self.guard, own, self.invariant(other)))
        split = self._split(handles(chosen, x.shape))
        first = np.zeros_like(split.distinct)
        first[split.places] = fallback[split.outside < 0]
        return split, first

    def close(
        self, length: int | None, new_carries: Sequence[Handles], rows: Sequence[Typed] = (), is_reversed: bool = False
    ) -> tuple[list[Handles], list[Handles]]:
        """Adds the loop to the outer graph. Gives the last carries, and a whole table for each of `rows`."""
        outer, firsts, following = self.outer, [], []
        for carry, new in zip(self._carries, new_carries, strict=True):
            firsts += _carried(outer, carry, carry.first)
            following += _carried(self, carry, new)
        outputs = [following, *(as_output(self, *row) for row in rows)]
        shapes = [(length or 0, *row.handles.shape) for row in rows]
        stacks = [Table(row.type, math.prod(shape)) for row, shape in zip(rows, shapes)]
        invariants = [outer.nodes[i][1] for i in nodes_of(self._originals)]
        loop = Loop(Function(self.nodes, outputs), length, is_reversed, invariants, self._carry_types, stacks)
        results = iter(outer.picks("loop", "", (*self._originals, *firsts), loop, loop.results))

        lasts = []
        for carry, new in zip(self._carries, new_carries):
            if carry.is_table:
                last = tables.entries(next(results), new.shape)
            else:
                last = handles([next(results) for _ in range(new.size)], new.shape)
            lasts.append(np.where(new == carry.inside, carry.first, last))
        return lasts, [tables.entries(table, shape) for table, shape in zip(results, shapes)]


def _sources(x: Handles) -> list[int]:
    return tables.handles_of(x) + tables.tables_of(x)


def _carried(graph: Graph, carry: _Carry, x: Handles) -> list[int]:
    return [as_table(graph, carry.type, x)] if carry.is_table else tables.loaded(graph, x).ravel().tolist()


def is_regular(x: Handles, size: int) -> bool:
    """Whether a loop over `size` elements can read an array without listing many of them first."""
    return len(tables.handles_of(x)) * _REGULAR <= size


def _is_copied_by_a_loop(x: Handles) -> bool:
    if x.size <= LARGE:
        return False
    # Straight-line code, such as a sparse Hessian's, does better to write its own results.
    return is_regular(x, x.size if tables.has_entries(x) else LARGE)


def as_table(graph: Graph, t: str, x: Handles) -> int:
    """A table of an array's elements, in row-major order."""
    if table := tables.joined_tables(graph, t, x):
        return table
    if not _is_copied_by_a_loop(x):
        return graph.pack(t, tables.loaded(graph, x).ravel().tolist())
    widths = [math.prod(x.shape[axis:]) for axis in range(x.ndim + 1)]
    rows = x.reshape(-1, next(width for width in widths if width <= tables.SMALL))
    body = Body(graph)
    _, (stack,) = body.close(len(rows), [], [Typed(t, body.row(t, rows))])
    return as_table(graph, t, stack)


def as_output(graph: Graph, t: str, x: Handles) -> list[int]:
    """An array as an output of a function: its elements, or one table."""
    if table := tables.joined_tables(graph, t, x):
        return [table]
    if _is_copied_by_a_loop(x):
        return [as_table(graph, t, x)]
    return tables.loaded(graph, x).ravel().tolist()
