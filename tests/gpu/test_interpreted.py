"""Pallas's interpreter against the CPU kernels. It runs a kernel's jaxpr, so it checks all but Mosaic's own work."""

import functools
import importlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close
from gpu_cases import BATCHES, DYNAMICS, NODES, W, X, assert_same, each, numbers, robot_named, smooth, states

import jrbd
from jrbd._compiler import unstable
from jrbd._compiler.gpu import mosaic, stages
from jrbd._compiler.gpu.lowering import run_on_gpu

pytestmark = pytest.mark.skipif(mosaic.obstacle() is not None, reason=str(mosaic.obstacle()))


@pytest.fixture(autouse=True)
def launches(monkeypatch):
    """Has kernels interpreted, and lists them as they are traced."""
    pallas, launches = importlib.import_module("jax.experimental.pallas.mosaic_gpu"), []
    params = importlib.import_module("jax._src.pallas.mosaic_gpu.interpret.params")
    kernel = pallas.kernel

    def interpreted_kernel(body, **options):
        launches.append(body)
        return kernel(body, interpret=params.InterpretGPUParams(), **options)

    monkeypatch.setattr(pallas, "kernel", interpreted_kernel)
    monkeypatch.setattr(mosaic, "gathered", _gathered)
    return launches


def _gathered(ref, rows):
    """The interpreter cannot run Mosaic's own code."""
    table = ref[...]
    return table[rows] if table.ndim == 1 else jnp.take_along_axis(table, rows[None], 0)[0]


def _evaluate(closed, *operands):
    jaxpr, consts = unstable.opened(closed)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *operands], strict=True))

    def read(v):
        return jnp.asarray(v.val, v.aval.dtype) if isinstance(v, unstable.Literal) else values[v]

    for equation in jaxpr.eqns:
        xs = list(map(read, equation.invars))
        if equation.primitive.name == "fused":
            ys = run_on_gpu(*xs, **equation.params)
        elif equation.primitive.name == "jit":
            ys = _evaluate(equation.params["jaxpr"], *xs)
        else:
            ys = unstable.evaluate(equation, xs)
        values.update(zip(equation.outvars, ys, strict=True))
    return list(map(read, jaxpr.outvars))


def interpreted(f, *arguments):
    """The leaves of `f(*arguments)`, with each fused call as it is on a GPU."""
    run = functools.partial(_evaluate, jax.make_jaxpr(f)(*arguments))
    # XLA's optimiser would take many times as long as the interpreter runs.
    return jax.jit(run, compiler_options={"xla_backend_optimization_level": 0})(*jax.tree.leaves(arguments))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", NODES)
def test_nodes(name, dtype, launches):
    f, arguments = jax.vmap(jrbd.fuse(NODES[name])), numbers(dtype)
    with jax.enable_x64(dtype == np.float64):
        assert_same(interpreted(f, *arguments), f(*arguments), dtype)
    assert (len(launches) > 1) == (name in ("scatter", "loops_around_kernels", "product"))


@pytest.mark.parametrize(
    "robot, name, dtype",
    [
        ("two links", "inverse_dynamics", np.float32),
        ("two links", "forward_dynamics", np.float64),
        ("two links", "crba", np.float64),
        ("two links", "grad", np.float32),
        ("two links", "grad in the robot", np.float64),
        ("two links", "forward_dynamics_gradient", np.float64),
        ("floating", "inverse_dynamics", np.float64),
    ],
)
def test_dynamics(robot, name, dtype, launches):
    arguments = robot_named(robot), *states(robot_named(robot), dtype)
    with jax.enable_x64(dtype == np.float64):
        expected = DYNAMICS[name](*arguments)
        assert_close(interpreted(DYNAMICS[name], *arguments), expected, 1e-12 if dtype == np.float64 else 1e-5)
    assert launches


@pytest.mark.parametrize("name", BATCHES)
def test_batches(name):
    assert_close(interpreted(lambda: BATCHES[name](jrbd.fuse)), BATCHES[name](jax.jit), 1e-13)


def test_a_long_graph_is_cut(monkeypatch, launches):
    monkeypatch.setattr(stages, "KERNEL_LENGTH", 12)

    def f(w, x):
        return jax.vjp(each(jrbd.fuse(lambda w, x: smooth(w, smooth(w, x)))), w, x)[1](x)

    assert_close(interpreted(f, W, X), f(W, X), 1e-13)
    assert len(launches) > 4
