"""Cuts a scalar graph into steps."""

import collections
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from jrbd._compiler.cpu import product
from jrbd._compiler.cpu.ahead import Division, divided
from jrbd._compiler.cpu.order import Item, ordered, routine_of
from jrbd._compiler.cpu.placement import PLAIN_LENGTHS, STRETCH_LENGTH, Placement
from jrbd._compiler.cpu.plan import (
    Ahead,
    Branch,
    Count,
    Handover,
    Math,
    Move,
    Place,
    Repeat,
    ScatterAdd,
    Scratch,
    Store,
    Stretch,
    lanes_for,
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
from jrbd._compiler.graph.uniform import uniform_in_body, uniform_nodes


def prepared(function: Function, target: Processor) -> Function:
    return contracted(function) if target.has_fma else function


def _plain_types(nodes: Sequence[Node], items: Sequence[Item]) -> list[str | None]:
    """For each item, its type if it is in a long enough run of plain arithmetic of that type."""

    def type_of(item: Item) -> str | None:
        kind, t = ("math", "") if isinstance(item, list) else nodes[item][:2]
        return t if kind in ("add", "mul", "fma", "div") and t in FLOATS else None

    runs = [(t, len(list(run))) for t, run in itertools.groupby(items, type_of)]
    return [t if length >= PLAIN_LENGTHS.start else None for t, length in runs for _ in range(length)]


def _is_alias(node: Node) -> bool:
    """Whether a node is just a name for a place that is already filled."""
    kind, _, args, _ = node
    return kind in ("pick", "data") or (kind == "load" and args[1] == ZERO)


def _operand_homes(nodes: Sequence[Node], operands: dict[int, list[Place]]) -> dict[int, Place]:
    """Of the inputs of a loop's body that are among these operands."""
    inputs = ((i, *param) for i, (kind, _, _, param) in enumerate(nodes) if kind == "input")
    return {i: operands[operand][element] for i, operand, element in inputs if operand in operands}


class _Number(NamedTuple):
    """The new value of a carry that is no table."""

    handle: int
    type: str
    carry: Place
    is_replaceable: bool


class Block(Placement):
    """The steps that compute some of a graph's nodes."""

    def __init__(
        self,
        scratch: Scratch,
        nodes: Sequence[Node],
        order: Iterable[int],
        homes: dict[int, Place],
        uniform: Sequence[bool],
        lanes: int,
    ) -> None:
        super().__init__(scratch, nodes, homes, uniform, lanes)
        self._results: dict[int, list[Place]] = {}
        items = ordered(nodes, (i for i in order if nodes[i][0] not in LEAVES))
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

    def _join(self, whole: Table, parts: Sequence[int]) -> Place:
        place = rest = self.scratch.table(whole, self.lanes)
        for i in nodes_of(parts):
            part = self.nodes[i][1]
            self.steps.append(Move(part, self.homes[i], rest))
            rest = rest.entry(part.type, part.size)
        return place

    def _math(self, group: list[int]) -> None:
        name, t = routine_of(self.nodes[group[0]])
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

    def _body(
        self, function: Function, order: Iterable[int], homes: dict[int, Place], loop: Loop, args: Sequence[int]
    ) -> "Block":
        uniform = uniform_in_body(loop, function, [self.uniform[i] for i in nodes_of(args)])
        return Block(self.scratch, function.nodes, order, homes, uniform, self.lanes)

    def _branch(self, args: Sequence[int], loop: Loop) -> list[Place]:
        """Either side writes the results in place."""
        given, firsts = loop.split(args)
        flag = self.place_of(firsts[0], BOOL)
        nodes, (following,) = function = prepared(loop.body, self.scratch.target)
        homes = _operand_homes(nodes, {INVARIANTS: list(map(self._invariant, given, loop.invariants))})
        body = self._body(function, range(len(nodes)), homes, loop, args)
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
        numbers = [(handle, t) for handle, t in zip(firsts, loop.carries) if not isinstance(t, Table)]
        slots = iter(self._stage([handle for handle, _ in numbers], [t for _, t in numbers], lasts=False).slots)
        carries = [self._copy_of(x) if isinstance(t, Table) else next(slots) for x, t in zip(firsts, loop.carries)]
        stacks = [self.scratch.table(stack, self.lanes) for stack in loop.stacks]
        counter = self.scratch.slot(INDEX, 1)

        nodes, (_, *rows) = function = prepared(loop.body, self.scratch.target)
        homes = _operand_homes(nodes, {INVARIANTS: invariants, CARRIES: carries, STEP: [counter]})
        order, ahead = range(len(nodes)), None
        if self.lanes == 1 and (division := divided(function, loop.length)):
            order, ahead = division.in_turn, self._ahead(nodes, division, invariants, homes)
        body = self._body(function, order, homes, loop, args)
        carry_moves = body._carry_moves(function, loop.carries, carries)
        row_moves = [body._row_move(row, stack, place) for row, stack, place in zip(rows, loop.stacks, stacks)]
        steps = body.finish() + row_moves + carry_moves
        if loop.length is None:
            self.steps.append(Repeat(steps, carries[0]))
        else:
            self.steps.append(Count(steps, loop.length, loop.is_reversed, counter, ahead))
        return carries + stacks

    def _ahead(
        self, nodes: Sequence[Node], division: Division, invariants: list[Place], homes: dict[int, Place]
    ) -> Ahead:
        """The part of a loop's body that gives each step a lane. Adds to `homes` where a step finds its results."""
        scratch, lanes = self.scratch, lanes_for(nodes, self.scratch.target)
        counter = scratch.slot(INDEX, lanes)
        own_homes = _operand_homes(nodes, {INVARIANTS: invariants, STEP: [counter]})
        uniform = uniform_nodes(nodes, lambda operand, _: operand == INVARIANTS)
        block, handovers = Block(scratch, nodes, division.ahead, own_homes, uniform, lanes), []

        def handed_over(row: Table, source: Place | list[int]) -> Place:
            handovers.append(Handover(row, source, scratch.table(row, lanes).offset, scratch.table(row, 1)))
            return handovers[-1].target

        numbers = collections.defaultdict(list)
        for i in division.handed:
            if isinstance(t := nodes[i][1], Table):
                homes[i] = handed_over(t, block.table_of(handle_of(i)))
            else:
                numbers[t].append(i)
        for t, members in numbers.items():
            first = handed_over(Table(t, len(members)), [block.place_of(handle_of(i), t).offset for i in members])
            homes.update({i: first.entry(t, k) for k, i in enumerate(members)})
        return Ahead(block.finish(), counter, handovers)

    def _row_move(self, row: Sequence[int], stack: Table, place: Place) -> Move:
        if table := table_in(self.nodes, row):
            return Move(table, self.homes[node_of(row[0])], place, is_row=True)
        start = self._start_of(row, stack.type) or self._stage(row, [stack.type] * len(row)).slots[0]
        return Move(Table(stack.type, len(row)), start, place, is_row=True)

    def _replaceable(self, body: Function) -> list[bool]:
        """For each carry, whether its new value is computed after all that reads the old, and so may take its place."""
        computed = itertools.chain.from_iterable(stretch.order for stretch in self._written)
        times, last_read = {i: time for time, i in enumerate(computed)}, collections.defaultdict(float)
        for i, (_, _, args, _) in enumerate(self.nodes):
            for j in nodes_of(args):  # What a step of another kind reads may be copied for it at any time.
                last_read[j] = max(last_read[j], times.get(i, math.inf))
        last_read.update({i: math.inf for output in body.outputs for i in nodes_of(output)})
        inputs = ((i, *param) for i, (kind, _, _, param) in enumerate(self.nodes) if kind == "input")
        free_from = {k: last_read[i] for i, operand, k in inputs if operand == CARRIES}
        return [times.get(i, -1) >= free_from.get(k, 0) for k, i in enumerate(nodes_of(body.outputs[0]))]

    def _carry_moves(self, body: Function, types: Sequence[str | Table], carries: Sequence[Place]) -> list[Move]:
        """The moves that end a loop's step, after those of its rows. No move reads a carry, so any order will do."""
        moves, numbers = [], []
        for handle, t, carry, is_replaceable in zip(body.outputs[0], types, carries, self._replaceable(body)):
            if not isinstance(t, Table):
                numbers.append(_Number(handle, t, carry, is_replaceable))
            elif (source := self.homes[node_of(handle)]) != carry:
                moves.append(Move(t, self._copy_of(handle) if source in carries else source, carry))
        # Both rows of slots have one layout, so neighbours that must wait are moved together.
        spares = self.scratch.region([number.type for number in numbers], self.lanes).slots
        for number, spare in zip(numbers, spares):
            self.store(number.handle, number.type, number.carry if number.is_replaceable else spare)
        for is_replaceable, group in itertools.groupby(range(len(numbers)), lambda k: numbers[k].is_replaceable):
            if not is_replaceable:
                run = list(group)
                first, last = numbers[run[0]], numbers[run[-1]]
                as_bytes = Table(BOOL, last.carry.entry(last.type, 1).offset - first.carry.offset)
                moves.append(Move(as_bytes, Place(spares[run[0]].offset, 1), Place(first.carry.offset, 1)))
        return moves
