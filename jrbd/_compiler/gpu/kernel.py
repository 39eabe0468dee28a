"""One Pallas kernel: a run of nodes, with each value loaded when it is first read and stored once it is known."""

import collections
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax
import numpy as np
from jax import lax

from jrbd._compiler.gpu import mosaic, spans
from jrbd._compiler.gpu.memory import Home, Slab, stored
from jrbd._compiler.gpu.operations import Values, owner_of
from jrbd._compiler.gpu.schedule import most_alive
from jrbd._compiler.gpu.spans import Sink, Threads, TiledRows, Workspace
from jrbd._compiler.graph.nodes import (
    F64,
    FLOATS,
    I64,
    Node,
    Table,
    Unsupported,
    all_nodes,
    entry_type,
    handle_of,
    node_of,
    nodes_of,
    table_in,
)

# The assembler takes all the registers that one of CUDA's blocks allows, and Mosaic has no option to ask for fewer.
# A block of 512 threads allows 128 each, which keeps 16 warps on a multiprocessor to hide the memory's delay.
_BLOCKS_OF_A_SMALL_KERNEL = 4
_VALUES_OF_A_SMALL_KERNEL = 116


class Written(NamedTuple):
    """An array that a kernel writes, from values or one table. If it is `summed`, its shape is (values, blocks)."""

    type: str
    handles: Sequence[int]
    layout: Literal["by value", "by problem", "summed"]


class _Piece(NamedTuple):
    """A table that fills part of what is written."""

    node: int
    written: int
    offset: int


class Kernel:
    """Computes the nodes of `order`, from those in `homes`.

    Args:
        kept: The nodes that something after this kernel reads.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        order: Sequence[int],
        homes: Mapping[int, Home],
        written: Sequence[Written],
        kept: set[int],
        problems: int,
    ) -> None:
        self._nodes, self._homes, self._written, self._problems = nodes, homes, written, problems
        self._width, self._computed = mosaic.whole_blocks(problems), set(order)
        read = [j for i in order for j in nodes_of(nodes[i][2])] + [j for x in written for j in nodes_of(x.handles)]
        readers = collections.Counter(read)
        self._is_private = lambda i: i in self._computed and readers[i] == 1 and i not in kept
        self._unjoined: set[int] = set()
        self._pieces = [piece for k in range(len(written)) for piece in self._pieces_of(k)]
        self._order = [i for i in order if i not in self._unjoined]
        # A table that only a result reads is made in that result.
        self._direct = {x.node: x for x in self._pieces if self._is_private(x.node) and owner_of(nodes, x.node)}

        loaded = [i for i in read if i not in self._computed and nodes[i][0] != "const"]
        self._slabs = list(dict.fromkeys(homes[i].slab for i in loaded))
        everything = list(all_nodes([nodes[i] for i in self._order]))
        self._constants = list(dict.fromkeys(param for kind, _, _, param in everything if kind == "data"))
        self._room = spans.room_for(everything)
        for i in self._direct:
            self._room -= collections.Counter({stored(nodes[i][1].type): nodes[i][1].size})
        self._shapes = list(map(self._shape_of, written))
        self._is_tiled = [
            x.layout == "by problem" and size > spans.NARROW_ROW for x, (_, size) in zip(written, self._shapes)
        ]
        self._tile_types = sorted({stored(x.type) for x, is_tiled in zip(written, self._is_tiled) if is_tiled})
        self._grid = mosaic.Grid(self._width // mosaic.BLOCK, _BLOCKS_OF_A_SMALL_KERNEL if self._is_small() else 1)
        self._starts: dict[int, int] = {}
        """Where in the workspace each table among the nodes is."""

    def _is_small(self) -> bool:
        """Whether it is straight-line code that fits 128 registers, and whose blocks share no memory."""
        nodes = [self._nodes[i] for i in self._order]
        has_sums = any(x.layout == "summed" for x in self._written)
        if has_sums or self._room or self._tile_types or any(kind == "loop" for kind, _, _, _ in nodes):
            return False
        words = 2 if any(t in (F64, I64) for _, t, _, _ in nodes) else 1
        return words * most_alive(self._nodes, self._order) <= _VALUES_OF_A_SMALL_KERNEL

    def _pieces_of(self, k: int) -> list[_Piece]:
        handles = self._written[k].handles
        if not table_in(self._nodes, handles):
            return []
        whole = node_of(handles[0])
        kind, _, args, _ = self._nodes[whole]
        if kind != "join" or not self._is_private(whole):
            return [_Piece(whole, k, 0)]
        self._unjoined.add(whole)
        pieces, offset = [], 0
        for i in nodes_of(args):
            pieces.append(_Piece(i, k, offset))
            offset += self._nodes[i][1].size
        return pieces

    def _shape_of(self, x: Written) -> tuple[int, int]:
        table = table_in(self._nodes, x.handles)
        size = table.size if table else len(x.handles)
        if x.layout == "by problem":
            return self._problems, size
        return size, self._width // mosaic.BLOCK if x.layout == "summed" else self._problems

    def run(self, name: str) -> tuple[list[Any], dict[int, Home]]:
        """The arrays of `written`, and the homes of the tables among the nodes."""
        arrays = [slab.array for slab in (*self._slabs, *map(Slab.of, self._constants))]
        specs = [jax.ShapeDtypeStruct(shape, stored(x.type)) for x, shape in zip(self._written, self._shapes)]
        specs += [jax.ShapeDtypeStruct((size, self._width), t) for t, size in self._room.items()]
        if (size := max(x.size for x in (*arrays, *specs))) >= 2**31:
            raise Unsupported(f"it needs an array of {size:,} numbers, which 32 bits cannot index")
        tiles = [jax.ShapeDtypeStruct((spans.tile_size(t),), t) for t in self._tile_types]
        results = mosaic.launch(name, self._body, arrays, specs, tiles, self._grid)
        made = {t: Slab(array, "by value") for t, array in zip(self._room, results[len(self._written) :])}
        homes = {i: Home(made[stored(self._nodes[i][1].type)], start) for i, start in self._starts.items()}
        return results[: len(self._written)], homes

    def _body(self, block: Any, ins: Sequence[Any], outs: Sequence[Any], tiles: Sequence[Any]) -> None:
        nodes, refs = self._nodes, dict(zip(self._slabs, ins))
        threads = Threads(block, self._problems, self._grid.together)

        def sink(k: int, offset: int) -> Sink:
            (t, _, layout), shape = self._written[k], self._shapes[k]
            if self._is_tiled[k]:
                return TiledRows(t, outs[k], shape[1], offset, tiles[self._tile_types.index(stored(t))], threads)
            return threads.span(t, outs[k], "by value" if layout == "summed" else layout, shape, offset)

        @functools.cache
        def slab_span(slab: Slab) -> spans.Span:
            return threads.span("", refs[slab], slab.layout, slab.array.shape)

        def load(i: int) -> Any:
            (slab, position, step), t = self._homes[i], nodes[i][1]
            if self._grid.together > 1 and slab.layout == "shared" and t in FLOATS:
                return mosaic.load_alone(refs[slab], position)
            span = slab_span(slab)._replace(type=entry_type(t), start=position, step=step)
            return span if isinstance(t, Table) else span.read()

        def write(k: int, start: int, stop: int) -> None:
            t, handles, layout = self._written[k]
            xs = [values.read(t, handle) for handle in handles[start:stop]]
            if layout != "summed":
                return sink(k, start).write(xs)
            total = lax.reduce_sum(threads.only_real(spans.as_stored(t, xs[0])), (0,))
            outs[k][lax.add(block, np.int32(start * self._shapes[k][1]))] = total

        def copy(piece: _Piece) -> None:
            table = nodes[piece.node][1]
            spans.copy_table(values.read(table, handle_of(piece.node)), table.size, sink(piece.written, piece.offset))

        sinks: dict[Hashable, Sink] = {owner_of(nodes, i): sink(x.written, x.offset) for i, x in self._direct.items()}
        constants = dict(zip(self._constants, ins[len(self._slabs) :]))
        workspace = Workspace(threads, constants, dict(zip(self._room, outs[len(self._written) :])), self._width, sinks)
        values, due = Values(nodes, self._order, load, workspace), self._due(write, copy)
        for i in self._order:
            values.compute(i)
            if isinstance(nodes[i][1], Table) and i not in self._direct:
                self._starts[i] = values.read(nodes[i][1], handle_of(i)).start
            for action in due.get(i, ()):
                action()
        for action in due[None]:
            action()

    def _due(self, write: Callable[..., None], copy: Callable[..., None]) -> dict[int | None, list[Callable[[], None]]]:
        """What to write after each node. None stands for the end."""
        time, due = {i: k for k, i in enumerate(self._order)}, collections.defaultdict(list)
        for k, (t, handles, _) in enumerate(self._written):
            if table_in(self._nodes, handles):
                continue
            length = spans.tile_columns(t) if self._is_tiled[k] else 1
            for start in range(0, len(handles), length):
                awaited = [i for i in nodes_of(handles[start : start + length]) if i in time]
                last = max(awaited, key=time.__getitem__, default=None)
                due[last].append(functools.partial(write, k, start, start + length))
        for piece in self._pieces:
            if piece.node not in self._direct:
                due[None].append(functools.partial(copy, piece))
        return due
