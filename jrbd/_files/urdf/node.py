"""Reads the values of a URDF's elements, with errors that say where they are."""

import difflib
import functools
import math
import re
from typing import Any

import numpy as np

from jrbd._building.description import Findings
from jrbd._errors import ModelError
from jrbd._files.document import RUN_XACRO, XACRO, Element
from jrbd.spatial._host import quaternion_rotation, rpy_rotation

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MOST_COUNTED = 100
CHILDREN = {
    "robot": ("link", "joint"),
    "link": ("inertial",),
    "inertial": ("origin", "mass", "inertia"),
    "joint": ("parent", "child", "origin", "axis", "limit", "dynamics", "mimic"),
}
ATTRIBUTES = {
    "origin": ("xyz", "rpy", "quat_xyzw"),
    "axis": ("xyz",),
    "limit": ("lower", "upper", "effort", "velocity"),
    "dynamics": ("damping", "friction"),
    "mimic": ("joint", "multiplier", "offset"),
}


@functools.lru_cache(maxsize=1024)
def _meant(name: str, known: tuple[str, ...]) -> str | None:
    """The known name of which `name` looks like a slip."""
    if ":" in name or len(name) > 1.5 * max(map(len, known)):
        return None
    return next(iter(difflib.get_close_matches(name.lower(), known, 1, 0.66 if len(name) == 3 else 0.8)), None)


class Node:
    """An element, which may be absent, whose errors name the link or joint that it belongs to."""

    def __init__(self, element: Element | None, owner: tuple[str, str], findings: Findings) -> None:
        self.element, self.owner, self.findings = element or Element("", {}, 0), owner, findings
        tag = self.element.tag
        for names, known in (
            ([child.tag for child in self.element.children], CHILDREN.get(tag, ())),
            (self.element.attributes, ATTRIBUTES.get(tag, ())),
        ):
            # Other tools' additions are ignored, but a slip of the pen would lose a value without a word.
            for name in names:
                if known and name not in known and (meant := _meant(name, known)):
                    findings.add(f"{name!r} in <{tag}> is ignored (is {meant!r} meant?)", owner[1])

    def __bool__(self) -> bool:
        return bool(self.element.tag)

    def __contains__(self, attribute: str) -> bool:
        return attribute in self.element.attributes

    def error(self, cause: str) -> ModelError:
        role, name = self.owner
        owner = f"{role.capitalize()} {name!r}, " if name else ""
        return ModelError(f"{owner}<{self.element.tag}> on line {self.element.line}: {cause}")

    def child(self, tag: str, required: bool = False) -> "Node":
        found = self.element.all(tag)
        if required and not found:
            raise self.error(f"there is no <{tag}>.")
        if len({repr([(e.tag, sorted(e.attributes.items())) for e in each.walk()]) for each in found}) > 1:
            self.findings.add(f"several <{tag}> that differ, of which the first is taken", self.owner[1])
        return Node(found[0] if found else None, self.owner, self.findings)

    def text(self, attribute: str) -> str:
        text = self.element.attributes.get(attribute, "")
        if not text.strip():
            raise self.error(f"`{attribute}` is missing or empty.")
        if XACRO.search(text):
            raise self.error(f'{attribute}="{text[:200]}" {RUN_XACRO}')
        return text

    def numbers(self, attribute: str, size: int, default: Any = None) -> np.ndarray:
        if attribute not in self and default is not None:
            return np.full(size, default, float)
        text = self.text(attribute)
        words, quoted = text.split(maxsplit=_MOST_COUNTED), f'{attribute}="{text[:200]}"'
        for word in words[:_MOST_COUNTED]:
            if not _NUMBER.fullmatch(word) or not math.isfinite(float(word)):
                hint = " Use a point for decimals, and spaces between numbers." if "," in word else ""
                raise self.error(f"in {quoted}, {word[:50]!r} is not a finite number.{hint}")
        if len(words) != size:
            count = len(words) if len(words) <= _MOST_COUNTED else f"over {_MOST_COUNTED}"
            raise self.error(f"{quoted} holds {count} numbers, expected {size}.")
        return np.array([float(word) for word in words])

    def number(self, attribute: str, default: float | None = None) -> float:
        return self.numbers(attribute, 1, default).item()

    def origin(self) -> tuple[np.ndarray, np.ndarray]:
        origin = self.child("origin")
        if "quat_xyzw" not in origin:
            return origin.numbers("xyz", 3, 0), rpy_rotation(origin.numbers("rpy", 3, 0))
        quaternion = origin.numbers("quat_xyzw", 4)
        if "rpy" in origin or not quaternion.any():
            raise origin.error("expected either `rpy` or a `quat_xyzw` that is not zero.")
        return origin.numbers("xyz", 3, 0), quaternion_rotation(quaternion)
