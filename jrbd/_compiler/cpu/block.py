"""Cuts a scalar graph into steps, and gives each value that passes between steps a place in scratch memory."""

import collections
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jrbd._compiler.cpu import product
from jrbd._compiler.cpu.plan import (
    Branch,
    Count,
    Gather,
    Math,
    Move,
    Place,
    Region,
    Repeat,
    ScatterAdd,
    Scratch,
    Step,
    Store,
    Stretch,
)
from jrbd._compiler.cpu.target import Processor
from jrbd._compiler.graph.contract import contracted
from jrbd._compiler.graph.nodes import (
    BOOL,
    CARRIES,
    FLOATS,
    INDEX,
    INVARIANTS,
    LEAVES,
    SIZES,
    STEP,
    ZERO,
    Function,
    Loop,
    Node,
    Table,
    handle_of,
    is_negated,
    node_of,
    nodes_of,
    table_in,
)
from jrbd._compiler.graph.uniform import uniform_in_body

STRETCH_LENGTH = 600
# A plain stretch, with its loads and stores, fits the processor's cache of decoded instructions.
PLAIN_LENGTHS = range(48, 1500)


def prepared(function: Function, target: Processor) -> Function:
    return contracted(function) if target.has_fma else function


def _routine(node: Node) -> tuple[str, str]:
    _, t, _, name = node
    return "sincos" if name in ("sin", "cos") else name, t


def _grouped(nodes: Sequence[Node], order: Sequence[int]) -> list[int | list[int]]:
    """`order`, with elementary functions moved as early as they can go, in groups that one call computes.

    A call clobbers every vector register, so it is cheapest before there is much in them.
    """
    if not any(nodes[i][0] == "math" for i in order):
        return list(order)
    depth = [0] * len(nodes)
    for i in order:
        depth[i] = max([depth[j] for j in nodes_of(nodes[i][2])], default=0) + (nodes[i][0] == "math")
    deadline = [len(nodes)] * len(nodes)
    before, groups = collections.defaultdict(list), collections.defaultdict(dict)
    for i in reversed(order):
        if nodes[i][0] == "math":
            deadline[i] = depth[i]
            groups[depth[i]].setdefault(_routine(nodes[i]), []).append(i)
        else:
            before[deadline[i]].append(i)
        for j in nodes_of(nodes[i][2]):
            deadline[j] = min(deadline[j], deadline[i])
    items: list[int | list[int]] = []
    for stage in sorted({*before, *groups}):
        items += reversed(before[stage])
        items += [group[::-1] for group in groups[stage].values()]
    return items


def _plain_types(nodes: Sequence[Node], items: Sequence[int | list[int]]) -> list[str | None]:
    """For each item, its type if it is in a long enough run of plain arithmetic of that type."""

    def type_of(item: int | list[int]) -> str | None:
        kind, t = ("math", "") if isinstance(item, list) else nodes[item][:2]
        return t if kind in ("add", "mul", "fma", "div") and t in FLOATS else None

    runs = [(t, len(list(run))) for t, run in itertools.groupby(items, type_of)]
    return [t if length >= PLAIN_LENGTHS.start else None for t, length in runs for _ in range(length)]


def _is_alias(node: Node) -> bool:
    """Whether a node is just a name for a place that is already filled."""
    kind, _, args, _ = node
    return kind in ("pick", "data") or (kind == "load" and args[1] == ZERO)


class Block:
    """The steps that compute some of a graph's nodes. `homes` holds the places of the nodes computed before."""

    def __init__(
        self,
        scratch: Scratch,
        nodes: Sequence[Node],
        order: Iterable[int],
        homes: dict[int, Place],
        uniform: Sequence[bool],
        lanes: int,
    ) -> None:
        self.scratch, self.nodes, self.homes, self.uniform, self.lanes = scratch, nodes, homes, uniform, lanes
        self.steps: list[Step] = []
        self._stretches: dict[int, Stretch] = {}
        self._written: list[Stretch] = []
        """In their order, with those that stand in for a branch that is skipped."""
        self._places: dict[tuple[int, str], Place] = {}
        self._results: dict[int, list[Place]] = {}
        self._is_sealed = False
        """Whether the last stretch is to take no more."""
        items = _grouped(nodes, [i for i in order if nodes[i][0] not in LEAVES])
        work = [item for item in items if isinstance(item, list) or not _is_alias(nodes[item])]
        plain_types = iter(_plain_types(nodes, work) if scratch.target.is_assembled else [None] * len(work))
        for item in items:
            if isinstance(item, list):
                next(plain_types)
                self._math(item)
            elif _is_alias(nodes[item]):
                homes[item] = self._aliased(nodes[item])
            else:
                self._compute(item, next(plain_types))

    def _aliased(self, node: Node) -> Place:
        kind, t, args, param = node
        if kind == "data":
            return Place(0, 1, param)
        source = node_of(args[0])
        return self._results[source][param] if kind == "pick" else self.homes[source].entry(t, param)

    def _compute(self, i: int, plain: str | None) -> None:
        kind, t, args, param = self.nodes[i]
        if kind == "matmul":
            self._results[i] = self._product(t, args, param)
        elif kind == "loop":
            self._results[i] = self._branch(args, param) if param.is_branch else self._loop(args, param)
        elif kind == "pack":
            self.homes[i] = self._stage(args, [t.type] * t.size).slots[0]
            self._is_sealed = True  # A stretch makes its copies last, so it could not load from this table.
        elif kind == "join":
            self.homes[i] = self._join(t, args)
        elif kind == "scatter_add":
            self.homes[i] = self.scratch.table(t, self.lanes)
            count = self.nodes[node_of(args[0])][1].size
            self.steps.append(ScatterAdd(t, count, self.table_of(args[0]), self.table_of(args[1]), self.homes[i]))
        else:
            stretch = self._stretches[i] = self._open_stretch(plain)
            stretch.order.append(i)

    def _open_stretch(self, plain: str | None = None) -> Stretch:
        last = self.steps[-1] if self.steps and not self._is_sealed else None
        length = PLAIN_LENGTHS.stop if plain else STRETCH_LENGTH
        if not isinstance(last, Stretch) or last.plain != plain or len(last.order) + len(last.copies) >= length:
            last = Stretch(self.nodes, self.homes, self.uniform, self.lanes, plain)
            self.steps.append(last)
            self._written.append(last)
            self._is_sealed = False
        return last

    def store(self, handle: int, type_: str, place: Place, *, lasts: bool = True) -> None:
        """Has a value written to a place of its own, from where later steps may read it too if it `lasts`."""
        node, store = node_of(handle), Store(handle, type_, place)
        if node not in self._stretches:
            self._open_stretch().copies.append(store)
            return
        self._stretches[node].stores.setdefault(node, []).append(store)
        if lasts and place.buffer is None and not is_negated(handle):
            self.homes.setdefault(node, place)

    def write_output(self, handles: dict[int, int], type_: str, buffer: int) -> None:
        """Has values written at these offsets of a buffer. Many that only need copying take a loop, not code each."""
        copied = {offset: handle for offset, handle in handles.items() if node_of(handle) not in self._stretches}
        copied = copied if len(copied) > STRETCH_LENGTH else {}
        for offset, handle in handles.items():
            if offset not in copied:
                self.store(handle, type_, Place(offset, 1, buffer))
        if sources := [self.place_of(handle, type_).offset for handle in copied.values()]:
            self.steps.append(Gather(SIZES[type_], sources, list(copied), buffer))

    def place_of(self, handle: int, type_: str) -> Place:
        """A slot of scratch memory that holds a value, in every lane, for as long as the block runs."""
        place = self._places.get((handle, type_))
        if place is None:
            place = None if is_negated(handle) else self.homes.get(node_of(handle))
            if place is None or place.lanes != self.lanes or place.buffer is not None:
                place = self.scratch.slot(type_, self.lanes)
                self.store(handle, type_, place)
            self._places[handle, type_] = place
        return place

    def table_of(self, handle: int) -> Place:
        """Where a table is, with all the block's lanes."""
        place = self.homes[node_of(handle)]
        return place if place.lanes == self.lanes else self._copy_of(handle)

    def _copy_of(self, handle: int) -> Place:
        table = self.nodes[node_of(handle)][1]
        copy = self.scratch.table(table, self.lanes)
        self.steps.append(Move(table, self.homes[node_of(handle)], copy))
        return copy

    def _join(self, whole: Table, parts: Sequence[int]) -> Place:
        place = rest = self.scratch.table(whole, self.lanes)
        for i in nodes_of(parts):
            part = self.nodes[i][1]
            self.steps.append(Move(part, self.homes[i], rest))
            rest = rest.entry(part.type, part.size)
        return place

    def _stage(self, values: Sequence[int], types: Sequence[str], lasts: bool = True) -> Region:
        region = self.scratch.region(types, self.lanes)
        for handle, t, place in zip(values, types, region.slots, strict=True):
            self.store(handle, t, place, lasts=lasts)
        return region

    def _math(self, group: list[int]) -> None:
        name, t = _routine(self.nodes[group[0]])
        arguments = {args: k for k, args in enumerate(dict.fromkeys(self.nodes[i][2] for i in group))}
        padding = -len(arguments) % max(self.scratch.target.vector_bytes // (SIZES[t] * self.lanes), 1)
        types = [t] * (len(arguments) + padding)
        ins = [self._stage([*column, *[ZERO] * padding], types) for column in zip(*arguments)]
        outs = [self.scratch.region(types, self.lanes) for _ in range(1 + (name == "sincos"))]
        self.steps.append(Math(name, t, len(arguments) * self.lanes, [region.start for region in ins + outs]))
        for i in group:
            _, _, args, function = self.nodes[i]
            self.homes[i] = outs[function == "cos"].slots[arguments[args]]

    def _product(self, t: str, args: Sequence[int], shape: tuple[int, int, int]) -> list[Place]:
        m, k, n = shape
        offsets = np.array([product.ABSENT if handle == ZERO else self.place_of(handle, t).offset for handle in args])
        left, right = offsets[: m * k].reshape(m, k), offsets[m * k :].reshape(k, n)
        steps, results = product.planned(self.scratch, t, self.lanes, left, right, self.place_of(ZERO, t).offset)
        self.steps += steps
        return [Place(offset, self.lanes) for offset in results.ravel().tolist()]

    def _invariant(self, handle: int, t: str | Table) -> Place:
        """A loop reads a table where it is, and likewise a value that has one place for all lanes."""
        if isinstance(t, Table):
            return self.homes[node_of(handle)]
        home = None if is_negated(handle) else self.homes.get(node_of(handle))
        return home if home is not None and home.lanes == 1 else self.place_of(handle, t)

    def _stage_numbers(self, values: Sequence[int], types: Sequence[str | Table], lasts: bool) -> Region:
        """Those of a loop's carries that are not tables."""
        numbers = [(handle, t) for handle, t in zip(values, types) if not isinstance(t, Table)]
        return self._stage([handle for handle, _ in numbers], [t for _, t in numbers], lasts)

    def _body(self, args: Sequence[int], loop: Loop, operands: dict[int, list[Place]]) -> tuple["Block", list[Any]]:
        """A loop's body, whose operands have these places, and its outputs."""
        function = prepared(loop.body, self.scratch.target)
        inputs = ((i, param) for i, (kind, _, _, param) in enumerate(function.nodes) if kind == "input")
        homes = {i: operands[operand][element] for i, (operand, element) in inputs}
        uniform = uniform_in_body(loop, function, [self.uniform[i] for i in nodes_of(args)])
        body = Block(self.scratch, function.nodes, range(len(function.nodes)), homes, uniform, self.lanes)
        return body, function.outputs

    def _branch(self, args: Sequence[int], loop: Loop) -> list[Place]:
        """Either side writes the results in place."""
        given, firsts = loop.split(args)
        flag = self.place_of(firsts[0], BOOL)
        body, (following,) = self._body(args, loop, {INVARIANTS: list(map(self._invariant, given, loop.invariants))})
        slots = iter(self.scratch.region([t for t in loop.carries if not isinstance(t, Table)], self.lanes).slots)
        results = [self.scratch.table(t, self.lanes) if isinstance(t, Table) else next(slots) for t in loop.carries]
        taken, skipped, copies = [], [], []
        # Nothing reads the first result, which is the flag.
        for first, last, t, place in list(zip(firsts, following, loop.carries, results))[1:]:
            if isinstance(t, Table):
                taken.append(Move(t, body.homes[node_of(last)], place))
                skipped.append(Move(t, self.homes[node_of(first)], place))
            else:
                body.store(last, t, place)
                copies.append(Store(first, t, place))
        for start in range(0, len(copies), STRETCH_LENGTH):
            part = copies[start : start + STRETCH_LENGTH]
            self._written.append(Stretch(self.nodes, self.homes, self.uniform, self.lanes, copies=part))
            skipped.append(self._written[-1])
        self.steps.append(Branch(body.finish() + taken, flag, skipped))
        return results

    def _loop(self, args: Sequence[int], loop: Loop) -> list[Place]:
        given, firsts = loop.split(args)
        invariants = list(map(self._invariant, given, loop.invariants))
        numbers = self._stage_numbers(firsts, loop.carries, lasts=False)
        slots = iter(numbers.slots)
        carries = [self._copy_of(x) if isinstance(t, Table) else next(slots) for x, t in zip(firsts, loop.carries)]
        stacks = [self.scratch.table(stack, self.lanes) for stack in loop.stacks]
        counter = self.scratch.slot(INDEX, 1)

        body, (following, *rows) = self._body(args, loop, {INVARIANTS: invariants, CARRIES: carries, STEP: [counter]})
        moves = [body._row_move(row, stack, place) for row, stack, place in zip(rows, loop.stacks, stacks)]
        moves += body._carry_moves(following, loop.carries, carries, numbers)
        steps = body.finish() + moves
        if loop.length is None:
            self.steps.append(Repeat(steps, carries[0]))
        else:
            self.steps.append(Count(steps, loop.length, loop.is_reversed, counter))
        return carries + stacks

    def _row_move(self, row: Sequence[int], stack: Table, place: Place) -> Move:
        if table := table_in(self.nodes, row):
            return Move(table, self.homes[node_of(row[0])], place, is_row=True)
        start = self._start_of(row, stack.type) or self._stage(row, [stack.type] * len(row)).slots[0]
        return Move(Table(stack.type, len(row)), start, place, is_row=True)

    def _start_of(self, row: Sequence[int], t: str) -> Place | None:
        """The first value's place, if the others already follow it, as the results of a branch do."""
        places = [None if is_negated(handle) else self.homes.get(node_of(handle)) for handle in row]
        first = places[0]
        return first if first and places == [first.entry(t, k) for k in range(len(row))] else None

    def _carry_moves(
        self, following: Sequence[int], types: Sequence[str | Table], carries: Sequence[Place], numbers: Region
    ) -> list[Move]:
        """The moves that end a loop's step, after those of its rows. None reads a carry, so any order will do."""
        new = self._stage_numbers(following, types, lasts=True)
        moves = [Move(Table(BOOL, new.size), Place(new.start, 1), Place(numbers.start, 1))] if new.size else []
        for handle, t, carry in zip(following, types, carries):
            if isinstance(t, Table) and (source := self.homes[node_of(handle)]) != carry:
                moves.append(Move(t, self._copy_of(handle) if source in carries else source, carry))
        return moves

    def finish(self, keep: Iterable[int] = ()) -> list[Step]:
        """Gives a slot to each value that a later stretch reads, or that is in `keep`. Slots are reused."""
        stretches = self._written
        last_read: dict[int, int] = {}
        for k, stretch in enumerate(stretches):
            read = [handle for i in stretch.order for handle in self.nodes[i][2]]
            last_read.update(dict.fromkeys(nodes_of(read + [store.handle for store in stretch.copies]), k))
        last_read.update(dict.fromkeys(keep, len(stretches)))
        free, released = collections.defaultdict(list), collections.defaultdict(list)
        for k, stretch in enumerate(stretches):
            for i in stretch.order:
                if last_read.get(i, k) > k and i not in self.homes:
                    t = self.nodes[i][1]
                    place = self.homes[i] = free[t].pop() if free[t] else self.scratch.slot(t, self.lanes)
                    stretch.stores.setdefault(i, []).append(Store(handle_of(i), t, place))
                    released[last_read[i]].append((t, place))
            for t, place in released.pop(k, ()):
                free[t].append(place)
        return self.steps
