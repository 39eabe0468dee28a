"""Turns a description into a `Robot`: merges what is fixed or locked, folds followers, and lays out coordinates."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jrbd._building.description import (
    ONE_COORDINATE,
    ROOT_JOINT,
    Description,
    JointEntry,
    configuration,
    in_convention,
    sizes,
)
from jrbd._building.topology import Chains, Following, depth_first, locked_positions, resolve_followers
from jrbd._errors import Error, ModelError, check_count, unknown_name
from jrbd._model.joints import elementary_joints
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD, Frame, Joint, Tree, snapped
from jrbd.spatial._algebra import inertial_parameters
from jrbd.spatial._conventions import Convention
from jrbd.spatial._host import pose

MAX_JOINTS = 2000
"""The most moving joints that a robot may have."""
MAX_DOFS = 3000
"""The most degrees of freedom, those of locked joints and followers included."""


class _Place(NamedTuple):
    """Where a link or frame ends up: on which body, moved by which joint, and at what pose in that body's frame."""

    body: int
    joint: int
    pose: np.ndarray


def assemble(
    description: Description,
    root_joint: JointEntry | None,
    convention: Convention,
    mimic: bool,
    lock: Mapping[str, Any] | None,
    actuated: Iterable[str] | None,
) -> Robot:
    """The robot, with `root_joint`, if any, between the world and its root link."""
    chains = depth_first(description)
    if root_joint is not None and not _floats_already(description, chains):
        if ROOT_JOINT in description.joints:
            raise ModelError(f"Joint {ROOT_JOINT!r}: duplicate name, since `floating=True` adds a joint of that name.")
        chains[next(iter(chains))] = [root_joint]
    entries = {joint.name: joint for chain in chains.values() for joint in chain}
    check_joint_count(sum(joint.kind != "fixed" for joint in entries.values()))
    check_count("degrees of freedom", sum(sizes(joint.kind)[1] for joint in entries.values()), MAX_DOFS)
    welded, following = locked_positions(entries, lock, convention), {}
    if mimic:
        following, still = resolve_followers(entries, welded)
        welded |= still
    welded |= {name: np.zeros(0) for name, joint in entries.items() if joint.kind == "fixed"}

    joints, places = _place_links(chains, welded)
    index = {joint.name: i for i, joint in enumerate(joints)}
    for name, (leader, multiplier, offset) in following.items():
        joints[index[name]] = joints[index[name]]._replace(leader=index[leader], multiplier=multiplier, offset=offset)
    children = {joint.name: link for link, chain in chains.items() for joint in chain}

    def known_frame(where: str, role: str, name: str) -> str:
        """A joint's name means its child link, unless a frame has that name too."""
        if name not in places and (name not in children or name in description.frames):
            raise ModelError(f"{where}: {unknown_name(role, name, places)}")
        return name if name in places else children[name]

    for name, (parent, placement) in description.frames.items():
        place = places[known_frame(f"Frame {name!r}", "parent", parent)]
        places[name] = place._replace(pose=place.pose @ placement)
    visuals = [v._replace(frame=known_frame(f"Visual {v.name!r}", "frame", v.frame)) for v in description.visuals]
    shapes = [
        s._replace(frame=known_frame(f"Shape {name!r}", "frame", s.frame)) for name, s in description.shapes.items()
    ]

    own = {joint.name: entries[joint.name] for joint in joints if joint.leader is None}
    for name, relation in following.items():
        own[relation.leader] = _with_follower(own[relation.leader], entries[name], relation)

    def gathered(key: str) -> tuple[float, ...]:
        return tuple(x for joint in own.values() for x in (joint.values[key] + 0.0).tolist())

    def laid_out(key: str, chosen: Mapping[str, np.ndarray]) -> tuple[float, ...]:
        parts = (in_convention(j.kind, chosen.get(name, j.values[key]), convention) for name, j in own.items())
        return tuple(x for part in parts for x in (part + 0.0).tolist())

    inputs, input_limit = _actuated_indices(description, own, following, welded, actuated), gathered("input_limit")
    frame_indices = {name: i for i, name in enumerate(places)}
    tree = Tree(
        name=description.name,
        convention=convention,
        joints=tuple(joints),
        body_names=tuple(link for link, chain in chains.items() if any(j.name not in welded for j in chain)),
        frames=tuple(Frame(name, place.body, *_flat(place.pose)) for name, place in places.items()),
        neutral=laid_out("neutral", {}),
        lower=gathered("lower"),
        upper=gathered("upper"),
        velocity_limit=gathered("velocity_limit"),
        effort_limit=gathered("effort_limit"),
        actuated_indices=inputs,
        input_limit=tuple(input_limit[i] for i in inputs),
        keyframes=tuple((k, laid_out("neutral", _keyframe(description, k))) for k in description.keyframes),
        aliases=tuple((alias, frame_indices[name]) for alias, name in description.aliases.items()),
        welds=tuple((name, frame_indices[link]) for name, link in children.items() if name in welded),
        loops=tuple(description.loops),
        visuals=tuple(visuals),
        shapes=tuple(shapes),
        pairing=description.pairing,
    )
    leaves: dict[str, Any] = {key: np.array(gathered(key)) for key in ("armature", "damping", "friction", "stiffness")}
    leaves["spring_reference"] = np.array(laid_out("spring_reference", {}))
    leaves |= {"inertia": _inertias(description, tree), "gravity": description.gravity}
    return Robot(**leaves, _tree=tree).replace(**leaves)


def check_joint_count(count: int) -> None:
    check_count("moving joints", count, MAX_JOINTS)


def _floats_already(description: Description, chains: Chains) -> bool:
    """Whether the root is only a stand-in for the world, from which the robot hangs by a free joint."""
    root = next(iter(chains))
    kinds = [joint.kind for joint in description.joints.values() if joint.parent == root]
    return kinds == ["free"] and description.links[root].mass == 0


def _flat(placement: np.ndarray) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return snapped(placement[:3, 3]), snapped(placement[:3, :3])


def _motion(joint: JointEntry, q: np.ndarray) -> np.ndarray:
    """How a joint at `q` moves its child away from the joint's placement."""
    moved, q = np.eye(4), q - joint.reference
    if joint.kind != "fixed":
        for type_ in elementary_joints(joint.kind, "pinocchio", snapped(joint.axis), joint.pitch):
            motion, _ = type_.anchored(q[: type_.nq], joint.axis, joint.anchor)  # pyright: ignore[reportArgumentType]
            moved, q = moved @ pose(motion.position, *motion.rotations), q[type_.nq :]
    return moved


def _carried_along(joint: JointEntry, weld: np.ndarray) -> JointEntry:
    """The joint that moves the frame at `weld` in its child's as `joint` does."""
    R, p = weld[:3, :3], weld[:3, 3]
    if joint.kind not in ONE_COORDINATE and abs(R - np.eye(3)).max() > 1e-14:
        raise ModelError(f"Joint {joint.name!r}: a {joint.kind} joint cannot have a locked rotation chained after it.")
    return joint._replace(placement=joint.placement @ weld, axis=joint.axis @ R, anchor=(joint.anchor - p) @ R)


def _place_links(chains: Chains, welded: Mapping[str, np.ndarray]) -> tuple[list[Joint], dict[str, _Place]]:
    """The joints that still move, and the place of each link."""
    joints: list[Joint] = []
    places: dict[str, _Place] = {}
    bodies = 0
    for link, chain in chains.items():
        body, parent, offset = places[chain[0].parent] if places else (WORLD, WORLD, np.eye(4))
        moving = []
        for entry in chain:
            if entry.name in welded:
                offset = offset @ entry.placement @ _motion(entry, welded[entry.name])
            else:
                moving.append(entry._replace(placement=offset @ entry.placement))
                offset = np.eye(4)
        if moving:
            # A body's frame is its link's, even where the last joints of its chain are locked.
            moving[-1] = _carried_along(moving[-1], offset)
            body, bodies, offset = bodies, bodies + 1, np.eye(4)
        for entry in moving:
            geometry = (*_flat(entry.placement), snapped(entry.axis), snapped(entry.anchor))
            carried = body if entry is moving[-1] else None
            joints.append(Joint(entry.name, entry.kind, parent, carried, *geometry, entry.reference, entry.pitch))
            parent = len(joints) - 1
        places[link] = _Place(body, parent, offset)
    return joints, places


def _inertias(description: Description, tree: Tree) -> np.ndarray:
    frames = [frame for frame in tree.frames if frame.body != WORLD and frame.name in description.links]
    total = np.zeros((len(tree.body_names), 10))
    if frames:
        mass, com, inertia = map(np.array, zip(*(description.links[frame.name] for frame in frames)))
        _, bodies, positions, rotations = map(np.array, zip(*frames))
        np.add.at(total, bodies, inertial_parameters(mass, com, inertia, positions, rotations.reshape(-1, 3, 3)))
    return total


def _with_follower(leader: JointEntry, follower: JointEntry, relation: Following) -> JointEntry:
    """The leader, with the follower's armature and passive terms as they are felt through the multiplier."""
    values, added, multiplier = dict(leader.values), follower.values, relation.multiplier
    for key in ("armature", "damping", "stiffness"):
        values[key] = values[key] + multiplier**2 * added[key]
    values["friction"] = values["friction"] + abs(multiplier) * added["friction"]
    if values["stiffness"].any():
        # Two springs on one coordinate are one spring, at rest where their torques cancel.
        stretch = added["spring_reference"] - (multiplier * values["spring_reference"] + relation.offset)
        shift = multiplier * added["stiffness"] * stretch / values["stiffness"]
        values["spring_reference"] = values["spring_reference"] + shift
    return leader._replace(values=values)


def _keyframe(description: Description, name: str) -> dict[str, np.ndarray]:
    kinds = {ROOT_JOINT: "free"} | {j.name: j.kind for j in description.joints.values() if j.kind != "fixed"}
    positions = {}
    for joint, q in description.keyframes[name].items():
        if joint not in kinds:
            raise ModelError(f"Keyframe {name!r}: {unknown_name('joint', joint, kinds)}")
        positions[joint] = configuration(f"Keyframe {name!r}: {joint!r}", kinds[joint], q, description.convention)
    return positions


def _actuated_indices(
    description: Description,
    own: Mapping[str, JointEntry],
    following: Mapping[str, Following],
    welded: Mapping[str, np.ndarray],
    actuated: Iterable[str] | None,
) -> tuple[int, ...]:
    if actuated is None and description.actuated is None:
        actuated = [name for name, joint in own.items() if joint.kind != "free"]
    elif actuated is None:
        actuated = [name for name in description.actuated or () if name in own]
    elif isinstance(actuated, str | set | frozenset) or not isinstance(actuated, Iterable):
        raise Error(f"`actuated` is {actuated!r}, expected a list of joint names, in the order of `u`.")
    dofs, start = {}, 0
    for name, joint in own.items():
        dofs[name] = range(start, start := start + sizes(joint.kind)[1])
    chosen = {}
    for name in actuated:
        if not isinstance(name, str):
            raise Error(f"`actuated` holds {name!r}, expected joint names.")
        if name in following:
            raise Error(f"`actuated`: joint {name!r} has no coordinate: it mimics {following[name].leader!r}.")
        if name in welded or name in chosen:
            raise Error(f"`actuated`: joint {name!r} is {'listed twice' if name in chosen else 'fixed or locked'}.")
        if name not in dofs:
            raise Error(f"`actuated`: {unknown_name('joint', name, dofs)}")
        chosen[name] = dofs[name]
    return tuple(i for indices in chosen.values() for i in indices)
