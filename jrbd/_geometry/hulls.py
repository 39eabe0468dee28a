"""Convex hulls with few vertices, on the host."""

import itertools

import numpy as np

_FEW = 32
_MOST = 256
_TOLERANCE = 2e-4


def simplified_hull(vertices: np.ndarray) -> tuple[np.ndarray, float]:
    """Some of a hull's vertices, and about how far, in m, the others are outside the hull of those."""
    if len(vertices) <= _FEW:
        return vertices, 0.0
    from scipy.spatial import ConvexHull  # Slow to import.

    directions = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    kept = set((vertices @ directions.T).argmax(0).tolist())
    while True:
        # Joggled, so that a flat mesh has a hull too.
        planes = ConvexHull(vertices[sorted(kept)], qhull_options="QJ").equations
        beyond = vertices @ planes[:, :3].T + planes[:, 3]
        errors, farthest = beyond.max(0), beyond.argmax(0)
        if errors.max() < _TOLERANCE or len(kept) >= _MOST:
            return vertices[sorted(kept)], float(errors.max())
        # The worst faces each gain the vertex that is farthest beyond them.
        worst = [face for face in np.argsort(-errors) if errors[face] > 0.7 * errors.max()]
        kept.update(farthest[worst[: _MOST - len(kept)]].tolist())
