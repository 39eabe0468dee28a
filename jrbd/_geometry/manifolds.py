"""The points at which two shapes make contact: a fixed number for each two kinds, of which some may be unused.

On a plane, with a sphere and between capsules they are the points that MuJoCo chooses.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jrbd._geometry.nearest import clamp, length_and_direction, sign
from jrbd._geometry.pairs import Separation, Solid, separation
from jrbd.spatial._rotations import Matrix, Scalar, Vector

Points = Float[Array, "points 3"]
Distances = Float[Array, "points"]

UNUSED = 1e3
"""The distance of a point that stands for no contact."""


class Manifold(NamedTuple):
    distances: Distances
    positions: Points
    """Midway between the two surfaces."""
    frames: Float[Array, "points 3 3"]
    """In rows: the normal, from the first shape to the second, and two tangents."""

    def where(self, is_used: Bool[Array, " points"]) -> "Manifold":
        return self._replace(distances=jnp.where(is_used, self.distances, UNUSED))

    def padded(self, count: int) -> "Manifold":
        """With unused points up to `count`."""
        extra = count - len(self.distances)
        longer = (jnp.concatenate([x, jnp.zeros((extra, *x.shape[1:]), x.dtype)]) for x in self)
        return Manifold(*longer).where(jnp.arange(count) < len(self.distances))


def slack(dtype: np.dtype) -> float:
    """A relative size well above rounding error, below which two things count as one."""
    return float(np.finfo(dtype).eps) ** (2 / 3)


def contact_frame(normal: Vector, along: Vector | None = None) -> Matrix:
    """The first tangent is nearest to `along`, or to y or z. A pyramid of friction has its corners on the tangents."""
    y, z = np.eye(3, dtype=normal.dtype)[1:]
    guide = jnp.where(abs(normal[1]) < 0.5, y, z)
    tangent = guide - (guide @ normal) * normal
    tangent *= 1 / jnp.sqrt(tangent @ tangent)
    if along is not None:
        tangent = length_and_direction(jnp.cross(normal, jnp.cross(along, normal)), tangent)[1]
    return jnp.stack([normal, tangent, jnp.cross(normal, tangent)])


def manifold_of(separations: Separation) -> Manifold:
    """Of several separations, stacked."""
    return Manifold(separations.distance, separations.point, jax.vmap(contact_frame)(separations.normal))


def stacked(*separations: Separation) -> Separation:
    return Separation(*map(jnp.stack, zip(*separations)))


def _first_greatest(scores: Distances) -> Bool[Array, " points"]:
    return jnp.arange(len(scores)) == jnp.argmax(scores)


def picked(choice: Bool[Array, "... n"], rows: Float[Array, "n 3"]) -> Float[Array, "... 3"]:
    return jnp.where(choice[..., None], rows, 0).sum(-2)


def spread(points: Points, distances: Distances, margin: Scalar) -> tuple[Bool[Array, "4 n"], Bool[Array, " 4"]]:
    """Of many candidates, four that span those in contact: which they are, and whether each is of use.

    The first is the deepest. A slight tilt breaks ties, so that a face at rest keeps its four from step to step.
    """
    points, distances = jax.lax.stop_gradient((points, distances))
    touches, tiny = distances < margin, slack(points.dtype)
    tilt = np.array([0.0019, 0.0013, 0.0007], points.dtype)
    first = _first_greatest(jnp.where(touches, points @ tilt - distances, -np.inf))

    offsets = points - picked(first, points)
    reach = jnp.where(touches, (offsets * offsets).sum(1), 0)
    second = _first_greatest(reach)
    edge = picked(second, offsets)

    areas = jnp.cross(edge, offsets)
    breadth = jnp.where(touches, (areas * areas).sum(1), 0)
    third = _first_greatest(breadth)
    corner, up = picked(third, offsets), picked(third, areas)

    # The last adds the most area to the triangle, across any of its sides.
    across = jnp.cross(jnp.stack([edge, corner - edge, -corner]), up)
    added = (offsets @ across.T).at[:, 1].add(-edge @ across[1]).max(1)
    added = jnp.where(touches, added, 0)

    has_edge = reach.max() > tiny**2
    has_area = has_edge & (breadth.max() > tiny * reach.max() ** 2)
    is_used = jnp.stack([touches.any(), has_edge, has_area, has_area & (added.max() > 1e-3 * breadth.max())])
    return jnp.stack([first, second, third, _first_greatest(added)]), is_used


def _on_plane(plane: Solid, points: Points, radius: Scalar | float = 0.0, along: Vector | None = None) -> Manifold:
    """Of balls around these points."""
    normal = plane.rotation[:, 2]
    distances = (points - plane.position) @ normal - radius
    positions = points - (radius + distances / 2)[:, None] * normal
    return Manifold(distances, positions, jnp.broadcast_to(contact_frame(normal, along), (len(points), 3, 3)))


def capsule_ends(capsule: Solid) -> Points:
    half = capsule.rotation[:, 2] * capsule.size[1] / 2
    return capsule.position + jnp.stack([half, -half])


def _plane_capsule(plane: Solid, capsule: Solid, margin: Scalar) -> Manifold:
    return _on_plane(plane, capsule_ends(capsule), capsule.size[0], along=capsule.rotation[:, 2])


def half_diagonals(box: Solid) -> Points:
    """From a box's centre to one of each two opposite corners."""
    signs = jnp.array([[1, 1, 1], [1, 1, -1], [1, -1, 1], [1, -1, -1]], box.size.dtype)
    return (signs * box.size / 2) @ box.rotation.T


def _plane_box(plane: Solid, box: Solid, margin: Scalar) -> Manifold:
    diagonals = half_diagonals(box)
    return _on_plane(plane, box.position - sign(diagonals @ plane.rotation[:, 2])[:, None] * diagonals)


def _plane_cylinder(plane: Solid, cylinder: Solid, margin: Scalar) -> Manifold:
    """The lowest point of each rim, and two more that make an equilateral triangle on the lower rim."""
    normal, radius = plane.rotation[:, 2] @ cylinder.rotation, cylinder.size[0]
    x, y = radius * length_and_direction(-normal[:2], jnp.array([1, 0]))[1]
    z = jnp.where(normal[2] > 0, -cylinder.size[1], cylinder.size[1]) / 2
    sine = math.sqrt(3) / 2
    local = [[x, y, z], [x, y, -z], *([-x / 2 + s * y, -y / 2 - s * x, z] for s in (sine, -sine))]
    return _on_plane(plane, cylinder.position + jnp.array(local) @ cylinder.rotation.T)


def _plane_mesh(plane: Solid, mesh: Solid, margin: Scalar) -> Manifold:
    normal = plane.rotation[:, 2]
    heights = mesh.size @ (normal @ mesh.rotation) + (mesh.position - plane.position) @ normal
    choice, is_used = spread(mesh.size, heights, margin)
    return _on_plane(plane, mesh.position + picked(choice, mesh.size) @ mesh.rotation.T).where(is_used)


def _ball_at(capsule: Solid, along: Scalar) -> Solid:
    return capsule._replace(position=capsule.position + along * capsule.rotation[:, 2])


def _capsule_capsule(first: Solid, second: Solid, margin: Scalar) -> Manifold:
    """The nearest points or, if the two are parallel, both ends of the stretch that they share."""
    axis, nearest = first.rotation[:, 2], separation("capsule", first, "capsule", second)
    middle = (second.position - first.position) @ axis
    low, high = clamp(middle + jnp.array([-0.5, 0.5], axis.dtype) * second.size[1], first.size[1] / 2)
    across = jnp.cross(axis, second.rotation[:, 2])
    # MuJoCo's test for parallel axes is on the squared area of the half lengths.
    is_parallel = (across @ across * (first.size[1] * second.size[1] / 4) ** 2 < 1e-15) & (high > low)
    one, other = (separation("sphere", _ball_at(first, along), "capsule", second) for along in (low, high))
    one = Separation(*(jnp.where(is_parallel, *parts) for parts in zip(one, nearest)))
    return manifold_of(stacked(one, other)).where(jnp.stack([True, is_parallel]))


def within_slabs(start: Array, direction: Array, reach: Array) -> tuple[Scalar, Scalar]:
    """The range of `t` for which `start + t · direction` is within `reach` of zero. If none, it is reversed."""
    is_level = abs(direction) < slack(direction.dtype) ** 1.25
    rate = 1 / jnp.where(is_level, 1, direction)
    half = jnp.where(is_level, jnp.where(abs(start) <= reach, start.dtype.type(UNUSED), -UNUSED), reach * abs(rate))
    middle = jnp.where(is_level, 0, -start * rate)
    return (middle - half).max(), (middle + half).min()


def _capsule_box(capsule: Solid, box: Solid, margin: Scalar) -> Manifold:
    """Both ends of the part of the capsule that is over the nearest face, and the nearest point if that is nearer."""
    nearest, reach = separation("capsule", capsule, "box", box), capsule.size[1] / 2
    is_face = _first_greatest(abs(nearest.normal @ box.rotation))
    centre, axis = (capsule.position - box.position) @ box.rotation, capsule.rotation[:, 2] @ box.rotation
    low, high = within_slabs(centre, axis, jnp.where(is_face, UNUSED, box.size / 2))
    is_over = (low < high) & (low < reach) & (high > -reach)
    ends = [separation("sphere", _ball_at(capsule, clamp(along, reach)), "box", box) for along in (low, high)]
    is_nearer = nearest.distance < jnp.minimum(ends[0].distance, ends[1].distance) - 1e-3 * capsule.size[0]
    return manifold_of(stacked(nearest, *ends)).where(jnp.stack([is_nearer | ~is_over, is_over, is_over]))


def _single(first_kind: str, second_kind: str) -> Callable[[Solid, Solid, Scalar], Manifold]:
    return lambda first, second, margin: manifold_of(stacked(separation(first_kind, first, second_kind, second)))


class Collider(NamedTuple):
    """How two kinds of shape make contact. `manifold` takes the two solids and the margin."""

    points: int
    manifold: Callable[..., Manifold]


COLLIDERS = {
    ("plane", "capsule"): Collider(2, _plane_capsule),
    ("plane", "box"): Collider(4, _plane_box),
    ("plane", "cylinder"): Collider(4, _plane_cylinder),
    ("plane", "mesh"): Collider(4, _plane_mesh),
    ("capsule", "capsule"): Collider(2, _capsule_capsule),
    ("capsule", "box"): Collider(3, _capsule_box),
    **{("plane", kind): Collider(1, _single("plane", kind)) for kind in ("sphere", "ellipsoid")},
    **{("sphere", kind): Collider(1, _single("sphere", kind)) for kind in ("sphere", "capsule", "cylinder", "box")},
}
