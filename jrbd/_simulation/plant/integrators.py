"""One step of a plant, by each of MuJoCo's integrators, and its Jacobians."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._boundary import public
from jrbd._compiler.fuse import call_with_tangent
from jrbd._dynamics.mass import Square
from jrbd._dynamics.rnea import Wrenches
from jrbd._forces.actuators import Inputs, activation_rates, activations_after
from jrbd._linalg.factors import factors, solve
from jrbd._linalg.implicit import as_root, sparse_jvp
from jrbd._model.configuration import Scalar, V, difference, integrate
from jrbd._model.joints import Ball
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD
from jrbd._simulation.methods import RUNGE_KUTTA, StepGradient, X, displacement_rate
from jrbd._simulation.plant.dynamics import (
    Guess,
    Instant,
    drive_at,
    inertial_torque,
    instant_at,
    mass_matrix,
    solved,
    with_derivatives,
)
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.plant.setup import PlantMethod
from jrbd.spatial._algebra import rotational_inertia
from jrbd.spatial._rotations import skew

Accelerations = Float[Array, "stages nv"]
"""One for each time that a step solves for the constraints."""
Guesses = Float[Array, "stages guessed"]
Solver = Callable[[Instant, Guess], Guess]
"""Its result begins with the acceleration."""


class Stepped(NamedTuple):
    x: X
    guesses: Guesses
    """From which the next step's solves start."""


def _lone_bodies(robot: Robot) -> list[tuple[str, int]]:
    """The joint and the body of each free body that carries no other."""
    parents = {joint.parent for joint in robot._tree.joints}
    joints = (joint for i, joint in enumerate(robot._tree.joints) if i not in parents and joint.parent == WORLD)
    return [(joint.name, joint.body) for joint in joints if joint.kind == "free" and joint.body is not None]


def _gyroscopic_damping(now: Instant, joint: str, body: int) -> Float[Array, "6 3"]:
    """The derivative of a lone body's centrifugal force and gyroscopic torque in its angular velocity."""
    robot = now.plant.robot
    spin, moment, inertia = (
        now.v[robot.v_slice(joint)][3:],
        robot.inertia[body, 1:4],
        rotational_inertia(robot.inertia[body]),
    )
    linear = -skew(jnp.cross(spin, moment)) - skew(spin) @ skew(moment)
    if robot.convention == "mujoco":
        linear = Ball("mujoco").rotation(now.q[robot.q_slice(joint)][3:]) @ linear
    return jnp.concatenate([linear, skew(spin) @ inertia - skew(inertia @ spin)])


def _damping(now: Instant, method: PlantMethod) -> Square:
    """The part of the torques' derivative in `v` that a method treats implicitly, with its sign changed."""
    robot = now.plant.robot
    if method == "semi_implicit_euler":
        return jnp.diag(robot.damping)
    damping = drive_at(now).damping
    for joint, body in _lone_bodies(robot):
        dofs = robot.v_slice(joint)
        damping = damping.at[dofs, dofs.start + 3 : dofs.stop].add(_gyroscopic_damping(now, joint, body))
    return damping


def _damped(now: Instant, a: V, method: PlantMethod) -> V:
    """The acceleration under the same torques, with damping taken at the end of the step."""
    robot = now.plant.robot
    lone = [robot.v_slice(joint) for joint, _ in _lone_bodies(robot) if method == "implicitfast"]

    def divided(matrix: Square, torque: V) -> V:
        # Only the blocks of lone bodies are not symmetric, and nothing couples them to the rest.
        result = solve(factors(matrix), torque)
        for dofs in lone:
            result = result.at[dofs].set(jnp.linalg.solve(matrix[dofs, dofs], torque[dofs]))
        return result

    def equation(given: tuple[Instant, V], change: V) -> tuple[V, Square]:
        now, a = given
        damping = now.dt * _damping(now, method)
        return inertial_torque(now, change) + damping @ (a + change), mass_matrix(now) + damping

    torque, matrix = equation(jax.lax.stop_gradient((now, a)), jnp.zeros_like(a))
    return a + as_root(equation, divided, (now, a), -divided(matrix, torque))


def _moved(now: Instant, velocity: V, a: V, rates: Array) -> X:
    activations = activations_after(now.plant._setup.actuation.actuators, now.activations, rates, now.dt)
    return jnp.concatenate([integrate(now.plant.robot, now.q, now.dt * velocity), now.v + now.dt * a, activations])


def _rates(now: Instant) -> Array:
    return activation_rates(now.plant._setup.actuation.actuators, now.activations, now.u)


class _Slope(NamedTuple):
    velocity: V
    a: V
    rates: Array


def _runge_kutta(now: Instant, solver: Solver, guesses: Guesses) -> Stepped:
    """As `advance`, but each stage has its own guess, and activations end within their ranges."""
    robot = now.plant.robot

    def stage(carry: tuple[_Slope, _Slope], row: tuple[Scalar, Scalar, Guess]) -> tuple[tuple[_Slope, _Slope], Guess]:
        (last, mean), (reach, weight, guess) = carry, row
        time = reach * now.dt
        q = integrate(robot, now.q, time * last.velocity)
        there = now._replace(q=q, v=now.v + time * last.a, activations=now.activations + time * last.rates)
        found = solver(there, guess)
        slope = _Slope(displacement_rate(robot, time * last.velocity, there.v), found[: robot.nv], _rates(there))
        return (slope, jax.tree.map(lambda total, part: total + weight * part, mean, slope)), found

    zero = _Slope(*map(jnp.zeros_like, (now.v, now.v, now.activations)))
    (_, mean), found = jax.lax.scan(stage, (zero, zero), (*np.array(RUNGE_KUTTA["rk4"], now.v.dtype), guesses))
    return Stepped(_moved(now, *mean), found)


def _step(now: Instant, method: PlantMethod, solver: Solver, guesses: Guesses) -> Stepped:
    if method == "rk4":
        return _runge_kutta(now, solver, guesses)
    found = solver(now, guesses[0])
    a = found[: len(now.v)]
    is_damped = method == "implicitfast" or now.plant._setup.has_implicit_damping
    damped = _damped(now, a, method) if is_damped else a
    return Stepped(_moved(now, now.v + now.dt * damped, damped, _rates(now)), found[None])


def _next_guess(now: Instant, guess: Guess) -> Guess:
    solution = solved(now, guess)
    return jnp.concatenate([solution.a, solution.memory])


@public
def _solved_step(
    plant: Plant, x: X, u: Inputs, dt: Scalar, f_ext: Wrenches | None, guesses: Guesses, method: PlantMethod
) -> Stepped:
    """A step. Its derivatives are not to be used."""
    return _step(instant_at(plant, x, u, dt, f_ext), method, _next_guess, guesses)


def _known_step(
    plant: Plant, x: X, u: Inputs, dt: Scalar, f_ext: Wrenches | None, accelerations: Accelerations, method: PlantMethod
) -> X:
    """The same step, with its derivatives, once its accelerations are known."""
    return _step(instant_at(plant, x, u, dt, f_ext), method, with_derivatives, accelerations).x


_fused_known_step = public(_known_step)
_Arguments = tuple[Plant, X, Inputs, Scalar, Wrenches | None]


def _differentiable_step(method: PlantMethod, arguments: _Arguments, guesses: Guesses) -> Stepped:
    def step(arguments: _Arguments, guesses: Guesses) -> Stepped:
        return _solved_step(*arguments, guesses, method)

    return call_with_tangent(step, functools.partial(_step_tangent, method), arguments, guesses)


def _step_tangent(method: PlantMethod, primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Stepped, Stepped]:
    """Reverse mode then keeps each step's accelerations, and solves nothing again."""
    stepped = _differentiable_step(method, *primals)
    known = jax.lax.stop_gradient(stepped.guesses[:, : primals[0][0].robot.nv])

    def following(arguments: _Arguments) -> tuple[X, None]:
        return _fused_known_step(*arguments, known, method), None

    change, _ = sparse_jvp(following, primals[0], tangents[0])
    return stepped, Stepped(change, jnp.zeros_like(stepped.guesses))


def advance_plant(
    plant: Plant, last: Stepped, u: Inputs, dt: Scalar, f_ext: Wrenches | None, method: PlantMethod
) -> Stepped:
    """One step from `last.x`, whose solves start from those of the last step."""
    guesses = jax.lax.stop_gradient(last.guesses)
    x, guesses = _differentiable_step(method, (plant, last.x, u, dt, f_ext), guesses)
    return Stepped(x, jax.lax.stop_gradient(guesses))


def plant_jacobians(
    plant: Plant, last: Stepped, u: Inputs, dt: Scalar, f_ext: Wrenches | None, method: PlantMethod
) -> tuple[Stepped, StepGradient]:
    """One step and its Jacobians. All that does not depend on the direction is computed once."""
    robot, stepped = plant.robot, advance_plant(plant, last, u, dt, f_ext, method)
    q, rest = jnp.split(last.x, [robot.nq])

    def change(dq: V, rest: Array, u: Inputs) -> Array:
        x = jnp.concatenate([integrate(robot, q, dq), rest])
        following = _known_step(plant, x, u, dt, f_ext, stepped.guesses[:, : robot.nv], method)
        return jnp.concatenate([difference(robot, stepped.x[: robot.nq], following[: robot.nq]), following[robot.nq :]])

    # A loop for each argument, since a direction in `v` or `u` takes far fewer operations than one in `q`.
    arguments = jnp.zeros(robot.nv, q.dtype), rest, u
    _, linear = jax.linearize(change, *arguments)
    zeros, columns = [jnp.zeros_like(x) for x in arguments], []
    for i, zero in enumerate(zeros):
        along = lambda direction, i=i: linear(*zeros[:i], direction, *zeros[i + 1 :])  # noqa: E731
        columns.append(jax.lax.map(along, jnp.eye(len(zero), dtype=q.dtype)).T)
    return stepped, StepGradient(jnp.hstack(columns[:2]), columns[2])
