"""Exports a JAX function as standalone source."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.export import running
from jrbd._compiler.export.c import C
from jrbd._compiler.export.language import Array, Language
from jrbd._compiler.export.numpy_source import NumPy
from jrbd._compiler.export.torch_source import Torch
from jrbd._compiler.export.writer import written
from jrbd._compiler.graph.nodes import Unsupported
from jrbd._compiler.scalarize import scalarize
from jrbd._compiler.signature import Signature, leaf_names
from jrbd._errors import Error, unknown_name

TARGETS: dict[str, type[Language]] = {"numpy": NumPy, "torch": Torch, "c": C}


class Exported:
    """Exported source, which can also be called here: with the arguments of the original, or with their leaves.

    Attributes:
        source: The text, which defines one function.
    """

    def __init__(
        self, name: str, source: str, signature: Signature, results: Any, load: Callable[[], Callable[..., Any]]
    ) -> None:
        self.__name__, self.source = name, source
        self._signature, self._results, self._load = signature, results, functools.cache(load)

    def __repr__(self) -> str:
        return f"<exported {self.__name__}, {self.source.count(chr(10))} lines>"

    def _leaves(self, args: Sequence[Any]) -> Sequence[Any]:
        try:
            return self._signature.leaves(args)
        except Error:
            if len(args) != len(self._signature.live) or any(isinstance(x, str | dict | eqx.Module) for x in args):
                raise
        return args

    def __call__(self, *args: Any) -> Any:
        function, leaves = self._load(), self._leaves(args)
        try:
            results = function(*leaves)
        except ValueError as error:
            raise Error(str(error)) from None
        return self._results.unflatten([results] if self._results.num_leaves == 1 else results)


def _is_identifier(name: Any) -> bool:
    return isinstance(name, str) and name.isascii() and name.isidentifier()


def _arrays(names: Sequence[str], avals: Sequence[Any]) -> list[Array]:
    names = [name if _is_identifier(name.replace(".", "_")) else f"arg{k}" for k, name in enumerate(names)]
    return [Array(name, str(aval.dtype), tuple(map(int, aval.shape))) for name, aval in zip(names, avals)]


def export(
    fn: Callable[..., Any],
    *example_args: Any,
    target: Literal["numpy", "torch", "c"] = "numpy",
    name: str | None = None,
) -> Exported:
    """`fn` as NumPy, PyTorch or C99 source that needs neither jrbd nor JAX. Host only.

    The source defines one function, which takes the leaves of the arguments in order and returns one array or a tuple.
    What `fn` closes over is folded in, and the arrays and numbers that it takes stay live. Other arguments, such as a
    frame's name, keep their example's value and are left out. `fn` is traced in float64, whatever JAX's mode.

    Args:
        fn: Any function that `fuse` can compile.
        example_args: The arguments for one state. Only their structure, shapes and kinds of number count.
        name: Of the function in the source. By default `fn`'s, or `exported` if that cannot be used.

    Raises:
        Error: `fn` uses an operation that has no translation, which the message names.
    """
    if not isinstance(target, str) or target not in TARGETS:
        raise Error(unknown_name("target", target, TARGETS))
    with jax.enable_x64(True):
        language, signature = TARGETS[target](), Signature(fn, example_args)
    chosen = signature.name if name is None else name
    if not (_is_identifier(chosen) and language.can_define(chosen)):
        if name is not None:
            raise Error(f"`name` is {name!r}, expected an ASCII identifier that {target} source does not reserve.")
        chosen = "exported"
    signature.specs = [
        jax.ShapeDtypeStruct(x.shape, np.float64) if jnp.issubdtype(x.dtype, np.floating) else x
        for x in signature.specs
    ]
    with jax.enable_x64(True):
        jaxpr, result = signature.trace(fn)
        try:
            if effects := unstable.effectful_primitives(jaxpr):
                raise Unsupported(f"the primitive `{effects[0]}` has side effects")
            if not jaxpr.out_avals:
                raise Unsupported("it returns no array")
            function = scalarize(jaxpr)
        except Unsupported as reason:
            raise Error(f"`{signature.name}` cannot be exported: {reason}.") from None
    ins, outs = _arrays(signature.names, jaxpr.in_avals), _arrays(leaf_names("result", result), jaxpr.out_avals)
    source = written(language, chosen, function, ins, outs)
    load = functools.partial(running.python_function, chosen, source)
    if target == "c":
        load = functools.partial(running.c_function, chosen, source, ins, outs)
    return Exported(chosen, source, signature, jax.tree.structure(result), load)
