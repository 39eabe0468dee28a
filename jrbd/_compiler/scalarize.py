"""Turns a jaxpr of small arrays into a scalar graph. An array is a NumPy array of handles."""

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.graph import BOOL, MAX_NODES, TYPES, Function, Graph, Unsupported, pruned
from jrbd._compiler.rules import RULES, arithmetic
from jrbd._compiler.rules.call import (
    Call,
    Handles,
    NeedsOperands,
    Template,
    all_constant,
    constants,
    handles,
    type_of,
    values_of,
)

# Hints about placement, speed and precision, which a kernel meets or has no use for.
_HINTS = {"sharding", "out_sharding", "weak_type", "accuracy", "precision", "indices_are_sorted", "unique_indices"}
_SEEN_ONCE = object()
_templates: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def scalarize(jaxpr: unstable.Jaxpr, graph: Graph | None = None) -> Function:
    """The scalar graph of a jaxpr. Raises `Unsupported` where there is none."""
    body, operands = unstable.opened(jaxpr)[0], []
    for variable in (*body.invars, *body.outvars):
        _check(variable.aval, "it takes or returns")
        if graph is None and variable.aval.dtype == np.uint32:
            raise Unsupported("it takes or returns a value of type uint32")
    graph = graph or Graph()
    for k, aval in enumerate(variable.aval for variable in body.invars):
        operands.append(handles([graph.node("input", type_of(aval), (), (k, i)) for i in range(aval.size)], aval.shape))
    return pruned(graph.nodes, [y.ravel().tolist() for y in _interpret(graph, jaxpr, operands)])


def _check(aval: Any, what: str) -> None:
    if not hasattr(aval, "dtype") or type_of(aval) not in TYPES:
        raise Unsupported(f"{what} a value of type {getattr(aval, 'dtype', aval)}")
    if aval.size > MAX_NODES // 4:
        raise Unsupported(f"{what} an array of shape {aval.shape}, which is too large")


def _run(graph: Graph, jaxpr: unstable.Jaxpr, operands: Sequence[Handles]) -> list[Handles]:
    """A nested jaxpr. One that recurs is translated once: inlining its graph is several times quicker."""
    template = _templates.get(jaxpr, False)
    if template is False:
        _templates[jaxpr] = _SEEN_ONCE
    elif template is _SEEN_ONCE:
        try:
            template = _templates[jaxpr] = scalarize(jaxpr, Template())
        except (NeedsOperands, Unsupported):
            _templates[jaxpr] = None
    if not isinstance(template, Function):
        return _interpret(graph, jaxpr, operands)
    results = graph.inline(template, [x.ravel().tolist() for x in operands])
    avals = [variable.aval for variable in unstable.opened(jaxpr)[0].outvars]
    arrays = [handles(result, aval.shape) for result, aval in zip(results, avals)]
    return [x if type_of(aval) == BOOL else x * (x != 1) for x, aval in zip(arrays, avals)]  # -0 is 0.


def _constant(graph: Graph, aval: Any, value: Any) -> Handles:
    dtype = getattr(aval, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or aval.size > MAX_NODES // 4:
        _check(aval, "it holds")
    return constants(graph, type_of(aval), np.asarray(value, dtype))


def _interpret(graph: Graph, closed: unstable.Jaxpr, operands: Sequence[Handles]) -> list[Handles]:
    jaxpr, consts = unstable.opened(closed)
    values = {v: _constant(graph, v.aval, x) for v, x in zip(jaxpr.constvars, consts)}
    values.update(zip(jaxpr.invars, operands, strict=True))

    def read(v: Any) -> Handles:
        return _constant(graph, v.aval, v.val) if isinstance(v, unstable.Literal) else values[v]

    needed, live = {id(v) for v in jaxpr.outvars}, []
    for equation in reversed(jaxpr.eqns):
        if any(id(v) in needed for v in equation.outvars):
            needed.update(map(id, equation.invars))
            live.append(equation)
    for equation in reversed(live):
        xs = [read(v) for v in equation.invars]
        call = Call(graph, [v.aval for v in equation.invars], [v.aval for v in equation.outvars], _run)
        try:
            ys = _apply(call, equation, xs)
        except Unsupported:
            if not all_constant(graph, *xs) or not all(isinstance(a.dtype, np.dtype) for a in call.outs):
                raise
            ys = _evaluate(call, equation, xs)
        for variable, y in zip(equation.outvars, ys if isinstance(ys, list) else [ys], strict=True):
            values[variable] = y = np.asarray(y)
            assert y.shape == variable.aval.shape, f"{equation.primitive}: {y.shape} for {variable.aval}"
    return [read(v) for v in jaxpr.outvars]


@functools.cache
def _known_parameters(rule: Callable[..., Any]) -> set[str] | None:
    """None for a rule that checks its parameters itself."""
    parameters = inspect.signature(rule).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else set(parameters)


def _apply(call: Call, equation: Any, xs: list[Handles]) -> Any:
    name = equation.primitive.name
    if name not in RULES:
        raise Unsupported(f"the primitive `{name}` has no scalar rule")
    for aval in (*call.ins, *call.outs):
        _check(aval, f"`{name}` has")
    params, known = {k: v for k, v in equation.params.items() if k not in _HINTS}, _known_parameters(RULES[name])
    if known is not None and not known.issuperset(params):
        raise Unsupported(f"`{name}` has a parameter that is not known, `{min(set(params) - known)}`")
    if name in arithmetic.RULES or name.startswith("scatter"):
        return arithmetic.wrapped(call, RULES[name](call, *xs, **params))
    return RULES[name](call, *xs, **params)


def _evaluate(call: Call, equation: Any, xs: list[Handles]) -> list[Handles]:
    """An equation of constants, computed by JAX."""
    values = [values_of(call.graph, type_of(aval), x).astype(aval.dtype) for aval, x in zip(call.ins, xs)]
    with jax.ensure_compile_time_eval():
        ys = unstable.evaluate(equation, values)
    return [_constant(call.graph, aval, y) for aval, y in zip(call.outs, ys)]
