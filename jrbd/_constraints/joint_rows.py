"""Soft constraints whose rows are always the same ones: limits, dry friction and equalities."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jrbd._constraints.penalties import Bounded, Rows, expected_slope, recalled
from jrbd._constraints.softness import DEFAULT_POWER, Softness, response, responses
from jrbd._kinematics.motion import Mount, Moving
from jrbd._model.configuration import Scalar, V
from jrbd._model.lengths import Length, lengths_at, moment_arms
from jrbd._model.tree import Floats
from jrbd.spatial._conventions import to_xyzw
from jrbd.spatial._rotations import quaternion_log, quaternion_of_exact, skew

Jacobian = Float[Array, "rows nv"]
Softnesses = Float[Array, "n 6"]


class JointRows(NamedTuple):
    """Rows whose accelerations, `J a`, are pulled towards `target`."""

    J: Jacobian
    target: Rows
    penalty: Bounded
    earlier: Rows | None = None
    """The excess at the last solution."""

    def excess(self, a: V) -> Rows:
        return self.J @ a - self.target

    def slope(self, a: V) -> V:
        """The gradient of their cost, or of its model around `earlier` if there is one."""
        return expected_slope(self.penalty.slope, self.earlier, self.excess(a)) @ self.J

    def curvature(self, a: V, recalls: Bool[Array, ""] | bool) -> Float[Array, "nv nv"]:
        """The Hessian of their cost, at `earlier` if it `recalls`."""
        return (self.J.T * self.penalty.diagonal(recalled(self.earlier, self.excess(a), recalls))) @ self.J

    def memory(self, a: V) -> Rows:
        """What the next solve recalls of this one."""
        return jnp.where(self.penalty.weight > 0, self.excess(a), 0)


def _norm(vector: Array) -> Scalar:
    """With a finite derivative at zero."""
    squared = vector @ vector
    is_zero = squared < np.sqrt(np.finfo(vector.dtype).tiny)
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, squared)))


class Limit(NamedTuple):
    """Keeps a length within a range. Only the nearer end acts, from `margin` before it is reached."""

    length: Length
    lower: float
    upper: float
    margin: float = 0.0
    power: float = DEFAULT_POWER


class BallLimit(NamedTuple):
    """Keeps a ball joint within `angle` of its rest."""

    coordinate: int
    dof: int
    angle: float
    margin: float
    power: float

    def room(self, moving: Moving) -> tuple[Scalar, V]:
        """How far it may still turn, and the Jacobian of that."""
        turn = quaternion_log(to_xyzw(moving.q[self.coordinate :][:4], moving.robot.convention))
        angle = _norm(turn)
        axis = turn / jnp.where(angle > 0, angle, 1)
        return self.angle - angle, jnp.zeros_like(moving.v).at[self.dof : self.dof + 3].set(-axis)


def limit_rows(
    limits: Sequence[Limit | BallLimit], softness: Softnesses, mobility: Rows, moving: Moving, shortest: Scalar
) -> JointRows:
    dtype = moving.v.dtype
    linear = [limit if isinstance(limit, Limit) else Limit(Length(), 0, 0) for limit in limits]
    lengths = [limit.length for limit in linear]
    length = lengths_at(lengths, moving.q)
    above = length - np.array([limit.lower for limit in linear], dtype)
    below = np.array([limit.upper for limit in linear], dtype) - length
    room = jnp.where(above < below, above, below)
    J = jnp.where(above < below, dtype.type(1), -1)[:, None] * moment_arms(lengths, moving.v)
    for i, limit in enumerate(limits):
        if isinstance(limit, BallLimit):
            own, row = limit.room(moving)
            room, J = room.at[i].set(own), J.at[i].set(row)

    margin, power = np.array([(limit.margin, limit.power) for limit in limits], dtype).T
    violation = room - margin
    stiffness, damping, weight = responses(softness, power, violation, mobility, shortest)
    penalty = Bounded(jnp.where(violation < 0, weight, 0), least=jnp.zeros_like(weight))
    return JointRows(J, -stiffness * violation - damping * (J @ moving.v), penalty)


def friction_rows(
    tendons: Sequence[Length], loss: Rows, softness: Softnesses, mobility: Rows, v: V, shortest: Scalar
) -> JointRows:
    """Rows that stop each dof, then each of these tendons, from moving, with a force of at most `loss`."""
    J = jnp.concatenate([jnp.eye(len(v), dtype=v.dtype), moment_arms(tendons, v)])
    _, damping, weight = responses(softness, jnp.ones_like(loss), jnp.zeros_like(loss), mobility, shortest)
    return JointRows(J, -damping * (J @ v), Bounded(weight, -loss, loss))


class _Error(NamedTuple):
    """An equality's error, whose second derivative is `J a + drift`."""

    value: Rows
    J: Jacobian
    drift: Rows


class Coupling(NamedTuple):
    """Holds one length at a polynomial of another. The coefficients begin with the constant."""

    length: Length
    driver: Length
    coefficients: Floats
    power: float

    @property
    def rows(self) -> int:
        return 1

    def error(self, moving: Moving) -> _Error:
        lengths = self.length, self.driver
        (own, driver), arms = lengths_at(lengths, moving.q), moment_arms(lengths, moving.v)
        value = sum(c * driver**n for n, c in enumerate(self.coefficients))
        slope = sum(n * c * driver ** (n - 1) for n, c in enumerate(self.coefficients) if n)
        return _Error((own - value)[None], (arms[0] - slope * arms[1])[None], jnp.zeros(1, own.dtype))


class Closure(NamedTuple):
    """Holds two mounts at one point. A weld, which has a `torque_scale` in m, also aligns their axes."""

    first: Mount
    second: Mount
    torque_scale: float | None
    power: float

    @property
    def rows(self) -> int:
        return 3 if self.torque_scale is None else 6

    def error(self, moving: Moving) -> _Error:
        first, second = moving.pose(self.first), moving.pose(self.second)
        one, other = (moving.segment(self.first), first.position), (moving.segment(self.second), second.position)
        J, drift = moving.jacobian(*one) - moving.jacobian(*other), moving.drift(*one) - moving.drift(*other)
        apart = _Error(first.position - second.position, J[:3], drift[:3])
        if self.torque_scale is None:
            return apart

        # The error is the vector part of the relative quaternion. `rate` takes the relative spin to its rate.
        quaternion = quaternion_of_exact(second.rotation.T @ first.rotation)
        rate = (quaternion[3] * jnp.eye(3, dtype=J.dtype) - skew(quaternion[:3])) @ second.rotation.T / 2
        spin, carrier = J[3:] @ moving.v, moving.velocities[other[0], 3:]
        turning = rate @ (drift[3:] - jnp.cross(carrier, spin)) - spin @ spin / 4 * quaternion[:3]
        twisted = _Error(quaternion[:3], rate @ J[3:], turning)
        return _Error(*(jnp.concatenate([a, self.torque_scale * b]) for a, b in zip(apart, twisted)))


def _equality(
    equality: Coupling | Closure, softness: Softness, mobility: Float[Array, "2"], moving: Moving, shortest: Scalar
) -> tuple[Jacobian, Rows, Rows]:
    value, J, drift = equality.error(moving)
    # All its rows share the impedance of the whole error. A weld's last three are those of rotation.
    size = value[0] if len(value) == 1 else _norm(value)
    stiffness, damping, weight = response(
        softness, J.dtype.type(equality.power), size, mobility[np.arange(len(value)) // 3], shortest
    )
    return J, -stiffness * value - damping * (J @ moving.v) - drift, weight


def equality_rows(
    equalities: Sequence[Coupling | Closure],
    softness: Softnesses,
    mobility: Float[Array, "n 2"],
    moving: Moving,
    shortest: Scalar,
) -> JointRows:
    """`mobility` holds each equality's in translation, and in rotation."""
    parts = [_equality(each, softness[i], mobility[i], moving, shortest) for i, each in enumerate(equalities)]
    J, target, weight = map(jnp.concatenate, zip(*parts))
    return JointRows(J, target, Bounded(weight))
