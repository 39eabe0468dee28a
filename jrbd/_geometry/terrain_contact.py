"""Contact of spheres, capsules and boxes with a terrain.

A shape meets the terrain's faces with its balls or corners, and the terrain's ridges with any part of itself. Only a
window of cells around it is looked at.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jrbd._geometry.manifolds import (
    UNUSED,
    Manifold,
    Points,
    capsule_ends,
    half_diagonals,
    manifold_of,
    picked,
    slack,
    spread,
    stacked,
)
from jrbd._geometry.pairs import Separation, Solid, separation
from jrbd._geometry.terrain import Terrain
from jrbd.spatial._rotations import Scalar, Vector, unit

TERRAIN_POINTS = {"sphere": 3, "capsule": 4, "box": 4}
"""The kinds of shape that make contact with a terrain, and at how many points."""
_WIDEST_WINDOW = 8

_TRIANGLES = np.array([[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]], np.int32)
"""The corners of a cell's two triangles, anticlockwise."""
_EDGES = np.array(
    [[[0, 0], [1, 0], [1, 1], [0, -1]], [[0, 0], [1, 1], [0, 1], [1, 0]], [[0, 0], [0, 1], [-1, 0], [1, 1]]], np.int32
)
"""A cell's three edges: their ends, then the far corners of the triangles on their left and on their right."""


def window_for(radius: float, spacing: float) -> int:
    """How many cells a side to look at around a shape. Of a terrain that is finer, only every nth sample is used."""
    return min(math.ceil(2 * radius / spacing) + 1, _WIDEST_WINDOW)


class Ground(NamedTuple):
    """A terrain, about the origin of the solids."""

    terrain: Terrain
    corner: Vector
    """Where its first sample would be at a height of zero."""
    is_endless: bool
    """Whether the heights at its edge go on beyond it."""

    def place(self, point: Vector) -> Float[Array, "2"]:
        """In cells."""
        return (point[:2] - self.corner[:2]) / self.terrain.spacing

    def samples(self, indices: Int[Array, "... 2"]) -> Float[Array, "... 3"]:
        heights = jnp.asarray(self.terrain.heights)
        i, j = jnp.unstack(jnp.clip(indices, 0, np.array(heights.shape, np.int32) - 1), axis=-1)
        xy = indices.astype(heights.dtype) * jnp.broadcast_to(self.terrain.spacing, indices.shape)
        return jnp.concatenate([xy, heights[i, j][..., None]], -1) + jnp.broadcast_to(self.corner, (*i.shape, 3))

    def covers(self, point: Vector) -> Array:
        place, last = self.place(point), np.array(self.terrain.heights.shape, point.dtype) - 1
        return self.is_endless | ((place >= 0) & (place <= last)).all()


def _only_if(condition: Array, found: Separation) -> Separation:
    return found._replace(distance=jnp.where(condition, found.distance, UNUSED))


def _over_plane(triangle: Points, centre: Vector, radius: Scalar | float) -> Separation:
    normal = unit(jnp.cross(triangle[1] - triangle[0], triangle[2] - triangle[0]))
    distance = (centre - triangle[0]) @ normal - radius
    return Separation(distance, centre - (radius + distance / 2) * normal, normal)


def _over_own_triangle(ground: Ground, point: Vector, radius: Scalar | float) -> Separation:
    """From the plane of the triangle that is straight below a point."""
    place = jax.lax.stop_gradient(ground.place(point))
    cell = jnp.floor(place)
    u, v = place - cell
    return _over_plane(ground.samples(cell.astype(np.int32) + jnp.where(u >= v, *_TRIANGLES)), point, radius)


def _on_face(triangle: Points, centre: Vector, radius: Scalar) -> Separation:
    """A ball's contact with a triangle, unless it is beyond a side."""
    found, sides = _over_plane(triangle, centre, radius), jnp.roll(triangle, -1, 0) - triangle
    inside = jnp.cross(sides, centre - triangle) @ found.normal
    return _only_if((inside >= -slack(centre.dtype) * (sides * sides).sum(1)).all(), found)


def _on_ridge(corners: Points, kind: str, solid: Solid) -> Separation:
    """Contact with an edge, if that is convex and the normal is between those of its faces."""
    start, end, left, right = corners
    length = jnp.linalg.norm(end - start)
    axis, tolerance = (end - start) / length, slack(start.dtype) * length
    up = unit(jnp.cross(axis, left - start))
    edge = Solid((start + end) / 2, jnp.column_stack([up, jnp.cross(axis, up), axis]), jnp.stack([0 * length, length]))
    found = separation("capsule", edge, kind, solid)
    nearest = found.point - found.normal * found.distance / 2
    is_outwards = ((corners[2:] - nearest) @ found.normal <= tolerance).all() & (found.normal[2] > 0)
    return _only_if(((right - start) @ up < -tolerance) & is_outwards, found)


def _balls(kind: str, solid: Solid) -> tuple[Points, Scalar | float]:
    """The centres and the radius of the balls whose hull a shape is."""
    if kind == "box":
        return solid.position + jnp.concatenate([half_diagonals(solid), -half_diagonals(solid)]), 0.0
    return solid.position[None] if kind == "sphere" else capsule_ends(solid), solid.size[0]


def terrain_manifold(ground: Ground, window: int, kind: str, solid: Solid, radius: Scalar, margin: Scalar) -> Manifold:
    """`radius` is that of a ball around the whole solid."""
    centres, rounding = _balls(kind, solid)
    place, reach = jax.lax.stop_gradient((ground.place(solid.position), radius / ground.terrain.spacing))
    stride = jnp.maximum(jnp.ceil(2 * reach / (window - 1)), 1)
    first, stride = jnp.floor((place - reach) / stride).astype(np.int32), stride.astype(np.int32)

    def in_cell(offset: Int[Array, "2"]) -> Separation:
        triangles, edges = (ground.samples((first + offset + x) * stride[None, None]) for x in (_TRIANGLES, _EDGES))
        found = [_on_ridge(corners, kind, solid) for corners in edges]
        if kind != "box":
            found += [_on_face(triangle, centre, jnp.asarray(rounding)) for triangle in triangles for centre in centres]
        return stacked(*found)

    cells = jax.lax.map(in_cell, np.indices((window, window), np.int32).reshape(2, -1).T)
    # A corner can only meet the face below it. So can a ball whose centre has sunk in, which must still be pushed out.
    below = jax.vmap(lambda centre: _over_own_triangle(ground, centre, rounding))(centres)
    below = below if kind == "box" else _only_if(below.distance < -rounding, below)
    found = Separation(*(jnp.concatenate([x.reshape(-1, *y.shape[1:]), y]) for x, y in zip(cells, below)))
    found = _only_if(jax.vmap(ground.covers)(found.point), found)

    count = TERRAIN_POINTS[kind]
    choice, is_used = (x[:count] for x in spread(found.point - solid.position, found.distance, margin))
    distances = jnp.where(choice, found.distance, 0).sum(1)
    return manifold_of(Separation(distances, picked(choice, found.point), picked(choice, found.normal))).where(is_used)
