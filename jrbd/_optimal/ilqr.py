"""The iterative linear-quadratic regulator."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._arrays import check_count, check_sign
from jrbd._boundary import public
from jrbd._compiler.fuse import call_fused
from jrbd._dynamics.rnea import Wrenches
from jrbd._errors import Error
from jrbd._model.configuration import Scalar
from jrbd._model.constraint import Constraints
from jrbd._model.robot import Robot
from jrbd._optimal.description import (
    Guess,
    InputLimits,
    PerInput,
    Schedule,
    problem_of,
    shared_arguments,
    unstable_step,
)
from jrbd._optimal.iterations import OptimalPlan, Settings, solve
from jrbd._optimal.problem import Final, Inputs, Stage, States
from jrbd._optimal.sensitivity import with_derivatives
from jrbd._simulation.methods import X
from jrbd._simulation.plant.plant import Plant


def ilqr(
    plant: Robot | Plant,
    x0: X,
    us: Inputs,
    dt: Scalar | float,
    residual: Stage,
    final_residual: Final | None = None,
    *,
    xs: States | None = None,
    inequality: Stage | None = None,
    step: Stage | None = None,
    input_limits: InputLimits = True,
    iterations: int = 300,
    tolerance: Scalar | float | None = None,
    max_violation: Scalar | float | None = None,
    penalty: Scalar | float = 100.0,
    **step_options: Any,
) -> OptimalPlan:
    """The inputs from `x0` that minimise `Σ ½|residual(x, u, t)|² + ½|final_residual(x)|²`, and feedback about them.

    The functions are JAX's, of one state, one input and the step's traced index from 0, and each returns a vector.
    What they close over, or hold as pytrees, may be traced: `vmap` gives a batch of problems, each of which stops once
    it is solved. They are compiled for each function object, so call `ilqr` under `jax.jit` if they are made anew.

    The solution is a local one. Its derivatives, of any order, are implicit and use the exact Hessian. They hold with
    limits and inequalities active, and are only as good as the solution has converged.

    A problem that diverges, is infeasible or meets NaN gives its last finite plan, with `converged` false.

    Args:
        us: The first guess of the inputs, one row for each step.
        xs: A first guess of the states, with one row more. It need not be feasible, and `x0` replaces its first row.
            By default it is the rollout of `us`.
        inequality: `inequality(x, u, t) <= 0` holds at every step, and at the last state with the last input, where
            `t` is the number of steps.
        step: `step(x, u, t)` gives the next state, in place of `plant_step`. It may take any number of inputs.
        input_limits: Whether to keep to the plant's, or `(lower, upper)` to keep to instead. They hold exactly.
        iterations: The most to make. Each linearises once.
        tolerance: About the plan's relative error. It has converged once a step is expected to change the cost by less
            than `tolerance²` of it, or by no more than rounding does. By default 1e-5, or 3e-3 in float32.
        max_violation: The largest `violation` that counts as converged. By default `tolerance / 10`, but at least
            1.5e-9, or 3.5e-5 in float32.
        penalty: The first weight on `½ max(inequality, 0)²`. Weights grow where they have to. With few iterations,
            a large one keeps the inequalities better.
        step_options: Those of `plant_step`. `constraints` may also be a function of `t`, for a schedule of contacts.
    """
    check_count("iterations", iterations, 1)
    check_sign(may_be_zero=True, tolerance=tolerance, max_violation=max_violation)
    check_sign(may_be_zero=False, penalty=penalty)
    shared = shared_arguments(plant, us, step, input_limits, step_options)
    settings: Any = xs, tolerance, max_violation, penalty, iterations
    return _ilqr(plant, x0, us, dt, residual, final_residual, inequality, step, *settings, **shared)  # pyright: ignore


def _settings(tolerance: Scalar | None, max_violation: Scalar | None, penalty: Scalar) -> Settings:
    if tolerance is None:
        tolerance = jnp.full_like(penalty, 1e-5 if penalty.dtype == jnp.float64 else 3e-3)
    if max_violation is None:
        max_violation = jnp.maximum(tolerance, jnp.finfo(penalty.dtype).eps ** 0.5) / 10
    return Settings(tolerance, max_violation, penalty)


@public(fused=False, check=unstable_step)
def _ilqr(
    plant: Robot | Plant,
    x0: X,
    us: Guess,
    dt: Scalar,
    residual: Stage,
    final_residual: Final | None,
    inequality: Stage | None,
    step: Stage | None,
    xs: Float[Array, "states nx"] | None,
    tolerance: Scalar | None,
    max_violation: Scalar | None,
    penalty: Scalar,
    iterations: int,
    lower: PerInput | None,
    upper: PerInput | None,
    f_ext: Wrenches | None,
    passive: bool,
    method: Any,
    substeps: int,
    constraints: Constraints | None,
    schedule: Schedule | None,
) -> OptimalPlan:
    if xs is not None and len(xs) != len(us) + 1:
        raise Error(f"`xs` has {len(xs)} rows, expected {len(us) + 1}: one more than `us`.")
    problem = problem_of(locals())
    given = jax.lax.stop_gradient((problem, _settings(tolerance, max_violation, penalty), us, xs))
    found = call_fused("ilqr", functools.partial(solve, iterations), given, plant.backend)
    return with_derivatives(problem, *found)
