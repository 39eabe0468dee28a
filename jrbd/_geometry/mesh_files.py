"""Reads mesh files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from jrbd._errors import Error
from jrbd._geometry.extra import viewer_package
from jrbd._geometry.primitives import Surface

NO_FILE = "there is no file"


def read_mesh(file: str) -> list[Surface]:
    """The parts of a mesh in the file's own frame, each with the colour that the file gives it, if any."""
    if not os.path.isfile(file):
        raise Error(f"{NO_FILE} {file}")
    suffix = Path(file).suffix.lower()
    trimesh = viewer_package("trimesh", "Reading mesh files")
    if suffix == ".dae":
        viewer_package("collada", "Reading COLLADA files")
    try:
        parts = [_read_msh(file)] if suffix == ".msh" else _read_scene(trimesh.load_scene(file, process=False))
    except Exception as error:  # Each format's reader fails in ways of its own.
        raise Error(f"{file} cannot be read ({type(error).__name__}: {str(error)[:200]})") from error
    if not parts:
        raise Error(f"{file} holds no triangles")
    for vertices, faces, _ in parts:
        if not np.isfinite(vertices).all() or faces.min() < 0 or faces.max() >= len(vertices):
            raise Error(f"{file} holds a vertex that is not finite, or a face without its vertices")
    return parts


def _read_scene(scene: Any) -> list[Surface]:
    parts = []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        mesh = scene.geometry[name]
        if len(getattr(mesh, "faces", ())):
            # COLLADA states its unit, as in "0.001 * meters". Its up axis is ignored, as ROS and Pinocchio ignore it.
            factor, times, _ = (mesh.units or "").partition("*")
            vertices = (mesh.vertices @ transform[:3, :3].T + transform[:3, 3]) * (float(factor) if times else 1)
            faces = np.array(mesh.faces, np.int32)[:, :: -1 if np.linalg.det(transform[:3, :3]) < 0 else 1]
            parts.append(_welded(Surface(np.asarray(vertices), faces, _color(mesh.visual))))
    return parts


def _welded(part: Surface) -> Surface:
    """Each vertex once: STL, for one, repeats it for every face."""
    rows = np.ascontiguousarray(part.vertices + 0.0).view("V24").ravel()
    _, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return Surface(part.vertices[first[order]], np.argsort(order).astype(np.int32)[inverse][part.faces], part.color)


def _color(visual: Any) -> tuple[float, ...] | None:
    """One opaque colour for a part. A texture gives its mean."""
    material = getattr(visual, "material", None)
    if material is None:
        return (*(visual.main_color[:3] / 255).tolist(), 1.0) if visual.defined else None
    image = getattr(material, "baseColorTexture", None)
    rgb = material.main_color[:3] if image is None else np.asarray(image.convert("RGB")).mean((0, 1))
    return (*(rgb / 255).tolist(), 1.0)


def _read_msh(file: str) -> Surface:
    """MuJoCo's binary format: four counts, then vertices, normals, texture coordinates and faces."""
    words = np.fromfile(file, "<i4")
    vertices, normals, coordinates, faces = words[:4].tolist()
    if min(words[:4]) < 0 or not faces or len(words) != 4 + 3 * (vertices + normals + faces) + 2 * coordinates:
        raise ValueError("it is not one of MuJoCo's binary meshes with faces")
    return Surface(
        words[4:][: 3 * vertices].view("<f4").astype(float).reshape(-1, 3), words[-3 * faces :].reshape(-1, 3)
    )
