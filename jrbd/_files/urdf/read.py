"""Reads URDF."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jrbd._building.assembly import check_joint_count
from jrbd._building.builder import Builder
from jrbd._building.description import ONE_COORDINATE, Findings
from jrbd._errors import check_count, unknown_name
from jrbd._files.document import Element
from jrbd._files.limits import MAX_LINKS, MAX_SHAPES
from jrbd._files.urdf.extensions import note_drake, note_version, note_xacro, rotor_inertias
from jrbd._files.urdf.node import ATTRIBUTES, Node
from jrbd._files.urdf.shapes import add_shapes
from jrbd._files.urdf.visuals import add_visuals
from jrbd.spatial._conventions import Convention

_KINDS = {kind: kind for kind in ("revolute", "continuous", "prismatic", "planar", "fixed", "spherical")}
_KINDS |= {"floating": "free"}
_MOMENTS, _PRODUCTS = ("ixx", "iyy", "izz"), ("ixy", "ixz", "iyz")
_FOREIGN_DYNAMICS = ("armature", "stiffness", "spring_stiffness")
"""What some simulators add to `<dynamics>`."""


def read_urdf(
    root: Element, convention: Convention, mimic: bool, find_mesh: Callable[[str], str], rotors: bool = False
) -> Builder:
    """A builder that holds the `<robot>`, with its joints in the order of the convention's library."""
    _check_size(root)
    builder = Builder(root.attributes.get("name") or "robot")
    findings = builder._description.findings
    Node(root, ("robot", builder._description.name), findings)

    def named(tag: str) -> list[tuple[str, Node]]:
        names = [Node(element, (tag, ""), Findings()).text("name") for element in root.all(tag)]
        return [(name, Node(e, (tag, name), findings)) for name, e in zip(names, root.all(tag))]

    links, joints = named("link"), named("joint")
    if convention == "pinocchio":
        joints.sort(key=lambda joint: joint[0])
    note_version(root, findings)
    note_drake(root, findings, rotors)
    armatures = rotor_inertias(root, findings) if rotors else {}
    for name, link in links:
        _add_link(builder, name, link)
    for name, joint in joints:
        _add_joint(builder, name, joint, mimic, armatures.get(name, 0.0))
    _add_undeclared_world(builder)
    note_xacro(root, builder._description)
    add_visuals(builder, root, links, find_mesh)
    add_shapes(builder, links, find_mesh)

    entries = builder._description.joints
    fixed = {name for name, joint in entries.items() if joint.kind == "fixed"}
    findings.add("mimic of a fixed joint, held at its offset", *(j.name for j in entries.values() if j.mimic in fixed))
    return builder


def _check_size(root: Element) -> None:
    links, joints = root.all("link"), root.all("joint")
    check_joint_count(sum(joint.attributes.get("type") != "fixed" for joint in joints))
    check_count("links", len(links), MAX_LINKS)
    check_count("joints", len(joints), MAX_LINKS)
    check_count("visuals", sum(len(link.all("visual")) for link in links), MAX_SHAPES)
    check_count("collision shapes", sum(len(link.all("collision")) for link in links), MAX_SHAPES)


def _add_undeclared_world(builder: Builder) -> None:
    """In Drake, `world` is a link that every model has."""
    description = builder._description
    hung = [name for name, joint in description.joints.items() if joint.parent == "world"]
    if hung and "world" not in description.links:
        builder.add_link("world")
        description.findings.add("a parent 'world' that is not declared, taken as the root", *hung)


def _add_link(builder: Builder, name: str, link: Node) -> None:
    inertial = link.child("inertial")
    if not inertial.element.children:
        builder.add_link(name)
        return
    com, R = inertial.origin()
    mass, inertia = inertial.child("mass", required=True).number("value"), inertial.child("inertia")
    xx, yy, zz = (inertia.number(key) if inertia else 0.0 for key in _MOMENTS)
    xy, xz, yz = (inertia.number(key, 0) for key in _PRODUCTS)
    if inertia and not all(key in inertia for key in _PRODUCTS):
        link.findings.add("missing products of inertia, taken as zero", name)
    with np.errstate(over="ignore", invalid="ignore"):  # The builder refuses what overflows.
        turned = R @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ R.T
    builder.add_link(name, mass, com, turned)


def _add_joint(builder: Builder, name: str, joint: Node, mimic: bool, armature: float) -> None:
    if (kind := _KINDS.get(joint.text("type"))) is None:
        raise joint.error(unknown_name("type", joint.text("type")[:200], _KINDS))
    parent, child = (joint.child(tag, required=True).text("link") for tag in ("parent", "child"))
    options: dict[str, Any] = dict(zip(("position", "rotation"), joint.origin()))
    if kind in (*ONE_COORDINATE, "planar"):
        options["axis"] = joint.child("axis").numbers("xyz", 3, (0, 0, 1) if kind == "planar" else (1, 0, 0))
    if kind == "planar" and "xyz" not in joint.child("axis"):
        joint.findings.add("a planar joint with no <axis>, given z as in Pinocchio (URDF's default is x)", name)
    if kind != "fixed":
        dynamics, follows = joint.child("dynamics"), mimic and joint.child("mimic")
        options |= {key: dynamics.number(key, 0) for key in ("damping", "friction")} | {"armature": armature}
        for key in _FOREIGN_DYNAMICS:
            if dynamics.element.attributes.get(key, "").strip("0. "):
                joint.findings.add(f"`{key}` in <dynamics>, which is not URDF, ignored", name)
        if follows:
            options["mimic"] = follows.text("joint")
            options |= {"multiplier": follows.number("multiplier", 1), "offset": follows.number("offset", 0)}
        options |= _limits(name, kind, joint.child("limit"), is_follower=bool(follows))
    builder.add_joint(name, kind, parent, child, **options)


def _limits(name: str, kind: str, limit: Node, is_follower: bool) -> dict[str, float]:
    lower, upper, effort, velocity = (limit.number(key, 0) for key in ATTRIBUTES["limit"])
    if is_follower:
        # They bind nothing, and serve only to tell whether its leader can take it past them.
        return {"lower": lower, "upper": upper} if lower < upper and kind in ("revolute", "prismatic") else {}
    if min(effort, velocity) < 0:
        limit.findings.add("negative effort or velocity limit, taken as no limit", name)
    limits = {key: x for key, x in (("effort_limit", effort), ("velocity_limit", velocity)) if x > 0}
    if kind not in ("revolute", "prismatic"):
        if lower != upper and kind != "continuous":
            limit.findings.add(f"position limits on a {kind} joint, ignored", name)
    elif lower < upper:
        limits |= {"lower": lower, "upper": upper}
    elif lower > upper:
        limit.findings.add("`lower` above `upper`, taken as no position limit", name)
    elif limit:
        limit.findings.add("`lower` equal to `upper`, taken as no position limit", name)
    return limits
