"""The joint velocities that best give frames their twists, within limits."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jrbd._arrays import as_array, batch_shape, check_sign, namespace
from jrbd._boundary import public
from jrbd._collision.obstacles import AnyObstacles
from jrbd._errors import Error
from jrbd._ik.approach import Programme, minimize_keeping_clear
from jrbd._ik.selection import checked_clearance, selected
from jrbd._kinematics.jacobians import Reference, frame_jacobian
from jrbd._linalg.box_qp import is_large, minimize_in_box
from jrbd._model.configuration import Q, Scalar, V
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import symmetric

_NO_LIMIT = 1e15  # Infinity would turn derivatives in `dt` into NaN.


class DifferentialIK(NamedTuple):
    v: V
    feasible: Bool[Array, ""]


def differential_ik(
    robot: Robot,
    q: Q,
    frame: str | Sequence[str],
    twist: ArrayLike,
    dt: Scalar | float,
    *,
    point: ArrayLike | None = None,
    reference: Reference = "local_world_aligned",
    weights: ArrayLike | None = None,
    joints: Sequence[str] | None = None,
    v: V | None = None,
    acceleration_limit: ArrayLike | None = None,
    posture_velocity: V | None = None,
    damping: Scalar | float | None = None,
    obstacles: AnyObstacles = None,
    clearance: Scalar | float | None = None,
) -> DifferentialIK:
    """The velocity that minimises `Σ weights (J v - twist)² + damping |v - posture_velocity|²` within the limits.

    `q + dt v` keeps to the position limits and `v` to the velocity limits. Where limits conflict, those on position
    win over those on velocity, and both over those on acceleration; `feasible` is then false. Derivatives, of any
    order, are those of the KKT conditions.

    Args:
        frame: One frame with a `twist` of shape (6,), or a list of n with one of shape (n, 6).
        point, reference: As in `frame_jacobian`. With several frames, one point for all or one for each.
        weights: One number, one for each of a twist's six entries, or one for each entry of `twist`.
        joints: Those that may move. The others get zero velocity.
        v: The present velocity, which `acceleration_limit` needs.
        acceleration_limit: One number, or one for each degree of freedom.
        posture_velocity: What the joints should do as far as the twists leave them free. By default, rest.
        damping: By default 1e-6, or 1e-4 in float32, where less would be lost to rounding.
        obstacles, clearance: As in `inverse_kinematics`. No pair approaches so fast that, to first order, it is within
            the clearance after `dt`. The joints' limits win over that, and `feasible` is then false.
    """
    check_sign(may_be_zero=False, dt=dt)
    check_sign(may_be_zero=True, weights=weights, acceleration_limit=acceleration_limit, damping=damping)
    if acceleration_limit is not None and v is None:
        raise Error("`acceleration_limit` needs the present velocity, `v`.")
    frames: Any = tuple(frame) if isinstance(frame, list | tuple) else (frame,)
    if not frames:
        raise Error("`frame` is empty.")

    def for_each_frame(name: str, value: Any, size: int, is_shared: bool) -> Any:
        value = as_array(name, value)
        if is_shared and value.ndim < 2:
            batch_shape(name, value, (size,) * (value.ndim or name != "weights"))
            return namespace(value).broadcast_to(value, (len(frames), size))
        batch_shape(name, value, (size,) if isinstance(frame, str) else (len(frames), size))
        return value[..., None, :] if isinstance(frame, str) else value

    task = (
        for_each_frame("twist", twist, 6, False),
        for_each_frame("weights", 1.0 if weights is None else weights, 6, True),
        None if point is None else for_each_frame("point", point, 3, True),
    )
    numbers: Any = (
        dt,
        v,
        acceleration_limit,
        posture_velocity,
        damping,
        obstacles,
        checked_clearance(obstacles, clearance),
    )
    return _differential_ik(robot, q, *task, *numbers, frames=frames, reference=reference, joints=joints)


@public
def _differential_ik(
    robot: Robot,
    q: Q,
    twist: Float[Array, "frames 6"],
    weights: Float[Array, "frames 6"],
    point: Float[Array, "frames 3"] | None,
    dt: Scalar,
    v: V | None,
    acceleration_limit: Float[Array, "#nv"] | None,
    posture_velocity: V | None,
    damping: Scalar | None,
    obstacles: AnyObstacles,
    clearance: Scalar | None,
    *,
    frames: tuple[str, ...],
    reference: Reference,
    joints: Sequence[str] | None,
) -> DifferentialIK:
    (dofs, i, has_limits, _), zero = selected(robot, joints), jnp.zeros(robot.nv, q.dtype)
    points = [None] * len(frames) if point is None else point
    J = jnp.vstack([frame_jacobian(robot, q, f, point=p, reference=reference) for f, p in zip(frames, points)])[:, dofs]
    weighed = J.T * weights.ravel()
    # What a loop makes stays in a table, and then all arithmetic on it is loops too.
    H = jax.lax.map(lambda row: row @ J, weighed) if is_large(len(dofs)) else symmetric(weighed @ J)
    eps = jnp.finfo(q.dtype).eps
    damping = jnp.maximum((1e-4 if eps > 1e-10 else 1e-6) if damping is None else damping, 4 * eps * (1 + jnp.trace(H)))
    g = -weighed @ twist.ravel() - damping * (zero if posture_velocity is None else posture_velocity)[dofs]

    def finite(limit: np.ndarray) -> Array:
        return jnp.asarray(limit.clip(-_NO_LIMIT, _NO_LIMIT), q.dtype)

    ends = np.where(has_limits, [robot.lower[i], robot.upper[i]], [[-np.inf], [np.inf]])
    ranges = [finite(robot.velocity_limit[dofs] * [[-1], [1]]), (finite(ends) - q[i]) / dt]
    if acceleration_limit is not None and v is not None:
        reach = jnp.minimum(acceleration_limit + zero, _NO_LIMIT)[dofs] * dt
        ranges.insert(0, jnp.stack([v[dofs] - reach, v[dofs] + reach]))
    # Each range in turn overrules those before it. A gap of the size of a rounding error is no conflict.
    bounds, feasible = ranges[0], jnp.array(True)
    for low, high in ranges[1:]:
        gap = jnp.maximum(low - bounds[1], bounds[0] - high)
        feasible &= (gap <= 8 * eps * (1 + abs(q[i]) / dt)).all()
        bounds = jnp.where(bounds < low, low, jnp.where(bounds > high, high, bounds))
    programme = Programme(H + damping * jnp.eye(len(dofs), dtype=q.dtype), g, *bounds)
    if clearance is None:
        result = minimize_in_box(*programme)
    else:
        result, keeps_clear = minimize_keeping_clear(programme, robot, q, dofs, obstacles, clearance, dt)
        feasible &= keeps_clear
    return DifferentialIK(zero.at[dofs].set(result), feasible & jnp.isfinite(result).all())
