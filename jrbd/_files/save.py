"""Saves a robot in the format that a file's suffix names."""

import os
import shutil
import uuid
from pathlib import Path

import jax
import jax.core
import numpy as np

from jrbd._arrays import core_leaves, is_traced, usual_promotion
from jrbd._errors import Error
from jrbd._files.draft import Draft
from jrbd._files.json_file import as_json
from jrbd._files.mjcf.write import as_mjcf
from jrbd._files.urdf.write import as_urdf
from jrbd._model.robot import Robot, checked_robot

_WRITERS = {".urdf": as_urdf, ".xml": as_mjcf, ".mjcf": as_mjcf}


def save(robot: Robot, path: str | os.PathLike[str]) -> None:
    """Writes a robot as `.json`, `.urdf` or `.xml` (MJCF). If that fails, an existing file stays as it was. Host only.

    JSON keeps everything, to the last bit. URDF and MJCF are for other tools: they have the robot as it stands, with
    its base, geometry and payloads, and one `ModelWarning` names what the format cannot hold. Meshes that it cannot
    refer to are written to a folder beside the file.

    Raises:
        Error: The suffix is unknown, or the robot is traced. For URDF and MJCF, it has batch axes.
        OSError: The file cannot be written.
    """
    path = check_destination(path)
    if is_traced(checked_robot(robot)):
        raise Error("`save` runs on the host, so `robot` cannot be traced. Call it outside `jit` and `grad`.")
    if path.suffix.lower() == ".json":
        _write_whole(path, as_json(robot))
        return
    for field, leaf, shape in core_leaves(robot):
        if np.shape(leaf) != shape or not np.isfinite(leaf).all():
            raise Error(
                f"`robot.{field.lstrip('_')}` has batch axes or is not finite. A {path.suffix} holds one robot."
            )
    with jax.enable_x64(True), jax.core.eval_context(), usual_promotion():
        draft = Draft(robot, path)
        text = _WRITERS[path.suffix.lower()](draft)
    for file, mesh in draft.meshes.items():
        file.parent.mkdir(exist_ok=True)
        _write_whole(file, mesh)
    _write_whole(path, text)
    draft.findings.warn(f"{path} cannot hold all of the robot")


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Lets a command refuse a path before it does its work."""
    if not isinstance(path, str | os.PathLike):
        raise Error(f"`path` is a {type(path).__name__}, expected the path of a file.")
    path = Path(os.path.expanduser(path))
    if path.suffix.lower() not in (".json", *_WRITERS):
        raise Error(f"{path}: the name must end in .json, .urdf or .xml (MJCF), which tells the format.")
    os.stat(path.absolute().parent)
    return path


def _write_whole(path: Path, text: str) -> None:
    """The text goes to a new file, which takes the old one's place only when it is complete."""
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("x", encoding="utf-8", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        os.replace(temporary, target)
    except OSError as error:
        error.filename, error.filename2 = str(path), None
        raise
    finally:
        temporary.unlink(missing_ok=True)
