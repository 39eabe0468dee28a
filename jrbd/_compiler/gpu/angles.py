"""Sines and cosines in a kernel. CUDA's own each bring a branch for huge angles, behind which the next load waits."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax

from jrbd._compiler import series
from jrbd._compiler.gpu import mosaic

GROUP = 8
"""So many angles share the one branch that mends those beyond the series' range."""

_OPERATIONS = {
    **{"fmul": lax.mul, "fsub": lax.sub, "fcmp olt": lax.lt, "fabs": lax.abs},
    **{"add": lax.add, "and": lax.bitwise_and, "xor": lax.bitwise_xor, "shl": lax.shift_left, "icmp ne": lax.ne},
}


def _typed(t: str, xs: Sequence[Any]) -> list[Any]:
    return [np.array(x, t) if isinstance(x, int | float) else x for x in xs]


class _Threads(series.Lanes):
    def op(self, name: str, a: Any, b: Any) -> Any:
        return self.call(name, a, b)

    def call(self, name: str, *xs: Any) -> Any:
        return _OPERATIONS[name](*_typed(self.t, xs))

    def fma(self, *xs: Any) -> Any:
        a, b, c = _typed(self.t, xs)
        return lax.add(lax.mul(a, b), c)

    def select(self, condition: Any, a: Any, b: Any) -> Any:
        return mosaic.select(condition, a, b)

    def bitwise(self, name: str, a: Any, b: Any) -> Any:
        return _OPERATIONS[name](*_typed(self.integer, (a, b)))

    def to_bits(self, x: Any) -> Any:
        return lax.bitcast_convert_type(x, self.integer)

    def from_bits(self, bits: Any) -> Any:
        return lax.bitcast_convert_type(bits, self.t)


def sines_and_cosines(t: str, angles: Sequence[Any]) -> list[list[Any]]:
    """A pair for each angle."""
    angles = list(map(mosaic.in_each_thread, angles))
    results = [series.sincos(_Threads(t), angle) for angle in angles]
    are_right = functools.reduce(lax.bitwise_and, [result.is_right for result in results])
    return mosaic.sincos_unless(are_right, angles, [result.values for result in results])
