"""Checks the form of a visual or a collision shape, and the contact parameters of the latter."""

import os
from typing import Any

import numpy as np

from jrbd._building.description import numbers
from jrbd._errors import ModelError, unknown_name
from jrbd._model.shapes import Shape
from jrbd._model.tree import snapped
from jrbd._model.visuals import SIZES, Visual, checked_triangles

_VECTORS = ("friction", "solref", "solimp", "surfacevel")
_NUMBERS = ("margin", "gap", "adhesion")
_INTEGERS = ("condim", "priority", "contype", "conaffinity")


def checked_solid(
    where: str,
    name: str,
    frame: str,
    shape: str,
    size: Any,
    placement: np.ndarray,
    file: Any,
    vertices: Any,
    faces: Any,
) -> Visual:
    """A visual without a colour, from the arguments of `Builder.add_visual`. Messages begin with `where`."""
    if not isinstance(shape, str) or shape not in SIZES:
        raise ModelError(f"{where} {unknown_name('shape', shape, SIZES)}")
    is_mesh, count = shape == "mesh", SIZES[shape]
    if (file is not None) + (vertices is not None) != is_mesh or (faces is not None and vertices is None):
        raise ModelError(f"{where} a mesh takes either `file` or `vertices` and `faces`, and other shapes neither.")
    shapes = [(count,), ()] if is_mesh or count == 1 else [(count,)]
    size = np.full(count, numbers(f"{where} `size`", 1 if is_mesh and size is None else size, *shapes))
    if not is_mesh and (size < 0).any():
        raise ModelError(f"{where} the size, {size.tolist()}, is negative.")
    if file is not None:
        if not isinstance(file, str | os.PathLike) or not os.fspath(file):
            raise ModelError(f"{where} `file` is {file!r}, expected a path.")
        file = str(file) if "://" in str(file) else os.path.abspath(os.path.expanduser(file))
    triangles = None if vertices is None else checked_triangles(where, vertices, faces)
    position, rotation = snapped(placement[:3, 3]), snapped(placement[:3, :3])
    return Visual(name, frame, shape, tuple(size.tolist()), position, rotation, file=file, triangles=triangles)


def with_contact(shape: Shape, parameters: dict[str, Any]) -> Shape:
    """The shape with these parameters. As in MJCF, a vector that is cut short keeps the defaults of the rest."""
    where, checked = f"Shape {shape.name!r}:", {}
    for key, value in parameters.items():
        what = f"{where} `{key}`"
        if key in _VECTORS:
            default = getattr(shape, key)
            given = np.atleast_1d(numbers(what, value, (), *((n + 1,) for n in range(len(default)))))
            checked[key] = (*given.tolist(), *default[len(given) :])
        elif key in _NUMBERS:
            checked[key] = float(numbers(what, value, ()))
        elif key in _INTEGERS:
            if not isinstance(value, int | np.integer) or not -(2**31) <= value < 2**31:
                raise ModelError(f"{what} is {value!r}, expected a whole number of 32 bits.")
            checked[key] = int(value)
        else:
            raise ModelError(f"{where} {unknown_name('option', key, (*_VECTORS, *_NUMBERS, *_INTEGERS))}")
    shape = shape._replace(**checked)
    if shape.condim not in (1, 3, 4, 6):
        raise ModelError(f"{where} `condim` is {shape.condim}, expected 1, 3, 4 or 6.")
    if min(shape.friction) < 0:
        raise ModelError(f"{where} the friction, {list(shape.friction)}, is negative.")
    return shape
