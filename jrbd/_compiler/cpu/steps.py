"""Writes the IR of a plan's steps. `%s` is the scratch memory, and `%buffers` the array of the call's buffers."""

import functools
from collections.abc import Sequence
from typing import Any

from jrbd._compiler.cpu import elementary, memory, product, tiles, x86
from jrbd._compiler.cpu.ir import SCALARS, STORED, Code, indices, literal, suffix, vector
from jrbd._compiler.cpu.plan import (
    ALIGNMENT,
    Ahead,
    Branch,
    Count,
    Gather,
    Math,
    Move,
    Place,
    Product,
    Repeat,
    ScatterAdd,
    Step,
    Store,
    Stretch,
)
from jrbd._compiler.graph.nodes import (
    BOOL,
    FLOATS,
    INDEX,
    SIZES,
    constant_value,
    handle_of,
    is_negated,
    node_of,
    unsigned,
)

CONTEXT = "ptr %s, ptr %buffers"
_PREDICATES = {"lt": ("fcmp olt", "icmp slt"), "le": ("fcmp ole", "icmp sle"), "eq": ("fcmp oeq", "icmp eq")}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "rint": "roundeven", "fma": "fma"}


def write_steps(code: Code, steps: Sequence[Step], loop_step: str = "0") -> None:
    for step in steps:
        if isinstance(step, Stretch):
            _write_stretch(code, step)
        elif isinstance(step, Math):
            elementary.write(code, step)
        elif isinstance(step, Product):
            product.write(code, step)
        elif isinstance(step, Move):
            memory.write_move(code, step, loop_step)
        elif isinstance(step, Gather):
            memory.write_gather(code, step)
        elif isinstance(step, ScatterAdd):
            memory.write_scatter_add(code, step)
        elif isinstance(step, Count):
            _write_count(code, step)
        elif isinstance(step, Branch):
            _write_branch(code, step)
        else:
            _write_repeat(code, step)


def _write_stretch(code: Code, stretch: Stretch) -> None:
    with code.module.function(CONTEXT) as inner:
        if not (stretch.plain and x86.write_stretch(inner, stretch)):
            _StretchWriter(inner, stretch).write()
    code.do(f"call void {inner.name}({CONTEXT})")


def _write_count(code: Code, loop: Count) -> None:
    if loop.ahead is None:
        with code.loop(loop.length) as done:
            _write_turn(code, loop, done)
        return
    lanes = loop.ahead.counter.lanes
    with code.loop(loop.length, lanes) as first:
        _write_ahead(code, loop, loop.ahead, first)
        with code.loop(code.minimum(code.op(f"add i64 {first}, {lanes}"), loop.length), 1, first) as done:
            lane = code.op(f"sub i64 {done}, {first}")
            for row, _, rows, target in loop.ahead.handovers:
                size = row.size * SIZES[row.type]
                memory.copy(code, memory.address(code, target), code.at(code.at("%s", rows), lane, size), size)
            _write_turn(code, loop, done)


def _write_turn(code: Code, loop: Count, done: str) -> None:
    step = code.op(f"sub i64 {loop.length - 1}, {done}") if loop.is_reversed else done
    code.store("i32", code.op(f"trunc i64 {step} to i32"), "%s", loop.counter.offset, 4)
    write_steps(code, loop.steps, step)


def _write_ahead(code: Code, loop: Count, ahead: Ahead, first: str) -> None:
    """Spare lanes at the loop's end repeat its last step."""
    lanes = ahead.counter.lanes
    v, last = vector("i32", lanes), literal(INDEX, loop.length - 1, lanes)
    turns = code.op(f"add {indices(range(lanes))}, {code.splat('i32', lanes, code.op(f'trunc i64 {first} to i32'))}")
    turns = code.intrinsic("smin", "i32", lanes, turns, last)
    code.store(v, code.op(f"sub {v} {last}, {turns}") if loop.is_reversed else turns, "%s", ahead.counter.offset, 4)
    write_steps(code, ahead.steps)
    for (t, size), source, start, _ in ahead.handovers:
        rows = tiles.Rows(code, t, size, [code.at("%s", start + lane * size * SIZES[t]) for lane in range(lanes)])
        if isinstance(source, Place):
            rows.write_table(memory.address(code, source))
        else:
            rows.write(source, None)


def _is_any(code: Code, flag: Place) -> str:
    bits = f"i{8 * flag.lanes}"
    return code.op(f"icmp ne {bits} {code.load(bits, '%s', flag.offset)}, 0")


def _write_repeat(code: Code, loop: Repeat) -> None:
    with code.repeat(lambda: _is_any(code, loop.flag)):
        write_steps(code, loop.steps)


def _write_branch(code: Code, branch: Branch) -> None:
    is_taken = _is_any(code, branch.flag)
    with code.when(is_taken):
        write_steps(code, branch.steps)
    with code.when(code.op(f"xor i1 {is_taken}, 1")):
        write_steps(code, branch.otherwise)


class _StretchWriter:
    def __init__(self, code: Code, stretch: Stretch) -> None:
        self.code, self.stretch, self.lanes = code, stretch, stretch.lanes
        self.types = {t: vector(scalar, self.lanes) for t, scalar in SCALARS.items()}
        self.values: dict[int, str] = {}
        self.written = {store.place for stores in stretch.stores.values() for store in stores}
        self.base = functools.cache(functools.partial(memory.base_address, code))

    def write(self) -> None:
        nodes, stores = self.stretch.nodes, self.stretch.stores
        for i in self.stretch.order:
            self.values[handle_of(i)] = self._compute(*nodes[i])
            for store in stores.get(i, ()):
                self._store(store)
        for store in self.stretch.copies:
            self._store(store)

    def _compute(self, kind: str, t: str, args: tuple[int, ...], param: Any) -> str:
        code, read, v = self.code, self._read, self.types[t]
        if kind in ("add", "mul", "div"):
            name = "f" + kind if t in FLOATS else "sdiv" if kind == "div" else kind
            a, b = args
            if kind == "add" and is_negated(b):
                name, b = name.replace("add", "sub"), unsigned(b)
            return code.op(f"{name} {v} {read(t, a)}, {read(t, b)}")
        if kind in _INTRINSICS:
            return code.intrinsic(_INTRINSICS[kind], SCALARS[t], self.lanes, *[read(t, h) for h in args])
        if kind in _PREDICATES:
            a, b = (read(param, h) for h in args)
            return code.op(f"{_PREDICATES[kind][param not in FLOATS]} {self.types[param]} {a}, {b}")
        if kind == "and":
            return code.op(f"and {v} {read(t, args[0])}, {read(t, args[1])}")
        if kind == "select":
            condition, a, b = map(read, (BOOL, t, t), args)
            return code.op(f"select {self.types[BOOL]} {condition}, {v} {a}, {v} {b}")
        if kind == "load":
            return self._entry(t, args[0], args[1], param)
        assert kind == "convert", kind
        return self._convert(t, param, read(param, args[0]))

    def _convert(self, t: str, source: str, x: str) -> str:
        if source in FLOATS and t not in FLOATS:
            name = f"llvm.fptosi.sat.{suffix(SCALARS[t], self.lanes)}.{suffix(SCALARS[source], self.lanes)}"
            return self.code.call(self.types[t], name, (self.types[source], x))
        narrow, widen = ("fptrunc", "fpext") if t in FLOATS else ("trunc", "sext")
        name = "sitofp" if (t in FLOATS) != (source in FLOATS) else widen if SIZES[t] > SIZES[source] else narrow
        return self.code.op(f"{name} {self.types[source]} {x} to {self.types[t]}")

    def _entry(self, t: str, table: int, index: int, offset: int) -> str:
        place, position = self.stretch.homes[node_of(table)].entry(t, offset), self._read(INDEX, index)
        if self.lanes == 1 or self.stretch.uniform[node_of(index)]:
            return self._unpacked(t, place.lanes, memory.load_uniform(self.code, t, place, self.lanes, position))
        return self._unpacked(t, self.lanes, memory.load_varying(self.code, t, place, self.lanes, position))

    def _read(self, t: str, handle: int) -> str:
        value = self.values.get(handle)
        if value is not None:
            return value
        kind, _, _, param = self.stretch.nodes[node_of(handle)]
        if kind == "const":
            return literal(t, constant_value(t, param, handle), self.lanes)
        if not is_negated(handle):
            value = self._load(t, self.stretch.homes[node_of(handle)])
        else:
            value = self._negative(t, self._read(t, unsigned(handle)))
        self.values[handle] = value
        return value

    def _negative(self, t: str, x: str) -> str:
        if t in FLOATS:
            return self.code.op(f"fneg {self.types[t]} {x}")
        name, left = ("xor", 1) if t == BOOL else ("sub", 0)
        return self.code.op(f"{name} {self.types[t]} {literal(t, left, self.lanes)}, {x}")

    def _address(self, t: str, place: Place) -> str:
        address = self.code.at(self.base(place.buffer), place.offset)
        return f"ptr {address}, align {min(SIZES[t] * place.lanes, ALIGNMENT)}"

    def _load(self, t: str, place: Place) -> str:
        # Marked invariant, a value is loaded again when registers run out, not spilled.
        mark = "" if place in self.written else ", !invariant.load !0"
        value = self.code.op(f"load {vector(STORED[t], place.lanes)}, {self._address(t, place)}{mark}")
        return self._unpacked(t, place.lanes, value)

    def _unpacked(self, t: str, lanes: int, value: str) -> str:
        """A value as memory holds it for so many lanes, as the stretch computes with it."""
        if t == BOOL:
            value = self.code.op(f"icmp ne {vector(STORED[t], lanes)} {value}, zeroinitializer")
        return value if lanes == self.lanes else self.code.splat(SCALARS[t], self.lanes, value)

    def _store(self, store: Store) -> None:
        t, stored = store.type, vector(STORED[store.type], self.lanes)
        value = self._read(t, store.handle)
        if t == BOOL:
            value = self.code.op(f"zext {self.types[t]} {value} to {stored}")
        self.code.do(f"store {stored} {value}, {self._address(t, store.place)}")
