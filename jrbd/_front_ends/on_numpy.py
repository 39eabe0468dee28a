"""Calls JAX functions on NumPy arrays, in float64."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

import jrbd
from jrbd._arrays import fresh
from jrbd._compiler import unstable
from jrbd._compiler.capture import on_xla, without_xla
from jrbd._compiler.signature import Signature
from jrbd._front_ends.memory import LARGE_BYTES, for_jax, from_jax
from jrbd._front_ends.mirror import Mirror, plain

# The boundary wraps the functions that look at shapes alone, never at values.
_BATCHED = {f for name in jrbd.__all__ if hasattr(f := getattr(jrbd, name), "__wrapped__")}
_MOST_KEPT = 64
_direct_calls: dict[Any, Callable[..., Any] | None] = {}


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


def _kind(value: Any) -> Any:
    """What a direct call is compiled for, or None for an argument that it does not take."""
    if type(value) is np.ndarray:
        return value.shape if value.dtype == np.float64 else None
    if type(value) is jrbd.Robot and not value._singular:
        leaves, structure = jax.tree.flatten(value)
        shapes = [_kind(leaf) if type(leaf) is np.ndarray else None for leaf in leaves]
        return None if None in shapes else (structure, *shapes)
    return float if type(value) is float else value if type(value) is str else None


def _direct_call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any] | None:
    """The kernel of a large batch, which reads NumPy's memory in place where XLA would copy it."""
    if not any(type(x) is np.ndarray and x.nbytes >= LARGE_BYTES for x in args) or fn not in _BATCHED:
        return None
    kinds = tuple(map(_kind, args))
    if None in kinds or unstable.is_tracing() or not all(type(x) in (str, bool) for x in kwargs.values()):
        return None
    key = fn, kinds, tuple(kwargs.items())
    try:
        return _direct_calls[key]
    except KeyError:
        if len(_direct_calls) >= _MOST_KEPT:
            _direct_calls.clear()
    with jax.enable_x64(True):
        signature, jaxpr, structure = _traced(functools.partial(fn, **kwargs), args)
        direct = without_xla(signature, jaxpr, args, structure) if jax.default_backend() == "cpu" else None
    return _direct_calls.setdefault(key, direct.on_arguments if direct else None)


def _traced(fn: Callable[..., Any], examples: tuple[Any, ...]) -> tuple[Signature, unstable.Jaxpr, Any]:
    """The last is the structure of the result."""
    signature = Signature(fn, examples)
    jaxpr, result = signature.trace(fn, widen=True)
    return signature, jaxpr, jax.tree.structure(MIRROR.own(plain(result)))


def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if direct := _direct_call(fn, args, kwargs):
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
        signature, jaxpr, structure = _traced(fn, example_args)
        if direct := without_xla(signature, jaxpr, example_args, structure):
            return direct.on_arguments
        run = on_xla(signature, jaxpr, example_args)

    def captured(*args: Any) -> Any:
        return structure.unflatten(map(from_jax, run([*map(for_jax, signature.leaves(args))])))

    captured.__name__ = captured.__qualname__ = signature.name
    return captured
