"""Finds the nearest pair of a group, in a loop that has no derivatives.

Whoever needs them evaluates that one pair again, so a gradient costs little more than the value.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from jrbd._collision.groups import Group, Index, row
from jrbd._geometry.pairs import Solid, separation
from jrbd._model.robot import Robot
from jrbd._model.shapes import Shape
from jrbd.spatial._rotations import Scalar

_BLOCK = 6
"""The most shapes that one sphere bounds."""


class Least(NamedTuple):
    value: Scalar
    place: Int[Array, ""]

    def or_else(self, value: Scalar, place: Index) -> "Least":
        is_less = value < self.value
        return Least(jnp.where(is_less, value, self.value), jnp.where(is_less, place, self.place))


def least(value_of: Callable[[Array], Scalar], table: np.ndarray, ceiling: Scalar) -> Least:
    """The first row of a table whose value is least. If none is below `ceiling`, that and the first row."""

    def step(best: Least, entry: tuple[Array, Array]) -> tuple[Least, None]:
        place, cells = entry
        return best.or_else(value_of(cells), place), None

    entries = jnp.arange(len(table), dtype=np.int32), jnp.asarray(table)
    return jax.lax.scan(step, Least(ceiling, jnp.int32(0)), entries)[0]


class _Block(NamedTuple):
    """A few pairs whose first shapes are on one frame, and whose second is the same."""

    places: Int[Array, "width"]
    """Of the pairs in their group. The last is repeated to fill the block."""
    firsts: Int[Array, "width"]
    second: Int[Array, ""]
    center: Int[Array, ""]
    """The one of `firsts` on which the sphere that bounds them all is centred."""
    radius: Scalar


def _bounding_sphere(shapes: list[Shape]) -> tuple[int, float]:
    """The best of these spheres or capsules on one frame to centre a sphere on that holds them all, and its radius."""
    positions = np.array([shape.position for shape in shapes])
    reaches = np.array([shape.size[0] + sum(shape.size[1:]) / 2 for shape in shapes])
    radii = (np.linalg.norm(positions[:, None] - positions, axis=-1) + reaches).max(1)
    return int(radii.argmin()), radii.min()


def _blocks(robot: Robot, group: Group) -> _Block:
    """All of a group's blocks, stacked."""
    shapes = [robot.shapes[i] for i in group.first.members]
    runs: dict[tuple[int, str], list[int]] = {}
    for place, (i, j) in enumerate(group.pairs.tolist()):
        runs.setdefault((j, shapes[i].frame), []).append(place)
    parts = [part for run in runs.values() for part in np.array_split(run, -(-len(run) // _BLOCK))]
    width = max(map(len, parts))
    places = np.array([part[np.arange(width).clip(max=len(part) - 1)] for part in parts], np.int32)

    firsts, seconds = group.pairs[places, 0], group.pairs[places[:, 0], 1]
    clusters, which = np.unique(firsts, axis=0, return_inverse=True)
    centers, radii = map(np.array, zip(*(_bounding_sphere([shapes[i] for i in cluster]) for cluster in clusters)))
    centers = firsts[np.arange(len(firsts)), centers[which]]
    tables = places, firsts, seconds, centers, radii[which].astype(group.first.positions.dtype)
    return _Block(*map(jnp.asarray, tables))


def nearest_pair(robot: Robot, group: Group, ceiling: Scalar) -> Least:
    """The distance and the place of a group's nearest pair. If none is nearer than `ceiling`, that and the first."""
    group, ceiling = group.constant(), jax.lax.stop_gradient(ceiling)
    first, second = group.first, group.second
    blocks = _blocks(robot, group) if first.kind in ("sphere", "capsule") else None
    if blocks is None or len(group.pairs) < 2 * np.size(blocks.second):
        return least(lambda pair: group.separation(pair[0], pair[1]).distance, group.pairs, ceiling)

    def step(best: Least, block: _Block) -> tuple[Least, None]:
        center, other = first.at(block.center), second.at(block.second)
        bound = Solid(center.position, center.rotation, block.radius[None])

        def look_closely(best: Least) -> Least:
            for place, i in zip(block.places, block.firsts):
                best = best.or_else(separation(first.kind, first.at(i), second.kind, other).distance, place)
            return best

        may_be_nearer = separation("sphere", bound, second.kind, other).distance < best.value
        return jax.lax.cond(may_be_nearer, look_closely, lambda best: best, best), None

    return jax.lax.scan(step, Least(ceiling, jnp.int32(0)), blocks)[0]


def pair_at(group: Group, place: Index) -> tuple[Index, Index]:
    """The indices into `first` and `second` of one of a group's pairs."""
    i, j = row(group.pairs, place)
    return i, j
