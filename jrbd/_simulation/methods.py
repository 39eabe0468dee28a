"""One step in time of any dynamics, and its Jacobians.

The dynamics are an argument, so a free robot, one under constraints and a plant all share these methods. They need of
the robot only its configuration space. `v` may go on after the robot's `nv` entries, with further states that move no
joint, such as activations; the "acceleration" of those is their rate.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._errors import Error, unknown_name
from jrbd._model.configuration import Q, Scalar, V, integrate, per_joint, runs
from jrbd._model.conversion import State
from jrbd._model.robot import Robot

Method = Literal["euler", "semi_implicit_euler", "constant_acceleration", "midpoint", "trapezoidal", "rk4"]
Rates = Float[Array, "rates"]
X = Float[Array, "nx"]


class Tableau(NamedTuple):
    """An explicit Runge-Kutta method in which each stage follows the slope of the one before it."""

    reaches: tuple[float, ...]
    """How far along that slope each stage lies, in steps."""
    weights: tuple[float, ...]


SINGLE_STAGE = {"euler": 0.0, "semi_implicit_euler": 1.0, "constant_acceleration": 0.5}
"""How much of the step's change in velocity moves `q`."""
RUNGE_KUTTA = {
    "midpoint": Tableau((0, 1 / 2), (0, 1)),
    "trapezoidal": Tableau((0, 1), (1 / 2, 1 / 2)),
    "rk4": Tableau((0, 1 / 2, 1 / 2, 1), (1 / 6, 1 / 3, 1 / 3, 1 / 6)),
}


class Linearized(NamedTuple):
    """An acceleration, and its Jacobians in `q`, along `integrate`, in `v` and in the inputs."""

    a: Rates
    dq: Float[Array, "rates nv"]
    dv: Float[Array, "rates rates"]
    du: Float[Array, "rates inputs"]


class StepGradient(NamedTuple):
    """The next state's tangent is `A` times this state's, plus `B` times the change in the input."""

    A: Float[Array, "ndx ndx"]
    B: Float[Array, "ndx inputs"]


def displacement_rate(robot: Robot, d: V, v: V) -> V:
    """How fast `d` changes when `integrate(q, d)` moves at `v`, to the order that RK4 needs (Munthe-Kaas, 1998)."""
    once = per_joint(robot, lambda joint, _, j: joint.bracket(d[j], v[j]))
    twice = per_joint(robot, lambda joint, _, j: joint.bracket(d[j], once[j]))
    return v + once / 2 + twice * (1 / 12)


def _increments(
    acceleration: Callable[[Array | None, Array], Array],
    rate: Callable[[Array, Array], Array],
    v: Array,
    nv: int,
    dt: Scalar,
    method: Method,
) -> tuple[Array, Array]:
    """A step's displacement, and its change in velocity. `acceleration` takes a displacement, if any, and `v`."""
    if method not in get_args(Method):
        raise Error(unknown_name("method", method, get_args(Method)))
    if method in SINGLE_STAGE:
        change = dt * acceleration(None, v)
        return dt * (v + SINGLE_STAGE[method] * change)[:nv], change

    # A slope holds the rate of the displacement, then that of `v`.
    def stage(carry: tuple[Array, Array], coefficients: tuple[Array, Array]) -> tuple[tuple[Array, Array], None]:
        (slope, mean), (reach, weight) = carry, coefficients
        d, change = jnp.split(reach * dt * slope, [nv])
        slope = jnp.concatenate([rate(d, (v + change)[:nv]), acceleration(d, v + change)])
        return (slope, mean + weight * slope), None

    zero = jnp.zeros((nv + len(v), *v.shape[1:]), v.dtype)
    (_, mean), _ = jax.lax.scan(stage, (zero, zero), tuple(np.array(RUNGE_KUTTA[method], v.dtype)))
    d, change = jnp.split(dt * mean, [nv])
    return d, change


def advance(
    robot: Robot, acceleration: Callable[[Q, Rates], Rates], q: Q, v: Rates, dt: Scalar, method: Method
) -> State:
    """The state `dt` seconds later. A method of one stage calls `acceleration` once, at `q` and `v`."""

    def displaced(d: V | None, v: Rates) -> Rates:
        return acceleration(q if d is None else integrate(robot, q, d), v)

    d, change = _increments(displaced, functools.partial(displacement_rate, robot), v, robot.nv, dt, method)
    return State(integrate(robot, q, d), v + change)


def advance_gradient(
    robot: Robot, linearized: Callable[[Q, Rates], Linearized], q: Q, v: Rates, inputs: int, dt: Scalar, method: Method
) -> StepGradient:
    """The Jacobians of `advance`, for dynamics with this many inputs.

    This is the chain rule through the same stages, with each vector as the first column of a matrix. The other columns
    are its Jacobian in the tangent of `q`, in `v` and in the inputs.
    """
    states = robot.nv + len(v)
    in_q, in_v = jnp.split(jnp.eye(states, states + inputs, dtype=q.dtype), [robot.nv])

    def moved(d: Array) -> Array:
        """The Jacobian of `integrate(q, d)`, in its own tangent."""
        rows = [in_q[:0]]
        for joint, _, dofs in runs(robot._tree.coordinate_types):
            along_q, along_d = joint.integration_jacobians(d[dofs, 0])
            rows.append(along_q @ in_q[dofs] + along_d @ d[dofs, 1:])
        return jnp.concatenate(rows)

    def acceleration(d: Array | None, v: Array) -> Array:
        here, here_in_q = (q, in_q) if d is None else (integrate(robot, q, d[:, 0]), moved(d))
        a, dq, dv, du = linearized(here, v[:, 0])
        jacobian = jnp.hstack([dq, dv]) @ jnp.vstack([here_in_q, v[:, 1:]])
        return jnp.column_stack([a, jacobian.at[:, states:].add(du)])

    def rate(d: Array, v: Array) -> Array:
        f, values = functools.partial(displacement_rate, robot), (d[:, 0], v[:, 0])
        jacobian = jnp.hstack(jax.jacfwd(f, (0, 1))(*values)) @ jnp.vstack([d, v])[:, 1:]
        return jnp.column_stack([f(*values), jacobian])

    d, change = _increments(acceleration, rate, jnp.column_stack([v, in_v]), robot.nv, dt, method)
    return StepGradient(*jnp.split(jnp.vstack([moved(d), in_v + change[:, 1:]]), [states], 1))


def substep(dt: Scalar, substeps: int) -> Scalar:
    """The length of each of `substeps` equal parts of a step."""
    if type(substeps) is not int or substeps < 1:
        raise Error(f"`substeps` is {substeps!r}, expected a whole number of at least 1.")
    return dt / substeps


def repeated(step: Callable[[X], X], x: X, substeps: int) -> X:
    """`step`, applied this many times. It is a loop, so its code is as long as that of one."""
    return step(x) if substeps == 1 else jax.lax.scan(lambda x, _: (step(x), None), x, length=substeps)[0]


def repeated_gradient(
    step: Callable[[X], X], gradient: Callable[[X], StepGradient], x: X, substeps: int
) -> StepGradient:
    """The Jacobians of `repeated`, from those of one step. The input is held."""
    if substeps == 1:
        return gradient(x)
    states, inputs = jax.eval_shape(gradient, x).B.shape

    def chain(carry: tuple[X, Array], _: None) -> tuple[tuple[X, Array], None]:
        x, so_far = carry
        A, B = gradient(x)
        return (step(x), (A @ so_far).at[:, states:].add(B)), None

    (_, whole), _ = jax.lax.scan(chain, (x, jnp.eye(states, states + inputs, dtype=x.dtype)), length=substeps)
    return StepGradient(*jnp.split(whole, [states], 1))
