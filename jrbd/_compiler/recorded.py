"""A user's function, traced once, as a pytree of the traced values that it closes over."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

from jrbd._compiler import unstable
from jrbd._compiler.graph.nodes import Unsupported, all_nodes
from jrbd._compiler.program import specs_of
from jrbd._compiler.scalarize import scalarize


class Recorded(eqx.Module):
    """A function of arrays that hides no tracer, so a custom derivative can take it as an argument."""

    closed_over: list[Any]
    jaxpr: unstable.Jaxpr = eqx.field(static=True)
    read: tuple[int, ...] = eqx.field(static=True)
    """The arguments that it reads."""
    result: Any = eqx.field(static=True)
    """The structure of what it returns."""

    def __call__(self, *args: Any) -> Any:
        leaves = unstable.as_function(self.jaxpr)(*self.closed_over, *(args[k] for k in self.read))
        return self.result.unflatten(leaves)

    @property
    def shape(self) -> tuple[int, ...]:
        """Of its first result."""
        return self.jaxpr.out_avals[0].shape

    def operations(self) -> int:
        """The length of its code in a kernel. Zero if no kernel can hold it."""
        try:
            return sum(1 for _ in all_nodes(scalarize(self.jaxpr).nodes))
        except Unsupported:
            return 0

    def has_forward_mode(self) -> bool:
        return not unstable.has_reverse_rule(self.jaxpr)

    def has_reverse_mode(self) -> bool:
        """Errs towards false: a `while_loop` may have a rule of its own."""
        return all(equation.primitive.name != "while" for equation in unstable.equations(self.jaxpr))


def record(fn: Callable[..., Any], *examples: Any) -> Recorded:
    """`fn` for arrays of the examples' shapes and types, traced as for a kernel."""
    with jax.default_matmul_precision("highest"), unstable.meshless():
        jaxpr, result = jax.make_jaxpr(fn, return_shape=True)(*specs_of(examples))
    jaxpr, operands = unstable.hoisted(jaxpr, range(len(examples)))
    read = tuple(k for k in operands if type(k) is int)
    return Recorded(operands[: len(operands) - len(read)], jaxpr, read, jax.tree.structure(result))
