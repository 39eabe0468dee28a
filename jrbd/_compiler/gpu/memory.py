"""Arrays in the GPU's memory, in which operands arrive and values pass from one kernel to the next."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from jrbd._compiler.graph.nodes import BOOL, I32, Data, Node, constant_value, is_negated, node_of

Layout = Literal["by value", "by problem", "shared"]
"""The shape is (values, problems), (problems, values) or (values,). The first is the one that threads read in step.

An array of the first kind may have spare columns.
"""


@dataclasses.dataclass(eq=False)
class Slab:
    """Values of one type, for every problem."""

    array: Any
    layout: Layout

    @classmethod
    def of(cls, data: Data) -> "Slab":
        return cls(jnp.asarray(data.values, stored(str(data.values.dtype))), "shared")

    def by_value(self, problems: int) -> Any:
        """The array with a row for each value, and one column or one for each problem."""
        if self.layout == "shared":
            return self.array[:, None]
        return self.array.T if self.layout == "by problem" else self.array[:, :problems]

    def homes(self) -> list["Home"]:
        return [Home(self, position) for position in range(self.array.shape[self.layout == "by problem"])]


class Home(NamedTuple):
    """Where a node's value lies. A table's entries follow from there, `step` apart."""

    slab: Slab
    position: int
    step: int = 1

    def table(self, size: int, width: int) -> Any:
        """As an array of shape (size, width)."""
        rows = self.slab.by_value(width)[self.position : self.position + size * self.step : self.step]
        return jnp.broadcast_to(rows, (size, width))


def stored(t: str) -> str:
    """The type that holds a type in memory. Mosaic cannot load booleans."""
    return I32 if t == BOOL else t


def collect(nodes: Sequence[Node], homes: Mapping[int, Home], t: str, handles: Sequence[int], width: int) -> Any:
    """These values, as an array of shape (values, width). XLA fuses the gathers into whatever reads them."""
    constants, sources = np.zeros(len(handles), stored(t)), {}
    signs = np.zeros((len(handles), 1), bool)
    for k, handle in enumerate(handles):
        kind, _, _, param = nodes[node_of(handle)]
        if kind == "const":
            constants[k] = constant_value(t, param, handle)
            continue
        slab, position, _ = homes[node_of(handle)]
        if slab not in sources:
            sources[slab] = np.full(len(handles), -1, np.int32)
        sources[slab][k], signs[k] = position, is_negated(handle)
    result = constants[:, None]
    for slab, positions in sources.items():
        rows = slab.by_value(width)
        if len(rows) != len(positions) or not np.array_equal(positions, np.arange(len(rows))):
            rows = rows.at[positions.clip(0)].get(mode="promise_in_bounds")
        result = rows if positions.min() >= 0 else jnp.where(positions[:, None] >= 0, rows, result)
    if signs.any():
        result = jnp.where(signs, 1 - result if t == BOOL else -result, result)
    return jnp.broadcast_to(result, (len(handles), width))
