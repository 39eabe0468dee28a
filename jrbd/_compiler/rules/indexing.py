"""Rules for indexing. A constant index costs nothing; a traced one becomes a chain of selects."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jrbd._compiler.graph import FALSE, TRUE, Unsupported
from jrbd._compiler.rules.arithmetic import SCALAR
from jrbd._compiler.rules.call import Call, Handles, all_constant, each, values_of

Candidate = tuple[np.ndarray, Handles]
"""For each element of the windows, a flat index into the operand, and whether that is the one meant."""


def _starts(c: Call, t: str, start: Handles, last: int, clamp: bool) -> list[tuple[Any, Handles]]:
    """Each place where a window may start along one axis, and whether it does."""
    g = c.graph
    if all_constant(g, start):
        value = values_of(g, t, start)
        return [(np.clip(value, 0, last), np.where(clamp | ((value >= 0) & (value <= last)), TRUE, FALSE))]
    c.needs_operands()

    def is_at(place: int, handle: int) -> int:
        bound = g.const(t, place)
        if not clamp or 0 < place < last:
            return g.compare("eq", t, handle, bound)
        return TRUE if last == 0 else g.compare("le", t, *((bound, handle) if place else (handle, bound)))

    return [(place, each(functools.partial(is_at, place), start)) for place in range(last + 1)]


def _candidates(
    c: Call, t: str, sizes: Sequence[int], offsets: Sequence[Any], starts: dict[int, Handles], clamp: bool
) -> Iterator[Candidate]:
    shape = c.ins[0].shape
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    base = sum(offset * stride for offset, stride in zip(offsets, strides))
    options = [_starts(c, t, start, shape[axis] - sizes[axis], clamp) for axis, start in starts.items()]
    for choice in itertools.product(*options):
        index = base + sum(np.int64(strides[axis]) * place for axis, (place, _) in zip(starts, choice))
        conditions = [condition for _, condition in choice] or [np.array(TRUE)]
        yield np.asarray(index), functools.reduce(functools.partial(each, c.graph.both), conditions)


def _windows(c: Call, indices: Handles, shape: Sequence[int], numbers: Any, sizes: Any, clamp: bool) -> Any:
    """The candidates of a gather whose result, or a scatter whose updates, have this shape."""
    window_axes, dropped, index_map, operand_batch, indices_batch = numbers
    rank, grid = len(c.ins[0].shape), np.indices(shape, sparse=True)
    batch = [grid[axis] for axis in range(len(shape)) if axis not in window_axes]
    kept = dict(zip((axis for axis in range(rank) if axis not in (*dropped, *operand_batch)), window_axes))
    offsets = {axis: grid[at] for axis, at in kept.items()} | {
        a: batch[b] for a, b in zip(operand_batch, indices_batch)
    }
    sizes = sizes or [shape[kept[axis]] if axis in kept else 1 for axis in range(rank)]
    starts = {axis: np.asarray(indices[(*batch, k)]) for k, axis in enumerate(index_map)}
    return _candidates(c, c.in_type(1), sizes, [offsets.get(axis, 0) for axis in range(rank)], starts, clamp)


def _read(c: Call, x: Handles, candidates: Iterator[Candidate], result: Any = None) -> Handles:
    if 0 in c.shape:
        return np.zeros(c.shape, np.int64)
    for index, condition in candidates:
        found = x.ravel()[index]
        is_certain = result is None or (condition == TRUE).all()
        result = found if is_certain else each(functools.partial(c.graph.select, c.type), condition, found, result)
    return np.broadcast_to(result, c.shape)


def _write(c: Call, x: Handles, updates: Handles, candidates: Iterator[Candidate], operation: str | None) -> Handles:
    g, t, result = c.graph, c.type, x.ravel().tolist()
    for candidate in candidates if x.size and updates.size else ():
        for i, condition, new in zip(*(a.ravel().tolist() for a in np.broadcast_arrays(*candidate, updates))):
            new = new if operation is None else SCALAR[operation](g, t, result[i], new)
            result[i] = g.select(t, condition, new, result[i])
    return np.array(result, np.int64).reshape(x.shape)


def _mode(mode: Any) -> str:
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise Unsupported(f"it indexes with mode {mode.name}")
    return mode.name


def _gather(
    c: Call, x: Handles, indices: Handles, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any
) -> Handles:
    clamp = _mode(mode) != "FILL_OR_DROP"
    candidates = _windows(c, indices, c.shape, dimension_numbers, slice_sizes, clamp)
    return _read(c, x, candidates, None if clamp else c.graph.const(c.type, fill_value))


def _scatter(operation: str | None) -> Callable[..., Handles]:
    def rule(
        c: Call, *xs: Handles, dimension_numbers: Any, mode: Any, update_jaxpr: Any, update_consts: Any
    ) -> Handles:
        if operation is None and update_jaxpr is not None:
            raise Unsupported("it has a `scatter` with an update function of its own")
        x, indices, updates = xs
        candidates = _windows(c, indices, updates.shape, dimension_numbers, None, _mode(mode) == "CLIP")
        return _write(c, x, updates, candidates, operation)

    return rule


def _one_window(c: Call, sizes: Sequence[int], starts: Sequence[Handles]) -> Iterator[Candidate]:
    return _candidates(c, c.in_type(-1), sizes, np.indices(sizes, sparse=True), dict(enumerate(starts)), True)


RULES: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "scatter": _scatter(None),
    **{f"scatter{mark}{name}": _scatter(name) for name in ("add", "sub", "mul", "min", "max") for mark in "-_"},
    "dynamic_slice": lambda c, x, *starts, slice_sizes: _read(c, x, _one_window(c, slice_sizes, starts)),
    "dynamic_update_slice": lambda c, x, new, *starts: _write(c, x, new, _one_window(c, new.shape, starts), None),
}
