"""Writes the IR of a plan's steps. `%s` is the scratch memory, and `%buffers` the array of the call's buffers."""

import functools
import math
from collections.abc import Sequence

from jrbd._compiler.cpu import elementary, x86
from jrbd._compiler.cpu.ir import SCALARS, STORED, Code, Module, literal, suffix, vector
from jrbd._compiler.cpu.plan import ALIGNMENT, Gather, Math, Move, Place, Product, Repeat, Segment, Step, Store
from jrbd._compiler.graph import BOOL, FLOATS, SIZES, constant_value

CONTEXT = "ptr %s, ptr %buffers"
_PREDICATES = {"lt": ("fcmp olt", "icmp slt"), "le": ("fcmp ole", "icmp sle"), "eq": ("fcmp oeq", "icmp eq")}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "rint": "roundeven", "fma": "fma"}


def write_steps(code: Code, steps: Sequence[Step], iteration: str = "0") -> None:
    module = code.module
    for step in steps:
        if isinstance(step, Segment):
            with module.function(CONTEXT) as inner:
                if not (step.plain and x86.write_segment(inner, step)):
                    _SegmentWriter(inner, step).write()
            code.do(f"call void {inner.name}({CONTEXT})")
        elif isinstance(step, Math):
            elementary.write(code, step)
        elif isinstance(step, Product):
            args = ", ".join(f"ptr {code.at('%s', offset)}" for offset in step.regions)
            code.do(f"call void {module.routine(_define_product, step.type, step.lanes, step.shape)}({args})")
        elif isinstance(step, Move):
            code.copy(code.at("%s", step.target), code.at("%s", step.source), step.size)
        elif isinstance(step, Gather):
            _write_gather(code, step, iteration)
        else:
            _write_loop(code, step)


def _write_gather(code: Code, gather: Gather, iteration: str) -> None:
    count, rows, v = len(gather.sources[0]), [], f"<{gather.size} x i8>"
    for table in (gather.sources, gather.targets):
        name = code.module.table([offset for row in table for offset in row])
        rows.append(code.at(name, iteration if len(table) > 1 else 0, 4 * count))
    base = "%s" if gather.buffer is None else code.buffer(gather.buffer)
    with code.loop(count) as j:
        code.store(v, code.load(v, "%s", code.entry(rows[0], j)), base, code.entry(rows[1], j))


def _write_loop(code: Code, loop: Repeat) -> None:
    if loop.flag is None:
        with code.loop(loop.length) as iteration:
            write_steps(code, loop.steps, iteration)
        return
    bits, offset = f"i{8 * loop.flag.lanes}", loop.flag.offset
    with code.repeat(lambda: code.op(f"icmp ne {bits} {code.load(bits, '%s', offset)}, 0")):
        write_steps(code, loop.steps)


class _SegmentWriter:
    def __init__(self, code: Code, segment: Segment) -> None:
        self.code, self.segment, self.lanes = code, segment, segment.lanes
        self.types = {t: vector(scalar, self.lanes) for t, scalar in SCALARS.items()}
        self.values: dict[int, str] = {}
        self.base = functools.cache(lambda buffer: "%s" if buffer is None else code.buffer(buffer))

    def write(self) -> None:
        nodes, stores = self.segment.nodes, self.segment.stores
        for i in self.segment.order:
            self.values[2 * i] = self._compute(*nodes[i])
            for store in stores.get(i, ()):
                self._store(store)
        for store in self.segment.copies:
            self._store(store)

    def _compute(self, kind: str, t: str, args: tuple[int, ...], param: str) -> str:
        code, read, v = self.code, self._read, self.types[t]
        if kind in ("add", "mul", "div"):
            name = "f" + kind if t in FLOATS else "sdiv" if kind == "div" else kind
            a, b = args
            if kind == "add" and b & 1:
                name, b = name.replace("add", "sub"), b ^ 1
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
        assert kind == "convert", kind
        source, x = self.types[param], read(param, args[0])
        if param in FLOATS and t not in FLOATS:
            name = f"llvm.fptosi.sat.{suffix(SCALARS[t], self.lanes)}.{suffix(SCALARS[param], self.lanes)}"
            return code.call(v, name, (source, x))
        narrow, widen = ("fptrunc", "fpext") if t in FLOATS else ("trunc", "sext")
        name = "sitofp" if (t in FLOATS) != (param in FLOATS) else widen if SIZES[t] > SIZES[param] else narrow
        return code.op(f"{name} {source} {x} to {v}")

    def _read(self, t: str, handle: int) -> str:
        value = self.values.get(handle)
        if value is not None:
            return value
        kind, _, _, param = self.segment.nodes[handle >> 1]
        if kind == "const":
            return literal(t, constant_value(t, param, handle), self.lanes)
        if not handle & 1:
            value = self._load(t, self.segment.homes[handle >> 1])
        elif t in FLOATS:
            value = self.code.op(f"fneg {self.types[t]} {self._read(t, handle ^ 1)}")
        else:
            name, left = ("xor", 1) if t == BOOL else ("sub", 0)
            value = self.code.op(f"{name} {self.types[t]} {literal(t, left, self.lanes)}, {self._read(t, handle ^ 1)}")
        self.values[handle] = value
        return value

    def _address(self, t: str, place: Place) -> str:
        address = self.code.at(self.base(place.buffer), place.offset)
        return f"ptr {address}, align {min(SIZES[t] * place.lanes, ALIGNMENT)}"

    def _load(self, t: str, place: Place) -> str:
        code, stored = self.code, vector(STORED[t], place.lanes)
        # Marked invariant, a value is loaded again when registers run out, not spilled.
        value = code.op(f"load {stored}, {self._address(t, place)}, !invariant.load !0")
        if t == BOOL:
            value = code.op(f"icmp ne {stored} {value}, zeroinitializer")
        return value if place.lanes == self.lanes else code.splat(SCALARS[t], self.lanes, value)

    def _store(self, store: Store) -> None:
        t, stored = store.type, vector(STORED[store.type], self.lanes)
        value = self._read(t, store.handle)
        if t == BOOL:
            value = self.code.op(f"zext {self.types[t]} {value} to {stored}")
        self.code.do(f"store {stored} {value}, {self._address(t, store.place)}")


def _blocking(m: int, n: int, registers: int) -> tuple[int, int]:
    """The block of results, held in registers, that takes the fewest cycles: two loads or two products in each."""

    def cycles(block: tuple[int, int]) -> float:
        rows, columns = block
        return math.ceil(m / rows) * math.ceil(n / columns) * (max(rows * columns, 8) + (rows + columns) / 2)

    blocks = [(r, c) for r in range(1, min(m, 8) + 1) for c in range(1, min(n, 5) + 1) if r * c + c + 1 <= registers]
    return min(blocks, key=cycles)


def _define_product(module: Module, t: str, lanes: int, shape: tuple[int, int, int]) -> str:
    (m, k, n), v, size = shape, vector(SCALARS[t], lanes), SIZES[t] * lanes
    rows, columns = _blocking(m, n, module.target.registers)
    cells, align = [(r, c) for r in range(rows) for c in range(columns)], min(size, ALIGNMENT)
    with module.function("ptr %a, ptr %b, ptr %c") as code, code.loop(n, columns) as j, code.loop(m, rows) as i:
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
