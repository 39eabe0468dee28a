"""Expands a xacro file with xacrodoc, which needs no ROS."""

import os
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jrbd._errors import Error, ModelError
from jrbd._files.document import cleaned, read_text
from jrbd._files.mesh_paths import find_package

_LOCK = threading.Lock()
"""xacro keeps its state in its modules."""


class Arguments(dict[str, str]):
    """The values of `<xacro:arg>`, as text. They remember which of them xacro never asked for."""

    def __init__(self, arguments: Any) -> None:
        if not isinstance(arguments, Mapping | None) or not all(isinstance(name, str) for name in arguments or ()):
            raise Error(f"`arguments` is {arguments!r}, expected a dictionary like {{'name': value}}.")
        super().__init__(
            {name: str(x).lower() if isinstance(x, bool) else str(x) for name, x in (arguments or {}).items()}
        )
        self.unused = list(self)

    def __contains__(self, name: object) -> bool:
        self.unused = [each for each in self.unused if each != name]
        return super().__contains__(name)

    def __getitem__(self, name: str) -> str:
        self.__contains__(name)
        return super().__getitem__(name)


def is_xacro(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() == ".xacro"


def expanded(path: Path, folders: Sequence[Path], arguments: Arguments) -> str:
    try:
        import xacro
        import xacrodoc
    except ImportError:
        raise ImportError("Expanding xacro needs xacrodoc, which jrbd's `xacro` extra installs.") from None
    text, directory, missing = cleaned(read_text(path)), Path(os.path.realpath(path.parent)), []

    def package_folder(name: str) -> str:
        if (folder := find_package(name, directory, folders)) is None:
            missing.append(name)
            raise LookupError(name)
        return folder.as_posix()

    with _LOCK:
        # xacrodoc's own search remembers a package from one file to the next, and does not look where meshes are.
        own_search, xacrodoc.packages.get_path = xacrodoc.packages.get_path, package_folder
        xacro.init_stacks(str(directory / path.name))  # Includes are relative to it.
        try:
            return xacrodoc.XacroDoc.from_string(text, subargs=arguments, resolve_packages=False).dom.toxml()
        except Exception as error:  # An expression can raise anything.
            if missing:
                raise ModelError(f"The package {missing[0]!r} is not found. Give its folder in `mesh_paths`.") from None
            cause = " ".join(str(error).split()).rstrip(".")
            inside = "".join(f", in {file}" for file in (xacro.filestack or [])[1:][-1:])
            advice = " Give it in `arguments`, or as NAME:=VALUE to a command." if "substitution arg" in cause else ""
            raise ModelError(f"xacro cannot expand it{inside}: {cause}.{advice}") from None
        finally:
            xacrodoc.packages.get_path = own_search
            xacro.init_stacks(None)
