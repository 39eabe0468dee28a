"""Writes a robot's visuals and shapes as MJCF geoms, with the rules that pair them."""

import collections
import itertools
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from jrbd._files.draft import Draft, Names, add
from jrbd._files.mjcf.visuals import SIZE_FACTORS
from jrbd._model.shapes import ListedPair, Shape, as_visual
from jrbd._model.tree import IDENTITY, WORLD, Tree, snapped
from jrbd._model.visuals import Visual
from jrbd.spatial._host import pose, rotation_quaternion

_CONTACT = Shape._fields[Shape._fields.index("friction") : Shape._fields.index("overhang")]
_SHOWN, _HIDDEN = 2, 3
"""Groups of geoms. MuJoCo shows those up to 2."""
_MOST_STL_FACES = 200_000


def placed(placement: np.ndarray) -> dict[str, Any]:
    """The `pos` and `quat` of a 4 × 4 pose, where they are not the defaults."""
    position, rotation = placement[:3, 3], placement[:3, :3]
    options: dict[str, Any] = {"pos": position} if position.any() else {}
    return options | ({} if snapped(rotation) == IDENTITY else {"quat": np.roll(rotation_quaternion(rotation), 1)})


def add_geoms(draft: Draft, root: Element, bodies: dict[str, Element], apart: list[int]) -> None:
    """A shape that is also a visual is one geom.

    Args:
        bodies: The element of each frame that carries something.
        apart: The robot's bodies that MuJoCo does not take for their parent's children.
    """
    geoms, visuals = _Geoms(draft, root, bodies), list(draft.tree.visuals)
    names, written = Names(shape.name for shape in draft.tree.shapes), set()
    for shape in draft.tree.shapes:
        solid = as_visual(shape)
        twin = next((visual for visual in visuals if visual._replace(name=shape.name, color=None) == solid), None)
        if twin:
            visuals.remove(twin)
        contact = {name: x for name in _CONTACT if (x := getattr(shape, name)) != Shape._field_defaults[name]}
        if geoms.add(solid._replace(color=twin and twin.color), group=_SHOWN if twin else _HIDDEN, **contact):
            written.add(shape.name)
    for visual in visuals:
        geoms.add(visual._replace(name=names.new(visual.name)), group=_SHOWN, contype=0, conaffinity=0)
    _add_pairing(draft, root, bodies, written, apart)


class _Geoms:
    def __init__(self, draft: Draft, root: Element, bodies: dict[str, Element]) -> None:
        self._draft, self._root, self._bodies = draft, root, bodies
        self._meshes: dict[tuple[Any, ...], str] = {}
        self._mesh_names = Names(())

    def add(self, solid: Visual, **options: Any) -> bool:
        """Whether MuJoCo can have the solid."""
        draft = self._draft
        moves = draft.tree.frames[draft.tree.frame_indices[solid.frame]].body != WORLD
        if moves if solid.shape == "plane" else not all(solid.size):
            draft.findings.add("a plane that moves, or a solid of no size, left out", solid.name)
            return False
        if solid.shape != "mesh":
            size = np.divide(solid.size, SIZE_FACTORS[solid.shape])
            options["size"] = np.append(size, 1) if solid.shape == "plane" else size
        elif held := solid if _is_readable(solid) else draft.as_mesh_file(solid):
            options["mesh"] = self._mesh(held)
        else:
            return False
        placement = placed(pose(solid.position, np.reshape(solid.rotation, (3, 3))))
        add(
            self._bodies[solid.frame],
            "geom",
            name=solid.name,
            type=solid.shape,
            **placement,
            rgba=solid.color,
            **options,
        )
        return True

    def _mesh(self, solid: Visual) -> str:
        """The name of its asset."""
        key = solid.file, solid.triangles, solid.size, solid.reference
        if key not in self._meshes:
            if not self._meshes:
                self._assets = add(self._root, "asset")
            self._meshes[key] = self._mesh_names.new(Path(solid.file).stem if solid.file else solid.name)
            options: dict[str, Any] = {"file": solid.file, "scale": None if solid.size == (1, 1, 1) else solid.size}
            if solid.triangles:
                faces = solid.triangles.faces
                options |= {"vertex": solid.triangles.vertices, "face": faces if len(faces) else None}
            if solid.reference:
                options |= {"refpos": solid.reference[:3], "refquat": np.roll(solid.reference[3:], 1)}
            # It gives no mass, but MuJoCo would still refuse a mesh that encloses no volume.
            add(self._assets, "mesh", name=self._meshes[key], inertia="shell", **options)
        return self._meshes[key]


def _is_readable(mesh: Visual) -> bool:
    """Whether MuJoCo can read a mesh as it is. Of STL it reads only the binary kind, up to a size."""
    if mesh.file is None:
        return True
    if not os.path.isfile(mesh.file):
        return False
    suffix = Path(mesh.file).suffix.lower()
    if suffix != ".stl":
        return suffix in (".obj", ".msh")
    with open(mesh.file, "rb") as file:
        (faces,) = struct.unpack("<80xI", file.read(84).ljust(84))
    return os.path.getsize(mesh.file) == 84 + 50 * faces and 0 < faces <= _MOST_STL_FACES


def _parents_to_exclude(tree: Tree, apart: list[int]) -> Iterator[tuple[str, str]]:
    """The frames of each parent and child that the robot does not test against each other, and MuJoCo would."""
    frames_on = collections.defaultdict(set)
    for shape, body in zip(tree.shapes, tree.shape_bodies):
        frames_on[body].add(shape.frame)
    skipped = tree.pairing.skipped_parents
    for body in range(len(tree.body_names)):
        parent = tree.body_parents[body]
        if (skipped == "all") if parent == WORLD else (skipped != "none" and body in apart):
            yield from itertools.product(frames_on[parent], frames_on[body])


def _add_pairing(draft: Draft, root: Element, bodies: dict[str, Element], written: set[str], apart: list[int]) -> None:
    tree, pairing, section = draft.tree, draft.tree.pairing, Element("contact")
    if pairing.skipped_parents == "none":
        add(root.findall("option")[0], "flag", filterparent="disable")
    excluded = [*pairing.excluded, *_parents_to_exclude(tree, apart)]
    for pair in sorted({tuple(sorted(pair)) for pair in excluded if set(pair) <= bodies.keys()}):
        first, second = (bodies[frame].get("name", "world") for frame in pair)
        add(section, "exclude", body1=first, body2=second)
    for pair in pairing.listed:
        first, second = tree.shapes[pair.first].name, tree.shapes[pair.second].name
        if {first, second} <= written:
            add(section, "pair", geom1=first, geom2=second, **dict(zip(ListedPair._fields[2:], pair[2:])))
    if len(section):
        root.append(section)
