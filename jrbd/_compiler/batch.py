"""Batches of problems. Every operand has `rank` leading batch axes, and an axis of size one broadcasts."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jrbd._compiler.program import Program


def common_batch(operands: Sequence[Any], rank: int) -> tuple[int, ...]:
    return np.broadcast_shapes((1,) * rank, *(x.shape[:rank] for x in operands))


def sum_batch(x: Any, rank: int) -> Any:
    return x.sum(range(rank), keepdims=True)


def run_on_xla(*xs: Any, program: Program, rank: int, summed: Sequence[bool]) -> list[Any]:
    """The program as plain JAX operations: the reference that every kernel is tested against."""

    def mapped(xs: Sequence[Any], rank: int) -> list[Any]:
        if not rank:
            return list(program.fn(*xs))
        axes = [None if len(x) == 1 else 0 for x in xs]
        operands = [x[0] if axis is None else x for x, axis in zip(xs, axes)]
        size = common_batch(xs, 1)[0]
        return jax.vmap(lambda xs: mapped(xs, rank - 1), (axes,), axis_size=size)(operands)

    with program.mode():
        return [sum_batch(y, rank) if is_summed else y for y, is_summed in zip(mapped(xs, rank), summed)]
