"""Makes one batch of several robots or plants."""

from collections.abc import Iterable
from typing import Any, TypeVar

import jax

from jrbd._arrays import namespace
from jrbd._errors import Error
from jrbd._model.robot import Robot, stack_robots
from jrbd._simulation.plant.plant import Plant, plant_of

T = TypeVar("T", Robot, Plant)


def stack(robots: Iterable[T]) -> T:
    """One robot or plant whose leaves are those of `robots`, stacked on a new leading axis.

    All that is static must agree.
    """
    members: Any = list(robots) if isinstance(robots, Iterable) else robots
    if not isinstance(members, list) or not any(isinstance(member, Plant) for member in members):
        return stack_robots(members)  # pyright: ignore[reportReturnType]
    for i, member in enumerate(members):
        if not isinstance(member, Plant):
            raise Error(f"`robots[{i}]` is a {type(member).__name__}, expected a Plant, as others are.")
    robot = stack_robots(plant.robot for plant in members)
    rest = [plant._fields() | {"robot": None} for plant in members]
    setups = [fields.pop("_setup") for fields in rest]
    for i, fields in enumerate(rest):
        if setups[i] != setups[0] or jax.tree.structure(fields) != jax.tree.structure(rest[0]):
            raise Error(f"Plants 0 and {i} differ in more than their leaves. Make each from one plant, by `replace`.")
    xp = namespace(rest)
    try:
        stacked = jax.tree.map(lambda *leaves: xp.stack(xp.broadcast_arrays(*leaves)), *rest)
    except ValueError as error:
        raise Error(f"The plants' leaves differ in shape, as terrains of two sizes do: {error}") from None
    return plant_of(stacked | {"robot": robot, "_setup": setups[0]})  # pyright: ignore[reportReturnType]
