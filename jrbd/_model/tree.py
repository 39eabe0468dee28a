"""Everything about a robot that is fixed when a function is compiled."""

import dataclasses
import functools
import hashlib
import itertools
from typing import NamedTuple

import numpy as np

from jrbd._errors import Error, unknown_name
from jrbd._model.joints import JointType, elementary_joints
from jrbd._model.shapes import Pairing, Shape, paired
from jrbd._model.visuals import Visual
from jrbd.spatial._conventions import Convention

Floats = tuple[float, ...]
ORIGIN: Floats = (0.0, 0.0, 0.0)
IDENTITY: Floats = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 0.0, 1.0)
WORLD = -1
LARGEST = 1e30  # Far beyond any robot, and small enough that products of a few such numbers stay finite.


def open_ended(limits: np.ndarray) -> np.ndarray:
    """Infinity for limits that stand for none, such as the largest float, whose range would overflow."""
    return np.where(abs(limits) > LARGEST, np.copysign(np.inf, limits), limits)


def snapped(values: np.ndarray) -> Floats:
    """Flat Python floats, with those within rounding error of 0 or ±1 made exact so that kernels fold them away."""
    values = np.asarray(values, float).ravel()
    nearest = np.clip(np.round(values), -1, 1)
    return tuple((np.where(abs(values - nearest) < 4e-15, nearest, values) + 0.0).tolist())


class Joint(NamedTuple):
    """A moving joint. Its child's frame, in its parent's, is

        placement · translate(anchor) · motion(coordinate - reference) · translate(-anchor)

    where a follower's coordinate is `multiplier · leader's coordinate + offset`. Rotations are flat, row by row.
    """

    name: str
    kind: str
    parent: int
    """An earlier joint, or `WORLD`."""
    body: int | None
    """The body that the joint carries; None where a further joint comes before that body."""
    position: Floats = ORIGIN
    rotation: Floats = IDENTITY
    axis: Floats = (0.0, 0.0, 1.0)
    anchor: Floats = ORIGIN
    reference: float = 0.0
    pitch: float = 0.0
    leader: int | None = None
    """The joint, itself no follower, that this one mimics. Both have one coordinate."""
    multiplier: float = 1.0
    offset: float = 0.0


class Frame(NamedTuple):
    """A named frame, placed in the frame of a body or of `WORLD`."""

    name: str
    body: int
    position: Floats = ORIGIN
    rotation: Floats = IDENTITY


class LoopCut(NamedTuple):
    """A `Constraint` that a description gives, in plain values. It is a weld if it has a rotation."""

    frame: str
    to: str
    point: Floats
    position: Floats
    rotation: Floats | None
    active: bool
    stiffness: float
    damping: float


class Segment(NamedTuple):
    """One elementary joint and what it carries: the unit that the recursions walk over."""

    type: JointType
    parent: int
    joint: int
    is_first: bool
    """Whether this is the first of its joint's segments, which takes the joint's placement."""
    body: int | None
    dofs: range
    """Its place in the velocity of the tree in which followers have coordinates of their own."""


def _slices(sizes: list[int]) -> list[slice]:
    return list(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(sizes)])))


@dataclasses.dataclass(frozen=True, eq=False)
class Tree:
    """Topology, nominal geometry, names and limits. Joints are in depth-first order, and bodies in theirs.

    Every field holds plain Python values, so that two equal trees have one digest and share compiled code.
    """

    name: str
    convention: Convention
    joints: tuple[Joint, ...]
    body_names: tuple[str, ...]
    frames: tuple[Frame, ...]
    neutral: Floats
    lower: Floats
    upper: Floats
    velocity_limit: Floats
    effort_limit: Floats
    actuated_indices: tuple[int, ...]
    input_limit: Floats
    keyframes: tuple[tuple[str, Floats], ...] = ()
    aliases: tuple[tuple[str, int], ...] = ()
    """Further names of frames, with the index of each."""
    visuals: tuple[Visual, ...] = ()
    shapes: tuple[Shape, ...] = ()
    pairing: Pairing = Pairing()  # noqa: RUF009 (a named tuple is immutable)
    welds: tuple[tuple[str, int], ...] = ()
    """The joints that are fixed or locked, with the frame of each one's child link."""
    loops: tuple[LoopCut, ...] = ()

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr([getattr(self, f.name) for f in dataclasses.fields(self)]).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tree) and self.digest == other.digest

    def __getstate__(self) -> dict[str, object]:
        """Pickles hold the fields alone. What is cached follows from them, and may differ in another release."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def __repr__(self) -> str:
        return f"Tree({self.name!r}, {self.digest[:8]})"

    @functools.cached_property
    def types(self) -> tuple[tuple[JointType, ...], ...]:
        """The elementary joints of each joint."""
        return tuple(elementary_joints(j.kind, self.convention, j.axis, j.pitch) for j in self.joints)

    @functools.cached_property
    def segments(self) -> tuple[Segment, ...]:
        segments: list[Segment] = []
        last, dof = {WORLD: WORLD}, 0
        for index, (joint, types) in enumerate(zip(self.joints, self.types)):
            for k, type_ in enumerate(types):
                parent = len(segments) - 1 if k else last[joint.parent]
                body = joint.body if k == len(types) - 1 else None
                segments.append(Segment(type_, parent, index, k == 0, body, range(dof, dof + type_.nv)))
                dof += type_.nv
            last[index] = len(segments) - 1
        return tuple(segments)

    @functools.cached_property
    def body_segments(self) -> dict[int, int]:
        """The segment that carries each body, in order, and `WORLD` for `WORLD`."""
        return {s.body: i for i, s in enumerate(self.segments) if s.body is not None} | {WORLD: WORLD}

    @functools.cached_property
    def coordinate_types(self) -> tuple[JointType, ...]:
        """The elementary joints that make up `q`, in order."""
        return tuple(s.type for s in self.segments if self.joints[s.joint].leader is None)

    @functools.cached_property
    def is_angle(self) -> np.ndarray:
        """For each entry of `q`, whether it is the angle of a turn about one axis."""
        return np.array([measure == "angle" for t in self.coordinate_types for measure in t.measures], bool)

    @functools.cached_property
    def is_quaternion(self) -> np.ndarray:
        """For each entry of `q`, whether it is part of a quaternion."""
        return np.array([measure == "quaternion" for t in self.coordinate_types for measure in t.measures], bool)

    @functools.cached_property
    def slices(self) -> dict[str, tuple[slice, slice]]:
        """Where each joint that has coordinates stands in `q` and in `v`."""
        own = {j.name: types for j, types in zip(self.joints, self.types) if j.leader is None}
        in_q = _slices([sum(t.nq for t in types) for types in own.values()])
        in_v = _slices([sum(t.nv for t in types) for types in own.values()])
        return dict(zip(own, zip(in_q, in_v)))

    @functools.cached_property
    def frame_indices(self) -> dict[str, int]:
        return dict(self.aliases) | {frame.name: i for i, frame in enumerate(self.frames)}

    @functools.cached_property
    def joint_frames(self) -> dict[str, int]:
        """The frame of each joint's child link."""
        frames, child = dict(self.welds), WORLD
        # Backwards, since of several joints between two links only the last carries the body.
        for joint in reversed(self.joints):
            if joint.body is not None:
                child = self.frame_indices[self.body_names[joint.body]]
            frames[joint.name] = child
        return frames

    def frame_index(self, name: str) -> int:
        """A joint's name means its child link, unless a frame has that name too."""
        if isinstance(name, str) and name in self.frame_indices:
            return self.frame_indices[name]
        if isinstance(name, str) and name in self.joint_frames:
            return self.joint_frames[name]
        raise Error(unknown_name("frame", name, (frame.name for frame in self.frames)))

    @functools.cached_property
    def has_followers(self) -> bool:
        return any(joint.leader is not None for joint in self.joints)

    @functools.cached_property
    def dof_segments(self) -> np.ndarray:
        """The segment of each dof, followers included."""
        return np.array([i for i, segment in enumerate(self.segments) for _ in segment.dofs], np.int32)

    @functools.cached_property
    def moved_by(self) -> np.ndarray:
        """For each segment, and last for `WORLD`, the dofs that move it, followers included."""
        mask = np.zeros((len(self.segments) + 1, len(self.dof_segments)), bool)
        for i, segment in enumerate(self.segments):
            mask[i] = mask[segment.parent] | (self.dof_segments == i)
        return mask

    @functools.cached_property
    def follows(self) -> np.ndarray:
        """Entry `[i, j]` is whether dof `j` belongs to the segment of dof `i` or to one of its ancestors."""
        return self.moved_by[self.dof_segments]

    @functools.cached_property
    def frame_segments(self) -> np.ndarray:
        """The segment that carries each frame."""
        return np.array([self.body_segments[frame.body] for frame in self.frames], np.int32)

    @functools.cached_property
    def shape_bodies(self) -> np.ndarray:
        """The body that carries each shape, or `WORLD`."""
        return np.array([self.frames[self.frame_indices[shape.frame]].body for shape in self.shapes], np.int32)

    @functools.cached_property
    def body_parents(self) -> np.ndarray:
        """The body that each body hangs from, and last `WORLD` for `WORLD`."""
        parents = np.full(len(self.body_names) + 1, WORLD, np.int32)
        nearest_body = {WORLD: WORLD}
        for index, joint in enumerate(self.joints):
            nearest_body[index] = nearest_body[joint.parent] if joint.body is None else joint.body
            if joint.body is not None:
                parents[joint.body] = nearest_body[joint.parent]
        return parents

    @functools.cached_property
    def collision_pairs(self) -> np.ndarray:
        pairs = paired(self.shapes, self.pairing, self.shape_bodies, self.body_parents[self.shape_bodies])
        pairs.flags.writeable = False
        return pairs

    def _expansion(self, part: int) -> "Expansion":
        rows = []
        for joint in self.joints:
            own = self.slices[joint.name if joint.leader is None else self.joints[joint.leader].name][part]
            rows += [(i, joint.multiplier, joint.offset, joint.leader is None) for i in range(own.start, own.stop)]
        source, multiplier, offset, is_own = np.reshape(rows, (-1, 4)).T
        return Expansion(source.astype(np.int32), multiplier, offset, np.flatnonzero(is_own).astype(np.int32))

    @functools.cached_property
    def q_expansion(self) -> "Expansion":
        return self._expansion(0)

    @functools.cached_property
    def v_expansion(self) -> "Expansion":
        return self._expansion(1)

    @functools.cached_property
    def coupling(self) -> np.ndarray:
        """The constant matrix that takes `v` to the velocities of all joints, followers included."""
        return self.v_expansion.multiplier[:, None] * np.eye(len(self.velocity_limit))[self.v_expansion.source]


class Expansion(NamedTuple):
    """Coordinates with followers are `multiplier * x[source] + offset`; their entries `own` are `x` again."""

    source: np.ndarray
    multiplier: np.ndarray
    offset: np.ndarray
    own: np.ndarray
