"""The elementary joints that algorithms see, and how each kind of joint in a description is made of them.

Each has a motion subspace `S` that is constant in its child's frame, and moves as `q · exp(S d)`. The analytic
derivatives rely on both.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._arrays import namespace
from jrbd.spatial import _rotations as so3
from jrbd.spatial._algebra import cross_motion
from jrbd.spatial._conventions import Convention, from_xyzw, to_xyzw
from jrbd.spatial._rotations import Vector
from jrbd.spatial._transform import Transform

Position = Float[Array, "joint_nq"]
Velocity = Float[Array, "joint_nv"]


@dataclasses.dataclass(frozen=True)
class JointType:
    """A joint whose coordinates form a vector space, unless a subclass says otherwise."""

    nq = 1
    nv = 1
    measures = ("length",)
    """What each coordinate is: a `"length"`, an `"angle"` or part of a `"quaternion"`."""

    def transform(self, q: Position, axis: Vector) -> Transform:
        """The child's frame in the joint's. NumPy for NumPy."""
        raise NotImplementedError

    def subspace(self, axis: Any) -> Float[Array, "joint_nv 6"]:
        """The child's velocity, in its own axes, for a unit rate of each degree of freedom. NumPy for NumPy."""
        raise NotImplementedError

    def anchored(self, q: Position, axis: Vector, anchor: Vector) -> tuple[Transform, Float[Array, "joint_nv 6"]]:
        """`transform` and `subspace`, for a joint that turns about the point `anchor`. NumPy for NumPy."""
        xp, (position, rotations), S = namespace(q, axis, anchor), self.transform(q, axis), self.subspace(axis)
        turned = anchor
        for R in reversed(rotations):
            turned = R @ turned
        linear = S[:, :3] + xp.cross(anchor, S[:, 3:])
        return Transform(anchor - turned + position, rotations), xp.concatenate([linear, S[:, 3:]], 1)

    def normalize(self, q: Position) -> Position:
        return q

    def integrate(self, q: Position, v: Velocity) -> Position:
        return q + v

    def difference(self, q0: Position, q1: Position) -> Velocity:
        return q1 - q0

    def pull_back(self, q: Position, gradient: Velocity) -> Position:
        """The gradient in `q` of a function that has this gradient along `integrate`."""
        return gradient

    def bracket(self, d: Velocity, v: Velocity) -> Velocity:
        """The Lie bracket of two velocities."""
        return jnp.zeros_like(v)

    def integration_jacobians(self, d: Velocity) -> tuple[Array, Array]:
        """How `integrate(q, d)` moves, in its own tangent, with `q` along its tangent and with `d`."""
        one = jnp.eye(len(d), dtype=d.dtype)
        if self.nq == self.nv:
            return one, one
        ad = jax.vmap(self.bracket, (None, 1), 1)(d, one)
        in_d = so3.right_jacobian(ad, d[-3:] @ d[-3:])
        return one - ad @ in_d, in_d


@dataclasses.dataclass(frozen=True)
class Screw(JointType):
    """Turns about the axis and advances `pitch` metres a radian along it. A hinge has no pitch."""

    pitch: float = 0.0
    measures = ("angle",)

    def transform(self, q: Position, axis: Vector) -> Transform:
        return Transform(self.pitch * q[0] * axis, (so3.axis_rotation(axis, q[0]),))

    def subspace(self, axis: Any) -> Float[Array, "1 6"]:
        return namespace(axis).concatenate([self.pitch * axis, axis])[None]


@dataclasses.dataclass(frozen=True)
class Slide(JointType):
    """Moves along the axis."""

    def direction(self, axis: Any) -> Any:
        return axis

    def transform(self, q: Position, axis: Vector) -> Transform:
        return Transform(q[0] * self.direction(axis), ())

    def subspace(self, axis: Any) -> Float[Array, "1 6"]:
        xp = namespace(axis)
        return xp.concatenate([self.direction(axis), xp.zeros_like(axis)])[None]


@dataclasses.dataclass(frozen=True)
class SlideInPlane(Slide):
    """Moves at right angles to the axis: as near as can be to one coordinate axis, or a quarter turn from there."""

    coordinate: int
    quarter_turn: bool

    def direction(self, axis: Any) -> Any:
        xp = namespace(axis)
        first = np.eye(3, dtype=axis.dtype)[self.coordinate] - axis[self.coordinate] * axis
        first = first / xp.sqrt(first @ first)
        return xp.cross(axis, first) if self.quarter_turn else first


@dataclasses.dataclass(frozen=True)
class Translation(JointType):
    """Moves along x, y and z."""

    nq = nv = 3
    measures = ("length",) * 3

    def transform(self, q: Position, axis: Vector) -> Transform:
        return Transform(q, ())

    def subspace(self, axis: Any) -> Any:
        return np.eye(3, 6, dtype=axis.dtype)


@dataclasses.dataclass(frozen=True)
class Ball(JointType):
    """Turns freely. `q` is a quaternion, and `v` the angular velocity in the child's axes."""

    convention: Convention
    nq, nv = 4, 3
    measures = ("quaternion",) * 4

    def transform(self, q: Position, axis: Vector) -> Transform:
        return Transform(namespace(q).zeros(3, q.dtype), (self.rotation(q),))

    def rotation(self, q: Position) -> Float[Array, "3 3"]:
        return so3.quaternion_to_matrix(to_xyzw(q, self.convention))

    def subspace(self, axis: Any) -> Any:
        return np.eye(3, 6, 3, dtype=axis.dtype)

    def _times(self, q: Position, xyzw: Float[Array, "4"]) -> Position:
        return from_xyzw(so3.quaternion_multiply(to_xyzw(q, self.convention), xyzw), self.convention)

    def normalize(self, q: Position) -> Position:
        return so3.unit(q)

    def integrate(self, q: Position, v: Velocity) -> Position:
        return so3.unit(self._times(q, so3.quaternion_exp(v)))

    def difference(self, q0: Position, q1: Position) -> Velocity:
        inverse = so3.quaternion_conjugate(to_xyzw(q0, self.convention))
        return so3.quaternion_log(so3.quaternion_multiply(inverse, to_xyzw(q1, self.convention)))

    def pull_back(self, q: Position, gradient: Velocity) -> Position:
        return self._times(q, jnp.pad(gradient * (2 / (q @ q)), (0, 1)))

    def bracket(self, d: Velocity, v: Velocity) -> Velocity:
        return jnp.cross(d, v)


_BALL = Ball("pinocchio")


@dataclasses.dataclass(frozen=True)
class Free(JointType):
    """Pinocchio's free joint. `q` is a position and an xyzw quaternion, and `v` the twist in the child's axes."""

    nq, nv = 7, 6
    measures = Translation.measures + Ball.measures

    def transform(self, q: Position, axis: Vector) -> Transform:
        return Transform(q[:3], (_BALL.rotation(q[3:]),))

    def subspace(self, axis: Any) -> Any:
        return np.eye(6, dtype=axis.dtype)

    def normalize(self, q: Position) -> Position:
        return jnp.concatenate([q[:3], so3.unit(q[3:])])

    def integrate(self, q: Position, v: Velocity) -> Position:
        position = q[:3] + _BALL.rotation(q[3:]) @ so3.screw_translation(v[:3], v[3:])
        turned = _BALL.integrate(q[3:], v[3:])
        # Of the two quaternions of the result, Pinocchio returns the one nearer to the start.
        return jnp.concatenate([position, jnp.where(turned @ q[3:] < 0, -turned, turned)])

    def difference(self, q0: Position, q1: Position) -> Velocity:
        angular = _BALL.difference(q0[3:], q1[3:])
        return jnp.concatenate([so3.screw_velocity((q1[:3] - q0[:3]) @ _BALL.rotation(q0[3:]), angular), angular])

    def pull_back(self, q: Position, gradient: Velocity) -> Position:
        return jnp.concatenate([_BALL.rotation(q[3:]) @ gradient[:3], _BALL.pull_back(q[3:], gradient[3:])])

    def bracket(self, d: Velocity, v: Velocity) -> Velocity:
        return cross_motion(d, v)


KINDS = ("revolute", "continuous", "prismatic", "helical", "spherical", "planar", "translation", "free")
"""The kinds of moving joint that a description may name."""


def elementary_joints(
    kind: str, convention: Convention, axis: tuple[float, ...] = (0.0, 0.0, 1.0), pitch: float = 0.0
) -> tuple[JointType, ...]:
    """The chain of elementary joints, with no mass between them, that makes one joint of a description."""
    # A plane's first slide follows the coordinate axis after its normal's, so that a normal along z gives x and y.
    first = (int(np.argmax(np.abs(axis))) + 1) % 3
    return {
        "revolute": (Screw(),),
        "continuous": (Screw(),),
        "prismatic": (Slide(),),
        "helical": (Screw(pitch),),
        "spherical": (Ball(convention),),
        "planar": (SlideInPlane(first, False), SlideInPlane(first, True), Screw()),
        "translation": (Translation(),),
        "free": (Free(),) if convention == "pinocchio" else (Translation(), Ball(convention)),
    }[kind]
