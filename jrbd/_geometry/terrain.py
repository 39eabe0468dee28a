"""Ground whose height is given on a grid."""

from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jrbd._arrays import as_array, as_leaf, is_traced, namespace
from jrbd._boundary import public
from jrbd._errors import Error
from jrbd._geometry.primitives import Surface, split


class Terrain(eqx.Module):
    """A height field. Every array is a leaf, and may carry batch axes.

    Each cell is two flat triangles, which meet along the diagonal from `[i, j]` to `[i + 1, j + 1]`, as in MuJoCo.

    Args:
        heights: In m, at least 2 × 2. Entry `[i, j]` is at `x = origin[0] + i * spacing[0]` and
            `y = origin[1] + j * spacing[1]`.
        spacing: The distance between samples, in m: one number, or one along x and one along y.
        origin: Where `heights[0, 0]` is: x and y, and optionally a z that is added to every height.
    """

    heights: Float[Array, "along_x along_y"]
    spacing: Float[Array, "2"]
    origin: Float[Array, "3"]

    def __init__(self, heights: ArrayLike, spacing: ArrayLike, origin: ArrayLike = (0.0, 0.0)) -> None:  # pyright: ignore
        grid, steps, corner = as_array("heights", heights), as_array("spacing", spacing), as_array("origin", origin)
        if grid.ndim < 2 or min(grid.shape[-2:]) < 2:
            raise Error(f"`heights` has shape {grid.shape}, expected at least (2, 2) after any leading batch axes.")
        if steps.ndim == 0:
            steps = namespace(steps).stack([steps, steps])
        if corner.shape[-1:] == (2,):
            corner = namespace(corner).pad(corner, [(0, 0)] * (corner.ndim - 1) + [(0, 1)])
        self.heights = as_leaf("heights", grid, grid.shape[-2:])
        self.spacing = as_leaf("spacing", steps, (2,))
        self.origin = as_leaf("origin", corner, (3,))
        if not is_traced(self.spacing) and (self.spacing <= 0).any():
            raise Error(f"`spacing` holds {self.spacing.min()}, expected positive numbers.")

    def _core_shapes(self) -> dict[str, Any]:
        return {"heights": np.shape(self.heights)[-2:], "spacing": (2,), "origin": (3,)}


@public(fused=False)
def terrain_height(terrain: Terrain, xy: Float[Array, "2"]) -> Float[Array, ""]:
    """The z of the ground at `xy`, in the world. Beyond the grid it is that of the nearest point on the grid's edge."""
    heights, last = terrain.heights, np.array(terrain.heights.shape, xy.dtype) - 1
    place = (xy - terrain.origin[:2]) / terrain.spacing
    place = jnp.where(place < 0, 0, jnp.where(place > last, last, place))  # `clip` would halve the slope at the edge.
    cell = jnp.clip(jnp.floor(place), 0, last - 1).astype(np.int32)
    (i, j), (u, v) = cell, place - cell
    is_along_x = u >= v

    def triangle(heights: Array, i: Array, j: Array, is_along_x: Array) -> tuple[Array, Array, Array]:
        return heights[i, j], jnp.where(is_along_x, heights[i + 1, j], heights[i, j + 1]), heights[i + 1, j + 1]

    # JAX cannot type a look-up whose indices are sharded over explicit mesh axes, so that is left to XLA.
    mesh, look_up = jax.typeof(place).sharding.mesh, triangle
    if mesh.explicit_axes:
        whole = jax.NamedSharding(mesh, jax.P())
        look_up = cast(Any, jax.sharding.auto_axes)(triangle, axes=mesh.explicit_axes, out_sharding=whole)
    first, between, opposite = look_up(heights, i, j, is_along_x)
    more, less = jnp.where(is_along_x, u, v), jnp.where(is_along_x, v, u)
    return terrain.origin[2] + first + more * (between - first) + less * (opposite - between)


def terrain_surface(terrain: Terrain) -> Surface:
    """The triangles, in the world, of one concrete terrain."""
    heights = np.asarray(terrain.heights)
    points = np.stack([*(np.indices(heights.shape) * np.reshape(terrain.spacing, (2, 1, 1))), heights], -1)
    index = np.arange(heights.size).reshape(heights.shape)
    faces = split(np.stack([index[:-1, :-1], index[1:, :-1], index[1:, 1:], index[:-1, 1:]], -1))
    return Surface(points.reshape(-1, 3) + np.asarray(terrain.origin), faces)
