"""Finds the one kernel call that computes a whole jaxpr, so that it can be made without XLA."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.batch import common_batch
from jrbd._compiler.cpu import engine
from jrbd._compiler.cpu.lowering import compiled, run_on_cpu
from jrbd._compiler.graph import Unsupported
from jrbd._compiler.program import Program

# Beyond this, XLA's loops over large arrays repay the cost of going through it.
_LARGEST_ARRAY = 50_000
_LONG_OPERATIONS = 50_000
_RESHAPES = ("reshape", "squeeze", "broadcast_in_dim", "convert_element_type")


class Launch(NamedTuple):
    handler: int
    """The address of the kernel's handler."""
    operands: list[int | np.ndarray]
    """For each buffer that the kernel reads, which input it is, or a constant."""
    results: list[int]
    """For each buffer that the kernel writes, which output it is. The other outputs are empty."""
    is_long: bool
    """Whether it takes long enough for other Python threads to run meanwhile."""


def launch_of(name: str, jaxpr: unstable.Jaxpr) -> Launch:
    """Raises `Unsupported` where XLA must, or had better, run the jaxpr."""
    equations = list(unstable.equations(jaxpr))
    calls = [e for e in equations if e.primitive.name == "fused"]
    count = max((math.prod(common_batch([v.aval for v in e.invars], e.params["rank"])) for e in calls), default=1)
    if jaxpr.effects or any(e.params["program"].backend == "xla" for e in calls):
        raise Unsupported("it asks for XLA")
    is_long = True
    if count == 1:
        others = [v.aval for e in equations if e.primitive.name not in ("fused", "jit") for v in e.outvars]
        if sum(getattr(aval, "size", 0) for aval in others) > _LARGEST_ARRAY:
            raise Unsupported("its arrays are large")
        program = Program.from_jaxpr(name, jaxpr, "auto")
        summed = (False,) * len(program.outs)
        jaxpr = _lowered(jaxpr.in_avals, program=program, rank=0, summed=summed)
        is_long = any(x.size for x in program.outs) and compiled(program, None, summed).operations > _LONG_OPERATIONS
    launches: list[tuple[str, list[Any], int]] = []
    outputs = _follow(jaxpr, list(range(len(jaxpr.in_avals))), launches)
    filled = [k for k, aval in enumerate(jaxpr.out_avals) if aval.size]
    if len(launches) == 1:
        target, operands, results = launches[0]
        places = {k: outputs[k] for k in filled if type(outputs[k]) is _Result}
        is_whole = len(places) == len(filled) and sorted(x.buffer for x in places.values()) == list(range(results))
        if is_whole and all(isinstance(x, int | np.ndarray) for x in operands):
            return Launch(engine.address(target), operands, sorted(places, key=places.__getitem__), is_long)
    raise Unsupported("it is more than one kernel call")


class _Result(NamedTuple):
    buffer: int


def _lowered(avals: Sequence[Any], **params: Any) -> unstable.Jaxpr:
    with params["program"].mode():
        specs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in avals]
        return jax.make_jaxpr(functools.partial(run_on_cpu, **params))(*specs)


def _follow(closed: unstable.Jaxpr, operands: Sequence[Any], launches: list[Any]) -> list[Any]:
    """Whose memory each output is: an input's number, a constant, a kernel's `_Result`, or None for none of these."""
    jaxpr, consts = unstable.opened(closed)
    values = {v: _constant(v.aval, x) for v, x in zip(jaxpr.constvars, consts)} | dict(zip(jaxpr.invars, operands))

    def read(v: Any) -> Any:
        return _constant(v.aval, v.val) if isinstance(v, unstable.Literal) else values.get(v)

    for equation in jaxpr.eqns:
        name, params, xs, ys = equation.primitive.name, equation.params, list(map(read, equation.invars)), []
        if name == "jit":
            ys = _follow(params["jaxpr"], xs, launches)
        elif name == "fused":
            ys = _follow(_lowered([v.aval for v in equation.invars], **params), xs, launches)
        elif name == "ffi_call" and params["target_name"].startswith(engine.PREFIX):
            ys = list(map(_Result, range(len(equation.outvars))))
            launches.append((params["target_name"], xs, len(ys)))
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
