"""Loads a robot from a file or from text, whichever format it is in."""

import contextlib
import functools
import inspect
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jrbd._arrays import check_flag
from jrbd._building.description import Description
from jrbd._errors import Error, ModelError
from jrbd._files.document import Element, cleaned, parse, read_text
from jrbd._files.json_file import from_json, with_actuated
from jrbd._files.limits import MAX_BYTES, MAX_JSON_BYTES
from jrbd._files.mesh_paths import checked_folders, find_mesh
from jrbd._files.mjcf.compile import Compiled, compile_mjcf, mujoco_module
from jrbd._files.mjcf.read import read_mjcf
from jrbd._files.mjcf.source import Source
from jrbd._files.srdf import with_srdf
from jrbd._files.surprises import note_surprises
from jrbd._files.urdf.read import read_urdf
from jrbd._files.xacro_file import Arguments, expanded, is_xacro
from jrbd._model.robot import Robot
from jrbd.spatial._conventions import Convention

_BLANK = "\ufeff \t\r\n"
_SRDF_TAGS = ("disable_collisions", "end_effector", "group", "group_state", "passive_joint", "virtual_joint")


class Reading(NamedTuple):
    """A robot, and what it was made from."""

    robot: Robot
    description: Description
    label: str
    """What messages call the source."""
    model: Any
    """The `mujoco.MjModel`; None unless the source is an MJCF."""


def load(
    source: str | os.PathLike[str],
    *,
    floating: bool = False,
    convention: Convention | None = None,
    mimic: bool = True,
    lock: Mapping[str, ArrayLike] | None = None,
    actuated: Sequence[str] | None = None,
    mesh_paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    rotors: bool = False,
    srdf: str | os.PathLike[str] | None = None,
    arguments: Mapping[str, Any] | None = None,
) -> Robot:
    """The robot in a URDF, an MJCF or a JSON file from `save`. Meshes need not exist, unless mass comes from one.

    Args:
        source: A path, or the text itself. The format is told from the content. A file whose name ends in `.xacro` is
            expanded first, which evaluates the Python expressions in it: load only those that you trust.
        floating: Whether to give the root link a free joint, named `root_joint`, if it has none.
        convention: The layout of `q` and `v`. By default `"pinocchio"` for URDF and `"mujoco"` for MJCF.
        mimic: If false, `<mimic>` is ignored and followers have coordinates of their own.
        lock: Joints to weld, each with its coordinates. Their followers are welded with them.
        actuated: The joints that `u` drives, in order. By default an MJCF's actuated joints, if each actuator
            drives one joint; else all but free joints.
        mesh_paths: Folders in which to look for meshes, or for the packages that hold them.
        rotors: Whether to read the rotor inertias and gear ratios of Drake's transmissions as armature.
        srdf: The path or the text of an SRDF, whose disabled pairs are dropped and whose states become keyframes.
        arguments: The values of a xacro file's arguments, by name.

    Raises:
        ModelError: The description is malformed or ambiguous. What is only untidy gives one `ModelWarning`.
        OSError: The file cannot be opened.
    """
    reading = _read_file(source, floating, convention, mimic, lock, actuated, mesh_paths, rotors, srdf, arguments)
    reading.description.all_findings().warn(reading.label)
    return reading.robot


def _read_file(
    source: Any,
    floating: bool,
    convention: Any,
    mimic: bool,
    lock: Any,
    actuated: Any,
    mesh_paths: Any,
    rotors: bool,
    srdf: Any,
    arguments: Any,
) -> Reading:
    check_flag("floating", floating)
    check_flag("rotors", rotors)
    folders, values, model = checked_folders(mesh_paths), Arguments(arguments), None
    text, path, label = _source_text(source, folders, values)
    if values and not is_xacro(path):
        raise Error(f"`arguments` are for a file whose name ends in `.xacro`, and {label} is not one.")
    directory = Path.cwd() if path is None else Path(os.path.realpath(path.parent))
    with _naming(label):
        if _is_json(text, path):
            robot = from_json(text, directory, folders)
            description = Description(robot.name, robot.convention, np.asarray(robot.gravity))
            given = dict(floating=floating, mimic=not mimic, lock=lock, rotors=rotors)
            _refuse_options(given | {"convention": convention not in (None, robot.convention)})
            robot = robot if actuated is None else with_actuated(robot, actuated)
        else:
            root = parse(cleaned(text))
            _refuse_other_formats(root)
            if root.tag == "robot":
                find = functools.cache(lambda name: find_mesh(name, directory, folders))
                builder = read_urdf(root, convention or "pinocchio", mimic, find, rotors)
            else:
                mjcf = Source(root, path, folders)
                compiled = compile_mjcf(mjcf, floating)
                builder, floating, model = read_mjcf(compiled, floating), False, compiled.model
                builder._description.findings.add("an `rgba` that is no colour, ignored", *mjcf.faulty_colors)
            robot, description = builder._assemble(floating, convention, mimic, lock, actuated), builder._description
            note_surprises(description, robot)
    if srdf is not None:
        with opened(srdf, folders, values) as (root, _, _):
            robot = with_srdf(robot, root, lock or (), description.findings)
    description.findings.add("an argument that the xacro never asks for, ignored", *values.unused)
    return Reading(robot, description, label, model)


def from_mujoco(
    mj_model: Any,
    *,
    floating: bool = False,
    convention: Convention | None = None,
    mimic: bool = True,
    lock: Mapping[str, ArrayLike] | None = None,
    actuated: Sequence[str] | None = None,
) -> Robot:
    """The robot that a `mujoco.MjModel` holds, with any changes made to it since it was compiled.

    The options are those of `load`. The model is not changed, and the robot shares no memory with it.
    """
    reading = _read_model(mj_model, floating, convention, mimic, lock, actuated)
    reading.description.all_findings().warn(reading.label)
    return reading.robot


def _read_model(mj_model: Any, floating: bool, convention: Any, mimic: bool, lock: Any, actuated: Any) -> Reading:
    if not isinstance(mj_model, mujoco_module().MjModel):
        raise Error(
            f"`mj_model` is a {type(mj_model).__name__}, expected a `mujoco.MjModel`. "
            "Compile an `MjSpec` first; for a path or XML text, use `jrbd.load`."
        )
    check_flag("floating", floating)
    with _naming("MuJoCo model"):
        builder = read_mjcf(Compiled(mj_model, {}, []), floating)
        robot = builder._assemble(False, convention, mimic, lock, actuated)
    note_surprises(builder._description, robot)
    return Reading(robot, builder._description, f"MuJoCo model {robot.name!r}", mj_model)


def read(source: Any, **options: Any) -> Reading:
    """What `load` or, for a model, `from_mujoco` makes of a source and these options. It does not warn."""
    is_model = type(source).__module__.startswith("mujoco")
    arguments = inspect.signature(from_mujoco if is_model else load).bind(source, **options)
    arguments.apply_defaults()
    return (_read_model if is_model else _read_file)(**arguments.arguments)


def _refuse_other_formats(root: Element) -> None:
    if root.tag == "sdf":
        raise ModelError(
            "This is SDF, Gazebo's format, and jrbd reads URDF and MJCF. Convert it to MJCF with `sdf2mjcf`, of the "
            "`sdformat-mjcf` package, or to URDF with ROS's `sdformat_urdf`."
        )
    if root.tag == "robot" and not root.all("link") and any(map(root.all, _SRDF_TAGS)):
        raise ModelError("This is an SRDF, which only adds to a URDF. Load that URDF, and give this file as `srdf`.")
    if root.tag == "mujocoinclude":
        raise ModelError("The root element is <mujocoinclude>: this is a fragment. Load the file that includes it.")
    if root.tag not in ("robot", "mujoco"):
        raise ModelError(f"The root element is <{root.tag}>, expected <robot> (URDF) or <mujoco> (MJCF).")


def _refuse_options(is_given: Mapping[str, Any]) -> None:
    for option in filter(is_given.get, is_given):
        raise ModelError(f"`{option}` cannot be used, since a JSON file holds a robot that is already assembled.")


def _is_json(text: str, path: Path | None) -> bool:
    first = text.lstrip(_BLANK)[:1]
    return first == "{" or (first != "<" and path is not None and path.suffix.lower() == ".json")


def _source_text(
    source: str | os.PathLike[str], folders: Sequence[Path], arguments: Arguments
) -> tuple[str, Path | None, str]:
    """The text of a source with any xacro expanded, its path if it has one, and what messages call it."""
    if not isinstance(source, str | os.PathLike):
        raise Error(f"`source` is a {type(source).__name__}, expected a path or XML text.")
    if isinstance(source, str) and (source.lstrip(_BLANK)[:1] in ("<", "") or "\n" in source):
        return source, None, "JSON text" if _is_json(source, None) else "XML text"
    path = Path(os.path.expanduser(source))
    with _naming(str(path)):
        if is_xacro(path):
            return expanded(path, folders, arguments), path, f"{path}, once expanded"
        return read_text(path, MAX_JSON_BYTES if path.suffix.lower() == ".json" else MAX_BYTES), path, str(path)


@contextlib.contextmanager
def opened(
    source: str | os.PathLike[str], folders: Sequence[Path] = (), arguments: Arguments | None = None
) -> Iterator[tuple[Element, Path | None, str]]:
    """The root element of a path or XML text, its path, and the label that each `ModelError` in the block is given."""
    text, path, label = _source_text(source, folders, Arguments(None) if arguments is None else arguments)
    with _naming(label):
        yield parse(cleaned(text)), path, label


@contextlib.contextmanager
def _naming(label: str) -> Iterator[None]:
    """Puts the file's name before the message of a `ModelError`."""
    try:
        yield
    except ModelError as error:
        raise ModelError(f"{label}: {error}") from None
