"""Finds the mesh files that a description names, without opening them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jrbd._errors import Error

_PACKAGE = re.compile(r"(?:package|model)://+([^/]+)/+(.*)")


def checked_folders(mesh_paths: Any) -> list[Path]:
    """The `mesh_paths` option, which is one folder or several, as absolute paths."""
    folders = [mesh_paths] if isinstance(mesh_paths, str | os.PathLike) else [] if mesh_paths is None else mesh_paths
    if not isinstance(folders, Sequence) or not all(isinstance(each, str | os.PathLike) for each in folders):
        raise Error(f"`mesh_paths` is {mesh_paths!r}, expected a folder or a list of folders.")
    paths = [Path(os.path.expanduser(each)).absolute() for each in folders]
    for path in paths:
        if not os.path.isdir(path):
            raise Error(f"`mesh_paths`: there is no folder {path}.")
    return paths


def on_disk(name: str) -> str:
    """The path that a description means by `name`: its bytes are UTF-8 in any locale, as in MuJoCo and ROS."""
    return os.fsdecode(name.encode())


def asset_path(asset: Any) -> str:
    """The file of a mesh or height field in a `mujoco.MjSpec`."""
    try:
        return on_disk(asset.file)
    except UnicodeDecodeError as error:  # A folder's name is not UTF-8.
        return os.fsdecode(error.object)


def in_folders(name: str, folders: Sequence[Path]) -> str | None:
    """The file under one of `folders` that the longest ending of the path `name` leads to."""
    parts = [part for part in re.split(r"[/\\]", name) if part][-20:]
    return _first(folder.joinpath(*parts[i:]) for i in range(len(parts)) for folder in folders)


def find_mesh(name: str, directory: Path, folders: Sequence[Path]) -> str:
    """The file that a URDF in `directory` means by `name`. If there is none, what to report as missing."""
    name = on_disk(name).strip().replace("\\", "/").removeprefix("file://")
    if address := _PACKAGE.fullmatch(name):
        package, rest = address.groups()
        return (
            _first(folder / package / rest for folder in folders)
            or _first(root / rest for root in _package_roots(package, directory))
            or in_folders(rest, folders)
            or name
        )
    if "://" in name:  # Nothing is downloaded.
        return in_folders(name, folders) or name
    return _first(iter([directory / name])) or in_folders(name, folders) or str(directory / name)


def find_package(package: str, directory: Path, folders: Sequence[Path]) -> Path | None:
    """The folder of a ROS package that a description in `directory` names."""
    inside = [folder / package for folder in folders]
    itself = [folder for folder in folders if package in (folder.name, _package_name(folder))]
    # A package often holds a folder of its own name, for its Python code, so a manifest counts for more than a name.
    found = list(filter(os.path.isdir, [*inside, *itself, *_package_roots(package, directory)]))
    return next((folder for folder in found if _package_name(folder) == package), found[0] if found else None)


def _first(paths: Iterator[Path]) -> str | None:
    # A real path is the same however the description was reached, so that two loads share their compiled code.
    # The file itself may be a link, whose target's name need not tell the format.
    found = next(filter(os.path.isfile, paths), None)
    return None if found is None else os.path.join(os.path.realpath(found.parent), found.name)


def _package_roots(package: str, directory: Path) -> Iterator[Path]:
    """Where a ROS package may be: around the description, then in the workspaces that ROS's variables list."""
    above = (directory, *directory.parents)
    yield from (folder / package for folder in above)
    yield from (folder for folder in above if _package_name(folder) == package)
    for variable, inside in (("ROS_PACKAGE_PATH", ""), ("AMENT_PREFIX_PATH", "share")):
        for entry in filter(None, os.environ.get(variable, "").split(os.pathsep)):
            yield Path(entry, inside, package)
            if Path(entry).name == package:
                yield Path(entry)


def _package_name(folder: Path) -> str | None:
    """The name in a folder's manifest, which need not be the folder's own."""
    if not os.path.isfile(folder / "package.xml"):
        return None
    try:
        with (folder / "package.xml").open(encoding="utf-8", errors="replace") as manifest:
            found = re.search(r"<name>\s*([\w.-]+)\s*</name>", manifest.read(2**16))
    except OSError:
        return None
    return found[1] if found else None
