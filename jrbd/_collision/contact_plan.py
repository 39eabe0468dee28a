"""Which shapes of a plant can touch, and how their contacts are laid out in a kernel. All of it is static.

A few pairs with the world are written out. A few dozen more have rows of their own, in loops that skip those that are
apart. The others share a *pool*: at each step, those that touch are given its slots. So a kernel's size does not grow
with the number of pairs, nor a solver's work with those that are apart.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from jrbd._geometry.box_contact import box_box
from jrbd._geometry.manifolds import COLLIDERS, Collider
from jrbd._geometry.terrain_contact import TERRAIN_POINTS
from jrbd._kinematics.motion import Mount
from jrbd._model.tree import WORLD, Floats
from jrbd._model.visuals import Triangles

Whole = TypeVar("Whole")
Real = TypeVar("Real")
Kinds = tuple[str, str]

KINDS = ("plane", "terrain", "sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh")
"""In the order in which a pair lists its two."""
SOLID_COLLIDERS = COLLIDERS | {("box", "box"): Collider(4, box_box)}
POINTS = {kinds: collider.points for kinds, collider in SOLID_COLLIDERS.items()}
POINTS |= {("terrain", kind): count for kind, count in TERRAIN_POINTS.items()}
"""The pairs of kinds that make contact, and at how many points."""

# Each layout is quicker than the next while its pairs touch, but slower while they do not, and takes more code.
_WRITTEN_POINTS = 16
_LOOPED_PAIRS = 32

_LEAST_SLOTS = 16
_CROWDS = 4
"""For how many pairs of bodies a pool has room, if all their shapes touch."""
_MOST_CROWDED_SLOTS = 64


class Part(NamedTuple):
    """A shape of the robot or of the scene."""

    name: str
    kind: str
    segment: int = WORLD
    mount: Mount | None = None
    """None for the ground and for obstacles, whose poses are leaves."""
    size: Floats = (0.0, 0.0, 0.0)
    """As a `Visual`'s, padded with zeros."""
    hull: Triangles | None = None
    """A mesh's vertices."""


class Pair(NamedTuple, Generic[Whole, Real]):
    """Two parts that can touch. Each field is one number, so that pairs make a table; in a kernel, an array."""

    first: Whole
    second: Whole
    first_source: Whole
    second_source: Whole
    """The two rows of friction and softness that are mixed: those of parts, or after them those of listed pairs."""
    condim: Whole
    margin: Real
    power: Real
    friction_time: Real
    friction_ratio: Real
    """MJCF's `solreffriction`; zeros if friction responds as the normal does."""


@dataclasses.dataclass(frozen=True)
class ContactGroup:
    """Pairs whose contacts are computed by one piece of code, sorted by kind."""

    pairs: tuple[Pair, ...]
    kinds: tuple[Kinds, ...]
    """Of each pair."""
    segments: tuple[tuple[int, int], ...]
    """Of each pair."""
    slots: int | None
    """None if each pair has rows of its own."""
    is_written_out: bool = False

    @functools.cached_property
    def distinct_kinds(self) -> tuple[Kinds, ...]:
        return tuple(dict.fromkeys(self.kinds))

    @functools.cached_property
    def points(self) -> int:
        return max(POINTS[kinds] for kinds in self.distinct_kinds)

    @functools.cached_property
    def condim(self) -> int:
        return max(pair.condim for pair in self.pairs)

    @functools.cached_property
    def moving_segments(self) -> np.ndarray:
        return np.array(sorted(set(itertools.chain(*self.segments)) - {WORLD}), np.int32)

    @property
    def is_with_world(self) -> bool:
        return WORLD in self.segments[0]


class ContactPlan(NamedTuple):
    parts: tuple[Part, ...] = ()
    """The robot's shapes, then the ground, then the obstacles."""
    groups: tuple[ContactGroup, ...] = ()
    windows: tuple[tuple[str, int], ...] = ()
    """For each kind of shape, how many cells a side of the terrain are looked at."""
    is_endless: bool = True
    """Whether the terrain goes on beyond its grid."""


def grouped(parts: Sequence[Part], pairs: Sequence[Pair], slots: int | None, dofs: int) -> tuple[ContactGroup, ...]:
    """The groups of these pairs. A pool has at most `slots`, by default enough for a robot with so many dofs."""

    def kinds(pair: Pair) -> Kinds:
        return parts[pair.first].kind, parts[pair.second].kind

    def segments(pair: Pair) -> tuple[int, int]:
        return parts[pair.first].segment, parts[pair.second].segment

    def layout(pair: Pair) -> tuple[int, Kinds, int]:
        return POINTS[kinds(pair)], kinds(pair), -pair.condim

    def group(members: list[Pair], slots: int | None = None, is_written_out: bool = False) -> ContactGroup:
        return ContactGroup(
            tuple(members), tuple(map(kinds, members)), tuple(map(segments, members)), slots, is_written_out
        )

    def pool(members: list[Pair]) -> ContactGroup:
        # A gripper's fingers are often dozens of small shapes, which all touch when it closes.
        crowd = max(collections.Counter(map(segments, members)).values())
        enough = max(_LEAST_SLOTS, dofs, min(_CROWDS * crowd, _MOST_CROWDED_SLOTS))
        return group(members, min(slots or enough, len(members)))

    pairs = sorted(pairs, key=layout)
    written, looped, with_world = [], [], []
    for (points, pair_kinds, _), alike in itertools.groupby((p for p in pairs if WORLD in segments(p)), layout):
        members = list(alike)
        is_short = points == 1 or (pair_kinds[0] == "plane" and pair_kinds[1] != "mesh")
        if is_short and points * len(members) + sum(g.points * len(g.pairs) for g in written) <= _WRITTEN_POINTS:
            written.append(group(members, is_written_out=True))
        elif len(looped) + len(members) <= _LOOPED_PAIRS:
            looped += members
        else:
            with_world += members
    # The solver's code depends only on the number of a pair's points, so a loop serves all kinds with that many.
    loops = [group(list(members)) for _, members in itertools.groupby(looped, lambda pair: POINTS[kinds(pair)])]
    pools = with_world, [pair for pair in pairs if WORLD not in segments(pair)]
    return (*written, *loops, *(pool(members) for members in pools if members))
