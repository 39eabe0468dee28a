"""The steps that a CPU kernel is made of, and the scratch memory in which values pass between them.

Straight-line code is cut into stretches because LLVM's time grows faster than a function's length. Whatever is not
straight-line code reads and writes contiguous regions of the scratch memory.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jrbd._compiler.cpu.target import Processor
from jrbd._compiler.graph.nodes import F32, FLOATS, SIZES, Data, Node, Table, Unsupported, all_nodes, entry_type

ALIGNMENT = 64


def lanes_for(nodes: Sequence[Node], target: Processor) -> int:
    """As many as one register holds of the widest float."""
    floats = {entry_type(t) for _, t, _, _ in all_nodes(nodes)}.intersection(FLOATS) or {F32}
    return target.vector_bytes // max(SIZES[t] for t in floats)


class Place(NamedTuple):
    """Where one value lies for all of `lanes` lanes. A table's entries follow one another from there."""

    offset: int
    lanes: int
    buffer: int | Data | None = None
    """One of the call's buffers, a constant table, or None for scratch memory."""

    def entry(self, t: str, position: int) -> "Place":
        return Place(self.offset + position * SIZES[t] * self.lanes, self.lanes, self.buffer)


class Store(NamedTuple):
    handle: int
    type: str
    place: Place


@dataclasses.dataclass
class Stretch:
    """Computes `order`. It loads from `homes` what it does not compute, and writes no place that it has yet to read."""

    nodes: Sequence[Node]
    homes: dict[int, Place]
    uniform: Sequence[bool]
    """For each node, whether it is the same in every lane."""
    lanes: int
    plain: str | None = None
    """The type of its nodes, if all are plain arithmetic that is written as assembly."""
    order: list[int] = dataclasses.field(default_factory=list)
    stores: dict[int, list[Store]] = dataclasses.field(default_factory=dict)
    """By the node that is stored."""
    copies: list[Store] = dataclasses.field(default_factory=list)
    """Stores of values that the stretch does not compute."""


class Math(NamedTuple):
    """An elementary function of `count` numbers in a row. `sincos` has two results."""

    name: str
    type: str
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    regions: list[int]
    """Of the arguments, then of the results."""


class Product(NamedTuple):
    """A matrix product in blocks, as `product.planned` lays it out. Its arrays hold offsets in scratch memory."""

    type: str
    width: int
    """Of its vectors: the lanes, or as many rows of a single problem."""
    row_blocks: np.ndarray
    """The first factor, by block, term and row."""
    terms: np.ndarray
    """For each term that a block of columns needs, its number and then the second factor's elements."""
    starts: np.ndarray
    """Where each block's terms begin, and where the last's end."""
    first: Place
    """Of the results, which follow it column by column."""
    offsets: tuple[np.ndarray, np.ndarray, np.ndarray]
    """Both factors and the results, as plain matrices."""


class Move(NamedTuple):
    """Copies a table. A source that has one lane is spread over the target's."""

    table: Table
    source: Place
    target: Place
    is_row: bool = False
    """Whether the target is the first row of a stack, in which the enclosing loop's step says the row."""


class Gather(NamedTuple):
    """Copies slots of `size` bytes from these offsets of scratch memory."""

    size: int
    sources: list[int]
    targets: list[int]
    buffer: int | None = None
    """Where the targets are, if not in scratch memory."""


class ScatterAdd(NamedTuple):
    """Clears a table, and adds `count` terms to it, each where its index says."""

    table: Table
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    indices: Place
    terms: Place
    target: Place


class Handover(NamedTuple):
    """Takes values from the lanes that work ahead to each step in its turn."""

    row: Table
    source: Place | list[int]
    """A table, or the offset of each value."""
    rows: int
    """The offset of one row for each lane."""
    target: Place


class Ahead(NamedTuple):
    """Work for as many steps of a loop as `counter` has lanes."""

    steps: list["Step"]
    counter: Place
    handovers: list[Handover]


class Count(NamedTuple):
    """Runs its steps `length` times, with the number of the step in `counter`."""

    steps: list["Step"]
    length: int
    is_reversed: bool
    counter: Place
    ahead: Ahead | None


class Repeat(NamedTuple):
    """Runs its steps while `flag` is true in any lane."""

    steps: list["Step"]
    flag: Place


class Branch(NamedTuple):
    """Runs its steps if `flag` is true in any lane, and `otherwise` if not."""

    steps: list["Step"]
    flag: Place
    otherwise: list["Step"]


Step = Stretch | Math | Product | Move | Gather | ScatterAdd | Count | Repeat | Branch


class Region(NamedTuple):
    """A row of slots in scratch memory."""

    start: int
    size: int
    slots: list[Place]


class Scratch:
    """Hands out one worker's scratch memory."""

    def __init__(self, target: Processor) -> None:
        self.target, self.size = target, 0

    def take(self, size: int, alignment: int = ALIGNMENT) -> int:
        offset = -(-self.size // alignment) * alignment
        self.size = offset + size
        if self.size >= 2**31:  # Offsets have 32 bits.
            raise Unsupported("it needs more than 2 GiB of working memory for each thread")
        return offset

    def slot(self, type_: str, lanes: int) -> Place:
        size = SIZES[type_] * lanes
        return Place(self.take(size, min(size, ALIGNMENT)), lanes)

    def table(self, table: Table, lanes: int) -> Place:
        return Place(self.take(table.size * SIZES[table.type] * lanes), lanes)

    def region(self, types: Iterable[str], lanes: int) -> Region:
        """Rows of equal types have equal layouts."""
        start = self.take(0)
        slots = [self.slot(t, lanes) for t in types]
        return Region(start, self.take(0) - start, slots)
