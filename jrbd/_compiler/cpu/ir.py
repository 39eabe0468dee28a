"""Writes LLVM IR as text, which is many times quicker than building it as objects."""

import contextlib
import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jrbd._compiler.cpu.target import Processor
from jrbd._compiler.graph.nodes import BOOL, F32, F64, FLOATS, I32, I64

SCALARS = {F32: "float", F64: "double", I32: "i32", I64: "i64", BOOL: "i1"}
STORED = SCALARS | {BOOL: "i8"}
_SUFFIXES = {"float": "f32", "double": "f64"}


def vector(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def suffix(scalar: str, lanes: int) -> str:
    """How an intrinsic's name spells a type."""
    return f"v{lanes}" * (lanes > 1) + _SUFFIXES.get(scalar, scalar)


def literal(type_: str, value: Any, lanes: int = 1) -> str:
    if type_ in FLOATS:
        if type_ == F32 and abs(value) < 3.4e38:
            (value,) = struct.unpack("f", struct.pack("f", value))
        text = "0x" + struct.pack(">d", value).hex()
    else:
        text = str(int(value))
    return text if lanes == 1 else f"splat ({SCALARS[type_]} {text})"


def indices(values: Sequence[int]) -> str:
    return f"<{len(values)} x i32> <{', '.join(f'i32 {i}' for i in values)}>"


class Module:
    """The functions, declarations and tables of one kernel."""

    def __init__(self, target: Processor) -> None:
        self.target = target
        self._parts: list[str] = []
        self._declarations: dict[str, str] = {}
        self._routines: dict[Any, str] = {}
        self._names = itertools.count()

    def declare(self, result: str, name: str, parameters: Sequence[str]) -> None:
        self._declarations[name] = f"declare {result} @{name}({', '.join(parameters)})"

    def table(self, values: Sequence[int]) -> str:
        """A constant array of i32."""
        return self.data(struct.pack(f"={len(values)}i", *values), 4)

    def data(self, content: bytes, align: int) -> str:
        """Constant memory, written as bytes, which LLVM reads much faster than numbers."""
        name, escaped = f"@table{next(self._names)}", content.hex("\\")
        self._parts.append(f'{name} = private constant [{len(content)} x i8] c"\\{escaped}", align {align}')
        return name

    def string(self, text: str) -> str:
        name = f"@text{next(self._names)}"
        self._parts.append(f'{name} = private constant [{len(text) + 1} x i8] c"{text}\\00"')
        return name

    @contextlib.contextmanager
    def function(self, parameters: str, result: str = "void", export: str | None = None) -> Iterator["Code"]:
        code = Code(self, f"@{export or f'f{next(self._names)}'}")
        yield code
        body = "\n".join(code.lines + ["ret void"] * (result == "void"))
        self._parts.append(
            f"define {'' if export else 'internal '}{result} {code.name}({parameters}) #0 {{\n{body}\n}}"
        )

    def routine(self, define: Callable[..., str], *args: Any) -> str:
        """The name that `define(self, *args)` returns, called once for these arguments."""
        if (define, args) not in self._routines:
            self._routines[define, args] = define(self, *args)
        return self._routines[define, args]

    def __str__(self) -> str:
        attributes = 'attributes #0 = { nounwind noinline "min-legal-vector-width"="512" "prefer-vector-width"="512" }'
        header = f'target triple = "{self.target.triple}"'
        metadata = '!0 = !{}\n!1 = !{!"branch_weights", i32 1, i32 100000}'
        return "\n".join([header, *self._declarations.values(), *self._parts, attributes, metadata])


class Code:
    """The body of one function. Integers are i64 unless said otherwise."""

    def __init__(self, module: Module, name: str) -> None:
        self.module, self.name, self.lines, self.block = module, name, ["entry:"], "entry"
        self._names = itertools.count()
        self.do = self.lines.append

    def op(self, text: str) -> str:
        name = f"%t{next(self._names)}"
        self.do(f"{name} = {text}")
        return name

    def call(self, result: str, name: str, *args: tuple[str, Any]) -> str:
        """Calls an intrinsic or a function of the C library. Each argument is a type and a value."""
        self.module.declare(result, name, [t for t, _ in args])
        text = f"call {result} @{name}({', '.join(f'{t} {value}' for t, value in args)})"
        if result == "void":
            self.do(text)
            return ""
        return self.op(text)

    def intrinsic(self, name: str, scalar: str, lanes: int, *args: Any) -> str:
        """An intrinsic whose arguments and result are of one type."""
        t = vector(scalar, lanes)
        return self.call(t, f"llvm.{name}.{suffix(scalar, lanes)}", *((t, value) for value in args))

    def multiply_add(self, scalar: str, lanes: int, a: str, b: str, c: str) -> str:
        if self.module.target.has_fma:
            return self.intrinsic("fma", scalar, lanes, a, b, c)
        t = vector(scalar, lanes)
        return self.op(f"fadd {t} {self.op(f'fmul {t} {a}, {b}')}, {c}")

    def minimum(self, a: Any, b: Any) -> str:
        return self.intrinsic("smin", "i64", 1, a, b)

    def at(self, base: str, offset: Any, stride: int = 1) -> str:
        """The address `offset * stride` bytes past `base`."""
        return self.op(f"getelementptr {'i8' if stride == 1 else f'[{stride} x i8]'}, ptr {base}, i64 {offset}")

    def load(self, t: str, base: str, offset: Any = 0, align: int = 1) -> str:
        return self.op(f"load {t}, ptr {self.at(base, offset)}, align {align}")

    def store(self, t: str, value: Any, base: str, offset: Any = 0, align: int = 1) -> None:
        self.do(f"store {t} {value}, ptr {self.at(base, offset)}, align {align}")

    def entry(self, table: str, index: Any) -> str:
        """An entry of a table of i32."""
        return self.op(f"sext i32 {self.load('i32', self.at(table, index, 4), align=4)} to i64")

    def buffer(self, index: int) -> str:
        return self.load("ptr", "%buffers", 8 * index, 8)

    def copy(self, target: str, source: str, size: Any, is_inline: bool = False) -> None:
        name = f"llvm.memcpy{'.inline' * is_inline}.p0.p0.i64"
        self.call("void", name, ("ptr", target), ("ptr", source), ("i64", size), ("i1", 0))

    def clear(self, target: str, size: Any) -> None:
        self.call("void", "llvm.memset.p0.i64", ("ptr", target), ("i8", 0), ("i64", size), ("i1", 0))

    def splat(self, scalar: str, lanes: int, value: str) -> str:
        t = vector(scalar, lanes)
        first = self.op(f"insertelement {t} poison, {scalar} {value}, i64 0")
        return self.op(f"shufflevector {t} {first}, {t} poison, <{lanes} x i32> zeroinitializer")

    def on_stack(self, size: int) -> str:
        """Memory that is taken on entry to the function. Not for use inside a `loop`, whose lines it would move."""
        name = f"%{self.label()}"
        self.lines.insert(1, f"{name} = alloca i8, i32 {max(size, 8)}, align 8")
        return name

    def label(self) -> str:
        return f"b{next(self._names)}"

    def begin(self, label: str) -> None:
        self.do(f"{label}:")
        self.block = label

    @contextlib.contextmanager
    def when(self, condition: str, is_rare: bool = False) -> Iterator[None]:
        then, after = self.label(), self.label()
        self.do(f"br i1 {condition}, label %{then}, label %{after}" + ", !prof !1" * is_rare)
        self.begin(then)
        yield
        if not self.lines[-1].startswith("ret "):
            self.do(f"br label %{after}")
        self.begin(after)

    @contextlib.contextmanager
    def loop(self, end: Any, step: Any = 1, start: Any = 0) -> Iterator[str]:
        """Counts from `start` while below `end`, at least once."""
        before, head, after = self.block, self.label(), self.label()
        self.do(f"br label %{head}")
        self.begin(head)
        phi = len(self.lines)
        self.do("")
        yield f"%{head}.i"
        following = self.op(f"add i64 %{head}.i, {step}")
        self.lines[phi] = f"%{head}.i = phi i64 [{start}, %{before}], [{following}, %{self.block}]"
        self.do(f"br i1 {self.op(f'icmp slt i64 {following}, {end}')}, label %{head}, label %{after}")
        self.begin(after)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], str]) -> Iterator[None]:
        """Runs the body while `condition`, which writes its own code, is true."""
        head, body, after = self.label(), self.label(), self.label()
        self.do(f"br label %{head}")
        self.begin(head)
        self.do(f"br i1 {condition()}, label %{body}, label %{after}")
        self.begin(body)
        yield
        self.do(f"br label %{head}")
        self.begin(after)
