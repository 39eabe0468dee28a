"""The triangles of a robot's visuals and shapes, on the host."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from jrbd._errors import Error
from jrbd._geometry.mesh_files import NO_FILE, read_mesh
from jrbd._geometry.primitives import Surface, joined, primitive
from jrbd._model.shapes import Shape, as_visual
from jrbd._model.visuals import Triangles, Visual
from jrbd.spatial._host import quaternion_rotation

GREY = (0.75, 0.76, 0.78, 1.0)
_WITH_MATERIALS = (".dae", ".glb", ".gltf")


def visual_surfaces(visuals: Sequence[Visual]) -> tuple[list[list[Surface]], list[str]]:
    """The coloured parts of each visual in its own frame, and why those that have none could not be read."""
    read, surfaces, faults = functools.cache(read_mesh), [], {}
    for visual in visuals:
        try:
            surfaces.append(_parts(visual, read))
        except Error as error:
            surfaces.append([])
            faults.setdefault(str(error), f"{visual.name!r}: {error}")
    return surfaces, list(faults.values())


def _parts(visual: Visual, read: Callable[[str], list[Surface]]) -> list[Surface]:
    if visual.shape != "mesh":
        return [primitive(visual.shape, visual.size)._replace(color=visual.color or GREY)]
    parts = [_surface(visual.triangles)] if visual.triangles else read(str(visual.file))
    # As in ROS, the description's colour gives way to materials that are part of the mesh's file.
    has_materials = str(visual.file).lower().endswith(_WITH_MATERIALS)
    placed = []
    for vertices, faces, own in parts:
        if visual.reference:
            vertices = (vertices - visual.reference[:3]) @ quaternion_rotation(visual.reference[3:])
        color = (own if has_materials else None) or visual.color or own or GREY
        # A mirror image would be inside out.
        placed.append(Surface(vertices * visual.size, faces[:, ::-1] if np.prod(visual.size) < 0 else faces, color))
    return placed


def _surface(triangles: Triangles) -> Surface:
    vertices = triangles.vertices
    if len(triangles.faces):
        return Surface(vertices, triangles.faces)
    from scipy.spatial import ConvexHull, QhullError  # Slow to import.

    try:
        hull = ConvexHull(vertices)
    except QhullError:
        raise Error(f"its {len(vertices)} vertices have no faces, and enclose no volume") from None
    faces = hull.simplices.astype(np.int32)
    a, b, c = vertices[faces.T]
    is_outward = (np.cross(b - a, c - a) * hull.equations[:, :3]).sum(1, keepdims=True) > 0
    return Surface(vertices, np.where(is_outward, faces, faces[:, ::-1]))


def shape_surface(shape: Shape) -> Surface:
    """The triangles of a collision shape in its own frame. A mesh that cannot be read raises an error that names it."""
    try:
        return joined(_parts(as_visual(shape), read_mesh))
    except Error as error:
        advice = " Tell `load` where it is with `mesh_paths`." if NO_FILE in str(error) else ""
        raise Error(f"Shape {shape.name!r} needs its mesh, but {error}.{advice}") from None


@functools.lru_cache(maxsize=256)
def solid_size(shape: Shape) -> np.ndarray:
    """The `size` of a shape as a `Solid` holds it: for a mesh, the vertices of its convex hull."""
    if shape.shape != "mesh":
        return np.array(shape.size)
    from scipy.spatial import ConvexHull, QhullError  # Slow to import.

    vertices = shape_surface(shape).vertices
    try:
        return vertices[ConvexHull(vertices).vertices]
    except QhullError:  # It is flat.
        return vertices
