"""Assembles the IR of a whole kernel from a scalar graph.

A batch kernel's first buffer is its header, of i32: the number of problems, the problems in a chunk, the number of
chunks, and for each operand two numbers, `inner` and `extent`. Problem `i` reads row `i / inner % extent` of a
repeated operand. Then come the operands, and the outputs. A summed output has one row for each chunk.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from jrbd._compiler.cpu import handler, tiles
from jrbd._compiler.cpu.block import Block, prepared
from jrbd._compiler.cpu.buffers import Buffer, Output, ScatteredSum, only_returned, parts_of, rows_in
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
from jrbd._compiler.cpu.rearranged import Origins, origins_of, shared_entries
from jrbd._compiler.cpu.steps import CONTEXT, write_steps
from jrbd._compiler.cpu.target import Processor
from jrbd._compiler.graph.nodes import (
    SIZES,
    ZERO,
    Function,
    Node,
    Table,
    entry_type,
    handle_of,
    node_of,
    nodes_of,
    table_in,
)
from jrbd._compiler.graph.uniform import uniform_nodes

# In bytes. The processor keeps up with shorter rows by itself, and longer ones push the scratch out of its cache.
_PREFETCHED_ROWS = range(256, tiles.LONG_ROW)
_GUESSED_REPEATS = 10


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


def single_kernel(function: Function, ins: Sequence[Buffer], outs: Sequence[Buffer], target: Processor) -> Kernel:
    """Scalar code for one problem, which reads and writes the buffers in place. It takes no header."""
    (nodes, outputs), module, scratch = prepared(function, target), Module(target), Scratch(target)
    homes = _input_homes(nodes, [Place(0, 1, k) for k in range(len(ins))])
    unmade = {i for i in only_returned(nodes, outputs) if nodes[i][0] == "join"}  # Written part by part.
    block = Block(scratch, nodes, [i for i in range(len(nodes)) if i not in unmade], homes, [True] * len(nodes), 1)
    with module.function(CONTEXT) as code:
        for k, (out, output) in enumerate(zip(outs, outputs), len(ins)):
            if table_in(nodes, output):
                for part, column, size in parts_of(nodes, output[0]):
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


def _copied_results(
    nodes: Sequence[Node], results: Sequence[Sequence[int]], uniform: Sequence[bool]
) -> tuple[dict[int, Origins], set[int]]:
    """A result that only joins or rearranges tables is written straight from those.

    Gives the origins of the rearranged ones, and the nodes that then need not run.
    """
    returned = [i for i in only_returned(nodes, results) if not uniform[i]]
    origins = {i: found for i in returned if (found := origins_of(nodes, handle_of(i)))}
    # Each lane would get a copy of a shared table, however little of it the result takes.
    origins = {i: found for i, found in origins.items() if shared_entries(nodes, uniform, found) <= found.handles.size}
    joins = {i for i in returned if nodes[i][0] == "join"}
    loops = {loop for i in origins for loop in nodes_of(nodes[i][2])}
    return origins, {*joins, *origins, *loops}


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
    origins, copying = _copied_results(nodes, results, uniform)
    unread.update(copying)
    once = Block(scratch, nodes, [i for i in range(len(nodes)) if uniform[i]], homes, uniform, 1).finish(read)
    order = [i for i in range(len(nodes)) if not uniform[i] and i not in unread]
    block = Block(scratch, nodes, order, homes, uniform, lanes)
    outputs = [
        ScatteredSum(block, result, out, buffer)
        if is_terms
        else Output(block, result, out, buffer, origins.get(node_of(result[0])))
        for buffer, (result, out, is_terms) in enumerate(zip(results, outs, is_scattered), 1 + len(ins))
    ]
    steps = block.finish()

    with module.function(f"{CONTEXT}, i64 %chunk, i64 %first, i64 %last") as tile:
        for k, place in tiled.items():
            rows_in(tile, 1 + k, ins[k], lanes).read(place.offset)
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


def _write_chunk(code: Code, tile: str, lanes: int, outputs: Sequence[Output | ScatteredSum]) -> None:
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
