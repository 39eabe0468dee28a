"""Assembles the IR of a whole kernel from a scalar graph.

A batch kernel's first buffer is its header, of i32: the number of problems, the problems in a chunk, the number of
chunks, and for each operand two numbers, `inner` and `extent`. Problem `i` reads row `i / inner % extent` of a
repeated operand. Then come the operands, and the outputs. A summed output has one row for each chunk.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

from jrbd._compiler.cpu import handler, tiles
from jrbd._compiler.cpu.ir import Code, Module
from jrbd._compiler.cpu.plan import Block, Math, Place, Product, Repeat, Scratch, Segment, Step, prepared
from jrbd._compiler.cpu.steps import CONTEXT, write_steps
from jrbd._compiler.cpu.target import Target
from jrbd._compiler.graph import F32, FLOATS, SIZES, ZERO, Function

Mode = Literal["each", "shared", "repeated", "summed"]
"""Whether a buffer has a row for each problem, one for all, one for several, or the sum of the problems' rows."""

# In bytes. The processor keeps up with shorter rows by itself, and longer ones push the scratch out of its cache.
_PREFETCHED_ROWS = range(256, 2048)


class Buffer(NamedTuple):
    type: str
    size: int
    mode: Mode


class Kernel(NamedTuple):
    ir: str
    lanes: int
    operations: int
    """About how many instructions one tile takes."""


def _operations(steps: Sequence[Step]) -> int:
    total = 0
    for step in steps:
        if isinstance(step, Segment):
            total += len(step.order)
        elif isinstance(step, Math):
            total += 5 * step.count
        elif isinstance(step, Product):
            total += math.prod(step.shape)
        elif isinstance(step, Repeat):
            total += (step.length or 10) * _operations(step.steps)
    return total


def _write_prefetching(code: Code, steps: Sequence[Step], buffers: Sequence[Buffer], ins: int, lanes: int) -> None:
    """Writes a tile's steps. Between them it asks for the rows that it will write, and that the next tile reads."""
    sizes = {k: x.size * SIZES[x.type] for k, x in enumerate(buffers) if x.mode == "each"}
    rows = {k: size for k, size in sizes.items() if size in _PREFETCHED_ROWS}
    done = [0, *itertools.accumulate(_operations([step]) + 1 for step in steps)]
    for step, share in zip(steps, itertools.pairwise(done)):
        for k, row in rows.items():
            start = code.at(code.buffer(1 + k), code.op(f"add i64 %first, {lanes * (k < ins)}"), row)
            begin, end = (row * lanes * part // done[-1] for part in share)
            tiles.prefetch(code, start, begin, end, k >= ins)
        write_steps(code, [step])


def single_kernel(function: Function, ins: Sequence[Buffer], outs: Sequence[Buffer], target: Target) -> Kernel:
    """Scalar code for one problem, which reads and writes the buffers in place. It takes no header."""
    (nodes, outputs), module, scratch = prepared(function, target), Module(target), Scratch(target)
    homes = {i: Place(p[1] * SIZES[t], 1, p[0]) for i, (kind, t, _, p) in enumerate(nodes) if kind == "input"}
    block = Block(scratch, nodes, range(len(nodes)), homes, 1)
    with module.function(CONTEXT) as code:
        for k, (out, output) in enumerate(zip(outs, outputs), len(ins)):
            is_cleared = output.count(ZERO) > 16
            if is_cleared:
                code.clear(code.buffer(k), out.size * SIZES[out.type])
            handles = {j * SIZES[out.type]: h for j, h in enumerate(output) if h != ZERO or not is_cleared}
            block.write_output(handles, out.type, k)
        steps = block.finish()
        write_steps(code, steps)
    handler.define_single(module, code.name, len(ins), len(outs), scratch.size)
    return Kernel(str(module), 1, _operations(steps))


def batch_kernel(function: Function, ins: Sequence[Buffer], outs: Sequence[Buffer], target: Target) -> Kernel:
    """Vector code with one problem in each lane. What depends on shared operands alone is computed once a worker."""
    (nodes, outputs), module, scratch = prepared(function, target), Module(target), Scratch(target)
    floats = {t for _, t, _, _ in nodes if t in FLOATS} or {F32}
    lanes = target.vector_bytes // max(SIZES[t] for t in floats)
    regions = {k: scratch.region([x.type] * x.size, lanes) for k, x in enumerate(ins) if x.mode != "shared"}
    homes, varies = {}, [False] * len(nodes)
    for i, (kind, t, args, param) in enumerate(nodes):
        if kind == "input":
            k, j = param
            varies[i] = k in regions
            homes[i] = regions[k][2][j] if varies[i] else Place(j * SIZES[t], 1, 1 + k)
        else:
            varies[i] = any([varies[h >> 1] for h in args])

    needed = {h >> 1 for i, node in enumerate(nodes) if varies[i] for h in node[2]}
    needed.update(h >> 1 for output in outputs for h in output)
    once = Block(scratch, nodes, [i for i in range(len(nodes)) if not varies[i]], homes, 1).finish(needed)
    block = Block(scratch, nodes, [i for i in range(len(nodes)) if varies[i]], homes, lanes)
    tables = [[block.place_of(handle, out.type).offset for handle in output] for out, output in zip(outs, outputs)]
    steps = block.finish()
    sums = {k: scratch.take(x.size * lanes * SIZES[x.type]) for k, x in enumerate(outs) if x.mode == "summed"}

    def rows(code: Code, buffer: int, x: Buffer) -> tiles.Rows:
        # Spare lanes of the last tile repeat its last problem.
        indices = [code.op(f"add i64 %first, {code.minimum(lane, '%last')}") for lane in range(lanes)]
        if x.mode == "repeated":
            inner, extent = (code.entry(code.buffer(0), 1 + 2 * buffer + j) for j in range(2))
            indices = [code.op(f"urem i64 {code.op(f'udiv i64 {i}, {inner}')}, {extent}") for i in indices]
        return tiles.Rows(code, x.type, x.size, buffer, indices)

    with module.function(f"{CONTEXT}, i64 %first, i64 %last") as tile:
        for k, (start, _, _) in regions.items():
            rows(tile, 1 + k, ins[k]).read(start)
        _write_prefetching(tile, steps, [*ins, *outs], len(ins), lanes)
        for k, (out, output, offsets) in enumerate(zip(outs, outputs, tables)):
            if k in sums:
                tiles.accumulate(tile, out.type, lanes, offsets, sums[k], tile.op("add i64 %last, 1"))
            else:
                rows(tile, 1 + len(ins) + k, out).write(
                    offsets, offsets[output.index(ZERO)] if ZERO in output else None
                )

    with module.function(CONTEXT) as setup:
        write_steps(setup, once)
    with module.function(f"{CONTEXT}, i64 %chunk") as code:
        count, length = (code.entry(code.buffer(0), j) for j in range(2))
        start = code.op(f"mul i64 %chunk, {length}")
        end = code.minimum(code.op(f"add i64 {start}, {length}"), count)
        for k, offset in sums.items():
            code.clear(code.at("%s", offset), outs[k].size * lanes * SIZES[outs[k].type])
        with code.loop(end, lanes, start) as first:
            last = code.op(f"sub i64 {code.op(f'sub i64 {end}, {first}')}, 1")
            code.do(f"call void {tile.name}({CONTEXT}, i64 {first}, i64 {last})")
        for k, offset in sums.items():
            t, size, _ = outs[k]
            row = code.at(code.buffer(1 + len(ins) + k), "%chunk", size * SIZES[t])
            tiles.write_sums(code, t, lanes, size, offset, row)
    handler.define_batch(module, setup.name, code.name, 1 + len(ins), len(outs), scratch.size)
    moves = sum(x.size for x in (*ins, *outs) if x.mode != "shared")
    return Kernel(str(module), lanes, _operations(steps) + 4 * moves)
