"""Runs a batch of a program's problems on GPU kernels."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from jrbd._compiler.batch import common_batch
from jrbd._compiler.gpu.memory import Home, Slab, stored
from jrbd._compiler.gpu.stages import Output, run_graph
from jrbd._compiler.program import Program


def _slab(x: Any, batch: tuple[int, ...]) -> Slab:
    """Threads read their own rows in place. The lines that one row brings into the cache serve its next values."""
    rank, problems = len(batch), math.prod(batch)
    x, size = x.astype(stored(str(x.dtype))), math.prod(x.shape[rank:])
    if math.prod(x.shape[:rank]) == 1 or not size:
        return Slab(x.reshape(size), "shared")
    return Slab(jnp.broadcast_to(x, batch + x.shape[rank:]).reshape(problems, size), "by problem")


def run_on_gpu(*xs: Any, program: Program, rank: int, summed: Sequence[bool]) -> list[Any]:
    batch = common_batch(xs, rank)
    problems = math.prod(batch)
    shapes = [((1,) * rank if is_summed else batch) + out.shape for out, is_summed in zip(program.outs, summed)]
    if not problems:
        return [jnp.zeros(shape, out.dtype) for shape, out in zip(shapes, program.outs)]
    name, operands = re.sub(r"\W+", "_", f"jrbd {program}", flags=re.ASCII), [_slab(x, batch) for x in xs]
    outputs = [Output(str(out.dtype), "summed" if flag else "by problem") for out, flag in zip(program.outs, summed)]
    arrays = run_graph(
        name, program.scalarized(), lambda k, element: Home(operands[k], element or 0), outputs, problems
    )
    return [x.reshape(shape).astype(out.dtype) for x, shape, out in zip(arrays, shapes, program.outs)]
