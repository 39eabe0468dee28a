"""A robot as a `Builder` collects it: every value checked, but the parts not yet joined."""

import collections
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._errors import ModelError, ModelWarning
from jrbd._model.joints import elementary_joints
from jrbd._model.shapes import Pairing, Shape
from jrbd._model.tree import LARGEST, LoopCut, open_ended
from jrbd._model.visuals import Visual
from jrbd.spatial._conventions import Convention
from jrbd.spatial._host import unit

ROOT_JOINT = "root_joint"
ONE_COORDINATE = ("revolute", "continuous", "prismatic", "helical")
WITH_QUATERNION = ("spherical", "free")
"""The kinds of joint whose last four coordinates are a quaternion."""


class LinkEntry(NamedTuple):
    mass: float
    com: np.ndarray
    inertia: np.ndarray


class JointEntry(NamedTuple):
    """The arguments of `Builder.add_joint`, with one number for each coordinate or degree of freedom."""

    name: str
    kind: str
    parent: str
    child: str
    placement: np.ndarray
    axis: np.ndarray
    anchor: np.ndarray
    reference: float
    pitch: float
    chained: bool
    mimic: str | None
    multiplier: float
    offset: float
    values: dict[str, np.ndarray]
    """Limits, passive terms and `neutral`, by their names in a `Robot`. Quaternions are xyzw."""


class FrameEntry(NamedTuple):
    parent: str
    placement: np.ndarray


class Findings:
    """What is untidy in a description, grouped by cause so that one warning can tell all of it."""

    def __init__(self) -> None:
        self._names: dict[str, dict[str, None]] = {}

    def add(self, cause: str, *names: str) -> None:
        """Records a cause for these elements; nothing if there are none."""
        for name in names:
            self._names.setdefault(cause, {})[name] = None

    def extend(self, other: "Findings") -> None:
        for cause, names in other._names.items():
            self.add(cause, *names)

    def __bool__(self) -> bool:
        return bool(self._names)

    def warn(self, subject: str) -> None:
        """Warns, if there is anything to tell, at the line that called the caller."""
        lines = [f"\n  - {cause}: {', '.join(map(repr, names))}" for cause, names in self._names.items()]
        if lines:
            warnings.warn(f"{subject}:{''.join(lines)}", ModelWarning, stacklevel=3)


@dataclasses.dataclass
class Description:
    name: str
    convention: Convention
    gravity: np.ndarray
    links: dict[str, LinkEntry] = dataclasses.field(default_factory=dict)
    joints: dict[str, JointEntry] = dataclasses.field(default_factory=dict)
    frames: dict[str, FrameEntry] = dataclasses.field(default_factory=dict)
    keyframes: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    visuals: list[Visual] = dataclasses.field(default_factory=list)
    shapes: dict[str, Shape] = dataclasses.field(default_factory=dict)
    pairing: Pairing = dataclasses.field(default_factory=Pairing)
    shape_geoms: list[int] = dataclasses.field(default_factory=list)
    """For an MJCF, each shape's geom in the compiled model."""
    aliases: dict[str, str] = dataclasses.field(default_factory=dict)
    """Further names of frames."""
    loops: list[LoopCut] = dataclasses.field(default_factory=list)
    actuated: list[str] | None = None
    """The joints that are actuated by default, unless locked. None for all but free joints."""
    findings: Findings = dataclasses.field(default_factory=Findings)
    left_to_plant: Findings = dataclasses.field(default_factory=Findings)
    """What a robot leaves out, and a plant models or names itself."""

    def all_findings(self) -> Findings:
        """Those of a robot without its plant."""
        findings = Findings()
        findings.extend(self.findings)
        findings.extend(self.left_to_plant)
        if self.left_to_plant:
            findings.add("for the file's actuators, tendons, equalities and contacts, use", "jrbd.load_plant")
        return findings


def shape_names(shapes: Sequence[tuple[str, str]]) -> list[str]:
    """Unique names for shapes, from the frame of each and its name in a file, which may be empty or taken."""
    reserved = {name for _, name in shapes}
    names: dict[str, None] = {}
    counts: collections.Counter[str] = collections.Counter()
    for frame, name in shapes:
        if not name or name in names:
            name = f"{name or frame}_{counts[frame]}"
            while name in reserved or name in names:
                name += "_"
        names[name] = None
        counts[frame] += 1
    return list(names)


@functools.cache
def sizes(kind: str) -> tuple[int, int]:
    """The number of a joint's coordinates and of its degrees of freedom."""
    types = () if kind == "fixed" else elementary_joints(kind, "pinocchio")
    return sum(t.nq for t in types), sum(t.nv for t in types)


def numbers(what: str, value: Any, *shapes: tuple[int, ...], is_limit: bool = False) -> np.ndarray:
    """`value` as a new float64 array of one of these shapes. Only a limit may be infinite."""
    try:
        array = np.array(value)
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in "fiu":
        raise ModelError(f"{what} is {value!r}, expected concrete real numbers.")
    if array.shape not in shapes:
        raise ModelError(f"{what} has shape {array.shape}, expected {' or '.join(map(str, dict.fromkeys(shapes)))}.")
    array = array.astype(float)
    if not (abs(array) <= (np.inf if is_limit else LARGEST)).all():
        expected = "numbers" if is_limit else f"finite numbers, of magnitude up to {LARGEST}"
        raise ModelError(f"{what} is {array.tolist()}, expected {expected}.")
    return open_ended(array) if is_limit else array


def configuration(what: str, kind: str, value: Any, convention: Convention) -> np.ndarray:
    """One joint's checked coordinates, given in `convention`, with any quaternion made unit and xyzw."""
    nq = sizes(kind)[0]
    q = numbers(what, value, *([(), (1,)] if nq == 1 else [(nq,)])).reshape(nq)
    if kind in WITH_QUATERNION:
        if not q[-4:].any():
            raise ModelError(f"{what} holds a quaternion of length zero.")
        q[-4:] = np.roll(unit(q[-4:]), -(convention == "mujoco"))
    return q


def in_convention(kind: str, q: np.ndarray, convention: Convention) -> np.ndarray:
    """The inverse of `configuration`."""
    return np.r_[q[:-4], np.roll(q[-4:], 1)] if kind in WITH_QUATERNION and convention == "mujoco" else q
