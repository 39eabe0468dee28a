"""The combinations of inertial parameters that joint torques can reveal."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
import scipy.linalg
import threadpoolctl
from jaxtyping import Float, Int

from jrbd._arrays import core_leaves, is_traced
from jrbd._compiler.devices import check_not_forked
from jrbd._dynamics.regressors import inverse_dynamics_regressor
from jrbd._errors import Error
from jrbd._identification.qr import triangular_factor
from jrbd._model.configuration import integrate
from jrbd._model.robot import Robot, checked_robot


class BaseParameters(NamedTuple):
    columns: Int[np.ndarray, "base"]
    projection: Float[np.ndarray, "base 10*nb"]


@contextlib.contextmanager
def on_host(function: str, robot: Robot) -> Iterator[None]:
    """Checks that `robot` is one concrete robot, and has JAX compute at once and in float64, whatever its mode."""
    if is_traced(checked_robot(robot)):
        raise Error(f"`{function}` runs on the host, so `robot` cannot be traced. Call it outside `jit` and `grad`.")
    for field, leaf, shape in core_leaves(robot):
        if np.shape(leaf) != shape:
            name = f"robot.{field.lstrip('_')}"
            raise Error(f"`{name}` has shape {np.shape(leaf)}, expected {shape}: `{function}` takes one robot.")
    check_not_forked(function)
    # On matrices this small, BLAS's threads cost far more than they save, above all on a busy machine.
    with jax.enable_x64(True), jax.core.eval_context(), threadpoolctl.threadpool_limits(1, "blas"):
        yield


def _generic_regressor(robot: Robot) -> np.ndarray:
    """The regressor stacked over enough seeded random states to reach its full rank."""
    samples = max(100, 30 * robot.nb // robot.nv)
    d, v, a = np.random.default_rng(0).normal(size=(3, samples, robot.nv))
    q = integrate(robot, jnp.asarray(np.array(robot._tree.neutral)), d)
    return np.asarray(inverse_dynamics_regressor(robot, q, v, a)).reshape(-1, 10 * robot.nb)


def base_parameters(robot: Robot) -> BaseParameters:
    """A largest set of independent `columns` of the regressor, and the `projection` onto their parameters. Host only.

    For every state and all inertial parameters `p`, `Y @ p == Y[:, columns] @ (projection @ p)`. The base parameters,
    `projection @ p`, are all that torques can tell of `p`. They depend on the geometry and on gravity, not on
    `robot.inertia`. `columns` is in rising order.
    """
    with on_host("base_parameters", robot):
        if not robot.nv:
            return BaseParameters(np.zeros(0, np.int32), np.zeros((0, 0)))
        return _independent_columns(_generic_regressor(robot))


def _independent_columns(Y: np.ndarray) -> BaseParameters:
    # Many columns are equally long. The tilt chooses among them alike on every machine, where rounding would not.
    tilt = 1 - 1e-7 * np.arange(Y.shape[1])
    R, order = scipy.linalg.qr(triangular_factor(Y * tilt), mode="r", pivoting=True)  # pyright: ignore
    rank = np.count_nonzero(abs(np.diag(R)) > 1e-8 * abs(np.diag(R)[0]))
    R = R[:rank] / tilt[order]
    projection = scipy.linalg.solve_triangular(R[:, :rank], R)[np.ix_(np.argsort(order[:rank]), np.argsort(order))]
    projection[abs(projection) < 1e-13] = 0
    return BaseParameters(np.sort(order[:rank]).astype(np.int32), projection)
