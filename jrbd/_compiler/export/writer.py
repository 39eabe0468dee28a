"""Turns a scalar graph into statements. What is read once joins its reader's expression, and variables are reused."""

import collections
import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from jrbd._compiler.export.language import Array, Expression, Factors, Language, arithmetic
from jrbd._compiler.graph.nodes import (
    BOOL,
    CARRIES,
    F32,
    F64,
    I32,
    I64,
    INDEX,
    INVARIANTS,
    STEP,
    ZERO,
    Data,
    Function,
    Loop,
    Node,
    Table,
    argument_types,
    constant_value,
    is_negated,
    node_of,
    nodes_of,
    table_in,
    unsigned,
)

_PREFIXES = {F64: "t", F32: "s", I32: "i", I64: "n", BOOL: "b"}
_LONGEST_TERM = 44  # Two of these make a line.


class _Value(NamedTuple):
    term: Expression
    holds: tuple[str, ...] = ()
    """The variables that must keep their values until the term is written out."""


def written(language: Language, name: str, function: Function, ins: Sequence[Array], outs: Sequence[Array]) -> str:
    """The source of a function."""
    (nodes, outputs), writer = function, _Writer(language)
    names = language.argument_names([x.name for x in ins])

    def operand(t: str | Table, k: int, element: int) -> Expression:
        if isinstance(t, Table):
            return Expression(language.operand_table(names[k]))
        return language.argument(t, Expression(f"{names[k]}[{element}]"))

    tables = {k: output[0] for k, output in enumerate(outputs) if table_in(nodes, output)}
    stores = [
        (f"out{k}[{j}]", out.type, handle)
        for k, (out, output) in enumerate(zip(outs, outputs))
        for j, handle in enumerate(output)
        if handle != ZERO and k not in tables
    ]
    scope = _Scope(writer, nodes, operand)
    scope.write(stores)
    for k, handle in tables.items():
        writer.lines += language.result_table(k, scope.table(handle), nodes[node_of(handle)][1])
    return "\n".join(language.function(name, ins, outs, writer.variables, writer.preamble + writer.lines)) + "\n"


class _Writer:
    """The lines so far, and how many reads each variable still waits for."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.lines: list[str] = []
        self.preamble: list[str] = []
        """The constant tables."""
        self._constants: dict[Data, str] = {}
        self.variables: dict[str, str] = {}
        self.numbers = itertools.count()
        self._counts: collections.Counter[str] = collections.Counter()
        self._waiting: collections.Counter[str] = collections.Counter()
        self._free: dict[str, list[int]] = collections.defaultdict(list)

    def release(self, values: Iterable[_Value]) -> None:
        for name in (name for value in values for name in value.holds):
            self._waiting[name] -= 1
            if not self._waiting[name]:
                heapq.heappush(self._free[self.variables[name]], int(name[1:]))

    def retain(self, value: _Value, reads: int) -> _Value:
        for name in value.holds:
            self._waiting[name] += reads
        return value

    def assign(self, target: str, value: _Value) -> None:
        self.lines.append(f"{target} = {value.term.text}{self.language.end}")
        self.release([value])

    def variable(self, t: str, value: _Value, reads: int = 1) -> _Value:
        """Puts a value in a variable, which is free again after so many reads."""
        self.release([value])
        if not self._free[t]:
            self._free[t].append(self._counts[t])
            self._counts[t] += 1
        name = f"{_PREFIXES[t]}{heapq.heappop(self._free[t])}"
        self.variables[name] = t
        self.assign(name, _Value(self.language.typed(t, value.term)))
        return self.retain(_Value(Expression(name), (name,)), reads)

    def table(self, name: str, t: str, values: Sequence[_Value]) -> str:
        self.lines += self.language.table(name, t, [value.term for value in values])
        self.release(values)
        return name

    def constants(self, data: Data) -> str:
        if data not in self._constants:
            name, t = f"constants{next(self.numbers)}", str(data.values.dtype)
            items = [self.language.literal(t, value) for value in data.values.tolist()]
            self.preamble += self.language.constants(name, t, items)
            self._constants[data] = name
        return self._constants[data]

    def copy(self, name: str, source: str, kind: Table) -> str:
        """A table that does not change when its source does."""
        self.lines += self.language.declare(name, kind) + self.language.copy(name, source, kind)
        return name


class _Scope:
    """The nodes of the function, or of a loop's body."""

    def __init__(self, writer: _Writer, nodes: Sequence[Node], operand: Callable[[Any, int, int], Expression]) -> None:
        self.writer, self.language, self.nodes, self.operand = writer, writer.language, nodes, operand
        self.values: dict[int, _Value] = {}
        self.reads = collections.Counter(i for node in nodes for i in nodes_of(node[2]))
        # A loop reads its arguments again and again, and a conversion may spell its argument out more than once.
        self.named = {i for kind, _, args, _ in nodes if kind in ("loop", "convert") for i in nodes_of(args)}
        self.picks: dict[int, list[int]] = collections.defaultdict(list)
        for i, (kind, _, args, _) in enumerate(nodes):
            if kind == "pick":
                self.picks[node_of(args[0])].append(i)

    def read(self, t: Any, handle: int) -> _Value:
        kind, _, _, param = self.nodes[node_of(handle)]
        if kind == "const":
            return _Value(self.language.literal(t, constant_value(t, param, handle)))
        value = self.values[node_of(handle)]
        return value._replace(term=self.language.negative(t, value.term)) if is_negated(handle) else value

    def table(self, handle: int) -> str:
        return self.values[node_of(handle)].term.text

    def write(self, stores: Sequence[tuple[str, str, int]], kept: Sequence[int] = ()) -> None:
        """Computes every node, and assigns each of `stores` as soon as it can. Each of `kept` can then be read once."""
        self.reads.update(nodes_of([*kept, *(handle for _, _, handle in stores)]))
        due = collections.defaultdict(list)
        for target, t, handle in stores:
            due[node_of(handle)].append((target, t, handle))
        for i, node in enumerate(self.nodes):
            kind, t, args, param = node
            if kind == "input":
                self.values[i] = _Value(self.operand(t, *param))
            elif kind in ("data", "pack", "join", "scatter_add"):
                self.values[i] = _Value(Expression(self._new_table(node)))
            elif kind in ("matmul", "loop"):
                results = self._product(t, args, param) if kind == "matmul" else self._loop(args, param)
                for pick in self.picks[i]:
                    self.values[pick] = self.writer.retain(results[self.nodes[pick][3]], self.reads[pick])
                self.writer.release(results)
            elif kind not in ("const", "pick"):
                value = self._operation(node)
                joins = self.reads[i] == 1 and i not in self.named
                joins &= i in due or len(value.term.text) <= _LONGEST_TERM
                self.values[i] = value if joins else self.writer.variable(t, value, self.reads[i])
            for target, type_, handle in due.get(i, ()):
                self.writer.assign(target, self.read(type_, handle))

    def _operation(self, node: Node) -> _Value:
        kind, t, args, param = node
        if kind == "add" and is_negated(args[1]):
            kind, args = "sub", (args[0], unsigned(args[1]))
        values = list(map(self.read, argument_types(self.nodes, node), args))
        terms = [value.term for value in values]
        if kind == "load":
            offset = self.language.literal(INDEX, param)
            index = offset if args[1] == ZERO else arithmetic("add", terms[1], offset) if param else terms[1]
            term = self.language.entry(t, terms[0].text, index)
        else:
            term = self.language.operation(kind, t, param, terms)
        return _Value(term, tuple(name for value in values for name in value.holds))

    def _listed(self, name: str, t: str, handles: Sequence[int]) -> str:
        return self.writer.table(name, t, [self.read(t, handle) for handle in handles])

    def _new_table(self, node: Node) -> str:
        kind, table, args, param = node
        if kind == "data":
            return self.writer.constants(param)
        name = f"table{next(self.writer.numbers)}"
        if kind == "pack":
            return self._listed(name, table.type, args)
        if kind == "join":
            parts = list(zip(map(self.table, args), argument_types(self.nodes, node)))
            self.writer.lines += self.language.join(name, table, parts)
            return name
        places, terms = args
        count = self.nodes[node_of(places)][1].size
        self.writer.lines += self.language.scatter_add(name, table, self.table(places), self.table(terms), count)
        return name

    def _product(self, t: str, args: Sequence[int], shape: tuple[int, int, int]) -> list[_Value]:
        (m, k, n), number = shape, next(self.writer.numbers)
        left, right = self._listed(f"left{number}", t, args[: m * k]), self._listed(f"right{number}", t, args[m * k :])
        zeros = [place for place, handle in enumerate(args) if handle == ZERO]
        self.writer.lines += self.language.product(f"product{number}", t, Factors(left, right, shape, zeros))
        return [_Value(Expression(f"product{number}[{j}]")) for j in range(m * n)]

    def _first_carry(self, name: str, t: str | Table, handle: int) -> _Value:
        if isinstance(t, Table):
            return _Value(Expression(self.writer.copy(name, self.table(handle), t)))
        return self.writer.variable(t, self.read(t, handle))

    def _loop(self, args: Sequence[int], loop: Loop) -> list[_Value]:
        writer, language, number = self.writer, self.language, next(self.writer.numbers)
        (given, firsts), step = loop.split(args), f"step{number}"
        invariants = list(map(self.read, loop.invariants, given))
        carries = [self._first_carry(f"carry{number}_{k}", *pair) for k, pair in enumerate(zip(loop.carries, firsts))]
        stacks = [f"stack{number}_{k}" for k in range(len(loop.stacks))]
        for name, kind in zip(stacks, loop.stacks):
            writer.lines += language.begin_stack(name, kind)

        outer, writer.lines = writer.lines, []
        operands = {INVARIANTS: invariants, CARRIES: carries, STEP: [_Value(Expression(step))]}
        body = _Scope(writer, loop.body.nodes, lambda _, operand, k: operands[operand][k].term)
        body.write([], [handle for output in loop.body.outputs for handle in output])
        for k, (name, stack, row) in enumerate(zip(stacks, loop.stacks, loop.rows)):
            kind = table_in(body.nodes, row)
            source = body.table(row[0]) if kind else body._listed(f"row{number}_{k}", stack.type, row)
            writer.lines += language.add_row(name, step, source, kind or Table(stack.type, len(row)))
        body._carry(loop, [carry.term.text for carry in carries], number)
        lines, writer.lines = writer.lines, outer

        if loop.length is None:
            writer.lines += language.repeat(carries[0].term.text, lines)
        else:
            writer.lines += language.count(step, loop.length, lines, loop.is_reversed)
        for name in stacks:
            writer.lines += language.end_stack(name, loop.is_reversed)
        writer.release(invariants)
        return carries + [_Value(Expression(name)) for name in stacks]

    def _carry(self, loop: Loop, names: Sequence[str], number: int) -> None:
        """Ends a step of a loop. No carry changes before every new value is in a place of its own."""
        writer, numbers, tables = self.writer, [], []
        for k, (name, t, handle) in enumerate(zip(names, loop.carries, loop.new_carries)):
            new = self.read(t, handle)
            source = new.term.text
            if source == name:
                continue
            if isinstance(t, Table):
                tables.append((name, writer.copy(f"spare{number}_{k}", source, t) if source in names else source, t))
            else:
                numbers.append((name, new if new.holds == (source,) else writer.variable(t, new)))
        for name, value in numbers:
            writer.assign(name, value)
        for name, source, t in tables:
            writer.lines += self.language.copy(name, source, t)
