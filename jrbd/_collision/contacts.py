"""Finds the pairs of a plant's shapes that touch, and their points of contact."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jrbd._collision.contact_plan import SOLID_COLLIDERS, ContactGroup, ContactPlan, Kinds, Pair, Part
from jrbd._geometry.box_contact import box_gap
from jrbd._geometry.manifolds import Manifold
from jrbd._geometry.pairs import Solid, separation
from jrbd._geometry.terrain import Terrain
from jrbd._geometry.terrain_contact import Ground, terrain_manifold
from jrbd._kinematics.motion import Moving
from jrbd._model.configuration import Scalar

Index = Int[Array, ""]
Tally = Int[Array, " pairs"]
"""For each pair of a pool, how many touch of it and those before it."""

_UNROLLED_PAIRS = 32
"""Up to this many cheap tests are written out, which spares them their look-ups."""


def bounding_radius(kind: str, size: Any) -> Scalar:
    """Of a ball around a shape's origin that holds it. Zero for a plane."""
    if kind == "mesh":
        return (size * size).sum(-1).max() ** 0.5
    if kind == "box":
        return (size @ size) ** 0.5 / 2
    if kind in ("capsule", "cylinder"):
        return size[0] + size[1] / 2
    return size.max() * (kind in ("sphere", "ellipsoid"))


def pair_at(group: ContactGroup, index: Index, dtype: np.dtype) -> Pair:
    """One of a group's pairs, with an array in each field."""
    return Pair(*(looked_up(column, index, dtype) for column in zip(*group.pairs)))


def looked_up(column: Sequence[float], index: Index, dtype: np.dtype) -> Array:
    """An entry of a static column. If all are equal it is a constant, which a kernel can fold."""
    values = np.array(column, np.int32 if isinstance(column[0], int) else dtype)
    return jnp.asarray(values[0]) if (values == values[0]).all() else jnp.asarray(values)[index]


class Encounter(NamedTuple):
    """Two parts, looked up: all that their points of contact depend on."""

    kind: Index
    """Among the distinct kinds of their group."""
    first: Solid
    second: Solid
    hull: Float[Array, "vertices 3"] | None
    radius: Scalar
    """These two are the second's."""
    margin: Scalar

    def solids(self, kinds: Kinds) -> tuple[Solid, Solid]:
        return self.first, self.second._replace(size=self.hull) if kinds[1] == "mesh" else self.second


class Scenery(NamedTuple):
    """Every part of a plan, in the world's axes and about the posture's origin."""

    plan: ContactPlan
    solids: Solid
    """Stacked, with sizes padded to three numbers."""
    radii: Float[Array, "parts"]
    ground: Ground | None

    def encounter(self, kinds: Sequence[Kinds], kind: Index, pair: Pair) -> Encounter:
        """Of a pair that is of the `kind`-th of these kinds."""
        first, second = (Solid(*(x[index] for x in self.solids)) for index in (pair.first, pair.second))
        hull = None
        if any(second_kind == "mesh" for _, second_kind in kinds):
            rows, hulls = _hull_table(self.plan.parts)
            hull = jnp.asarray(hulls.astype(self.radii.dtype))[jnp.asarray(rows)[pair.second]]
        return Encounter(kind, first, second, hull, self.radii[pair.second], pair.margin)

    def _manifold(self, kinds: Kinds, met: Encounter) -> Manifold:
        if kinds[0] != "terrain":
            return SOLID_COLLIDERS[kinds].manifold(*met.solids(kinds), met.margin)
        assert self.ground is not None
        window = dict(self.plan.windows)[kinds[1]]
        return terrain_manifold(self.ground, window, kinds[1], met.second, met.radius, met.margin)

    def manifold(self, group: ContactGroup, met: Encounter) -> Manifold:
        """The points of one of a group's pairs."""
        cases = [lambda kinds=kinds: self._manifold(kinds, met).padded(group.points) for kinds in group.distinct_kinds]
        return jax.lax.switch(met.kind, cases)

    def _distance(self, kinds: Kinds, pair: Pair) -> Scalar:
        met = self.encounter([kinds], jnp.int32(0), pair)
        if kinds[0] == "terrain":
            return self._manifold(kinds, met).distances[0]
        first, second = met.solids(kinds)
        if kinds == ("box", "box"):
            return box_gap(first, second)
        return separation(kinds[0], first, kinds[1], second).distance

    def _may_touch(self, kinds: Kinds, pair: Pair) -> Bool[Array, ""]:
        """A quick test, which is exact for cheap kinds. For the others, whether the balls around the two touch."""
        if kinds[0] == "terrain":
            return jnp.array(True)
        if _is_cheap(kinds):
            return self._distance(kinds, pair) < pair.margin
        offset = self.solids.position[pair.second] - self.solids.position[pair.first]
        reach = self.radii[pair.first] + self.radii[pair.second] + pair.margin
        if kinds[0] == "plane":
            return offset @ self.solids.rotation[pair.first][:, 2] < reach
        return offset @ offset < reach * reach

    def near_pairs(self, group: ContactGroup) -> Bool[Array, " pairs"]:
        """Whether each of a group's pairs may touch."""
        tests = [jax.vmap(functools.partial(self._may_touch, kinds))(pairs) for kinds, pairs in self._by_kinds(group)]
        return jnp.concatenate(tests)

    def _by_kinds(self, group: ContactGroup) -> Iterator[tuple[Kinds, Pair]]:
        """Each two kinds of a group and their pairs, which keeps the group's order."""
        for kinds in group.distinct_kinds:
            indices = np.flatnonzero([each == kinds for each in group.kinds]).astype(np.int32)
            yield kinds, jax.vmap(lambda index: pair_at(group, index, self.radii.dtype))(indices)

    def _touches(self, kinds: Kinds, pair: Pair) -> Bool[Array, ""]:
        may = self._may_touch(kinds, pair)
        if _is_cheap(kinds):
            return may
        return jax.lax.cond(may, lambda: self._distance(kinds, pair) < pair.margin, lambda: jnp.array(False))

    def tally(self, group: ContactGroup) -> Tally:
        still = self._replace(solids=jax.lax.stop_gradient(self.solids), radii=jax.lax.stop_gradient(self.radii))
        if self.ground is not None:
            terrain, corner = jax.lax.stop_gradient(self.ground[:2])
            still = still._replace(ground=self.ground._replace(terrain=terrain, corner=corner))

        def visit(kinds: Kinds, count: Index, pair: Pair) -> tuple[Index, Index]:
            count += still._touches(kinds, pair).astype(np.int32)
            return count, count

        count, tallies = jnp.zeros((), np.int32), []
        for kinds, pairs in self._by_kinds(group):
            unroll = _is_cheap(kinds) and group.kinds.count(kinds) <= _UNROLLED_PAIRS
            count, tally = jax.lax.scan(functools.partial(visit, kinds), count, pairs, unroll=unroll)
            tallies.append(tally)
        return jnp.concatenate(tallies)


def pair_in_slot(tally: Tally, slot: Index) -> Index:
    """The first pair at which the tally exceeds `slot`, by bisection."""
    index, last = jnp.zeros((), np.int32), len(tally) - 1
    for bit in reversed(range(last.bit_length())):
        further = jnp.minimum(index + 2**bit, last)
        index = jnp.where(tally[further - 1] <= slot, further, index)
    return index


def _is_cheap(kinds: Kinds) -> bool:
    """Whether their distance costs little more than a test of the balls around them."""
    return kinds == ("sphere", "sphere") or (kinds[0] == "plane" and kinds[1] != "mesh")


def _hull_table(parts: Sequence[Part]) -> tuple[np.ndarray, np.ndarray]:
    """Each part's row in a table of the hulls' vertices, and that table. Short hulls repeat their vertices."""
    hulls = {hull: row for row, hull in enumerate(dict.fromkeys(part.hull for part in parts if part.hull))}
    width = max(len(hull.vertices) for hull in hulls)
    rows = np.array([hulls[part.hull] if part.hull else 0 for part in parts], np.int32)
    return rows, np.stack([np.resize(hull.vertices, (width, 3)) for hull in hulls])


def scenery_at(plan: ContactPlan, moving: Moving, scene: Sequence[Solid], terrain: Terrain | None) -> Scenery:
    """`scene` holds the parts that are not the robot's, in the world."""
    origin, solids = moving.posture.origin, []
    for part in plan.parts:
        if part.mount is not None:
            pose = moving.pose(part.mount)
            solids.append(Solid(pose.position, pose.rotation, jnp.array(part.size, origin.dtype)))
    solids += [
        Solid(position - origin, rotation, jnp.pad(size, (0, 3 - len(size)))) for position, rotation, size in scene
    ]

    def radius(part: Part, solid: Solid) -> Array:
        if part.mount is None:
            return bounding_radius(part.kind, solid.size)
        return origin.dtype.type(bounding_radius(part.kind, part.hull.vertices if part.hull else np.array(part.size)))

    radii = jnp.stack(list(map(radius, plan.parts, solids)))
    ground = None if terrain is None else Ground(terrain, terrain.origin - origin, plan.is_endless)
    return Scenery(plan, Solid(*map(jnp.stack, zip(*solids))), radii, ground)
