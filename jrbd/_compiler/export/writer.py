"""Turns a scalar graph into statements. What is read once joins its reader's expression, and variables are reused."""

import collections
import heapq
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from jrbd._compiler.export.language import Array, Language, Term
from jrbd._compiler.graph import BOOL, F32, F64, I32, I64, ZERO, Function, Loop, Node, constant_value

_PREFIXES = {F64: "t", F32: "s", I32: "i", I64: "n", BOOL: "b"}
_LONGEST_TERM = 44  # Two of these make a line.


class _Value(NamedTuple):
    term: Term
    holds: tuple[str, ...] = ()
    """The variables that must keep their values until the term is written out."""


def written(language: Language, name: str, function: Function, ins: Sequence[Array], outs: Sequence[Array]) -> str:
    """The source of a function."""
    writer, names = _Writer(language), language.argument_names([x.name for x in ins])
    stores = [
        (f"out{k}[{j}]", out.type, handle)
        for k, (out, output) in enumerate(zip(outs, function.outputs))
        for j, handle in enumerate(output)
        if handle != ZERO
    ]
    _Scope(writer, function.nodes, lambda t, k, j: language.argument(t, Term(f"{names[k]}[{j}]"))).write(stores)
    return "\n".join(language.function(name, ins, outs, writer.variables, writer.lines)) + "\n"


class _Writer:
    """The lines so far, and how many reads each variable still waits for."""

    def __init__(self, language: Language) -> None:
        self.language = language
        self.lines: list[str] = []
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
        return self.retain(_Value(Term(name), (name,)), reads)

    def table(self, name: str, t: str, values: Sequence[_Value]) -> str:
        self.lines += self.language.table(name, t, [value.term for value in values])
        self.release(values)
        return name


class _Scope:
    """The nodes of the function, or of a loop's body."""

    def __init__(self, writer: _Writer, nodes: Sequence[Node], operand: Callable[[str, int, int], Term]) -> None:
        self.writer, self.language, self.nodes, self.operand = writer, writer.language, nodes, operand
        self.values: dict[int, _Value] = {}
        self.reads = collections.Counter(h >> 1 for node in nodes for h in node[2])
        # A loop reads its arguments again and again, and a conversion may spell its argument out more than once.
        self.named = {h >> 1 for kind, _, args, _ in nodes if kind in ("loop", "convert") for h in args}
        self.picks: dict[int, list[int]] = collections.defaultdict(list)
        for i, (kind, _, args, _) in enumerate(nodes):
            if kind == "pick":
                self.picks[args[0] >> 1].append(i)

    def read(self, t: str, handle: int) -> _Value:
        kind, _, _, param = self.nodes[handle >> 1]
        if kind == "const":
            return _Value(self.language.literal(t, constant_value(t, param, handle)))
        value = self.values[handle >> 1]
        return value._replace(term=self.language.negative(t, value.term)) if handle & 1 else value

    def write(self, stores: Sequence[tuple[str, str, int]], kept: Sequence[int] = ()) -> None:
        """Computes every node, and assigns each of `stores` as soon as it can. Each of `kept` can then be read once."""
        self.reads.update(handle >> 1 for handle in (*kept, *(store[2] for store in stores)))
        due = collections.defaultdict(list)
        for store in stores:
            due[store[2] >> 1].append(store)
        for i, (kind, t, args, param) in enumerate(self.nodes):
            if kind == "input":
                self.values[i] = _Value(self.operand(t, *param))
            elif kind in ("matmul", "loop"):
                results = self._product(t, args, param) if kind == "matmul" else self._loop(args, param)
                for pick in self.picks[i]:
                    self.values[pick] = self.writer.retain(results[self.nodes[pick][3]], self.reads[pick])
                self.writer.release(results)
            elif kind not in ("const", "pick"):
                value = self._operation(kind, t, args, param)
                joins = self.reads[i] == 1 and i not in self.named
                joins &= i in due or len(value.term.text) <= _LONGEST_TERM
                self.values[i] = value if joins else self.writer.variable(t, value, self.reads[i])
            for target, type_, handle in due.get(i, ()):
                self.writer.assign(target, self.read(type_, handle))

    def _operation(self, kind: str, t: str, args: tuple[int, ...], param: str) -> _Value:
        if kind == "add" and args[1] & 1:
            kind, args = "sub", (args[0], args[1] ^ 1)
        types = [param if kind in ("lt", "le", "eq", "convert") else t] * len(args)
        values = list(map(self.read, [BOOL, t, t] if kind == "select" else types, args))
        term = self.language.operation(kind, t, param, [value.term for value in values])
        return _Value(term, tuple(name for value in values for name in value.holds))

    def _product(self, t: str, args: Sequence[int], shape: tuple[int, int, int]) -> list[_Value]:
        (m, k, n), writer, number = shape, self.writer, next(self.writer.numbers)
        left = writer.table(f"left{number}", t, [self.read(t, handle) for handle in args[: m * k]])
        right = writer.table(f"right{number}", t, [self.read(t, handle) for handle in args[m * k :]])
        writer.lines += self.language.product(f"product{number}", t, left, right, shape)
        return [_Value(Term(f"product{number}[{j}]")) for j in range(m * n)]

    def _loop(self, args: Sequence[int], loop: Loop) -> list[_Value]:
        writer, language, number, rest = self.writer, self.language, next(self.writer.numbers), iter(args)
        length, step = loop.length or 0, f"step{number}"
        invariants = [self.read(t, handle) for t, handle in zip(loop.invariants, rest)]
        carries = [writer.variable(t, self.read(t, handle)) for t, handle in zip(loop.carries, rest)]
        steps, xs = list(rest), []
        for j, t in enumerate(loop.inputs):
            column = [self.read(t, handle) for handle in steps[j :: len(loop.inputs)]]
            column = [value._replace(term=language.typed(t, value.term)) for value in column]
            xs.append(Term(f"{writer.table(f'xs{number}_{j}', t, column)}[{step}]"))
        ys = [f"ys{number}_{j}" for j in range(len(loop.outputs))]
        for name, t in zip(ys, loop.outputs):
            writer.lines += language.zeros(name, t, length)

        outer, writer.lines = writer.lines, []
        operands = [value.term for value in invariants], [value.term for value in carries], xs
        body, (following, outputs) = _Scope(writer, loop.body.nodes, lambda _, k, j: operands[k][j]), loop.body.outputs
        body.write([], [*following, *outputs])
        for name, t, handle in zip(ys, loop.outputs, outputs):
            value = body.read(t, handle)
            writer.assign(f"{name}[{step}]", value._replace(term=language.typed(t, value.term)))
        # No carry changes before every new value is in a variable of its own.
        new = [(carry.term.text, t, body.read(t, h)) for carry, t, h in zip(carries, loop.carries, following)]
        new = [(c, x if x.holds == (x.term.text,) else writer.variable(t, x)) for c, t, x in new if x.term.text != c]
        for carry, value in new:
            writer.assign(carry, value)
        lines, writer.lines = writer.lines, outer
        writer.lines += language.count(step, length, lines) if length else language.repeat(carries[0].term.text, lines)
        writer.release(invariants)
        return carries + [_Value(Term(f"{name}[{i}]")) for i in range(length) for name in ys]
