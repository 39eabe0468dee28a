"""Memory as a kernel's threads see it. Each writes only its own column of a slab, so none waits for another."""

import collections
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.memory import Layout, stored
from jrbd._compiler.graph.nodes import BOOL, Data, Node, Table


class Span(NamedTuple):
    """The values of a slab from `start` on. A position is a number, a traced scalar, or a number for each thread."""

    type: str
    ref: Any
    layout: Layout
    start: int
    lanes: Any
    """The block's slice of the batch."""

    def _shifted(self, position: Any, offset: int) -> Any:
        distance = self.start + offset
        if isinstance(position, int):
            return position + distance
        return lax.add(position, np.int32(distance)) if distance else position

    def _at(self, position: Any) -> Any:
        if self.layout == "shared":
            return position
        return (position, self.lanes) if self.layout == "by value" else (self.lanes, position)

    def read(self, position: Any = 0, offset: int = 0) -> Any:
        place = self._shifted(position, offset)
        if np.shape(place):
            x = mosaic.gathered(self.ref if self.layout == "shared" else self.ref.at[:, self.lanes], place)
        else:
            x = self.ref[self._at(place)]
        return lax.ne(x, np.int32(0)) if self.type == BOOL else x

    def write(self, x: Any, position: Any = 0, offset: int = 0) -> None:
        """At a position that all threads share."""
        x = as_stored(self.type, x)
        self.ref[self._at(self._shifted(position, offset))] = x if x.shape else mosaic.in_each_thread(x)

    def fill(self, source: "Span", size: int, position: Any = None) -> None:
        """Copies a table to this position, or to the start."""
        mosaic.count(size, lambda j, _: self.write(source.read(j), j if position is None else lax.add(position, j)))


def as_stored(t: str, x: Any) -> Any:
    return mosaic.select(x, np.array(1, stored(t)), np.array(0, stored(t))) if t == BOOL else x


def room_for(nodes: Iterable[Node]) -> dict[str, int]:
    """For each stored type, how many entries the tables that these nodes make have in all."""
    tables = []
    for kind, t, _, param in nodes:
        if kind == "pack":
            tables.append(t)
        elif kind == "loop":  # A carried table is held twice, so that carries can swap.
            tables += [result for result in (*param.carries, *param.results) if isinstance(result, Table)]
    room: dict[str, int] = collections.Counter()
    for table in tables:
        room[stored(table.type)] += table.size
    return room


class Workspace:
    """The tables of one kernel: its constant ones, and a slab of each type for those that it makes."""

    def __init__(self, constants: Mapping[Data, Any], refs: Mapping[str, Any], lanes: Any) -> None:
        self._constants, self._refs, self._lanes = constants, refs, lanes
        self._used: dict[str, int] = collections.Counter()
        self._spans: dict[Hashable, Span] = {}

    def constant(self, data: Data) -> Span:
        return Span(str(data.values.dtype), self._constants[data], "shared", 0, self._lanes)

    def take(self, owner: Hashable, table: Table) -> Span:
        """Room for a table. JAX may trace a loop's body twice, so an owner gets the same room each time."""
        if owner not in self._spans:
            kept = stored(table.type)
            self._spans[owner] = Span(table.type, self._refs[kept], "by value", self._used[kept], self._lanes)
            self._used[kept] += table.size
        return self._spans[owner]
