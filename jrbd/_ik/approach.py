"""Limits on the speed at which shapes approach each other, for differential inverse kinematics.

Every pair gives one linear inequality, and only a few of thousands hold with equality. Those are found by cutting
planes: solve with a few, look for the pair that the solution offends most, add it, and solve again. They are kept as
stiff penalties, so that there is a solution even when they conflict with the joints' limits, which stay exact.
"""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jrbd._collision.groups import Group, all_groups, row
from jrbd._collision.obstacles import AnyObstacles, are_valid
from jrbd._collision.rates import distance_and_gradient, movable, origin_columns, unit_wrench
from jrbd._collision.search import Least, least
from jrbd._kinematics.jacobians import Columns
from jrbd._kinematics.junctions import posture_at
from jrbd._linalg.box_qp import minimize_in_box
from jrbd._linalg.factors import Column, Square
from jrbd._model.configuration import Q, Scalar, expanded
from jrbd._model.robot import Robot

_MOST_SLOTS = 10


class Programme(NamedTuple):
    """Minimise `x H x / 2 + g x` within the bounds."""

    H: Square
    g: Column
    lower: Column
    upper: Column


class _Cuts(NamedTuple):
    """The inequalities `rows @ x >= floors` that are in use, each in a slot."""

    pairs: Int[Array, "slots"]
    """The number of each one's pair among those of all groups."""
    rows: Float[Array, "slots dofs"]
    floors: Float[Array, "slots"]
    is_used: Bool[Array, "slots"]


class _Pairs(NamedTuple):
    """All the inequalities: to first order, no distance is below the clearance after `dt`."""

    robot: Robot
    dofs: np.ndarray
    groups: list[Group]
    columns: Columns
    clearance: Scalar
    dt: Scalar

    def starts(self) -> list[int]:
        return [0, *itertools.accumulate(len(group.pairs) for group in self.groups)]

    def constant(self) -> "_Pairs":
        columns, clearance, dt = jax.lax.stop_gradient((self.columns, self.clearance, self.dt))
        return _Pairs(self.robot, self.dofs, [group.constant() for group in self.groups], columns, clearance, dt)

    def inequality(self, number: Array) -> tuple[Column, Scalar]:
        """The row and the floor of one pair."""
        gradient, floor = jnp.zeros(len(self.dofs), self.dt.dtype), jnp.zeros_like(self.dt)
        for group, (start, end) in zip(self.groups, itertools.pairwise(self.starts())):
            place = jnp.clip(number, start, end - 1) - start
            distance, own = distance_and_gradient(self.robot, self.columns, group, place)
            is_here = (start <= number) & (number < end)
            gradient = jnp.where(is_here, own[self.dofs], gradient)
            floor = jnp.where(is_here, (self.clearance - distance) / self.dt, floor)
        return gradient, floor

    def most_offended(self, x: Column, skipped: _Cuts) -> Least:
        """The pair with the least speed to spare, if that is negative, and else zero."""
        tree = self.robot._tree
        rates = expanded(tree.v_expansion, jnp.zeros(self.robot.nv, x.dtype).at[self.dofs].set(x))
        twists = tree.moved_by.astype(x.dtype) @ (rates[:, None] * self.columns)
        worst = Least(jnp.zeros_like(self.dt), jnp.int32(0))
        for group, start in zip(self.groups, self.starts()):

            def spare_speed(entry: Array, group: Group = group) -> Scalar:
                i, j, first_segment, second_segment, number = entry
                found = group.separation(i, j)
                rate = unit_wrench(found) @ (row(twists, second_segment) - row(twists, first_segment))
                is_skipped = (skipped.is_used & (skipped.pairs == number)).any()
                return jnp.where(is_skipped, 0, rate + (found.distance - self.clearance) / self.dt)

            segments = np.c_[group.first.segments[group.pairs[:, 0]], group.second.segments[group.pairs[:, 1]]]
            table = np.c_[group.pairs, segments % len(twists), start + np.arange(len(segments))]
            value, place = least(spare_speed, table.astype(np.int32), worst.value)
            worst = worst.or_else(value, start + place)
        return worst


class _Search(NamedTuple):
    cuts: _Cuts
    is_held: Bool[Array, "slots"]
    """Which of the cuts the last solution pressed against."""
    is_met: Bool[Array, ""]
    """Whether it offended no other pair."""
    is_done: Bool[Array, ""]
    rounds: Int[Array, ""]


def _with_slack(programme: Programme, cuts: _Cuts, stiffness: Scalar) -> tuple[Column, Bool[Array, "slots"]]:
    """The solution, and the cuts that hold it. Each adds `stiffness (row x - s)² / 2`, for an `s >= floor`."""
    (H, g, lower, upper), (_, rows, floors, is_used) = programme, cuts
    both = jnp.concatenate([rows, -jnp.eye(len(rows), dtype=g.dtype)], 1)
    H = jnp.pad(H, (0, len(rows))) + stiffness * both.T @ both
    bounds = jnp.concatenate([lower, floors]), jnp.pad(upper, (0, len(rows)), constant_values=np.inf)
    x, slack = jnp.split(minimize_in_box(H, jnp.pad(g, (0, len(rows))), *bounds), [len(g)])
    return x, (slack <= floors) & is_used


def _searched(programme: Programme, pairs: _Pairs, stiffness: Scalar, tolerance: Scalar) -> _Search:
    """Finds the pairs that the solution presses against."""
    slots = min(len(pairs.dofs) + 1, pairs.starts()[-1], _MOST_SLOTS)

    def cut(s: _Search) -> _Search:
        x, is_held = _with_slack(programme, s.cuts, stiffness)
        worst = pairs.most_offended(x, s.cuts)
        is_met = worst.value >= -tolerance
        is_done = is_met | is_held.all() | (s.rounds >= 3 * slots)
        # The new cut takes an empty slot, or else that of a cut that no longer holds anything.
        slot = jnp.where(s.cuts.is_used, jnp.where(is_held, 2, 1), 0).argmin()
        is_slot = (jnp.arange(slots) == slot) & ~is_done
        new_row, floor = pairs.inequality(worst.place)
        cuts = _Cuts(
            jnp.where(is_slot, worst.place, s.cuts.pairs),
            jnp.where(is_slot[:, None], new_row, s.cuts.rows),
            jnp.where(is_slot, floor, s.cuts.floors),
            s.cuts.is_used | is_slot,
        )
        return _Search(cuts, is_held, is_met, is_done, s.rounds + 1)

    dtype, no = programme.g.dtype, jnp.array(False)
    rows, none = jnp.zeros((slots, len(pairs.dofs)), dtype), jnp.zeros(slots, bool)
    empty = _Cuts(jnp.zeros(slots, np.int32), rows, jnp.zeros(slots, dtype), none)
    return jax.lax.while_loop(lambda s: ~s.is_done, cut, _Search(empty, none, no, no, jnp.int32(0)))


def minimize_keeping_clear(
    programme: Programme, robot: Robot, q: Q, dofs: np.ndarray, obstacles: AnyObstacles, clearance: Scalar, dt: Scalar
) -> tuple[Column, Bool[Array, ""]]:
    """The velocities of `dofs`, and whether they keep to every limit on approach."""
    posture, (H, g, lower, upper) = posture_at(robot, q), programme
    groups = movable(robot, all_groups(robot, posture, obstacles), dofs)
    if not groups:
        return minimize_in_box(*programme), are_valid(obstacles)
    pairs = _Pairs(robot, dofs, groups, origin_columns(robot, posture), clearance, dt)

    # Stiffer penalties would drown the damping in rounding errors. The damping is raised to above what is left of them.
    eps = float(jnp.finfo(q.dtype).eps)
    stiffness = eps**-0.45 * jax.lax.stop_gradient(jnp.trace(H)) / len(dofs)
    H += 4 * eps * stiffness * jnp.eye(len(dofs), dtype=q.dtype)
    constant = jax.lax.stop_gradient(Programme(H, g, lower, upper))
    found = _searched(constant, pairs.constant(), stiffness, jnp.array(eps**0.45, q.dtype))

    # Only the solution with those pairs held is differentiated.
    rows, floors = jax.lax.map(pairs.inequality, found.cuts.pairs)
    rows, floors = jnp.where(found.is_held[:, None], rows, 0), jnp.where(found.is_held, floors, 0)
    x = minimize_in_box(H + stiffness * rows.T @ rows, g - stiffness * floors @ rows, lower, upper)
    is_met = found.is_met & (rows @ x >= floors - eps**0.25).all()
    return jnp.where(are_valid(obstacles), x, np.nan), is_met
