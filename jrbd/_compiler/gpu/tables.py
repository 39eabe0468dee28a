"""Arrays in the GPU's memory, in which operands arrive and values pass from one kernel to the next."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import jax.numpy as jnp
import numpy as np

from jrbd._compiler.graph import BOOL, I32, Node, constant_value

Layout = Literal["by value", "by problem", "shared"]
"""The shape is (values, problems), (problems, values) or (values,). The first is the one that threads read in step."""


@dataclasses.dataclass(eq=False)
class Table:
    array: Any
    layout: Layout

    def by_value(self) -> Any:
        """The array with a row for each value, and one column or one for each problem."""
        if self.layout == "shared":
            return self.array[:, None]
        return self.array.T if self.layout == "by problem" else self.array

    def homes(self) -> list["Home"]:
        return [Home(self, position) for position in range(self.array.shape[self.layout == "by problem"])]


class Home(NamedTuple):
    """Where a node's value lies."""

    table: Table
    position: int


def stored(t: str) -> str:
    """The type that holds a type in memory. Mosaic cannot load booleans."""
    return I32 if t == BOOL else t


def collect(nodes: Sequence[Node], homes: Mapping[int, Home], t: str, handles: Sequence[int], width: int) -> Any:
    """These values, as an array of shape (values, width). XLA fuses the gathers into whatever reads them."""
    constants, sources = np.zeros(len(handles), stored(t)), {}
    is_negated = np.zeros((len(handles), 1), bool)
    for k, handle in enumerate(handles):
        kind, _, _, param = nodes[handle >> 1]
        if kind == "const":
            constants[k] = constant_value(t, param, handle)
            continue
        table, position = homes[handle >> 1]
        if table not in sources:
            sources[table] = np.full(len(handles), -1, np.int32)
        sources[table][k], is_negated[k] = position, handle & 1
    result = constants[:, None]
    for table, positions in sources.items():
        rows = table.by_value()
        if not np.array_equal(positions, np.arange(len(rows))):
            rows = rows.at[positions.clip(0)].get(mode="promise_in_bounds")
        result = rows if positions.min() >= 0 else jnp.where(positions[:, None] >= 0, rows, result)
    if is_negated.any():
        result = jnp.where(is_negated, 1 - result if t == BOOL else -result, result)
    return jnp.broadcast_to(result, (len(handles), width))
