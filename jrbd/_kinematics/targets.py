"""Where a frame should be, and how far it is from there."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jrbd._arrays import as_leaf, is_traced, with_one_batch
from jrbd._boundary import public
from jrbd._errors import Error
from jrbd._kinematics.jacobians import Jacobian, located, point_columns
from jrbd._kinematics.junctions import Posture, posture_at
from jrbd._model.checks import as_rotation
from jrbd._model.configuration import Q, Scalar, folded
from jrbd._model.robot import Robot
from jrbd.spatial._algebra import Motion
from jrbd.spatial._rotations import Matrix, Vector, is_near_rotation, screw_velocity, so3_log

_CORE_SHAPES: dict[str, tuple[int, ...]] = {
    "position": (3,),
    "rotation": (3, 3),
    "point": (3,),
    "position_mask": (3,),
    "rotation_mask": (3,),
    "weight": (),
}
_ONE = as_leaf("weight", 1.0, ())


def _mask(name: str, mask: ArrayLike | None, part: Any) -> Any:
    if mask is None:
        return None
    if part is None:
        raise Error(f"`{name}_mask` needs a `{name}` to apply to.")
    values = as_leaf(f"{name}_mask", mask, (3,))
    if not is_traced(values) and ((values != 0) & (values != 1)).any():
        raise Error(f"`{name}_mask` is {mask}, expected three booleans.")
    return values.astype(float) if is_traced(values) else values


def _weight(weight: ArrayLike) -> Any:
    if type(weight) is float and weight == 1:
        return _ONE
    value = as_leaf("weight", weight, ())
    if not is_traced(value) and min(value.ravel().tolist(), default=0) < 0:
        raise Error(f"`weight` is {value.min()}, expected zero or more.")
    return value


class Target(eqx.Module):
    """A pose, or part of one, for a frame to reach. Every array may carry batch axes, which broadcast.

    Args:
        frame: The frame's name.
        position: In the world; None leaves it free.
        rotation: From the frame's axes to the world's; None leaves it free.
        point: The point of the frame that should reach `position`. By default its origin.
        position_mask, rotation_mask: Three booleans each: the world axes along, or about, which an error counts.
        weight: Scales this target's squared error in costs and in inverse kinematics.
    """

    frame: str = eqx.field(static=True)
    position: Vector | None
    rotation: Matrix | None
    point: Vector | None
    position_mask: Vector | None
    rotation_mask: Vector | None
    weight: Scalar

    __getattribute__ = object.__getattribute__  # Equinox's is slow, and only serves to make pytrees of methods.

    def __init__(
        self,
        frame: str,
        position: ArrayLike | None = None,
        rotation: ArrayLike | None = None,
        *,
        point: ArrayLike | None = None,
        position_mask: ArrayLike | None = None,
        rotation_mask: ArrayLike | None = None,
        weight: ArrayLike = 1.0,
    ) -> None:
        if not isinstance(frame, str):
            raise Error(f"`frame` is a {type(frame).__name__}, expected a frame's name.")
        if position is None and rotation is None:
            raise Error(f"The target for {frame!r} needs a `position`, a `rotation` or both.")
        leaves = {
            "position": None if position is None else as_leaf("position", position, (3,)),
            "rotation": None if rotation is None else as_rotation("rotation", rotation),
            "point": None if point is None else as_leaf("point", point, (3,)),
            "position_mask": _mask("position", position_mask, position),
            "rotation_mask": _mask("rotation", rotation_mask, rotation),
            "weight": _weight(weight),
        }
        # All at once, since Equinox takes microseconds to set each field, and a control loop makes a target each cycle.
        vars(self).update(with_one_batch(leaves, _CORE_SHAPES), frame=frame)

    def _core_shapes(self) -> dict[str, Any]:
        return _CORE_SHAPES


def _masked(x: Array, mask: Vector | None) -> Array:
    return x if mask is None else jnp.where(mask != 0, x, 0)


def error_and_jacobian(robot: Robot, posture: Posture, target: Target) -> tuple[Motion, Jacobian]:
    """`pose_error`, and its derivative along `integrate`."""
    segment, pose = located(robot, posture, target.frame, target.point)
    columns = point_columns(robot._tree, posture, segment, pose.position)
    offset = turn = jnp.zeros_like(pose.position)
    linear = angular = jnp.zeros_like(columns[:, :3])
    if target.position is not None:
        offset, linear = posture.origin - target.position + pose.position, columns[:, :3]
    if target.rotation is not None:
        turn = so3_log(pose.rotations[0] @ target.rotation.T)
        # A traced matrix could not be refused, and the logarithm of zeros or of a mirror image may well be zero.
        turn = jnp.where(is_near_rotation(target.rotation) | (target.weight == 0), turn, jnp.nan)
        # The inverse of the left Jacobian takes an angular velocity to the rate of the rotation vector.
        angular = columns[:, 3:] @ jax.vmap(screw_velocity, (0, None))(jnp.eye(3, dtype=turn.dtype), turn)
    masks = target.position_mask, target.rotation_mask
    error, rows = (
        jnp.concatenate(list(map(_masked, parts, masks)), -1) for parts in ((offset, turn), (linear, angular))
    )
    return error, folded(robot, rows).T


@public
def pose_error(robot: Robot, q: Q, target: Target) -> Motion:
    """The frame's position less the target's, then the rotation vector of `R @ target.rotation.T`, in the world's axes.

    Entries that the target masks or leaves free are zero. Unlike roll, pitch and yaw, the rotation vector is smooth
    everywhere short of half a turn. It is NaN if a traced `target.rotation` is no rotation, unless the weight is zero.
    """
    return error_and_jacobian(robot, posture_at(robot, q), target)[0]
