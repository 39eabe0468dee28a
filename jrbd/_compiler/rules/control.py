"""Rules for calls, branches and loops. Each lane keeps the side of a branch that it takes."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.graph.check import IllTyped
from jrbd._compiler.graph.nodes import BOOL, FALSE, INDEX, TRUE, ZERO, Unsupported
from jrbd._compiler.rules import arithmetic, rolled, scattered, tables
from jrbd._compiler.rules.body import Body
from jrbd._compiler.rules.call import LARGE, Call, Handles, Typed, each, flat, handles, type_of
from jrbd._compiler.rules.scattered import Scattered, Value

# A scan that unrolls to fewer nodes than this is unrolled, which keeps the zeros and constants in its carries.
_UNROLLED_NODES = 2000
# A side of a branch with this many nodes costs more than asking whether any lane takes it.
_COSTLY_NODES = 100


def _call(c: Call, *xs: Value, jaxpr: Any = None, call_jaxpr: Any = None, **rules_and_names: Any) -> list[Value]:
    called = call_jaxpr if jaxpr is None else jaxpr
    for given, variable in zip(c.ins, unstable.opened(called)[0].invars, strict=True):
        if given.dtype != variable.aval.dtype:
            raise IllTyped(f"a function of {variable.aval.dtype} is called with {given.dtype}")
    return c.run(c.graph, called, xs)


def _linear_solve(c: Call, *xs: Handles, const_lengths: Any, jaxprs: Any) -> list[Value]:
    start = const_lengths.matvec + const_lengths.vecmat
    return c.run(c.graph, jaxprs.solve, xs[start : start + const_lengths.solve] + xs[sum(const_lengths) :])


def _stacked(rows: Sequence[Value], shape: tuple[int, ...]) -> Handles:
    return handles(list(map(scattered.dense, rows)), shape)


def _fused(c: Call, *xs: Handles, program: Any, rank: int, summed: Sequence[bool]) -> list[Value]:
    if not rank:
        return c.run(c.graph, program.jaxpr, xs)
    batch = np.broadcast_shapes(*(x.shape[:rank] for x in xs), (1,) * rank)
    operands = [np.broadcast_to(x, batch + x.shape[rank:]) for x in xs]
    problems = [c.run(c.graph, program.jaxpr, [x[(*index, ...)] for x in operands]) for index in np.ndindex(batch)]
    results = []
    for k, (aval, is_summed) in enumerate(zip(c.outs, summed)):
        rows = [ys[k] for ys in problems]
        if is_summed:
            add = functools.partial(scattered.added, c.graph, type_of(aval))
            zeros = np.zeros(aval.shape[rank:], np.int64)
            results.append(scattered.reshaped(functools.reduce(add, rows, zeros), aval.shape))
        else:
            results.append(_stacked(rows, aval.shape))
    return results


class _Side(NamedTuple):
    """One side of a branch, built as a body of its own."""

    is_taken: int
    body: Body
    results: list[Value]


def _skipped(c: Call, side: _Side, fallbacks: Sequence[Handles | None]) -> list[Value]:
    """A side's results, which are not computed while the graph's guard is false in every lane."""
    c.needs_operands()
    types, arrays, defaults = list(map(type_of, c.outs)), [], []
    for t, y, fallback in zip(types, side.results, fallbacks):
        own = scattered.parts_of(t, y)
        arrays += own
        defaults += [fallback] + [None] * (len(own) - 1)
    parts = iter(side.body.once(arrays, defaults))
    return [
        Scattered(c.graph, t, next(parts), next(parts), next(parts)) if isinstance(y, Scattered) else next(parts)
        for t, y in zip(types, side.results)
    ]


def _only_if(g: Graph, is_taken: int, x: Value) -> Value:
    """A value whose listed terms are zero in the lanes that do not take its side."""
    if not isinstance(x, Scattered):
        return x
    terms = rolled.chosen(g, x.type, Typed(BOOL, np.array(is_taken)), [np.full_like(x.terms, ZERO), x.terms])
    return Scattered(g, x.type, x.base, x.places, terms)


def _merged(g: Graph, t: str, is_taken: int, new: Value, old: Value | None, is_chosen: bool = False) -> Value:
    """`new` in the lanes that take its side, and `old` in the others. `is_chosen` if its base holds both already."""
    new = _only_if(g, is_taken, new)
    if old is None:
        return new
    base = scattered.base_of(new)
    if not is_chosen:
        base = rolled.chosen(g, t, Typed(BOOL, np.array(is_taken)), [scattered.base_of(old), base])
    return scattered.with_terms(g, t, base, [old, new])


@contextlib.contextmanager
def _guarded(g: Graph, guard: int) -> Iterator[None]:
    outer, g.guard = g.guard, guard
    yield
    g.guard = outer


def _cond(c: Call, which: Handles, *xs: Handles, branches: Sequence[Any], branches_platforms: Any = None) -> Any:
    g, index = c.graph, Typed(c.in_type(), tables.loaded(c.graph, which))
    if branches_platforms is not None:  # A graph serves every platform, so it takes the default branch.
        if None not in branches_platforms:
            raise Unsupported("it has a `platform_dependent` without a default")
        return c.run(g, branches[branches_platforms.index(None)], xs)
    outer_guard, cheap, costly = g.guard, [], []
    for i, branch in enumerate(branches):
        is_this = [np.array(TRUE if k == i else FALSE) for k in range(len(branches))]
        is_taken = arithmetic.choose(g, BOOL, *index, is_this).item()
        if is_taken == TRUE:
            return c.run(g, branch, xs)
        if is_taken == FALSE:
            continue
        with _guarded(g, g.both(outer_guard, is_taken)):
            body = Body(g, hoists=False)
            results = c.run(body, branch, list(map(body.imported, xs)))
            if body.operations() < _COSTLY_NODES:
                cheap.append((is_taken, c.run(g, branch, xs)))
            else:
                costly.append(_Side(is_taken, body, results))

    # Each side replaces what those before it gave. A costly one does so itself, so that skipping it skips that too.
    merged: list[Any] = [None] * len(c.outs)
    for is_taken, ys in cheap:
        merged = [_merged(g, type_of(aval), is_taken, y, old) for aval, y, old in zip(c.outs, ys, merged)]
    for side in costly:
        fallbacks = [
            None if x is None or aval.size > LARGE else scattered.base_of(x) for aval, x in zip(c.outs, merged)
        ]
        with _guarded(g, g.both(outer_guard, side.is_taken)):
            ys = _skipped(c, side, fallbacks)
        merged = [
            _merged(g, type_of(aval), side.is_taken, y, old, is_chosen=fallback is not None)
            for aval, y, old, fallback in zip(c.outs, ys, merged, fallbacks)
        ]
    return merged


def _while(c: Call, *xs: Handles, cond_nconsts: int, cond_jaxpr: Any, body_nconsts: int, body_jaxpr: Any) -> Any:
    c.needs_operands()
    n_consts, types, body = cond_nconsts + body_nconsts, list(map(type_of, c.outs)), Body(c.graph)

    def flags(graph: Graph, consts: Sequence[Handles], carries: Sequence[Handles], allowed: Any) -> list[Handles]:
        """Whether the loop goes on at all, and for which leading indices: a vmapped loop has a condition for each."""
        (condition,) = c.run(graph, cond_jaxpr, [*consts[:cond_nconsts], *carries])
        active = each(graph.both, tables.loaded(graph, condition), allowed)
        return [np.array(functools.reduce(graph.either, flat([active]), FALSE)), active]

    running, active = (body.carry(BOOL, x) for x in flags(c.graph, xs, xs[n_consts:], c.graph.guard))
    body.guard, active = running.item(), tables.loaded(body, active)
    consts = list(map(body.imported, xs[:n_consts]))
    old = list(map(body.carry, types, xs[n_consts:]))
    # Inside, a counter runs on in the lanes that have finished. It stays the same in all, and so do its look-ups.
    counters = {k: body.carry(INDEX, x) for k, x in enumerate(xs[n_consts:]) if types[k] == INDEX and not x.ndim}
    stepped = c.run(body, body_jaxpr, consts[cond_nconsts:] + [counters.get(k, x) for k, x in enumerate(old)])
    new = []
    for t, before, after in zip(types, old, stepped):  # A lane that has finished keeps its carries.
        mask = active.reshape(active.shape + (1,) * (before.ndim - active.ndim))
        new.append(rolled.chosen(body, t, Typed(BOOL, mask), [before, scattered.dense(after)]))
    counted = [scattered.dense(stepped[k]) for k in counters]
    (_, _, *results), _ = body.close(None, flags(body, consts, new, active) + new + counted)
    return results[: len(new)]


class _Scan:
    """One scan, to be written out step by step or as a loop."""

    def __init__(self, c: Call, xs: Sequence[Handles], jaxpr: Any, counts: tuple[int, int], length: int) -> None:
        n_consts, n_carries = counts
        self.c, self.jaxpr, self.length = c, jaxpr, length
        operands = [Typed(type_of(aval), x) for aval, x in zip(c.ins, xs)]
        self.consts, self.carries = xs[:n_consts], operands[n_consts : n_consts + n_carries]
        self.inputs, self.stacks = operands[n_consts + n_carries :], c.outs[n_carries:]

    def unrolled(self, reverse: bool) -> list[Value]:
        carries: list[Value] = [carry.handles for carry in self.carries]
        rows = {}
        for i in range(self.length)[:: -1 if reverse else 1]:
            inputs = [x.handles[i, ...] for x in self.inputs]
            results = self.c.run(self.c.graph, self.jaxpr, [*self.consts, *carries, *inputs])
            carries, rows[i] = results[: len(carries)], results[len(carries) :]
        return carries + [_stacked([rows[i][k] for i in sorted(rows)], y.shape) for k, y in enumerate(self.stacks)]

    def rolled(self, reverse: bool) -> list[Value] | None:
        """None if it is short enough to unroll."""
        body = Body(self.c.graph)
        old = [body.carry(*carry) for carry in self.carries]
        operands = [*map(body.imported, self.consts), *old, *(body.row(*x) for x in self.inputs)]
        results = self.c.run(body, self.jaxpr, operands)
        # Each step costs something to write out, even one that only moves elements.
        if self.length * (body.operations() + 4) < _UNROLLED_NODES:
            return None
        new = results[: len(old)]
        rows = [Typed(type_of(y), scattered.dense(row)) for y, row in zip(self.stacks, results[len(old) :])]

        # The terms that each step adds to a carry leave the loop as rows, and are added after it.
        sums = _sums_of_terms(body, old, new, rows)
        for total in sums.values():
            rows += [Typed(INDEX, total.places), Typed(total.type, total.terms)]
        following = [old[k] if k in sums else scattered.dense(x) for k, x in enumerate(new)]
        carries, stacks = body.counted(self.length, following, rows, reverse)
        lasts: list[Value] = list(carries)
        listed = iter(stacks[len(self.stacks) :])
        for k, total in sums.items():
            lasts[k] = Scattered(self.c.graph, total.type, carries[k], next(listed), next(listed))
        return lasts + stacks[: len(self.stacks)]


def _sums_of_terms(body: Body, old: Sequence[Handles], new: Sequence[Value], rows: list[Typed]) -> dict[int, Scattered]:
    """The carries that a step only adds listed terms to, and that nothing in the loop reads."""
    sums = {k: x for k, x in enumerate(new) if isinstance(x, Scattered) and np.array_equal(x.base, old[k])}
    if not sums:
        return {}
    others = [scattered.dense(x) for k, x in enumerate(new) if k not in sums] + [row.handles for row in rows]
    is_read = body.carries_read_by(others + [part for x in sums.values() for part in (x.places, x.terms)])
    return {k: x for k, x in sums.items() if not is_read[k]}


def _scan(c: Call, *xs: Handles, jaxpr: Any, length: int, reverse: bool, unroll: Any, **layout: Any) -> list[Value]:
    c.needs_operands()
    scan = _Scan(c, xs, jaxpr, unstable.scan_counts(layout, len(xs)), length)
    if unknown := layout.keys() - {"linear", "_split_transpose"}:
        raise Unsupported(f"`scan` has a parameter that is not known, `{min(unknown)}`")
    results = None if length < 2 or unroll in (0, length) else scan.rolled(reverse)
    return scan.unrolled(reverse) if results is None else results


CALLS = ("jit", "closed_call", "core_call", "eval_jaxpr", "remat2", "custom_jvp_call", "custom_vjp_call")

RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(CALLS, _call),
    "custom_linear_solve": _linear_solve,
    "fused": _fused,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}
