"""Rules for indexing. A constant index costs nothing, and a traced one reads from a table."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.graph.nodes import FALSE, FLOATS, INDEX, TRUE, ZERO, Unsupported
from jrbd._compiler.rules import arithmetic, rolled, scattered, tables
from jrbd._compiler.rules.body import Body
from jrbd._compiler.rules.call import LARGE, Call, Handles, Typed, each, handles
from jrbd._compiler.rules.scattered import Scattered, Value

# With up to this many rows to choose from, adding to one is cheaper as a select for each.
_SELECTED_ROWS = 16


class _Windows(NamedTuple):
    """Where the elements of a gather's result, or of a scatter's updates, lie in the operand.

    Along an axis, each is at its offset, plus its start if that axis has one. All broadcast to the windows' shape.
    """

    offsets: list[Any]
    starts: dict[int, Handles]
    """The traced ones, already moved into range."""
    is_inside: Handles
    """False for a window that is to be left out."""

    def constant_index(self, shape: Sequence[int], axes: Sequence[int]) -> np.ndarray:
        """The offsets along some of an operand's axes, as one index into those axes."""
        return np.asarray(sum(self.offsets[axis] * stride for axis, stride in _strides(shape, axes).items()), np.int64)

    def traced_index(self, g: Graph, shape: Sequence[int], axes: Sequence[int]) -> Handles:
        """Likewise the starts."""
        index, strides = np.array(ZERO), _strides(shape, axes)
        for axis, start in self.starts.items():
            distance = each(functools.partial(g.mul, INDEX, g.const(INDEX, strides[axis])), start)
            index = each(functools.partial(g.add, INDEX), index, distance)
        return index


def _strides(shape: Sequence[int], axes: Sequence[int]) -> dict[int, int]:
    return {axis: math.prod(shape[later] for later in axes[k + 1 :]) for k, axis in enumerate(axes)}


def _placed(
    c: Call, t: str, sizes: Sequence[int], offsets: Sequence[Any], starts: dict[int, Handles], clamp: bool
) -> _Windows:
    """Windows of these sizes. One that sticks out is moved inside if `clamp`, and is otherwise left out."""
    g, offsets, traced, is_inside = c.graph, list(offsets), {}, np.array(TRUE)
    for axis, given in starts.items():
        last = c.ins[0].shape[axis] - sizes[axis]
        if tables.all_constant(g, given):
            value = tables.values_of(g, t, given)
            offsets[axis] = offsets[axis] + np.clip(value, 0, last).astype(np.int64)
            fits = np.where((value >= 0) & (value <= last), TRUE, FALSE)
        else:
            c.needs_operands()
            start = tables.loaded(g, given)
            nearest = each(functools.partial(tables.clamped, g, t, last=last), start)
            fits = each(functools.partial(g.compare, "eq", t), start, nearest)
            if last:
                traced[axis] = each(functools.partial(g.convert, INDEX, t), nearest)
        if not clamp:
            is_inside = each(g.both, is_inside, fits)
    return _Windows(offsets, traced, is_inside)


def _windows(c: Call, indices: Handles, shape: Sequence[int], numbers: Any, sizes: Any, clamp: bool) -> _Windows:
    """Those of a gather whose result, or a scatter whose updates, have this shape."""
    window_axes, dropped, index_map, operand_batch, indices_batch = numbers
    rank, grid = len(c.ins[0].shape), np.indices(shape, sparse=True)
    batch = [grid[axis] for axis in range(len(shape)) if axis not in window_axes]
    kept = dict(zip((axis for axis in range(rank) if axis not in (*dropped, *operand_batch)), window_axes))
    offsets = {axis: grid[at] for axis, at in kept.items()}
    offsets |= {axis: batch[at] for axis, at in zip(operand_batch, indices_batch)}
    sizes = sizes or [shape[kept[axis]] if axis in kept else 1 for axis in range(rank)]
    starts = {axis: np.asarray(indices[(*batch, k)]) for k, axis in enumerate(index_map)}
    return _placed(c, c.in_type(1), sizes, [offsets.get(axis, 0) for axis in range(rank)], starts, clamp)


def _one_window(c: Call, sizes: Sequence[int], starts: Sequence[Handles]) -> _Windows:
    return _placed(c, c.in_type(-1), sizes, np.indices(sizes, sparse=True), dict(enumerate(starts)), True)


class _Grid:
    """An operand as a matrix, whose rows are chosen by the traced starts and whose columns are known."""

    def __init__(self, g: Graph, x: Handles, windows: _Windows) -> None:
        traced = sorted(windows.starts)
        others = [axis for axis in range(x.ndim) if axis not in traced]
        self._axes, self._shape = traced + others, x.shape
        self.matrix = x.transpose(self._axes).reshape(math.prod(x.shape[axis] for axis in traced), -1)
        self.rows = windows.traced_index(g, x.shape, traced)
        self.row_offsets = windows.constant_index(x.shape, traced)
        self.columns = windows.constant_index(x.shape, others)

    def restored(self, matrix: Handles) -> Handles:
        """A matrix like this one, in the operand's shape."""
        return matrix.reshape([self._shape[axis] for axis in self._axes]).transpose(np.argsort(self._axes))


def _read(c: Call, x: Handles, windows: _Windows, fill: int = ZERO) -> Handles:
    g, t = c.graph, c.type
    if windows.starts:
        grid = _Grid(g, x, windows)
        column = functools.cache(lambda k: tables.Column(g, t, grid.matrix[:, k]))
        found = each(lambda k, row, offset: column(k).at(row, offset), grid.columns, grid.rows, grid.row_offsets)
    else:
        found = np.asarray(x.ravel()[windows.constant_index(x.shape, range(x.ndim))])
    if (windows.is_inside <= TRUE).all():
        found = np.where(windows.is_inside == TRUE, found, fill)
    else:
        found = each(functools.partial(g.select, t), windows.is_inside, tables.loaded(g, found), fill)
    return np.broadcast_to(found, c.shape)


def _combined(c: Call, g: Graph, operation: str | None, is_hit: int, old: int, update: int) -> int:
    if operation is None:
        return g.select(c.type, is_hit, update, old)
    new = arithmetic.wrapped(c._replace(graph=g), np.array(arithmetic.SCALAR[operation](g, c.type, old, update)))
    return g.select(c.type, is_hit, new.item(), old)


def _write_at_constants(c: Call, x: Handles, updates: Handles, windows: _Windows, operation: str | None) -> Handles:
    g, result = c.graph, x.flatten()
    arrays = np.broadcast_arrays(windows.constant_index(x.shape, range(x.ndim)), windows.is_inside, updates)
    places, is_inside, updates = (array[arrays[1] != FALSE] for array in arrays)
    is_moved = operation is None or (
        operation == "add" and not result[places].any() and len(np.unique(places)) == len(places)
    )
    if is_moved and (is_inside == TRUE).all():
        result[places] = updates
        return result.reshape(x.shape)
    result[places] = tables.loaded(g, result[places])
    for i, is_hit, update in zip(places.tolist(), is_inside.tolist(), tables.loaded(g, updates).tolist()):
        result[i] = _combined(c, g, operation, is_hit, int(result[i]), update)
    return result.reshape(x.shape)


def _write_by_selects(c: Call, x: Handles, updates: Handles, windows: _Windows, operation: str | None) -> Handles:
    """Every row checks, for each update, whether it is the one meant."""
    grid = _Grid(c.graph, x, windows)
    arrays = np.broadcast_arrays(grid.rows, windows.is_inside, updates, grid.row_offsets, grid.columns)
    *values, offsets, columns = (array.ravel() for array in arrays)

    def updated(g: Graph, row: Handles, number: int, values: Sequence[Handles]) -> Handles:
        result = tables.loaded(g, row).tolist()
        lists = (tables.loaded(g, array).tolist() for array in values)
        for start, is_inside, update, offset, k in zip(*lists, offsets.tolist(), columns.tolist()):
            is_meant = g.compare("eq", INDEX, start, g.add(INDEX, number, g.const(INDEX, -offset)))
            result[k] = _combined(c, g, operation, g.both(is_inside, is_meant), result[k], update)
        return handles(result, row.shape)

    if x.size <= LARGE or len(grid.matrix) < rolled.LONG_AXIS:
        rows = [updated(c.graph, row, c.graph.const(INDEX, k), values) for k, row in enumerate(grid.matrix)]
        return grid.restored(np.array(rows))
    body = Body(c.graph)
    row = updated(body, body.row(c.type, grid.matrix), body.step, list(map(body.imported, values)))
    _, (matrix,) = body.counted(len(grid.matrix), [], [Typed(c.type, row)])
    return grid.restored(matrix)


def _add_as_terms(c: Call, x: Value, updates: Handles, windows: _Windows) -> Value:
    g, t, axes = c.graph, c.type, range(len(x.shape))
    offsets = tables.constants(g, INDEX, windows.constant_index(x.shape, axes))
    places = each(functools.partial(g.add, INDEX), windows.traced_index(g, x.shape, axes), tables.loaded(g, offsets))
    terms = each(functools.partial(g.select, t), windows.is_inside, tables.loaded(g, updates), ZERO)
    places, terms = np.broadcast_arrays(places, terms)
    base = scattered.base_of(x)
    return scattered.with_terms(g, t, base, [x, Scattered(g, t, base, places[terms != ZERO], terms[terms != ZERO])])


def _write(c: Call, x: Value, updates: Handles, windows: _Windows, operation: str | None) -> Value:
    if not windows.starts:
        return _write_at_constants(c, scattered.dense(x), updates, windows, operation)
    rows = math.prod(x.shape[axis] for axis in windows.starts)
    if operation == "add" and c.type in FLOATS and rows > _SELECTED_ROWS:
        return _add_as_terms(c, x, updates, windows)
    return _write_by_selects(c, scattered.dense(x), updates, windows, operation)


def _mode(mode: Any) -> str:
    if mode.name not in ("CLIP", "FILL_OR_DROP", "PROMISE_IN_BOUNDS"):
        raise Unsupported(f"it indexes with mode {mode.name}")
    return mode.name


def _gather(
    c: Call, x: Handles, indices: Handles, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any
) -> Handles:
    if 0 in c.shape:
        return np.zeros(c.shape, np.int64)
    clamp = _mode(mode) != "FILL_OR_DROP"
    windows = _windows(c, indices, c.shape, dimension_numbers, slice_sizes, clamp)
    return _read(c, x, windows, ZERO if clamp else c.graph.const(c.type, fill_value))


def _scatter(operation: str | None) -> Callable[..., Value]:
    def rule(c: Call, *xs: Value, dimension_numbers: Any, mode: Any, update_jaxpr: Any, update_consts: Any) -> Value:
        if operation is None and update_jaxpr is not None:
            raise Unsupported("it has a `scatter` with an update function of its own")
        x, indices, updates = xs[0], *map(scattered.dense, xs[1:])
        if 0 in x.shape or not updates.size:
            return x
        windows = _windows(c, indices, updates.shape, dimension_numbers, None, _mode(mode) == "CLIP")
        return _write(c, x, updates, windows, operation)

    return rule


def _dynamic_slice(c: Call, x: Handles, *starts: Handles, slice_sizes: Sequence[int]) -> Handles:
    return np.zeros(c.shape, np.int64) if 0 in c.shape else _read(c, x, _one_window(c, slice_sizes, starts))


def _dynamic_update_slice(c: Call, x: Handles, new: Handles, *starts: Handles) -> Value:
    if not new.size:
        return x
    # Writing into zeros, as the gradient of a slice does, is adding to them.
    is_added = c.type in FLOATS and not x.any()
    return _write(c, x, new, _one_window(c, new.shape, starts), "add" if is_added else None)


SCATTERS: dict[str, Callable[..., Any]] = {
    "scatter": _scatter(None),
    **{f"scatter{mark}{name}": _scatter(name) for name in ("add", "sub", "mul", "min", "max") for mark in "-_"},
}
RULES: dict[str, Callable[..., Any]] = {
    "gather": _gather,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    **SCATTERS,
}
