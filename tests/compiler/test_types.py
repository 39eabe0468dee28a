"""Precisions never mix by accident, and a graph or a jaxpr that contradicts itself never compiles."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend import core

import jrbd
import jrbd.numpy
from jrbd._compiler.graph.check import IllTyped, check
from jrbd._compiler.graph.nodes import BOOL, F32, F64, I32, Function, Loop, Table
from jrbd._compiler.scalarize import scalarize

USES = {
    "jit": lambda f, x: jax.jit(f),
    "fuse": lambda f, x: jrbd.fuse(f),
    "capture": jrbd.capture,
    "NumPy's capture": jrbd.numpy.capture,
    "export": jrbd.export,
}
ALWAYS_WIDE = ("NumPy's capture", "export")


@pytest.mark.parametrize("second", USES)
@pytest.mark.parametrize("first", USES)
@pytest.mark.parametrize("modes", [(False, True), (True, False)])
def test_a_closed_over_array_serves_both_precisions(modes, first, second):
    goal, order, x, kept = np.linspace(0.1, 0.7, 3), np.array([2, 0, 1]), np.full(3, 0.3), []
    for is_x64, use in zip(modes, (first, second)):
        with jax.enable_x64(is_x64):
            kept.append(USES[use](lambda x: jnp.concatenate([goal - x, goal])[order] * goal, x))
            actual = kept[-1](x)
            later = goal - jnp.asarray(x)
        is_wide = is_x64 or use in ALWAYS_WIDE
        assert actual.dtype == (np.float64 if is_wide else np.float32)
        assert later.dtype == (np.float64 if is_x64 else np.float32)
        np.testing.assert_allclose(actual, (goal - x)[order] * goal, rtol=1e-15 if is_wide else 1e-6)


@pytest.mark.parametrize("is_constant", [False, True])
@pytest.mark.parametrize("f", [jnp.subtract, lambda a, b: jnp.concatenate([a, b]), jax.jit(jnp.dot)])
def test_an_ill_typed_jaxpr_is_refused(f, is_constant):
    jaxpr = jax.make_jaxpr(f)(np.ones(3), np.ones(3)).jaxpr
    a, b = jaxpr.invars
    (narrow,) = jax.make_jaxpr(jnp.sin)(np.ones(3, np.float32)).jaxpr.invars
    equations = [e.replace(invars=[narrow if v is a else v for v in e.invars]) for e in jaxpr.eqns]
    constvars, invars = ([narrow], [b]) if is_constant else ([], [narrow, b])
    info = jaxpr.debug_info._replace(arg_names=None)
    broken = core.Jaxpr(constvars, invars, jaxpr.outvars, equations, jaxpr.effects, info)
    with pytest.raises(IllTyped, match="float32"):
        scalarize(core.ClosedJaxpr(broken, [np.ones(3, np.float32)] * is_constant))


START = [("const", "", (), 0), ("input", F64, (), (0, 0)), ("input", Table(F64, 2), (), (0, None))]
BODY = Function([("const", "", (), 0), ("input", F32, (), (1, 0))], [[2]])
BROKEN = {
    "`mul` reads a value of type float64 as float32": [("mul", F32, (2, 2), None)],
    "`select` reads a value of type float64 as bool": [("select", F64, (2, 2, 2), None)],
    "`load` reads a value of type float64 as int32": [("load", F64, (4, 2), 0)],
    "outside its table": [("load", F64, (4, 0), 2)],
    "`sqrt` gives a value of type int32": [("sqrt", I32, (0,), None)],
    "comes before its arguments": [("abs", F64, (8,), None)],
    "an operand of type None": [("input", F64, (), (0, 2))],
    "an output reads a value of type bool": [("lt", BOOL, (2, 0), F64)],
    "an operand of type float64 is read as float32": [("loop", "", (2,), Loop(BODY, 5, False, [], [F64], []))],
}


@pytest.mark.parametrize("message", BROKEN)
def test_an_ill_typed_graph_is_refused(message):
    with pytest.raises(IllTyped, match=message):
        check(Function(START + BROKEN[message], [[6]]), [Table(F64, 2)], [Table(F64, 1)])
