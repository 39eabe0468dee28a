"""Model-predictive path integral control: Williams, Aldrich and Theodorou (2017), with smooth noise that anneals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from jrbd._arrays import check_count, check_sign
from jrbd._boundary import public
from jrbd._compiler.fuse import call_fused
from jrbd._compiler.sharding import aligned
from jrbd._dynamics.rnea import Wrenches
from jrbd._model.configuration import Scalar, typed_keys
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
from jrbd._optimal.problem import Final, Inputs, Problem, Stage, States, half_square, times
from jrbd._simulation.methods import X
from jrbd._simulation.plant.integrators import Stepped
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.plant.stepping import stepper

Knots = Float[Array, "knots nu"]


class SampledPlan(NamedTuple):
    xs: States
    """The rollout of `us`, from `x0`."""
    us: Inputs
    cost: Scalar
    """Of the residuals, without the penalty on `inequality`."""


def mppi(
    plant: Robot | Plant,
    x0: X,
    us: Inputs,
    dt: Scalar | float,
    residual: Stage,
    final_residual: Final | None = None,
    *,
    key: PRNGKeyArray,
    noise: ArrayLike,
    samples: int = 512,
    iterations: int = 10,
    knots: int = 8,
    temperature: Scalar | float = 0.1,
    annealing: Scalar | float = 0.1,
    inequality: Stage | None = None,
    penalty: Scalar | float = 1e3,
    step: Stage | None = None,
    input_limits: InputLimits = True,
    **step_options: Any,
) -> SampledPlan:
    """Improves the inputs `us` by sampling, with no derivative. The problem is described as for `ilqr`.

    An iteration perturbs the plan, rolls out every sample in one kernel, and averages them by their costs. Samples
    that are not finite count for nothing. The result is the last average or the best sample, whichever is better, so
    it is never worse than the first guess.

    Args:
        key: Of the noise. An array of keys gives a batch.
        noise: The standard deviation at the knots in the first iteration: one number, or one for each input.
        samples: In each iteration. One of them is the plan as it stands.
        knots: At how many even intervals noise is drawn, to be joined by straight lines. At most one for each step.
        temperature: A sample's weight is `exp(-(cost - least) / (temperature · (median - least)))`, whatever the
            unit of cost. Less is greedier.
        annealing: Iteration `i`, from 0, has `annealing ** (i / iterations)` times the noise. 1 keeps it as it is.
        penalty: Added to a sample's cost for each unit by which an entry of `inequality` exceeds zero, at each step.
    """
    for name, count, least in (("samples", samples, 2), ("iterations", iterations, 0), ("knots", knots, 1)):
        check_count(name, count, least)
    check_sign(may_be_zero=True, noise=noise, penalty=penalty)
    check_sign(may_be_zero=False, temperature=temperature, annealing=annealing)
    shared = shared_arguments(plant, us, step, input_limits, step_options)
    settings: Any = _seeds(typed_keys(key)), noise, temperature, annealing, penalty, samples, iterations, knots
    return _mppi(plant, x0, us, dt, residual, final_residual, inequality, step, *settings, **shared)  # pyright: ignore


@jax.jit
def _seeds(keys: PRNGKeyArray) -> Int[Array, "*batch 2"]:
    """Plain integers, which may have batch axes like any other argument."""
    bits = jax.vmap(lambda key: jax.random.bits(key, (2,), np.uint32))(keys.ravel())
    return bits.astype(np.int32).reshape(*keys.shape, 2)


class _Outcome(NamedTuple):
    score: Scalar
    """The cost with the penalty, or infinity if that is not finite."""
    plan: SampledPlan


def _between_knots(steps: int, knots: int, dtype: Any) -> Float[np.ndarray, "steps knots"]:
    places = np.linspace(0, steps - 1, knots)
    return np.stack([np.interp(np.arange(steps), places, row) for row in np.eye(knots)], 1).astype(dtype)


def _outcome(problem: Problem, penalty: Scalar, us: Inputs, change: Knots) -> _Outcome:
    """Of one sample. Where only its score is used, the kernel stores no state."""
    steps, last = None, Stepped(problem.x0, jnp.zeros((0, 0), us.dtype))
    if isinstance(problem.plant, Plant) and problem.own_step is None:  # Each solve then starts from the last.
        steps = stepper(problem.plant, problem.dt, **problem.step_options(jnp.int32(0)))
        last = steps.start(problem.x0)

    def advance(carry: tuple[Stepped, Scalar, Scalar], row: Any) -> Any:
        (last, cost, excess), (u, shares, t) = carry, row
        u = problem.clipped(u + shares @ change)
        cost += half_square(problem.residual(last.x, u, t))
        excess += jnp.maximum(problem.inequality(last.x, u, t), 0).sum()
        stepped = last._replace(x=problem.step(last.x, u, t)) if steps is None else steps.step(last, u)
        return (stepped, cost, excess), (stepped.x, u)

    zero, shares = jnp.zeros((), us.dtype), _between_knots(len(us), len(change), us.dtype)
    (last, cost, excess), (xs, inputs) = jax.lax.scan(advance, (last, zero, zero), (us, shares, times(len(us))))
    end = last.x, problem.clipped(us[-1] + shares[-1] @ change), jnp.int32(len(us))
    cost += half_square(problem.final_residual(*end))
    excess += jnp.maximum(problem.inequality(*end), 0).sum()
    score = cost + penalty * excess
    score = jnp.where(jnp.isfinite(score) & jnp.isfinite(last.x).all(), score, np.inf)
    return _Outcome(score, SampledPlan(jnp.concatenate([problem.x0[None], xs]), inputs, cost))


def _row(rows: Array, index: Array) -> Array:
    """`rows[index]`, which JAX refuses for a batch of indices that is sharded explicitly."""
    return jnp.where(np.arange(len(rows)) == index, rows.T, 0).T.sum(0)


def _weights(scores: Float[Array, "samples"], temperature: Scalar) -> Float[Array, "samples"]:
    """If no score is finite, all the weight is on the first."""
    is_finite = jnp.isfinite(scores)
    # The median is looked up, since JAX cannot differentiate a sort under explicit sharding.
    middle = _row(jnp.sort(jax.lax.stop_gradient(scores)), is_finite.sum() // 2)
    least, median = jnp.where(is_finite.any(), jnp.stack([scores.min(), _row(scores, (scores == middle).argmax())]), 0)
    spread = temperature * (median - least)
    excess = jnp.where(is_finite, scores - least, 0)
    # Where most samples tie for the least, as they do on a plateau, the plan stays among them.
    weights = jnp.where(spread > 0, jnp.exp(-excess / jnp.where(spread > 0, spread, 1)), excess == 0)
    weights = jnp.where(is_finite.any(), jnp.where(is_finite, weights, 0), np.arange(len(scores)) == 0)
    return weights / weights.sum()


@public(fused=False, check=unstable_step)
def _mppi(
    plant: Robot | Plant,
    x0: X,
    us: Guess,
    dt: Scalar,
    residual: Stage,
    final_residual: Final | None,
    inequality: Stage | None,
    step: Stage | None,
    seed: Int[Array, "2"],
    noise: PerInput,
    temperature: Scalar,
    annealing: Scalar,
    penalty: Scalar,
    samples: int,
    iterations: int,
    knots: int,
    lower: PerInput | None,
    upper: PerInput | None,
    f_ext: Wrenches | None,
    passive: bool,
    method: Any,
    substeps: int,
    constraints: Constraints | None,
    schedule: Schedule | None,
) -> SampledPlan:
    problem = problem_of(locals())
    key = jax.random.wrap_key_data(seed.astype(np.uint32), impl="threefry2x32")
    knots = min(knots, len(us))
    shares = _between_knots(len(us), knots, us.dtype)

    def outcome(us: Inputs, change: Knots) -> _Outcome:
        return call_fused("mppi", _outcome, (problem, penalty, us, change), plant.backend)

    def iterate(carry: tuple[Inputs, Inputs, Scalar], i: Array) -> tuple[tuple[Inputs, Inputs, Scalar], None]:
        us, best, least = carry
        draws = jax.random.normal(jax.random.fold_in(key, i), (samples, knots, us.shape[1]), us.dtype)
        changes = (noise * annealing ** (i.astype(us.dtype) / iterations) * draws).at[0].set(0)
        scores = jax.vmap(lambda change: outcome(us, change).score)(changes)
        winner = problem.clipped(us + shares @ _row(changes, scores.argmin()))
        mean = problem.clipped(us + shares @ jnp.tensordot(_weights(scores, temperature), changes, 1))
        return (mean, jnp.where(scores.min() < least, winner, best), jnp.minimum(scores.min(), least)), None

    # A loop's carries must start on the mesh, as a new array does, and vary as the rest do in a `shard_map`.
    zeros = jnp.zeros(us.shape, us.dtype)
    others = jax.tree.leaves((problem, seed, noise, temperature, annealing, penalty))
    us, worst, *_ = aligned([zeros + problem.clipped(us), zeros.max() + np.inf, *others])
    with jax.default_matmul_precision("highest"):
        (mean, best, _), _ = jax.lax.scan(iterate, (us, us, worst), times(iterations))
    scores, plans = jax.vmap(outcome, (0, None))(jnp.stack([mean, best]), jnp.zeros((1, us.shape[1]), us.dtype))
    return jax.tree.map(lambda both: jnp.where(scores[0] <= scores[1], both[0], both[1]), plans)
