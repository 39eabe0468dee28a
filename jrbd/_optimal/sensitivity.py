"""The derivatives of an optimal plan, by the implicit function theorem.

With the active limits and inequalities held as equalities, the plan and its multipliers are a stationary point of the
Lagrangian. Their change is one solve with its exact Hessian, which is a linear-quadratic problem along the horizon:
Amos and others, "Differentiable MPC for end-to-end planning and control" (2018).

The unknowns are tangents at the plan that was found, which stays fixed. In that one chart the Hessian is symmetric, and
the rule holds again when it is itself differentiated.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jrbd._arrays import usual_promotion
from jrbd._compiler.fuse import call_fused, call_with_tangent
from jrbd._compiler.sharding import aligned
from jrbd._linalg.implicit import as_root, sparse_jvp
from jrbd._model.configuration import Scalar
from jrbd._optimal.iterations import OptimalPlan
from jrbd._optimal.linear_quadratic import Expansion, Unknowns, stationary_point
from jrbd._optimal.multipliers import Multipliers, PerInequality
from jrbd._optimal.passes import Sweep, backward_pass, first_plan
from jrbd._optimal.problem import Inputs, Problem, States, Time, half_square, times
from jrbd._simulation.methods import X
from jrbd._simulation.stepping import Tangent, U, state_difference, state_integrate


class _Anchor(NamedTuple):
    """The plan that was found, and what holds it. None of this is differentiated."""

    xs: States
    us: Inputs
    sides: Inputs
    costates: Float[Array, "steps+1 ndx"]
    pressures: PerInequality
    multipliers: Multipliers
    is_sound: Bool[Array, ""]


class _Place(NamedTuple):
    """The anchor at one step. The last state has the last input, and none that follows."""

    t: Time
    x: X
    u: U
    sides: U
    is_active: Array
    following: X | None


@usual_promotion()
def _kernel(problem: Problem, fn: Any, *args: Any) -> Any:
    return call_fused("ilqr", fn, (problem, *args), problem.plant.backend)


def _only_if(is_sound: Array, tree: Any) -> Any:
    """The same values, with no derivative if the problem has failed. Its NaN then stays out of a batch's gradient."""
    return jax.tree.map(lambda x: jnp.where(is_sound, x, jax.lax.stop_gradient(x)), tree)


def _sweep(problem: Problem, xs: States, us: Inputs, multipliers: Multipliers) -> tuple[Sweep, PerInequality]:
    plan, gaps = first_plan(problem, us, xs)
    return backward_pass(problem, plan, gaps, multipliers, 0.0), plan.gs


def _anchor(problem: Problem, xs: States, us: Inputs, cost: Scalar, multipliers: Multipliers) -> _Anchor:
    sweep, gs = _sweep(problem, xs, us, multipliers)
    is_sound = jnp.isfinite(cost + sweep.change + sweep.costates[0].sum())
    return _Anchor(xs, us, sweep.sides, sweep.costates, multipliers.pressures(gs), multipliers, is_sound)


def _places(anchor: _Anchor) -> tuple[_Place, _Place]:
    """Those of all steps, and that of the last state."""
    xs, us, sides, is_active = anchor.xs, anchor.us, anchor.sides, anchor.pressures > 0
    last = _Place(jnp.int32(len(us)), xs[-1], us[-1], sides[-1], is_active[-1], None)
    return _Place(times(len(us)), xs[:-1], us, sides, is_active[:-1], xs[1:]), last


def _input(problem: Problem, u: Array, sides: Array) -> Array:
    """An input that a limit holds follows that limit."""
    return u if problem.limits is None else jnp.where(sides == 0, u, jnp.where(sides < 0, *problem.limits))


def _terms(problem: Problem, place: _Place, change: Array, costate: Tangent, pressures: Array) -> Scalar:
    """One step's part of the Lagrangian. Unknowns that play no part get a square, which keeps them at zero."""
    dx, du = jnp.split(change, [problem.ndx])
    at = state_integrate(problem.plant, place.x, dx), _input(problem, place.u + du, place.sides), place.t
    total = pressures @ jnp.where(place.is_active, problem.inequality(*at), pressures / 2)
    if place.following is None:
        return total + half_square(problem.final_residual(*at))
    total += half_square(problem.residual(*at)) + half_square(jnp.where(place.sides == 0, 0, du))
    return total + costate @ state_difference(problem.plant, place.following, problem.step(*at))


def _lagrangian(problem: Problem, anchor: _Anchor, unknowns: Unknowns) -> Scalar:
    problem, (dxs, dus, costates, pressures) = _only_if(anchor.is_sound, problem), unknowns
    places, last = _places(anchor)

    def add(total: Scalar, row: tuple[_Place, Tangent, U, Tangent, Tangent, Array]) -> tuple[Scalar, None]:
        place, dx, du, costate, next_costate, pressure = row
        return total + _kernel(problem, _terms, place, jnp.append(dx, du), next_costate, pressure) - costate @ dx, None

    ends = costates[0] @ state_difference(problem.plant, anchor.xs[0], problem.x0) - costates[-1] @ dxs[-1]
    ends += _kernel(problem, _terms, last, jnp.append(dxs[-1], dus[-1]), costates[-1], pressures[-1])
    total, _ = jax.lax.scan(add, ends, (places, dxs[:-1], dus, costates[:-1], costates[1:], pressures[:-1]))
    return jnp.where(anchor.is_sound, total, 0)


def _expansion(problem: Problem, place: _Place, costate: Tangent, pressures: Array) -> Expansion:
    """The rows of the Hessian that belong to one step's state and input, a direction at a time."""
    zero = jnp.zeros(problem.ndx + len(place.u), costate.dtype)

    def slopes(change: Array) -> tuple[Array, Tangent, Array]:
        return _kernel(problem, jax.grad(_terms, (2, 3, 4)), place, change, costate, pressures)

    columns = jax.lax.map(lambda unit: jax.jvp(slopes, (zero,), (unit,))[1], jnp.eye(len(zero), dtype=zero.dtype))
    return Expansion(*(block.T for block in columns))


def _divided(problem: Problem, anchor: _Anchor, b: Unknowns) -> Unknowns:
    """`b`, divided by the Lagrangian's Hessian."""
    places, last = _places(anchor)
    rows = places, anchor.costates[1:], anchor.pressures[:-1]
    stages = jax.lax.map(lambda row: _expansion(problem, *row), rows)
    final = _expansion(problem, last, anchor.costates[-1], anchor.pressures[-1])
    # The solver's penalties have found each inequality's unit. Far stiffer ones converge in a few rounds.
    stiffness = jnp.where(anchor.pressures > 0, anchor.multipliers.penalties * jnp.finfo(b.dxs.dtype).eps ** -0.3, 0)
    return jax.tree.map(lambda x: jnp.where(anchor.is_sound, x, 0), stationary_point(stages, final, stiffness, b))


def _stationary(problem: Problem, anchor: _Anchor) -> Unknowns:
    """The anchor's own unknowns, with the derivatives that they have as a stationary point."""
    found = Unknowns(jnp.zeros_like(anchor.costates), jnp.zeros_like(anchor.us), anchor.costates, anchor.pressures)

    def gradient(given: tuple[Problem, _Anchor], root: Unknowns) -> Unknowns:
        return jax.grad(_kernel, 3)(given[0], _lagrangian, given[1], root)

    def solve(where: tuple[tuple[Problem, _Anchor], Unknowns], b: Unknowns) -> Unknowns:
        given, root = where
        problem, anchor = jax.lax.stop_gradient(given)
        return jax.lax.custom_linear_solve(
            lambda change: jax.jvp(functools.partial(gradient, given), (root,), (change,))[1],
            b,
            lambda _, b: _kernel(problem, _divided, anchor, b),
            symmetric=True,
        )

    return as_root(lambda given, root: (gradient(given, root), (given, root)), solve, (problem, anchor), found)


@jax.custom_jvp
def _least_cost(problem: Problem, anchor: _Anchor, unknowns: Unknowns) -> Scalar:
    return _kernel(problem, _lagrangian, anchor, unknowns)


def _least_cost_tangent(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Scalar, Scalar]:
    """The envelope theorem: at a stationary point, the change in the unknowns is of no account and needs no solve."""
    problem, *rest = primals
    change, _ = sparse_jvp(lambda problem: (_kernel(problem, _lagrangian, *rest), None), problem, tangents[0])
    return _least_cost(*primals), change


_least_cost.defjvp(_least_cost_tangent, symbolic_zeros=True)


def _gains(problem: Problem, anchor: _Anchor, xs: States, us: Inputs) -> Array:
    problem, xs, us = _only_if(anchor.is_sound, (problem, xs, us))
    sweep, _ = _sweep(problem, xs, us, anchor.multipliers)
    return jnp.where(anchor.is_sound, sweep.laws.K, 0)


class _Parts(NamedTuple):
    """Those of a plan that have derivatives."""

    xs: States
    us: Inputs
    gains: Array
    cost: Scalar


def _following(problem: Problem, anchor: _Anchor) -> _Parts:
    """The plan as a function of the problem."""
    unknowns = _stationary(problem, anchor)
    xs = state_integrate(problem.plant, anchor.xs, unknowns.dxs)
    us = _input(problem, anchor.us + unknowns.dus, jnp.where(anchor.is_sound, anchor.sides, 0))
    return _Parts(xs, us, _kernel(problem, _gains, anchor, xs, us), _least_cost(problem, anchor, unknowns))


def _attached(problem: Problem, parts: _Parts, multipliers: Multipliers) -> _Parts:
    return call_with_tangent(lambda _, parts, __: parts, _tangent, problem, parts, multipliers)


@usual_promotion()
def _tangent(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[_Parts, _Parts]:
    problem, parts, multipliers = jax.lax.stop_gradient(primals)
    anchor = _kernel(problem, _anchor, parts.xs, parts.us, parts.cost, multipliers)
    changes, _ = sparse_jvp(lambda problem: (_following(problem, anchor), None), primals[0], tangents[0])
    return _attached(*primals), changes


def with_derivatives(problem: Problem, plan: OptimalPlan, multipliers: Multipliers) -> OptimalPlan:
    """`plan`, which has no derivatives of its own, with those that it has as the solution of `problem`."""
    leaves, structure = jax.tree.flatten((problem, _Parts(plan.xs, plan.us, plan.gains, plan.cost), multipliers))
    # In a `shard_map`, all that `custom_linear_solve` closes over must vary over the same axes.
    return plan._replace(**_attached(*structure.unflatten(aligned(leaves)))._asdict())
