"""Draws what stands still: floors, terrain and obstacles."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jrbd._collision.obstacles import Obstacles
from jrbd._geometry.primitives import Surface, primitive
from jrbd._geometry.terrain import Terrain, terrain_surface
from jrbd._model.visuals import Floats
from jrbd._viewer.figure import add_surface, placed

GROUND = (0.62, 0.68, 0.55, 1.0)
OBSTACLE = (0.55, 0.6, 0.7, 0.8)

_SHADES = 24
_SUN = np.array([0.8, 0.6])
"""Towards the low light that shades slopes."""


def add_grid(server: Any, path: str, **options: Any) -> Any:
    return server.scene.add_grid(
        path, infinite_grid=True, cell_size=0.25, section_color=(170, 170, 170), fade_distance=30.0, **options
    )


def add_floor(server: Any, path: str, height: float) -> None:
    add_grid(server, path, position=(0, 0, height), shadow_opacity=0.25)


def add_terrain(server: Any, path: str, terrain: Terrain, color: Floats = GROUND) -> None:
    """As on a relief map, high ground and slopes that face the light are brighter, however gentle the terrain is."""
    vertices, faces, _ = terrain_surface(terrain)
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)
    relief = (_spread((a + b + c)[:, 2]) + _spread(normals[:, :2] @ _SUN / normals[:, 2])) / 2
    shades = np.round(relief * _SHADES / 2)
    for shade in np.unique(shades):
        used, own = np.unique(faces[shades == shade], return_inverse=True)
        rgb = np.array(color[:3]) * (0.6 + 0.8 * shade / _SHADES)  # The page's strong light washes out paler shades.
        part = Surface(vertices[used], own.reshape(-1, 3))
        add_surface(server, f"{path}/{shade:g}", part, (*rgb, color[3]), side="double", flat_shading=True)


def _spread(values: np.ndarray) -> np.ndarray:
    """From -1 to 1, with two standard deviations at each end. Values that differ by rounding alone are all zero."""
    return np.clip((values - values.mean()) / (2 * values.std() + 1e-6), -1, 1)


def obstacle_surfaces(obstacles: Sequence[Obstacles]) -> Iterator[tuple[str, Surface]]:
    """The kind of each, and its triangles in the world."""
    for each in obstacles:
        rotations = itertools.repeat(np.eye(3)) if each.rotations is None else np.asarray(each.rotations)
        for size, position, rotation in zip(np.asarray(each.sizes), np.asarray(each.positions), rotations):
            yield each.shape, placed(primitive(each.shape, size), position, rotation)
