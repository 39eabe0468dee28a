"""The signed distance, contact point and normal of two shapes. Distances and contacts both use them."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jrbd._geometry.nearest import (
    clamp,
    length_and_direction,
    point_and_box,
    segment_inside_box,
    segment_outside_box,
    segments,
    sign,
)
from jrbd.spatial._rotations import Matrix, Scalar, Vector


class Solid(NamedTuple):
    """A shape in the world. Its kind is static, and goes beside it."""

    position: Vector
    rotation: Matrix
    size: Float[Array, "*size"]
    """As a `Visual`'s: whole lengths and radii. For a mesh, the vertices of its hull, already scaled."""


class Separation(NamedTuple):
    distance: Scalar
    """Where the shapes overlap, minus the least shift that parts them."""
    point: Vector
    """Midway between the two surfaces."""
    normal: Vector
    """Of length one, from the first shape to the second: moving the second along it adds to the distance."""


def _with_ball(distance: Scalar, normal: Vector, center: Vector, radius: Scalar) -> Separation:
    """The separation from a ball, given the distance and the direction from the first shape to its centre."""
    return Separation(distance - radius, center - normal * ((distance + radius) / 2), normal)


def _of_balls(center: Vector, radius: Scalar, other: Vector, other_radius: Scalar, otherwise: Vector) -> Separation:
    """`otherwise` is the normal where the centres coincide."""
    length, normal = length_and_direction(other - center, otherwise)
    return _with_ball(length - radius, normal, other, other_radius)


def sphere_sphere(first: Solid, second: Solid) -> Separation:
    x_axis = jnp.eye(3, dtype=first.position.dtype)[0]
    return _of_balls(first.position, first.size[0], second.position, second.size[0], x_axis)


def capsule_sphere(capsule: Solid, sphere: Solid) -> Separation:
    axis = capsule.rotation[:, 2]
    nearest = capsule.position + axis * clamp((sphere.position - capsule.position) @ axis, capsule.size[1] / 2)
    return _of_balls(nearest, capsule.size[0], sphere.position, sphere.size[0], capsule.rotation[:, 0])


def box_sphere(box: Solid, sphere: Solid) -> Separation:
    distance, normal = point_and_box((sphere.position - box.position) @ box.rotation, box.size / 2)
    return _with_ball(distance, box.rotation @ normal, sphere.position, sphere.size[0])


def cylinder_sphere(cylinder: Solid, sphere: Solid) -> Separation:
    center = (sphere.position - cylinder.position) @ cylinder.rotation
    # In the plane through its axis and the sphere's centre, the cylinder is a rectangle.
    from_axis, outwards = length_and_direction(center[:2], jnp.array([1, 0]))
    half_sides = jnp.stack([cylinder.size[0], cylinder.size[1] / 2])
    distance, (radial, axial) = point_and_box(jnp.stack([from_axis, center[2]]), half_sides)
    normal = cylinder.rotation @ jnp.append(radial * outwards, axial)
    return _with_ball(distance, normal, sphere.position, sphere.size[0])


def capsule_capsule(first: Solid, second: Solid) -> Separation:
    axis, other_axis = first.rotation[:, 2], second.rotation[:, 2]
    offset = second.position - first.position
    along, other_along = segments(offset, axis, first.size[1] / 2, other_axis, second.size[1] / 2)
    center, other = first.position + along * axis, second.position + other_along * other_axis
    _, across_both = length_and_direction(jnp.cross(axis, other_axis), first.rotation[:, 0])
    return _of_balls(center, first.size[0], other, second.size[0], across_both)


def box_capsule(box: Solid, capsule: Solid) -> Separation:
    center = (capsule.position - box.position) @ box.rotation
    axis = capsule.rotation[:, 2] @ box.rotation
    reach, half_sides = capsule.size[1] / 2, box.size / 2
    gap, way_out = segment_inside_box(center, axis, reach, half_sides)
    is_inside = gap <= 0
    # Drawn clear of the box along the way out, the axis is nearest to it at the point that was deepest.
    shift = jnp.where(is_inside, (half_sides.sum() - gap) * way_out, 0)
    along = segment_outside_box(center + shift, axis, reach, half_sides)
    nearest = center + along * axis
    length, direction = length_and_direction(nearest - clamp(nearest, half_sides), way_out)
    distance = jnp.where(is_inside, gap, length)
    normal = box.rotation @ jnp.where(is_inside, way_out, direction)
    return _with_ball(distance, normal, capsule.position + along * capsule.rotation[:, 2], capsule.size[0])


def support(kind: str, size: Array, direction: Vector) -> Vector:
    """A point of a shape that lies farthest in a unit direction, both in the shape's own frame."""
    if kind == "sphere":
        return size[0] * direction
    if kind == "box":
        return sign(direction) * size / 2
    if kind == "ellipsoid":
        return size * length_and_direction(size * direction, direction)[1]
    if kind == "mesh":
        return _farthest_vertex(size, jax.lax.stop_gradient(direction))
    end = sign(direction[2]) * size[1] / 2
    if kind == "capsule":
        return (size[0] * direction).at[2].add(end)
    assert kind == "cylinder"
    return jnp.append(size[0] * length_and_direction(direction[:2], jnp.zeros(2))[1], end)


def _farthest_vertex(vertices: Float[Array, "n 3"], direction: Vector) -> Vector:
    def farther(best: Vector, vertex: Vector) -> tuple[Vector, None]:
        return jnp.where((vertex - best) @ direction > 0, vertex, best), None

    return jax.lax.scan(farther, jnp.asarray(vertices[0]), vertices)[0]


def plane_shape(plane: Solid, kind: str, solid: Solid) -> Separation:
    """A plane is the half-space below its z axis, whatever its size."""
    normal = plane.rotation[:, 2]
    if kind == "sphere":
        return _with_ball((solid.position - plane.position) @ normal, normal, solid.position, solid.size[0])
    lowest = solid.position + solid.rotation @ support(kind, solid.size, -normal @ solid.rotation)
    distance = (lowest - plane.position) @ normal
    return Separation(distance, lowest - normal * (distance / 2), normal)


_PAIRS: dict[tuple[str, str], Callable[[Solid, Solid], Separation]] = {
    ("sphere", "sphere"): sphere_sphere,
    ("capsule", "sphere"): capsule_sphere,
    ("box", "sphere"): box_sphere,
    ("cylinder", "sphere"): cylinder_sphere,
    ("capsule", "capsule"): capsule_capsule,
    ("box", "capsule"): box_capsule,
}


def is_exact(first_kind: str, second_kind: str) -> bool:
    """Whether `separation` takes these two kinds of shape."""
    has_one_plane = (first_kind == "plane") != (second_kind == "plane")
    return has_one_plane or (first_kind, second_kind) in _PAIRS or (second_kind, first_kind) in _PAIRS


@jax.jit(static_argnums=(0, 2))
def separation(first_kind: str, first: Solid, second_kind: str, second: Solid) -> Separation:
    """Two shapes whose kinds are exact, in either order. All their arrays have one dtype."""
    assert is_exact(first_kind, second_kind)
    if first_kind == "plane":
        return plane_shape(first, second_kind, second)
    if (first_kind, second_kind) in _PAIRS:
        return _PAIRS[first_kind, second_kind](first, second)
    swapped = separation(second_kind, second, first_kind, first)
    return swapped._replace(normal=-swapped.normal)
