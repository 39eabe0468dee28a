"""The pairs that a robot must test, sorted into groups that each need one function of two shapes."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jrbd._collision.obstacles import AnyObstacles, listed
from jrbd._errors import Error
from jrbd._geometry.pairs import Separation, Solid, is_exact, separation
from jrbd._geometry.surfaces import solid_size
from jrbd._kinematics.frames import frame_poses
from jrbd._kinematics.junctions import Posture
from jrbd._model.robot import Robot
from jrbd._model.shapes import Shape
from jrbd._model.tree import WORLD
from jrbd._model.visuals import SIZES
from jrbd.spatial._rotations import Vector

Index = Int[Array, ""] | int

# Spheres and capsules come first in a pair, since a search bounds several of them by one sphere.
_ORDER = list(dict.fromkeys(("sphere", "capsule", *SIZES)))
_OBSTACLE = "an obstacle"


def row(table: Any, index: Index) -> Array:
    """`table[index]`, for an index that is not negative."""
    return jax.lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


class Solids(NamedTuple):
    """Shapes or obstacles of one kind, in the world's axes."""

    kind: str
    members: np.ndarray
    """The place of each among the robot's shapes, followed by all the obstacles."""
    segments: np.ndarray
    """What carries each."""
    sizes: Any
    positions: Float[Array, "n 3"]
    rotations: Float[Array, "n 3 3"] | None
    """None if they are not turned, or are spheres."""
    origin: Vector | None = None
    """The posture's origin, if the positions are not yet about it. Obstacles thus stay shared by a batch."""

    def at(self, index: Index) -> Solid:
        position = row(self.positions, index)
        rotation = jnp.eye(3, dtype=position.dtype) if self.rotations is None else row(self.rotations, index)
        size = self.sizes[0] if len(self.sizes) == 1 else row(self.sizes, index)
        return Solid(position if self.origin is None else position - self.origin, rotation, size)


class Group(NamedTuple):
    first: Solids
    second: Solids
    pairs: np.ndarray
    """Rows of an index into `first` and one into `second`."""

    def separation(self, i: Index, j: Index) -> Separation:
        return separation(self.first.kind, self.first.at(i), self.second.kind, self.second.at(j))

    def distances(self) -> Float[Array, "pairs"]:
        return jax.lax.map(lambda pair: self.separation(pair[0], pair[1]).distance, jnp.asarray(self.pairs))

    def members(self) -> np.ndarray:
        """The pairs, as places among the robot's shapes and the obstacles."""
        return np.c_[self.first.members[self.pairs[:, 0]], self.second.members[self.pairs[:, 1]]]

    def constant(self) -> "Group":
        """The same, without derivatives."""

        def held(solids: Solids) -> Solids:
            arrays = {field: getattr(solids, field) for field in ("sizes", "positions", "rotations", "origin")}
            return solids._replace(**jax.lax.stop_gradient(arrays))

        return self._replace(first=held(self.first), second=held(self.second))


def _by_kind(robot: Robot, indices: np.ndarray) -> list[np.ndarray]:
    """These shapes, in sets that stack. Each mesh has a number of vertices of its own, and so stands alone."""
    kinds = np.array([robot.shapes[i].shape for i in indices], str)
    sets = [indices[kinds == kind] for kind in _ORDER if kind != "mesh"]
    return [members for members in (*sets, *indices[kinds == "mesh", None]) if len(members)]


def _placed(robot: Robot, posture: Posture, members: np.ndarray) -> Solids:
    shapes, dtype = [robot.shapes[i] for i in members], posture.origin.dtype
    frames = [robot.frame_index(shape.frame) for shape in shapes]
    used, which = np.unique(frames, return_inverse=True)
    poses = frame_poses(robot, posture, used.tolist())
    frame_positions = jnp.stack([pose.position for pose in poses])[which]
    frame_rotations = jnp.stack([pose.rotations[0] for pose in poses])[which]

    offsets = np.array([shape.position for shape in shapes], dtype)
    turns = np.array([shape.rotation for shape in shapes], dtype).reshape(-1, 3, 3)
    positions = frame_positions + (frame_rotations * offsets[:, None]).sum(-1)
    kind = shapes[0].shape
    rotations = None if kind == "sphere" else (frame_rotations[..., None] * turns[:, None]).sum(-2)
    sizes = np.array([solid_size(shape) for shape in shapes], dtype)
    return Solids(kind, members, robot._tree.frame_segments[frames], sizes, positions, rotations)


def _is_tested(shape: Shape, other: str, other_kind: str, lenient: bool) -> bool:
    """A pair without an exact distance is an error. A `lenient` caller skips it instead, and also opens no mesh."""
    if lenient or is_exact(shape.shape, other_kind):
        return is_exact(shape.shape, other_kind) and not (lenient and "mesh" in (shape.shape, other_kind))
    if other == _OBSTACLE and other_kind == "ellipsoid":
        advice = "`with_spheres` cannot mend that: enclose the obstacle in a sphere, a capsule or a box."
    elif other == _OBSTACLE and (shape.shape, other_kind) == ("capsule", "cylinder"):
        advice = "Call `with_spheres(robot, keep=())`, which covers capsules too."
    else:
        advice = "Call `with_spheres(robot)`, and use the robot that it returns."
    raise Error(f"Shape {shape.name!r} ({shape.shape}) and {other} ({other_kind}) have no exact distance. {advice}")


def own_groups(robot: Robot, posture: Posture, *, lenient: bool = False) -> Iterator[Group]:
    """Those of `robot.collision_pairs`."""
    shapes, pairs = robot.shapes, robot.collision_pairs
    sets = _by_kind(robot, np.unique(pairs))
    set_of, place = np.zeros((2, len(shapes)), np.int32)
    for number, members in enumerate(sets):
        set_of[members], place[members] = number, range(len(members))
    pairs = np.where(set_of[pairs[:, :1]] > set_of[pairs[:, 1:]], pairs[:, ::-1], pairs)

    exact = {}
    for numbers in np.unique(set_of[pairs], axis=0).tolist():
        chosen = pairs[(set_of[pairs] == numbers).all(1)]
        first, second = (shapes[i] for i in chosen[0])
        if _is_tested(first, repr(second.name), second.shape, lenient):
            exact[tuple(numbers)] = place[chosen]
    # Only now are meshes read, so that a missing one does not hide that it would be of no use.
    solids = {number: _placed(robot, posture, sets[number]) for number in sorted(set(itertools.chain(*exact)))}
    for (first, second), chosen in exact.items():
        yield Group(solids[first], solids[second], chosen)


def obstacle_groups(
    robot: Robot, posture: Posture, obstacles: AnyObstacles, *, lenient: bool = False
) -> Iterator[Group]:
    """Every shape that moves against every obstacle. A group's pairs are all there can be, row by row."""
    sets = _by_kind(robot, np.flatnonzero(robot._tree.shape_bodies != WORLD))
    start = len(robot.shapes)
    for each in listed(obstacles):
        count = len(each.positions)
        members, start = np.arange(start, start + count), start + count
        rotations = None if each.shape == "sphere" else each.rotations
        second = Solids(
            each.shape, members, np.full(count, WORLD), each.sizes, each.positions, rotations, posture.origin
        )
        for moving in sets:
            if _is_tested(robot.shapes[moving[0]], _OBSTACLE, each.shape, lenient):
                pairs = np.indices((len(moving), count), np.int32).reshape(2, -1).T
                yield Group(_placed(robot, posture, moving), second, pairs)


def all_groups(robot: Robot, posture: Posture, obstacles: AnyObstacles, *, lenient: bool = False) -> list[Group]:
    own = own_groups(robot, posture, lenient=lenient)
    return [*own, *obstacle_groups(robot, posture, obstacles, lenient=lenient)]
