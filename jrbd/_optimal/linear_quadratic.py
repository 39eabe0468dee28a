"""Solves with the Hessian of a Lagrangian along a horizon, in time that grows linearly with it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._optimal.multipliers import PerInequality
from jrbd._optimal.problem import Inputs, times
from jrbd._optimal.riccati import Law, Quadratic, Value, backed_up, minimized, with_last_input
from jrbd._simulation.methods import StepGradient
from jrbd._simulation.stepping import Tangent, U
from jrbd.spatial._algebra import symmetric

_ROUNDS = 8


class Unknowns(NamedTuple):
    dxs: Float[Array, "steps+1 ndx"]
    dus: Inputs
    costates: Float[Array, "steps+1 ndx"]
    """The multipliers of the start, then of each step's dynamics."""
    pressures: PerInequality
    """Those of the inequalities."""


class Expansion(NamedTuple):
    """Of one step, in `z`: its `dx` followed by its `du`."""

    hessian: Float[Array, "z z"]
    dynamics: Float[Array, "ndx z"]
    inequalities: Float[Array, "inequalities z"]
    """With zeros for those that are not active."""

    def step_gradient(self) -> StepGradient:
        return StepGradient(*jnp.split(self.dynamics, [len(self.dynamics)], 1))


class _Row(NamedTuple):
    """One step's share of the problem."""

    expansion: Expansion
    stiffness: Array
    pressures: Array
    wanted: Array
    """Of the active inequalities' changes."""

    def cost(self, slope: Array) -> Quadratic:
        """With the inequalities as an augmented Lagrangian."""
        H, F, G = self.expansion
        slope = slope + (self.pressures - self.stiffness * self.wanted) @ G
        return Quadratic.split(slope, symmetric(H + (G.T * self.stiffness) @ G), len(F))

    def next_pressures(self, dx: Tangent, du: U) -> Array:
        miss = self.expansion.inequalities @ jnp.append(dx, du) - self.wanted
        return jnp.where(self.stiffness > 0, self.pressures + self.stiffness * miss, self.wanted)


def _round(stages: Expansion, final: Expansion, stiffness: PerInequality, b: Unknowns, pressures: Array) -> Unknowns:
    """The minimum for these estimates of the inequalities' multipliers, and better estimates."""
    steps, gaps = len(b.dus), -b.costates
    rows = _Row(stages, stiffness[:-1], pressures[:-1], b.pressures[:-1])
    last = _Row(final, stiffness[-1], pressures[-1], b.pressures[-1])
    end = last.cost(jnp.append(-b.dxs[-1], jnp.zeros_like(b.dus[-1])))

    def backward(following: Value, given: tuple[_Row, Tangent, U, Tangent, Array]) -> tuple[Value, tuple[Law, Value]]:
        row, b_x, b_u, gap, t = given
        stage, dynamics = row.cost(-jnp.append(b_x, b_u)), row.expansion.step_gradient()
        if stiffness.size:
            stage = with_last_input(stage, t == steps - 1, end, dynamics, gap)
        best = minimized(backed_up(stage, dynamics, following.shifted(gap)), 0.0, None)
        return best.value, (best.law, best.value)

    def forward(dx: Tangent, given: tuple[_Row, Law, Value, Tangent]) -> Any:
        row, law, value, gap = given
        du = law.k + law.K @ dx
        following = row.expansion.dynamics @ jnp.append(dx, du) + gap
        return following, Unknowns(dx, du, value.x + value.xx @ dx, row.next_pressures(dx, du))

    given = rows, b.dxs[:-1], b.dus, gaps[1:], times(steps)
    _, (laws, values) = jax.lax.scan(backward, Value(end.x, end.xx), given, reverse=True)
    dx, (dxs, dus, costates, pressures) = jax.lax.scan(forward, gaps[0], (rows, laws, values, gaps[1:]))
    costate = end.x + end.xx @ dx + dus[-1] @ end.ux
    pressures = jnp.vstack([pressures, last.next_pressures(dx, dus[-1])])
    return Unknowns(jnp.vstack([dxs, dx]), dus, jnp.vstack([costates, costate]), pressures)


def stationary_point(stages: Expansion, final: Expansion, stiffness: PerInequality, b: Unknowns) -> Unknowns:
    """The unknowns at which the gradient of this quadratic Lagrangian is `b`.

    Inequalities are active where they have a stiffness. The method of multipliers meets them, even if some of them
    repeat others. An inactive one's multiplier has a Hessian of one.
    """

    def refine(last: Unknowns, _: None) -> tuple[Unknowns, None]:
        return _round(stages, final, stiffness, b, last.pressures), None

    return jax.lax.scan(refine, jax.tree.map(jnp.zeros_like, b), length=_ROUNDS if stiffness.size else 1)[0]
