"""Rules for calls, branches and loops. Every lane computes every branch, and keeps the one it takes."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.graph import BOOL, FALSE, TRUE, ZERO, Graph, Loop, Unsupported, pruned
from jrbd._compiler.rules.arithmetic import choose
from jrbd._compiler.rules.call import Call, Handles, each, flat, handles, type_of

# A scan that unrolls to fewer nodes than this is unrolled, which keeps the zeros and constants in its carries.
_UNROLLED_NODES = 2000


def _call(c: Call, *xs: Handles, jaxpr: Any = None, call_jaxpr: Any = None, **rules_and_names: Any) -> list[Handles]:
    return c.run(c.graph, call_jaxpr if jaxpr is None else jaxpr, xs)


def _linear_solve(c: Call, *xs: Handles, const_lengths: Any, jaxprs: Any) -> list[Handles]:
    start = const_lengths.matvec + const_lengths.vecmat
    return c.run(c.graph, jaxprs.solve, xs[start : start + const_lengths.solve] + xs[sum(const_lengths) :])


def _fused(c: Call, *xs: Handles, program: Any, rank: int, summed: Sequence[bool]) -> list[Handles]:
    batch = np.broadcast_shapes(*(x.shape[:rank] for x in xs), (1,) * rank)
    operands = [np.broadcast_to(x, batch + x.shape[rank:]) for x in xs]
    results = [np.zeros(aval.shape, np.int64) for aval in c.outs]
    for index in np.ndindex(batch):
        ys = c.run(c.graph, program.jaxpr, [x[(*index, ...)] for x in operands])
        for result, y, aval, is_summed in zip(results, ys, c.outs, summed):
            if is_summed:
                result[...] = each(functools.partial(c.graph.add, type_of(aval)), result, y)
            else:
                result[index] = y
    return results


def _cond(c: Call, which: Handles, *xs: Handles, branches: Sequence[Any], branches_platforms: Any = None) -> Any:
    g, t = c.graph, c.in_type()
    if branches_platforms is not None:  # A graph serves every platform, so it takes the default branch.
        if None not in branches_platforms:
            raise Unsupported("it has a `platform_dependent` without a default")
        return c.run(g, branches[branches_platforms.index(None)], xs)
    outer, cases = g.guard, []
    for i, branch in enumerate(branches):
        is_taken = choose(g, BOOL, t, which, [np.array(int(k == i)) for k in range(len(branches))]).item()
        if is_taken == TRUE:
            return c.run(g, branch, xs)
        g.guard = g.both(outer, is_taken)
        cases.append([np.zeros(a.shape, np.int64) for a in c.outs] if is_taken == FALSE else c.run(g, branch, xs))
        g.guard = outer
    return [choose(g, type_of(aval), t, which, options) for aval, options in zip(c.outs, zip(*cases))]


def _types(avals: Sequence[Any]) -> list[str]:
    return [type_of(aval) for aval in avals for _ in range(aval.size)]


def _split(values: Sequence[int], shapes: Sequence[tuple[int, ...]]) -> list[Handles]:
    ends = np.cumsum([0, *map(math.prod, shapes)])
    return [handles(values[start:end], shape) for start, end, shape in zip(ends, ends[1:], shapes)]


class _Body:
    """The graph of a loop's body, in which the constants among the invariants are still constants."""

    def __init__(self, outer: Graph) -> None:
        self.outer, self.graph = outer, Graph()
        self._invariants: dict[tuple[int, str], int] = {}

    def invariant(self, t: str, handle: int) -> int:
        if self.outer.is_const(handle):
            return self.graph.const(t, self.outer.value(t, handle))
        index = self._invariants.setdefault((handle & ~1, t), len(self._invariants))
        return self.graph.node("input", t, (), (0, index)) ^ (handle & 1)

    def invariants(self, xs: Sequence[Handles], avals: Sequence[Any]) -> list[Handles]:
        return [each(functools.partial(self.invariant, type_of(aval)), x) for x, aval in zip(xs, avals)]

    def inputs(self, operand: int, types: Sequence[str], shapes: Sequence[tuple[int, ...]]) -> list[Handles]:
        return _split([self.graph.node("input", t, (), (operand, i)) for i, t in enumerate(types)], shapes)

    def close(self, outputs: list[list[int]], length: int | None, args: list[int], *types: list[str]) -> list[int]:
        """Adds the loop to the outer graph. `types` are those of the carries, and of a step's inputs and outputs."""
        body = pruned(self.graph.nodes, outputs)
        read = {param for kind, _, _, param in body.nodes if kind == "input"}
        invariants = [handle if (0, i) in read else ZERO for (handle, _), i in self._invariants.items()]
        loop = Loop(body, length, [t for _, t in self._invariants], *types)
        node = self.outer.node("loop", "", (*invariants, *args), loop)
        return self.outer.picks(node, loop.carries + loop.outputs * (length or 0))


def _while(c: Call, *xs: Handles, cond_nconsts: int, cond_jaxpr: Any, body_nconsts: int, body_jaxpr: Any) -> Any:
    c.needs_operands()
    g, n, body = c.graph, cond_nconsts + body_nconsts, _Body(c.graph)
    (first,) = c.run(g, cond_jaxpr, xs[:cond_nconsts] + xs[n:])
    types, shapes = [BOOL] * (1 + first.size) + _types(c.outs), [(), first.shape, *(a.shape for a in c.outs)]
    consts = body.invariants(xs[:n], c.ins)
    # A vmapped loop has one condition for each leading index of its carries.
    running, active, *carries = body.inputs(1, types, shapes)
    inner = body.graph
    inner.guard = running.item()
    stepped = c.run(inner, body_jaxpr, consts[cond_nconsts:] + carries)
    for i, (aval, new) in enumerate(zip(c.outs, stepped)):
        mask = active.reshape(active.shape + (1,) * (new.ndim - active.ndim))
        carries[i] = each(functools.partial(inner.select, type_of(aval)), mask, new, carries[i])

    def flags(graph: Graph, condition: Handles, allowed: Any) -> list[int]:
        active = flat([each(graph.both, condition, allowed)])
        return [functools.reduce(graph.either, active, FALSE), *active]

    going = flags(inner, c.run(inner, cond_jaxpr, consts[:cond_nconsts] + carries)[0], active)
    results = body.close([going + flat(carries), []], None, flags(g, first, g.guard) + flat(xs[n:]), types, [], [])
    return _split(results, shapes)[2:]


def _scan(c: Call, *xs: Handles, jaxpr: Any, length: int, reverse: bool, unroll: Any, **layout: Any) -> Any:
    c.needs_operands()
    n_consts, n_carries = unstable.scan_counts(layout, len(xs))
    layout.pop("linear", None), layout.pop("_split_transpose", None)  # pyright: ignore[reportUnusedExpression]
    if layout:
        raise Unsupported(f"`scan` has a parameter that is not known, `{next(iter(layout))}`")
    n, steps, body = n_consts + n_carries, range(length)[:: -1 if reverse else 1], _Body(c.graph)
    ins, outs = jaxpr.in_avals, jaxpr.out_avals
    parts = ins[n_consts:n], ins[n:], outs[n_carries:]
    types, shapes = [_types(part) for part in parts], [[aval.shape for aval in part] for part in parts]
    body.graph.guard = body.invariant(BOOL, c.graph.guard)
    operands = body.invariants(xs[:n_consts], ins) + body.inputs(1, types[0], shapes[0])
    results = c.run(body.graph, jaxpr, operands + body.inputs(2, types[1], shapes[1]))
    carries, inputs, ys = list(xs[n_consts:n]), [[x[i, ...] for x in xs[n:]] for i in steps], []
    if length < 2 or unroll in (0, length) or length * len(body.graph.nodes) < _UNROLLED_NODES:
        for step in inputs:
            results = c.run(c.graph, jaxpr, [*xs[:n_consts], *carries, *step])
            carries = results[:n_carries]
            ys.append(results[n_carries:])
    else:
        args = flat(carries) + [handle for step in inputs for handle in flat(step)]
        picks = body.close([flat(results[:n_carries]), flat(results[n_carries:])], length, args, *types)
        results, width = _split(picks, shapes[0] + shapes[2] * length), len(shapes[2])
        carries, ys = results[:n_carries], [results[n_carries + i * width :][:width] for i in range(length)]
    ys = ys[::-1] if reverse else ys
    return carries + [handles([y[k] for y in ys], aval.shape) for k, aval in enumerate(c.outs[n_carries:])]


CALLS = ("jit", "closed_call", "core_call", "eval_jaxpr", "remat2", "custom_jvp_call", "custom_vjp_call")

RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(CALLS, _call),
    "custom_linear_solve": _linear_solve,
    "fused": _fused,
    "cond": _cond,
    "while": _while,
    "scan": _scan,
}
