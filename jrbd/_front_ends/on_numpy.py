"""Calls JAX functions on NumPy arrays, in float64."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.core
import jax.numpy as jnp
import numpy as np

import jrbd
from jrbd._arrays import fresh
from jrbd._compiler.capture import on_host, on_xla
from jrbd._compiler.devices import on_cpu
from jrbd._compiler.route import CALLEES, ON_HOST, Args, Kwargs, Route
from jrbd._compiler.signature import Signature
from jrbd._front_ends.fused import fused
from jrbd._front_ends.memory import for_jax, from_jax
from jrbd._front_ends.mirror import Mirror, methods_of, plain


def _widened(leaf: Any) -> Any:
    is_array = isinstance(leaf, np.ndarray | np.generic | jax.Array)
    if is_array and leaf.dtype != np.float64 and jnp.issubdtype(leaf.dtype, np.floating):
        return leaf.astype(np.float64)
    return fresh(leaf)


def _argument(value: Any) -> Any:
    if type(value) is np.ndarray:
        return for_jax(_widened(value))
    # A function casts these to the precision of its other arguments.
    return value if isinstance(value, jrbd.Robot | jrbd.Plant | str | float) else jax.tree.map(_widened, value)


def _result(leaf: Any) -> Any:
    """Under `capture` and `export`, values are traced."""
    return from_jax(leaf) if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) else leaf


class _Mirror(Mirror):
    def call(self, fn: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        token = ON_HOST.set("in JAX's mode")
        try:
            with on_cpu(x64=True):
                result = fn(*map(_argument, args), **{name: _argument(value) for name, value in kwargs.items()})
        finally:
            ON_HOST.reset(token)
        return _result(result) if isinstance(result, jax.Array) else jax.tree.map(_result, result)

    def function(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        if (callee := CALLEES.get(fn)) is None:
            return super().function(fn)
        through_jax = super().function(lambda *args, **kwargs: callee.on_jax(args, kwargs))
        route = Route(callee, lambda args, kwargs: through_jax(*args, **kwargs), x64=True, widens=True, own=self.own)

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return route.call(*args, **kwargs)

        return self.named(wrapper, fn)

    def members(self, cls: type) -> dict[str, Any]:
        members = super().members(cls)
        if not issubclass(cls, eqx.Module):
            return members
        queries = {name: _query(method, members[name]) for name, method in methods_of(cls).items()}
        # Equinox binds each method as a pytree, which takes ten times as long as a query does.
        return queries | {"__getattribute__": object.__getattribute__}


def _query(method: Callable[..., Any], in_general: Callable[..., Any]) -> Callable[..., Any]:
    """A module's method. One that only indexes its arrays and calls public functions runs on NumPy's as it is."""

    @functools.wraps(in_general)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        token = ON_HOST.set("in float64")
        try:
            result = method(*args, **kwargs)
        finally:
            ON_HOST.reset(token)
        return result if type(result) is np.ndarray else in_general(*args, **kwargs)

    return wrapper


MIRROR = _Mirror("jrbd.numpy")


def fuse(fn: Callable[..., Any], *, backend: str = "auto") -> Callable[..., Any]:
    """`jrbd.fuse` of a JAX function, with NumPy arrays in and out."""
    return MIRROR.function(fused(fn, backend))


def capture(fn: Callable[..., Any], *example_args: Any) -> Callable[..., Any]:
    """`fn`, compiled now for arguments like these, with NumPy arrays in and out and float64 within. Host only.

    `fn` is traced by JAX, and may call the functions of `jrbd` and of `jrbd.numpy`. Arrays and numbers among the
    arguments stay live, a robot's leaves included. Where `fn` is one kernel on a CPU, the result calls that
    directly, and is quickest on C-contiguous arrays.

    Raises:
        Error: Later, in a call whose arguments differ from the examples in shape, dtype or anything static.
    """
    with on_cpu(x64=True):
        signature = Signature(fn, example_args)
        jaxpr, result = signature.trace(fn, widen=True)
        structure = jax.tree.structure(MIRROR.own(plain(result)))
        if direct := on_host(signature, jaxpr, example_args, structure):
            return direct.on_arguments
        run = on_xla(signature, jaxpr, example_args)

    def captured(*args: Any) -> Any:
        return structure.unflatten(map(from_jax, run([*map(for_jax, signature.leaves(args))])))

    captured.__name__ = captured.__qualname__ = signature.name
    return captured
