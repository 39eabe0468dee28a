"""What NumPy and PyTorch source share.

Each scalar of the graph is an array over the batch, and a table has one more axis, last.
"""

import abc
import builtins
import keyword
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, ClassVar

from jrbd._compiler.export import language
from jrbd._compiler.export.language import (
    ATOM,
    LOOSE,
    UNARY,
    Array,
    Expression,
    Factors,
    Language,
    call,
    indented,
    listed,
)
from jrbd._compiler.graph.nodes import BOOL, FLOATS, Table

_OWN_NAMES = re.compile(r"([tsinb]|out|left|right|product|step|table|constants|(row|stack|carry|spare)\d+_)\d+")
_BODY_WORDS = "batch batches range np torch"


class Python(Language):
    end = ""
    module: ClassVar[str]
    opening: ClassVar[list[str]]
    """The imports and the decorators."""
    remark: ClassVar[str]
    types: ClassVar[dict[str, str]]
    spellings: ClassVar[dict[str, str]]
    """The functions whose names differ from the graph's."""
    helpers: ClassVar[dict[str, str]]
    """Local functions, of which the source defines those that it calls."""
    unbound: ClassVar[str] = ""
    """What makes an argument quick to read entry by entry."""

    def __init__(self) -> None:
        self._operand_tables: set[str] = set()
        self._whole_results: set[int] = set()

    def _words(self) -> set[str]:
        """The builtins, modules, helpers and shared variables that the source may name."""
        code = " ".join([*self.helpers.values(), *self._setup([]), "len max"])
        words = {word for word in re.findall(r"(?<![.\w])\w+(?=\()", code) if hasattr(builtins, word)}
        return words | {*self.helpers, *_BODY_WORDS.split(), "dtype", "device", "tensors", "float"}

    def can_define(self, name: str) -> bool:
        is_global = hasattr(builtins, name) or name == self.module
        return not (keyword.iskeyword(name) or name.startswith("__") or (is_global and name in self._words()))

    def argument_names(self, names: Sequence[str]) -> list[str]:
        taken, variables = self._words(), []
        for name in names:
            name = name.replace(".", "_")
            while name in taken or keyword.iskeyword(name) or _OWN_NAMES.fullmatch(name):
                name += "_"
            taken.add(name)
            variables.append(name)
        return variables

    def literal(self, t: str, value: Any) -> Expression:
        text = repr(value)
        return language.number(text if math.isfinite(value) else re.sub("inf|nan", rf"{self.module}.\g<0>", text))

    def negative(self, t: str, a: Expression) -> Expression:
        return Expression(f"~{a.at_least(ATOM)}", UNARY) if t == BOOL else language.minus(a)

    def operation(self, kind: str, t: str, param: Any, args: Sequence[Expression]) -> Expression:
        if kind == "div" and t not in FLOATS:
            return call("quotient", *(self.typed(t, a) for a in args))
        if kind in ("add", "sub", "mul", "div", "lt", "le", "eq"):
            return language.arithmetic(kind, *args)
        if kind == "and":
            return Expression(" & ".join(a.at_least(UNARY) for a in args), LOOSE)
        if kind == "select":
            condition, a, b = args
            return call(f"{self.module}.where", condition, self.typed(t, a) if b.is_literal else a, b)
        if kind == "convert":
            saturates = param in FLOATS and t not in FLOATS
            return call("truncated", args[0], Expression(self.types[t])) if saturates else self._cast(t, args[0])
        name = param if kind == "math" else kind
        return call(self.spellings.get(name, f"{self.module}.{name}"), *(self.typed(t, a) for a in args))

    @abc.abstractmethod
    def _cast(self, t: str, a: Expression) -> Expression: ...

    def _setup(self, names: Sequence[str]) -> list[str]:
        return []

    def operand_table(self, operand: str) -> str:
        self._operand_tables.add(operand)
        return f"{self.module}.moveaxis({operand}, 0, -1)"

    def result_table(self, result: int, table: str, kind: Table) -> list[str]:
        self._whole_results.add(result)
        return [f"out{result} = {table}"]

    def table(self, name: str, t: str, items: Sequence[Expression]) -> list[str]:
        return listed(f"{name} = table_of([", [item.text for item in items], f"], {self.types[t]})")

    def entry(self, t: str, table: str, index: Expression) -> Expression:
        return call("entry_of", Expression(table), index)

    def declare(self, name: str, kind: Table) -> list[str]:
        return []

    def copy(self, name: str, source: str, kind: Table) -> list[str]:
        return [f"{name} = {source}"]

    def join(self, name: str, kind: Table, parts: Sequence[tuple[str, Table]]) -> list[str]:
        return listed(f"{name} = rows_joined([", [part for part, _ in parts], "])")

    def begin_stack(self, name: str, kind: Table) -> list[str]:
        return [f"{name} = []"]

    def add_row(self, name: str, step: str, row: str, kind: Table) -> list[str]:
        return [f"{name}.append({row})"]

    def end_stack(self, name: str, is_reversed: bool) -> list[str]:
        return [f"{name} = rows_joined({name}{'[::-1]' * is_reversed})"]

    def scatter_add(self, name: str, kind: Table, places: str, terms: str, count: int) -> list[str]:
        return [f"{name} = scatter_add({kind.size}, {places}, {terms})"]

    def product(self, name: str, t: str, factors: Factors) -> list[str]:
        left, right, shape, zeros = factors
        return listed(f"{name} = matrix_product({left}, {right}, {shape}, [", list(map(str, zeros)), "])")

    @abc.abstractmethod
    def _counter(self, start: int, stop: int, step: int) -> str:
        """The numbers of a loop's steps, with the type of an index."""

    def count(self, index: str, length: int, body: Sequence[str], is_reversed: bool = False) -> list[str]:
        steps = self._counter(length - 1, -1, -1) if is_reversed else self._counter(0, length, 1)
        return [f"for {index} in {steps}:", *indented(body or ["pass"])]

    def repeat(self, flag: str, body: Sequence[str]) -> list[str]:
        return [f"while {flag}.any():", *indented(body or ["pass"])]

    def _unpacking(self, name: str, x: Array) -> str:
        ending = "" if name in self._operand_tables else self.unbound
        return f'{name} = unpack("{name}", {name}, {x.shape}, {self.types[x.type]}){ending}'

    def function(
        self, name: str, ins: Sequence[Array], outs: Sequence[Array], variables: dict[str, str], body: Sequence[str]
    ) -> list[str]:
        names = self.argument_names([x.name for x in ins])
        header = [
            '"""Written by jrbd. Leading axes, beyond the shapes below, are a batch and broadcast.',
            *("", self.remark, ""),
            *language.described("Arguments", ins, names),
            "",
            *language.described("Results", outs, [x.name for x in outs]),
            '"""',
        ]
        packs = ["whole_batch" if k in self._whole_results else "pack" for k in range(len(outs))]
        results = [f"{packs[k]}(out{k}, {x.shape}, {self.types[x.type]})" for k, x in enumerate(outs)]
        code = [
            *self._setup(names),
            "batches = []",
            *map(self._unpacking, names, ins),
            f"batch = {self.module}.broadcast_shapes(*batches)",
            *(f"out{k} = [0] * {math.prod(x.shape)}" for k, x in enumerate(outs) if k not in self._whole_results),
            *("", *body, ""),
            *([f"return {results[0]}"] if len(results) == 1 else listed("return (", results, ")")),
        ]
        called = set(re.findall(r"(?<![.\w])(\w+)\(", "\n".join(code)))
        helpers = [textwrap.dedent(text).strip().splitlines() for key, text in self.helpers.items() if key in called]
        return [
            *self.opening,
            *listed(f"def {name}(", names, "):"),
            *indented([*header, "", *(line for helper in helpers for line in (*helper, "")), *code]),
        ]
