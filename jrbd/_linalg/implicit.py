"""Derivatives of the solution of an equation, by the implicit function theorem."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array

from jrbd._compiler.fuse import call_with_tangent

Parameters = TypeVar("Parameters")
Jacobian = TypeVar("Jacobian")
Root = TypeVar("Root")


def sparse_jvp(f: Callable[[Parameters], tuple[Any, Any]], primals: Parameters, tangents: Any) -> tuple[Any, Any]:
    """The tangent of the first result of `f`, and its second result. Symbolic zeros are not differentiated in."""
    leaves, structure = jax.tree.flatten(primals)
    changes = {i: t for i, t in enumerate(structure.flatten_up_to(tangents)) if not isinstance(t, SymbolicZero)}

    def of_changing(changing: dict[int, Array]) -> tuple[Array, Any]:
        return f(structure.unflatten([changing.get(i, leaf) for i, leaf in enumerate(leaves)]))

    return jax.jvp(of_changing, ({i: leaves[i] for i in changes},), (changes,), has_aux=True)[1:]


def as_root(
    equation: Callable[[Parameters, Root], tuple[Root, Jacobian]],
    solve: Callable[[Jacobian, Root], Root],
    parameters: Parameters,
    root: Root,
) -> Root:
    """`root` itself, with the derivatives, of every order, that it has as the root of `equation`.

    Args:
        equation: Gives the residual, and whatever `solve` needs of its Jacobian in the root. It closes over no tracer.
        solve: Divides a residual by that Jacobian.
    """

    def attached(parameters: Parameters, root: Root) -> Root:
        return call_with_tangent(lambda _, root: root, rule, parameters, root)

    def rule(primals: tuple[Parameters, Root], tangents: tuple[Any, Any]) -> tuple[Root, Root]:
        root = attached(*primals)  # So that this rule can be differentiated in turn.
        change, jacobian = sparse_jvp(lambda parameters: equation(parameters, root), primals[0], tangents[0])
        return root, jax.tree.map(jnp.negative, solve(jacobian, change))

    return attached(parameters, jax.lax.stop_gradient(root))
