"""How far a configuration is from its constraints, and a force from its friction cone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jrbd._boundary import public
from jrbd._constraints.rigid.system import PerConstraint
from jrbd._constraints.rigid.ties import ties_at
from jrbd._kinematics.frames import stacked
from jrbd._kinematics.junctions import posture_at
from jrbd._linalg.damped import damped_solve
from jrbd._model.configuration import Q, Scalar, integrate, normalize
from jrbd._model.constraint import Constraints, listed
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Force
from jrbd.spatial._rotations import Vector, unit

# A fixed count, so that the derivatives are exactly those of the result. From nearby, five would do.
_ITERATIONS = 40


class Projection(NamedTuple):
    q: Q
    converged: Bool[Array, ""]


@public
def constraint_error(robot: Robot, q: Q, constraints: Constraints) -> PerConstraint:
    """For each constraint, its point less its position, then a weld's rotation vector, as `pose_error` gives them.

    They are in the world's axes, and zero where a constraint is inactive or leaves a direction free.
    """
    return stacked([tie.error() for tie in ties_at(robot, q, constraints)], (6,), q.dtype)


@public
def project_configuration(robot: Robot, q: Q, constraints: Constraints) -> Projection:
    """A configuration near `q` that meets the active constraints, by Gauss-Newton steps of least length.

    Joint limits play no part. `converged` is whether no error is left but rounding: about 1e-10 m or rad, or 3e-5 in
    float32. For a configuration far from `q`, use `inverse_kinematics`.
    """
    eps = float(jnp.finfo(q.dtype).eps)

    @jax.checkpoint
    def improve(q: Q, _: None) -> tuple[Q, None]:
        ties = ties_at(robot, q, constraints)
        error = jnp.concatenate([tie.error()[tie.rows] for tie in ties])
        J = jnp.concatenate([tie.error_in_q().T[tie.rows] for tie in ties])
        # The first part keeps a step below 0.71, and the second keeps redundant rows from magnifying rounding error.
        damping = error @ error / 2 + 0.01 * eps**0.5 * (J**2).sum()
        return integrate(robot, q, -damped_solve(J, error, damping)), None

    q = normalize(robot, q)
    if listed(constraints):
        q, _ = jax.lax.scan(improve, q, length=_ITERATIONS)
    tolerance = eps ** (2 / 3) + 4 * eps * abs(posture_at(robot, q).origin).max()
    return Projection(q, (abs(constraint_error(robot, q, constraints)) <= tolerance).all() & jnp.isfinite(q).all())


@public
def friction_cone_residual(force: Force, friction: Scalar, normal: Vector | None = None) -> Float[Array, "2"]:
    """Two numbers, in N, that are at most zero exactly where a contact neither lifts nor slips.

    They are `-f_n` and `|f_t| - friction·f_n`, for the normal and tangential parts of the force. Derivatives are finite
    everywhere, and an inactive constraint's zeros meet both. A weld's torque is not read.

    Args:
        force: A row of `constrained_dynamics`' forces. All the rows at once are a batch.
        friction: Coulomb's coefficient.
        normal: Of the ground, in the world's axes and of any length. By default, up the z axis.
    """
    normal = jnp.eye(3, dtype=force.dtype)[2] if normal is None else unit(normal)
    pressing = force[:3] @ normal
    along = force[:3] - pressing * normal
    square = along @ along
    length = jnp.where(square == 0, 0, jnp.sqrt(jnp.where(square == 0, 1, square)))
    return jnp.stack([-pressing, length - friction * pressing])
