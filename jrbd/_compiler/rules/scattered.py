"""Arrays with a few terms added at traced places, as the gradient of a look-up is.

The terms are kept as a list through sums, branches and loops, and are added in one `scatter_add` when the array is
read. A look-up's gradient then costs what the look-up does, however large the table.
"""

import dataclasses
import functools

import numpy as np

from jrbd._compiler.graph.builder import Graph
from jrbd._compiler.graph.nodes import INDEX, Table
from jrbd._compiler.rules import rolled, tables
from jrbd._compiler.rules.body import as_table
from jrbd._compiler.rules.call import Handles, Typed


@dataclasses.dataclass(eq=False)
class Scattered:
    """`base`, with each of `terms` added at the flat index in `places`."""

    graph: Graph
    type: str
    base: Handles
    places: Handles
    terms: Handles

    @property
    def shape(self) -> tuple[int, ...]:
        return self.base.shape

    @functools.cached_property
    def dense(self) -> Handles:
        g, t = self.graph, self.type
        if not self.terms.size:
            return self.base
        args = as_table(g, INDEX, self.places), as_table(g, t, self.terms)
        sums = g.node("scatter_add", Table(t, self.base.size), args)
        return rolled.added(g, t, self.base, tables.entries(sums, self.shape))


Value = Handles | Scattered


def dense(x: Value) -> Handles:
    return x.dense if isinstance(x, Scattered) else x


def base_of(x: Value) -> Handles:
    return x.base if isinstance(x, Scattered) else x


def parts_of(t: str, x: Value) -> list[Typed]:
    """The arrays that a value is made of."""
    if isinstance(x, Scattered):
        return [Typed(t, x.base), Typed(INDEX, x.places), Typed(t, x.terms)]
    return [Typed(t, x)]


def with_terms(graph: Graph, t: str, base: Handles, sources: list[Value]) -> Value:
    """`base`, with the listed terms of all of `sources`."""
    listed = [x for x in sources if isinstance(x, Scattered)]
    if not listed:
        return base
    places = np.concatenate([x.places.ravel() for x in listed])
    return Scattered(graph, t, base, places, np.concatenate([x.terms.ravel() for x in listed]))


def added(graph: Graph, t: str, a: Value, b: Value) -> Value:
    """The sum of two values of one shape."""
    return with_terms(graph, t, rolled.added(graph, t, base_of(a), base_of(b)), [a, b])


def reshaped(x: Value, shape: tuple[int, ...]) -> Value:
    return dataclasses.replace(x, base=x.base.reshape(shape)) if isinstance(x, Scattered) else x.reshape(shape)
