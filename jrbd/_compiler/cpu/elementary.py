"""Elementary functions over rows of numbers.

The common ones are series on whole vectors, good to about two units in the last place. Any lane outside a series'
range goes to the C library, as does every lane of the other functions, so no lane's result depends on its neighbours.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from jrbd._compiler.cpu.ir import SCALARS, Code, Module, literal, suffix, vector
from jrbd._compiler.cpu.plan import Math
from jrbd._compiler.graph.nodes import F32, SIZES
from jrbd._compiler.series import Lanes, Results, economised, sincos

_LOG_TWO = Fraction("0.69314718055994530941723212145817656807550013436025525412068")


class _Lanes(Lanes):
    """`count` numbers in a vector."""

    def __init__(self, code: Code, t: str, count: int) -> None:
        super().__init__(t)
        self.code, self.count = code, count
        self.floats, self.integers = vector(SCALARS[t], self.count), vector(SCALARS[self.integer], self.count)
        self.mask = vector("i1", self.count)

    def _value(self, x: Any) -> str:
        return x if isinstance(x, str) else literal(self.t, x, self.count)

    def op(self, name: str, a: Any, b: Any) -> str:
        return self.code.op(f"{name} {self.floats} {self._value(a)}, {self._value(b)}")

    def call(self, name: str, *xs: Any) -> str:
        return self.code.intrinsic(name, SCALARS[self.t], self.count, *map(self._value, xs))

    def fma(self, *xs: Any) -> str:
        return self.code.multiply_add(SCALARS[self.t], self.count, *map(self._value, xs))

    def select(self, condition: str, a: Any, b: Any) -> str:
        v = self.floats
        return self.code.op(f"select {self.mask} {condition}, {v} {self._value(a)}, {v} {self._value(b)}")

    def bitwise(self, name: str, a: str, b: str | int) -> str:
        b = b if isinstance(b, str) else literal(self.integer, b, self.count)
        return self.code.op(f"{name} {self.integers} {a}, {b}")

    def to_bits(self, x: str) -> str:
        return self.code.op(f"bitcast {self.floats} {x} to {self.integers}")

    def from_bits(self, bits: str) -> str:
        return self.code.op(f"bitcast {self.integers} {bits} to {self.floats}")


def _exponential(v: _Lanes, x: str) -> tuple[str, str]:
    """`s` and `p` such that exp(x) is `s (1 + p)`, where `s` is a power of two."""
    r, k = v.reduce(x, _LOG_TWO, 2)
    tail = v.series(r, [1 / math.factorial(n) for n in range(2, 8 if v.is_single else 14)])
    scale = v.bitwise("shl", v.bitwise("add", k, 127 if v.is_single else 1023), v.mantissa)
    return v.from_bits(scale), v.fma(v.op("fmul", r, r), tail, r)


def _exp(v: _Lanes, x: str) -> Results:
    scale, p = _exponential(v, x)
    return Results([v.fma(scale, p, scale)], v.op("fcmp olt", v.call("fabs", x), 70 if v.is_single else 660))


def _tanh(v: _Lanes, x: str) -> Results:
    size = v.call("fabs", x)
    scale, p = _exponential(v, v.op("fmul", v.select(v.op("fcmp olt", size, 20), size, 20), 2))
    growth = v.fma(scale, p, v.op("fsub", scale, 1))
    return Results([v.call("copysign", v.op("fdiv", growth, v.op("fadd", growth, 2)), x)], v.op("fcmp ord", x, x))


def _arctangent_term(n: int) -> Fraction:
    """Of `(atan z - z) / z³`, in powers of `z²`, which stays below tan²(π/8) = 0.1716."""
    return Fraction((-1) ** (n + 1), 2 * n + 3)


def _atan2(v: _Lanes, y: str, x: str) -> Results:
    a, b = v.call("fabs", y), v.call("fabs", x)
    is_steep = v.op("fcmp ogt", a, b)
    low, high = v.select(is_steep, b, a), v.select(is_steep, a, b)
    is_wide, total = v.op("fcmp ogt", low, v.op("fmul", high, math.tan(math.pi / 8))), v.op("fadd", low, high)
    z = v.op("fdiv", v.select(is_wide, v.op("fsub", low, high), low), v.select(is_wide, total, high))
    square = v.op("fmul", z, z)
    tail = v.series(square, economised(_arctangent_term, 5 if v.is_single else 11, 0.172))
    angle = v.op("fadd", v.fma(v.op("fmul", z, square), tail, z), v.select(is_wide, math.pi / 4, 0))
    angle = v.select(is_steep, v.op("fsub", math.pi / 2, angle), angle)
    angle = v.select(v.op("fcmp olt", x, 0), v.op("fsub", math.pi, angle), angle)
    is_ordinary = v.code.op(f"and {v.mask} {v.op('fcmp ogt', total, 1e-25)}, {v.op('fcmp olt', total, 1e30)}")
    return Results([v.call("copysign", angle, y)], is_ordinary)


_SERIES: dict[str, Callable[..., Results]] = {"sincos": sincos, "exp": _exp, "tanh": _tanh, "atan2": _atan2}


def write(code: Code, step: Math) -> None:
    """A series is one long chain of operations, so a few vectors go through it side by side."""
    lanes = code.module.target.vector_bytes // SIZES[step.type]
    vectors = -(-step.count // lanes)  # Rows are padded to whole vectors.
    rounds = -(-vectors // (code.module.target.registers // 8))  # A series keeps about eight values alive.
    together = -(-vectors // rounds) * lanes
    count, together = (vectors * lanes, together) if step.name in _SERIES else (step.count, 1)
    rows = "".join(f"ptr {code.at('%s', offset)}, " for offset in step.regions)
    code.do(f"call void {code.module.routine(_define, step.name, step.type, together)}({rows}i64 {count})")


def _define(module: Module, name: str, t: str, together: int) -> str:
    """A function of the arguments' rows, the results' rows and their length, which is at least `together`."""
    ins = ["%x", "%y"] if name in ("atan2", "pow", "fmod") else ["%x"]
    outs = {"%sin": "sin", "%cos": "cos"} if name == "sincos" else {"%result": name}
    scalar, size, width = SCALARS[t], SIZES[t], module.target.vector_bytes

    def arguments(code: Code, type_: str, index: str, align: int) -> list[str]:
        xs = [code.load(type_, code.at(row, index, size), align=align) for row in ins]
        if name == "atan2":  # The graph does not keep the sign of zero, so take every zero as positive.
            return [code.op(f"fadd {type_} {x}, zeroinitializer") for x in xs]
        return xs

    def by_library(code: Code, index: str) -> None:
        xs = [(scalar, x) for x in arguments(code, scalar, index, size)]
        for row, function in outs.items():
            code.store(scalar, code.call(scalar, function + "f" * (t == F32), *xs), code.at(row, index, size))

    with module.function(", ".join([*(f"ptr {row}" for row in (*ins, *outs)), "i64 %count"])) as code:
        if name not in _SERIES:
            with code.loop("%count") as i:
                by_library(code, i)
            return code.name
        v = _Lanes(code, t, together)
        with code.loop("%count", together) as i:
            i = code.minimum(i, code.op(f"sub i64 %count, {together}"))  # The last block overlaps the one before it.
            results, is_right = _SERIES[name](v, *arguments(code, v.floats, i, width))
            for row, result in zip(outs, results):
                code.store(v.floats, result, code.at(row, i, size), align=width)
            all_right = code.call("i1", f"llvm.vector.reduce.and.{suffix('i1', v.count)}", (v.mask, is_right))
            with code.when(code.op(f"xor i1 {all_right}, 1"), is_rare=True), code.loop(v.count) as lane:
                is_lane_right = code.op(f"extractelement {v.mask} {is_right}, i64 {lane}")
                with code.when(code.op(f"xor i1 {is_lane_right}, 1")):
                    by_library(code, code.op(f"add i64 {i}, {lane}"))
    return code.name
