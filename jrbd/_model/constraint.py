"""A rigid contact, or the cut in a closed loop."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

import equinox as eqx
import numpy as np
from jaxtyping import ArrayLike

from jrbd._arrays import as_leaf, is_traced, with_one_batch
from jrbd._errors import Error, unknown_name
from jrbd._model.checks import as_rotation
from jrbd._model.tree import LoopCut
from jrbd.spatial._rotations import Matrix, Scalar, Vector

Kind = Literal["point", "weld"]


class Constraint(eqx.Module):
    """Holds a point of one frame at a position in another. Every array may carry batch axes, which broadcast.

    With `e` its `constraint_error` and `w` the relative velocity, both in the world's axes, the relative classical
    acceleration is `-stiffness·e - damping·w`. Without these gains, it holds the frame wherever that is.

    Args:
        frame: The frame that is held, and on which the reported force acts.
        to: The frame that holds it. None is the world.
        kind: `"point"`, which leaves the frame free to turn, or `"weld"`.
        point: In `frame`. By default its origin.
        position: In `to`. By default its origin.
        rotation: For a weld, from the axes of `frame` to those of `to`. By default the identity.
        active: 1 or 0. It may be traced, so that a gait compiles once.
        stiffness, damping: Baumgarte's gains, in 1/s² and 1/s.
    """

    frame: str = eqx.field(static=True)
    to: str | None = eqx.field(static=True)
    kind: Kind = eqx.field(static=True)
    point: Vector
    position: Vector
    rotation: Matrix | None
    active: Scalar
    stiffness: Scalar
    damping: Scalar

    def __init__(
        self,
        frame: str,
        to: str | None = None,
        *,
        kind: Kind = "point",
        point: ArrayLike | None = None,
        position: ArrayLike | None = None,
        rotation: ArrayLike | None = None,
        active: ArrayLike = 1.0,
        stiffness: ArrayLike = 0.0,
        damping: ArrayLike = 0.0,
    ) -> None:
        if not isinstance(frame, str):
            raise Error(f"`frame` is a {type(frame).__name__}, expected a frame's name.")
        if not isinstance(to, str | None):
            raise Error(f"`to` is a {type(to).__name__}, expected a frame's name or None. A place is a `position`.")
        if frame == to:
            raise Error(f"The constraint ties the frame {frame!r} to itself.")
        if not isinstance(kind, str) or kind not in get_args(Kind):
            raise Error(unknown_name("kind", kind, get_args(Kind)))
        if kind == "point" and rotation is not None:
            raise Error(f'A point leaves {frame!r} free to turn. To hold it at `rotation`, give `kind="weld"`.')
        leaves = {
            "point": as_leaf("point", np.zeros(3) if point is None else point, (3,)),
            "position": as_leaf("position", np.zeros(3) if position is None else position, (3,)),
            "rotation": as_rotation("rotation", rotation) if kind == "weld" else None,
            "active": _switch(active),
            "stiffness": _gain("stiffness", stiffness),
            "damping": _gain("damping", damping),
        }
        vars(self).update(with_one_batch(leaves, self._core_shapes()), frame=frame, to=to, kind=kind)

    def replace(self, **fields: Any) -> "Constraint":
        """A copy with other values for any of the constructor's arguments."""
        own = {name: getattr(self, name) for name in ("frame", "to", "kind", *self._core_shapes())}
        for name in fields.keys() - own:
            raise Error(unknown_name("field", name, own))
        if fields.get("kind") == "point":
            own["rotation"] = None
        return Constraint(**own | fields)

    def _core_shapes(self) -> dict[str, Any]:
        return {"point": (3,), "position": (3,), "rotation": (3, 3), "active": (), "stiffness": (), "damping": ()}


Constraints = Constraint | Sequence[Constraint]


def listed(constraints: Constraints) -> tuple[Constraint, ...]:
    return (constraints,) if isinstance(constraints, Constraint) else tuple(constraints)


def constraint_of(loop: LoopCut) -> Constraint:
    weld = {} if loop.rotation is None else {"kind": "weld", "rotation": np.reshape(loop.rotation, (3, 3))}
    return Constraint(**loop._asdict() | weld)


def _switch(active: ArrayLike) -> Scalar:
    switch = as_leaf("active", active, ())
    if is_traced(switch):
        return switch.astype(float)
    if ((switch != 0) & (switch != 1)).any():
        raise Error(f"`active` is {active}, expected 0 or 1.")
    return switch


def _gain(name: str, value: ArrayLike) -> Scalar:
    gain = as_leaf(name, value, ())
    if not is_traced(gain) and (gain < 0).any():
        raise Error(f"`{name}` is {gain.min()}, expected zero or more.")
    return gain
