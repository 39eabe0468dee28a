"""Arrays whose elements lie in tables.

Such an element is an entry: the table's handle and a position, in one integer above every handle. Reshaping, slicing
and joining move entries about as they do handles, and make no node. An entry becomes a `load` only when it is read.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.graph.nodes import INDEX, TYPES, ZERO, Table, node_of
from jrbd._compiler.rules.call import Handles, each, handles

_POSITIONS = 1 << 32
SMALL = 256
"""An operand or a constant of up to this many elements is never a table."""
# Up to this size, a constant with zeros in it stays constants, so that the products with those zeros vanish.
_FOLDED_ZEROS = 16_384
# A column of up to this many runs is read by selecting among them. Others need a table of their own.
_SELECTED_RUNS = 4
_SELECTED_TABLES = 8


def entries(table: int, shape: Sequence[int]) -> Handles:
    """A whole table as an array."""
    return table * _POSITIONS + np.arange(math.prod(shape), dtype=np.int64).reshape(shape)


def is_entry(x: Any) -> Any:
    return x >= _POSITIONS


def has_entries(x: Handles) -> bool:
    return x.size > 0 and x.max() >= _POSITIONS


def _distinct(x: np.ndarray) -> list[int]:
    """Without sorting where they are all one, as the tables of a long array usually are."""
    return [int(x[0])] if x.size and x.min() == x.max() else np.unique(x).tolist()


def tables_of(x: Handles) -> list[int]:
    return _distinct(x[is_entry(x)] // _POSITIONS)


def handles_of(x: Handles) -> list[int]:
    """The distinct elements that are not entries."""
    return _distinct(x[~is_entry(x)])


def translated(x: Handles, translate: Callable[[int], int]) -> Handles:
    """The array in another graph, given each handle's and each table's handle there. -1 stands for none."""
    result = np.empty(x.shape, np.int64)
    old = handles_of(x)
    result[~is_entry(x)] = np.array(list(map(translate, old)), np.int64)[np.searchsorted(old, x[~is_entry(x)])]
    for table in tables_of(x):
        is_inside, new = x // _POSITIONS == table, translate(table)
        result[is_inside] = -1 if new < 0 else x[is_inside] + (new - table) * _POSITIONS
    return result


def whole_table(graph: Graph, x: Handles) -> int | None:
    """The table that an array is, entry for entry, if there is one."""
    table = int(x.flat[0]) // _POSITIONS if x.size else ZERO
    if table and graph.table_type(table).size == x.size and np.array_equal(x, entries(table, x.shape)):
        return table
    return None


def joined_tables(graph: Graph, t: str, x: Handles) -> int | None:
    """The table of an array that is a few whole tables, with short runs of other elements between them."""
    flat, parts, start = x.ravel(), [], 0
    firsts = np.flatnonzero(is_entry(flat) & (flat % _POSITIONS == 0)).tolist()
    if not 0 < len(firsts) <= _SELECTED_RUNS:
        return None
    for first in firsts:
        table = int(flat[first]) // _POSITIONS
        end = first + graph.table_type(table).size
        if first >= start and whole_table(graph, flat[first:end]):
            parts += [flat[start:first], table]
            start = end
    parts.append(flat[start:])
    if len(parts) == 1 or any(np.size(part) > SMALL for part in parts):
        return None
    args = [
        part if isinstance(part, int) else graph.pack(t, loaded(graph, part).tolist())
        for part in parts
        if np.size(part)
    ]
    return args[0] if len(args) == 1 else graph.node("join", Table(t, x.size), tuple(args))


def _load(graph: Graph, element: int) -> int:
    return graph.entry(*divmod(element, _POSITIONS)) if is_entry(element) else element


def loaded(graph: Graph, x: Handles) -> Handles:
    """The array as handles alone."""
    return each(functools.partial(_load, graph), x) if has_entries(x) else x


def constants(graph: Graph, t: str, values: Any) -> Handles:
    values, constant = np.asarray(values), functools.partial(graph.const, t)
    if values.size <= SMALL:
        return each(constant, values)
    distinct, inverse = np.unique(values, return_inverse=True)
    if len(distinct) > SMALL and t in TYPES and (values.size > _FOLDED_ZEROS or values.all()):
        return entries(graph.data(values.astype(t)), values.shape)
    return each(constant, distinct)[inverse].reshape(values.shape)


def all_constant(graph: Graph, *xs: Handles) -> bool:
    def is_constant(x: Handles) -> bool:
        if not has_entries(x):
            return all(map(graph.is_const, x.ravel().tolist()))
        is_data = all(graph.nodes[node_of(table)][0] == "data" for table in tables_of(x))
        return is_data and all(map(graph.is_const, handles_of(x)))

    return all(map(is_constant, xs))


def values_of(graph: Graph, t: str, x: Handles) -> np.ndarray:
    """The numbers of a constant array."""
    values = np.empty(x.shape, t)
    values[~is_entry(x)] = [graph.value(t, handle) for handle in x[~is_entry(x)].tolist()]
    for table in tables_of(x):
        is_inside = x // _POSITIONS == table
        values[is_inside] = graph.nodes[node_of(table)][3].values[x[is_inside] % _POSITIONS]
    return values


def clamped(graph: Graph, t: str, index: int, last: int) -> int:
    """The nearest integer from 0 to `last`."""
    return graph.maximum(t, graph.maximum(t, index, ZERO), graph.const(t, last), smallest=True)


class _Run(NamedTuple):
    """A stretch of a column: one value again and again, or entries of one table at even steps."""

    start: int
    length: int
    first: int
    stride: int


def _runs(column: Handles) -> list[_Run] | None:
    """None if there are too many."""
    runs, start = [], 0
    while start < len(column):
        if len(runs) == _SELECTED_RUNS:
            return None
        first, second = int(column[start]), int(column[min(start + 1, len(column) - 1)])
        stride = second - first if is_entry(first) and first // _POSITIONS == second // _POSITIONS else 0
        breaks = np.flatnonzero(np.diff(column[start:]) != stride)
        length = int(breaks[0]) + 1 if breaks.size else len(column) - start
        runs.append(_Run(start, length, first, stride))
        start += length
    return runs


class Column:
    """A one-dimensional array, to be read at indices that are known only when the graph runs."""

    def __init__(self, graph: Graph, t: str, elements: Handles) -> None:
        self._graph, self._type, self._elements = graph, t, elements
        self._runs = _runs(elements)

    def at(self, index: int, offset: int = 0) -> int:
        """Element `index + offset`, which must exist."""
        g = self._graph
        if g.is_const(index):
            return _load(g, int(self._elements[g.value(INDEX, index) + offset]))
        if self._runs is None:
            return self._from_sources(index, offset)
        if len(self._runs) == 1:
            return self._from_run(self._runs[0], index, offset)
        value = ZERO
        for run in self._runs:
            within = g.add(INDEX, index, g.const(INDEX, offset - run.start))
            found = self._from_run(run, clamped(g, INDEX, within, run.length - 1), 0)
            value = g.select(self._type, g.compare("le", INDEX, ZERO, within), found, value) if run.start else found
        return value

    def _from_run(self, run: _Run, index: int, offset: int) -> int:
        g = self._graph
        if not run.stride:
            return _load(g, run.first)
        table, position = divmod(run.first + offset * run.stride, _POSITIONS)
        return g.load(table, g.mul(INDEX, index, g.const(INDEX, run.stride)), position)

    @functools.cached_property
    def _packed(self) -> int | None:
        """A table of just these elements, unless they come from a few tables that there already are."""
        g, elements = self._graph, self._elements
        if all_constant(g, elements):
            return g.data(values_of(g, self._type, elements))
        if len(elements) > SMALL and 0 < len(tables_of(elements)) <= _SELECTED_TABLES:
            return None
        return g.pack(self._type, loaded(g, elements).tolist())

    @functools.cached_property
    def _directions(self) -> tuple[list[int], int, int]:
        """The tables that hold the elements, and constant tables of which one holds each element, and where."""
        g, elements = self._graph, self._elements.copy()
        if others := handles_of(elements):
            places = np.searchsorted(others, elements[~is_entry(elements)])
            elements[~is_entry(elements)] = entries(g.pack(self._type, others), [len(others)])[places]
        tables, positions = np.divmod(elements, _POSITIONS)
        sources = tables_of(elements)
        return sources, g.data(np.searchsorted(sources, tables).astype(INDEX)), g.data(positions.astype(INDEX))

    def _from_sources(self, index: int, offset: int) -> int:
        g = self._graph
        if self._packed is not None:
            return g.load(self._packed, index, offset)
        sources, source_table, position_table = self._directions
        position = g.load(position_table, index, offset)
        if len(sources) == 1:
            return g.load(sources[0], position)
        source, value = g.load(source_table, index, offset), ZERO
        for k, table in enumerate(sources):
            is_here = g.compare("eq", INDEX, source, g.const(INDEX, k))
            found = g.load(table, g.select(INDEX, is_here, position, ZERO))
            value = g.select(self._type, is_here, found, value)
        return value


def row_at(graph: Graph, t: str, x: Handles, index: int) -> Handles:
    """`x[index]`."""
    columns = np.ascontiguousarray(x.reshape(len(x), math.prod(x.shape[1:])).T)
    return handles([Column(graph, t, column).at(index) for column in columns], x.shape[1:])
