"""jrbd's own format: a whole robot as JSON. Reading it builds only the classes that the annotations here lead to.

Each field of a class is stored under its name. A field that is added later needs a default, so that older files open,
and a new `VERSION`, so that older readers tell why they cannot open newer files.
"""

import dataclasses
import functools
import hashlib
import json
import math
import types
import typing
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from jrbd._arrays import core_leaves
from jrbd._errors import Error, ModelError
from jrbd._files.mesh_paths import find_mesh
from jrbd._model.robot import LEAVES, Base, Geometry, Robot
from jrbd._model.tree import Tree
from jrbd._model.visuals import Triangles, checked_triangles

FORMAT, VERSION = "jrbd robot", 1
_INFINITIES = {"inf": math.inf, "-inf": -math.inf}
"""JSON has no numbers for them."""


class _Stored(NamedTuple):
    """A file's `"robot"`. Arrays are nested lists."""

    leaves: dict
    friction_width: float
    backend: str
    base: dict | None
    geometry: dict | None
    tree: Tree


def as_json(robot: Robot) -> str:
    for field, leaf, _ in core_leaves(robot):
        if not np.isfinite(leaf).all():
            raise Error(f"`robot.{field.lstrip('_')}` holds NaN or infinity, so it could not be loaded again.")
    base, geometry = (None if part is None else part._asdict() for part in (robot._base, robot._geometry))
    leaves = {name: getattr(robot, name) for name in LEAVES}
    content = _encoded(_Stored(leaves, robot.friction_width, robot.backend, base, geometry, robot._tree))
    return _laid_out({"format": FORMAT, "version": VERSION, "checksum": _checksum(content), "robot": content}) + "\n"


def from_json(text: str, directory: Path, folders: Sequence[Path]) -> Robot:
    """The robot. Meshes that are no longer where they were are sought as a URDF's in `directory` would be."""
    try:
        document = json.loads(text.lstrip("\ufeff"))
    except (ValueError, RecursionError) as error:
        raise ModelError(f"The file is damaged, as it is not whole JSON: {error}.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f'This JSON is not from `jrbd.save`: it has no "format": "{FORMAT}".')
    version = document.get("version")
    if type(version) is not int or version < 1:
        raise ModelError(f"The file is damaged: its format version is {version!r}.")
    if version > VERSION:
        raise ModelError(f"The file's format version is {version}, and this jrbd reads up to {VERSION}. Upgrade jrbd.")
    try:
        if document.get("checksum") != _checksum(document.get("robot")):
            raise ValueError("it does not match its checksum. To change a robot, load it and save it again")
        stored = _decoded(document["robot"], _Stored)
        return _robot(stored._replace(tree=_with_meshes_found(stored.tree, directory, folders)))
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise ModelError(f"The file is damaged or has been edited: {str(error).rstrip('.')}.") from None


def with_actuated(robot: Robot, joints: Any) -> Robot:
    """The robot with `u` on these joints. One that had no input is bounded by its effort limit."""
    if isinstance(joints, str | set | frozenset) or not isinstance(joints, Iterable):
        raise Error(f"`actuated` is {joints!r}, expected a list of joint names, in the order of `u`.")
    dofs = [dof for joint in joints for dof in range(robot.nv)[robot.v_slice(joint)]]
    if len(set(dofs)) < len(dofs):
        raise Error("`actuated` lists a joint twice.")
    limits = robot.effort_limit.copy()
    limits[robot.actuated_indices] = robot.input_limit
    tree = dataclasses.replace(robot._tree, actuated_indices=tuple(dofs), input_limit=tuple(limits[dofs].tolist()))
    return dataclasses.replace(robot, _tree=tree)


def _robot(stored: _Stored) -> Robot:
    blank = Robot(**dict.fromkeys(LEAVES, np.zeros(0)), _tree=stored.tree)  # pyright: ignore[reportArgumentType]

    def array(values: Any, shape: tuple[int, ...]) -> np.ndarray:
        """An empty list does not tell its other axes."""
        return np.array(values, float) if np.size(values) else np.zeros(shape)

    shapes = blank._core_shapes()
    leaves = {name: array(stored.leaves[name], shapes[name]) for name in LEAVES}
    robot = blank.replace(**leaves, friction_width=stored.friction_width, backend=stored.backend)
    if stored.geometry is not None:
        parts = (array(stored.geometry[name], shape) for name, shape in zip(Geometry._fields, shapes["_geometry"]))
        robot = robot.with_geometry(Geometry(*parts))  # pyright: ignore[reportArgumentType]
    return robot if stored.base is None else robot.with_base(*Base(**stored.base))


def _with_meshes_found(tree: Tree, directory: Path, folders: Sequence[Path]) -> Tree:
    if not folders:
        return tree

    def found(solid: Any) -> Any:
        return solid._replace(file=solid.file and find_mesh(solid.file, directory, folders))

    return dataclasses.replace(tree, visuals=tuple(map(found, tree.visuals)), shapes=tuple(map(found, tree.shapes)))


def _encoded(value: Any) -> Any:
    if isinstance(value, Triangles):
        return {"vertices": value.vertices.tolist(), "faces": value.faces.tolist()}
    if isinstance(value, Tree) or hasattr(value, "_fields"):
        return {name: _encoded(getattr(value, name)) for name in _fields(type(value))}
    if isinstance(value, dict):
        return {name: np.asarray(array, float).tolist() for name, array in value.items()}
    if isinstance(value, tuple):
        return list(map(_encoded, value))
    return str(value) if isinstance(value, float) and math.isinf(value) else value


@functools.cache
def _fields(cls: type) -> dict[str, Any]:
    return typing.get_type_hints(cls)


def _decoded(value: Any, kind: Any) -> Any:
    """The value of the annotated `kind` that `_encoded` made this of."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # Every union is of one type and None.
        return None if value is None else _decoded(value, arguments[0])
    if origin is Literal:
        if value in arguments:
            return value
    elif origin is tuple:
        if isinstance(value, list):
            kinds = arguments[:1] * len(value) if arguments[-1] is ... else arguments
            return tuple(_decoded(*pair) for pair in zip(value, kinds, strict=True))
    elif kind is float and (type(value) in (int, float) or value in ("inf", "-inf")):
        return _INFINITIES[value] if isinstance(value, str) else float(value)
    elif type(value) is kind:
        return value
    elif kind is Triangles and isinstance(value, dict):
        return checked_triangles("A mesh's", value["vertices"], value["faces"] or None)
    elif isinstance(value, dict) and _fields(kind):
        return kind(**{name: _decoded(part, _fields(kind)[name]) for name, part in value.items()})
    raise TypeError(f"{str(value)[:50]} is not a {getattr(kind, '__name__', kind)}")


def _checksum(content: Any) -> str:
    """Of the values alone: it outlasts other spacing, order of keys and spelling of numbers."""
    numbers_alike = json.loads(json.dumps(content), parse_int=float, parse_float=lambda text: float(text) + 0.0)
    return hashlib.sha256(json.dumps(numbers_alike, sort_keys=True).encode()).hexdigest()


def _laid_out(value: Any, indent: str = "") -> str:
    """JSON with a line for each field, and for each joint, frame or shape."""
    inner = indent + " "
    if isinstance(value, dict):
        lines = (f"{inner}{json.dumps(name)}: {_laid_out(part, inner)}" for name, part in value.items())
        return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict | list):
        return "[\n" + ",\n".join(inner + json.dumps(part) for part in value) + f"\n{indent}]"
    return json.dumps(value)
