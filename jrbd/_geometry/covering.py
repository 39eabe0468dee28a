"""Covers surfaces with spheres that stick out as little as possible, on the host.

A sphere whose centre is `depth` inside a solid sticks out by at most `radius - depth`: its overhang. For one overhang,
choosing centres is a set cover, which is solved greedily. The overhang is bisected until few enough spheres do, and
their centres are then moved to where they serve best. At the end each small triangle lies whole in one sphere, so the
cover is exact, however rough the search was.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jrbd._geometry.primitives import Surface

_CELLS = 56
"""The number of grid cells along the diagonal of a surface's bounding box."""
_CANDIDATES, _SAMPLES = 500, 1500
_BISECTIONS, _REFINEMENTS = 10, 10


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


def _spread_out(points: np.ndarray, count: int, first: int) -> np.ndarray:
    """The indices of up to `count` points, each the farthest from those before it."""
    chosen, nearest, columns = [first], np.full(len(points), np.inf), points.T.copy()
    for _ in range(min(count, len(points)) - 1):
        nearest = np.minimum(nearest, ((columns - columns[:, chosen[-1], None]) ** 2).sum(0))
        chosen.append(int(nearest.argmax()))
    return np.array(chosen)


class _Solid:
    """A surface in small triangles, and the points of a grid that lie in it or on it, with their depths."""

    def __init__(self, surface: Surface) -> None:
        from scipy import ndimage, spatial  # Slow to import.

        corners = surface.vertices[surface.faces]
        low, high = corners.min((0, 1)), corners.max((0, 1))
        self.cell = cell = max(float(np.linalg.norm(high - low)) / _CELLS, 1e-9)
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
        to_skin = spatial.KDTree(skin, leafsize=64).query(self.centers)[0]
        # The surface may pass nearer than its nearest sample, and a point of the wall may be outside it.
        inside = np.sqrt(np.maximum(to_skin**2 - cell**2 / 2, 0))
        self.depths = np.where(ndimage.binary_erosion(is_solid)[is_solid], inside, -to_skin)

        self.samples = _thinned(skin, cell)
        self.samples = self.samples[_spread_out(self.samples, _SAMPLES, 0)]
        self.candidates = self._on_ridges(is_solid)
        self.needs = self._needs(self.candidates, self.samples).astype(np.float32)

    def _on_ridges(self, is_solid: np.ndarray) -> np.ndarray:
        """Some of the centres from which no step leads straight inwards, since those hold the largest spheres."""
        from scipy import ndimage

        field = np.full(is_solid.shape, -self.cell)
        field[is_solid] = self.depths
        gains = ndimage.maximum_filter(field, size=3)[is_solid] - self.depths
        ridges = np.flatnonzero(gains < 0.75 * self.cell)
        return ridges[_spread_out(self.centers[ridges], _CANDIDATES, int(self.depths[ridges].argmax()))]

    def _needs(self, centers: np.ndarray, points: np.ndarray) -> np.ndarray:
        """The overhang that a sphere at each of these centres needs to reach each point."""
        return _lengths(self.centers[centers], points) - self.depths[centers, None]

    def greedy(self, overhang: float, most: int) -> list[int] | None:
        """Centres that reach every sample with this overhang, or None if that takes more than `most`."""
        reaches = self.needs <= overhang
        # A sample that few centres reach counts for more, or corners would be left to the last, one sphere each.
        counts = reaches.sum(0)
        if not counts.all():
            return None
        table, worth, chosen = reaches.astype(np.float32), (1 / counts).astype(np.float32), []
        while worth.any():
            if len(chosen) >= most:
                return None
            best = int((table @ worth).argmax())
            worth[reaches[best]] = 0
            chosen.append(int(self.candidates[best]))
        return chosen

    def overhang(self, centers: list[int]) -> float:
        return self._needs(np.array(centers), self.samples).min(0).max()

    def with_one_more(self, centers: list[int]) -> list[int]:
        """With a sphere for the sample that is worst served."""
        worst = self._needs(np.array(centers), self.samples).min(0).argmax()
        return self.refined([*centers, int(self.candidates[self.needs[:, worst].argmin()])])

    def refined(self, centers: list[int]) -> list[int]:
        """Lloyd's method: each centre moves, again and again, to the nearby one that best serves its own samples."""
        for _ in range(_REFINEMENTS):
            owners, before = self._needs(np.array(centers), self.samples).argmin(0), centers
            centers = [self._best_near(center, self.samples[owners == k]) for k, center in enumerate(centers)]
            if centers == before:
                break
        return centers

    def _best_near(self, center: int, points: np.ndarray) -> int:
        if not len(points):
            return center
        near = np.flatnonzero(_lengths(self.centers[[center]], self.centers)[0] < 2.5 * self.cell)
        return int(near[self._needs(near, points).max(1).argmin()])

    def spheres(self, centers: list[int]) -> Spheres:
        """The smallest spheres at these centres that hold every triangle, less any that hold none."""
        reaches = np.full(len(self.triangles), np.inf)
        needs, owners = reaches.copy(), np.zeros(len(reaches), int)
        for k, center in enumerate(centers):
            reach = _lengths(self.centers[[center]], self.triangles.reshape(-1, 3)).reshape(-1, 3).max(1)
            is_better = reach - self.depths[center] < needs
            reaches[is_better], owners[is_better] = reach[is_better], k
            needs[is_better] = reach[is_better] - self.depths[center]
        used = np.unique(owners)
        radii, kept = np.array([reaches[owners == k].max() for k in used]), np.array(centers)[used]
        return Spheres(self.centers[kept], radii, radii - self.depths[kept])


def _greedy(solids: Sequence[_Solid], overhang: float, count: int) -> list[list[int]] | None:
    chosen: list[list[int]] = []
    for solid in solids:
        left_over = count - sum(map(len, chosen)) - (len(solids) - len(chosen) - 1)
        if (centers := solid.greedy(overhang, left_over)) is None:
            return None
        chosen.append(centers)
    return chosen


def covering_spheres(surfaces: Sequence[Surface], count: int) -> list[Spheres]:
    """Spheres for each surface: at least one, and no more than `count` in all, shared out so that they fit alike."""
    solids = [_Solid(surface) for surface in surfaces]
    alone = [solid.needs.max(1) for solid in solids]
    chosen = [[int(solid.candidates[needs.argmin()])] for solid, needs in zip(solids, alone)]
    low, high = 0.0, max(float(needs.min()) for needs in alone)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        if (found := _greedy(solids, middle, count)) is None:
            low = middle
        else:
            chosen, high = found, middle

    chosen = [solid.refined(centers) for solid, centers in zip(solids, chosen)]
    overhangs = np.array([solid.overhang(centers) for solid, centers in zip(solids, chosen)])
    for _ in range(count - sum(map(len, chosen))):
        worst = int(overhangs.argmax())
        if overhangs[worst] < solids[worst].cell:  # The grid can show no better.
            break
        chosen[worst] = solids[worst].with_one_more(chosen[worst])
        overhangs[worst] = solids[worst].overhang(chosen[worst])
    return [solid.spheres(centers) for solid, centers in zip(solids, chosen)]
