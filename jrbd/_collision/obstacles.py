"""Shapes in the world that are data of a call, not part of a robot."""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from jrbd._arrays import as_array, batch_shape, is_traced, joint_batch, namespace
from jrbd._errors import Error, unknown_name
from jrbd._model.checks import as_rotation
from jrbd._model.visuals import SIZES
from jrbd.spatial._rotations import is_near_rotation

_KINDS = tuple(kind for kind in SIZES if kind != "mesh")


class Obstacles(eqx.Module):
    """Any number of shapes of one kind. The arrays are leaves, so moving or resizing them never compiles again.

    They may carry batch axes, which broadcast. A NaN among them makes the distances to all obstacles NaN.

    Args:
        shape: `"sphere"`, `"capsule"`, `"box"`, `"cylinder"`, `"plane"` or `"ellipsoid"`. The last has no distance
            to a robot's shapes, so `distances` refuses it.
        sizes: One row for each obstacle, as a `Visual`'s `size`. A plane is the half-space below its z axis, whatever
            its size.
        positions: Of their centres, in the world.
        rotations: From their axes to the world's. By default they are not turned.
    """

    shape: str = eqx.field(static=True)
    sizes: Float[Array, "n k"]
    positions: Float[Array, "n 3"]
    rotations: Float[Array, "n 3 3"] | None

    def __init__(self, shape: str, sizes: ArrayLike, positions: ArrayLike, rotations: ArrayLike | None = None) -> None:
        if not isinstance(shape, str) or shape not in _KINDS:
            raise Error(unknown_name("obstacle shape", shape, _KINDS))
        leaves = {"sizes": sizes, "positions": positions, "rotations": rotations}
        leaves = {name: _leaf(name, x) for name, x in leaves.items() if x is not None or name != "rotations"}
        if leaves["positions"].ndim < 2:
            raise Error(f"`positions` has shape {leaves['positions'].shape}, expected (n, 3): a row for each obstacle.")
        cores = _cores(shape, leaves["positions"].shape[-2])
        batch = joint_batch({name: batch_shape(name, leaf, cores[name]) for name, leaf in leaves.items()})
        if not is_traced(leaves["sizes"]) and (leaves["sizes"] < 0).any():
            raise Error(f"`sizes` holds {np.nanmin(leaves['sizes'])}, which is negative.")
        if rotations is not None and not is_traced(turns := leaves["rotations"]):
            as_rotation("rotations", turns[~np.isnan(turns).any((-2, -1))])

        # With the same batch axes on every leaf, `jax.vmap` and `jax.lax.scan` can map over the obstacles.
        leaves = {name: namespace(leaf).broadcast_to(leaf, batch + cores[name]) for name, leaf in leaves.items()}
        self.shape = shape
        self.sizes, self.positions, self.rotations = leaves["sizes"], leaves["positions"], leaves.get("rotations")

    def _core_shapes(self) -> dict[str, Any]:
        return _cores(self.shape, np.shape(self.positions)[-2] if np.ndim(self.positions) > 1 else 1)


AnyObstacles = Obstacles | Sequence[Obstacles] | None


def _cores(shape: str, count: int) -> dict[str, tuple[int, ...]]:
    return {"sizes": (count, SIZES[shape]), "positions": (count, 3), "rotations": (count, 3, 3)}


def _leaf(name: str, value: Any) -> Any:
    """Unlike other leaves, it may hold NaN, as the output of a sensor that has lost its object does."""
    value = as_array(name, value)
    if is_traced(value):
        return value
    value = np.array(value, np.float64)
    if np.isinf(value).any():
        raise Error(f"`{name}` holds infinity. To put an obstacle out of the way, move it a long but finite way.")
    return value


def listed(obstacles: AnyObstacles) -> list[Obstacles]:
    """Those that are not empty."""
    sets = [] if obstacles is None else [obstacles] if isinstance(obstacles, Obstacles) else obstacles
    return [each for each in sets if each.positions.shape[-2]]


def are_valid(obstacles: AnyObstacles) -> Bool[Array, ""]:
    """Whether one problem's obstacles are numbers, sizes and rotations. Traced ones could not be checked before."""

    def check(is_valid: Array, one: Obstacles) -> tuple[Array, None]:
        is_valid &= ((one.sizes >= 0) & (one.sizes < np.inf)).all() & jnp.isfinite(one.positions).all()
        return is_valid if one.rotations is None else is_valid & is_near_rotation(one.rotations), None

    is_valid = jnp.array(True)
    for each in listed(obstacles):
        is_valid = jax.lax.scan(check, is_valid, each)[0]
    return is_valid
