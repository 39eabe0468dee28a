"""Launches, and the bytes that they move, from optimised HLO."""

import math
import re
from typing import NamedTuple

import jax

_INSTRUCTION = re.compile(r"\s*(?:ROOT )?(%\S+) = (.*?) ([\w-]+)\((.*?)\)(.*)")
_ARRAY = re.compile(r"(?:pred|[a-z]+(\d+))\[([\d,]*)\]")
_MOVES_NOTHING = {"parameter", "constant", "bitcast", "tuple", "get-tuple-element", "copy-done", "async-done"}


class Traffic(NamedTuple):
    launches: int
    bytes: int


def _bytes_of(shape: str) -> int:
    arrays = _ARRAY.findall(shape)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", sizes))) for bits, sizes in arrays)


def _total(parts: list[Traffic]) -> Traffic:
    return Traffic(sum(part.launches for part in parts), sum(part.bytes for part in parts))


def measured(text: str) -> Traffic:
    """Each array that a launch takes or gives counts once, and whole. A conditional counts as its false branch."""
    computations = dict(re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)\n\}", text, re.M | re.S))

    def of_computation(name: str) -> Traffic:
        sizes, parts = {}, []
        for line in computations[name].splitlines():
            result, shape, operation, operands, attributes = _INSTRUCTION.fullmatch(line).groups()
            sizes[result] = _bytes_of(shape)
            if operation == "while":
                steps = int(re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)[1])
                parts += [of_computation(re.search(r"body=(%[\w.-]+)", attributes)[1])] * steps
            elif operation == "conditional":
                branch = re.search(r"(?:false_computation=|computations=\{)(%[\w.-]+)", attributes)[1]
                parts.append(of_computation(branch))
            elif operation not in _MOVES_NOTHING:
                read = sum(sizes[operand] for operand in set(re.findall(r"%[\w.-]+", operands)))
                parts.append(Traffic(1, read + sizes[result]))
        return _total(parts)

    return of_computation(re.search(r"^ENTRY (%\S+)", text, re.M)[1])


def ideal_bytes(arrays, results) -> int:
    """Those of reading each of the arrays once, and writing each result once."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves((arrays, results)))
