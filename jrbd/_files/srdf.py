"""Reads what an SRDF adds to a robot: the pairs of links that are not tested, and named states."""

import dataclasses
from collections.abc import Container

import numpy as np

from jrbd._building.description import ROOT_JOINT, Findings, configuration, in_convention, sizes
from jrbd._errors import ModelError
from jrbd._files.document import RUN_XACRO, Element
from jrbd._files.urdf.node import Node
from jrbd._model.robot import Robot

_PAIR_TAGS = ("disable_collisions", "enable_collisions", "disable_default_collisions")


def with_srdf(robot: Robot, root: Element, locked: Container[str], findings: Findings) -> Robot:
    """The robot without the SRDF's disabled pairs, and with its states as keyframes."""
    if root.tag != "robot" or root.all("link"):
        raise ModelError("This is no SRDF, whose root element is a <robot> that has no <link> of its own.")
    for element in root.walk():
        if element.tag.startswith("xacro:"):
            raise ModelError(f"<{element.tag}> on line {element.line} {RUN_XACRO}")
        if "collision" in element.tag and element.tag not in _PAIR_TAGS:
            findings.add("an unknown element of the SRDF, ignored", element.tag)

    keyframes = _keyframes(robot, root, locked, findings)
    robot = dataclasses.replace(robot, _tree=dataclasses.replace(robot._tree, keyframes=keyframes))
    return robot.without_collisions(_disabled_pairs(robot, root, findings))


def _disabled_pairs(robot: Robot, root: Element, findings: Findings) -> list[tuple[str, ...]]:
    def links(tag: str, *attributes: str) -> set[tuple[str, ...]]:
        nodes = [Node(element, (tag, ""), findings) for element in root.all(tag)]
        rows = {tuple(sorted(map(node.text, attributes))) for node in nodes}
        unknown = {link for row in rows for link in row} - robot._tree.frame_indices.keys()
        findings.add("a link of the SRDF that the robot lacks, ignored", *sorted(unknown))
        return {row for row in rows if unknown.isdisjoint(row)}

    # A link may be disabled against all others, of which some are then enabled again.
    frames = {shape.frame for shape in robot.shapes}
    pairs = {
        tuple(sorted((link, frame))) for (link,) in links("disable_default_collisions", "link") for frame in frames
    }
    pairs -= links("enable_collisions", "link1", "link2")
    return sorted(pairs | links("disable_collisions", "link1", "link2"))


def _keyframes(
    robot: Robot, root: Element, locked: Container[str], findings: Findings
) -> tuple[tuple[str, tuple[float, ...]], ...]:
    """States of one name are one keyframe. Where they disagree, the later is named `group/name`."""
    keyframes = dict(robot._tree.keyframes)
    bases = {joint.attributes.get("name") for joint in root.all("virtual_joint")} - set(robot.joint_names)
    states: dict[str, dict[str, tuple[float, ...]]] = {}
    for element in root.all("group_state"):
        name = Node(element, ("state", ""), findings).text("name")
        state = {}
        for node in (Node(joint, ("state", name), findings) for joint in element.all("joint")):
            joint = ROOT_JOINT if node.text("name") in bases else node.text("name")
            if joint not in locked and (values := _coordinates(robot, joint, node)) is not None:
                state[joint] = values
        if name in keyframes or any(state.get(joint, q) != q for joint, q in states.get(name, {}).items()):
            name = f"{element.attributes.get('group', 'srdf')}/{name}"
        states.setdefault(name, {}).update(state)

    for name, state in states.items():
        q = list(robot._tree.neutral)
        for joint, values in state.items():
            q[robot.q_slice(joint)] = values
        keyframes[name] = tuple(q)
    return tuple(keyframes.items())


def _coordinates(robot: Robot, name: str, node: Node) -> tuple[float, ...] | None:
    """A joint's part of a state, whose quaternions are xyzw. None if the robot has no such coordinates."""
    joint = next((joint for joint in robot._tree.joints if joint.name == name), None)
    if joint is None and name != ROOT_JOINT:
        node.findings.add("a joint in a state of the SRDF that is fixed or unknown, ignored", name)
    if joint is None or joint.leader is not None:
        return None
    try:
        given: np.ndarray = node.numbers("value", sizes(joint.kind)[0])
        values = configuration(f"State {node.owner[1]!r}", joint.kind, given, "pinocchio")
    except ModelError as error:
        node.findings.add(f"a joint in a state of the SRDF is left neutral ({str(error).rstrip('.')})", name)
        return None
    return tuple(in_convention(joint.kind, values, robot.convention).tolist())
