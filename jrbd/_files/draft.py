"""What the writers of URDF and MJCF share: a robot as it stands, in the parts that such files have."""

import hashlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from jrbd._building.description import Findings
from jrbd._errors import Error
from jrbd._geometry.primitives import joined
from jrbd._geometry.surfaces import visual_surfaces
from jrbd._model.joints import Ball, Free, Screw, Translation
from jrbd._model.robot import Robot
from jrbd._model.tree import LARGEST, WORLD, Joint, snapped
from jrbd._model.visuals import Visual
from jrbd.spatial._algebra import rotational_inertia
from jrbd.spatial._host import nearest_rotation, pose, unit

_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_NO_LIMIT = 10 * LARGEST
"""Stands for infinity, which neither format has. `load` reads it as no limit."""


class Piece(NamedTuple):
    """A joint, or a part of one that a format lacks."""

    name: str
    kind: str
    """`"revolute"`, `"prismatic"`, `"spherical"`, `"planar"` or `"free"`."""
    axis: np.ndarray
    q: slice
    v: slice
    """Where it stands in the robot's `q` and `v`. For a follower, its leader does."""
    reference: float = 0.0
    leader: str | None = None
    multiplier: float = 1.0
    offset: float = 0.0


class Names:
    """Gives out names that differ from all others."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def new(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


class Draft:
    """A robot with its base and its geometry folded into its placements, and all that writing it adds or loses.

    Attributes:
        placements, axes: Of each joint. A placement is a 4 × 4 pose in the parent's frame, or in the world.
        frame_poses: Of each frame in its body's frame, or in the world.
        meshes: The text of each mesh file that must be written too.
    """

    def __init__(self, robot: Robot, path: Path) -> None:
        self.robot, self.tree, self.findings = robot, robot._tree, Findings()
        self.meshes: dict[Path, str] = {}
        self._mesh_folder = path.absolute().with_name(f"{path.stem}_meshes")
        self.link_names = Names([*robot.frame_names, "world"])
        self.joint_names = Names(self.tree.joint_frames)

        def placed(position: Any, rotation: Any) -> np.ndarray:
            return pose(position, nearest_rotation(np.asarray(rotation, float)))

        geometry, base = robot.geometry, np.eye(4) if robot._base is None else placed(*robot._base)
        self.axes = [unit(axis) for axis in np.asarray(geometry.joint_axes)]
        self.placements = [
            (base if joint.parent == WORLD else np.eye(4)) @ placed(position, rotation)
            for joint, position, rotation in zip(self.tree.joints, geometry.joint_positions, geometry.joint_rotations)
        ]
        self.frame_poses = [
            (base if frame.body == WORLD else np.eye(4)) @ placed(position, rotation)
            for frame, position, rotation in zip(self.tree.frames, geometry.frame_positions, geometry.frame_rotations)
        ]
        if robot.friction.any() and robot.friction_width != 0.01:
            self.findings.add("`friction_width`", f"{robot.friction_width:g}")

    def body_name(self, body: int) -> str:
        """A body's link has the name of its frame, unless `with_geometry` has moved that frame away."""
        name = self.tree.body_names[body]
        is_own = name != "world" and is_identity(self.frame_poses[self.tree.frame_indices[name]])
        return name if is_own else self.link_names.new(f"{name}_body")

    def mass_properties(self, body: int) -> tuple[float, np.ndarray, np.ndarray]:
        """The mass, its centre, and the inertia about that."""
        parameters = np.asarray(self.robot.inertia[body], float)
        mass, moment = parameters[0], parameters[1:4]
        if mass < 0 or (mass == 0 and moment.any()):
            raise Error(f"Body {self.tree.body_names[body]!r} has a mass of {mass:g}, which only .json can hold.")
        com = moment / (mass or 1)
        about_origin = np.asarray(rotational_inertia(self.robot.inertia[body]), float)
        return mass, com, about_origin - mass * (com @ com * np.eye(3) - np.outer(com, com))

    def whole(self, index: int) -> Piece:
        joint = self.tree.joints[index]
        leader = None if joint.leader is None else self.tree.joints[joint.leader].name
        kind = "revolute" if joint.kind in ("continuous", "helical") else joint.kind
        slices = self.tree.slices[leader or joint.name]
        return Piece(
            joint.name, kind, self.axes[index], *slices, joint.reference, leader, joint.multiplier, joint.offset
        )

    def split(self, index: int) -> list[Piece]:
        """A joint as slides, hinges and balls, which have its coordinates in its order."""
        joint, whole = self.tree.joints[index], self.whole(index)
        if joint.kind == "helical":
            return [whole, self._advance(joint, whole)]
        parts: list[tuple[str, str, np.ndarray]] = []
        for type_ in self.tree.types[index]:
            if isinstance(type_, Free | Translation):
                parts += [(suffix, "prismatic", axis) for suffix, axis in zip("xyz", np.eye(3))]
            if isinstance(type_, Free | Ball):
                parts.append(("ball", "spherical", whole.axis))
            elif isinstance(type_, Screw):
                parts.append(("turn", "revolute", whole.axis))
            elif not isinstance(type_, Translation):
                parts.append(("xy"[len(parts)], "prismatic", np.asarray(type_.subspace(whole.axis))[0, :3]))
        pieces = []
        for i, (suffix, kind, axis) in enumerate(parts):
            nq, nv = (4, 3) if kind == "spherical" else (1, 1)
            q, v = whole.q.start + i, whole.v.start + i
            name = self.joint_names.new(f"{joint.name}_{suffix}")
            pieces.append(Piece(name, kind, axis, slice(q, q + nq), slice(v, v + nv)))
        self.findings.add(f"a {joint.kind} joint, written as several joints", joint.name)
        return pieces

    def _advance(self, joint: Joint, turn: Piece) -> Piece:
        """The slide that follows a helical joint's turn."""
        self.findings.add("a helical joint, written as a hinge and a slide that follows it", joint.name)
        scaled = {name: joint.pitch * getattr(turn, name) for name in ("reference", "multiplier", "offset")}
        name = self.joint_names.new(f"{joint.name}_advance")
        return turn._replace(name=name, kind="prismatic", leader=turn.leader or turn.name, **scaled)

    def limits(self, piece: Piece) -> tuple[float, float]:
        """Of a piece with one coordinate. A follower's are as far as its leader can take it."""
        ends = (
            np.append(self.robot.lower[piece.q], self.robot.upper[piece.q]) if piece.multiplier else np.array([-1, 1])
        )
        lower, upper = np.sort((piece.multiplier or 1) * ends + piece.offset)
        if lower == upper:
            self.findings.add("equal position limits, which are read as none", piece.name)
        return (lower, upper) if lower < upper else (-np.inf, np.inf)

    def one_value(self, leaf: str, piece: Piece) -> float:
        """A passive term, of which these formats give a joint only one. A follower's are part of its leader's."""
        values = np.asarray(getattr(self.robot, leaf), float)[piece.v]
        if np.ptp(values):
            self.findings.add(f"{leaf} that differs among a joint's axes, written as its mean", piece.name)
        return 0.0 if piece.leader else float(values.mean() if np.ptp(values) else values[0])

    def as_mesh_file(self, solid: Visual) -> Visual | None:
        """The solid as a new OBJ file, named for its content so that it replaces no other. None if unreadable."""
        (parts,), faults = visual_surfaces([solid])
        if faults:
            self.findings.add("a mesh that is missing or cannot be read, left out", solid.name)
            return None
        vertices, faces, _ = joined(parts)
        lines = [f"v {text(vertex)}" for vertex in vertices] + [f"f {a} {b} {c}" for a, b, c in faces + 1]
        content = "\n".join(lines) + "\n"
        file = self._mesh_folder / f"{hashlib.sha256(content.encode()).hexdigest()[:16]}.obj"
        self.meshes[file] = content
        relative = f"{self._mesh_folder.name}/{file.name}"
        return solid._replace(shape="mesh", size=(1.0, 1.0, 1.0), file=relative, triangles=None, reference=None)

    def note_convention(self, own: str) -> None:
        if self.robot.convention != own:
            joints = [joint.name for joint in self.tree.joints if joint.kind in ("spherical", "free")]
            self.findings.add(
                f'the layout of `q` and `v` (load it with `convention="{self.robot.convention}"`)', *joints
            )


def is_identity(placement: np.ndarray) -> bool:
    return snapped(placement) == snapped(np.eye(4))


def text(values: Any) -> str:
    """Numbers with all their digits."""
    bounded = np.clip(np.asarray(values, float).ravel(), -_NO_LIMIT, _NO_LIMIT) + 0.0
    return " ".join(repr(x).removesuffix(".0") for x in bounded.tolist())


def add(parent: ElementTree.Element, tag: str, /, **attributes: Any) -> ElementTree.Element:
    """A new child, without the attributes that are None."""
    values = {name: x if isinstance(x, str) else text(x) for name, x in attributes.items() if x is not None}
    return ElementTree.SubElement(parent, tag, values)


def document(root: ElementTree.Element) -> str:
    for value in (value for element in root.iter() for value in element.attrib.values()):
        if _NOT_IN_XML.search(value):
            raise Error(f"The name {value!r} has a character that XML cannot hold. Save the robot as .json.")
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"
