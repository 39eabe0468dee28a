"""A kernel's buffers, and how a tile's results reach them."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jrbd._compiler.cpu import memory, tiles
from jrbd._compiler.cpu.ir import Code
from jrbd._compiler.cpu.placement import Placement
from jrbd._compiler.cpu.rearranged import Origins
from jrbd._compiler.graph.nodes import SIZES, ZERO, Node, node_of, nodes_of, table_in

Mode = Literal["each", "shared", "repeated", "summed"]
"""Whether a buffer has a row for each problem, one for all, one for several, or the sum of the problems' rows."""


class Buffer(NamedTuple):
    type: str
    size: int
    mode: Mode

    @property
    def bytes(self) -> int:
        """Of one row."""
        return self.size * SIZES[self.type]


def parts_of(nodes: Sequence[Node], table: int) -> list[tuple[int, int, int]]:
    """The tables that an output joins, or else itself: the handle, the first column and the size of each."""
    kind, _, args, _ = nodes[node_of(table)]
    parts = args if kind == "join" else [table]
    sizes = [nodes[i][1].size for i in nodes_of(parts)]
    return list(zip(parts, itertools.accumulate(sizes, initial=0), sizes))


def only_returned(nodes: Sequence[Node], outputs: Sequence[Sequence[int]]) -> set[int]:
    """The tables that are outputs, and that no node reads."""
    tables = {node_of(output[0]) for output in outputs if table_in(nodes, output)}
    return tables.difference(*(nodes_of(args) for _, _, args, _ in nodes)) if tables else tables


def rows_in(code: Code, buffer: int, x: Buffer, lanes: int, part: tuple[int, int] | None = None) -> tiles.Rows:
    """The rows that a tile has in a buffer, or the `part` of them that has this first column and this size.

    Spare lanes of the last tile repeat its last problem.
    """
    indices = [code.op(f"add i64 %first, {code.minimum(lane, '%last')}") for lane in range(lanes)]
    if x.mode == "repeated":
        inner, extent = (code.entry(code.buffer(0), 1 + 2 * buffer + j) for j in range(2))
        indices = [code.op(f"urem i64 {code.op(f'udiv i64 {i}, {inner}')}, {extent}") for i in indices]
    column, size = part or (0, x.size)
    base = code.at(code.buffer(buffer), column, SIZES[x.type])
    return tiles.Rows(code, x.type, size, [code.at(base, i, x.bytes) for i in indices])


def _offsets_of(block: Placement, t: str, origins: Origins) -> list[int]:
    sources, which = np.unique(origins.handles, return_inverse=True)
    places = [block.table_of(x) if table_in(block.nodes, [x]) else block.place_of(x, t) for x in sources.tolist()]
    return (np.array([place.offset for place in places])[which] + origins.positions * SIZES[t] * block.lanes).tolist()


class Output:
    """Takes one output from a tile's scratch memory to its buffer."""

    def __init__(
        self, block: Placement, handles: Sequence[int], spec: Buffer, buffer: int, origins: Origins | None
    ) -> None:
        self.spec, self.buffer, self.lanes = spec, buffer, block.lanes
        self.tables, self.offsets = [], []
        if origins:
            self.offsets, handles = _offsets_of(block, spec.type, origins), origins.handles.tolist()
        elif table_in(block.nodes, handles):
            self.tables = [(block.table_of(part), *columns) for part, *columns in parts_of(block.nodes, handles[0])]
        else:
            self.offsets = [block.place_of(handle, spec.type).offset for handle in handles]
        self.zero = self.offsets[handles.index(ZERO)] if ZERO in handles else None
        self.sums = block.scratch.take(spec.bytes * self.lanes) if spec.mode == "summed" else None

    def begin_chunk(self, code: Code) -> None:
        if self.sums is not None:
            code.clear(code.at("%s", self.sums), self.spec.bytes * self.lanes)

    def end_tile(self, code: Code) -> None:
        if self.sums is not None:
            self._add_to_sums(code, self.sums)
        elif self.tables:
            for place, column, size in self.tables:
                rows_in(code, self.buffer, self.spec, self.lanes, (column, size)).write_table(
                    memory.address(code, place)
                )
        else:
            rows_in(code, self.buffer, self.spec, self.lanes).write(self.offsets, self.zero)

    def _add_to_sums(self, code: Code, sums: int) -> None:
        t, valid, slot = self.spec.type, code.op("add i64 %last, 1"), SIZES[self.spec.type] * self.lanes
        for place, column, size in self.tables:
            source = functools.partial(code.at, memory.address(code, place), stride=slot)
            tiles.accumulate(code, t, self.lanes, size, source, sums + column * slot, valid)
        if self.offsets:
            offsets = code.module.table(self.offsets)
            tiles.accumulate(
                code, t, self.lanes, self.spec.size, lambda j: code.at("%s", code.entry(offsets, j)), sums, valid
            )

    def end_chunk(self, code: Code) -> None:
        if self.sums is not None:
            row = code.at(code.buffer(self.buffer), "%chunk", self.spec.bytes)
            tiles.write_sums(code, self.spec.type, self.lanes, self.spec.size, self.sums, row)


class ScatteredSum:
    """A summed output that is a `scatter_add`. Its terms go straight to the chunk's row, and no lane has the table."""

    def __init__(self, block: Placement, handles: Sequence[int], spec: Buffer, buffer: int) -> None:
        self.spec, self.buffer = spec, buffer
        places, terms = block.nodes[node_of(handles[0])][2]
        self.count = block.nodes[node_of(places)][1].size
        self.places, self.terms = block.table_of(places), block.table_of(terms)

    def _row(self, code: Code) -> str:
        return code.at(code.buffer(self.buffer), "%chunk", self.spec.bytes)

    def begin_chunk(self, code: Code) -> None:
        code.clear(self._row(code), self.spec.bytes)

    def end_tile(self, code: Code) -> None:
        valid = code.op("add i64 %last, 1")
        memory.add_over_lanes(code, self.spec.type, self.count, self.places, self.terms, self._row(code), valid)

    def end_chunk(self, code: Code) -> None:
        """The row is already whole."""
