"""Nearest points of points, segments and boxes.

Every branch is chosen by `where` on safe operands, so that derivatives of any order are finite in degenerate cases,
and exact elsewhere. A segment is a centre, a unit axis and half a length.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jrbd.spatial._rotations import Scalar, Vector

Point = Float[Array, "n"]


def sign(x: Array) -> Array:
    """One at zero too, so that it always picks a side."""
    return jnp.where(x < 0, -jnp.ones_like(x), 1)


def clamp(x: Array, reach: ArrayLike) -> Array:
    """`x`, kept within `reach` of zero. `jnp.clip` would halve the derivative at either end."""
    return jnp.where(x > reach, reach, jnp.where(x < -reach, -reach, x))  # pyright: ignore[reportOperatorIssue]


def length_and_direction(vector: Point, otherwise: ArrayLike) -> tuple[Scalar, Point]:
    """For a vector that is only rounding error, zero and the direction `otherwise`."""
    square = (vector * vector).sum()
    is_zero = square < (4 * jnp.finfo(vector.dtype).eps) ** 2
    length = jnp.sqrt(jnp.where(is_zero, 1, square))
    return jnp.where(is_zero, 0, length), jnp.where(
        is_zero, jnp.asarray(otherwise, vector.dtype), vector * (1 / length)
    )


def greatest(values: Array, rows: Array) -> tuple[Scalar, Array]:
    """The first of the greatest values, and the row that goes with it."""
    value, row = values[0], rows[0]
    for other, other_row in zip(values[1:], rows[1:]):
        is_greater = other > value
        value, row = jnp.where(is_greater, other, value), jnp.where(is_greater, other_row, row)
    return value, row


def point_and_box(point: Point, half_sides: Point) -> tuple[Scalar, Point]:
    """The signed distance of a point from a centred box or rectangle, and the outward direction in which it grows."""
    side = sign(point)
    excess = side * point - half_sides
    inside, face = greatest(excess, jnp.eye(len(point), dtype=point.dtype))
    outside, direction = length_and_direction(jnp.where(excess < 0, 0, excess), face)
    return jnp.where(outside == 0, inside, outside), side * direction


def _well_conditioned_part(numerator: Scalar, denominator: Scalar) -> Scalar:
    """Zero, with the derivatives of the quotient, unless the denominator is so small that they would be noise.

    The quotient places a nearest point, so the distance has the right gradient without them.
    """
    is_small = denominator < jnp.finfo(denominator.dtype).eps ** 0.5
    quotient = jnp.where(is_small, 0, numerator) / jnp.where(is_small, 1, denominator)
    return quotient - jax.lax.stop_gradient(quotient)


def segments(
    offset: Vector, axis: Vector, reach: Scalar, other_axis: Vector, other_reach: Scalar
) -> tuple[Scalar, Scalar]:
    """How far along each of two segments their nearest points are. `offset` leads from one's centre to the other's.

    The nearest points of the two lines, clamped in turn: Ericson, *Real-Time Collision Detection* (2005), 5.1.9.
    """
    across = jnp.cross(axis, other_axis)
    numerator, sine_squared = jnp.cross(offset, other_axis) @ across, across @ across
    is_parallel = sine_squared < (4 * jnp.finfo(offset.dtype).eps) ** 2
    on_line = jax.lax.stop_gradient(numerator / jnp.where(is_parallel, 1, sine_squared))
    along = clamp(on_line + _well_conditioned_part(numerator, sine_squared), reach)
    cosine = axis @ other_axis
    other_along = clamp(along * cosine - offset @ other_axis, other_reach)
    return clamp(other_along * cosine + offset @ axis, reach), other_along


def segment_outside_box(center: Vector, axis: Vector, reach: Scalar, half_sides: Vector) -> Scalar:
    """How far along a segment its point nearest to a centred box is. Of several such points, the middle one."""
    along = _root_of_slope(*jax.lax.stop_gradient((center, axis, reach, half_sides)))
    # Near that point the squared distance is a parabola, made by the faces that the point lies beyond.
    point = center + along * axis
    is_beyond = abs(point) > half_sides
    slope = jnp.where(is_beyond, axis * (center - sign(point) * half_sides), 0).sum()
    curvature = jnp.where(is_beyond, axis * axis, 0).sum()
    return jnp.where(abs(along) >= reach, sign(along) * reach, along - _well_conditioned_part(slope, curvature))


def _root_of_slope(center: Vector, axis: Vector, reach: Scalar, half_sides: Vector) -> Scalar:
    """The slope of the squared distance rises along the segment, and is linear between the planes of the faces."""

    def slope_at(along: Scalar) -> Scalar:
        point = center + along * axis
        return (point - clamp(point, half_sides)) @ axis

    rate = 1 / jnp.where(abs(axis) < jnp.finfo(axis.dtype).eps ** 2, 1, axis)
    crossings = clamp(jnp.concatenate([(half_sides - center) * rate, (-half_sides - center) * rate]), reach)
    first_slope, last_slope = slope_at(-reach), slope_at(reach)
    low, low_slope, high, high_slope = -reach, first_slope, reach, last_slope
    for along in crossings:
        slope = slope_at(along)
        raises_low, lowers_high = (slope <= 0) & (along > low), (slope >= 0) & (along < high)
        low, low_slope = jnp.where(raises_low, along, low), jnp.where(raises_low, slope, low_slope)
        high, high_slope = jnp.where(lowers_high, along, high), jnp.where(lowers_high, slope, high_slope)
    is_level = high_slope <= low_slope
    share = jnp.where(is_level, 0.5, low_slope / jnp.where(is_level, 1, low_slope - high_slope))
    return jnp.where(first_slope > 0, -reach, jnp.where(last_slope < 0, reach, low + share * (high - low)))


def segment_inside_box(center: Vector, axis: Vector, reach: Scalar, half_sides: Vector) -> tuple[Scalar, Vector]:
    """Minus the least shift that parts a segment from a centred box, and its direction. Positive if they are apart.

    By the separating axis theorem, that direction is normal to a face, or to both the segment and an edge.
    """
    faces = np.eye(3, dtype=center.dtype)
    # Along an edge that is parallel to the segment, the direction of a face stands in.
    across = [length_and_direction(jnp.cross(edge, axis), np.roll(edge, 1))[1] for edge in faces]
    directions = jnp.stack([*faces, *across])
    directions *= sign(directions @ center)[:, None]
    gaps = directions @ center - abs(directions) @ half_sides - reach * abs(directions @ axis)
    return greatest(gaps, directions)
