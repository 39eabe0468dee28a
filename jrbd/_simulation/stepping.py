"""A robot or a plant as a discrete system. The state `x` is `q`, `v`, then a plant's activations."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._arrays import as_array, batch_shape
from jrbd._boundary import public
from jrbd._compiler.unstable import has_reverse_rule
from jrbd._dynamics.rnea import Wrenches
from jrbd._errors import Error
from jrbd._model.configuration import Q, Scalar, V, difference, integrate
from jrbd._model.constraint import Constraints
from jrbd._model.robot import Robot
from jrbd._simulation.horizon import is_one_kernel
from jrbd._simulation.integrators import input_torques, integrator, remembered_step, step_jacobian
from jrbd._simulation.mechanism import Mechanism
from jrbd._simulation.methods import SINGLE_STAGE, Method, StepGradient, X, repeated, repeated_gradient, substep
from jrbd._simulation.plant.integrators import Stepped
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.plant.setup import PlantMethod
from jrbd._simulation.plant.stepping import stepper
from jrbd._simulation.stability import instability

U = Float[Array, "nu"]
Tangent = Float[Array, "ndx"]
Policy = Callable[[X, Array], U]
Options = dict[str, Any]


def robot_of(system: Robot | Plant) -> Robot:
    return system.robot if isinstance(system, Plant) else system


def split_state(robot: Robot, x: X) -> tuple[Q, V]:
    """`q`, and the rest."""
    return x[: robot.nq], x[robot.nq :]


def _robot_method(method: Any) -> Method:
    return "semi_implicit_euler" if method is None else method


@public
def state_integrate(robot: Robot | Plant, x: X, dx: Tangent) -> X:
    """`x` moved by `dx`: `q` along `integrate` by the first `nv` entries, and the rest by the others."""
    robot = robot_of(robot)
    q, v = split_state(robot, x)
    return jnp.concatenate([integrate(robot, q, dx[: robot.nv]), v + dx[robot.nv :]])


@public
def state_difference(robot: Robot | Plant, x0: X, x1: X) -> Tangent:
    """The `dx` for which `state_integrate(robot, x0, dx)` is `x1`."""
    robot = robot_of(robot)
    (q0, v0), (q1, v1) = split_state(robot, x0), split_state(robot, x1)
    return jnp.concatenate([difference(robot, q0, q1), v1 - v0])


@public(check=instability)
def plant_step(
    robot: Robot | Plant,
    x: X,
    u: U,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method | PlantMethod | None = None,
    substeps: int = 1,
    constraints: Constraints | None = None,
) -> X:
    """The state `dt` seconds later. For a `Robot`, `u` is joint torque, and is never clipped.

    Args:
        f_ext, passive, constraints: As in `integrator`. A `Plant` always has its passive forces, and its own contacts.
        method: For a `Robot`, one of `integrator`'s, by default `"semi_implicit_euler"`. For a `Plant`, that,
            `"implicitfast"` or `"rk4"`, by default its own.
        substeps: The number of equal steps that make up `dt`, with `u` held.
    """
    if isinstance(robot, Plant):
        steps = stepper(robot, dt, f_ext, passive, method, substeps, constraints)
        return steps.step(steps.start(x), u).x
    tau, dt = input_torques(robot, u), substep(dt, substeps)
    options: Options = dict(f_ext=f_ext, passive=passive, method=_robot_method(method), constraints=constraints)

    def step(x: X) -> X:
        q, v = split_state(robot, x)
        return jnp.concatenate(integrator(robot, q, v, tau, dt, **options))

    return repeated(step, x, substeps)


def _chosen_input(policy: Policy, x: X, signal: Array, nu: int) -> U:
    u = as_array("policy(x, us[t])", policy(x, signal))
    if u.shape != (nu,):
        raise Error(f"`policy` returns shape {u.shape}, expected that of an input, {(nu,)}.")
    return jnp.asarray(u).astype(x.dtype)


@public(fused=is_one_kernel, check=instability)
def rollout(
    robot: Robot | Plant,
    x0: X,
    us: Float[Array, "steps signal"],
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method | PlantMethod | None = None,
    substeps: int = 1,
    constraints: Constraints | None = None,
    policy: Policy | None = None,
) -> Float[Array, "steps+1 nx"]:
    """`x0`, then the state after each input in turn.

    Args:
        us: One row for each step: its input, or with a policy whatever that reads, of any width.
        f_ext, passive, method, substeps, constraints: As in `plant_step`. They hold for every step.
        policy: A JAX function of one state and one row of `us`. The input is then `policy(x, us[t])`, held over the
            substeps. It is compiled once for each function object, and again if a value that it closes over changes.
            If it is a pytree, such as an Equinox module, its arrays stay live, and changing them compiles nothing.
            Gradients reach those, and the traced values that it closes over.
    """
    if policy is None:
        batch_shape("us", us, (len(us), robot.nu))

    def input_at(x: X, signal: Array) -> U:
        return signal if policy is None else _chosen_input(policy, x, signal, robot.nu)

    options: Options = dict(f_ext=f_ext, passive=passive, method=method, substeps=substeps, constraints=constraints)

    def step(x: X, signal: Array) -> tuple[X, X]:
        u = input_at(x, signal)
        # With substeps, reverse mode keeps only these steps' states, and goes through each one's substeps again.
        if type(substeps) is int and substeps == 1 and _robot_method(method) in SINGLE_STAGE:
            x = remembered_step(passive, _robot_method(method), (robot, x, u, dt, f_ext, constraints))
        else:
            x = plant_step(robot, x, u, dt, **options)
        return x, x

    if isinstance(robot, Plant):
        steps = stepper(robot, dt, f_ext, passive, method, substeps, constraints)

        def warm_step(last: Stepped, signal: Array) -> tuple[Stepped, X]:
            stepped = steps.step(last, input_at(last.x, signal))
            return stepped, stepped.x

        _, following = jax.lax.scan(warm_step, steps.start(x0), us)
    else:
        _, following = jax.lax.scan(step, x0, us)
    return jnp.concatenate([x0[None], following])


@public(check=instability)
def plant_step_gradient(
    robot: Robot | Plant,
    x: X,
    u: U,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method | PlantMethod | None = None,
    substeps: int = 1,
    constraints: Constraints | None = None,
) -> StepGradient:
    """The Jacobians of `plant_step`, between the tangents that `state_integrate` and `state_difference` use."""
    if isinstance(robot, Plant):
        return stepper(robot, dt, f_ext, passive, method, substeps, constraints).gradient(x, u)
    method = _robot_method(method)
    mechanism, dt = Mechanism(robot, input_torques(robot, u), f_ext, passive, constraints), substep(dt, substeps)

    def step(x: X) -> X:
        return plant_step(robot, x, u, dt, f_ext=f_ext, passive=passive, method=method, constraints=constraints)

    def gradient(x: X) -> StepGradient:
        return step_jacobian(mechanism, *split_state(robot, x), dt, method, robot.actuated_indices)

    return repeated_gradient(step, gradient, x, substeps)


def _around(robot: Robot | Plant, f: Callable[[X, U], Array], x: X, u: U) -> tuple[Callable[[Array], Array], Array]:
    """`f` as a function of one vector, the changes in `x` and then in `u`, and that vector's zero."""
    n = robot._sizes()["ndx"]
    return lambda z: f(state_integrate(robot, x, z[:n]), u + z[n:]), jnp.zeros(n + len(u), x.dtype)


@public(fused=False, check=instability)
def plant_step_hessian(
    robot: Robot | Plant,
    x: X,
    u: U,
    dt: Scalar,
    *,
    f_ext: Wrenches | None = None,
    passive: bool = True,
    method: Method | PlantMethod | None = None,
    substeps: int = 1,
    constraints: Constraints | None = None,
) -> Float[Array, "ndx ndx+nu ndx+nu"]:
    """The symmetric second derivative of `plant_step`, in the tangent of `x` followed by `u`."""
    options: Options = dict(f_ext=f_ext, passive=passive, method=method, substeps=substeps, constraints=constraints)

    def gradient(x: X, u: U) -> Array:
        return jnp.hstack(plant_step_gradient(robot, x, u, dt, **options))

    # Each direction takes a lane of one kernel. That both tangent frames turn adds only an antisymmetric part.
    f, zero = _around(robot, gradient, x, u)
    change = jax.jacfwd(f)(zero)
    return (change + change.mT) / 2


@public(fused=False)
def linearize(robot: Robot | Plant, step: Callable[[X, U], X], x: X, u: Float[Array, "inputs"]) -> StepGradient:
    """The Jacobians of any `step(x, u)`, in the same tangents as those of `plant_step_gradient`, by autodiff.

    `step` is compiled once, and again if a value that it closes over changes. If it is a pytree, such as an Equinox
    module, its arrays stay live.
    """
    following = as_array("step(x, u)", step(x, u))
    if following.shape != x.shape:
        raise Error(f"`step` returns shape {following.shape}, expected that of `x`, {x.shape}.")
    f, zero = _around(robot, lambda x, u: state_difference(robot, following, step(x, u)), x, u)
    jacobian = jax.jacrev if has_reverse_rule(jax.make_jaxpr(lambda: step(x, u))()) else jax.jacfwd
    return StepGradient(*jnp.split(jacobian(f)(zero), [robot._sizes()["ndx"]], 1))
