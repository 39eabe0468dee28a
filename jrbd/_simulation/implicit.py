"""Damping and dry friction that act at the velocity with which a step ends, `v + dt a`.

So taken they only ever draw two motions together, whatever the friction, the inertia and `dt`: neither a value nor a
gradient can grow by them. The cheaper way, the secant `friction · tanh(v / w) / v` as damping, is stable in value
alone. Its gradient grows a little each time that a joint reverses.

Damping is linear, so it adds `dt` times itself to the armature. Friction is not, and Newton's method finds the end
velocity. Each iteration puts a straight line in the place of each joint's `tanh`, which is then more damping and a
constant torque. The dynamics thus serve as they are, with or without constraints.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from jrbd._forces.passive import friction_share, friction_slope
from jrbd._model.configuration import Q, Scalar, V
from jrbd._model.robot import Robot
from jrbd._simulation.mechanism import Mechanism
from jrbd._simulation.methods import Linearized

# Random problems whose inertias span eight orders of magnitude, and whose frictions twelve, take at most 25.
_ITERATIONS = 60


class _Step(NamedTuple):
    mechanism: Mechanism
    q: Q
    v: V
    dt: Scalar

    def along_line(self, end: V, slope: V) -> "_Step":
        """The step whose `friction_share` is the line of this slope through its value at the velocity `end`."""
        robot = self.mechanism.robot
        damping = robot.damping + robot.friction * slope
        tau = self.mechanism.tau - robot.friction * (friction_share(robot, end) - slope * end)
        armature = robot.armature + self.dt * damping
        robot = dataclasses.replace(robot, armature=armature, damping=damping, friction=jnp.zeros_like(damping))
        return self._replace(mechanism=dataclasses.replace(self.mechanism, robot=robot, tau=tau))

    def along_tangent(self, a: V) -> "_Step":
        """The same, for the tangent at the end of a step with this acceleration."""
        end = self.v + self.dt * a
        return self.along_line(end, friction_slope(self.mechanism.robot, end))

    def acceleration(self) -> V:
        return self.mechanism.acceleration(self.q, self.v)


class _Iterate(NamedTuple):
    a: V
    share: V
    """Of each joint's friction, as the last line gave it. At the solution it is `friction_share`."""
    iteration: Int[Array, ""]
    is_open: Bool[Array, ""]


def _guarded_slope(robot: Robot, end: V, share: V) -> V:
    """The slope that Newton's method takes when `share` is an unknown of its own.

    The tangent of a saturated `tanh` is flat, and throws a joint from one side to the other for ever. Chan, Golub and
    Mulet, "A nonlinear primal-dual method for total variation-based image restoration" (1999), linearise
    `share · x / tanh(x) = x` instead, here with `x = end / friction_width`. That gives the tangent where `share` is
    `tanh(x)`, the secant where it is zero, and a steeper line still where it has the wrong sign.
    """
    x, actual = end * (1 / robot.friction_width), friction_share(robot, end)
    bend = jnp.where(abs(x) < 0.05, x * (2 / 3), 1 / x - (1 - actual**2) / actual)
    return jnp.maximum(friction_slope(robot, end) + (actual - share) * bend * (1 / robot.friction_width), 0)


@eqx.filter_custom_jvp
def _estimate(step: _Step) -> V:
    """The acceleration, nearly enough that one more iteration makes it exact. Without friction, any will do."""
    if step.mechanism.known is not None:
        return step.mechanism.known
    robot, eps = step.mechanism.robot, float(jnp.finfo(step.v.dtype).eps)
    has_friction = robot.friction != 0

    def iterate(last: _Iterate) -> _Iterate:
        guess = step.v + step.dt * last.a
        slope = _guarded_slope(robot, guess, last.share)
        a = step.along_line(guess, slope).acceleration()
        end = step.v + step.dt * a
        share = friction_share(robot, guess) + slope * (end - guess)
        tolerance = eps**0.5 + 4 * eps * slope * (abs(step.v) + abs(end))  # The second part is the rounding of `end`.
        is_off = has_friction & (abs(share - friction_share(robot, end)) > tolerance)
        return _Iterate(a, jnp.clip(share, -1, 1), last.iteration + 1, is_off.any() & (last.iteration < _ITERATIONS))

    first = _Iterate(jnp.zeros_like(step.v), friction_share(robot, step.v), jnp.zeros((), np.int32), has_friction.any())
    return jax.lax.while_loop(lambda state: state.is_open, iterate, first).a


@eqx.filter_custom_jvp
def _solution(step: _Step) -> V:
    return step.along_tangent(_estimate(step)).acceleration()


def _tangent(primals: tuple[_Step], tangents: tuple[_Step]) -> tuple[V, V]:
    """At the solution, a Newton step does not depend on where it starts. So its derivative is the solution's."""
    (step,) = primals
    linear = step.along_tangent(_estimate(step))
    # Where there is no friction the estimate is no solution, yet the derivative in the friction needs one.
    a = linear.acceleration()
    _, change = eqx.filter_jvp(lambda step: step.along_tangent(a), primals, tangents)
    return eqx.filter_jvp(_Step.acceleration, (linear,), (change,))


_estimate.def_jvp(_tangent)
_solution.def_jvp(_tangent)


class Implicit(NamedTuple):
    """A mechanism's mean acceleration over a step of `dt`, with its damping and friction taken at the step's end."""

    mechanism: Mechanism
    dt: Scalar

    def acceleration(self, q: Q, v: V) -> V:
        return _solution(_Step(self.mechanism, q, v, self.dt))

    def linearized(self, q: Q, v: V) -> Linearized:
        step = _Step(self.mechanism, q, v, self.dt)
        return step.along_tangent(_estimate(step)).mechanism.linearized(q, v)
