"""Writes URDF. A body's link has all of its mass, and each of its other frames is a massless link fixed to that."""

import itertools
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import jax.numpy as jnp
import numpy as np

from jrbd._building.description import in_convention
from jrbd._files.draft import Draft, Piece, add, document, is_identity
from jrbd._model.shapes import Shape, as_shape, as_visual
from jrbd._model.tree import WORLD, snapped
from jrbd._model.visuals import Visual
from jrbd.spatial import matrix_to_rpy
from jrbd.spatial._host import pose, quaternion_rotation, vector_rotation

_GRAVITY = (0, 0, -9.81)


class _Mount(NamedTuple):
    """Where a joint's children are placed from: a pose in a link."""

    link: str
    placement: np.ndarray


def as_urdf(draft: Draft) -> str:
    writer = _Writer(draft)
    writer.add_joints()
    writer.add_frames()
    writer.add_solids()
    _note_what_is_left_out(draft)
    draft.note_convention("pinocchio")
    return document(writer.root)


class _Writer:
    def __init__(self, draft: Draft) -> None:
        self.draft, self.root = draft, Element("robot", name=draft.tree.name or "robot")
        self._links: dict[str, Element] = {}
        first = draft.tree.frames[0]
        is_root = first.body == WORLD and is_identity(draft.frame_poses[0])
        world = draft.link_names.new("world") if "world" in draft.tree.frame_indices else "world"
        self._bodies = {WORLD: self._add_link(first.name if is_root else world)}
        self._colors: dict[tuple[float, ...], str] = {}

    def add_joints(self) -> None:
        draft, mounts = self.draft, {WORLD: _Mount(self._bodies[WORLD], np.eye(4))}
        pieces = [_pieces(draft, index) for index in range(len(draft.tree.joints))]
        for index, joint in enumerate(draft.tree.joints):
            siblings = [i for i, other in enumerate(draft.tree.joints) if other.parent == joint.parent]
            parent, placement = mounts[joint.parent]
            if any(pieces[a][0].name > pieces[b][0].name for a, b in itertools.pairwise(siblings)):
                parent = self._add_ordered_link(parent, siblings.index(index))
            # A URDF's joint turns about its child's origin, and has not moved at zero.
            placement = placement @ draft.placements[index] @ pose(joint.anchor)
            body = None if joint.body is None else draft.body_name(joint.body)
            for piece in pieces[index]:
                is_body = body is not None and piece is pieces[index][-1] and not any(joint.anchor)
                child = self._add_link(body if body and is_body else draft.link_names.new(f"{piece.name}_link"))
                self._add_joint(piece, parent, child, placement @ _at_zero(piece))
                parent, placement = child, np.eye(4)
            mounts[index] = _Mount(parent, pose(-np.array(joint.anchor)))
            if joint.body is not None and body is not None:
                if body != parent:
                    self._fix(self._add_link(body), *mounts[index])
                self._bodies[joint.body] = body
                self._add_inertial(self._links[body], *draft.mass_properties(joint.body))

    def add_frames(self) -> None:
        welds = {index: name for name, index in self.draft.tree.welds}
        for index, (frame, placement) in enumerate(zip(self.draft.tree.frames, self.draft.frame_poses)):
            if frame.name not in self._links:
                self._fix(self._add_link(frame.name), self._bodies[frame.body], placement, welds.get(index))

    def add_solids(self) -> None:
        tree = self.draft.tree
        for tag, solid in [*(("visual", v) for v in tree.visuals), *(("collision", as_visual(s)) for s in tree.shapes)]:
            if (held := _held(self.draft, solid)) is None:
                continue
            element = add(self._links[held.frame], tag, name=held.name)
            _add_origin(element, pose(held.position, np.reshape(held.rotation, (3, 3))))
            add(add(element, "geometry"), held.shape, **_dimensions(held))
            if held.shape == "capsule":
                self.root.set("version", "1.1")
            if held.color:
                name = self._colors.setdefault(held.color, f"color_{len(self._colors)}")
                add(add(element, "material", name=name), "color", rgba=held.color)

    def _add_link(self, name: str) -> str:
        self._links[name] = add(self.root, "link", name=name)
        return name

    def _add_ordered_link(self, parent: str, place: int) -> str:
        """Pinocchio and `load` take a link's children in the order of their joints' names. This keeps that of `q`."""
        link = self._add_link(self.draft.link_names.new(f"{parent}_branch_{place:04}"))
        self._fix(link, parent, np.eye(4))
        return link

    def _connect(self, name: str, kind: str, parent: str, child: str, placement: np.ndarray) -> Element:
        element = add(self.root, "joint", name=name, type=kind)
        add(element, "parent", link=parent)
        add(element, "child", link=child)
        _add_origin(element, placement)
        return element

    def _fix(self, link: str, parent: str, placement: np.ndarray, name: str | None = None) -> None:
        self._connect(name or self.draft.joint_names.new(f"{link}_joint"), "fixed", parent, link, placement)

    def _add_joint(self, piece: Piece, parent: str, child: str, placement: np.ndarray) -> None:
        draft, robot = self.draft, self.draft.robot
        limits = dict(zip(("lower", "upper"), draft.limits(piece))) if piece.kind in ("revolute", "prismatic") else {}
        kind = "floating" if piece.kind == "free" else piece.kind
        if kind == "revolute" and np.isinf(list(limits.values())).all():
            kind, limits = "continuous", {}
        element = self._connect(piece.name, kind, parent, child, placement)
        if kind != "floating":
            add(element, "axis", xyz=piece.axis)
        effort, velocity = robot.effort_limit[piece.v].max(), robot.velocity_limit[piece.v].max()
        if limits or min(effort, velocity) < np.inf:
            add(element, "limit", **limits, effort=effort, velocity=velocity * (abs(piece.multiplier) or 1))
        damping, friction, armature = (draft.one_value(leaf, piece) for leaf in ("damping", "friction", "armature"))
        if damping or friction:
            add(element, "dynamics", damping=damping, friction=friction)
        if piece.leader:
            add(element, "mimic", joint=piece.leader, multiplier=piece.multiplier, offset=piece.offset)
        if armature:
            self._add_rotor(piece.name, armature)

    def _add_rotor(self, joint: str, armature: float) -> None:
        cause = (
            "armature, written as Drake's rotor inertias, which Pinocchio ignores and `load` reads with `rotors=True`"
        )
        self.draft.findings.add(cause, joint)
        self.root.set("xmlns:drake", "http://drake.mit.edu")
        transmission = add(self.root, "transmission", name=f"{joint}_transmission")
        add(transmission, "type").text = "transmission_interface/SimpleTransmission"
        add(transmission, "joint", name=joint)
        add(add(transmission, "actuator", name=f"{joint}_motor"), "drake:rotor_inertia", value=armature)

    def _add_inertial(self, link: Element, mass: float, com: np.ndarray, inertia: np.ndarray) -> None:
        if mass or inertia.any():
            inertial = add(link, "inertial")
            add(inertial, "origin", xyz=com)
            add(inertial, "mass", value=mass)
            add(inertial, "inertia", **{f"i{'xyz'[i]}{'xyz'[j]}": inertia[i, j] for i, j in zip(*np.triu_indices(3))})


def _pieces(draft: Draft, index: int) -> list[Piece]:
    """The joints of URDF that make up one of the robot's."""
    joint, whole = draft.tree.joints[index], draft.whole(index)
    if joint.kind == "spherical":
        draft.findings.add("a spherical joint, written as hinges about x, y and z, with other coordinates", joint.name)
        hinges = []
        for i, axis in enumerate(np.eye(3)):
            q, v = (slice(part.start + i, part.start + i + 1) for part in (whole.q, whole.v))
            hinges.append(Piece(draft.joint_names.new(f"{joint.name}_{'xyz'[i]}"), "revolute", axis, q, v))
        return hinges
    is_limited = np.isfinite([draft.robot.lower[whole.q], draft.robot.upper[whole.q]]).any()
    if joint.kind == "free" and is_limited:
        draft.findings.add("a free joint's position limits", joint.name)
    # Pinocchio takes every planar joint's normal to be z.
    is_plain_plane = snapped(whole.axis) == (0, 0, 1) and not is_limited
    if joint.kind in ("helical", "translation") or (joint.kind == "planar" and not is_plain_plane):
        return draft.split(index)
    return [whole]


def _at_zero(piece: Piece) -> np.ndarray:
    """How a joint has moved where its coordinate is zero, and not its `reference`."""
    motion = -piece.reference * piece.axis
    return pose(motion) if piece.kind == "prismatic" else pose(rotation=vector_rotation(motion))


def _add_origin(parent: Element, placement: np.ndarray) -> None:
    if not is_identity(placement):
        add(parent, "origin", xyz=placement[:3, 3], rpy=matrix_to_rpy(jnp.asarray(placement[:3, :3])))


def _held(draft: Draft, solid: Visual) -> Visual | None:
    """The solid in a form that URDF has, if there is one."""
    if solid.shape == "plane":
        draft.findings.add("a plane, left out", solid.name)
        return None
    if solid.shape == "ellipsoid":
        draft.findings.add("an ellipsoid, written as a mesh", solid.name)
    if solid.file and solid.reference and np.ptp(solid.size) == 0:
        # Scaling alike along all axes commutes with the reference's rotation, which so becomes part of the pose.
        rotation = np.reshape(solid.rotation, (3, 3)) @ quaternion_rotation(solid.reference[3:]).T
        position = solid.position - rotation @ np.multiply(solid.size, solid.reference[:3])
        return solid._replace(position=snapped(position), rotation=snapped(rotation), reference=None)
    return draft.as_mesh_file(solid) if solid.shape == "ellipsoid" or solid.triangles or solid.reference else solid


def _dimensions(solid: Visual) -> dict[str, Any]:
    if solid.shape == "mesh":
        return {"filename": solid.file, "scale": None if solid.size == (1, 1, 1) else solid.size}
    return {"size": solid.size} if solid.shape == "box" else dict(zip(("radius", "length"), solid.size))


def _has_own_contact(shape: Shape) -> bool:
    return shape._replace(overhang=0.0) != as_shape(as_visual(shape))


def _note_what_is_left_out(draft: Draft) -> None:
    robot, tree, note = draft.robot, draft.tree, draft.findings.add
    if tuple(robot.gravity) != _GRAVITY:
        note("gravity", str(np.asarray(robot.gravity).tolist()))
    default_inputs = []
    for joint in (joint for joint in tree.joints if joint.leader is None):
        q, v = tree.slices[joint.name]
        default_inputs += range(v.start, v.stop) if joint.kind != "free" else ()
        if np.any(robot.stiffness[v]):
            note("springs", joint.name)
        rest = np.eye(q.stop - q.start)[-1] * (joint.kind in ("spherical", "free"))
        if tree.neutral[q] != tuple(in_convention(joint.kind, rest, robot.convention)):
            note("a neutral position other than zero", joint.name)
    if list(tree.actuated_indices) != default_inputs or (robot.input_limit != robot.effort_limit[default_inputs]).any():
        note("which joints `u` drives, in what order and within what `input_limit`", robot.name)
    note("loops", *(f"{loop.frame} to {loop.to}" for loop in tree.loops))
    note("keyframes", *(name for name, _ in tree.keyframes))
    note("contact parameters", *(shape.name for shape in tree.shapes if _has_own_contact(shape)))
    if tree.shapes and tree.pairing != type(tree.pairing)():
        note("which shapes are tested against each other", robot.name)
