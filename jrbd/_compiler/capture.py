"""Compiles a function ahead of time, for the cheapest calls on JAX's arrays or on NumPy's."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np

from jrbd._arrays import fresh
from jrbd._compiler import unstable
from jrbd._compiler.cpu.builtin import Fixed, builtin
from jrbd._compiler.cpu.launch import launch_of
from jrbd._compiler.graph import Unsupported
from jrbd._compiler.signature import Signature

R = TypeVar("R")
_KNOWN_LEAVES = (np.ndarray, np.generic, jax.Array, float, int)


def capture(fn: Callable[..., R], *example_args: Any) -> Callable[..., R]:
    """`fn`, compiled now for arguments like these. The result never traces or compiles again. Host only.

    Arrays and numbers among the arguments stay live, a robot's leaves included. What `fn` closes over is compiled in.
    The result keeps the precision mode that JAX has now, and cannot be used under `jit`, `vmap` or `grad`.

    Raises:
        Error: Later, in a call whose arguments differ from the examples in shape, dtype or anything static.
    """
    signature = Signature(fn, example_args)
    jaxpr, result = signature.trace(fn)
    run, unflatten = on_xla(signature, jaxpr), jax.tree.structure(result).unflatten

    def captured(*args: Any) -> R:
        return unflatten(run(signature.leaves(args)))

    captured.__name__ = captured.__qualname__ = signature.name
    return captured


def on_xla(signature: Signature, jaxpr: unstable.Jaxpr) -> Callable[[Sequence[Any]], list[Any]]:
    """From the live leaves to the outputs, in the precision mode that JAX has now."""
    executable = jax.jit(unstable.as_function(jaxpr)).lower(*signature.specs).compile()
    x64, unchanged = jax.enable_x64.value, contextlib.nullcontext()

    def run(leaves: Sequence[Any]) -> list[Any]:
        with unchanged if jax.enable_x64.value == x64 else jax.enable_x64(x64):
            try:
                return executable(*map(fresh, leaves))
            except TypeError:
                leaves = signature.checked(leaves)
            return executable(*leaves)

    return run


class Direct(NamedTuple):
    """A function as one kernel call on NumPy arrays, without XLA."""

    on_arguments: Callable[..., Any]
    on_leaves: Callable[..., Any]
    """Takes the live leaves instead."""
    knows_arguments: bool
    """Whether every example is an array, a number or immutable, so that `on_arguments` need not flatten it."""


def without_xla(signature: Signature, jaxpr: unstable.Jaxpr, examples: Sequence[Any], result: Any) -> Direct | None:
    """None where XLA must, or had better, run the jaxpr. `result` is the structure of what the call returns."""
    name, ins, outs = signature.name, jaxpr.in_avals, jaxpr.out_avals
    dtypes = [x.dtype for x in ins]

    def on_copies(*leaves: Any) -> Any:
        return on_leaves(*map(_copy, signature.checked(leaves), dtypes))

    def on_pytrees(*args: Any) -> Any:
        return on_leaves(*signature.leaves(args))

    unflatten = None if result == jax.tree.structure(0) else lambda *outputs: result.unflatten(outputs)
    try:
        launch = launch_of(name, jaxpr)
        on_leaves = builtin(name, launch, [None] * len(ins), ins, outs, unflatten=unflatten, fallback=on_copies)
    except Unsupported:
        return None
    parameters = _parameters(signature, examples)
    if parameters is None:
        return Direct(on_pytrees, on_leaves, False)
    return Direct(
        builtin(name, launch, parameters, ins, outs, unflatten=unflatten, fallback=on_pytrees), on_leaves, True
    )


def _parameters(signature: Signature, examples: Sequence[Any]) -> list[Fixed | None] | None:
    """Flattening a robot takes longer than its dynamics, so an immutable pytree is known again by its identity."""
    parameters, first, specs = [], 0, dict(zip(signature.live, signature.specs))
    for example, structure in zip(examples, signature.structure.children()):
        live = [(x, specs[i].dtype) for i, x in enumerate(jax.tree.leaves(example), first) if i in specs]
        first += structure.num_leaves
        if live and live[0][0] is example:
            parameters.append(None)
        elif _is_immutable(structure) and all(isinstance(x, _KNOWN_LEAVES) for x, _ in live):
            parameters.append(Fixed(example, [x if _can_change(x) else _copy(x, dtype) for x, dtype in live]))
        else:
            return None
    return parameters


def _can_change(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and (leaf.flags.writeable or leaf.base is not None)


def _copy(leaf: Any, dtype: Any) -> np.ndarray:
    """An array that the builtin takes as it is."""
    copy = np.empty(np.shape(leaf), dtype.char)
    copy[...] = leaf
    return copy


def _is_immutable(structure: Any) -> bool:
    node = structure.node_data()
    return node is None or (
        issubclass(node[0], (tuple, eqx.Module, type(None))) and all(map(_is_immutable, structure.children()))
    )
