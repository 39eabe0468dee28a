"""Gathers an MJCF and the files that it includes into plain XML for MuJoCo, less what has no bearing on dynamics.

MuJoCo could open the files itself, but it reads only UTF-8, has no limits on size, and needs every texture.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import quoteattr

from jrbd._errors import ModelError, check_count
from jrbd._files.document import RUN_XACRO, XACRO, Element, cleaned, parse, read_text
from jrbd._files.limits import MAX_BYTES, MAX_COPIES, MAX_ELEMENTS, MAX_FILE_DEPTH, MAX_FILES
from jrbd._files.mesh_paths import in_folders, on_disk
from jrbd._files.mjcf.materials import Color, number_materials
from jrbd._files.mjcf.size import Size, checked_size

_IGNORED = {"camera", "custom", "light", "material", "sensor", "size", "skin", "texture", "visual"}
_DROPPED = re.compile(r"meshdir|assetdir|texturedir|strippath|xmlns|.*:.*")
_HOLDS_A_NAME = re.compile(
    r"name|material|\w*class|model|prefix|sep|file|mesh|hfield|instance|key|value|frame|flex"
    r"|(joint\w*|\w*site|body|geom|tendon)[12]?"
)
_NOT_FINITE = re.compile(r"(?i)(?<!\S)[+-]?(nan(\(\w*\))?|inf|infinity)(?!\S)")


class Source:
    """The XML of a model and of those that it attaches, with one element on each line.

    Attributes:
        text: The model itself.
        models: The models that it attaches, by the file names that `text` gives them.
        colors: The colour of the material of a geom, by the number that `text` gives in its place.
        faulty_colors: Where there was an `rgba` that is no colour.
    """

    def __init__(self, root: Element, path: Path | None, mesh_folders: Sequence[Path] = ()) -> None:
        self.models: dict[str, bytes] = {}
        self.colors: list[Color | None] = [None]
        self._mesh_folders, self._miscolored = mesh_folders, []
        # No two models use the same line, so that a line in one of MuJoCo's messages tells the file too.
        self._places: list[str] = []
        self._paths: dict[Element, Path] = {}
        self._files = self._bytes = self._copies = 0
        directory = Path.cwd() if path is None else path.absolute().parent
        self.text, _ = self._model(root, directory, () if path is None else (path.resolve(),))
        self.faulty_colors = [self._place(element) for element in self._miscolored]

    def located(self, message: str) -> str:
        """One of MuJoCo's messages on one line, with the lines and files that the user knows."""

        def place(match: re.Match[str]) -> str:
            return self._places[int(match[1]) - 1] if 0 < int(match[1]) <= len(self._places) else ""

        message = re.sub(r"\b(XML )?Error: ", "", message)
        return ". ".join(re.sub(r"\bline (\d+)", place, line).strip(" .") for line in message.strip().splitlines())

    def _place(self, element: Element) -> str:
        return f"line {element.line}" + (f" of {self._paths[element]}" if element in self._paths else "")

    def _error(self, element: Element, cause: str) -> ModelError:
        name = f" {element.attributes['name']!r}" if "name" in element.attributes else ""
        return ModelError(f"<{element.tag}>{name} on {self._place(element)}: {cause}")

    def _model(self, root: Element, directory: Path, callers: tuple[Path, ...]) -> tuple[bytes, Size]:
        """A whole model's text, and its size."""
        self._include(root, directory, callers)
        number_materials(root, self.colors, self._miscolored)
        self._prune(root)
        self._resolve_assets(root, directory)
        sizes = {}
        for element in [model for asset in root.all("asset") for model in asset.all("model")]:
            path, attached = self._read(element, directory, callers)
            if attached.tag != "mujoco":
                raise self._error(element, f"the root element of {path} is <{attached.tag}>, expected <mujoco>.")
            name = element.attributes.get("name", attached.attributes.get("model", "MuJoCo Model"))
            text, sizes[name] = self._model(attached, path.parent, (*callers, path.resolve()))
            element.attributes["file"] = f"model_{len(self.models)}.xml"
            self.models[element.attributes["file"]] = text
        size = checked_size(root, sizes, self._error)
        self._copies += size["copies"]
        check_count("copied elements", self._copies, MAX_COPIES)
        return self._write(root), size

    def _find(self, element: Element, name: str, directory: Path) -> Path:
        """As in MuJoCo, a file is sought from the model's folder, and then from that of the file that names it."""
        folders = [directory, self._paths[element].parent] if element in self._paths else [directory]
        paths = [folder / name.replace("\\", "/") for folder in folders]
        return next(filter(os.path.isfile, paths), paths[0])

    def _read(self, element: Element, directory: Path, callers: tuple[Path, ...]) -> tuple[Path, Element]:
        """The file that an element names, and its root."""
        if not element.attributes.get("file"):
            raise self._error(element, "`file` is missing or empty.")
        path = self._find(element, on_disk(element.attributes["file"]), directory)
        if not os.path.isfile(path):
            raise self._error(element, f"there is no file {path}.")
        if path.resolve() in callers:
            raise self._error(element, f"{path} includes itself, in a cycle.")
        self._files, self._bytes = self._files + 1, self._bytes + path.stat().st_size
        if self._files > MAX_FILES or len(callers) > MAX_FILE_DEPTH or self._bytes > MAX_BYTES:
            limits = f"{MAX_FILES} files, {MAX_FILE_DEPTH} deep and {MAX_BYTES >> 20} MiB in all"
            raise self._error(element, f"the included files pass the limit of {limits}.")
        try:
            root = parse(cleaned(read_text(path)))
        except (ModelError, OSError) as error:
            raise self._error(element, f"{path}: {error}") from None
        self._paths |= dict.fromkeys(root.walk(), path)
        check_count("elements in included files", len(self._paths), MAX_ELEMENTS)
        return path, root

    def _include(self, root: Element, directory: Path, callers: tuple[Path, ...]) -> None:
        for parent in [element for element in root.walk() if element.all("include")]:
            children = []
            for child in parent.children:
                if child.tag == "include":
                    path, included = self._read(child, directory, callers)
                    self._include(included, directory, (*callers, path.resolve()))
                    children += included.children
                else:
                    children.append(child)
            parent.children = children

    def _prune(self, root: Element) -> None:
        """Drops what is ignored, and refuses the values that MuJoCo would take without an error."""
        for element in root.walk():
            if element.tag.startswith("xacro:"):
                raise self._error(element, f"this {RUN_XACRO}")
            element.children = [
                child
                for child in element.children
                if child.tag not in _IGNORED and (":" not in child.tag or child.tag.startswith("xacro:"))
            ]
            for key, text in element.attributes.items():
                if XACRO.search(text) and key != "file" and not _DROPPED.fullmatch(key):
                    raise self._error(element, f'{key}="{text[:200]}" {RUN_XACRO}')
                if not _HOLDS_A_NAME.fullmatch(key) and not _DROPPED.fullmatch(key):
                    for word in _NOT_FINITE.finditer(text):
                        if not (key.endswith("range") and "inf" in word[0].lower()):
                            raise self._error(element, f'in {key}="{text[:200]}", {word[0]!r} is not a finite number.')
        # Extensions are often there for a sensor alone, and need not be installed then.
        others = [child for child in root.children if child.tag != "extension"]
        if not any(element.tag == "plugin" for child in others for element in child.walk()):
            root.children = others

    def _resolve_assets(self, root: Element, directory: Path) -> None:
        """Makes the paths of meshes and height fields absolute, since MuJoCo is given text, which lies in no folder."""
        folder, strip = "", False
        for compiler in root.all("compiler"):
            folder = compiler.attributes.get("meshdir", compiler.attributes.get("assetdir", folder))
            strip = compiler.attributes.get("strippath", str(strip).lower()) == "true"
        folder = on_disk(folder)
        for element in root.walk():
            if element.tag in ("mesh", "hfield", "flexcomp") and (name := element.attributes.get("file")):
                name = on_disk(re.split(r"[/\\]", name)[-1] if strip else name)
                paths = [self._find(element, each, directory) for each in (os.path.join(folder, name), name)]
                is_beside_include = element in self._paths and not os.path.isfile(paths[0]) and os.path.isfile(paths[1])
                path = paths[is_beside_include]
                path = os.path.join(os.path.realpath(path.parent), path.name)
                found = None if os.path.isfile(path) else in_folders(os.path.join(folder, name), self._mesh_folders)
                # MuJoCo opens the bytes that it is given, whatever the locale. `_write` turns this back into them.
                element.attributes["file"] = os.fsencode(found or path).decode("utf-8", "surrogateescape")

    def _write(self, root: Element) -> bytes:
        parts = ["\n" * len(self._places)]
        pending: list[Element | str] = [root]
        while pending:
            element = pending.pop()
            if isinstance(element, str):
                parts.append(element)
                continue
            kept = (f" {k}={quoteattr(v)}" for k, v in element.attributes.items() if not _DROPPED.fullmatch(k))
            parts.append(f"<{element.tag}{''.join(kept)}{'' if element.children else '/'}>\n")
            self._places.append(self._place(element))
            if element.children:
                pending += [f"</{element.tag}>", *reversed(element.children)]
        return "".join(parts).encode("utf-8", "surrogateescape")
