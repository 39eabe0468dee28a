"""Compiles a function ahead of time, for the cheapest calls on JAX's arrays or on NumPy's."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import equinox as eqx
import jax
import numpy as np

from jrbd._arrays import fresh
from jrbd._compiler import unstable
from jrbd._compiler.cpu.builtin import builtin
from jrbd._compiler.cpu.launch import Launch, program_call
from jrbd._compiler.cpu.patterns import pattern_of
from jrbd._compiler.devices import check_not_forked
from jrbd._compiler.graph.nodes import Unsupported
from jrbd._compiler.signature import Signature
from jrbd._errors import Error

R = TypeVar("R")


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
    check_not_forked(signature.name)
    executable = jax.jit(unstable.as_function(jaxpr)).lower(*signature.specs).compile()
    x64, unchanged = jax.enable_x64.value, contextlib.nullcontext()
    # Handing a robot's leaves to XLA takes longer than its dynamics, so those that cannot change are handed over once.
    known = [x if isinstance(x, np.ndarray) and not _can_change(x) else None for x in signature.leaves(examples)]
    placed = [x if x is None else jax.device_put(fresh(x)) for x in known]

    def run(leaves: Sequence[Any]) -> list[Any]:
        check_not_forked(signature.name)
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


class OnHost(NamedTuple):
    """A captured function as one kernel call on NumPy arrays, without XLA."""

    on_arguments: Callable[..., Any]
    on_leaves: Callable[[Sequence[Any]], list[np.ndarray]]
    """From the live leaves to the outputs."""


def on_host(signature: Signature, jaxpr: unstable.Jaxpr, examples: Sequence[Any], result: Any) -> OnHost | None:
    """None where XLA must, or had better, run the jaxpr. `result` is the structure of what the call returns."""
    try:
        launch = Launch(program_call(signature.name, jaxpr))
    except Unsupported:
        return None

    def on_leaves(leaves: Sequence[Any]) -> list[np.ndarray]:
        return launch(signature.checked(leaves))

    def captured(*args: Any) -> Any:
        return result.unflatten(on_leaves(signature.leaves(args)))

    captured.__name__ = captured.__qualname__ = signature.name
    try:
        examples = [np.asarray(x) if isinstance(x, jax.Array) else x for x in examples]
        arguments = pattern_of(examples, {}, lambda args, _: signature.leaves(args))
        return OnHost(builtin(signature.name, launch, arguments, result, captured, takes_any_float=True), on_leaves)
    except Unsupported:
        return OnHost(captured, on_leaves)


def _can_change(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray) and (leaf.flags.writeable or leaf.base is not None)


def is_immutable(structure: Any) -> bool:
    """Whether a pytree of this structure always holds the same leaves."""
    node = structure.node_data()
    return node is None or (
        issubclass(node[0], (tuple, eqx.Module, type(None))) and all(map(is_immutable, structure.children()))
    )
