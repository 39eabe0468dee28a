"""Gives registers to the values of straight-line arithmetic, for a machine like x86 with FMA.

On such a machine an instruction may read one operand from memory, and a multiply-add overwrites one of its operands.
A value is any integer that names it.
"""

from collections.abc import Collection, Sequence
from typing import Any

_NEVER = 1 << 60
# Dropping a value that is also in memory costs no store, so it counts as this much further from its next use.
_CLEAN = 2.5

Operation = tuple[int, str, tuple[int, ...]]
"""A result, a kind and the operands. The kinds are `add`, `sub`, `mul`, `div`, and `fmadd` and its like."""
Instruction = tuple[str, int, Sequence[Any], Any]
"""An operation's kind or `load`, `store` or `copy`; the register that is written or stored; the operands' registers,
with None for one in memory; and the value whose place in memory is read or written."""


def allocated(
    operations: Sequence[Operation], registers: int, stored: Collection[int], narrow: Collection[int]
) -> list[Instruction]:
    """Instructions that spill what is needed last, as in Belady (1966).

    Values that no operation computes are in memory. Those in `stored` are stored as soon as they are computed.
    The `narrow` ones can be read from memory only by a load.
    """
    upcoming: dict[int, int] = {}
    afterwards = []  # For each operation, when its operands are next read, and when its result is first read.
    for now in reversed(range(len(operations))):
        result, _, operands = operations[now]
        afterwards.append(({value: upcoming.get(value, _NEVER) for value in operands}, upcoming.get(result, _NEVER)))
        for value in operands:
            upcoming[value] = now

    code: list[Instruction] = []
    held, values, free = {}, [0] * registers, list(range(registers))[::-1]
    # When each register is next read: in `saved` if its value is in memory too, else in `unsaved`. The other has -1.
    saved, unsaved = [-1] * registers, [-1] * registers

    def furthest(now: int) -> tuple[float, int]:
        clean, dirty = max(saved), max(unsaved)
        if (clean - now) * _CLEAN >= dirty - now:
            return (clean - now) * _CLEAN, saved.index(clean)
        return dirty - now, unsaved.index(dirty)

    def vacated(register: int, is_needed: bool = True) -> int:
        if is_needed and unsaved[register] >= 0:
            code.append(("store", register, (), values[register]))
        del held[values[register]]
        saved[register] = unsaved[register] = -1
        return register

    for now, ((result, kind, operands), (later, first_read)) in enumerate(zip(operations, reversed(afterwards))):
        in_memory = None
        if missing := [value for value in later if value not in held]:
            fixed = operands[0] if kind in ("sub", "div") else None
            if options := [v for v in missing if v not in narrow and v != fixed and operands.count(v) == 1]:
                value = max(options, key=later.__getitem__)
                if later[value] == _NEVER or (len(free) < 2 and (later[value] - now) * _CLEAN > furthest(now)[0]):
                    in_memory = value
            for value in missing:
                if value != in_memory:
                    register = held[value] = free.pop() if free else vacated(furthest(now)[1])
                    values[register], saved[register] = value, now
                    code.append(("load", register, (), value))
        sources, own = list(map(held.get, operands)), (-1.0, 0)
        for value, read in later.items():
            register = held.get(value)
            if register is None:
                continue
            if read == _NEVER:
                free.append(vacated(register, False))
            elif saved[register] >= 0:
                saved[register], own = read, max(own, ((read - now) * _CLEAN, register))
            else:
                unsaved[register], own = read, max(own, (read - now, register))
        if free:  # A register whose value has just died comes first.
            target = free.pop()
        else:
            rival = furthest(now)
            target = vacated(own[1] if own[0] * (1.5 if len(operands) == 3 else 1) >= rival[0] else rival[1])
        if len(operands) == 3 and target not in sources:
            code.append(("copy", target, (own[1],), None))
            sources[sources.index(own[1])] = target
        code.append((kind, target, sources, in_memory))
        if result in stored:
            code.append(("store", target, (), result))
        if first_read == _NEVER:
            free.append(target)
        else:
            held[result], values[target] = target, result
            (saved if result in stored else unsaved)[target] = first_read
    return code
