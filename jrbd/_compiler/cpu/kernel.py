"""Assembles the IR of a whole kernel from a scalar graph.

A batch kernel's first buffer is its header, of i32: the number of problems, the problems in a chunk, the number of
chunks, and for each operand two numbers, `inner` and `extent`. Problem `i` reads row `i / inner % extent` of a
repeated operand. Then come the operands, and the outputs. A summed output has one row for each chunk.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jrbd._compiler.cpu import handler, memory, tiles
from jrbd._compiler.cpu.block import Block, prepared
from jrbd._compiler.cpu.ir import Code, Module
from jrbd._compiler.cpu.plan import (
    Branch,
    Count,
    Math,
    Move,
    Place,
    Product,
    Repeat,
    ScatterAdd,
    Scratch,
    Step,
    Stretch,
    lanes_for,
)
from jrbd._compiler.cpu.steps import CONTEXT, write_steps
from jrbd._compiler.cpu.target import Processor
from jrbd._compiler.graph.nodes import (
    SIZES,
    ZERO,
    Function,
    Node,
    Table,
    entry_type,
    node_of,
    nodes_of,
    table_in,
)
from jrbd._compiler.graph.uniform import uniform_nodes

Mode = Literal["each", "shared", "repeated", "summed"]
"""Whether a buffer has a row for each problem, one for all, one for several, or the sum of the problems' rows."""

# In bytes. The processor keeps up with shorter rows by itself, and longer ones push the scratch out of its cache.
_PREFETCHED_ROWS = range(256, 2048)
_GUESSED_REPEATS = 10


class Buffer(NamedTuple):
    type: str
    size: int
    mode: Mode

    @property
    def bytes(self) -> int:
        """Of one row."""
        return self.size * SIZES[self.type]


class Kernel(NamedTuple):
    ir: str
    lanes: int
    operations: int
    """About how many instructions one tile takes."""


def _operations(steps: Sequence[Step]) -> int:
    total = 0
    for step in steps:
        if isinstance(step, Stretch):
            total += len(step.order)
        elif isinstance(step, Math):
            total += 5 * step.count
        elif isinstance(step, Product):
            total += step.row_blocks[:, 0].size * step.terms[:, 1:].size
        elif isinstance(step, ScatterAdd):
            total += step.table.size + 4 * step.count * step.target.lanes
        elif isinstance(step, Branch):
            total += _operations(step.steps)
        elif isinstance(step, Count | Repeat):
            total += (step.length if isinstance(step, Count) else _GUESSED_REPEATS) * _operations(step.steps)
            if isinstance(step, Count) and step.ahead:
                total += -(-step.length // step.ahead.counter.lanes) * _operations(step.ahead.steps)
    return total


def _write_prefetching(code: Code, steps: Sequence[Step], buffers: Sequence[Buffer], ins: int, lanes: int) -> None:
    """Writes a tile's steps. Between them it asks for the rows that it will write, and that the next tile reads."""
    sizes = {k: x.bytes for k, x in enumerate(buffers) if x.mode == "each"}
    rows = {k: size for k, size in sizes.items() if size in _PREFETCHED_ROWS}
    done = [0, *itertools.accumulate(_operations([step]) + 1 for step in steps)]
    for step, share in zip(steps, itertools.pairwise(done)):
        for k, row in rows.items():
            start = code.at(code.buffer(1 + k), code.op(f"add i64 %first, {lanes * (k < ins)}"), row)
            begin, end = (row * lanes * part // done[-1] for part in share)
            tiles.prefetch(code, start, begin, end, k >= ins)
        write_steps(code, [step])


def _input_homes(nodes: Sequence[Node], operands: Sequence[Place]) -> dict[int, Place]:
    inputs = {i: (entry_type(t), *param) for i, (kind, t, _, param) in enumerate(nodes) if kind == "input"}
    return {i: operands[k].entry(t, element or 0) for i, (t, k, element) in inputs.items()}


def _parts(nodes: Sequence[Node], table: int) -> list[tuple[int, int, int]]:
    """The tables that an output joins, or else itself: the handle, the first column and the size of each."""
    kind, _, args, _ = nodes[node_of(table)]
    parts = args if kind == "join" else [table]
    sizes = [nodes[i][1].size for i in nodes_of(parts)]
    return list(zip(parts, itertools.accumulate(sizes, initial=0), sizes))


def _joins_only_returned(nodes: Sequence[Node], outputs: Sequence[Sequence[int]]) -> set[int]:
    """These need not be made, since an output is written part by part."""
    joins = {node_of(output[0]) for output in outputs if nodes[node_of(output[0])][0] == "join"}
    return joins.difference(*(nodes_of(args) for _, _, args, _ in nodes)) if joins else joins


def single_kernel(function: Function, ins: Sequence[Buffer], outs: Sequence[Buffer], target: Processor) -> Kernel:
    """Scalar code for one problem, which reads and writes the buffers in place. It takes no header."""
    (nodes, outputs), module, scratch = prepared(function, target), Module(target), Scratch(target)
    homes = _input_homes(nodes, [Place(0, 1, k) for k in range(len(ins))])
    unmade = _joins_only_returned(nodes, outputs)
    block = Block(scratch, nodes, [i for i in range(len(nodes)) if i not in unmade], homes, [True] * len(nodes), 1)
    with module.function(CONTEXT) as code:
        for k, (out, output) in enumerate(zip(outs, outputs), len(ins)):
            if table_in(nodes, output):
                for part, column, size in _parts(nodes, output[0]):
                    place = Place(0, 1, k).entry(out.type, column)
                    block.steps.append(Move(Table(out.type, size), homes[node_of(part)], place))
                continue
            is_cleared = output.count(ZERO) > 16
            if is_cleared:
                code.clear(code.buffer(k), out.bytes)
            handles = {j * SIZES[out.type]: h for j, h in enumerate(output) if h != ZERO or not is_cleared}
            block.write_output(handles, out.type, k)
        steps = block.finish()
        write_steps(code, steps)
    handler.define_single(module, code.name, len(ins), len(outs), scratch.size)
    return Kernel(str(module), 1, _operations(steps))


def _rows(code: Code, buffer: int, x: Buffer, lanes: int, part: tuple[int, int] | None = None) -> tiles.Rows:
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


class _Output:
    """Takes one output from a tile's scratch memory to its buffer."""

    def __init__(self, block: Block, handles: Sequence[int], spec: Buffer, buffer: int) -> None:
        self.spec, self.buffer, self.lanes = spec, buffer, block.lanes
        parts = _parts(block.nodes, handles[0]) if table_in(block.nodes, handles) else []
        self.tables = [(block.table_of(part), column, size) for part, column, size in parts]
        self.offsets = [] if parts else [block.place_of(handle, spec.type).offset for handle in handles]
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
                _rows(code, self.buffer, self.spec, self.lanes, (column, size)).write_table(memory.address(code, place))
        else:
            _rows(code, self.buffer, self.spec, self.lanes).write(self.offsets, self.zero)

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


class _ScatteredSum:
    """A summed output that is a `scatter_add`. Its terms go straight to the chunk's row, and no lane has the table."""

    def __init__(self, block: Block, handles: Sequence[int], spec: Buffer, buffer: int) -> None:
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


def batch_kernel(function: Function, ins: Sequence[Buffer], outs: Sequence[Buffer], target: Processor) -> Kernel:
    """Vector code with one problem in each lane. What depends on shared operands alone is computed once a worker."""
    (nodes, results), module, scratch = prepared(function, target), Module(target), Scratch(target)
    lanes = lanes_for(nodes, target)
    tiled = {k: scratch.table(Table(x.type, x.size), lanes) for k, x in enumerate(ins) if x.mode != "shared"}
    homes = _input_homes(nodes, [tiled.get(k, Place(0, 1, 1 + k)) for k in range(len(ins))])
    uniform = uniform_nodes(nodes, lambda k, _: k not in tiled)

    is_scattered = [
        out.mode == "summed" and nodes[node_of(result[0])][0] == "scatter_add" for out, result in zip(outs, results)
    ]
    read = {j for i, node in enumerate(nodes) if not uniform[i] for j in nodes_of(node[2])}
    read.update(j for result, is_terms in zip(results, is_scattered) if not is_terms for j in nodes_of(result))
    unread = {node_of(result[0]) for result, is_terms in zip(results, is_scattered) if is_terms} - read
    unread |= _joins_only_returned(nodes, results)
    once = Block(scratch, nodes, [i for i in range(len(nodes)) if uniform[i]], homes, uniform, 1).finish(read)
    order = [i for i in range(len(nodes)) if not uniform[i] and i not in unread]
    block = Block(scratch, nodes, order, homes, uniform, lanes)
    outputs = [
        (_ScatteredSum if is_terms else _Output)(block, result, out, buffer)
        for buffer, (result, out, is_terms) in enumerate(zip(results, outs, is_scattered), 1 + len(ins))
    ]
    steps = block.finish()

    with module.function(f"{CONTEXT}, i64 %chunk, i64 %first, i64 %last") as tile:
        for k, place in tiled.items():
            _rows(tile, 1 + k, ins[k], lanes).read(place.offset)
        _write_prefetching(tile, steps, [*ins, *outs], len(ins), lanes)
        for output in outputs:
            output.end_tile(tile)
    with module.function(CONTEXT) as setup:
        write_steps(setup, once)
    with module.function(f"{CONTEXT}, i64 %chunk") as chunk:
        _write_chunk(chunk, tile.name, lanes, outputs)
    handler.define_batch(module, setup.name, chunk.name, 1 + len(ins), len(outs), scratch.size)
    moved = [x for x in ins if x.mode != "shared"] + [x for x, is_terms in zip(outs, is_scattered) if not is_terms]
    return Kernel(str(module), lanes, _operations(steps) + 4 * sum(x.size for x in moved))


def _write_chunk(code: Code, tile: str, lanes: int, outputs: Sequence[_Output | _ScatteredSum]) -> None:
    count, length = (code.entry(code.buffer(0), j) for j in range(2))
    start = code.op(f"mul i64 %chunk, {length}")
    end = code.minimum(code.op(f"add i64 {start}, {length}"), count)
    for output in outputs:
        output.begin_chunk(code)
    with code.loop(end, lanes, start) as first:
        last = code.op(f"sub i64 {code.op(f'sub i64 {end}, {first}')}, 1")
        code.do(f"call void {tile}({CONTEXT}, i64 %chunk, i64 {first}, i64 {last})")
    for output in outputs:
        output.end_chunk(code)
