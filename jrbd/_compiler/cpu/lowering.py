"""Runs a batch of a program's problems on a CPU kernel."""

import hashlib
import json
import math
import os
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jrbd._compiler.batch import common_batch
from jrbd._compiler.cpu import engine, target
from jrbd._compiler.cpu.buffers import Buffer, Mode
from jrbd._compiler.cpu.cache import cached
from jrbd._compiler.cpu.handler import api_version
from jrbd._compiler.cpu.kernel import Kernel, batch_kernel, single_kernel
from jrbd._compiler.frames import roomy
from jrbd._compiler.graph.nodes import Function, Unsupported
from jrbd._compiler.program import Program

# A chunk is some tens of microseconds of work, which pays for waking a thread.
_CHUNK_OPERATIONS = 100_000
_SUMMED_CHUNKS = 256
# The compiler's source as it is imported, since an upgrade may replace it later. Without it, no process reuses IR.
_SOURCES = sorted(Path(__file__).parents[1].rglob("*.py"))
_VERSION = hashlib.sha256(b"".join(map(Path.read_bytes, _SOURCES)) or os.urandom(16)).digest()


class LoadedKernel(NamedTuple):
    name: str
    operands: list[int]
    """Those that the kernel reads."""
    outputs: list[int]
    """Those that are not empty."""
    lanes: int
    operations: int


def _kernel(is_single: bool, *parts: Any) -> Kernel:
    """Writing a kernel's IR takes longer than compiling it, so that is kept on disk too."""

    def make() -> bytes:
        return zlib.compress(json.dumps((single_kernel if is_single else batch_kernel)(*parts)).encode(), 1)

    name = hashlib.sha256(repr((_VERSION, api_version(), is_single, parts)).encode()).hexdigest()[:32]
    return Kernel(*json.loads(zlib.decompress(cached(name, make))))


@roomy
def compiled(program: Program, ins: tuple[Mode, ...] | None, summed: tuple[bool, ...]) -> LoadedKernel:
    """The kernel for operands of these modes, or for one problem."""
    host = target.host()
    key = (host, ins, ins is not None and summed)
    if key not in program.cache:
        nodes, results = program.scalarized()
        operands = sorted({param[0] for kind, _, _, param in nodes if kind == "input"})
        outputs, places = [k for k, result in enumerate(results) if result], {k: i for i, k in enumerate(operands)}
        nodes = [(*n[:3], (places[n[3][0]], n[3][1])) if n[0] == "input" else n for n in nodes]
        kernel = _kernel(
            ins is None,
            Function(nodes, [results[k] for k in outputs]),
            [_buffer(program.ins[k], "each" if ins is None else ins[k]) for k in operands],
            [_buffer(program.outs[k], "summed" if summed[k] else "each") for k in outputs],
            host,
        )
        name = engine.register(kernel.ir, host)
        program.cache[key] = LoadedKernel(name, operands, outputs, kernel.lanes, kernel.operations)
    return program.cache[key]


def _buffer(spec: Any, mode: Mode) -> Buffer:
    return Buffer(str(spec.dtype), spec.size, mode)


class Rows(NamedTuple):
    """How a kernel finds each problem's row of an operand: it is row `problem // inner % extent`."""

    batch: tuple[int, ...]
    """What the operand's batch axes must be broadcast to, so that there is no gap among them."""
    mode: Mode
    inner: int
    extent: int


def rows_of(own: tuple[int, ...], batch: tuple[int, ...]) -> Rows:
    """For an operand with the batch axes `own`, of the same rank as the whole `batch`."""
    axes = [axis for axis, size in enumerate(own) if size > 1]
    if not axes:
        return Rows(own, "shared", 1, 1)
    first, end = axes[0], axes[-1] + 1
    filled = own[:first] + batch[first:end] + own[end:]
    return Rows(filled, "each" if filled == batch else "repeated", math.prod(batch[end:]), math.prod(batch[first:end]))


def header_of(kernel: LoadedKernel, count: int, rows: Sequence[Rows], summed: int = 0) -> np.ndarray:
    """A batch kernel's first operand. `rows` are those of all the program's operands.

    `summed` is how many numbers the kernel sums over the batch.
    """
    if count >= 2**31:
        raise Unsupported(f"its batch has {count:,} problems")
    # The chunks depend on the batch's size alone, so that sums do not depend on the number of threads.
    tiles = max(_CHUNK_OPERATIONS // (kernel.operations + 1), 1)
    if summed:
        # Each chunk has a row of sums to clear and to add up, which must not cost more than its work.
        tiles = max(tiles, 8, count // (kernel.lanes * _SUMMED_CHUNKS), 4 * summed // (kernel.operations + 1))
    length = tiles * kernel.lanes
    strides = [n for k in kernel.operands for n in (rows[k].inner, rows[k].extent)]
    return np.array([count, length, -(-count // length), *strides], np.int32)


def run_on_cpu(*xs: Any, program: Program, rank: int, summed: Sequence[bool]) -> list[Any]:
    batch = common_batch(xs, rank)
    count, shapes = math.prod(batch), [(1,) * rank if is_summed else batch for is_summed in summed]
    results = [jnp.zeros(shape + out.shape, out.dtype) for shape, out in zip(shapes, program.outs)]
    if not count or not any(out.size for out in program.outs):
        return results
    rows = [rows_of(x.shape[:rank], batch) for x in xs]
    kernel = compiled(program, None if count == 1 else tuple(row.mode for row in rows), tuple(summed))
    operands, chunks = [jnp.broadcast_to(xs[k], rows[k].batch + xs[k].shape[rank:]) for k in kernel.operands], 1
    if count > 1:
        header = header_of(kernel, count, rows, sum(out.size for out, flag in zip(program.outs, summed) if flag))
        operands, chunks = [header, *operands], int(header[2])
    outs = [((chunks,) if summed[k] else batch, program.outs[k]) for k in kernel.outputs]
    specs = [jax.ShapeDtypeStruct(shape + out.shape, out.dtype) for shape, out in outs]
    for k, y in zip(kernel.outputs, jax.ffi.ffi_call(kernel.name, specs)(*operands)):
        results[k] = y.sum(0).reshape(results[k].shape) if summed[k] else y
    return results
