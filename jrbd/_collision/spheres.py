"""Replaces a robot's shapes by spheres that cover them."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence

import jax
import numpy as np

from jrbd._building.description import shape_names
from jrbd._collision.distances import exact_pair_distances
from jrbd._errors import Error, ModelWarning, unknown_name
from jrbd._geometry.covering import Spheres, covering_spheres
from jrbd._geometry.primitives import SAG
from jrbd._geometry.surfaces import shape_surface
from jrbd._model.configuration import random_configuration
from jrbd._model.robot import Robot, checked_robot
from jrbd._model.shapes import Shape
from jrbd._model.tree import IDENTITY
from jrbd._model.visuals import SIZES

_SPHERES_FOR_A_SHAPE = 8
_SAMPLES = 256
_NEARLY_ALWAYS = 0.9


def with_spheres(robot: Robot, count: int | None = None, *, keep: Sequence[str] = ("capsule",)) -> Robot:
    """A copy whose shapes are covered by spheres, so that every distance is exact. Host only.

    Every point of a shape's surface is inside one of its spheres, which take its contact parameters and its name with a
    number. Two frames that then touch in nine random configurations out of ten are no longer tested against each other.
    One `ModelWarning` tells which those are, and how far the spheres stick out. Each has that as its `overhang` too.

    Args:
        count: The most spheres to make, for all the shapes together. By default eight times as many as shapes.
        keep: Kinds of shape, or names of shapes, to leave as they are. Spheres and planes always are.

    Raises:
        Error: A mesh is missing or cannot be read.
    """
    covered = _to_cover(checked_robot(robot), keep)
    if count is None:
        count = _SPHERES_FOR_A_SHAPE * len(covered)
    elif not isinstance(count, int | np.integer) or count < len(covered):
        raise Error(f"`count` is {count!r}, expected a whole number: at least one for each of {len(covered)} shapes.")
    if not covered:
        return robot

    covers = covering_spheres([shape_surface(robot.shapes[i]) for i in covered], int(count))
    parts = [[shape] for shape in robot.shapes]
    for i, cover in zip(covered, covers):
        parts[i] = _as_shapes(robot.shapes[i], cover)
    result = _with_parts(robot, parts)
    is_new = np.repeat(np.isin(np.arange(len(parts)), covered), list(map(len, parts)))
    dropped = _always_touching(result, is_new)

    worst = max(itertools.compress(result.shapes, is_new), key=lambda shape: shape.overhang)
    report = (
        f"Robot {robot.name!r}: {is_new.sum()} spheres cover {len(covered)} shapes, "
        f"and stick out by at most {1000 * worst.overhang:.1f} mm ({worst.name!r})."
    )
    if dropped:
        pairs = ", ".join(map(repr, dropped))
        report += f" These frames touch in nearly every configuration, so their pairs are dropped: {pairs}."
    warnings.warn(report, ModelWarning, stacklevel=2)
    return result.without_collisions(dropped)


def _to_cover(robot: Robot, keep: Sequence[str]) -> list[int]:
    keep = (keep,) if isinstance(keep, str) else keep
    if not isinstance(keep, Sequence):
        raise Error(f"`keep` is {keep!r}, expected a list of kinds or names of shapes.")
    known = [*SIZES, *(shape.name for shape in robot.shapes)]
    for word in keep:
        if word not in known:
            raise Error(f"`keep`: {unknown_name('shape', word, known)}")
    kept = {"sphere", "plane", *keep}
    return [i for i, shape in enumerate(robot.shapes) if shape.shape not in kept and shape.name not in keep]


def _as_shapes(shape: Shape, cover: Spheres) -> list[Shape]:
    """The spheres of one shape, without names."""
    # The triangles of a round shape cut inside it. The rest is for rounding, in float32 too.
    radius = {"cylinder": shape.size[0], "capsule": shape.size[0], "ellipsoid": max(shape.size)}.get(shape.shape, 0)
    padding = SAG * radius + 1e-6 * cover.radii.max()
    centers = shape.position + cover.centers @ np.reshape(shape.rotation, (3, 3)).T
    sphere = shape._replace(shape="sphere", rotation=IDENTITY, file=None, triangles=None, reference=None)
    rows = zip(centers.tolist(), (cover.radii + padding).tolist(), (cover.overhangs + padding).tolist())
    return [
        sphere._replace(name=f"{shape.name}_{k}", position=tuple(center), size=(size,), overhang=overhang)
        for k, (center, size, overhang) in enumerate(rows)
    ]


def _with_parts(robot: Robot, parts: list[list[Shape]]) -> Robot:
    """The robot with each shape replaced by its parts. A listed pair stands for all pairs of their parts."""
    shapes = list(itertools.chain(*parts))
    names = shape_names([(shape.frame, shape.name) for shape in shapes])
    places = list(itertools.starmap(range, itertools.pairwise([0, *itertools.accumulate(map(len, parts))])))
    pairing = robot._tree.pairing
    listed = [
        pair._replace(first=first, second=second)
        for pair in pairing.listed
        for first, second in itertools.product(places[pair.first], places[pair.second])
    ]
    tree = dataclasses.replace(
        robot._tree,
        shapes=tuple(shape._replace(name=name) for shape, name in zip(shapes, names)),
        pairing=pairing._replace(listed=tuple(listed)),
    )
    return dataclasses.replace(robot, _tree=tree)


def _always_touching(robot: Robot, is_new: np.ndarray) -> list[tuple[str, str]]:
    """The pairs of frames on which a new sphere touches something in nearly every configuration."""
    if not len(robot.collision_pairs):
        return []
    # The nominal robot decides, whatever its leaves are: they may be batched or traced.
    leaves = {name: np.zeros(shape) for name, shape in robot._core_shapes().items() if not name.startswith("_")}
    nominal = Robot(**leaves, _tree=robot._tree)  # pyright: ignore[reportArgumentType]
    q = random_configuration(nominal, jax.random.split(jax.random.key(0), _SAMPLES))
    touches = np.asarray(exact_pair_distances(nominal, q)) < 0

    by_frames: dict[tuple[str, str], list[int]] = {}
    for place, (i, j) in enumerate(robot.collision_pairs.tolist()):
        if is_new[i] or is_new[j]:
            by_frames.setdefault((robot.shapes[i].frame, robot.shapes[j].frame), []).append(place)
    return [frames for frames, places in by_frames.items() if touches[:, places].any(1).mean() >= _NEARLY_ALWAYS]
