"""Keeps a batch that is sharded over devices where it is: each device runs the kernel on its own problems.

XLA cannot see into a kernel, and would gather its operands onto every device. Explicit mesh axes are in the operands'
types, and become a `shard_map`. Where XLA chooses the sharding, it calls back to have each device's part lowered.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.custom_partitioning import custom_partitioning

from jrbd._compiler import unstable
from jrbd._compiler.batch import common_batch, sum_batch

Flags = tuple[bool, ...]
Bind = Callable[..., list[Any]]
"""Runs a batch, given the operands, `rank` and `summed`."""


def aligned(operands: Sequence[Any]) -> list[Any]:
    """One problem's operands, each whole on a device, and all varying over the same axes of a `shard_map`."""
    avals = list(map(jax.typeof, operands))
    union, results = frozenset().union(*map(unstable.varying_axes, avals)), []
    for x, aval in zip(operands, avals):
        if any(unstable.explicit_axes(aval)):
            x = jax.reshard(x, aval.sharding.update(spec=jax.P()))
        # Marking a shared operand as varying is what makes JAX sum its gradient over the devices.
        missing = union - unstable.varying_axes(aval)
        results.append(jax.lax.pcast(x, tuple(missing), to="varying") if missing else x)
    return results


def sharded_alike(xs: Sequence[Any], axes: Sequence[int | None]) -> list[Any]:
    """For `vmap`, which refuses a mix: where one mapped first axis is sharded over explicit axes, all are."""
    avals = [jax.typeof(x) for x, axis in zip(xs, axes) if axis == 0]
    lead = next((aval for aval in avals if unstable.explicit_axes(aval)[0]), None)
    if lead is None:
        return list(xs)

    def resharded(x: Any) -> Any:
        first, rest = unstable.explicit_axes(lead)[0], unstable.explicit_axes(jax.typeof(x))[1:]
        return jax.reshard(x, lead.sharding.update(spec=jax.P(first, *(None if e == first else e for e in rest))))

    return [x if axis is None else resharded(x) for x, axis in zip(xs, axes)]


def like(x: Any, aval: Any) -> Any:
    """`x`, sharded over explicit axes as `aval` is."""
    return x if unstable.explicit_axes(jax.typeof(x)) == unstable.explicit_axes(aval) else jax.reshard(x, aval.sharding)


def batch_spec(avals: Sequence[Any], rank: int) -> tuple[Any, ...]:
    """The explicit mesh axes that each batch axis is sharded over."""
    specs = [unstable.explicit_axes(aval) for aval in avals]
    return tuple(next((spec[axis] for spec in specs if spec[axis]), None) for axis in range(rank))


def is_divisible(site: unstable.Site, rank: int) -> bool:
    """Whether a call's batch may be spread evenly over several devices."""
    return any(size and math.gcd(size, site.devices) > 1 for size in common_batch(site.operands, rank))


def lower_divided(site: unstable.Site, bind: Bind, *, rank: int, summed: Flags) -> Any:
    """Lowers a call as one call on each device."""
    if site.results[0].sharding.mesh.explicit_axes:
        return site.lower(_over_explicit_axes(site, bind, rank, summed))
    return site.lower_partitioned(functools.partial(_over_automatic_axes, site.devices, bind, rank, summed))


def _over_explicit_axes(site: unstable.Site, bind: Bind, rank: int, summed: Flags) -> Callable[..., Any]:
    mesh, spec = site.results[0].sharding.mesh, batch_spec(site.operands, rank)
    names = tuple(jax.tree.leaves(spec))

    def on_one_device(*xs: Any) -> list[Any]:
        ys = bind(*xs, rank=rank, summed=summed)
        return [jax.lax.psum(y, names) if is_summed and names else y for y, is_summed in zip(ys, summed)]

    def specs(avals: Sequence[Any]) -> list[Any]:
        return [jax.P(*(entry if size > 1 else None for entry, size in zip(spec, x.shape))) for x in avals]

    ins, outs, axes = tuple(specs(site.operands)), specs(site.results), frozenset(mesh.explicit_axes)
    mapped = jax.shard_map(on_one_device, mesh=mesh, axis_names=axes, in_specs=ins, out_specs=outs, check_vma=False)
    return lambda *xs: mapped(*(jax.reshard(x, jax.NamedSharding(mesh, own)) for x, own in zip(xs, ins)))


def _over_automatic_axes(devices: int, bind: Bind, rank: int, summed: Flags, *xs: Any) -> list[Any]:
    """Each batch axis is split in two, and XLA may divide only the first, of the groups. So no part is ever padded.

    A summed output has a partial sum for each group, and XLA adds these up.
    """
    batch = common_batch(xs, rank)
    groups = [math.gcd(size, devices) for size in batch]

    def split(x: Any) -> Any:
        pairs = [(g, size // g) if size > 1 else (1, 1) for g, size in zip(groups, x.shape)]
        return x.reshape(*(n for pair in pairs for n in pair), *x.shape[rank:])

    def on_one_device(*xs: Any) -> list[Any]:
        own = common_batch(xs, 2 * rank)
        padding = [(0, size - 1 if axis % 2 == 0 else 0) for axis, size in enumerate(own)]
        ys = bind(*xs, rank=2 * rank, summed=summed)
        return [jnp.pad(y, padding + [(0, 0)] * (y.ndim - 2 * rank)) if s else y for y, s in zip(ys, summed)]

    xs = tuple(map(split, xs))
    arrays = [*xs, *jax.eval_shape(on_one_device, *xs)]
    divided = [[axis for axis in range(0, 2 * rank, 2) if x.shape[axis] > 1] for x in arrays]

    def partition(mesh: Any, operands: Any, results: Any) -> Any:
        shardings = [unstable.narrowed(results[0], axes, x.ndim) for x, axes in zip(arrays, divided)]
        return mesh, on_one_device, shardings[len(xs) :], tuple(shardings[: len(xs)])

    factors = [
        [f"group{axis}" if axis in axes else f"whole{k}_{axis}" for axis in range(x.ndim)]
        for k, (x, axes) in enumerate(zip(arrays, divided))
    ]
    whole = tuple(name for names in factors for name in names if name.startswith("whole"))
    terms = [" ".join(names) for names in factors]
    rule = f"{', '.join(terms[: len(xs)])} -> {', '.join(terms[len(xs) :])}"
    call = custom_partitioning(on_one_device)
    call.def_partition(partition, sharding_rule=rule, need_replication_factors=whole)
    return [
        sum_batch(y, 2 * rank).reshape((1,) * rank + y.shape[2 * rank :])
        if s
        else y.reshape(batch + y.shape[2 * rank :])
        for y, s in zip(call(*xs), summed)
    ]
