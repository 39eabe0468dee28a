"""Moves a tile of problems between the buffers, where each has a row, and scratch memory, where each has a lane."""

from collections.abc import Callable, Sequence

from jrbd._compiler.cpu.ir import SCALARS, STORED, Code, indices, suffix, vector
from jrbd._compiler.graph.nodes import FLOATS, SIZES

_CACHE_LINE = 64
# In bytes. The processor does not foresee the writes to so many long rows at once, so it is told `_LEAD` ahead.
LONG_ROW, _LEAD = 2048, 512


def _transposed(code: Code, v: str, vectors: Sequence[str]) -> list[str]:
    vectors, lanes = list(vectors), len(vectors)
    for step in (1 << k for k in range(lanes.bit_length() - 1)):
        low = [j + (lanes - step) * bool(j & step) for j in range(lanes)]
        for i in (i for i in range(lanes) if not i & step):
            pair = f"{v} {vectors[i]}, {v} {vectors[i + step]}"
            vectors[i] = code.op(f"shufflevector {pair}, {indices(low)}")
            vectors[i + step] = code.op(f"shufflevector {pair}, {indices([j + step for j in low])}")
    return vectors


class Rows:
    """The rows, of `size` numbers each, that one tile's lanes have at these addresses. They move in square blocks."""

    def __init__(self, code: Code, t: str, size: int, starts: Sequence[str]) -> None:
        self.code, self.t, self.size, self.starts, self.lanes = code, t, size, starts, len(starts)
        self.v, self.width = vector(STORED[t], self.lanes), min(size, self.lanes)
        self.is_masked = self.width < self.lanes and code.module.target.has("avx512f") and t in FLOATS
        self.mask = vector("i1", self.lanes), f"<{', '.join(f'i1 {int(j < size)}' for j in range(self.lanes))}>"

    def _load(self, address: str) -> str:
        code, part = self.code, f"<{self.width} x {STORED[self.t]}>"
        if self.is_masked:
            name = f"llvm.masked.load.{suffix(STORED[self.t], self.lanes)}.p0"
            return code.call(self.v, name, ("ptr", address), self.mask, (self.v, "zeroinitializer"))
        widened = indices([min(j, self.width) for j in range(self.lanes)])
        return code.op(f"shufflevector {part} {code.load(part, address)}, {part} poison, {widened}")

    def _store(self, value: str, address: str) -> None:
        code, part = self.code, f"<{self.width} x {STORED[self.t]}>"
        if self.is_masked:
            name = f"llvm.masked.store.{suffix(STORED[self.t], self.lanes)}.p0"
            code.call("void", name, (self.v, value), ("ptr", address), self.mask)
        else:
            narrowed = code.op(f"shufflevector {self.v} {value}, {self.v} poison, {indices(range(self.width))}")
            code.store(part, narrowed, address)

    def read(self, region: int) -> None:
        """Copies the rows to consecutive slots."""
        code, slot = self.code, SIZES[self.t] * self.lanes
        with code.loop(self.size, self.lanes) as column:
            column = code.minimum(column, self.size - self.width)  # The last block overlaps the one before it.
            block = [self._load(code.at(start, column, SIZES[self.t])) for start in self.starts]
            first = code.at(code.at("%s", region), column, slot)
            for j, value in enumerate(_transposed(code, self.v, block)[: self.width]):
                code.store(self.v, value, first, j * slot, min(slot, 64))

    def write_table(self, table: str) -> None:
        """Fills the rows from consecutive slots at this address."""
        code, slot = self.code, SIZES[self.t] * self.lanes
        with code.loop(self.size, self.lanes) as column:
            column = code.minimum(column, self.size - self.width)
            first = code.at(table, column, slot)
            self._store_block([code.load(self.v, first, j * slot, min(slot, 64)) for j in range(self.width)], column)

    def _store_rows(self, values: Sequence[str], column: str) -> None:
        for start, value in zip(self.starts, values):
            address = self.code.at(start, column, SIZES[self.t])
            if self.size * SIZES[self.t] >= LONG_ROW:
                _prefetch_line(self.code, self.code.at(address, _LEAD), is_written=True)
            self._store(value, address)

    def _store_block(self, slots: list[str], column: str) -> None:
        self._store_rows(_transposed(self.code, self.v, slots + ["poison"] * (self.lanes - self.width)), column)

    def write(self, offsets: Sequence[int], zero: int | None) -> None:
        """Fills the rows from the slots at these offsets, of which the one at `zero` holds zero."""
        code, width, align = self.code, self.width, min(SIZES[self.t] * self.lanes, 64)
        starts = (min(j, self.size - width) for j in range(0, self.size, self.lanes))
        blocks = [offsets[j : j + width] for j in starts]
        blocks = [[-1] * width if set(block) == {zero} else block for block in blocks]
        table = code.module.table([offset for block in blocks for offset in block])

        with code.loop(self.size, self.lanes) as index:
            column, entries = code.minimum(index, self.size - width), code.at(table, index, 4)
            is_zero = code.op(f"icmp slt i64 {code.entry(entries, 0)}, 0") if [-1] * width in blocks else "false"
            if is_zero != "false":
                with code.when(is_zero):
                    self._store_rows(["zeroinitializer"] * self.lanes, column)
            with code.when(code.op(f"xor i1 {is_zero}, 1")):
                block = [code.load(self.v, "%s", code.entry(entries, j), align) for j in range(width)]
                self._store_block(block, column)


def _prefetch_line(code: Code, address: str, is_written: bool) -> None:
    options = [("i32", x) for x in (int(is_written), 3, 1)]  # As data, into every cache.
    code.call("void", "llvm.prefetch.p0", ("ptr", address), *options)


def prefetch(code: Code, rows: str, begin: int, end: int, is_written: bool) -> None:
    """Asks for the cache lines that start between these offsets. An address past a buffer's end does no harm."""
    begin = -(-begin // _CACHE_LINE) * _CACHE_LINE
    if begin < end:
        with code.loop(end, _CACHE_LINE, begin) as offset:
            _prefetch_line(code, code.at(rows, offset), is_written)


def accumulate(code: Code, t: str, lanes: int, size: int, source: Callable[[str], str], sums: int, valid: str) -> None:
    """Adds the first `valid` lanes of `size` slots, whose addresses `source` gives, to consecutive slots."""
    v, slot = vector(SCALARS[t], lanes), SIZES[t] * lanes
    limit = code.splat("i32", lanes, code.op(f"trunc i64 {valid} to i32"))
    mask = code.op(f"icmp slt {indices(range(lanes))}, {limit}")
    with code.loop(size) as j:
        address, term = code.at(code.at("%s", sums), j, slot), code.load(v, source(j))
        term = code.op(f"select <{lanes} x i1> {mask}, {v} {term}, {v} zeroinitializer")
        code.store(v, code.op(f"fadd {v} {code.load(v, address)}, {term}"), address)


def write_sums(code: Code, t: str, lanes: int, size: int, sums: int, row: str) -> None:
    """Writes the sum of the lanes of each of `size` consecutive slots to a row."""
    scalar, v = SCALARS[t], vector(SCALARS[t], lanes)
    with code.loop(size) as j:
        partial = code.load(v, code.at(code.at("%s", sums), j, SIZES[t] * lanes))
        name = f"llvm.vector.reduce.fadd.{suffix(scalar, lanes)}"
        code.store(scalar, code.call(scalar, name, (scalar, "0.0"), (v, partial)), code.at(row, j, SIZES[t]))
