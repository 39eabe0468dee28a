"""Describes the arguments of a call, so that machine code can tell whether later ones differ in their numbers alone.

A pattern holds no live value. Every number is read from the caller's own objects at each call, so none can be stale.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from jrbd._compiler.graph.nodes import Unsupported


class Same(NamedTuple):
    """This very object or, if `or_equal`, an equal one of its type."""

    value: Any
    or_equal: bool = True


class Array(NamedTuple):
    """A dense NumPy array of this dtype and shape, which is the input with this number."""

    input: int
    dtype: np.dtype
    shape: tuple[int, ...]


class Number(NamedTuple):
    """A float of this type, which is the input with this number."""

    input: int
    type: type


class Items(NamedTuple):
    """A tuple or a list of exactly this type."""

    type: type
    items: list["Pattern"]


class Fields(NamedTuple):
    """A dict, or an Equinox module's attributes."""

    type: type
    fields: dict[Any, "Pattern"]


Pattern = Same | Array | Number | Items | Fields


class Arguments(NamedTuple):
    values: list[Pattern]
    """The positional arguments, then those given by keyword."""
    keywords: tuple[str, ...]
    constants: dict[int, Any]
    """The inputs that follow from what must be the `Same`, such as defaults."""


def pattern_of(args: Sequence[Any], kwargs: dict[str, Any], inputs_of: Callable[..., Sequence[Any]]) -> Arguments:
    """`inputs_of(args, kwargs)` gives the kernel's inputs. Raises `Unsupported` for what no pattern describes."""
    # One array may be given twice. With an object for each place, identity tells which input a place is.
    values = jax.tree.map(_distinct, [*args, *kwargs.values()])
    inputs = inputs_of(tuple(values[: len(args)]), dict(zip(kwargs, values[len(args) :])))
    numbers = {id(x): i for i, x in enumerate(inputs) if _is_live(x)}
    constants = dict(enumerate(inputs))

    def describe(value: Any) -> Pattern:
        if id(value) in numbers:
            del constants[number := numbers.pop(id(value))]
            return Number(number, type(value)) if isinstance(value, float) else Array(number, value.dtype, value.shape)
        if value is None or type(value) in (bool, int, float, str):
            return Same(value)
        if isinstance(value, jax.Array) or _is_function(value):
            return Same(value, or_equal=False)
        if type(value) in (tuple, list) or (isinstance(value, tuple) and hasattr(value, "_fields")):
            return Items(type(value), list(map(describe, value)))
        if type(value) is dict:
            return Fields(dict, {key: describe(x) for key, x in value.items()})
        if isinstance(value, eqx.Module):
            live = {field.name for field in dataclasses.fields(value) if not field.metadata.get("static")}  # pyright: ignore
            return Fields(type(value), {k: describe(x) if k in live else Same(x) for k, x in vars(value).items()})
        raise Unsupported(f"a {type(value).__name__} may change in ways that cannot be seen")

    return Arguments(list(map(describe, values)), tuple(kwargs), constants)


def _is_live(leaf: Any) -> bool:
    return type(leaf) in (np.ndarray, float, np.float64)


def _distinct(leaf: Any) -> Any:
    if type(leaf) is np.ndarray:
        return leaf.view()
    return type(leaf)(float.fromhex(leaf.hex())) if _is_live(leaf) else leaf


def _is_function(value: Any) -> bool:
    """One that is no pytree."""
    return callable(value) and jax.tree_util.all_leaves([value])
