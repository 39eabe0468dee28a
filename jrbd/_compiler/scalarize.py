"""Turns a jaxpr into a scalar graph. An array is a NumPy array of handles."""

import functools
import inspect
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.devices import check_not_forked
from jrbd._compiler.graph.builder import Graph, numeric
from jrbd._compiler.graph.check import IllTyped, check
from jrbd._compiler.graph.nodes import BOOL, FLOATS, TYPES, Function, Table, Unsupported
from jrbd._compiler.graph.prune import pruned
from jrbd._compiler.rules import RULES, arithmetic, control, indexing, rolled, scattered, tables
from jrbd._compiler.rules.body import as_output
from jrbd._compiler.rules.call import LARGE, Call, Handles, NeedsOperands, Template, handles, type_of
from jrbd._compiler.rules.scattered import Scattered, Value

MAX_ELEMENTS = 2**24
"""Of one array. Each takes eight bytes while the graph is built."""

# Hints about placement, speed and precision, which a kernel meets or has no use for.
_HINTS = {"sharding", "out_sharding", "weak_type", "accuracy", "precision", "indices_are_sorted", "unique_indices"}
_TAKES_SCATTERED = {*control.CALLS, *indexing.SCATTERS}
# Where these keep an array's size, they keep its elements in their order.
_RESHAPES = {"reshape", "squeeze", "broadcast_in_dim", "reduce_sum", "copy"}
_OF_ONE_PRECISION = {*arithmetic.ELEMENTWISE, *indexing.RULES, "concatenate", "stack", "pad"} - {"convert_element_type"}
_templates: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def scalarize(jaxpr: unstable.Jaxpr) -> Function:
    """The scalar graph of a jaxpr, checked. Raises `Unsupported` where there is none."""
    ins, outs = _avals(jaxpr)
    if any(getattr(aval, "dtype", None) == np.uint32 for aval in (*ins, *outs)):
        raise Unsupported("it takes or returns a value of type uint32")
    function = _function(Graph(), jaxpr)
    check(function, *([Table(type_of(aval), aval.size) for aval in avals] for avals in (ins, outs)))
    return function


def _avals(jaxpr: unstable.Jaxpr) -> tuple[list[Any], list[Any]]:
    """Of the operands, and of the results."""
    body = unstable.opened(jaxpr)[0]
    return [variable.aval for variable in body.invars], [variable.aval for variable in body.outvars]


def _function(graph: Graph, jaxpr: unstable.Jaxpr) -> Function:
    ins, outs = _avals(jaxpr)
    for aval in (*ins, *outs):
        _check(aval, "it takes or returns")
    results = _interpret(graph, jaxpr, [_operand(graph, k, aval) for k, aval in enumerate(ins)])
    return pruned(graph.nodes, [as_output(graph, type_of(aval), scattered.dense(y)) for aval, y in zip(outs, results)])


def _operand(graph: Graph, k: int, aval: Any) -> Handles:
    if aval.size > tables.SMALL:
        return tables.entries(graph.node("input", Table(type_of(aval), aval.size), (), (k, None)), aval.shape)
    return handles([graph.node("input", type_of(aval), (), (k, i)) for i in range(aval.size)], aval.shape)


def _check(aval: Any, what: str) -> None:
    if not hasattr(aval, "dtype") or type_of(aval) not in TYPES:
        raise Unsupported(f"{what} a value of type {getattr(aval, 'dtype', aval)}")
    if aval.size > MAX_ELEMENTS:
        raise Unsupported(f"{what} an array of shape {aval.shape}, which is too large")


def _template(jaxpr: unstable.Jaxpr) -> Function | None:
    """The graph of a jaxpr, if it is straight-line code whatever its operands.

    It serves from the first meeting on. Otherwise the order of the nodes, and so the last bits of the results, would
    depend on what had been compiled before.
    """
    if jaxpr not in _templates:
        try:
            function = _function(Template(), jaxpr)
            has_tables = any(isinstance(t, Table) or kind == "loop" for kind, t, _, _ in function.nodes)
            _templates[jaxpr] = None if has_tables else function
        except (NeedsOperands, Unsupported):
            _templates[jaxpr] = None
    return _templates[jaxpr]


def _run(graph: Graph, jaxpr: unstable.Jaxpr, operands: Sequence[Value]) -> list[Value]:
    """A nested jaxpr. It is translated once: inlining its graph is several times quicker."""
    arrays = [x for x in operands if not isinstance(x, Scattered) and x.size <= LARGE]
    template = _template(jaxpr) if len(arrays) == len(operands) else None
    if template is None:
        return _interpret(graph, jaxpr, operands)
    results = graph.inline(template, [tables.loaded(graph, x).ravel().tolist() for x in arrays])
    return [
        handles(result if type_of(aval) == BOOL else list(map(numeric, result)), aval.shape)
        for result, aval in zip(results, _avals(jaxpr)[1])
    ]


def _constant(graph: Graph, aval: Any, value: Any) -> Handles:
    dtype = getattr(aval, "dtype", None)
    if not isinstance(dtype, np.dtype) or dtype.kind not in "biuf" or aval.size > MAX_ELEMENTS:
        _check(aval, "it holds")
    return tables.constants(graph, type_of(aval), np.asarray(value, dtype))


def _live_equations(jaxpr: Any) -> list[Any]:
    needed, live = {id(v) for v in jaxpr.outvars}, []
    for equation in reversed(jaxpr.eqns):
        if any(id(v) in needed for v in equation.outvars):
            needed.update(map(id, equation.invars))
            live.append(equation)
    return live[::-1]


def _interpret(graph: Graph, closed: unstable.Jaxpr, operands: Sequence[Value]) -> list[Value]:
    jaxpr, consts = unstable.opened(closed)
    values: dict[Any, Value] = {v: _constant(graph, v.aval, x) for v, x in zip(jaxpr.constvars, consts)}
    values.update(zip(jaxpr.invars, operands, strict=True))

    def read(v: Any) -> Value:
        return _constant(graph, v.aval, v.val) if isinstance(v, unstable.Literal) else values[v]

    for equation in _live_equations(jaxpr):
        call = Call(graph, [v.aval for v in equation.invars], [v.aval for v in equation.outvars], _run)
        ys = _results(call, equation, [read(v) for v in equation.invars])
        for variable, y in zip(equation.outvars, ys if isinstance(ys, list) else [ys], strict=True):
            values[variable] = y = y if isinstance(y, Scattered) else np.asarray(y)
            if y.shape != variable.aval.shape:
                raise IllTyped(f"`{equation.primitive}` gives shape {y.shape} for {variable.aval}")
    return [read(v) for v in jaxpr.outvars]


def _results(call: Call, equation: Any, xs: list[Value]) -> Any:
    if any(isinstance(x, Scattered) for x in xs):
        if (result := _still_scattered(call, equation, xs)) is not None:
            return result
        if equation.primitive.name in _TAKES_SCATTERED:
            return _apply(call, equation, xs)
    arrays = list(map(scattered.dense, xs))
    try:
        return _apply(call, equation, arrays)
    except Unsupported:
        if not tables.all_constant(call.graph, *arrays) or not all(isinstance(a.dtype, np.dtype) for a in call.outs):
            raise
        return _evaluate(call, equation, arrays)


def _still_scattered(call: Call, equation: Any, xs: list[Value]) -> Value | None:
    """The result of an equation that can leave its operands' listed terms as they are."""
    name = equation.primitive.name
    if name in ("add", "add_any") and xs[0].shape == xs[1].shape:
        return scattered.added(call.graph, call.type, *xs)
    if name not in _RESHAPES or math.prod(xs[0].shape) != math.prod(call.shape):
        return None
    axes = equation.params.get("dimensions" if name == "reshape" else "broadcast_dimensions") or ()
    return scattered.reshaped(xs[0], call.shape) if list(axes) == sorted(axes) else None


@functools.cache
def _known_parameters(rule: Callable[..., Any]) -> set[str] | None:
    """None for a rule that checks its parameters itself."""
    parameters = inspect.signature(rule).parameters
    return None if any(p.kind is p.VAR_KEYWORD for p in parameters.values()) else set(parameters)


def _check_precision(name: str, call: Call, params: dict[str, Any]) -> None:
    """A constant has no type in the graph, so one that JAX has rounded to the wrong precision is caught here."""
    floats = {type_of(aval) for aval in (*call.ins, *call.outs)}.intersection(FLOATS)
    if len(floats) > 1 and name in _OF_ONE_PRECISION and params.get("out_dtype") is None:
        raise IllTyped(f"`{name}` is given both float32 and float64")


def _apply(call: Call, equation: Any, xs: Sequence[Any]) -> Any:
    name = equation.primitive.name
    if name not in RULES:
        raise Unsupported(f"the primitive `{name}` has no scalar rule")
    for aval in (*call.ins, *call.outs):
        _check(aval, f"`{name}` has")
    _check_precision(name, call, equation.params)
    params, known = {k: v for k, v in equation.params.items() if k not in _HINTS}, _known_parameters(RULES[name])
    if known is not None and not known.issuperset(params):
        raise Unsupported(f"`{name}` has a parameter that is not known, `{min(set(params) - known)}`")
    if name not in arithmetic.RULES:
        return RULES[name](call, *xs, **params)
    if rolled.is_long(*xs) and call.outs[0].dtype != np.uint32:
        if tables.all_constant(call.graph, *xs):
            return _evaluate(call, equation, xs)
        return rolled.RULES[name](call, *xs, **params)
    return arithmetic.wrapped(call, RULES[name](call, *(tables.loaded(call.graph, x) for x in xs), **params))


def _evaluate(call: Call, equation: Any, xs: Sequence[Handles]) -> list[Handles]:
    """An equation of constants, computed by JAX."""
    values = [tables.values_of(call.graph, type_of(aval), x).astype(aval.dtype) for aval, x in zip(call.ins, xs)]
    with jax.ensure_compile_time_eval():
        check_not_forked(equation.primitive.name)
        ys = unstable.evaluate(equation, values)
    return [_constant(call.graph, aval, y) for aval, y in zip(call.outs, ys)]
