"""The JAX primitive that runs a program as one kernel. It is closed under `vmap` and differentiation of any order.

Its parameters are the `program`, the `rank` of the batch, and for each output whether it is `summed` over the batch.
Summing in the kernel keeps the gradient in a shared operand from ever being as large as the batch.
"""

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jrbd._compiler import sharding, unstable
from jrbd._compiler.batch import common_batch, run_on_xla, sum_batch
from jrbd._compiler.cpu.engine import Unavailable
from jrbd._compiler.cpu.lowering import run_on_cpu
from jrbd._compiler.custom_rules import has_shared_rule
from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.lowering import run_on_gpu
from jrbd._compiler.graph.nodes import Unsupported
from jrbd._compiler.program import Indices, Program, put, take
from jrbd._errors import FallbackWarning

_fused = unstable.Primitive("fused")
Flags = tuple[bool, ...]


def call(program: Program, operands: Sequence[Any]) -> list[Any]:
    """The outputs of a program for one problem."""
    return _fused.bind(*sharding.aligned(operands), program=program, rank=0, summed=(False,) * len(program.outs))


def _abstract(*xs: Any, program: Program, rank: int, summed: Flags) -> list[Any]:
    for x, spec in zip(xs, program.ins, strict=True):
        assert (x.shape[rank:], x.dtype) == (spec.shape, spec.dtype), f"{program} takes {spec}, not {x}"
    each, total = (common_batch(xs, rank), sharding.batch_spec(xs, rank)), ((1,) * rank, ())
    batches = [total if is_summed else each for is_summed in summed]
    return [unstable.shaped(batch + y.shape, y.dtype, xs, spec) for (batch, spec), y in zip(batches, program.outs)]


def _batch(xs: Sequence[Any], axes: Sequence[Any], *, program: Program, rank: int, summed: Flags) -> Any:
    xs = [x[None] if axis is None else jnp.moveaxis(x, axis, 0) for x, axis in zip(xs, axes)]
    ys = _fused.bind(*xs, program=program, rank=rank + 1, summed=(False,) * len(summed))
    ys = [jax.vmap(lambda y: sum_batch(y, rank))(y) if is_summed else y for y, is_summed in zip(ys, summed)]
    return ys, [0] * len(ys)


def _jvp(xs: Sequence[Any], tangents: Sequence[Any], *, program: Program, rank: int, summed: Flags) -> Any:
    ys = _fused.bind(*xs, program=program, rank=rank, summed=summed)
    zeros, floats = [unstable.zero_tangent(y) for y in ys], program.float_outputs
    wrt = tuple(i for i, t in enumerate(tangents) if not unstable.is_zero(t) and t.dtype != jax.dtypes.float0)
    if not wrt or not floats:
        return ys, zeros
    tangent, flags = program.select(floats).tangent(wrt), tuple(take(summed, floats))
    return ys, put(zeros, floats, _fused.bind(*xs, *take(tangents, wrt), program=tangent, rank=rank, summed=flags))


def _sums_before_a_rule(program: Program, primals: Sequence[Any], batch: tuple[int, ...]) -> bool:
    """Whether this is the tangent of a user's function in which JAX would give a rule the sum of a batch."""
    if not (program.is_users and program.tangent_of and len(primals) == len(program.tangent_of[0].ins)):
        return False
    if common_batch(primals, len(batch)) != batch:  # Only the tangents vary, and each has a cotangent of its own.
        return False
    jaxpr, axes = program.tangent_of[0].jaxpr, [axis for axis, size in enumerate(batch) if size > 1]
    return any(has_shared_rule(jaxpr, [x.shape[axis] > 1 for x in primals]) for axis in axes)


def _adjoint_on_xla(
    program: Program, primals: Sequence[Any], cotangents: Sequence[Any], used: Indices, rank: int, summed: Flags
) -> Sequence[Any]:
    assert program.tangent_of
    parent, wrt = program.tangent_of
    reason = "a `custom_vjp` in it reads only what the batch shares"
    warnings.warn(f"The gradient of `{parent}` runs on plain XLA, not as a kernel: {reason}.", FallbackWarning, 2)

    def run(*xs: Any) -> list[Any]:
        return take(run_on_xla(*put(primals, wrt, xs), program=parent, rank=rank, summed=summed), used)

    return jax.vjp(run, *take(primals, wrt))[1](take(cotangents, used))


def _transpose(cotangents: Sequence[Any], *xs: Any, program: Program, rank: int, summed: Flags) -> list[Any]:
    linear = tuple(i for i, x in enumerate(xs) if unstable.is_undefined(x))
    used = tuple(i for i in program.float_outputs if not unstable.is_zero(cotangents[i]))
    if not used:
        return [None] * len(xs)
    batch = common_batch([x.aval if i in linear else x for i, x in enumerate(xs)], rank)
    others = [x for i, x in enumerate(xs) if i not in linear]
    if _sums_before_a_rule(program, others, batch):
        return put([None] * len(xs), linear, _adjoint_on_xla(program, others, cotangents, used, rank, summed))
    operands = others + take(cotangents, used)
    if common_batch(operands, rank) != batch:
        operands[-1] = jnp.broadcast_to(operands[-1], batch + operands[-1].shape[rank:])
    shapes = [xs[i].aval.shape[:rank] for i in linear]
    flags = tuple(math.prod(shape) == 1 and shape != batch for shape in shapes)
    results = _fused.bind(*operands, program=program.select(used).transpose(linear), rank=rank, summed=flags)
    for k, (result, shape) in enumerate(zip(results, shapes)):
        if axes := [axis for axis in range(rank) if shape[axis] != result.shape[axis]]:
            results[k] = result.sum(axes, keepdims=True)
    return put([None] * len(xs), linear, [sharding.like(y, xs[i].aval) for y, i in zip(results, linear)])


def _narrow(used: Sequence[bool], *, program: Program, rank: int, summed: Flags) -> dict[str, Any]:
    outputs = tuple(i for i, is_used in enumerate(used) if is_used)
    return {"program": program.select(outputs), "rank": rank, "summed": tuple(take(summed, outputs))}


def _lower_on_xla(site: unstable.Site, **params: Any) -> Any:
    return site.lower_plain(functools.partial(run_on_xla, **params))


def _lower_kernel(run: Callable[..., list[Any]], site: unstable.Site, *, program: Program, **params: Any) -> Any:
    if program.backend == "auto":
        try:
            with program.mode():
                if sharding.is_divisible(site, params["rank"]):
                    return sharding.lower_divided(site, functools.partial(_fused.bind, program=program), **params)
                return site.lower_plain(functools.partial(run, program=program, **params))
        except Unavailable as reason:
            _warn_once("system", str(reason))
        except Unsupported as reason:
            warnings.warn(f"`{program}` runs on plain XLA, not as a kernel: {reason}.", FallbackWarning, 2)
    return _lower_on_xla(site, program=program, **params)


@functools.cache
def _warn_once(place: str, obstacle: str) -> None:
    warnings.warn(f"jrbd runs on plain XLA on this {place}: {obstacle}.", FallbackWarning, 2)


def _lower_on_cpu(site: unstable.Site, **params: Any) -> Any:
    return _lower_kernel(run_on_cpu, site, **params)


def _lower_on_gpu(site: unstable.Site, *, program: Program, **params: Any) -> Any:
    if program.backend == "auto":
        obstacle = mosaic.obstacle()
        try:
            if obstacle is None:
                return _lower_kernel(run_on_gpu, site, program=program, **params)
        except FallbackWarning:
            raise
        except Exception as error:  # Pallas is experimental, and any release of JAX may take away what a kernel needs.
            obstacle = f"Pallas in jax {jax.__version__} refuses a kernel ({type(error).__name__}: {error})"
        _warn_once("GPU", obstacle)
    return _lower_on_xla(site, program=program, **params)


unstable.define(
    _fused,
    abstract=_abstract,
    batch=_batch,
    jvp=_jvp,
    transpose=_transpose,
    narrow=_narrow,
    lowerings={"cpu": _lower_on_cpu, "cuda": _lower_on_gpu, None: _lower_on_xla},
)
