"""Runs a jaxpr on NumPy arrays as one call of a CPU kernel, without XLA."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.batch import common_batch
from jrbd._compiler.cpu import engine, runner
from jrbd._compiler.cpu.lowering import compiled, header_of, rows_of
from jrbd._compiler.graph.nodes import Unsupported
from jrbd._compiler.program import Program

Shape = tuple[int, ...]
Source = int | np.ndarray
"""Where an operand comes from: the input with this number, or a constant."""

# Beyond these, XLA's loops over large arrays repay the cost of going through it.
_LARGEST_ARRAY = 2500
_MOST_NUMBERS = 50_000
_LONG_OPERATIONS = 50_000
_LOOK_UPS = ("gather", "dynamic_slice")
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type")


class ProgramCall(NamedTuple):
    """A jaxpr that is one call of a program, up to reshaping."""

    jaxpr: unstable.Jaxpr
    program: Program
    sources: list[Source]
    batches: list[Shape]
    """Of the operands, all of one rank. Empty if the jaxpr holds one problem."""
    outputs: list[int]
    """For each of the program's outputs, which of the jaxpr's it is."""


def program_call(name: str, jaxpr: unstable.Jaxpr) -> ProgramCall:
    """The jaxpr's own call if it has no more, or else the whole as a new program.

    Raises:
        Unsupported: Where XLA must, or had better, run the jaxpr.
    """
    equations = list(unstable.equations(jaxpr))
    calls = [e for e in equations if e.primitive.name == "fused"]
    if jaxpr.effects or any(e.params["program"].backend == "xla" for e in calls):
        raise Unsupported("it asks for XLA")
    if not all(isinstance(aval.dtype, np.dtype) for aval in (*jaxpr.in_avals, *jaxpr.out_avals)):
        raise Unsupported("NumPy has no arrays of its types")
    if len(calls) == 1 and (own := _own_call(jaxpr)):
        return own
    if any(math.prod(_batch_of(e)) != 1 for e in calls):
        raise Unsupported("it is more than one call on a batch")
    if _has_large_arrays(jaxpr, [e for e in equations if e.primitive.name not in ("fused", "jit")]):
        raise Unsupported("its arrays are large")
    program = Program.from_jaxpr(name, jaxpr, "auto")
    return ProgramCall(jaxpr, program, [*range(len(program.ins))], [], [*range(len(program.outs))])


def _has_large_arrays(jaxpr: unstable.Jaxpr, equations: Sequence[Any]) -> bool:
    """Outside its fused calls. A table in which it only looks things up, such as a terrain, may be of any size."""
    read = [v.aval for e in equations if e.primitive.name not in _LOOK_UPS for v in e.invars]
    opened, _ = unstable.opened(jaxpr)
    inputs = set(map(id, opened.invars))
    handed_back = [v.aval for v in opened.outvars if id(v) in inputs]
    largest = max((_size([aval]) for aval in read + handed_back), default=0)
    return largest > _LARGEST_ARRAY or _size([v.aval for e in equations for v in e.outvars]) > _MOST_NUMBERS


def _size(avals: Sequence[Any]) -> int:
    return sum(getattr(aval, "size", 0) for aval in avals)


def _batch_of(equation: Any) -> Shape:
    return common_batch([v.aval for v in equation.invars], equation.params["rank"])


class _Output(NamedTuple):
    """One of the outputs of a program."""

    number: int


def _own_call(jaxpr: unstable.Jaxpr) -> ProgramCall | None:
    found: list[tuple[Any, list[Any]]] = []
    results = _follow(jaxpr, range(len(jaxpr.in_avals)), found)
    if not found or not all(type(y) is _Output for y in results):
        return None
    equation, sources = found[0]
    program, rank = equation.params["program"], equation.params["rank"]
    if sorted(y.number for y in results) != [*range(len(program.outs))] or any(equation.params["summed"]):
        return None
    if any(x is None for x in sources):
        return None
    batches = [v.aval.shape[:rank] for v in equation.invars] if math.prod(_batch_of(equation)) != 1 else []
    return ProgramCall(jaxpr, program, sources, batches, sorted(range(len(results)), key=results.__getitem__))


def _follow(closed: unstable.Jaxpr, operands: Sequence[Any], found: list[Any]) -> list[Any]:
    """Whose memory each output is: a `Source`, an `_Output`, or None for neither. Adds each call to `found`."""
    jaxpr, consts = unstable.opened(closed)
    values = {v: _constant(v.aval, x) for v, x in zip(jaxpr.constvars, consts)} | dict(zip(jaxpr.invars, operands))

    def read(v: Any) -> Any:
        return _constant(v.aval, v.val) if isinstance(v, unstable.Literal) else values.get(v)

    for equation in jaxpr.eqns:
        name, xs, ys = equation.primitive.name, list(map(read, equation.invars)), []
        if name == "jit":
            ys = _follow(equation.params["jaxpr"], xs, found)
        elif name == "fused":
            ys = map(_Output, range(len(equation.outvars)))
            found.append((equation, xs))
        elif name == "convert_element_type" and isinstance(xs[0], np.ndarray):
            ys = [_constant(equation.outvars[0].aval, xs[0])]
        elif name in _RESHAPES and _keeps_memory(equation):
            ys = xs
        values.update(zip(equation.outvars, ys))
    return list(map(read, jaxpr.outvars))


def _constant(aval: Any, value: Any) -> np.ndarray | None:
    return np.array(value, aval.dtype, order="C") if isinstance(aval.dtype, np.dtype) else None


def _keeps_memory(equation: Any) -> bool:
    x, y, axes = equation.invars[0].aval, equation.outvars[0].aval, equation.params.get("broadcast_dimensions", ())
    transposes = equation.primitive.name == "reshape" and equation.params["dimensions"] is not None
    return (x.size, x.dtype) == (y.size, y.dtype) and list(axes) == sorted(axes) and not transposes


class Operand(NamedTuple):
    """A buffer that a kernel reads."""

    source: Source
    spread: tuple[Shape, Shape] | None = None
    """The shape that the source is given and the one that it is then broadcast to, where its batch axes have a gap."""


class Launch:
    """A compiled kernel, and all that a call of it on inputs of certain shapes needs.

    Args:
        batches: The batch axes of the jaxpr's inputs, where it holds one problem and is mapped over these. A kernel
            serves any size of batch, so another size compiles nothing.

    Attributes:
        batch: What `batches` broadcast to.
        dtypes: Of the inputs.
        outs: The shape, after `batch`, and the dtype of each output.
        operands: In the kernel's order. A batch's header is the first.
        results: For each buffer that the kernel writes, which output it is. The other outputs are empty.
        handler: The kernel's address, or 0 if there is nothing to compute.
        is_long: Whether other Python threads should run meanwhile.
    """

    def __init__(self, call: ProgramCall, batches: Sequence[Shape] = ()) -> None:
        program, self.batch = call.program, np.broadcast_shapes(*batches)
        self.dtypes = [aval.dtype for aval in call.jaxpr.in_avals]
        self.outs = [(aval.shape, aval.dtype) for aval in call.jaxpr.out_avals]
        self.operands: list[Operand] = []
        self.results: list[int] = []
        self.handler, self.threads, self.is_long = 0, 1, False

        owns, whole = call.batches, np.broadcast_shapes(*call.batches)
        if self.batch:
            if call.batches:
                raise Unsupported("it is a batch of batches")
            owns, whole = [batches[x] if isinstance(x, int) else () for x in call.sources], self.batch
        if not math.prod(whole) or not _size(program.outs):
            return
        rows = [rows_of((1,) * (len(whole) - len(own)) + own, whole) for own in owns]
        if math.prod(whole) == 1:  # An operand with the whole batch's axes gets the kernel that larger batches need.
            rows = [row._replace(mode="each") if own == whole else row for row, own in zip(rows, owns)]
        kernel = compiled(program, tuple(row.mode for row in rows) if whole else None, (False,) * len(program.outs))

        if whole:
            self.operands.append(Operand(header_of(kernel, math.prod(whole), rows)))
            self.threads = runner.thread_count()
        for k in kernel.operands:
            spread, core = None, program.ins[k].shape
            if whole and math.prod(owns[k]) != math.prod(rows[k].batch):
                spread = owns[k] + core, rows[k].batch + core
            self.operands.append(Operand(call.sources[k], spread))
        self.results = [call.outputs[k] for k in kernel.outputs]
        self.handler = engine.address(kernel.name)
        runner.address()  # If that cannot be compiled either, this is the time to learn it.
        self.is_long = bool(whole) or kernel.operations > _LONG_OPERATIONS

    @property
    def inputs(self) -> set[int]:
        """Those that the kernel reads."""
        return {source for source, _ in self.operands if isinstance(source, int)}

    def __call__(self, inputs: Sequence[Any]) -> list[np.ndarray]:
        """New arrays. The inputs have the right shapes, and any dtype and layout."""
        outputs = [np.empty(self.batch + shape, dtype) for shape, dtype in self.outs]
        if self.handler:
            arrays = [self._buffer(operand, inputs) for operand in self.operands]
            addresses = [x.ctypes.data for x in arrays]
            runner.run(self.handler, addresses, [outputs[k].ctypes.data for k in self.results], self.threads)
        return outputs

    def _buffer(self, operand: Operand, inputs: Sequence[Any]) -> np.ndarray:
        source, spread = operand
        array = np.asarray(inputs[source], self.dtypes[source]) if isinstance(source, int) else source
        if spread:
            array = np.broadcast_to(array.reshape(spread[0]), spread[1])
        return array if is_dense(array) else array.copy()


def is_dense(array: np.ndarray) -> bool:
    """Whether a kernel can read the array where it lies."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned
