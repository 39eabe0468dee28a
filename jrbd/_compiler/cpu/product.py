"""Writes the IR of a dense matrix product, with one pair of matrices in each lane."""

import functools
import math

from jrbd._compiler.cpu.ir import SCALARS, Code, Module, vector
from jrbd._compiler.cpu.plan import ALIGNMENT, Product
from jrbd._compiler.graph.nodes import SIZES

Shape = tuple[int, int, int]
_FACTORS = "ptr %a, ptr %b, ptr %c"


def write(code: Code, step: Product) -> None:
    module, kind = code.module, (step.type, step.lanes, step.shape)
    args = ", ".join(f"ptr {code.at('%s', offset)}" for offset in step.regions)
    code.do(f"call void {module.routine(_define_product, *kind)}({args})")
    if any(step.is_zero):
        code.do(f"call void {module.routine(_define_repair, *kind)}({args}, ptr {module.data(step.is_zero, 1)})")


def _blocking(m: int, n: int, registers: int) -> tuple[int, int]:
    """The block of results, held in registers, that takes the fewest cycles: two loads or two products in each."""

    def cycles(block: tuple[int, int]) -> float:
        rows, columns = block
        return math.ceil(m / rows) * math.ceil(n / columns) * (max(rows * columns, 8) + (rows + columns) / 2)

    blocks = [(r, c) for r in range(1, min(m, 8) + 1) for c in range(1, min(n, 5) + 1) if r * c + c + 1 <= registers]
    return min(blocks, key=cycles)


def _define_product(module: Module, t: str, lanes: int, shape: Shape) -> str:
    (m, k, n), v, size = shape, vector(SCALARS[t], lanes), SIZES[t] * lanes
    rows, columns = _blocking(m, n, module.target.registers)
    cells, align = [(r, c) for r in range(rows) for c in range(columns)], min(size, ALIGNMENT)
    with module.function(_FACTORS) as code, code.loop(n, columns) as j, code.loop(m, rows) as i:
        # The last block overlaps the one before it.
        i, j = code.minimum(i, m - rows), code.minimum(j, n - columns)
        a, b, before, sums = code.at("%a", i, k * size), code.at("%b", j, k * size), code.block, {}
        with code.loop(k * size, size) as offset:
            first = len(code.lines)
            a, b = code.at(a, offset), code.at(b, offset)
            right = [code.load(v, b, c * k * size, align) for c in range(columns)]
            left = functools.cache(lambda r: code.load(v, a, r * k * size, align))
            for r, c in cells:
                sums[r, c] = code.multiply_add(SCALARS[t], lanes, left(r), right[c], f"%sum{r}.{c}")
            phi = f"phi {v} [zeroinitializer, %{before}]"
            code.lines[first:first] = [f"%sum{r}.{c} = {phi}, [{sums[r, c]}, %{code.block}]" for r, c in cells]
        corner = code.at(code.at("%c", i, n * size), j, size)
        for r, c in cells:
            code.store(v, sums[r, c], corner, (r * n + c) * size, align)
    return code.name


def _define_repair(module: Module, t: str, lanes: int, shape: Shape) -> str:
    """Works out each NaN of a product again without the constant zeros, whose products vanish in a graph.

    The other terms come in the same order, so a lane that had no NaN keeps its bits.
    """
    (m, k, n), v, size = shape, vector(SCALARS[t], lanes), SIZES[t] * lanes
    with module.function(f"{_FACTORS}, ptr %is_zero") as code, code.loop(m * n) as cell:
        total = code.at("%c", cell, size)
        value = code.load(v, total)
        nans = code.op(f"bitcast {vector('i1', lanes)} {code.op(f'fcmp uno {v} {value}, {value}')} to i{lanes}")
        with code.when(code.op(f"icmp ne i{lanes} {nans}, 0"), is_rare=True):
            row = code.op(f"mul i64 {code.op(f'udiv i64 {cell}, {n}')}, {k}")
            column = code.op(f"mul i64 {code.op(f'urem i64 {cell}, {n}')}, {k}")
            code.store(v, "zeroinitializer", total)
            with code.loop(k) as inner:
                left, right = code.op(f"add i64 {row}, {inner}"), code.op(f"add i64 {column}, {inner}")
                flags = code.load("i8", "%is_zero", left), code.load("i8", code.at("%is_zero", m * k), right)
                with code.when(code.op(f"icmp eq i8 {code.op('or i8 {}, {}'.format(*flags))}, 0")):
                    a, b = code.load(v, code.at("%a", left, size)), code.load(v, code.at("%b", right, size))
                    code.store(v, code.multiply_add(SCALARS[t], lanes, a, b, code.load(v, total)), total)
    return code.name
