"""Executes a kernel's PTX, one block after another. Each register is an array with an element for each thread."""

import functools

import numpy as np
from ptx_arithmetic import TYPES, compute, with_carry
from ptx_memory import Memory, Region, SharedRegion, unwritten
from ptx_parser import names_in

_WARP = 32
_SHARED_BYTES = 48 * 1024
_COLLECTIVE = ("bar", "shfl", "redux")


@functools.cache
def _literal(text, t, threads):
    bits = int(text[2:], 16) if text[:2] in ("0f", "0d") else int(text.rstrip("U"), 0)
    dtype = TYPES[t]
    x = np.full(threads, bits % 2**64, np.uint64)
    return x != 0 if t == "pred" else x.astype(f"u{dtype.itemsize}").view(dtype)


class _Frame:
    """One call of a function, by some of a block's threads.

    Those at the lowest instruction run, so that threads which took different branches meet again.
    """

    def __init__(self, module, memory, shared, symbols, parameters):
        self._module, self._memory, self._shared, self._symbols = module, memory, shared, symbols
        self._threads = np.arange(module.threads)
        self._registers = dict(symbols)
        self._active = None
        self.parameters = parameters
        """For each name and offset, a value for each thread."""

    def run(self, function, callers):
        code, end = function.code, len(function.code)
        is_collective = np.array([instruction.name in _COLLECTIVE for instruction in code] + [True])
        counters = np.where(callers, 0, end)
        while counters.min() < end:
            can_run = ~is_collective[counters]
            here = counters[can_run].min() if can_run.any() else counters.min()
            group = counters == here
            # Until the next branch, nothing changes who is in the group.
            stop = min((k for k in np.unique(counters).tolist() if k > here), default=end)
            counters[group] = self._run_straight(function, group, int(here), stop)[group]

    def _run_straight(self, function, group, start, stop):
        """Where each thread goes on from."""
        is_whole = group.all()
        for here in range(start, stop):
            guard, name, options, operands = function.code[here]
            self._active = group & self._read(guard, "pred") if guard else None if is_whole else group
            if name in ("bra", "ret"):
                target = function.labels[operands[0]] if name == "bra" else len(function.code)
                return np.where(group if self._active is None else self._active, target, here + 1)
            if name in _COLLECTIVE and self._active is not None:
                assert here > start, f"only some threads reach `{name}`"
                return np.full(len(group), here)
            if self._active is None or self._active.any():
                self._execute(name, options, operands)
        return np.full(len(group), stop)

    def _read(self, operand, t):
        if operand[0] == "!":
            return ~self._read(operand[1:], t)
        if operand[0].isdigit() or operand[0] == "-":
            return _literal(operand, t, len(self._threads))
        dtype = TYPES[t]
        x = self._registers.get(operand)
        if x is None:
            return unwritten(len(self._threads), dtype)
        return x.view(dtype) if x.itemsize == dtype.itemsize else x.view(f"u{x.itemsize}").astype(dtype)

    def _write(self, register, x):
        assert "|" not in register, "an instruction with two results"
        if self._active is not None and register in self._registers:
            x = np.where(self._active, x, self._registers[register].view(x.dtype))
        self._registers[register] = x

    def _execute(self, name, options, operands):
        def read(k, t=None):
            return self._read(operands[k], t or options[-1])

        if name in ("ld", "st") and options[0].startswith("param"):
            self._pass_parameter(name, options[-1], operands)
        elif name == "ld":
            self._load(TYPES[options[-1]], names_in(operands[0]), operands[1])
        elif name == "st":
            self._store([self._read(value, options[-1]) for value in names_in(operands[1])], operands[0])
        elif name in ("mov", "cvta"):
            self._move(options[-1], *map(names_in, operands))
        elif name == "call":
            self._call(*operands)
        elif name == "bar":
            self._shared.barrier()
        elif name == "shfl":
            lanes = {"idx": read(2), "bfly": self._threads ^ read(2)}[options[1]] % _WARP
            self._write(operands[0], read(1)[self._threads // _WARP * _WARP + lanes])
        elif name in ("addc", "subc", "madc") or "cc" in options:
            result, carry = with_carry(name, options, read, self._read("carry", "pred"))
            self._write(operands[0], result)
            if "cc" in options:
                self._write("carry", carry)
        elif name not in ("fence", "elect"):  # Mosaic's preamble has these, and nothing reads their results.
            self._write(operands[0], compute(name, options, operands, read))

    def _move(self, t, targets, sources):
        """With several on either side, it splits a number into its parts or joins them."""
        parts = [self._read(source, t if len(sources) == 1 else f"b{int(t[1:]) // len(sources)}") for source in sources]
        if len(targets) == len(sources):
            return self._write(targets[0], parts[0])
        columns = np.stack(parts, 1).view(f"u{TYPES[t].itemsize // len(targets)}")
        for target, column in zip(targets, columns.T):
            self._write(target, column.copy())

    def _locate(self, operand, size):
        base, _, offset = operand.strip("[]").partition("+")
        threads = self._threads if self._active is None else self._threads[self._active]
        region, offsets = self._memory.find(self._read(base, "s64")[threads] + int(offset or 0))
        assert not (offsets % size).any(), "an unaligned access"
        return region, threads, offsets

    def _load(self, dtype, targets, address):
        region, threads, offsets = self._locate(address, dtype.itemsize * len(targets))
        for k, target in enumerate(targets):
            x, own = unwritten(len(self._threads), dtype), offsets + k * dtype.itemsize
            # LLVM may widen a load to an aligned vector that ends beyond the array. That part must go unused.
            if k == 0 or own.max() < region.size:
                x[threads] = region.load(threads, own, dtype)
            self._write(target, x)

    def _store(self, values, address):
        region, threads, offsets = self._locate(address, values[0].itemsize * len(values))
        for k, x in enumerate(values):
            region.store(threads, offsets + k * x.itemsize, x[threads])

    def _pass_parameter(self, name, t, operands):
        register, address = operands if name == "ld" else operands[::-1]
        parameter, _, offset = address.strip("[]").partition("+")
        if name == "ld":
            return self._write(register, self.parameters[parameter][offset])
        fields, x = self.parameters.setdefault(parameter, {}), self._read(register, t)
        fields[offset] = x if self._active is None else np.where(self._active, x, fields.get(offset, x))

    def _call(self, result, name, arguments):
        function = self._module.functions[name]
        given = {own: self.parameters.pop(theirs) for own, theirs in zip(function.parameters, names_in(arguments))}
        callee = _Frame(self._module, self._memory, self._shared, self._symbols, given)
        callee.run(function, np.ones(len(self._threads), bool) if self._active is None else self._active)
        self.parameters[result.strip("()")] = callee.parameters["func_retval0"]


def _run_block(module, block, arrays):
    memory, shared, threads = Memory(), SharedRegion(_SHARED_BYTES), module.threads

    def address(region):
        return np.full(threads, memory.add(region), np.uint64)

    symbols = {"%tid.x": np.arange(threads, dtype=np.uint32), "%ctaid.x": np.full(threads, block, np.uint32)}
    symbols["__dynamic_shmem__0"] = address(shared)
    for name, values in module.constants.items():
        symbols[name] = address(Region(values, is_writable=False))
    for name, size in module.local_sizes.items():
        symbols[name] = address(Region(unwritten(threads * size, np.uint8), stride=size))
    parameters = {name: {"": address(x)} for name, x in zip(module.kernel.parameters, arrays, strict=True)}
    _Frame(module, memory, shared, symbols, parameters).run(module.kernel, np.ones(threads, bool))


def launch(module, blocks, arrays):
    """Runs the kernel, on a `Region` for each of its parameters."""
    with np.errstate(all="ignore"):
        for block in range(blocks):
            _run_block(module, block, arrays)
