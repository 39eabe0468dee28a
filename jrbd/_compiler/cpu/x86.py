"""Writes a stretch of plain arithmetic as x86 assembly.

On long straight-line code this is several times quicker than LLVM's code generator, and it spills less. Large kernels
are bound by fetching instructions, so it also keeps addresses short. The results have the same bits as LLVM's.
"""

import collections
import heapq
import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from jrbd._compiler.cpu.ir import Code
from jrbd._compiler.cpu.plan import Stretch
from jrbd._compiler.cpu.registers import Instruction, Operation, allocated
from jrbd._compiler.graph.nodes import F64, SIZES, handle_of, is_negated, negated, node_of, unsigned

_POINTERS = 12
_MINUS_ONE = -1  # The name of a constant that the graph may lack.


class _Address(NamedTuple):
    base: Any
    """A buffer's index, None for scratch memory, or the name of a pointer."""
    offset: int


def _operations(stretch: Stretch) -> list[Operation]:
    """Values are named by their handles. A negative one is computed only to be stored."""
    operations = []
    for i in stretch.order:
        kind, _, args, _ = stretch.nodes[i]
        result, operands, signs = handle_of(i), tuple(map(unsigned, args)), list(map(is_negated, args))
        if kind == "fma":
            kind = f"f{'n' * (signs[0] != signs[1])}m{'sub' if signs[2] else 'add'}"
        elif kind == "add" and signs[0]:
            kind, operands = "fmsub", (operands[0], _MINUS_ONE, operands[1])
        else:
            assert not signs[0] and (kind == "add" or not signs[1]), "the graph moves signs outwards"
            kind = "sub" if signs[1] else kind
        operations.append((result, kind, operands))
        if i in stretch.stores and any(is_negated(store.handle) for store in stretch.stores[i]):
            operations.append((negated(result), "mul", (result, _MINUS_ONE)))
    return operations


def _spill_slots(code: Sequence[Instruction], placed: dict[int, Any]) -> dict[int, int]:
    """A slot for each value that has no place. Low slots are reused first, so that few cache lines are touched."""
    last = {x[3]: p for p, x in enumerate(code)}
    slots, free, count = {}, [], 0
    for p, (_, _, _, value) in enumerate(code):
        if value is not None and value not in placed:
            if value not in slots:
                slots[value], count = (heapq.heappop(free), count) if free else (count, count + 1)
            elif last[value] == p:
                heapq.heappush(free, slots[value])
    return slots


def _pointers(addresses: Sequence[_Address], reach: int) -> dict[tuple[Any, int], _Address]:
    """For each window of `reach` bytes, the pointer to address it from: its own middle, for the busiest windows."""
    windows = [w for w, _ in collections.Counter((base, offset // reach) for base, offset in addresses).most_common()]
    busiest = {window[0]: window for window in reversed(windows)}
    chosen = set(list(dict.fromkeys([*busiest.values(), *windows]))[:_POINTERS])
    middles = {window: window if window in chosen else busiest[window[0]] for window in windows}
    return {window: _Address(base, index * reach + reach // 2) for window, (base, index) in middles.items()}


def write_stretch(code: Code, stretch: Stretch) -> bool:
    """Computes the stretch's nodes and stores them. Writes nothing, and is false, if it reads too many buffers."""
    nodes, lanes, target = stretch.nodes, stretch.lanes, code.module.target
    t, operations = nodes[stretch.order[0]][1], _operations(stretch)
    size = SIZES[t] * lanes
    computed, constants, narrow = {x[0] for x in operations}, [], set()
    places: dict[int, list[_Address]] = collections.defaultdict(list)
    for store in (store for stores in stretch.stores.values() for store in stores):
        places[store.handle].append(_Address(store.place.buffer, store.place.offset))
    stored = set(places)
    for value in dict.fromkeys(v for x in operations for v in x[2] if v not in computed):
        if value == _MINUS_ONE or nodes[node_of(value)][0] == "const":
            places[value] = [_Address("constants", size * len(constants))]
            constants.append(-1 if value == _MINUS_ONE else nodes[node_of(value)][3])
        else:
            place = stretch.homes[node_of(value)]
            places[value] = [_Address(place.buffer, place.offset)]
            narrow.update([value] * (place.lanes < lanes))
    if len({address.base for addresses in places.values() for address in addresses}) >= _POINTERS:
        return False

    # AVX-512 broadcasts from memory in any instruction, and counts a short offset in operands, not in bytes.
    is_wide = size == 64
    registers = target.registers if is_wide or lanes == 1 else 16
    instructions = allocated(operations, registers, stored, () if is_wide else narrow)
    slots = _spill_slots(instructions, places)
    places.update({value: [_Address("%spills", size * slot)] for value, slot in slots.items()})
    reach = 256 * size if is_wide else 256
    windows = _pointers([places[x[3]][0] for x in instructions if x[3] is not None] + _spare(places), reach)
    pointers = {pointer: k for k, pointer in enumerate(dict.fromkeys(windows.values()))}

    def memory(address: _Address) -> str:
        pointer = windows[address.base, address.offset // reach]
        return f"{address.offset - pointer.offset}(${pointers[pointer]})"

    names = [f"%{ {64: 'z', 32: 'y'}.get(size, 'x') }mm{k}" for k in range(registers)]
    letter, lines = "d" if t == F64 else "s", []
    suffix, move = ("s" + letter, "vmovs" + letter) if lanes == 1 else ("p" + letter, "vmovups")
    for kind, register, sources, value in instructions:
        to, operand = names[register], "" if value is None else memory(places[value][0])
        if kind == "store":
            lines += [f"{move} {to},{memory(address)}" for address in places[value]]  # pyright: ignore[reportArgumentType]
        elif kind == "load":
            lines.append(f"{'vbroadcasts' + letter if value in narrow else move} {operand},{to}")
        elif kind == "copy":
            lines.append(f"vmovaps {names[sources[0]]},{to}")
        else:
            form, first, second = _form(register, sources)
            operand += f"{{1to{lanes}}}" * (value in narrow)
            lines.append(f"v{kind}{form}{suffix} {operand if second is None else names[second]},{names[first]},{to}")

    code.do(f"%spills = alloca i8, i32 {size * (max(slots.values(), default=0) + 1)}, align {size}")
    table = b"".join(struct.pack(f"={'d' if t == F64 else 'f'}", x) * lanes for x in constants)
    bases = {None: "%s", "%spills": "%spills", "constants": code.module.data(table, size) if constants else ""}
    arguments = [
        f"ptr {code.at(code.buffer(base) if isinstance(base, int) else bases[base], offset)}"
        for base, offset in pointers
    ]
    constraints = ["r"] * len(pointers) + [f"~{{{name[1:]}}}" for name in names] + ["~{memory}"]
    text = "\\0A".join(lines)
    code.do(f'call void asm sideeffect "{text}", "{",".join(constraints)}"({", ".join(arguments)})')
    return True


def _spare(places: dict[int, list[_Address]]) -> list[_Address]:
    return [address for addresses in places.values() for address in addresses[1:]]


def _form(target: int, sources: Sequence[Any]) -> tuple[str, int, int | None]:
    """A multiply-add's digits, the operand that is in a register, and the one that may be in memory."""
    if len(sources) == 2:
        a, b = sources
        return ("", b, a) if a is None else ("", a, b)
    a, b, c = sources
    if c == target:
        return ("231", b, a) if a is None else ("231", a, b)
    other = b if a == target else a
    return ("132", c, other) if other is None else ("213", other, c)
