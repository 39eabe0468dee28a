"""Calls JAX functions on NumPy arrays, in float64."""

from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

import jrbd
from jrbd._arrays import fresh
from jrbd._compiler.capture import on_xla, without_xla
from jrbd._compiler.signature import Signature
from jrbd._front_ends.direct import direct_call
from jrbd._front_ends.memory import for_jax, from_jax
from jrbd._front_ends.mirror import Mirror, plain


def _widened(leaf: Any) -> Any:
    is_array = isinstance(leaf, np.ndarray | np.generic | jax.Array)
    if is_array and leaf.dtype != np.float64 and jnp.issubdtype(leaf.dtype, np.floating):
        return leaf.astype(np.float64)
    return fresh(leaf)


def _argument(value: Any) -> Any:
    if type(value) is np.ndarray:
        return for_jax(_widened(value))
    # A function casts these to the precision of its other arguments.
    return value if isinstance(value, jrbd.Robot | str | float) else jax.tree.map(_widened, value)


def _result(leaf: Any) -> Any:
    """Under `capture` and `export`, values are traced."""
    return from_jax(leaf) if isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer) else leaf


def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if direct := direct_call(fn, args, kwargs):
        return direct(*args)
    with jax.enable_x64(True):
        result = fn(*map(_argument, args), **{name: _argument(value) for name, value in kwargs.items()})
    return _result(result) if isinstance(result, jax.Array) else jax.tree.map(_result, result)


MIRROR = Mirror("jrbd.numpy", _call)


def fuse(fn: Callable[..., Any], *, backend: str = "auto") -> Callable[..., Any]:
    """`jrbd.fuse` of a JAX function, with NumPy arrays in and out."""
    return MIRROR.function(jrbd.fuse(fn, backend=backend))


def capture(fn: Callable[..., Any], *example_args: Any) -> Callable[..., Any]:
    """`fn`, compiled now for arguments like these, with NumPy arrays in and out and float64 within. Host only.

    `fn` is traced by JAX, and may call the functions of `jrbd` and of `jrbd.numpy`. Arrays and numbers among the
    arguments stay live, a robot's leaves included. Where `fn` is one kernel on a CPU, the result calls that
    directly: quickest on C-contiguous arrays, and on the very robot that was the example.

    Raises:
        Error: Later, in a call whose arguments differ from the examples in shape, dtype or anything static.
    """
    with jax.enable_x64(True):
        signature = Signature(fn, example_args)
        jaxpr, result = signature.trace(fn, widen=True)
        structure = jax.tree.structure(MIRROR.own(plain(result)))
        if direct := without_xla(signature, jaxpr, example_args, structure):
            return direct.on_arguments
        run = on_xla(signature, jaxpr, example_args)

    def captured(*args: Any) -> Any:
        return structure.unflatten(map(from_jax, run([*map(for_jax, signature.leaves(args))])))

    captured.__name__ = captured.__qualname__ = signature.name
    return captured
