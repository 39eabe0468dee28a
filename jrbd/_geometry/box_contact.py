"""Contact between two boxes, by the separating axis theorem: Ericson, *Real-Time Collision Detection* (2005), 4.4.1."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jrbd._geometry.manifolds import UNUSED, Manifold, contact_frame, picked, slack, spread, within_slabs
from jrbd._geometry.nearest import greatest, segments, sign
from jrbd._geometry.pairs import Solid
from jrbd.spatial._rotations import Scalar, Vector

_SQUARE = np.array([[1, 1], [-1, 1], [-1, -1], [1, -1]])


class _Axis(NamedTuple):
    """A direction in the world, from the first box to the second, and the gap between them along it."""

    gap: Scalar
    direction: Vector


def _best_axes(first: Solid, second: Solid) -> tuple[_Axis, _Axis, _Axis]:
    """Of the first's faces, of the second's, and of the directions normal to an edge of each."""
    dtype, faces = first.size.dtype, np.eye(3, dtype=first.size.dtype)
    turn, offset = first.rotation.T @ second.rotation, (second.position - first.position) @ first.rotation
    across = jnp.cross(faces[:, None], turn.T).reshape(9, 3)
    squares = (across * across).sum(1)
    is_skew = squares > slack(dtype)

    def best(directions: jax.Array, is_valid: jax.Array | bool = True) -> _Axis:
        reach = (abs(directions) @ first.size + abs(directions @ turn) @ second.size) / 2
        gap, direction = greatest(jnp.where(is_valid, abs(directions @ offset) - reach, -UNUSED), directions)
        return _Axis(gap, first.rotation @ (sign(direction @ offset) * direction))

    edges = across * (1 / jnp.sqrt(jnp.where(is_skew, squares, 1)))[:, None]
    return best(jnp.asarray(faces)), best(turn.T), best(edges, is_skew)


def box_gap(first: Solid, second: Solid) -> Scalar:
    """Their distance if they overlap, and otherwise at most that."""
    return jnp.stack([axis.gap for axis in _best_axes(first, second)]).max()


def _facing(box: Solid, direction: Vector) -> Solid:
    """The same box, with its axes renamed so that z is the normal of the face that looks most in `direction`."""
    rows = jnp.concatenate([box.rotation, box.size[None]])
    options = jnp.stack([jnp.roll(rows, 2 - k, 1) for k in range(3)])
    rows = greatest(abs(direction @ box.rotation), options)[1]
    return Solid(box.position, rows[:3].at[:, 2].multiply(sign(direction @ rows[:3, 2])), rows[3])


def _face_contact(base: Solid, other: Solid, normal: Vector, margin: Scalar) -> Manifold:
    """The corners of where the face of `base` that has this normal overlaps the nearest face of `other`."""
    base, other = _facing(base, normal), _facing(other, -normal)
    dtype, half = normal.dtype, base.size / 2
    square = _SQUARE.astype(dtype)
    # From here on, in the frame of `base`.
    sides = (base.rotation.T @ other.rotation * other.size / 2).T
    centre = (other.position - base.position) @ base.rotation + sides[2]
    corners = centre + square @ sides[:2]

    # The other's edges, cut to the base's face. That is widened a little, for boxes that are flush.
    edges = jnp.roll(corners, -1, 0) - corners
    low, high = jax.vmap(within_slabs, (0, 0, None))(corners[:, :2], edges[:, :2], half[:2] * (1 + slack(dtype)))
    low, high = jnp.maximum(low, 0), jnp.minimum(high, 1)
    cuts = [corners + jnp.clip(t, 0, 1)[:, None] * edges for t in (low, high)]

    # The base's corners, where they are under the other's face.
    (a, b), (c, d) = sides[:2, :2]
    shares = (square * half[:2] - centre[:2]) @ jnp.array([[d, -b], [-c, a]]) / (a * d - b * c)
    points = jnp.concatenate([*cuts, centre + shares @ sides[:2]])

    is_valid = jnp.concatenate([low <= high, low <= high, (abs(shares) < 1).all(1)])
    choice, is_used = spread(points, jnp.where(is_valid, points[:, 2] - half[2], UNUSED), margin)
    points = picked(choice, points)
    distances = points[:, 2] - half[2]
    positions = base.position + points.at[:, 2].add(-distances / 2) @ base.rotation.T
    return Manifold(distances, positions, jnp.zeros((4, 3, 3), dtype)).where(is_used)


def _leading_edge(box: Solid, direction: Vector) -> tuple[Vector, Vector, Scalar]:
    """The centre, the axis and half the length of the edge that is normal to `direction` and farthest along it."""
    local = direction @ box.rotation
    along = greatest(-abs(local), jnp.eye(3, dtype=local.dtype))[1]
    centre = box.position + box.rotation @ ((1 - along) * sign(local) * box.size / 2)
    return centre, box.rotation @ along, along @ box.size / 2


def _edge_contact(first: Solid, second: Solid, axis: _Axis) -> Manifold:
    (centre, *edge), (other, *other_edge) = _leading_edge(first, axis.direction), _leading_edge(second, -axis.direction)
    along, _ = segments(other - centre, *edge, *other_edge)
    position = centre + along * edge[0] + axis.gap / 2 * axis.direction
    return Manifold(axis.gap[None], position[None], jnp.zeros((1, 3, 3), position.dtype)).padded(4)


def box_box(first: Solid, second: Solid, margin: Scalar) -> Manifold:
    own, other, edge = _best_axes(first, second)

    def either(condition: jax.Array, a: tuple, b: tuple) -> tuple:
        return jax.tree.map(lambda x, y: jnp.where(condition, x, y), a, b)

    # Each later kind of axis must be clearly better, so that boxes at rest do not switch between them.
    tolerance = 1e-4 * jnp.minimum(first.size.min(), second.size.min())
    takes_other = other.gap > own.gap + tolerance
    face = _Axis(*either(takes_other, other, own))
    takes_edge = (edge.gap > face.gap + tolerance) & (edge.direction @ face.direction < 0.995)

    base, top, outwards = either(takes_other, (second, first, -face.direction), (first, second, face.direction))
    faces = _face_contact(base, top, outwards, margin)
    manifold = Manifold(*either(takes_edge, _edge_contact(first, second, edge), faces))
    frame = contact_frame(jnp.where(takes_edge, edge.direction, face.direction))
    return manifold._replace(frames=jnp.broadcast_to(frame, (4, 3, 3)))
