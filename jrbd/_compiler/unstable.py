"""Every use of JAX's unstable interfaces. They differ between the versions that jrbd supports."""

import contextlib
import importlib
import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.core
import jaxlib.xla_client
import numpy as np
from jax._src import config, dtypes, literals, xla_bridge
from jax._src import core as inner_core
from jax._src.lib import weakref_lru_cache  # pyright: ignore[reportPrivateImportUsage]
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval, xla

Jaxpr = Any
"""A jaxpr with its constants: a `ClosedJaxpr` before JAX 0.12."""
Literal = core.Literal
Primitive = core.Primitive
as_function = core.jaxpr_as_fun
mlir_ir = mlir.ir
is_undefined = ad.is_undefined_primal


def _convert_arrays_by_mode() -> None:
    """Mends JAX's memory of the NumPy arrays that it has converted, which heeds neither x64 mode nor changes.

    An array that was once read as float32 would else stay so in float64 code, and the other way about, in a jaxpr whose
    types contradict each other. jrbd changes the mode for its front ends, so it would bring that on its users.
    And a function that is traced again because an array has changed in place would read the old numbers' float32 copy.
    """

    def convert(array: np.ndarray) -> Any:
        return literals.TypedNdArray(np.asarray(array, dtypes.canonicalize_dtype(array.dtype)))

    by_mode = {is_x64: weakref_lru_cache.weak_key_weak_value_cache(convert) for is_x64 in (False, True)}

    def current(array: np.ndarray) -> Any:
        known = by_mode[config.enable_x64.value](array)
        if known.dtype == array.dtype:  # It is no copy.
            return known
        new = convert(array)
        return known if np.array_equal(known, new) else new

    dtypes.register_canonicalize_value_handler(np.ndarray, current)


_convert_arrays_by_mode()


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """The equations of any kind of jaxpr, and its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def expand(*operands: Any, _prim: Any) -> list[Any]:
    """One of the high-level primitives of newer JAX, written out in ordinary ones."""
    return jax.tree.leaves(_prim.expand(*_prim.in_tree.unflatten(operands)))


def inner_jaxprs(equation: Any) -> list[Any]:
    return list(core.jaxprs_in_params(equation.params))


def equations(jaxpr: Any) -> Iterator[Any]:
    """Every equation outside any fused call, those of nested jaxprs included."""
    stack, seen = [opened(jaxpr)[0]], set()
    while stack:
        for equation in stack.pop().eqns:
            yield equation
            for inner in inner_jaxprs(equation):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    stack.append(inner)


def has_reverse_rule(jaxpr: Any) -> bool:
    """Whether there is a `custom_vjp`, for which JAX has no forward mode, outside any fused call."""
    return any(equation.primitive.name == "custom_vjp_call" for equation in equations(jaxpr))


def effectful_primitives(jaxpr: Any) -> list[str]:
    """The names of the primitives with side effects, innermost first."""
    return [equation.primitive.name for equation in equations(jaxpr) if equation.effects][::-1]


def hoisted(closed: Jaxpr, args: Sequence[Any]) -> tuple[Jaxpr, list[Any]]:
    """A jaxpr and its operands: closed-over tracers become operands, and operands that nothing reads are dropped."""
    jaxpr, consts = opened(closed)
    read = {id(v) for equation in jaxpr.eqns for v in equation.invars} | {id(v) for v in jaxpr.outvars}
    pairs = list(zip(jaxpr.constvars, consts))
    fixed = [(v, x) for v, x in pairs if not isinstance(x, jax.core.Tracer)]
    live = [(v, x) for v, x in pairs if isinstance(x, jax.core.Tracer)]
    live += [(v, x) for v, x in zip(jaxpr.invars, args) if id(v) in read]
    info = jaxpr.debug_info._replace(arg_names=None)
    new = core.Jaxpr([v for v, _ in fixed], [v for v, _ in live], jaxpr.outvars, jaxpr.eqns, jaxpr.effects, info)
    return core.ClosedJaxpr(new, [x for _, x in fixed]), [x for _, x in live]


def evaluate(equation: Any, operands: Sequence[Any]) -> list[Any]:
    """The results of one equation."""
    results = equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
    return list(results) if equation.primitive.multiple_results else [results]


def scan_counts(params: dict[str, Any], operands: int) -> tuple[int, int]:
    """How many of a scan's operands are constants, and how many carries. Takes their keys out of `params`."""
    if "num_consts" in params:
        return params.pop("num_consts"), params.pop("num_carry")
    params.pop("ft_out")
    consts, carries, _ = params.pop("ft_in").update(list(range(operands))).unpack()
    return len(list(consts)), len(list(carries))


def is_tracing() -> bool:
    """Whether the caller runs inside any of JAX's transformations."""
    return not isinstance(core.find_top_trace(()), inner_core.EvalTrace)


def refusing_to_execute(refuse: Callable[[], NoReturn]) -> contextlib.AbstractContextManager:
    """Calls `refuse` in place of any operation that JAX would now execute. Tracing goes on as ever."""

    class Refusing(inner_core.EvalTrace):
        def process_primitive(self, *args: Any, **kwargs: Any) -> NoReturn:
            refuse()

    return inner_core.set_current_trace(Refusing())


def xla_has_started() -> bool:
    """Takes no lock, since after a fork one may be held for ever."""
    return bool(xla_bridge._backends)


def is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero


def zero_tangent(x: Any) -> Any:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


@contextlib.contextmanager
def meshless() -> Iterator[None]:
    """Traces as if there were one device, whatever mesh or `shard_map` is in scope."""
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())), config._check_vma(False):
        yield


def varying_axes(aval: Any) -> frozenset:
    """The axes of an enclosing `shard_map` along which a value differs, where JAX is keeping track."""
    return aval.manual_axis_type.varying if config._check_vma.value else frozenset()


def explicit_axes(aval: Any) -> tuple[Any, ...]:
    """For each of an array's axes, the explicit mesh axes that it is sharded over, or None."""
    return tuple(aval.sharding.spec[axis] for axis in range(aval.ndim))


def shaped(shape: tuple[int, ...], dtype: Any, operands: Sequence[Any], spec: Sequence[Any]) -> Any:
    """The abstract value of a result that is on its operands' mesh, and varies over devices as they do."""
    for aval in sorted(operands, key=lambda aval: not varying_axes(aval)):
        # Under `meshless`, a closed-over value may still bear the marks of its `shard_map`. They go no further.
        if not aval.sharding.mesh.empty and varying_axes(aval) == aval.manual_axis_type.varying:
            sharding = aval.sharding.update(spec=jax.P(*spec))
            return jax.core.ShapedArray(shape, dtype, sharding=sharding, manual_axis_type=aval.manual_axis_type)
    return jax.core.ShapedArray(shape, dtype)


def narrowed(array: Any, axes: Sequence[int], ndim: int) -> Any:
    """In a partitioning callback, the sharding of `ndim` axes that divides these as `array` is, and no others."""
    given = array.sharding._to_xla_hlo_sharding(array.ndim)
    if given.is_replicated() or given.is_manual():
        return array.sharding
    kinds = jaxlib.xla_client.OpSharding.Type
    tiles = np.reshape(given.tile_assignment_devices(), given.tile_assignment_dimensions())
    manual = [array.ndim + k for k, kind in enumerate(given.subgroup_types()) if kind == kinds.MANUAL]
    shape = [tiles.shape[axis] if axis in axes else 1 for axis in range(ndim)] + [tiles.shape[axis] for axis in manual]
    tiles = np.moveaxis(tiles, [*axes, *manual], range(len(axes) + len(manual))).reshape(*shape, -1)
    new = type(given).subgroup_with_device_ordering(tiles, [kinds.MANUAL] * len(manual) + [kinds.REPLICATED])
    return type(array.sharding)(array.sharding._device_assignment, new)


def mosaic_capability() -> tuple[int, int]:
    """The compute capability that Mosaic GPU will compile for."""
    return importlib.import_module("jax.experimental.mosaic.gpu.utils")._infer_arch()


class Site:
    """One use of a primitive, while it is lowered. Its methods lower a traceable function of the operands there."""

    def __init__(self, context: Any, values: Sequence[Any]) -> None:
        self._context, self._values = context, values
        self.operands, self.results = context.avals_in, context.avals_out
        axes = context.module_context.axis_context
        self.is_manual = bool(getattr(axes, "manual_axes", ()))
        """Whether it is inside a `shard_map`."""
        sizes = [n for name, n in axes.mesh.shape.items() if name not in axes.manual_axes] if self.is_manual else None
        self.devices = getattr(axes, "num_devices", 1) if sizes is None else math.prod(sizes)
        """Among how many devices the operands may yet be divided."""

    def lower(self, f: Callable[..., Any]) -> Any:
        return mlir.lower_fun(f, multiple_results=True)(self._context, *self._values)

    def lower_plain(self, f: Callable[..., Any]) -> Any:
        """With no mesh, and nothing of one in the operands' types."""
        return self._lower_plain(f, self._context)

    def lower_partitioned(self, f: Callable[..., Any]) -> Any:
        """For a function with a `custom_partitioning`."""
        # That insists on a list of several devices, which JAX withholds from other primitives. `narrowed` ignores it.
        module, devices = self._context.module_context, (jax.local_devices()[0],) * self.devices
        axes = mlir.ShardingContext(self.devices, devices)
        results = self._lower_plain(f, self._context.replace(module_context=module.replace(axis_context=axes)))
        # The module does not say what the call computes, so JAX's persistent cache must never take it for another.
        results[0].owner.attributes["jrbd.unique"] = mlir.ir.StringAttr.get(uuid.uuid4().hex)
        return results

    def _lower_plain(self, f: Callable[..., Any], context: Any) -> Any:
        avals = [jax.core.ShapedArray(x.shape, x.dtype) for x in self.operands]
        with meshless():
            return mlir.lower_fun(f, multiple_results=True)(context.replace(avals_in=avals), *self._values)


def define(
    primitive: Any,
    *,
    abstract: Callable[..., Any],
    batch: Callable[..., Any],
    jvp: Callable[..., Any],
    transpose: Callable[..., Any],
    narrow: Callable[..., dict[str, Any]],
    lowerings: dict[str | None, Callable[..., Any]],
) -> None:
    """Gives a primitive with several results its rules.

    `narrow(used, **params)` gives the parameters that compute the used results alone. Each lowering takes a `Site`
    and the parameters, for one platform or, under None, for the rest.
    """

    def eliminate(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
        equation = rest[-1]  # From JAX 0.12, a list of the live inputs comes first.
        if any(used) and not all(used):
            outvars = [v for v, keep in zip(equation.outvars, used) if keep]
            equation = equation.replace(outvars=outvars, params=narrow(used, **equation.params))
        return [any(used)] * len(equation.invars), equation if any(used) else None

    primitive.multiple_results = True
    primitive.def_impl(lambda *xs, **params: xla.apply_primitive(primitive, *xs, **params))
    primitive.def_abstract_eval(abstract)
    batching.primitive_batchers[primitive] = batch
    ad.primitive_jvps[primitive] = jvp
    ad.primitive_transposes[primitive] = transpose
    partial_eval.dce_rules[primitive] = eliminate
    for platform, lowering in lowerings.items():

        def rule(context: Any, *values: Any, lowering: Callable[..., Any] = lowering, **params: Any) -> Any:
            return lowering(Site(context, values), **params)

        mlir.register_lowering(primitive, rule, platform=platform)
