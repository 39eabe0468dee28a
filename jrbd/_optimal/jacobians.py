"""The Jacobians of a problem's functions at one step, in the tangent of `x` followed by `u`."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._compiler.recorded import Recorded
from jrbd._model.configuration import V, runs
from jrbd._optimal.problem import Problem, Time
from jrbd._simulation.methods import StepGradient, X
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.stepping import U, plant_step_gradient, robot_of, state_difference, state_integrate

# A function's operations times the directions. Written out, a Jacobian loses its zeros. As a loop, it compiles sooner.
_WRITTEN_OUT = 100_000


def _jacobian(
    problem: Problem, recorded: Recorded, f: Callable[[X, U], Array], x: X, u: U
) -> tuple[Array, Float[Array, "rows ndx+nu"]]:
    """The value and the Jacobian of `f`, nearly all of whose work is `recorded`."""
    zero = jnp.zeros(problem.ndx + len(u), x.dtype)

    def around(z: Array) -> Array:
        return f(state_integrate(problem.plant, x, z[: problem.ndx]), u + z[problem.ndx :])

    value = f(x, u)
    if not len(value):
        return value, jnp.zeros((0, len(zero)), x.dtype)
    is_loop = recorded.operations() * len(zero) > _WRITTEN_OUT
    # Forward mode is the safer: it does not meet the NaN in the side of a `where` that is not taken.
    gains_by_reverse = is_loop and len(value) < len(zero) and recorded.has_reverse_mode()

    def each(g: Callable[[Array], Array], size: int) -> Array:
        units = jnp.eye(size, dtype=x.dtype)
        return jax.lax.map(g, units) if is_loop else jax.vmap(g)(units)

    if gains_by_reverse or not recorded.has_forward_mode():
        pull_back = jax.vjp(around, zero)[1]
        return value, each(lambda row: pull_back(row)[0], len(value))
    return value, each(lambda direction: jax.jvp(around, (zero,), (direction,))[1], len(zero)).T


def linearized(problem: Problem, fn: Recorded, x: X, u: U, t: Time) -> tuple[Array, Float[Array, "rows ndx+nu"]]:
    """The value and the Jacobian of a residual or an inequality."""
    return _jacobian(problem, fn, lambda x, u: fn(x, u, t), x, u)


def step_jacobians(problem: Problem, x: X, u: U, t: Time) -> StepGradient:
    """Analytic, unless the step is the user's own."""
    if (step := problem.own_step) is None:
        return plant_step_gradient(problem.plant, x, u, problem.dt, **problem.step_options(t))
    following = step(x, u, t)
    _, jacobian = _jacobian(problem, step, lambda x, u: state_difference(problem.plant, following, step(x, u, t)), x, u)
    return StepGradient(*jnp.split(jacobian, [problem.ndx], 1))


def sheared(problem: Problem, dynamics: StepGradient, v: V) -> tuple[Array, StepGradient] | None:
    """`S`, and the Jacobians `S⁻¹ A` and `S⁻¹ B`, which are half zeros. None for a step that has no such form.

    A semi-implicit step ends at `integrate(q, dt v)`, with its own last velocity `v`. So the rows of `q` are those of
    `v` times a block-diagonal matrix, plus another such. `S` takes the first part.
    """
    plant, robot = problem.plant, robot_of(problem.plant)
    method = problem.method or (plant.method if isinstance(plant, Plant) else "semi_implicit_euler")
    if problem.own_step is not None or problem.substeps > 1 or method not in ("semi_implicit_euler", "implicitfast"):
        return None
    (A, B), shear = dynamics, jnp.eye(problem.ndx, dtype=v.dtype)
    A, B = A.at[: robot.nv].set(0), B.at[: robot.nv].set(0)
    for joint, _, dofs in runs(robot._tree.coordinate_types):
        along_q, along_d = joint.integration_jacobians(problem.dt * v[dofs])
        A = A.at[dofs, dofs].set(along_q)
        shear = shear.at[dofs, robot.nv + dofs.start : robot.nv + dofs.stop].set(problem.dt * along_d)
    return shear, StepGradient(A, B)
