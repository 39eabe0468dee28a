"""What a robot collides with: shapes that are fixed to its frames, and the rules that pair them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from jrbd._model.visuals import Floats, Triangles, Visual


class Shape(NamedTuple):
    """One collision shape of a robot. Up to `reference`, its attributes are those of a `Visual`.

    Those up to `conaffinity` say how it makes contact, with their meanings and defaults in MJCF.

    Attributes:
        name: Unique among the robot's shapes: the description's, or else the frame's name and a count.
        friction: Sliding, torsional and rolling.
        condim: The number of directions in which a contact exerts force: 1, 3, 4 or 6.
        margin, gap: In m. They bear on contacts, and not on distances.
        solref, solimp: How soft a contact is.
        adhesion, surfacevel: How a contact sticks, and how the surface moves, as a conveyor belt does.
        priority: Which of two shapes decides a contact's parameters.
        contype, conaffinity: Bit masks. Two shapes are paired only if one's `contype` meets the other's `conaffinity`.
        overhang: For a sphere from `with_spheres`, the most that it sticks out of the shape that it covers, in m.
    """

    name: str
    frame: str
    shape: str
    size: Floats
    position: Floats
    rotation: Floats
    file: str | None = None
    triangles: Triangles | None = None
    reference: Floats | None = None
    friction: Floats = (1.0, 0.005, 0.0001)
    condim: int = 3
    margin: float = 0.0
    gap: float = 0.0
    solref: Floats = (0.02, 1.0)
    solimp: Floats = (0.9, 0.95, 0.001, 0.5, 2.0)
    adhesion: float = 0.0
    surfacevel: Floats = (0.0,) * 6
    priority: int = 0
    contype: int = 1
    conaffinity: int = 1
    overhang: float = 0.0


_SHARED_FIELDS = tuple(field for field in Visual._fields if field in Shape._fields)


def as_visual(shape: Shape) -> Visual:
    return Visual(**{field: getattr(shape, field) for field in _SHARED_FIELDS})


def as_shape(visual: Visual) -> Shape:
    return Shape(**{field: getattr(visual, field) for field in _SHARED_FIELDS})


class ListedPair(NamedTuple):
    """An MJCF's `<pair>`: two shapes that are tested whatever the other rules say, with their own parameters."""

    first: int
    second: int
    condim: int
    friction: Floats
    """Two sliding, one torsional and two rolling."""
    margin: float
    gap: float
    solref: Floats
    solreffriction: Floats
    solimp: Floats
    adhesion: float


class Pairing(NamedTuple):
    """The rules that choose the pairs of shapes. The pairs themselves are not stored, since they may be millions."""

    skipped_parents: Literal["all", "moving", "none"] = "all"
    """The parents that are not tested against their children. MuJoCo does test those that are fixed to the world."""
    excluded: tuple[tuple[str, str], ...] = ()
    """Pairs of frames whose shapes are not tested against each other."""
    listed: tuple[ListedPair, ...] = ()


def paired(shapes: Sequence[Shape], pairing: Pairing, bodies: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """The sorted pairs of indices into `shapes`, each with the lower index first.

    Args:
        bodies: The body of each shape, negative for the world.
        parents: The parent of that body. The world is its own parent.
    """
    contype = np.array([shape.contype for shape in shapes], np.int32)
    conaffinity = np.array([shape.conaffinity for shape in shapes], np.int32)
    is_tested = (contype[:, None] & conaffinity) != 0
    is_tested |= is_tested.T
    is_tested &= bodies[:, None] != bodies

    if pairing.skipped_parents != "none":
        is_parent = bodies[:, None] == parents
        if pairing.skipped_parents == "moving":
            is_parent[bodies < 0] = False
        is_tested &= ~(is_parent | is_parent.T)

    on_frame: dict[str, list[int]] = {}
    for index, shape in enumerate(shapes):
        on_frame.setdefault(shape.frame, []).append(index)
    for frames in pairing.excluded:
        first, second = (on_frame.get(frame, []) for frame in frames)
        is_tested[np.ix_(first, second)] = is_tested[np.ix_(second, first)] = False
    for pair in pairing.listed:
        is_tested[pair.first, pair.second] = is_tested[pair.second, pair.first] = True

    # Two half-spaces nearly always overlap without end, so they have no distance.
    is_plane = np.array([shape.shape == "plane" for shape in shapes], bool)
    is_tested &= ~(is_plane[:, None] & is_plane)
    return np.argwhere(np.triu(is_tested, 1)).astype(np.int32)


def without(shapes: Sequence[Shape], pairing: Pairing, frames: Sequence[tuple[str, str]]) -> Pairing:
    """The rules, with these pairs of frames never tested, even where their shapes are listed."""
    dropped = {(min(pair), max(pair)) for pair in frames}
    listed = [
        p for p in pairing.listed if tuple(sorted((shapes[p.first].frame, shapes[p.second].frame))) not in dropped
    ]
    return pairing._replace(excluded=tuple(sorted(dropped.union(pairing.excluded))), listed=tuple(listed))
