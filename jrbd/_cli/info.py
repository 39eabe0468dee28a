"""Print a robot's tree, coordinates, limits, masses, shapes and warnings."""

import argparse
import collections
from collections.abc import Iterator, Sequence

import numpy as np

from jrbd._cli.printing import aligned, print_sections
from jrbd._cli.robot_file import add_file_arguments, load_file
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD, Joint
from jrbd.spatial._conventions import CONVENTIONS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument("--convention", choices=CONVENTIONS, help="the layout of q and v (default: the format's own)")


def run(options: argparse.Namespace) -> None:
    robot, findings = load_file(options, convention=options.convention)
    if robot._singular:
        findings.append(f"no forward dynamics, as joints move no mass: {', '.join(map(repr, robot._singular))}")
    print(f"{robot.name}: nq={robot.nq}, nv={robot.nv}, nu={robot.nu}, nb={robot.nb}, {robot.convention} convention")
    print(f"Moving mass {robot.inertia[:, 0].sum():.6g} kg, gravity {_numbers(robot.gravity)} m/s^2")
    sections = {
        "Tree": aligned(("joint", "type", "body", "mass (kg)"), list(_tree(robot))),
        "Coordinates and limits": aligned(
            ("joint", "q", "v", "u", "lower", "upper", "velocity", "effort"),
            list(_coordinates(robot)),
        ),
        "Frames": aligned(("body", "frames"), _frames(robot)),
        "Collision": _collision(robot),
        "Keyframes": [name for name, _ in robot._tree.keyframes],
        "Warnings": findings,
    }
    print_sections(sections)


def _tree(robot: Robot) -> Iterator[tuple[str, ...]]:
    """A row for each moving joint. Only a branch is indented, so that a long chain stays narrow."""
    joints = robot._tree.joints
    children: dict[int, list[int]] = {index: [] for index in range(WORLD, len(joints))}
    for index, joint in enumerate(joints):
        children[joint.parent].append(index)
    indents = {WORLD: ""}
    for index, joint in enumerate(joints):
        siblings, indent = children[joint.parent], indents[joint.parent]
        first, rest = ("", "") if len(siblings) == 1 else ("`- ", "   ") if index == siblings[-1] else ("|- ", "|  ")
        indents[index] = indent + rest
        body = ("", "") if joint.body is None else (robot.body_names[joint.body], f"{robot.inertia[joint.body, 0]:.6g}")
        yield indent + first + joint.name, _kind(joint, joints), *body


def _kind(joint: Joint, joints: Sequence[Joint]) -> str:
    if joint.leader is None:
        return joint.kind
    return f"{joint.kind}, mimics {joint.multiplier:g} * {joints[joint.leader].name} {joint.offset:+g}"


def _coordinates(robot: Robot) -> Iterator[tuple[str, ...]]:
    lower, upper, velocity, effort = robot.lower, robot.upper, robot.velocity_limit, robot.effort_limit
    places = {dof: i for i, dof in enumerate(robot.actuated_indices.tolist())}
    for joint in robot.joint_names:
        in_q, in_v = robot.q_slice(joint), robot.v_slice(joint)
        inputs = [places[dof] for dof in range(in_v.start, in_v.stop) if dof in places]
        in_u = _span(slice(inputs[0], inputs[-1] + 1)) if inputs else "-"
        limits = lower[in_q], upper[in_q], velocity[in_v], effort[in_v]
        yield joint, _span(in_q), _span(in_v), in_u, *(_numbers(x) if np.isfinite(x).any() else "-" for x in limits)


def _frames(robot: Robot) -> list[tuple[str, ...]]:
    """The frames that are not bodies' own, by the body that they are fixed to."""
    fixed: dict[str, list[str]] = {}
    for frame in robot._tree.frames:
        if frame.body == WORLD or frame.name != robot.body_names[frame.body]:
            fixed.setdefault("(world)" if frame.body == WORLD else robot.body_names[frame.body], []).append(frame.name)
    return [(body, ", ".join(names)) for body, names in fixed.items()]


def _collision(robot: Robot) -> list[str]:
    counts = collections.Counter(shape.shape for shape in robot.shapes)
    kinds = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    return [f"shapes: {len(robot.shapes)} ({kinds})", f"pairs: {len(robot.collision_pairs)}"] if counts else []


def _span(indices: slice) -> str:
    return str(indices.start) if indices.stop == indices.start + 1 else f"{indices.start}:{indices.stop}"


def _numbers(values: object) -> str:
    return " ".join(f"{x:.6g}" for x in np.asarray(values))
