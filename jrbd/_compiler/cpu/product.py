"""A matrix product as loops over blocks of results, which stay in registers while they are summed.

The factors are read where they lie, through tables of offsets. Columns whose zeros are alike share a block, and a block
skips the terms that are zero in all its columns. Each result has its terms in their order, so its bits are the same
however the blocks fall.
"""

import math

import numpy as np

from jrbd._compiler.cpu.ir import SCALARS, Code, Module, vector
from jrbd._compiler.cpu.plan import ALIGNMENT, Gather, Place, Product, Scratch, Step
from jrbd._compiler.graph.nodes import SIZES

ABSENT = -1
"""The offset of a factor's element that is a constant zero."""


def _blocking(m: int, n: int, registers: int) -> tuple[int, int]:
    """The block of results that takes the fewest cycles: two loads or two products in each."""

    def cycles(block: tuple[int, int]) -> float:
        rows, columns = block
        return math.ceil(m / rows) * math.ceil(n / columns) * (max(rows * columns, 8) + (rows + columns) / 2)

    blocks = [(r, c) for r in range(1, min(m, 8) + 1) for c in range(1, min(n, 5) + 1) if r * c + c + 1 <= registers]
    return min(blocks, key=cycles)


def _in_groups(items: np.ndarray, size: int) -> np.ndarray:
    """With a new second axis. The last group is filled up with the last item."""
    count = -(-len(items) // size)
    return items[np.minimum(np.arange(count * size), len(items) - 1).reshape(count, size)]


def planned(
    scratch: Scratch, t: str, lanes: int, left: np.ndarray, right: np.ndarray, zero: int
) -> tuple[list[Step], np.ndarray]:
    """The steps, and the offset of each result. The factors are offsets too, and `zero` is that of a zero."""
    if (left == ABSENT).mean() > (right == ABSENT).mean():
        steps, transposed = planned(scratch, t, lanes, right.T, left.T, zero)
        return steps, transposed.T
    (m, k), n, steps = left.shape, right.shape[1], []
    vectors, stacked = np.where(left == ABSENT, zero, left), 1
    if lanes == 1:  # One problem leaves the lanes to the rows, which must then lie side by side.
        stacked = scratch.target.vector_bytes // SIZES[t]
        sources = _in_groups(vectors, stacked).transpose(0, 2, 1)
        targets = scratch.take(sources.size * SIZES[t]) + SIZES[t] * np.arange(sources.size)
        steps.append(Gather(SIZES[t], sources.ravel().tolist(), targets.tolist()))
        vectors = targets[::stacked].reshape(-1, k)

    rows, columns = _blocking(len(vectors), n, scratch.target.registers)
    row_blocks = _in_groups(vectors, rows).transpose(0, 2, 1)  # By block, term and row.
    order = np.lexsort(right == ABSENT)
    column_blocks = _in_groups(right.T[order], columns).transpose(0, 2, 1)  # By block, term and column.
    is_needed = (column_blocks != ABSENT).any(2)
    is_needed[:, 0] |= ~is_needed.any(1)  # A loop runs at least once.
    inner = np.nonzero(is_needed)[1]
    terms = np.column_stack([inner, np.where(column_blocks == ABSENT, zero, column_blocks)[is_needed]])

    height, slot = len(row_blocks) * rows * stacked, SIZES[t] * lanes
    start = scratch.take(len(column_blocks) * columns * height * slot)
    results = start + slot * (np.arange(m)[:, None] + height * np.argsort(order))
    starts = np.append(0, is_needed.sum(1).cumsum())
    first = Place(start, lanes)
    return [*steps, Product(t, lanes * stacked, row_blocks, terms, starts, first, (left, right, results))], results


def write(code: Code, step: Product) -> None:
    module, (blocks, k, rows), lanes = code.module, step.row_blocks.shape, step.first.lanes
    kind = step.type, step.width, lanes, (rows, step.terms.shape[1] - 1), (blocks, k, len(step.starts) - 1)
    tables = _pointers(module, step.row_blocks, step.terms, step.starts)
    results = code.at("%s", step.first.offset)
    has_nan = code.op(f"call i1 {module.routine(_define_product, *kind)}(ptr %s, {tables}, ptr {results})")
    left, right, _ = step.offsets
    if (left == ABSENT).any() or (right == ABSENT).any():
        repair = module.routine(_define_repair, step.type, lanes, (*left.shape, right.shape[1]))
        with code.when(has_nan, is_rare=True):
            code.do(f"call void {repair}(ptr %s, {_pointers(module, *step.offsets)})")


def _pointers(module: Module, *tables: np.ndarray) -> str:
    return ", ".join(f"ptr {module.data(table.astype(np.int32).tobytes(), 4)}" for table in tables)


def _is_any_nan(code: Code, t: str, lanes: int, values: list[str]) -> str:
    v, mask, found = vector(SCALARS[t], lanes), vector("i1", lanes), "zeroinitializer"
    for a, b in zip(values[::2], [*values[1::2], values[-1]]):
        found = code.op(f"or {mask} {found}, {code.op(f'fcmp uno {v} {a}, {b}')}")
    return code.op(f"icmp ne i{lanes} {code.op(f'bitcast {mask} {found} to i{lanes}')}, 0")


def _define_product(
    module: Module, t: str, width: int, lanes: int, block: tuple[int, int], counts: tuple[int, int, int]
) -> str:
    """Returns whether any result is NaN."""
    (rows, columns), (row_blocks, k, column_blocks) = block, counts
    v, size = vector(SCALARS[t], width), SIZES[t] * width
    cells, align = [(r, c) for r in range(rows) for c in range(columns)], min(size, ALIGNMENT)

    def factor(code: Code, offset: str) -> str:
        if lanes == width:
            return code.load(v, "%s", offset, align)
        return code.splat(SCALARS[t], width, code.load(SCALARS[t], "%s", offset, SIZES[t]))

    with module.function("ptr %s, ptr %rows, ptr %terms, ptr %starts, ptr %results", "i1") as code:
        has_nan = code.on_stack(1)
        code.store("i1", 0, has_nan)
        # A block of rows stays in the nearest cache while the columns pass.
        with code.loop(row_blocks) as i, code.loop(column_blocks) as j:
            own_rows = code.at("%rows", i, 4 * k * rows)
            begin, end = code.entry("%starts", j), code.entry(code.at("%starts", 4), j)
            before, sums = code.block, {}
            with code.loop(end, 1, begin) as index:
                first = len(code.lines)
                term = code.at("%terms", index, 4 * (1 + columns))
                lefts = code.at(own_rows, code.entry(term, 0), 4 * rows)
                right = [factor(code, code.entry(term, 1 + c)) for c in range(columns)]
                for r in range(rows):
                    left = code.load(v, "%s", code.entry(lefts, r), align)
                    for c in range(columns):
                        sums[r, c] = code.multiply_add(SCALARS[t], width, left, right[c], f"%sum{r}.{c}")
                phi = f"phi {v} [zeroinitializer, %{before}]"
                code.lines[first:first] = [f"%sum{r}.{c} = {phi}, [{sums[r, c]}, %{code.block}]" for r, c in cells]
            column_bytes = row_blocks * rows * size
            corner = code.at(code.at("%results", j, columns * column_bytes), i, rows * size)
            for r, c in cells:
                code.store(v, sums[r, c], corner, c * column_bytes + r * size, align)
            with code.when(_is_any_nan(code, t, width, list(sums.values())), is_rare=True):
                code.store("i1", 1, has_nan)
        code.do(f"ret i1 {code.load('i1', has_nan)}")
    return code.name


def _define_repair(module: Module, t: str, lanes: int, shape: tuple[int, int, int]) -> str:
    """Works out each NaN of a product again without the constant zeros, whose products vanish in a graph.

    The other terms come in the same order, so a lane that had no NaN keeps its bits.
    """
    (m, k, n), v = shape, vector(SCALARS[t], lanes)
    parameters = "ptr %s, ptr %left, ptr %right, ptr %results"
    with module.function(parameters) as code, code.loop(m) as i, code.loop(n) as j:
        total = code.at("%s", code.entry(code.at("%results", i, 4 * n), j))
        with code.when(_is_any_nan(code, t, lanes, [code.load(v, total)])):
            code.store(v, "zeroinitializer", total)
            with code.loop(k) as inner:
                left = code.entry(code.at("%left", i, 4 * k), inner)
                right = code.entry(code.at("%right", inner, 4 * n), j)
                with code.when(code.op(f"icmp ne i64 {code.minimum(left, right)}, {ABSENT}")):
                    a, b = code.load(v, "%s", left), code.load(v, "%s", right)
                    code.store(v, code.multiply_add(SCALARS[t], lanes, a, b, code.load(v, total)), total)
    return code.name
