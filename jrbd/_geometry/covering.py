"""Covers surfaces with spheres that stick out as little as possible, on the host.

A sphere whose centre is `depth` inside a solid sticks out by at most `radius - depth`: its overhang. Spheres are added
one at a time where the overhang is worst, and after each all centres move to where they serve best. At the end each
small triangle lies whole in one sphere, so the cover is exact, however rough the search was.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jrbd._geometry.primitives import Surface

_CELLS, _CELLS_ACROSS = 14_000, 80
"""The most grid cells in a surface's bounding box, and along its diagonal."""
_SAMPLES = 1500
_REFINEMENTS = 12


class Spheres(NamedTuple):
    centers: np.ndarray
    radii: np.ndarray
    overhangs: np.ndarray
    """No point of a sphere is farther than this from the solid."""


def _lengths(points: np.ndarray, others: np.ndarray) -> np.ndarray:
    from scipy.spatial.distance import cdist  # Slow to import.

    return cdist(points, others)


def _subdivided(triangles: np.ndarray, longest: float) -> np.ndarray:
    """The same surface, with triangles halved across their longest edge until none is longer than `longest`."""
    done = []
    while len(triangles):
        edges = np.linalg.norm(triangles - np.roll(triangles, -1, 1), axis=-1)
        is_small = edges.max(1) <= longest
        done.append(triangles[is_small])
        order = (edges[~is_small].argmax(1)[:, None] + np.arange(3)) % 3
        a, b, c = np.take_along_axis(triangles[~is_small], order[..., None], 1).swapaxes(0, 1)
        middle = (a + b) / 2
        triangles = np.concatenate([np.stack([a, middle, c], 1), np.stack([middle, b, c], 1)])
    return np.concatenate(done)


def _thinned(points: np.ndarray, spacing: float) -> np.ndarray:
    """One point from each cell of a grid."""
    cells = ((points - points.min(0)) / spacing).astype(np.int64)
    return points[np.unique(np.ravel_multi_index(cells.T, cells.max(0) + 1), return_index=True)[1]]


def _spread_out(points: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the points, each the farthest from those before it."""
    chosen, nearest, columns = [0], np.full(len(points), np.inf), points.T.copy()
    for _ in range(min(count, len(points)) - 1):
        nearest = np.minimum(nearest, ((columns - columns[:, chosen[-1], None]) ** 2).sum(0))
        chosen.append(int(nearest.argmax()))
    return points[chosen]


class _Cover:
    """A surface's small triangles, the points of a grid that lie in it or on it, and the centres chosen from those."""

    def __init__(self, surface: Surface) -> None:
        from scipy import ndimage, spatial  # Slow to import.

        corners = surface.vertices[surface.faces]
        low, high = corners.min((0, 1)), corners.max((0, 1))
        self.cell = cell = max(np.cbrt(np.prod(high - low) / _CELLS), math.dist(low, high) / _CELLS_ACROSS, 1e-9)
        self.triangles = _subdivided(corners, cell)
        skin = _thinned(self.triangles.reshape(-1, 3), cell / 4)

        # The grid has a point at the middle of the box, and so on the axis of a symmetric solid.
        steps = [np.arange(-n, n + 1) for n in np.ceil((high - low) / (2 * cell)).astype(int) + 2]
        grid = (low + high) / 2 + cell * np.stack(np.meshgrid(*steps, indexing="ij"), -1)
        # What a flood from outside does not reach is inside. So holes finer than the grid do no harm.
        is_wall = np.isfinite(spatial.KDTree(skin).query(grid, distance_upper_bound=0.85 * cell)[0])
        is_solid = np.asarray(ndimage.binary_fill_holes(is_wall))
        # Faces that are buried in the solid, where a mesh is made of several parts, do not bound it.
        is_outermost = is_solid & np.logical_not(ndimage.binary_erosion(is_solid, iterations=3))
        skin = skin[is_outermost[tuple(np.rint((skin - grid[0, 0, 0]) / cell).astype(int).T)]]

        self.centers = grid[is_solid]
        self._nearby = spatial.KDTree(self.centers)
        to_skin = spatial.KDTree(skin, leafsize=64).query(self.centers)[0]
        # The surface may pass nearer than its nearest sample, and a point of the wall may be outside it.
        inside = np.sqrt(np.maximum(to_skin**2 - cell**2 / 2, 0))
        self.depths = np.where(ndimage.binary_erosion(is_solid)[is_solid], inside, -to_skin)

        self.samples = _spread_out(_thinned(skin, cell), _SAMPLES)

        self.chosen = [int(_lengths((low + high)[None] / 2, self.centers).argmin())]
        """The centres of the spheres so far."""
        self._refine()

    def _needs(self, centers: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The overhang that a sphere at each of these centres needs to reach each point."""
        return _lengths(self.centers[centers], points) - self.depths[centers, None]

    def add_sphere(self) -> None:
        """Adds one for the sample that is worst served. Of the centres that serve that equally, deep ones are best."""
        needs = self._needs(np.arange(len(self.centers)), self._worst_served[None])[:, 0]
        self.chosen.append(int((needs - 0.3 * self.depths).argmin()))
        self._refine()

    def _refine(self) -> None:
        """Lloyd's method: each centre moves, again and again, to the nearby one that best serves its own samples."""
        for _ in range(_REFINEMENTS):
            owners, before = self._needs(np.array(self.chosen), self.samples).argmin(0), self.chosen
            self.chosen = [self._best_near(center, self.samples[owners == k]) for k, center in enumerate(before)]
            if self.chosen == before:
                break
        needs = self._needs(np.array(self.chosen), self.samples).min(0)
        self.overhang, self._worst_served = needs.max(), self.samples[needs.argmax()]

    def _best_near(self, center: int, points: np.ndarray) -> int:
        if not len(points):
            return center
        near = np.array(self._nearby.query_ball_point(self.centers[center], 2.5 * self.cell, return_sorted=True))
        return int(near[self._needs(near, points).max(1).argmin()])

    def spheres(self) -> Spheres:
        """The smallest spheres at the chosen centres that hold every triangle, less any that hold none."""
        reaches = np.full(len(self.triangles), np.inf)
        needs, owners = reaches.copy(), np.zeros(len(reaches), int)
        for k, center in enumerate(self.chosen):
            reach = _lengths(self.centers[[center]], self.triangles.reshape(-1, 3)).reshape(-1, 3).max(1)
            is_better = reach - self.depths[center] < needs
            reaches[is_better], owners[is_better] = reach[is_better], k
            needs[is_better] = reach[is_better] - self.depths[center]
        used = np.unique(owners)
        radii, kept = np.array([reaches[owners == k].max() for k in used]), np.array(self.chosen)[used]
        return Spheres(self.centers[kept], radii, radii - self.depths[kept])


def covering_spheres(surfaces: Sequence[Surface], count: int) -> list[Spheres]:
    """Spheres for each surface: at least one, and no more than `count` in all."""
    covers = [_Cover(surface) for surface in surfaces]
    for _ in range(count - len(covers)):
        # An overhang shrinks as a power of the number of spheres, so this is where one more gains most.
        max(covers, key=lambda cover: cover.overhang / len(cover.chosen)).add_sphere()
    return [cover.spheres() for cover in covers]
