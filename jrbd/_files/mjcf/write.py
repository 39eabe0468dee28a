"""Writes MJCF. The XML is made here, since MuJoCo's own writer keeps only six digits of each number."""

from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import ArrayLike

from jrbd._building.description import configuration, in_convention
from jrbd._errors import Error
from jrbd._files.draft import Draft, Piece, add, document, is_identity
from jrbd._files.limits import MAX_MJCF_DEPTH
from jrbd._files.mjcf.write_geoms import add_geoms, placed
from jrbd._model.tree import WORLD
from jrbd.spatial._host import pose, quaternion_rotation

_TYPES = {"revolute": "hinge", "prismatic": "slide", "spherical": "ball", "free": "free"}
_TRACE = 1e-14
"""MuJoCo refuses a moving body with no mass or inertia, so this much stands for none."""
_PASSIVE = {"armature": "armature", "damping": "damping", "friction": "frictionloss", "stiffness": "stiffness"}


def as_mjcf(draft: Draft) -> str:
    root = Element("mujoco", model=draft.tree.name)
    add(root, "compiler", angle="radian", inertiafromgeom="false")
    add(root, "option", gravity=draft.robot.gravity)
    bodies, pieces = _add_bodies(draft, add(root, "worldbody"))
    carriers = _add_frames(draft, bodies)
    add_geoms(draft, root, carriers, _apart_from_parent(draft, bodies))
    _add_followers(draft, root, pieces)
    _add_loops(draft, root, carriers)
    _add_motors(draft, root, pieces)
    _add_keyframes(draft, root, pieces)
    robot = draft.robot
    limited = [name for name in robot.joint_names if np.isfinite(robot.velocity_limit[robot.v_slice(name)]).any()]
    draft.findings.add("velocity limits", *limited)
    draft.note_convention("mujoco")
    return document(root)


def _add_bodies(draft: Draft, world: Element) -> tuple[dict[int, Element], list[Piece]]:
    """The element of each body, and all the joints that are written."""
    bodies, elements, depths = {WORLD: world}, {WORLD: world}, {WORLD: 3}
    pieces: list[Piece] = []
    for index, joint in enumerate(draft.tree.joints):
        own, placement, parent = _pieces(draft, index), draft.placements[index], elements[joint.parent]
        if own[0].kind == "free":  # Its body's pose is only where it starts.
            q = _coordinates(draft, own[0], draft.tree.neutral)
            placement = pose(q[:3], quaternion_rotation(np.roll(q[3:], -1)))
        is_chained = joint.parent != WORLD and draft.tree.joints[joint.parent].body is None
        if is_chained and is_identity(placement) and _has_room(parent, own):
            element, depths[index] = parent, depths[joint.parent]
        else:
            element = add(parent, "body", name=draft.link_names.new(f"{joint.name}_link"), **placed(placement))
            add(element, "inertial", pos=(0, 0, 0), mass=_TRACE, diaginertia=[_TRACE] * 3)
            depths[index] = depths[joint.parent] + 1
        if depths[index] > MAX_MJCF_DEPTH:
            raise Error(f"The robot's chain is too long for MJCF, which nests {MAX_MJCF_DEPTH} deep. Save it as .json.")
        for piece in own:
            _add_joint(draft, element, piece, joint.anchor)
        if joint.body is not None:
            element.set("name", draft.body_name(joint.body))
            del element[0]
            _add_inertial(draft, element, joint.body)
            bodies[joint.body] = element
        elements[index] = element
        pieces += own
    return bodies, pieces


def _apart_from_parent(draft: Draft, bodies: dict[int, Element]) -> list[int]:
    """The bodies that have a massless one between them and their parent."""
    parents = draft.tree.body_parents
    return [body for body in range(draft.robot.nb) if bodies[body] not in list(bodies[parents[body]])]


def _pieces(draft: Draft, index: int) -> list[Piece]:
    """The joints of MJCF that make up one of the robot's."""
    robot, joint, whole = draft.robot, draft.tree.joints[index], draft.whole(index)
    if joint.kind == "free":
        # MuJoCo's free joint is alone in a child of the world, and its coordinates are that body's pose there.
        is_at_top = joint.parent == WORLD and joint.body is not None and is_identity(draft.placements[index])
        is_uniform = not any(np.ptp(getattr(robot, leaf)[whole.v]) for leaf in _PASSIVE)
        is_limited = np.isfinite([robot.lower[whole.q], robot.upper[whole.q]]).any()
        if is_at_top and is_uniform and not is_limited and not any(joint.anchor):
            return [whole]
    return [whole] if joint.kind in ("revolute", "continuous", "prismatic", "spherical") else draft.split(index)


def _has_room(body: Element, pieces: list[Piece]) -> bool:
    """In MuJoCo, a body has six degrees of freedom at most, and no rotation after a ball joint."""
    types = [joint.get("type") for joint in body.findall("joint")]
    return "ball" not in types and len(types) + sum(piece.v.stop - piece.v.start for piece in pieces) <= 6


def _coordinates(draft: Draft, piece: Piece, q: ArrayLike) -> np.ndarray:
    """A piece's part of `qpos`."""
    own = configuration(piece.name, piece.kind, np.asarray(q)[piece.q], draft.robot.convention)
    return piece.multiplier * in_convention(piece.kind, own, "mujoco") + piece.offset


def _add_joint(draft: Draft, body: Element, piece: Piece, anchor: tuple[float, ...]) -> None:
    robot = draft.robot
    options = {attribute: draft.one_value(leaf, piece) or None for leaf, attribute in _PASSIVE.items()}
    neutral, spring = (_coordinates(draft, piece, q) for q in (draft.tree.neutral, robot.spring_reference))
    rest = {"free": neutral, "spherical": [1, 0, 0, 0]}.get(piece.kind, piece.reference)
    if not piece.leader and not np.allclose(neutral, rest, rtol=0, atol=1e-12):
        draft.findings.add("a neutral position at which the joint has moved", piece.name)
    if piece.kind in ("revolute", "prismatic"):
        limits, effort = draft.limits(piece), np.inf if piece.leader else robot.effort_limit[piece.v].item()
        options |= {
            "axis": piece.axis,
            "ref": piece.reference or None,
            "springref": spring if options["stiffness"] or (spring.any() and not piece.leader) else None,
            "range": limits if np.isfinite(limits).any() else None,
            "actuatorfrcrange": (-effort, effort) if 0 < effort < np.inf else None,
        }
    elif options["stiffness"] and not np.allclose(spring, rest, rtol=0, atol=1e-12):
        draft.findings.add("where the spring of a ball or free joint is at rest", piece.name)
    add(body, "joint", name=piece.name, type=_TYPES[piece.kind], pos=anchor if any(anchor) else None, **options)


def _add_inertial(draft: Draft, element: Element, body: int) -> None:
    mass, com, inertia = draft.mass_properties(body)
    moments, axes = np.linalg.eigh(inertia)
    # MuJoCo wants positive moments that meet the triangle inequality, and allows no rounding error.
    held = np.maximum(moments, _TRACE)
    held[:2] += max(held[2] * (1 + 1e-14) - held[0] - held[1], 0) / 2
    if abs(held - moments).max() > 1e-10 * (abs(moments).max() + mass * com @ com) + 2 * _TRACE:
        draft.findings.add("an inertia that no solid has, which MuJoCo refuses, made possible", element.attrib["name"])
    frame = {"pos": com} | placed(pose(com, axes * np.linalg.det(axes)))
    element.insert(0, add(Element("body"), "inertial", **frame, mass=max(mass, _TRACE), diaginertia=held))


def _add_frames(draft: Draft, bodies: dict[int, Element]) -> dict[str, Element]:
    """Links, and frames that carry something, become bodies, which are returned. Other frames become sites."""
    tree, elements = draft.tree, {}
    links = {tree.frames[0].name, *tree.body_names, *(tree.frames[index].name for _, index in tree.welds)}
    links |= {solid.frame for solid in (*tree.visuals, *tree.shapes)}
    links |= {frame for loop in tree.loops for frame in (loop.frame, loop.to)}
    site_names = {index: alias.removeprefix("site:") for alias, index in tree.aliases}
    for index, (frame, placement) in enumerate(zip(tree.frames, draft.frame_poses)):
        parent, name = bodies[frame.body], frame.name
        if name == parent.get("name", "world") and is_identity(placement):
            elements[name] = parent
        elif name not in links and name != "world":
            add(parent, "site", name=site_names.get(index, name), **placed(placement))
        else:
            if name == "world":
                name = draft.link_names.new(name)
                draft.findings.add(f"a frame 'world' that is not at the world's origin, renamed {name!r}", frame.name)
            elements[frame.name] = add(parent, "body", name=name, **placed(placement))
    return elements


def _add_followers(draft: Draft, root: Element, pieces: list[Piece]) -> None:
    followers = [piece for piece in pieces if piece.leader]
    references = {piece.name: piece.reference for piece in pieces}
    section = add(root, "equality") if followers else root
    for piece in followers:
        # MuJoCo relates the two joints' distances from their references.
        offset = piece.multiplier * references[str(piece.leader)] + piece.offset - piece.reference
        add(section, "joint", joint1=piece.name, joint2=piece.leader, polycoef=(offset, piece.multiplier, 0, 0, 0))
        draft.findings.add("a follower, written as a joint of its own that an equality constraint ties", piece.name)


def _add_loops(draft: Draft, root: Element, carriers: dict[str, Element]) -> None:
    """Each joins two new sites. Between bodies, MuJoCo would move one end to where the other is at `qpos0`."""
    section = add(root, "equality") if draft.tree.loops else root
    for index, loop in enumerate(draft.tree.loops):
        first, second = (draft.link_names.new(f"loop_{index}_{end}") for end in "ab")
        axes = None if loop.rotation is None else np.reshape(loop.rotation, (3, 3))
        add(carriers[loop.frame], "site", name=first, **placed(pose(loop.point)))
        add(carriers[loop.to], "site", name=second, **placed(pose(loop.position, axes)))
        options = {"solref": (-loop.stiffness, -loop.damping), "active": None if loop.active else "false"}
        add(section, "connect" if axes is None else "weld", site1=first, site2=second, **options)


def _add_motors(draft: Draft, root: Element, pieces: list[Piece]) -> None:
    """One for each entry of `u`, so that `ctrl` is `u`."""
    robot = draft.robot
    of_dof = {dof: piece for piece in pieces if not piece.leader for dof in range(piece.v.start, piece.v.stop)}
    section = add(root, "actuator") if robot.nu else root
    for dof, limit in zip(robot.actuated_indices, robot.input_limit):
        piece = of_dof[dof]
        axis, is_single = dof - piece.v.start, piece.v.stop == piece.v.start + 1
        options = {} if is_single else {"gear": np.eye(6)[axis]}
        name = piece.name if is_single else draft.joint_names.new(f"{piece.name}_{axis}")
        add(
            section,
            "motor",
            name=name,
            joint=piece.name,
            ctrlrange=(-limit, limit) if 0 < limit < np.inf else None,
            **options,
        )


def _add_keyframes(draft: Draft, root: Element, pieces: list[Piece]) -> None:
    section = add(root, "keyframe") if draft.tree.keyframes else root
    for name, q in draft.tree.keyframes:
        add(section, "key", name=name, qpos=[x for piece in pieces for x in _coordinates(draft, piece, q)] or None)
