"""Cuts a scalar graph into steps, and gives each value that passes between steps a place in scratch memory.

Straight-line code is cut into segments because LLVM's time grows faster than a function's length. Whatever is not
straight-line code reads and writes contiguous regions of the scratch memory.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jrbd._compiler.contract import contracted
from jrbd._compiler.cpu.target import Target
from jrbd._compiler.graph import FLOATS, SIZES, ZERO, Function, Loop, Node

SEGMENT_LENGTH = 600
# A plain segment, with its loads and stores, fits the processor's cache of decoded instructions.
PLAIN_LENGTHS = range(48, 1500)
ALIGNMENT = 64


class Place(NamedTuple):
    """Where one value lies for all of `lanes` lanes: in scratch memory, or in one of the call's buffers."""

    offset: int
    lanes: int
    buffer: int | None = None


class Store(NamedTuple):
    handle: int
    type: str
    place: Place


@dataclasses.dataclass
class Segment:
    """Computes `order`. It loads from `homes` what it does not compute, and never writes a place that it reads."""

    nodes: Sequence[Node]
    homes: dict[int, Place]
    lanes: int
    plain: str | None = None
    """The type of its nodes, if all are plain arithmetic that is written as assembly."""
    order: list[int] = dataclasses.field(default_factory=list)
    stores: dict[int, list[Store]] = dataclasses.field(default_factory=dict)
    """By the node that is stored."""
    copies: list[Store] = dataclasses.field(default_factory=list)
    """Stores of values that the segment does not compute."""


class Math(NamedTuple):
    """An elementary function of `count` numbers in a row. `sincos` has two results."""

    name: str
    type: str
    count: int  # pyright: ignore[reportIncompatibleMethodOverride]
    regions: list[int]
    """Of the arguments, then of the results."""


class Product(NamedTuple):
    """A matrix product. The second factor is stored column by column."""

    type: str
    lanes: int
    shape: tuple[int, int, int]
    regions: list[int]


class Move(NamedTuple):
    """Copies `size` bytes."""

    source: int
    target: int
    size: int


class Gather(NamedTuple):
    """Copies slots of `size` bytes. Where a table has several rows, each iteration of the enclosing loop takes one."""

    size: int
    sources: list[list[int]]
    targets: list[list[int]]
    buffer: int | None = None
    """Where the targets are, if not in scratch memory."""


class Repeat(NamedTuple):
    """Runs its steps `length` times or, if that is None, while `flag` is true in any lane."""

    steps: list["Step"]
    length: int | None
    flag: Place | None


Step = Segment | Math | Product | Move | Gather | Repeat


class Scratch:
    """Hands out one worker's scratch memory."""

    def __init__(self, target: Target) -> None:
        self.target, self.size = target, 0

    def take(self, size: int, alignment: int = ALIGNMENT) -> int:
        offset = -(-self.size // alignment) * alignment
        self.size = offset + size
        return offset

    def slot(self, type_: str, lanes: int) -> Place:
        size = SIZES[type_] * lanes
        return Place(self.take(size, min(size, ALIGNMENT)), lanes)

    def region(self, types: Iterable[str], lanes: int) -> tuple[int, int, list[Place]]:
        """Where a row of slots starts, its size, and the slots. Rows of equal types have equal layouts."""
        start = self.take(0)
        places = [self.slot(t, lanes) for t in types]
        return start, self.take(0) - start, places


def prepared(function: Function, target: Target) -> Function:
    return contracted(function) if target.has_fma else function


def _routine(node: Node) -> tuple[str, str]:
    return "sincos" if node[3] in ("sin", "cos") else node[3], node[1]


def _grouped(nodes: Sequence[Node], order: Sequence[int]) -> list[int | list[int]]:
    """`order`, with elementary functions moved as early as they can go, in groups that one call computes.

    A call clobbers every vector register, so it is cheapest before there is much in them.
    """
    if not any(nodes[i][0] == "math" for i in order):
        return list(order)
    depth = [0] * len(nodes)
    for i in order:
        depth[i] = max([depth[h >> 1] for h in nodes[i][2]], default=0) + (nodes[i][0] == "math")
    deadline = [len(nodes)] * len(nodes)
    before, groups = collections.defaultdict(list), collections.defaultdict(dict)
    for i in reversed(order):
        if nodes[i][0] == "math":
            deadline[i] = depth[i]
            groups[depth[i]].setdefault(_routine(nodes[i]), []).append(i)
        else:
            before[deadline[i]].append(i)
        for handle in nodes[i][2]:
            deadline[handle >> 1] = min(deadline[handle >> 1], deadline[i])
    stages = sorted({*before, *groups})
    return [item for d in stages for item in (*reversed(before[d]), *(group[::-1] for group in groups[d].values()))]


def _plain_types(nodes: Sequence[Node], items: Sequence[int | list[int]]) -> list[str | None]:
    """For each item, its type if it is in a long enough run of plain arithmetic of that type."""

    def type_of(item: int | list[int]) -> str | None:
        kind, t = ("math", "") if isinstance(item, list) else nodes[item][:2]
        return t if kind in ("add", "mul", "fma", "div") and t in FLOATS else None

    runs = [(t, len(list(run))) for t, run in itertools.groupby(items, type_of)]
    return [t if length >= PLAIN_LENGTHS.start else None for t, length in runs for _ in range(length)]


class Block:
    """The steps that compute some of a graph's nodes. `homes` holds the places of the nodes computed before."""

    def __init__(
        self, scratch: Scratch, nodes: Sequence[Node], order: Iterable[int], homes: dict[int, Place], lanes: int
    ) -> None:
        self.scratch, self.nodes, self.homes, self.lanes = scratch, nodes, homes, lanes
        self.steps: list[Step] = []
        self._segments: dict[int, Segment] = {}
        self._places: dict[tuple[int, str], Place] = {}
        results: dict[int, list[Place]] = {}
        items = _grouped(nodes, [i for i in order if nodes[i][0] not in ("const", "input")])
        plain_types = _plain_types(nodes, items) if scratch.target.is_assembled else [None] * len(items)
        for item, plain in zip(items, plain_types):
            if isinstance(item, list):
                self._math(item)
                continue
            kind, t, args, param = nodes[item]
            if kind == "pick":
                homes[item] = results[args[0] >> 1][param]
            elif kind == "matmul":
                results[item] = self._product(t, args, param)
            elif kind == "loop":
                results[item] = self._loop(args, param)
            else:
                segment = self._segments[item] = self._open_segment(plain)
                segment.order.append(item)

    def _open_segment(self, plain: str | None = None) -> Segment:
        last, length = self.steps[-1] if self.steps else None, PLAIN_LENGTHS.stop if plain else SEGMENT_LENGTH
        if not isinstance(last, Segment) or last.plain != plain or len(last.order) + len(last.copies) >= length:
            last = Segment(self.nodes, self.homes, self.lanes, plain)
            self.steps.append(last)
        return last

    def store(self, handle: int, type_: str, place: Place, *, lasts: bool = True) -> None:
        """Has a value written to a place of its own, from where later steps may read it too if it `lasts`."""
        node, store = handle >> 1, Store(handle, type_, place)
        if node not in self._segments:
            self._open_segment().copies.append(store)
            return
        self._segments[node].stores.setdefault(node, []).append(store)
        if lasts and place.buffer is None and not handle & 1:
            self.homes.setdefault(node, place)

    def write_output(self, handles: dict[int, int], type_: str, buffer: int) -> None:
        """Has values written at these offsets of a buffer. Many that only need copying take a loop, not code each."""
        copied = {offset: handle for offset, handle in handles.items() if handle >> 1 not in self._segments}
        copied = copied if len(copied) > SEGMENT_LENGTH else {}
        for offset, handle in handles.items():
            if offset not in copied:
                self.store(handle, type_, Place(offset, 1, buffer))
        if sources := [self.place_of(handle, type_).offset for handle in copied.values()]:
            self.steps.append(Gather(SIZES[type_], [sources], [list(copied)], buffer))

    def place_of(self, handle: int, type_: str) -> Place:
        """A slot that holds a value, in every lane, for as long as the block runs."""
        place = self._places.get((handle, type_))
        if place is None:
            place = None if handle & 1 else self.homes.get(handle >> 1)
            if place is None or place.lanes != self.lanes or place.buffer is not None:
                place = self.scratch.slot(type_, self.lanes)
                self.store(handle, type_, place)
            self._places[handle, type_] = place
        return place

    def _gathers(self, types: Sequence[str], sources: list[list[Place]], targets: list[list[Place]]) -> list[Step]:
        gathers: list[Step] = []
        for size in sorted({SIZES[t] for t in types}):
            columns = [k for k, t in enumerate(types) if SIZES[t] == size]
            reads, writes = ([[row[k].offset for k in columns] for row in rows] for rows in (sources, targets))
            gathers.append(Gather(size * self.lanes, reads, writes))
        return gathers

    def _stage(self, values: Sequence[int], types: Sequence[str], lasts: bool = True) -> tuple[int, int, list[Place]]:
        region = self.scratch.region(types, self.lanes)
        for handle, t, place in zip(values, types, region[2], strict=True):
            self.store(handle, t, place, lasts=lasts)
        return region

    def _math(self, group: list[int]) -> None:
        name, t = _routine(self.nodes[group[0]])
        arguments = {args: k for k, args in enumerate(dict.fromkeys(self.nodes[i][2] for i in group))}
        padding = -len(arguments) % max(self.scratch.target.vector_bytes // (SIZES[t] * self.lanes), 1)
        types = [t] * (len(arguments) + padding)
        ins = [self._stage([*column, *[ZERO] * padding], types) for column in zip(*arguments)]
        outs = [self.scratch.region(types, self.lanes) for _ in range(1 + (name == "sincos"))]
        self.steps.append(Math(name, t, len(arguments) * self.lanes, [region[0] for region in ins + outs]))
        for i in group:
            self.homes[i] = outs[self.nodes[i][3] == "cos"][2][arguments[self.nodes[i][2]]]

    def _product(self, t: str, args: Sequence[int], shape: tuple[int, int, int]) -> list[Place]:
        m, k, n = shape
        columns = [handle for j in range(n) for handle in args[m * k + j :: n]]
        sources = [self.place_of(handle, t) for handle in (*args[: m * k], *columns)]
        a, b, c = (self.scratch.region([t] * size, self.lanes) for size in (m * k, k * n, m * n))
        self.steps += self._gathers([t] * len(sources), [sources], [a[2] + b[2]])
        self.steps.append(Product(t, self.lanes, shape, [a[0], b[0], c[0]]))
        return c[2]

    def _loop(self, args: Sequence[int], loop: Loop) -> list[Place]:
        scratch, lanes, rest, length = self.scratch, self.lanes, iter(args), loop.length or 0
        invariants = []
        for t, handle in zip(loop.invariants, rest):
            invariants.append(self.homes.get(handle >> 1) if self._is_shared(handle) else self.place_of(handle, t))
        carries = self._stage(list(itertools.islice(rest, len(loop.carries))), loop.carries, lasts=False)
        xs = [[self.place_of(handle, t) for t, handle in zip(loop.inputs, rest)] for _ in range(length)]
        ys = [scratch.region(loop.outputs, lanes)[2] for _ in range(length)]
        x, (nodes, outputs) = scratch.region(loop.inputs, lanes)[2], prepared(loop.body, scratch.target)
        operands = invariants, carries[2], x
        homes = {i: operands[param[0]][param[1]] for i, (kind, _, _, param) in enumerate(nodes) if kind == "input"}
        body = Block(scratch, nodes, range(len(nodes)), homes, lanes)
        new, y = body._stage(outputs[0], loop.carries), list(map(body.place_of, outputs[1], loop.outputs))
        steps = [*self._gathers(loop.inputs, xs, [x]), *body.finish(), *self._gathers(loop.outputs, [y], ys)]
        steps.append(Move(new[0], carries[0], carries[1]))
        self.steps.append(Repeat(steps, loop.length, None if length else carries[2][0]))
        return carries[2] + [place for row in ys for place in row]

    def _is_shared(self, handle: int) -> bool:
        """Whether a value already has one place for all lanes."""
        return not handle & 1 and handle >> 1 in self.homes and self.homes[handle >> 1].lanes == 1

    def finish(self, keep: Iterable[int] = ()) -> list[Step]:
        """Gives a slot to each value that a later segment reads, or that is in `keep`. Slots are reused."""
        segments = [step for step in self.steps if isinstance(step, Segment)]
        last_read: dict[int, int] = {}
        for k, segment in enumerate(segments):
            last_read.update({h >> 1: k for i in segment.order for h in self.nodes[i][2]})
            last_read.update({store.handle >> 1: k for store in segment.copies})
        last_read.update(dict.fromkeys(keep, len(segments)))
        free, released = collections.defaultdict(list), collections.defaultdict(list)
        for k, segment in enumerate(segments):
            for i in segment.order:
                if last_read.get(i, k) > k and i not in self.homes:
                    t = self.nodes[i][1]
                    place = self.homes[i] = free[t].pop() if free[t] else self.scratch.slot(t, self.lanes)
                    segment.stores.setdefault(i, []).append(Store(2 * i, t, place))
                    released[last_read[i]].append((t, place))
            for t, place in released.pop(k, ()):
                free[t].append(place)
        return self.steps
