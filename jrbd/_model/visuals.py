"""What a robot looks like: shapes and meshes that are fixed to its frames."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import numpy as np

from jrbd._errors import ModelError

Floats = tuple[float, ...]

SIZES = {"box": 3, "sphere": 1, "cylinder": 2, "capsule": 2, "ellipsoid": 3, "plane": 2, "mesh": 3}
"""How many numbers make up the size of each shape."""


@dataclasses.dataclass(frozen=True, repr=False)
class Triangles:
    """A mesh that is in no file. It is held as bytes, so that it is a plain value with a short `repr`."""

    _vertices: bytes
    _faces: bytes

    @property
    def vertices(self) -> np.ndarray:
        return np.frombuffer(self._vertices, np.float64).reshape(-1, 3)

    @property
    def faces(self) -> np.ndarray:
        """Empty if the mesh is the convex hull of its vertices."""
        return np.frombuffer(self._faces, np.int32).reshape(-1, 3)

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self._vertices + self._faces).hexdigest()

    def __repr__(self) -> str:
        return f"Triangles({len(self.vertices)} vertices, {len(self.faces)} faces, {self._digest})"


def checked_color(what: str, value: Any) -> Floats:
    """Red, green, blue and opacity, from three or four numbers."""
    try:
        color = np.asarray(value, float)
    except (TypeError, ValueError):
        color = np.zeros(0)
    if color.shape not in ((3,), (4,)) or not ((color >= 0) & (color <= 1)).all():
        raise ModelError(f"{what} is {value!r}, expected three or four numbers from 0 to 1.")
    return (*color.tolist(), 1.0)[:4]


def checked_triangles(where: str, vertices: Any, faces: Any) -> Triangles:
    vertices = _rows(f"{where} `vertices`", vertices, "fiu", "real numbers")
    faces = _rows(f"{where} `faces`", np.zeros((0, 3), int) if faces is None else faces, "iu", "integers")
    if not len(vertices) or not np.isfinite(vertices).all():
        raise ModelError(f"{where} `vertices` is empty or not finite.")
    if ((faces < 0) | (faces >= len(vertices))).any():
        raise ModelError(f"{where} `faces` holds an index that is not among the {len(vertices)} vertices.")
    return Triangles(vertices.astype(np.float64).tobytes(), faces.astype(np.int32).tobytes())


def _rows(what: str, value: Any, kinds: str, expected: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        array = np.array(None)
    if array.dtype.kind not in kinds or array.shape[1:] != (3,):
        raise ModelError(f"{what} has shape {array.shape} and dtype {array.dtype}, expected (n, 3) {expected}.")
    return array


class Visual(NamedTuple):
    """One shape or mesh of a robot. Shapes are centred on their own origin, with their axis or normal along z.

    Attributes:
        name: The description's, or else the frame's name and a count.
        frame: The frame that it is fixed to.
        shape: `"box"`, `"sphere"`, `"cylinder"`, `"capsule"`, `"ellipsoid"`, `"plane"` or `"mesh"`.
        size: In m: a box's three side lengths; a sphere's radius; the radius and the length of a cylinder, or of a
            capsule without its caps; an ellipsoid's three radii; a plane's two side lengths, zero where it is endless.
            For a mesh, its scale along each axis.
        position, rotation: Its pose in `frame`. The rotation matrix is flat, row by row.
        color: Red, green, blue and opacity, from 0 to 1. None if the description gives none.
        file: The absolute path of a mesh's file, or its `package://` address if that was not found.
        triangles: A mesh that is in no file.
        reference: The position and the xyzw quaternion, in a mesh's own coordinates, of the frame in which it is
            scaled and placed: MJCF's `refpos` and `refquat`. None if that is the mesh's own frame.
    """

    name: str
    frame: str
    shape: str
    size: Floats
    position: Floats
    rotation: Floats
    color: Floats | None = None
    file: str | None = None
    triangles: Triangles | None = None
    reference: Floats | None = None
