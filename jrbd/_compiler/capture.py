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
from jrbd._errors import Error

R = TypeVar("R")
_KNOWN_LEAVES = (np.ndarray, np.generic, jax.Array, float, int)
_MOST_SCALARS = 2500  # A kernel for one problem has code for every number that it takes.


def capture(fn: Callable[..., R], *example_args: Any) -> Callable[..., R]:
    """`fn`, compiled now for arguments like these. The result never traces or compiles again. Host only.

    Arrays and numbers among the arguments stay live, a robot's leaves included. What `fn` closes over is compiled in.
    The result keeps the precision mode that JAX has now, and cannot be used under `jit`, `vmap` or `grad`.

    Raises:
        Error: Later, in a call whose arguments differ from the examples in shape, dtype or anything static.
    """
    signature = Signature(fn, example_args)
    jaxpr, result = signature.trace(fn)
    run, unflatten = on_xla(signature, jaxpr, example_args), jax.tree.structure(result).unflatten

    def captured(*args: Any) -> R:
        return unflatten(run(signature.leaves(args)))

    captured.__name__ = captured.__qualname__ = signature.name
    return captured


def on_xla(signature: Signature, jaxpr: unstable.Jaxpr, examples: Sequence[Any]) -> Callable[..., list[Any]]:
    """From the live leaves to the outputs, in the precision mode that JAX has now."""
    executable = jax.jit(unstable.as_function(jaxpr)).lower(*signature.specs).compile()
    x64, unchanged = jax.enable_x64.value, contextlib.nullcontext()
    # Handing a robot's leaves to XLA takes longer than its dynamics, so those that cannot change are handed over once.
    known = [x if isinstance(x, np.ndarray) and not _can_change(x) else None for x in signature.leaves(examples)]
    placed = [x if x is None else jax.device_put(fresh(x)) for x in known]

    def run(leaves: Sequence[Any]) -> list[Any]:
        with unchanged if jax.enable_x64.value == x64 else jax.enable_x64(x64):
            try:
                return executable(*[y if x is example else fresh(x) for x, example, y in zip(leaves, known, placed)])
            except TypeError:
                leaves = signature.checked(leaves)
            except ValueError as error:
                signature.checked(leaves)
                raise Error(f"`{signature.name}` was captured for arrays on other devices. {error}") from None
            return executable(*leaves)

    return run


class Direct(NamedTuple):
    """A function as one kernel call on NumPy arrays, without XLA."""

    on_arguments: Callable[..., Any]
    on_leaves: Callable[..., Any]
    """Takes the live leaves instead."""


def without_xla(signature: Signature, jaxpr: unstable.Jaxpr, examples: Sequence[Any], result: Any) -> Direct | None:
    """None where XLA must, or had better, run the jaxpr. `result` is the structure of what the call returns."""
    name, ins, outs = signature.name, jaxpr.in_avals, jaxpr.out_avals
    dtypes = [x.dtype for x in ins]
    is_batch = any(e.primitive.name == "fused" and e.params["rank"] for e in unstable.equations(jaxpr))
    if not is_batch and sum(x.size for x in ins) > _MOST_SCALARS:
        return None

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
        return Direct(on_pytrees, on_leaves)
    return Direct(builtin(name, launch, parameters, ins, outs, unflatten=unflatten, fallback=on_pytrees), on_leaves)


def _parameters(signature: Signature, examples: Sequence[Any]) -> list[Fixed | None] | None:
    """Flattening a robot takes longer than its dynamics, so an immutable pytree is known again by its identity."""
    parameters, first, specs = [], 0, dict(zip(signature.live, signature.specs))
    for example, structure in zip(examples, signature.structure.children()):
        live = [(x, specs[i].dtype) for i, x in enumerate(jax.tree.leaves(example), first) if i in specs]
        first += structure.num_leaves
        if live and live[0][0] is example:
            parameters.append(None)
        elif is_immutable(structure) and all(isinstance(x, _KNOWN_LEAVES) for x, _ in live):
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


def is_immutable(structure: Any) -> bool:
    """Whether a pytree of this structure always holds the same leaves."""
    node = structure.node_data()
    return node is None or (
        issubclass(node[0], (tuple, eqx.Module, type(None))) and all(map(is_immutable, structure.children()))
    )
