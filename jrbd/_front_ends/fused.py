"""Puts a user's fused function on the direct route, as `public` puts jrbd's own."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np

import jrbd
from jrbd._compiler.program import put, take
from jrbd._compiler.route import Args, Callee, Kwargs, routed
from jrbd._compiler.signature import checked_name
from jrbd._front_ends.mirror import plain


class _Fused(Callee):
    """It has no batch axes, and takes its arguments as they are."""

    def __init__(self, fn: Callable[..., Any], backend: str) -> None:
        self.name, self._fused = checked_name(fn), jrbd.fuse(fn, backend=backend)

    def on_jax(self, args: Args, kwargs: Kwargs) -> Any:
        return self._fused(*plain(args), **kwargs)

    def as_arrays(self, args: Args, kwargs: Kwargs) -> list[Any]:
        return [*args, *kwargs.values()]

    def split(self, args: Args, kwargs: Kwargs) -> tuple[Hashable, list[Any]]:
        leaves, structure = jax.tree.flatten((args, kwargs))
        where = tuple(i for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray | np.generic | float))
        others = tuple(put(leaves, where, [None] * len(where)))
        return (structure, where, others, tuple(map(type, others))), take(leaves, where)

    def batches(self, static: Any, leaves: Sequence[Any]) -> list[tuple[int, ...]]:
        return [()] * len(leaves)

    def apply(self, static: Any, *leaves: Any) -> Any:
        structure, where, others, _ = static
        return self.on_jax(*structure.unflatten(put(others, where, leaves)))


def fused(fn: Callable[..., Any], backend: str) -> Callable[..., Any]:
    return functools.update_wrapper(routed(_Fused(fn, backend)), fn, updated=())
