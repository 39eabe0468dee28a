"""Writes the IR that reads, copies and adds into tables."""

from jrbd._compiler.cpu.ir import SCALARS, STORED, Code, Module, indices, suffix, vector
from jrbd._compiler.cpu.plan import ALIGNMENT, Gather, Move, Place, ScatterAdd
from jrbd._compiler.graph.nodes import SIZES, Data

_INLINE_BYTES = 4096  # A shorter copy takes less time than a call to the C library does.


def _define_data(module: Module, data: Data) -> str:
    return module.data(data.values.tobytes(), ALIGNMENT)


def base_address(code: Code, buffer: int | Data | None) -> str:
    if isinstance(buffer, Data):
        return code.module.routine(_define_data, buffer)
    return "%s" if buffer is None else code.buffer(buffer)


def address(code: Code, place: Place) -> str:
    return code.at(base_address(code, place.buffer), place.offset)


def _lane(code: Code, scalar: str, lanes: int, value: str, lane: int | str) -> str:
    return value if lanes == 1 else code.op(f"extractelement {vector(scalar, lanes)} {value}, i64 {lane}")


def _index_in(code: Code, lanes: int, index: str, lane: int | str) -> str:
    return code.op(f"sext i32 {_lane(code, 'i32', lanes, index, lane)} to i64")


def load_uniform(code: Code, t: str, table: Place, lanes: int, index: str) -> str:
    """The entry at an index that all lanes share. It has as many lanes as the table."""
    size = SIZES[t] * table.lanes
    entry = code.at(address(code, table), _index_in(code, lanes, index, 0), size)
    return code.load(vector(STORED[t], table.lanes), entry, align=min(size, ALIGNMENT))


def load_varying(code: Code, t: str, table: Place, lanes: int, index: str) -> str:
    """Each lane's entry at its own index. LLVM makes it one instruction where the processor has a quick one."""
    scalar, v, positions = STORED[t], vector(STORED[t], lanes), vector("i32", lanes)
    if table.lanes > 1:
        slots = code.op(f"mul {positions} {index}, splat (i32 {lanes})")
        index = code.op(f"add {indices(range(lanes))}, {slots}")
    pointers = code.op(f"getelementptr {scalar}, ptr {address(code, table)}, {positions} {index}")
    args = (vector("ptr", lanes), pointers), ("i32", SIZES[t]), (vector("i1", lanes), "splat (i1 true)"), (v, "poison")
    return code.call(v, f"llvm.masked.gather.{suffix(scalar, lanes)}.v{lanes}p0", *args)


def copy(code: Code, target: str, source: str, size: int) -> None:
    code.copy(target, source, size, is_inline=size <= _INLINE_BYTES)


def write_move(code: Code, move: Move, step: str) -> None:
    (t, count), lanes = move.table, move.target.lanes
    source, target, slot = address(code, move.source), address(code, move.target), SIZES[t] * lanes
    if move.is_row:
        target = code.at(target, step, count * slot)
    if move.source.lanes == lanes:
        copy(code, target, source, count * slot)
        return
    with code.loop(count) as j:
        value = code.load(STORED[t], code.at(source, j, SIZES[t]))
        code.store(vector(STORED[t], lanes), code.splat(STORED[t], lanes, value), code.at(target, j, slot))


def write_gather(code: Code, gather: Gather) -> None:
    sources, targets = code.module.table(gather.sources), code.module.table(gather.targets)
    base, v = base_address(code, gather.buffer), f"<{gather.size} x i8>"
    with code.loop(len(gather.sources)) as j:
        code.store(v, code.load(v, "%s", code.entry(sources, j)), base, code.entry(targets, j))


def _add_to(code: Code, v: str, total: str, term: str) -> None:
    code.store(v, code.op(f"fadd {v} {code.load(v, total)}, {term}"), total)


def _term(code: Code, t: str, places: Place, terms: Place, j: str) -> tuple[str, str]:
    """Where one entry of each of two tables is."""
    return code.at(address(code, places), j, 4 * places.lanes), code.at(address(code, terms), j, SIZES[t] * terms.lanes)


def write_scatter_add(code: Code, step: ScatterAdd) -> None:
    (t, size), lanes = step.table, step.target.lanes
    scalar, slot, target = SCALARS[t], SIZES[t] * lanes, address(code, step.target)
    code.clear(target, size * slot)
    with code.loop(step.count) as j:
        index_at, term_at = _term(code, t, step.indices, step.terms, j)
        for lane in range(lanes):
            total = code.at(code.at(target, code.entry(index_at, lane), slot), lane * SIZES[t])
            _add_to(code, scalar, total, code.load(scalar, term_at, lane * SIZES[t]))


def add_over_lanes(code: Code, t: str, count: int, places: Place, terms: Place, row: str, valid: str) -> None:
    """Adds the terms of the first `valid` lanes to one row of numbers, each where its index says."""
    with code.loop(count) as j:
        index_at, term_at = _term(code, t, places, terms, j)
        with code.loop(code.minimum(valid, terms.lanes)) as lane:
            term = code.load(SCALARS[t], code.at(term_at, lane, SIZES[t]))
            _add_to(code, SCALARS[t], code.at(row, code.entry(index_at, lane), SIZES[t]), term)
