"""The robot as a discrete system. The state `x` is `q` then `v`, and the input `u` drives the actuated joints."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._arrays import as_array
from jrbd._boundary import public
from jrbd._compiler.unstable import has_reverse_rule
from jrbd._dynamics.rnea import Wrenches
from jrbd._errors import Error
from jrbd._model.configuration import Q, Scalar, V, difference, integrate
from jrbd._model.robot import Robot
from jrbd._simulation.integrators import Method, StepGradient, integrator, step_jacobian

X = Float[Array, "nx"]
U = Float[Array, "nu"]
Tangent = Float[Array, "ndx"]


def split_state(robot: Robot, x: X) -> tuple[Q, V]:
    return x[: robot.nq], x[robot.nq :]


@public
def state_integrate(robot: Robot, x: X, dx: Tangent) -> X:
    """`x` moved by `dx`: `q` along `integrate` by the first half, and `v` by the second."""
    q, v = split_state(robot, x)
    return jnp.concatenate([integrate(robot, q, dx[: robot.nv]), v + dx[robot.nv :]])


@public
def state_difference(robot: Robot, x0: X, x1: X) -> Tangent:
    """The `dx` for which `state_integrate(robot, x0, dx)` is `x1`."""
    (q0, v0), (q1, v1) = split_state(robot, x0), split_state(robot, x1)
    return jnp.concatenate([difference(robot, q0, q1), v1 - v0])


def _actuation(robot: Robot, dtype: np.dtype) -> np.ndarray:
    """The constant matrix that takes `u` to the joint torques."""
    return np.eye(robot.nv, dtype=dtype)[:, robot.actuated_indices]


@public
def plant_step(
    robot: Robot,
    x: X,
    u: U,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method = "semi_implicit_euler",
) -> X:
    """The state `dt` seconds later. `u` is joint torque, and is never clipped. The options are `integrator`'s."""
    (q, v), tau = split_state(robot, x), jnp.dot(_actuation(robot, u.dtype), u)
    return jnp.concatenate(integrator(robot, q, v, tau, dt, f_ext=f_ext, passive=passive, method=method))


@public(fused=False)
def rollout(
    robot: Robot,
    x0: X,
    us: Float[Array, "steps nu"],
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method = "semi_implicit_euler",
) -> Float[Array, "steps+1 nx"]:
    """`x0`, then the state after each input in turn. The options are `integrator`'s, and hold for every step."""

    def step(x: X, u: U) -> tuple[X, X]:
        x = plant_step(robot, x, u, dt, f_ext=f_ext, passive=passive, method=method)
        return x, x

    return jnp.concatenate([x0[None], jax.lax.scan(step, x0, us)[1]])


@public
def plant_step_gradient(
    robot: Robot,
    x: X,
    u: U,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method = "semi_implicit_euler",
) -> StepGradient:
    """The Jacobians of `plant_step`, between the tangents that `state_integrate` and `state_difference` use."""
    inputs = _actuation(robot, u.dtype)
    state = *split_state(robot, x), jnp.dot(inputs, u)
    return step_jacobian(robot, *state, dt, inputs, f_ext=f_ext, passive=passive, method=method)


def _around(robot: Robot, f: Callable[[X, U], Array], x: X, u: U) -> tuple[Callable[[Array], Array], Array]:
    """`f` as a function of one vector, the changes in `x` and then in `u`, and that vector's zero."""
    n = 2 * robot.nv
    return lambda z: f(state_integrate(robot, x, z[:n]), u + z[n:]), jnp.zeros(n + len(u), x.dtype)


@public(fused=False)
def plant_step_hessian(
    robot: Robot,
    x: X,
    u: U,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method = "semi_implicit_euler",
) -> Float[Array, "ndx ndx+nu ndx+nu"]:
    """The symmetric second derivative of `plant_step`, in the tangent of `x` followed by `u`."""

    def gradient(x: X, u: U) -> Array:
        return jnp.hstack(plant_step_gradient(robot, x, u, dt, f_ext=f_ext, passive=passive, method=method))

    # Each direction takes a lane of one kernel. That both tangent frames turn adds only an antisymmetric part.
    f, zero = _around(robot, gradient, x, u)
    change = jax.jacfwd(f)(zero)
    return (change + change.mT) / 2


@public(fused=False)
def linearize(robot: Robot, step: Callable[[X, U], X], x: X, u: Float[Array, "inputs"]) -> StepGradient:
    """The Jacobians of any `step(x, u)`, in the same tangents as those of `plant_step_gradient`, by autodiff.

    As with `jax.jit`, `step` is traced once. If it is a pytree, such as an Equinox module, its arrays stay live.
    """
    following = as_array("step(x, u)", step(x, u))
    if following.shape != x.shape:
        raise Error(f"`step` returns shape {following.shape}, expected that of `x`, {x.shape}.")
    f, zero = _around(robot, lambda x, u: state_difference(robot, following, step(x, u)), x, u)
    jacobian = jax.jacrev if has_reverse_rule(jax.make_jaxpr(lambda: step(x, u))()) else jax.jacfwd
    return StepGradient(*jnp.split(jacobian(f)(zero), [2 * robot.nv], 1))
