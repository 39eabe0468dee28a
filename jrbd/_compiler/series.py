"""The sine and cosine as series without branches, for any back end that can do arithmetic on lanes of floats."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from jrbd._compiler.graph.nodes import F32, I32, I64

_HALF_PI = Fraction("1.57079632679489661923132169163975144209858469968755291048747")
_LONGEST_CHAIN = 7


@functools.cache
def economised(term: Callable[[int], Fraction], count: int, end: float) -> list[float]:
    """So many coefficients that stand for a whole power series between 0 and `end`, by Lanczos's economisation.

    Each higher power is cancelled with a Chebyshev polynomial, which is far smaller there than the power itself.
    """
    coefficients = list(map(term, range(3 * count)))
    for n in reversed(range(count, len(coefficients))):
        chebyshev = [Fraction(n * math.comb(n + k, n - k), n + k) * (-4 / Fraction(end)) ** k for k in range(n + 1)]
        coefficients = [c - coefficients[n] * t / chebyshev[n] for c, t in zip(coefficients[:n], chebyshev)]
    return list(map(float, coefficients))


class Lanes(abc.ABC):
    """Arithmetic on numbers of one float type. A Python number stands for a constant. Operations have LLVM's names."""

    def __init__(self, t: str) -> None:
        self.t, self.is_single = t, t == F32
        self.integer, self.bits, self.mantissa = (I32, 32, 23) if self.is_single else (I64, 64, 52)

    @abc.abstractmethod
    def op(self, name: str, a: Any, b: Any) -> Any: ...

    @abc.abstractmethod
    def call(self, name: str, *xs: Any) -> Any: ...

    @abc.abstractmethod
    def fma(self, *xs: Any) -> Any:
        """`a * b + c`, rounded once or twice."""

    @abc.abstractmethod
    def select(self, condition: Any, a: Any, b: Any) -> Any: ...

    @abc.abstractmethod
    def bitwise(self, name: str, a: Any, b: Any) -> Any:
        """An operation on integers as wide as the floats."""

    @abc.abstractmethod
    def to_bits(self, x: Any) -> Any: ...

    @abc.abstractmethod
    def from_bits(self, bits: Any) -> Any: ...

    def series(self, x: Any, coefficients: Sequence[float]) -> Any:
        """A polynomial. A long one's even and odd powers are summed apart, which halves the chain of operations."""
        if len(coefficients) > _LONGEST_CHAIN:
            square = self.op("fmul", x, x)
            return self.fma(self.series(square, coefficients[1::2]), x, self.series(square, coefficients[::2]))
        total = coefficients[-1]
        for coefficient in reversed(coefficients[:-1]):
            total = self.fma(total, x, coefficient)
        return total

    def reduce(self, x: Any, period: Fraction, parts: int) -> tuple[Any, Any]:
        """`x` less the nearest multiple `k` of `period`, and an integer whose low bits are those of `k`."""
        shift = 1.5 * 2**self.mantissa
        shifted = self.fma(x, float(1 / period), shift)
        k, short = self.op("fsub", shifted, shift), 15 if self.is_single else 33
        # Each part but the last is short enough for its product with k to be exact.
        for i in range(parts):
            scale = Fraction(2) ** (short - math.frexp(period)[1])
            part = period if i == parts - 1 else round(period * scale) / scale
            x, period = self.fma(k, -float(part), x), period - part
        return x, self.to_bits(shifted)


class Results(NamedTuple):
    values: list[Any]
    is_right: Any
    """False in the lanes that are outside the series' range."""


def _sine_term(n: int) -> Fraction:
    """Of `(sin r - r) / r³`, in powers of `r²`."""
    return Fraction((-1) ** (n + 1), math.factorial(2 * n + 3))


def _cosine_term(n: int) -> Fraction:
    """Of `(cos r - 1) / r²`, likewise."""
    return Fraction((-1) ** (n + 1), math.factorial(2 * n + 2))


def sincos(v: Lanes, x: Any) -> Results:
    r, quadrant = v.reduce(x, _HALF_PI, 3)
    square, terms, end = v.op("fmul", r, r), 3 if v.is_single else 6, 0.62  # A little over (π/4)².
    sine = v.fma(v.op("fmul", r, square), v.series(square, economised(_sine_term, terms, end)), r)
    cosine = v.fma(square, v.series(square, economised(_cosine_term, terms + 1, end)), 1)
    is_odd, results = v.bitwise("icmp ne", v.bitwise("and", quadrant, 1), 0), []
    for turn, pair in enumerate([(cosine, sine), (sine, cosine)]):
        sign = v.bitwise("shl", v.bitwise("and", v.bitwise("add", quadrant, turn), 2), v.bits - 2)
        results.append(v.from_bits(v.bitwise("xor", v.to_bits(v.select(is_odd, *pair)), sign)))
    return Results(results, v.op("fcmp olt", v.call("fabs", x), 500 if v.is_single else 1e6))
