"""Every use of JAX's unstable interfaces. They differ between the versions that jrbd supports."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.core
from jax.extend import core
from jax.interpreters import ad, batching, mlir, partial_eval, xla

Jaxpr = Any
"""A jaxpr with its constants: a `ClosedJaxpr` before JAX 0.12."""
Literal = core.Literal
Primitive = core.Primitive
as_function = core.jaxpr_as_fun
is_undefined = ad.is_undefined_primal


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """The equations of any kind of jaxpr, and its constants."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def has_reverse_rule(jaxpr: Any) -> bool:
    """Whether there is a `custom_vjp`, for which JAX has no forward mode, outside any fused call."""
    stack, seen = [opened(jaxpr)[0]], set()
    while stack:
        for equation in stack.pop().eqns:
            if equation.primitive.name == "custom_vjp_call":
                return True
            for inner in core.jaxprs_in_params(equation.params):
                if id(inner) not in seen:
                    seen.add(id(inner))
                    stack.append(inner)
    return False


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


def is_zero(tangent: Any) -> bool:
    return type(tangent) is ad.Zero


def zero_tangent(x: Any) -> Any:
    return ad.Zero(jax.typeof(x).to_tangent_aval())


def varying_axes(aval: Any) -> frozenset:
    """The axes of an enclosing `shard_map` along which a value differs."""
    return aval.manual_axis_type.varying


def shaped(shape: tuple[int, ...], dtype: Any, operands: Sequence[Any]) -> Any:
    """The abstract value of a result that varies over devices as its operands do."""
    for aval in operands:
        if varying_axes(aval):
            sharding = aval.sharding.update(spec=jax.P())
            return jax.core.ShapedArray(shape, dtype, sharding=sharding, manual_axis_type=aval.manual_axis_type)
    return jax.core.ShapedArray(shape, dtype)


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

    `narrow(used, **params)` gives the parameters that compute the used results alone. Each lowering is a traceable
    function, for one platform or, under None, for the rest.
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
        mlir.register_lowering(primitive, mlir.lower_fun(lowering, multiple_results=True), platform=platform)
