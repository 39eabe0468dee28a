"""Triangles for the primitive shapes. Faces wind anticlockwise, seen from outside."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

ENDLESS = 20.0
"""The side, in m, of the square that stands for an endless plane."""

_SECTORS = 32
SAG = float(np.sin(np.pi / _SECTORS) ** 2)
"""The farthest that a round surface lies from its triangles, as a share of its largest radius."""

_BOX_SIDES = ((0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3))


class Surface(NamedTuple):
    """Triangles of one colour."""

    vertices: np.ndarray
    faces: np.ndarray
    color: tuple[float, ...] | None = None


def split(quads: np.ndarray) -> np.ndarray:
    """Two triangles for each row of four corners, which meet along the diagonal from the first corner."""
    return np.reshape(quads, (-1, 4))[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3).astype(np.int32)


def joined(surfaces: Sequence[Surface]) -> Surface:
    """Any number of surfaces as one, without a colour."""
    starts = np.cumsum([0, *(len(s.vertices) for s in surfaces)])
    faces = np.concatenate([np.zeros((0, 3), int), *(s.faces + start for s, start in zip(surfaces, starts))])
    return Surface(np.concatenate([np.zeros((0, 3)), *(s.vertices for s in surfaces)]), faces.astype(np.int32))


def _turned(profile: np.ndarray) -> Surface:
    """What a curve of radii and heights, from the bottom up, sweeps about z."""
    angles = np.arange(_SECTORS) * 2 * np.pi / _SECTORS
    radius, height = profile[:, :1], profile[:, 1:]
    points = np.stack(np.broadcast_arrays(radius * np.cos(angles), radius * np.sin(angles), height), -1)
    ring = np.arange(points.size // 3).reshape(-1, _SECTORS)
    ring = np.where(radius == 0, ring[:, :1], ring)  # A pole is one vertex.
    beside = np.roll(ring, -1, 1)
    faces = split(np.stack([ring[:-1], beside[:-1], beside[1:], ring[1:]], -1))
    used, faces = np.unique(faces[(faces != np.roll(faces, 1, 1)).all(1)], return_inverse=True)
    return Surface(points.reshape(-1, 3)[used], faces.reshape(-1, 3).astype(np.int32))


def _capsule(radius: float, length: float) -> Surface:
    angles = np.linspace(0, np.pi / 2, _SECTORS // 4 + 1)
    lower = np.c_[radius * np.sin(angles), -radius * np.cos(angles) - length / 2]
    return _turned(np.r_[lower, lower[::-1][0 if length else 1 :] * (1, -1)])


def primitive(shape: str, size: Sequence[float]) -> Surface:
    """The surface of any shape of a `Visual` but a mesh."""
    if shape == "box":
        return Surface(np.array(list(itertools.product((-0.5, 0.5), repeat=3))) * size, split(np.array(_BOX_SIDES)))
    if shape == "plane":
        corners = np.array([(-0.5, -0.5, 0), (0.5, -0.5, 0), (0.5, 0.5, 0), (-0.5, 0.5, 0)])
        return Surface(corners * (size[0] or ENDLESS, size[1] or ENDLESS, 0), split(np.arange(4)))
    if shape == "cylinder":
        # The ends have vertices of their own, so that smooth shading keeps the rims sharp.
        corners = np.array([(0, -0.5), (1, -0.5), (1, 0.5), (0, 0.5)]) * size
        return joined([_turned(corners[i : i + 2]) for i in range(3)])
    if shape == "capsule":
        return _capsule(*size)
    sphere = _capsule(1.0, 0.0)
    return Surface(sphere.vertices * size, sphere.faces)
