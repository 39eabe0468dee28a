"""Memory as a kernel's threads see it. Arrays are flat, and each thread works out its own addresses."""

import collections
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.memory import Layout, stored
from jrbd._compiler.graph.nodes import BOOL, SIZES, Data, Node, Table

# Up to this many values for each problem, threads write their own rows. Wider rows go through a tile.
NARROW_ROW = 8
_TILE_ROW_BYTES = 128


def _plus(x: Any, y: Any) -> Any:
    """The sum of two indices, either of which may be None for zero."""
    return y if x is None else x if y is None else lax.add(x, y)


def _times(x: Any, factor: int) -> Any:
    return x if x is None or factor == 1 else lax.mul(x, np.int32(factor))


def as_stored(t: str, x: Any) -> Any:
    return mosaic.select(x, np.array(1, stored(t)), np.array(0, stored(t))) if t == BOOL else x


class Span(NamedTuple):
    """Values in a row, of which number `k` is at `base + (start + k * step) * stride`.

    A position is `index + offset`. The first is None, a traced scalar or a number for each thread; the second is known.
    """

    type: str
    ref: Any
    base: Any
    stride: int
    start: int
    step: int = 1

    def _address(self, index: Any, offset: int) -> tuple[Any, int]:
        traced = _plus(self.base, _times(index, self.step * self.stride))
        return traced, (self.start + offset * self.step) * self.stride

    def read(self, index: Any = None, offset: int = 0) -> Any:
        x = mosaic.load(self.ref, *self._address(index, offset))
        return lax.ne(x, np.int32(0)) if self.type == BOOL else x

    def write(self, values: Sequence[Any], index: Any = None, offset: int = 0) -> None:
        for k, x in enumerate(values, offset):
            mosaic.store(self.ref, *self._address(index, k), as_stored(self.type, x))


class Threads:
    """One block's threads. Those beyond the batch repeat its last problem, and write the same numbers where it does."""

    def __init__(self, block: Any, problems: int, together: int) -> None:
        self._first, self._last = _times(block, mosaic.BLOCK), np.int32(problems - 1)
        self._is_whole = problems % (mosaic.BLOCK * together) == 0
        self.number = mosaic.thread_number()
        self.slot = lax.add(self.number, self._first)
        """Among the threads of all blocks."""
        self.problem = self.problem_of(self.number)

    def problem_of(self, thread: Any) -> Any:
        slot = lax.add(thread, self._first)
        return slot if self._is_whole else lax.min(slot, self._last)

    def only_real(self, x: Any) -> Any:
        """`x`, with zero in the threads beyond the batch."""
        x = mosaic.in_each_thread(x)
        return x if self._is_whole else mosaic.select(lax.le(self.slot, self._last), x, np.array(0, x.dtype))

    def span(self, t: str, ref: Any, layout: Layout, shape: Sequence[int], start: int = 0) -> Span:
        """Each thread's values in an array of this layout and shape."""
        if layout == "shared":
            return Span(t, ref, None, 1, start)
        if layout == "by value":
            return Span(t, ref, self.problem, shape[1], start)
        return Span(t, ref, _times(self.problem, shape[1]), 1, start)


def tile_columns(t: str) -> int:
    return _TILE_ROW_BYTES // SIZES[stored(t)]


def tile_size(t: str) -> int:
    """Its rows have an odd length, so that the threads of a warp write to different banks."""
    return mosaic.BLOCK * (tile_columns(t) | 1)


class TiledRows(NamedTuple):
    """A result with a wide row for each problem, from column `start` on.

    Threads that each wrote their own row would touch a cache line apiece. So they put some columns in a tile of shared
    memory, and then copy the tile out with neighbouring threads at neighbouring addresses.
    """

    type: str
    ref: Any
    width: int
    start: int
    tile: Any
    threads: Threads

    def write(self, values: Sequence[Any], index: Any = None, offset: int = 0) -> None:
        """At a position that all threads share."""
        columns = tile_columns(self.type)
        for first in range(0, len(values), columns):
            self._write_tile(values[first : first + columns], index, self.start + offset + first)

    def _write_tile(self, values: Sequence[Any], index: Any, offset: int) -> None:
        columns, thread = len(values), self.threads.number
        pitch = columns | 1
        Span(self.type, self.tile, _times(thread, pitch), 1, 0).write(values)
        mosaic.barrier()

        def copy(turn: Any, _: None) -> None:
            element = lax.add(thread, _times(turn, mosaic.BLOCK))
            row = lax.div(element, np.int32(columns))
            column = lax.sub(element, _times(row, columns))
            value = mosaic.load(self.tile, lax.add(_times(row, pitch), column), 0)
            place = lax.add(_times(self.threads.problem_of(row), self.width), column)
            mosaic.store(self.ref, _plus(place, index), offset, value)

        mosaic.count(columns, copy)
        mosaic.barrier()


Sink = Span | TiledRows


def copy_table(source: Span, size: int, target: Sink, index: Any = None, offset: int = 0) -> None:
    """Copies a table to a position that all threads share."""
    length = min(tile_columns(source.type) if isinstance(target, TiledRows) else 1, size)

    def copy(first: Any, known: int, count: int) -> None:
        target.write([source.read(first, known + k) for k in range(count)], _plus(index, first), offset + known)

    mosaic.count(size // length, lambda turn, _: copy(_times(turn, length), 0, length))
    if rest := size % length:
        copy(None, size - rest, rest)


def room_for(nodes: Iterable[Node]) -> collections.Counter[str]:
    """For each stored type, how many entries the tables that these nodes make have in all."""
    tables = []
    for kind, t, _, param in nodes:
        if kind in ("pack", "join"):
            tables.append(t)
        elif kind == "loop":  # A carried table is held twice, so that carries can swap.
            tables += [result for result in (*param.carries, *param.results) if isinstance(result, Table)]
    room: collections.Counter[str] = collections.Counter()
    for table in tables:
        room[stored(table.type)] += table.size
    return room


class Workspace:
    """The tables of one kernel: its constant ones, and those that it makes, of which each thread has a column.

    Args:
        refs: For each stored type, an array of shape (entries, `width`).
        sinks: The owners whose tables go straight to a result, and are never read.
    """

    def __init__(
        self,
        threads: Threads,
        constants: Mapping[Data, Any],
        refs: Mapping[str, Any],
        width: int,
        sinks: Mapping[Hashable, Sink],
    ) -> None:
        self._threads, self._constants, self._refs, self._width = threads, constants, refs, width
        self._used: dict[str, int] = collections.Counter()
        self._tables: dict[Hashable, Any] = dict(sinks)

    def constant(self, data: Data) -> Span:
        return Span(str(data.values.dtype), self._constants[data], None, 1, 0)

    def take(self, owner: Hashable, table: Table) -> Span:
        """Room for a table. JAX may trace a loop's body twice, so an owner gets the same room each time."""
        if owner not in self._tables:
            kept = stored(table.type)
            self._tables[owner] = Span(table.type, self._refs[kept], self._threads.slot, self._width, self._used[kept])
            self._used[kept] += table.size
        return self._tables[owner]
