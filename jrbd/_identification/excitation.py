"""Designs a motion whose log reveals a robot's parameters."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its submodules are slow to import, and load when they are first used.
from jaxtyping import Array, Float

from jrbd._arrays import as_array
from jrbd._dynamics.equations import inverse_dynamics
from jrbd._dynamics.regressors import inverse_dynamics_regressor
from jrbd._errors import Error
from jrbd._identification.base import base_parameters, on_host
from jrbd._identification.misfit import joints_of
from jrbd._identification.motion import by_rows
from jrbd._model.robot import Robot

_RAMP = 0.15
"""The share of the duration in which the motion starts from rest, and that in which it stops."""
_SAMPLES_PER_CYCLE = 20


class Excitation(NamedTuple):
    """A motion from rest to rest, and the condition number of the base parameters' regressor along it."""

    t: Float[np.ndarray, "samples"]
    q: Float[np.ndarray, "samples nv"]
    v: Float[np.ndarray, "samples nv"]
    a: Float[np.ndarray, "samples nv"]
    condition: float


class _Curve(NamedTuple):
    """`middle + reach · tanh(wave)`, which no wave can take past the position limits."""

    middle: Float[np.ndarray, "nv"]
    reach: Float[np.ndarray, "nv"]
    duration: float

    def position(self, amplitudes: Float[Array, "waves nv"], t: Array) -> Array:
        share = t / self.duration
        phase = 2 * np.pi * np.arange(1, len(amplitudes) // 2 + 1) * share
        wave = jnp.concatenate([jnp.sin(phase), jnp.cos(phase)]) @ amplitudes
        # This quintic has no slope or curvature at either end.
        s = jnp.minimum(jnp.minimum(share, 1 - share) / _RAMP, 1)
        ramp = s**3 * (10 - 15 * s + 6 * s**2)
        return jnp.tanh(ramp * wave) * self.reach + self.middle

    def states(self, amplitudes: Float[Array, "waves nv"], times: Array) -> tuple[Array, Array, Array]:
        position = functools.partial(self.position, amplitudes)
        velocity = jax.jacfwd(position)
        return jax.vmap(lambda t: (position(t), velocity(t), jax.jacfwd(velocity)(t)))(times)


def exciting_trajectory(
    robot: Robot,
    duration: float = 10.0,
    dt: float = 0.002,
    *,
    harmonics: int = 5,
    usage: float = 0.8,
    iterations: int = 100,
    seed: int = 0,
) -> Excitation:
    """A motion to log for identification, within the limits of position, velocity and effort. Host only.

    It is a Fourier series in each joint, shaped to lower the condition number of the regressor. It starts and ends at
    rest in the middle of the position limits, so it can be repeated. It does not avoid collisions: narrow `lower` and
    `upper` with `robot.replace` until every pose between them is safe.

    Args:
        duration, dt: In s.
        harmonics: The highest frequency is this over `duration`.
        usage: The share of each limit that may be used. A joint with none moves by up to π rad or 1 m either way.
        iterations: Of the optimiser. At zero the motion is random.
        seed: For the first guess.
    """
    with on_host("exciting_trajectory", robot):
        _check(robot, dict(duration=duration, dt=dt, usage=usage), dict(harmonics=harmonics, iterations=iterations))
        curve, columns = _curve(robot, float(duration), usage), base_parameters(robot).columns
        count = max(2 * _SAMPLES_PER_CYCLE * harmonics, 4 * len(columns) // robot.nv)
        coarse, times = np.linspace(0, duration, count), dt * np.arange(round(duration / dt) + 1)

        def loads(v: Array, tau: Array) -> Array:
            """How much of what may be used of each limit is."""
            return jnp.hstack([abs(v) / robot.velocity_limit, abs(tau) / robot.effort_limit]) / usage

        @jax.jit
        @functools.partial(jax.value_and_grad, has_aux=True)
        def cost(amplitudes: Array) -> tuple[Array, Array]:
            q, v, a = curve.states(amplitudes.reshape(-1, robot.nv), jnp.asarray(coarse))
            Y = inverse_dynamics_regressor(robot, q, v, a)[..., columns].reshape(-1, len(columns))
            spectrum = jnp.linalg.eigvalsh(Y.T @ Y)
            condition = jnp.sqrt(spectrum[-1] / jnp.maximum(spectrum[0], 1e-16 * spectrum[-1]))
            excess = jnp.maximum(loads(v, inverse_dynamics(robot, q, v, a, passive=True)) - 0.97, 0)
            # The last term keeps the waves from flattening against the position limits, which would make them jerky.
            return jnp.log(condition) + 10 * jnp.sum(excess**2) + 0.03 * amplitudes @ amplitudes / robot.nv, condition

        def objective(amplitudes: np.ndarray) -> tuple[float, np.ndarray]:
            (value, _), gradient = cost(amplitudes)
            return float(value), np.asarray(gradient)

        amplitudes = np.random.default_rng(seed).normal(0, 0.2 / np.sqrt(harmonics), 2 * harmonics * robot.nv)
        if iterations:
            options = {"maxiter": iterations}
            amplitudes = scipy.optimize.minimize(objective, amplitudes, method="L-BFGS-B", jac=True, options=options).x

        # The penalty sees only some of the samples, so the motion is shrunk until all of them are within the limits.
        states, torque = jax.jit(curve.states), functools.partial(inverse_dynamics, robot, passive=True)
        is_over = np.zeros(2 * robot.nv, bool)
        for scale in 0.97 ** np.arange(200):
            q, v, a = map(np.asarray, states(scale * amplitudes.reshape(-1, robot.nv), times))
            is_over = np.max(np.asarray(loads(jnp.asarray(v), jnp.asarray(by_rows(torque, q, v, a)))), 0) > 1
            if not is_over.any():
                return Excitation(times, q, v, a, np.float64(cost(scale * amplitudes)[0][1]))
        joints = joints_of(robot, is_over[: robot.nv] | is_over[robot.nv :])
        raise Error(
            f"No motion keeps {joints} within `usage` of the limits. Can the middle of the range be held still?"
        )


def _check(robot: Robot, positive: dict[str, float], counts: dict[str, int]) -> None:
    if robot.nq != robot.nv or robot.nu != robot.nv or not robot.nv:
        raise Error("An exciting trajectory needs a robot whose joints are all actuated, with no ball or free joint.")
    for name, value in positive.items():
        if as_array(name, value).ndim or not 0 < value <= (1 if name == "usage" else np.finfo(float).max):
            raise Error(f"`{name}` is {value}, expected a positive number{' up to 1' if name == 'usage' else ''}.")
    for name, value in counts.items():
        if not isinstance(value, int | np.integer) or value < (name == "harmonics"):
            raise Error(f"`{name}` is {value!r}, expected a whole number of at least {int(name == 'harmonics')}.")


def _curve(robot: Robot, duration: float, usage: float) -> _Curve:
    span = np.where(robot._tree.is_angle, np.pi, 1.0)
    rest = np.clip(robot._tree.neutral, robot.lower, robot.upper)
    lower = np.where(np.isfinite(robot.lower), robot.lower, rest - span)
    upper = np.where(np.isfinite(robot.upper), robot.upper, rest + span)
    return _Curve((lower + upper) / 2, usage * (upper - lower) / 2, duration)
