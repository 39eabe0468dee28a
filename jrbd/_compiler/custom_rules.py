"""Finds the users' derivative rules that a kernel would apply otherwise than JAX does.

Under `vmap`, a `custom_vjp` whose operands are all shared sees the sum of the batch's cotangents. In a kernel it sees
each problem's own. The two agree only for a linear rule, which a user's, such as one that clips, need not be.
"""

from collections.abc import Sequence
from typing import Any

from jrbd._compiler import unstable


class _Found(Exception):
    pass


def has_shared_rule(jaxpr: unstable.Jaxpr, varies: Sequence[bool]) -> bool:
    """Whether some `custom_vjp` reads nothing that depends on the operands that vary over the batch."""
    try:
        _varying_outputs(jaxpr, varies)
    except _Found:
        return True
    return False


def _inner_jaxprs(equation: Any) -> list[Any]:
    program = equation.params.get("program")
    if equation.primitive.name == "fused":
        return [program.jaxpr] if program.is_users else []
    return unstable.inner_jaxprs(equation)


def _varying_outputs(closed: unstable.Jaxpr, varies: Sequence[bool]) -> list[bool]:
    jaxpr = unstable.opened(closed)[0]
    # A branch or a loop's body takes the last of its equation's operands.
    varying = {id(v) for v, flag in zip(reversed(jaxpr.invars), reversed(varies)) if flag}
    for equation in jaxpr.eqns:
        ins = [id(v) in varying for v in equation.invars]
        if equation.primitive.name == "custom_vjp_call" and not any(ins):
            raise _Found
        inner = [_varying_outputs(body, ins) for body in _inner_jaxprs(equation)]
        is_call = len(inner) == 1 and equation.primitive.name in ("jit", "remat2", "scan")
        outs = inner[0] if is_call else [any(ins)] * len(equation.outvars)
        varying.update(id(v) for v, flag in zip(equation.outvars, outs) if flag)
    return [id(v) in varying for v in jaxpr.outvars]
