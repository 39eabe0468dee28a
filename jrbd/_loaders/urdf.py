"""Reads URDF."""

import difflib
import math
import re
from typing import Any

import numpy as np

from jrbd._errors import ModelError, unknown_name
from jrbd._loaders.document import RUN_XACRO, XACRO, Element
from jrbd._model.builder import Builder
from jrbd._model.description import ONE_COORDINATE, Findings
from jrbd._model.poses import quaternion_rotation, rpy_rotation
from jrbd.spatial._conventions import Convention

_KINDS = {kind: kind for kind in ("revolute", "continuous", "prismatic", "planar", "fixed", "spherical")}
_KINDS |= {"floating": "free"}
_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_MOMENTS = ("ixx", "ixy", "ixz", "iyy", "iyz", "izz")
_CHILDREN = {
    "robot": ("link", "joint"),
    "link": ("inertial",),
    "inertial": ("origin", "mass", "inertia"),
    "joint": ("parent", "child", "origin", "axis", "limit", "dynamics", "mimic"),
}
_ATTRIBUTES = {
    "origin": ("xyz", "rpy", "quat_xyzw"),
    "axis": ("xyz",),
    "limit": ("lower", "upper", "effort", "velocity"),
    "dynamics": ("damping", "friction"),
    "mimic": ("joint", "multiplier", "offset"),
}


class _Node:
    """An element, which may be absent, whose errors name the link or joint that it belongs to."""

    def __init__(self, element: Element | None, owner: tuple[str, str], findings: Findings) -> None:
        self.element, self.owner, self.findings = element or Element("", {}, 0), owner, findings
        tag = self.element.tag
        for names, known in (
            ([child.tag for child in self.element.children], _CHILDREN.get(tag, ())),
            (self.element.attributes, _ATTRIBUTES.get(tag, ())),
        ):
            # Other tools' additions are ignored, but a slip of the pen would lose a value without a word.
            for name in names:
                if known and name not in known and ":" not in name and len(name) < 20:
                    for meant in difflib.get_close_matches(name.lower(), known, 1, 0.66 if len(name) == 3 else 0.8):
                        findings.add(f"{name!r} in <{tag}> is ignored (is {meant!r} meant?)", owner[1])

    def __bool__(self) -> bool:
        return bool(self.element.tag)

    def __contains__(self, attribute: str) -> bool:
        return attribute in self.element.attributes

    def error(self, cause: str) -> ModelError:
        role, name = self.owner
        owner = f"{role.capitalize()} {name!r}, " if name else ""
        return ModelError(f"{owner}<{self.element.tag}> on line {self.element.line}: {cause}")

    def child(self, tag: str, required: bool = False) -> "_Node":
        found = self.element.all(tag)
        if required and not found:
            raise self.error(f"there is no <{tag}>.")
        if len({repr([(e.tag, sorted(e.attributes.items())) for e in each.walk()]) for each in found}) > 1:
            raise self.error(f"there are {len(found)} <{tag}> elements that differ, expected one.")
        return _Node(found[0] if found else None, self.owner, self.findings)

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
        words, quoted = text.split(), f'{attribute}="{text[:200]}"'
        for word in words:
            if not _NUMBER.fullmatch(word) or not math.isfinite(float(word)):
                hint = " Use a point for decimals, and spaces between numbers." if "," in word else ""
                raise self.error(f"in {quoted}, {word[:50]!r} is not a finite number.{hint}")
        if len(words) != size:
            raise self.error(f"{quoted} holds {len(words)} numbers, expected {size}.")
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


def read_urdf(root: Element, convention: Convention, mimic: bool) -> Builder:
    """A builder that holds the `<robot>`, with its joints in the order of the convention's library."""
    builder = Builder(root.attributes.get("name") or "robot")
    findings = builder._description.findings
    _Node(root, ("robot", builder._description.name), findings)

    def named(tag: str) -> list[tuple[str, _Node]]:
        names = [_Node(element, (tag, ""), Findings()).text("name") for element in root.all(tag)]
        return [(name, _Node(e, (tag, name), findings)) for name, e in zip(names, root.all(tag))]

    links, joints = named("link"), named("joint")
    if convention == "pinocchio":
        joints.sort(key=lambda joint: joint[0])
    for name, link in links:
        _add_link(builder, name, link)
    for name, joint in joints:
        _add_joint(builder, name, joint, mimic)
    _refuse_xacro(root)

    entries = builder._description.joints
    fixed = {name for name, joint in entries.items() if joint.kind == "fixed"}
    findings.add("mimic of a fixed joint, held at its offset", *(j.name for j in entries.values() if j.mimic in fixed))
    return builder


def _refuse_xacro(root: Element) -> None:
    """Refuses macros wherever they could stand for links, joints or their values."""
    prefixes = {"xacro:"} | {f"{k[6:]}:" for k, v in root.attributes.items() if k[:6] == "xmlns:" and "xacro" in v}
    pending = [root]
    while pending:
        for element in pending.pop().children:
            if element.tag.startswith(tuple(prefixes)):
                name = f" {element.attributes['name']!r}" if "name" in element.attributes else ""
                raise ModelError(f"<{element.tag}>{name} on line {element.line} {RUN_XACRO}")
            if element.tag in _CHILDREN:
                pending.append(element)


def _add_link(builder: Builder, name: str, link: _Node) -> None:
    inertial = link.child("inertial")
    if not inertial.element.children:
        builder.add_link(name)
        return
    com, R = inertial.origin()
    mass, inertia = inertial.child("mass", required=True).number("value"), inertial.child("inertia")
    xx, xy, xz, yy, yz, zz = (inertia.number(key) if inertia else 0.0 for key in _MOMENTS)
    with np.errstate(over="ignore", invalid="ignore"):  # The builder refuses what overflows.
        turned = R @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ R.T
    builder.add_link(name, mass, com, turned)


def _add_joint(builder: Builder, name: str, joint: _Node, mimic: bool) -> None:
    if (kind := _KINDS.get(joint.text("type"))) is None:
        raise joint.error(unknown_name("type", joint.text("type")[:200], _KINDS))
    parent, child = (joint.child(tag, required=True).text("link") for tag in ("parent", "child"))
    options: dict[str, Any] = dict(zip(("position", "rotation"), joint.origin()))
    if kind in (*ONE_COORDINATE, "planar"):
        options["axis"] = joint.child("axis").numbers("xyz", 3, (0, 0, 1) if kind == "planar" else (1, 0, 0))
    if kind != "fixed":
        dynamics, follows = joint.child("dynamics"), mimic and joint.child("mimic")
        options |= {key: dynamics.number(key, 0) for key in ("damping", "friction")}
        if follows:
            options["mimic"] = follows.text("joint")
            options |= {"multiplier": follows.number("multiplier", 1), "offset": follows.number("offset", 0)}
        options |= _limits(name, kind, joint.child("limit"), ignored=bool(follows))
    builder.add_joint(name, kind, parent, child, **options)


def _limits(name: str, kind: str, limit: _Node, ignored: bool) -> dict[str, float]:
    lower, upper, effort, velocity = (limit.number(key, 0) for key in _ATTRIBUTES["limit"])
    if ignored:
        return {}
    if min(effort, velocity) < 0:
        limit.findings.add("negative effort or velocity limit, taken as no limit", name)
    limits = {key: x for key, x in (("effort_limit", effort), ("velocity_limit", velocity)) if x > 0}
    if kind not in ("revolute", "prismatic"):
        if lower != upper and kind != "continuous":
            limit.findings.add(f"position limits on a {kind} joint, ignored", name)
    elif lower != upper:
        limits |= {"lower": lower, "upper": upper}
    elif limit:
        limit.findings.add("`lower` equal to `upper`, taken as no position limit", name)
    return limits
