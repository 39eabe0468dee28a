"""What the built-in robots are drawn and shaped with."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrbd._building.builder import Builder
from jrbd.spatial._host import unit

WHITE = (0.93, 0.93, 0.94)
SILVER = (0.66, 0.68, 0.72)
DARK = (0.16, 0.17, 0.19)
BLUE = (0.15, 0.5, 0.9)


def add_rod(
    builder: Builder, frame: str, shape: str, radius: float, start: ArrayLike, end: ArrayLike, color: ArrayLike
) -> None:
    """Adds a cylinder or a capsule between two points of `frame`."""
    builder.add_visual(frame, shape, color=color, **rod(radius, start, end))


def rod(radius: float, start: ArrayLike, end: ArrayLike) -> dict[str, Any]:
    """The size and the pose of a cylinder or a capsule between two points."""
    along = np.subtract(end, start)
    z = unit(along)
    x = unit(np.cross(np.eye(3)[abs(z).argmin()], z))
    size = radius, float(np.linalg.norm(along))
    return {"size": size, "position": np.add(start, end) / 2, "rotation": np.c_[x, np.cross(z, x), z]}
