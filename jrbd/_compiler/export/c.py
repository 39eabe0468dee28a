"""C99 source, for one state. Every argument and result is an array of double, whatever it holds."""

import math
import re
from collections.abc import Sequence
from typing import Any

from jrbd._compiler.export import language
from jrbd._compiler.export.language import (
    ATOM,
    COMPARISON,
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
from jrbd._compiler.graph.nodes import BOOL, F32, F64, FLOATS, I32, I64, INDEX, MATH, SIZES, Table

_TYPES = {F64: "double", F32: "float", I32: "int", I64: "long long", BOOL: "int"}
_UNSIGNED = {I32: "unsigned", I64: "unsigned long long"}
_LARGEST_ON_STACK = 4096  # Entries of one table.
# Declared here, since <stdlib.h> would take many names that a user may give the function.
_HEAP_FUNCTIONS = ["#include <stddef.h>", "", "void *malloc(size_t);", "void free(void *);", "void abort(void);"]
_KEYWORDS = """
    auto break case char const continue default do double else enum extern float for goto if inline int long register
    restrict return short signed sizeof static struct switch typedef union unsigned void volatile while asm typeof main
    bool true false float_t double_t fpclassify isfinite isinf isnan isnormal signbit isgreater isgreaterequal isless
    islessequal islessgreater isunordered math_errhandling signgam INFINITY NAN memcpy memset
    malloc free abort size_t ptrdiff_t wchar_t NULL offsetof
"""
_MATH_H = """
    frexp ilogb ldexp log10 log2 logb modf scalbn scalbln fabs hypot sqrt lgamma tgamma ceil floor nearbyint rint lrint
    llrint round lround llround trunc remainder remquo copysign nan nextafter nexttoward fdim fmax fmin fma j0 j1 jn y0
    y1 yn gamma drem finite scalb significand sincos
"""
_TAKEN = {*_KEYWORDS.split(), *(name + end for name in (*_MATH_H.split(), *MATH) for end in ("", "f", "l"))}


def _cast(to: str, a: Expression) -> Expression:
    return Expression(f"({to}){a.at_least(UNARY)}", UNARY)


def _block(head: str, body: Sequence[str]) -> list[str]:
    return [f"{head} {{", *indented(body), "}"]


def _initializer(opening: str, items: Sequence[str], closing: str) -> list[str]:
    """A list in which C allows no comma at the end."""
    lines = listed(opening, items, closing)
    return lines if len(lines) == 1 else [*lines[:-2], lines[-2].removesuffix(",") + closing]


class C(Language):
    end = ";"

    def __init__(self) -> None:
        self._operand_tables: set[str] = set()
        self._whole_results: set[int] = set()
        self._on_heap: dict[str, Table] = {}

    def can_define(self, name: str) -> bool:
        return name not in _TAKEN and not re.match(r"_[_A-Z]|(FP|M|MATH|HUGE)_", name)

    def argument_names(self, names: Sequence[str]) -> list[str]:
        return [f"in{k}" for k in range(len(names))]

    def literal(self, t: str, value: Any) -> Expression:
        if t not in FLOATS:
            suffix, is_least = "LL" * (t == I64), value == -(2 ** (8 * SIZES[t] - 1))
            return language.number(f"({value + 1}{suffix} - 1)" if is_least else f"{int(value)}{suffix}")
        if math.isfinite(value):
            return language.number(repr(value) + "f" * (t == F32))
        return language.number("NAN" if math.isnan(value) else "-" * (value < 0) + "INFINITY")

    def argument(self, t: str, a: Expression) -> Expression:
        if t == BOOL:
            return Expression(f"{a.text} != 0", COMPARISON)
        return a if t == F64 else _cast(_TYPES[t], a)

    def negative(self, t: str, a: Expression) -> Expression:
        if t == BOOL:
            return Expression(f"!{a.at_least(ATOM)}", UNARY)
        return language.minus(a) if t in FLOATS else self.operation("sub", t, None, [self.literal(t, 0), a])

    def operation(self, kind: str, t: str, param: Any, args: Sequence[Expression]) -> Expression:
        if kind in ("add", "sub", "mul") and t not in FLOATS:  # Only unsigned arithmetic may wrap.
            return _cast(_TYPES[t], language.arithmetic(kind, *(_cast(_UNSIGNED[t], a) for a in args)))
        if kind in ("add", "sub", "mul", "div", "lt", "le", "eq"):
            return language.arithmetic(kind, *args)
        if kind == "and":
            return Expression(" && ".join(a.at_least(COMPARISON) for a in args), LOOSE)
        if kind == "select":
            return Expression("{} ? {} : {}".format(*(a.at_least(COMPARISON) for a in args)), LOOSE)
        if kind == "convert":
            if param not in FLOATS or t in FLOATS:
                return _cast(_TYPES[t], args[0])
            x, limit = args[0].at_least(UNARY), 2 ** (8 * SIZES[t] - 1)
            high, low = self.literal(t, limit - 1).text, self.literal(t, -limit).text
            text = f"{x} >= {limit}.0 ? {high} : {x} <= -{limit}.0 ? {low} : isnan({x}) ? 0 : ({_TYPES[t]}){x}"
            return Expression(text, LOOSE)
        return call((param if kind == "math" else "fabs" if kind == "abs" else kind) + "f" * (t == F32), *args)

    def operand_table(self, operand: str) -> str:
        self._operand_tables.add(operand)
        return operand

    def result_table(self, result: int, table: str, kind: Table) -> list[str]:
        self._whole_results.add(result)
        return self.copy(f"out{result}", table, kind)

    def constants(self, name: str, t: str, items: Sequence[Expression]) -> list[str]:
        return listed(f"static const {_TYPES[t]} {name}[] = {{", [item.text for item in items], "};")

    def table(self, name: str, t: str, items: Sequence[Expression]) -> list[str]:
        return listed(f"const {_TYPES[t]} {name}[] = {{", [item.text for item in items], "};")

    def entry(self, t: str, table: str, index: Expression) -> Expression:
        term = Expression(f"{table}[{index.text}]")
        return self.argument(t, term) if table in self._operand_tables else term

    def declare(self, name: str, kind: Table) -> list[str]:
        if kind.size <= _LARGEST_ON_STACK:
            return [f"{_TYPES[kind.type]} {name}[{kind.size}];"]
        self._on_heap[name] = kind
        return []

    def _each(self, size: int, statement: str) -> list[str]:
        return [f"for (int i = 0; i < {size}; ++i) {statement};"]

    def copy(self, name: str, source: str, kind: Table) -> list[str]:
        return self._each(kind.size, f"{name}[i] = {self.entry(kind.type, source, Expression('i')).text}")

    def join(self, name: str, kind: Table, parts: Sequence[tuple[str, Table]]) -> list[str]:
        lines, start = self.declare(name, kind), 0
        for part, (t, size) in parts:
            lines += self._each(size, f"{name}[{start} + i] = {self.entry(t, part, Expression('i')).text}")
            start += size
        return lines

    def begin_stack(self, name: str, kind: Table) -> list[str]:
        return self.declare(name, kind)

    def add_row(self, name: str, step: str, row: str, kind: Table) -> list[str]:
        entry = self.entry(kind.type, row, Expression("i"))
        return self._each(kind.size, f"{name}[{kind.size} * {step} + i] = {entry.text}")

    def end_stack(self, name: str, is_reversed: bool) -> list[str]:
        return []

    def _zeros(self, name: str, kind: Table) -> list[str]:
        return self.declare(name, kind) + self._each(kind.size, f"{name}[i] = 0")

    def scatter_add(self, name: str, kind: Table, places: str, terms: str, count: int) -> list[str]:
        place, term = self.entry(INDEX, places, Expression("i")), self.entry(kind.type, terms, Expression("i"))
        return self._zeros(name, kind) + self._each(count, f"{name}[{place.text}] += {term.text}")

    def product(self, name: str, t: str, factors: Factors) -> list[str]:
        left, right, (m, k, n), zeros = factors
        lines = self._zeros(name, Table(t, m * n))
        body = [f"{name}[{n} * i + j] += {left}[{k} * i + k] * {right}[{n} * k + j];"]
        if zeros:
            lines += listed(f"static const char {name}_zero[{m * k + k * n}] = {{", [f"[{z}] = 1" for z in zeros], "};")
            body = _block(f"if (!{name}_zero[{k} * i + k] && !{name}_zero[{m * k} + {n} * k + j])", body)
        return lines + self.count("i", m, self.count("k", k, self.count("j", n, body)))

    def count(self, index: str, length: int, body: Sequence[str], is_reversed: bool = False) -> list[str]:
        if is_reversed:
            return _block(f"for (int {index} = {length - 1}; {index} >= 0; --{index})", body)
        return _block(f"for (int {index} = 0; {index} < {length}; ++{index})", body)

    def repeat(self, flag: str, body: Sequence[str]) -> list[str]:
        return _block(f"while ({flag})", body)

    def function(
        self, name: str, ins: Sequence[Array], outs: Sequence[Array], variables: dict[str, str], body: Sequence[str]
    ) -> list[str]:
        header = [
            "Written by jrbd. Computes one state. Arrays are row-major, and hold integers and booleans as",
            "doubles too. No result may overlap an argument or another result.",
            *["Its long tables are on the heap, and it aborts if there is no room."] * bool(self._on_heap),
            "",
            *language.described("Arguments", ins, [f"in{k}: {x.name}" for k, x in enumerate(ins)]),
            "",
            *language.described("Results", outs, [f"out{k}: {x.name}" for k, x in enumerate(outs)]),
        ]
        code, text = [], "\n".join(body)
        for t in sorted(set(variables.values())):
            code += _initializer(f"{_TYPES[t]} ", [n for n in variables if variables[n] == t], ";")
        code += [f"(void)in{k};" for k in range(len(ins)) if f"in{k}[" not in text]
        for k, size in enumerate(math.prod(x.shape) for x in outs):
            if not size:
                code.append(f"(void)out{k};")
            elif k not in self._whole_results and text.count(f"out{k}[") < size:
                code.append(f"for (int i = 0; i < {size}; ++i) out{k}[i] = 0;")
        for table, (t, size) in self._on_heap.items():
            code += [f"{_TYPES[t]} *{table} = malloc({size} * sizeof({_TYPES[t]}));", f"if (!{table}) abort();"]
        frees = [f"free({table});" for table in self._on_heap]
        parameters = [f"const double *in{k}" for k in range(len(ins))] + [f"double *out{k}" for k in range(len(outs))]
        lines = [
            *("/*", *(f" * {line}" for line in header), " */", "", "#include <math.h>"),
            *(_HEAP_FUNCTIONS if self._on_heap else []),
            "",
            *_initializer(f"void {name}(", parameters, ")"),
            *("{", *indented([*code, "", *body, *frees]), "}"),
        ]
        return [line.rstrip() for line in lines]
