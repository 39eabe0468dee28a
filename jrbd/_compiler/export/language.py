"""What the writer asks of a target language, and the syntax that the languages share."""

import abc
import textwrap
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from jrbd._compiler.graph.nodes import Table

LOOSE, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(6)
INDENT = "    "
_OPERATORS = {"mul": "*", "div": "/", "lt": "<", "le": "<=", "eq": "=="}


class Expression(NamedTuple):
    """An expression, and how tightly it binds."""

    text: str
    binding: int = ATOM
    is_literal: bool = False

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


class Array(NamedTuple):
    """An argument or a result. Its name is safe in code and in comments."""

    name: str
    type: str
    shape: tuple[int, ...]


class Factors(NamedTuple):
    """The tables of an m × k and a k × n matrix."""

    left: str
    right: str
    shape: tuple[int, int, int]
    zeros: list[int]
    """The constant zeros, counted through one table and then the other. Their products are zero even with NaN."""


def infix(a: Expression, operator: str, b: Expression, binding: int) -> Expression:
    """Keeps the order of operations, which decides the rounding."""
    return Expression(f"{a.at_least(max(binding, SUM))} {operator} {b.at_least(binding + 1)}", binding)


def arithmetic(kind: str, a: Expression, b: Expression) -> Expression:
    """`add`, `sub`, `mul`, `div` or a comparison."""
    if kind in ("add", "sub"):
        return infix(a, "+" if kind == "add" else "-", b, SUM)
    return infix(a, _OPERATORS[kind], b, PRODUCT if kind in ("mul", "div") else COMPARISON)


def minus(a: Expression) -> Expression:
    return Expression(f"-{a.at_least(ATOM)}", UNARY)


def number(text: str) -> Expression:
    return Expression(text, UNARY if text.startswith("-") else ATOM, True)


def call(function: str, *args: Expression) -> Expression:
    return Expression(f"{function}({', '.join(a.text for a in args)})")


def indented(lines: Sequence[str]) -> list[str]:
    return [INDENT + line if line else line for line in lines]


def listed(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """Items between brackets, on one line if they fit."""
    if len(line := opening + ", ".join(items) + closing) <= 100:
        return [line]
    rows = textwrap.wrap(" ".join(item.replace(" ", "\0") + "," for item in items), 96, break_long_words=False)
    return [opening, *indented([row.replace("\0", " ") for row in rows]), closing]


def described(title: str, arrays: Sequence[Array], labels: Sequence[str]) -> list[str]:
    """A section of the header: each array's label, shape and type."""
    rows = [(label, str(x.shape), x.type.rstrip("0123456789")) for label, x in zip(labels, arrays)]
    widths = [max(map(len, column)) for column in zip(*rows)]
    return [f"{title}:", *indented(["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] or ["none"])]


class Language(abc.ABC):
    """An instance writes one function. Arguments and results are flat, row-major, and indexed with square brackets."""

    end: ClassVar[str]
    """What ends a statement."""

    @abc.abstractmethod
    def can_define(self, name: str) -> bool:
        """Whether an identifier is free to be the function's name."""

    @abc.abstractmethod
    def argument_names(self, names: Sequence[str]) -> list[str]:
        """The arguments' variables."""

    @abc.abstractmethod
    def literal(self, t: str, value: Any) -> Expression: ...

    def typed(self, t: str, a: Expression) -> Expression:
        """The term in a form that carries its type, which a literal may not."""
        return a

    def argument(self, t: str, a: Expression) -> Expression:
        """The value of an entry of an argument."""
        return a

    @abc.abstractmethod
    def negative(self, t: str, a: Expression) -> Expression: ...

    @abc.abstractmethod
    def operation(self, kind: str, t: str, param: Any, args: Sequence[Expression]) -> Expression:
        """A node with one result, or `sub`. The argument of `convert` is cheap to repeat."""

    @abc.abstractmethod
    def operand_table(self, operand: str) -> str:
        """A whole argument as a table."""

    @abc.abstractmethod
    def result_table(self, result: int, table: str, kind: Table) -> list[str]:
        """Makes a table the whole of a result."""

    @abc.abstractmethod
    def constants(self, name: str, t: str, items: Sequence[Expression]) -> list[str]:
        """Declares a table of literals, once for the function."""

    @abc.abstractmethod
    def table(self, name: str, t: str, items: Sequence[Expression]) -> list[str]:
        """Declares a table of these values."""

    @abc.abstractmethod
    def entry(self, t: str, table: str, index: Expression) -> Expression: ...

    @abc.abstractmethod
    def declare(self, name: str, kind: Table) -> list[str]:
        """Makes room for a table that `copy` will fill."""

    @abc.abstractmethod
    def copy(self, name: str, source: str, kind: Table) -> list[str]: ...

    @abc.abstractmethod
    def join(self, name: str, kind: Table, parts: Sequence[tuple[str, Table]]) -> list[str]:
        """Declares a table that is these, one after another."""

    @abc.abstractmethod
    def begin_stack(self, name: str, kind: Table) -> list[str]:
        """Declares a table that a loop fills row by row."""

    @abc.abstractmethod
    def add_row(self, name: str, step: str, row: str, kind: Table) -> list[str]:
        """Puts the table `row`, which is of this kind, in a stack."""

    @abc.abstractmethod
    def end_stack(self, name: str, is_reversed: bool) -> list[str]: ...

    @abc.abstractmethod
    def scatter_add(self, name: str, kind: Table, places: str, terms: str, count: int) -> list[str]:
        """Declares a table of zeros, with each of `count` terms added at its place."""

    @abc.abstractmethod
    def product(self, name: str, t: str, factors: Factors) -> list[str]:
        """Declares the matrix product of two tables. Its entries are read with square brackets."""

    @abc.abstractmethod
    def count(self, index: str, length: int, body: Sequence[str], is_reversed: bool = False) -> list[str]: ...

    @abc.abstractmethod
    def repeat(self, flag: str, body: Sequence[str]) -> list[str]:
        """Runs the body while the flag is true for any state."""

    @abc.abstractmethod
    def function(
        self, name: str, ins: Sequence[Array], outs: Sequence[Array], variables: dict[str, str], body: Sequence[str]
    ) -> list[str]:
        """The whole source. The body sets the entries of `out0`, `out1`, … that are not zero.

        Args:
            variables: The type of each temporary.
        """
