"""Runs a function of pytrees as one kernel."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from jrbd._arrays import fresh
from jrbd._compiler import primitive, unstable
from jrbd._compiler.devices import check_not_forked
from jrbd._compiler.frames import roomy
from jrbd._compiler.graph.nodes import Unsupported
from jrbd._compiler.program import Program, put, specs_of, take
from jrbd._compiler.scalarize import scalarize
from jrbd._compiler.signature import advising, checked_name
from jrbd._errors import Error, FallbackWarning, unknown_name

P = ParamSpec("P")
R = TypeVar("R")
BACKENDS = ("auto", "xla")
# The elements that a function's operations read in all. XLA's matrix products are quicker for a larger network.
_SMALL_FUNCTION = 4000


@roomy
def call_fused(name: str, fn: Callable[..., R], args: tuple[Any, ...], backend: str, is_users: bool = False) -> R:
    """`fn(*args)` as one kernel, traced now. Every leaf of `args` is an array.

    Besides the `BACKENDS` there is `"inline"`, which is part of any kernel around it and makes none of its own.
    """
    leaves, structure = jax.tree.flatten(args)
    specs = [jax.ShapeDtypeStruct(a.shape, a.dtype, weak_type=a.weak_type) for a in map(jax.typeof, leaves)]
    # Without the first, a GPU multiplies float32 matrices at 10 bits. One problem is never spread over devices.
    with jax.default_matmul_precision("highest"), unstable.meshless(), advising(name):
        jaxpr, result = jax.make_jaxpr(lambda *xs: fn(*structure.unflatten(xs)), return_shape=True)(*specs)
    if jaxpr.effects:
        warnings.warn(f"`{name}` runs on plain XLA, not as a kernel: it has side effects.", FallbackWarning, 3)
        return fn(*args)
    jaxpr, operands = unstable.hoisted(jaxpr, leaves)
    program = Program.from_jaxpr(name, jaxpr, backend)
    program.is_users = is_users
    outputs = primitive.call(program, operands) if jaxpr.out_avals else []
    return jax.tree.structure(result).unflatten(outputs)


def call_with_tangent(fn: Callable[..., R], rule: Callable[..., Any], *args: Any, symbolic_zeros: bool = True) -> R:
    """`fn(*args)` with `rule` as its `jax.custom_jvp`, where the derivative of `fn` itself would be wrong.

    Reverse mode of a `scan` puts `fn` in the place of a `custom_jvp`, so a second derivative would miss the rule.
    What it finds here is a fused call, which JAX cannot open, and which holds the rule again.
    """
    inner = jax.custom_jvp(fn)
    outer = jax.custom_jvp(lambda *args: call_fused("a derivative rule", inner, args, "inline"))
    for function in (inner, outer):
        function.defjvp(rule, symbolic_zeros=symbolic_zeros)
    return outer(*args)


def suits_a_kernel(fn: Callable[..., Any], *args: Any) -> bool:
    """Whether a user's function can go inside one of jrbd's kernels, and is small enough to gain by it."""
    with unstable.meshless():
        jaxpr = jax.make_jaxpr(lambda *xs: jax.tree.leaves(fn(*xs)))(*specs_of(args))
    elements = sum(getattr(v.aval, "size", 0) for equation in unstable.equations(jaxpr) for v in equation.invars)
    if jaxpr.effects or elements > _SMALL_FUNCTION or unstable.has_reverse_rule(jaxpr):
        return False
    jaxpr, _ = unstable.hoisted(jaxpr, args)
    try:
        scalarize(jaxpr)
    except Unsupported:
        return False
    return True


def fuse(fn: Callable[P, R], *, backend: str = "auto") -> Callable[P, R]:
    """`fn` as one kernel that gives each SIMD lane a whole problem. Batch it with `jax.vmap`.

    `fn` is any JAX function of one problem, calls to jrbd included. It is traced as `jax.jit` would trace it: once
    for each set of shapes, with the arrays that it closes over compiled in. Arrays and Python floats among the
    arguments are traced; other leaves, such as strings and Python integers, are static. The result can be
    differentiated to any order, in forward mode too where `fn` has a `jax.custom_vjp`.

    If `fn` uses something that a kernel cannot do, a `FallbackWarning` names it and plain XLA runs instead.

    Args:
        backend: `"xla"` to run plain XLA, which `jax.export` needs.
    """
    name = checked_name(fn)
    if backend not in BACKENDS:
        raise Error(unknown_name("backend", backend, BACKENDS))

    @functools.partial(jax.jit, static_argnums=0)
    def fused(static: Any, *arrays: Any) -> R:
        structure, where, leaves, _ = static

        def on_arrays(*arrays: Any) -> R:
            args, kwargs = structure.unflatten(put(leaves, where, arrays))
            return fn(*args, **kwargs)  # pyright: ignore[reportCallIssue]

        return call_fused(name, on_arrays, arrays, backend, is_users=True)

    @functools.wraps(fn, updated=())
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> R:
        check_not_forked(name)
        leaves, structure = jax.tree.flatten((args, kwargs))
        where = tuple(i for i, x in enumerate(leaves) if isinstance(x, jax.Array | np.ndarray | np.generic | float))
        static = tuple(put(leaves, where, [None] * len(where)))
        return fused((structure, where, static, tuple(map(type, static))), *map(fresh, take(leaves, where)))

    return wrapper
