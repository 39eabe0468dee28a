"""Describes a robot link by link. The loaders and the built-in robots all go through it."""

import collections
import dataclasses
import math
import os
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jrbd._arrays import check_flag
from jrbd._building.assembly import assemble
from jrbd._building.description import (
    ONE_COORDINATE,
    ROOT_JOINT,
    WITH_QUATERNION,
    Description,
    FrameEntry,
    JointEntry,
    LinkEntry,
    configuration,
    numbers,
    sizes,
)
from jrbd._building.solids import checked_solid, with_contact
from jrbd._errors import Error, ModelError, unknown_name
from jrbd._model.checks import check_rotation, check_symmetric
from jrbd._model.joints import KINDS
from jrbd._model.robot import Robot
from jrbd._model.shapes import as_shape
from jrbd._model.visuals import checked_color
from jrbd.spatial._conventions import CONVENTIONS, Convention
from jrbd.spatial._host import nearest_rotation, pose, rpy_rotation, unit


class Builder:
    """Collects links, joints, frames, visuals and shapes, in any order, and builds a `Robot` from them.

    The one link that is no joint's child is the root. It is fixed to the world, unless built with `floating=True`.

        builder = jrbd.Builder("pendulum")
        builder.add_link("stand")
        builder.add_link("bob", mass=1.0, com=(0, 0, -0.5))
        builder.add_joint("pivot", "revolute", "stand", "bob", position=(0, 0, 1), axis=(0, 1, 0))
        robot = builder.build()

    Args:
        name: The robot's name.
        gravity: In world axes, in m/s².
        convention: The order of the quaternions given to `add_joint` and `add_keyframe`, and the default of `build`.
    """

    def __init__(
        self, name: str = "robot", *, gravity: ArrayLike = (0, 0, -9.81), convention: Convention = "pinocchio"
    ) -> None:
        self._description = Description(str(name), checked_convention(convention), numbers("`gravity`", gravity, (3,)))
        self._visual_counts: collections.Counter[str] = collections.Counter()
        self._shape_counts: collections.Counter[str] = collections.Counter()

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release lacks what has been added since, which then starts empty."""
        self.__init__()
        description = dataclasses.replace(self._description, **vars(state["_description"]))
        vars(self).update(state, _description=description)

    def add_link(
        self, name: str, mass: float = 0.0, com: ArrayLike = (0, 0, 0), inertia: ArrayLike | None = None
    ) -> None:
        """Adds a rigid link, and a frame of the same name.

        Args:
            name: Unique among links and frames.
            mass: In kg.
            com: The centre of mass in the link's frame, in m.
            inertia: About `com`, along the link's axes, in kg m²: a 3 × 3 matrix or its diagonal. None for a point.
        """
        where = _new("link", name, self._description.links, self._description.frames)
        mass = float(numbers(f"{where} `mass`", mass, ()))
        if mass < 0:
            raise ModelError(f"{where} the mass is negative ({mass}).")
        matrix = np.zeros((3, 3))
        if inertia is not None:
            matrix = numbers(f"{where} `inertia`", inertia, (3, 3), (3,))
            matrix = np.diag(matrix) if matrix.ndim == 1 else matrix
            check_symmetric(f"{where} `inertia`", matrix, ModelError)
            if fault := inertia_fault(mass, matrix):
                self._description.findings.add(f"{fault}, loaded unchanged", name)
        self._description.links[name] = LinkEntry(mass, numbers(f"{where} `com`", com, (3,)), (matrix + matrix.T) / 2)

    def add_joint(
        self,
        name: str,
        kind: str,
        parent: str,
        child: str,
        *,
        position: ArrayLike = (0, 0, 0),
        rotation: ArrayLike | None = None,
        rpy: ArrayLike | None = None,
        axis: ArrayLike = (0, 0, 1),
        anchor: ArrayLike = (0, 0, 0),
        pitch: float = 0.0,
        reference: float = 0.0,
        neutral: ArrayLike | None = None,
        lower: ArrayLike = -math.inf,
        upper: ArrayLike = math.inf,
        velocity_limit: ArrayLike = math.inf,
        effort_limit: ArrayLike = math.inf,
        input_limit: ArrayLike | None = None,
        armature: ArrayLike = 0.0,
        damping: ArrayLike = 0.0,
        friction: ArrayLike = 0.0,
        stiffness: ArrayLike = 0.0,
        spring_reference: ArrayLike | None = None,
        mimic: str | None = None,
        multiplier: float = 1.0,
        offset: float = 0.0,
        chained: bool = False,
    ) -> None:
        """Joins the link `child` to the link `parent`. Joints on one parent keep the order in which they are added.

        Limits and passive terms take one number for the whole joint, or one for each coordinate or degree of freedom.

        Args:
            name: Unique among joints.
            kind: `"revolute"`, `"continuous"`, `"prismatic"`, `"helical"`, `"spherical"`, `"planar"`,
                `"translation"`, `"free"` or `"fixed"`.
            position: Of the child's frame in the parent's, before the joint moves, in m.
            rotation: Likewise, as a 3 × 3 matrix.
            rpy: Roll, pitch and yaw about fixed axes, in place of `rotation`.
            axis: In the child's frame, of any length. For a planar joint, the plane's normal.
            anchor: The point of the child's frame that the joint turns about.
            pitch: How far a helical joint advances, in m/rad.
            reference: The coordinate at which a joint that has only one stands at `position` and `rotation`.
            neutral: The joint's part of `neutral(robot)`. By default, where it has not moved.
            lower, upper: Position limits. Quaternions and continuous joints have none.
            input_limit: The largest input, if the joint is actuated. By default `effort_limit`.
            spring_reference: Where the spring is at rest. By default `neutral`.
            mimic: A joint to follow: this one's coordinate is then `multiplier` times that one's, plus `offset`.
                A follower's passive terms and armature go to its leader, and its limits are ignored.
            chained: Whether the joint acts after those already added between the same two links, as the joints of
                an MJCF body do. It is then placed relative to the one before.
        """
        where = _new("joint", name, self._description.joints)
        if kind not in (*KINDS, "fixed"):
            raise ModelError(f"{where} {unknown_name('type', kind, (*KINDS, 'fixed'))}")
        for role, other in (("parent", parent), ("child", child), ("mimic", "" if mimic is None else mimic)):
            if not isinstance(other, str):
                raise ModelError(f"{where} `{role}` is {other!r}, expected a name.")
        axis = numbers(f"{where} `axis`", axis, (3,))
        has_axis = kind in (*ONE_COORDINATE, "planar")
        if has_axis and not axis.any():
            raise ModelError(f"{where} the axis has length zero.")
        scalars = {"reference": reference, "pitch": pitch, "multiplier": multiplier, "offset": offset}
        reference, pitch, multiplier, offset = (float(numbers(f"{where} `{k}`", x, ())) for k, x in scalars.items())
        if pitch and kind != "helical":
            raise ModelError(f"{where} only a helical joint has a `pitch`.")
        if (reference or mimic is not None) and kind not in ONE_COORDINATE:
            option = "reference" if reference else "mimic"
            raise ModelError(f"{where} `{option}` needs a joint with one coordinate, not a {kind} joint.")
        if mimic is None and (multiplier, offset) != (1, 0):
            raise ModelError(f"{where} `multiplier` and `offset` need a joint to `mimic`.")

        values = _limits(where, kind, lower, upper)
        magnitudes = {"velocity_limit": velocity_limit, "effort_limit": effort_limit}
        magnitudes["input_limit"] = effort_limit if input_limit is None else input_limit
        magnitudes |= {"armature": armature, "damping": damping, "friction": friction, "stiffness": stiffness}
        nq, nv = sizes(kind)
        for key, value in magnitudes.items():
            values[key] = np.full(nv, numbers(f"{where} `{key}`", value, (), (nv,), is_limit=key.endswith("limit")))
            if (values[key] < 0).any():
                if key.endswith("limit"):
                    raise ModelError(f"{where} `{key}` is negative. For no limit, use infinity.")
                self._description.findings.add(f"negative {key}, loaded unchanged", name)
        q = np.eye(nq)[-1] if kind in WITH_QUATERNION else np.full(nq, reference)
        for key, value in (("neutral", neutral), ("spring_reference", spring_reference)):
            if value is not None:
                q = configuration(f"{where} `{key}`", kind, value, self._description.convention)
            values[key] = q

        placement, anchor = _placement(where, position, rotation, rpy), numbers(f"{where} `anchor`", anchor, (3,))
        geometry = (placement, unit(axis if has_axis else (0, 0, 1)), anchor, reference, pitch)
        self._description.joints[name] = JointEntry(
            name, kind, parent, child, *geometry, bool(chained), mimic, multiplier, offset, values
        )

    def add_frame(
        self,
        name: str,
        parent: str,
        position: ArrayLike = (0, 0, 0),
        rotation: ArrayLike | None = None,
        *,
        rpy: ArrayLike | None = None,
    ) -> None:
        """Adds a frame at `position` and `rotation` (or `rpy`) in `parent`: a link, or a frame added earlier."""
        where = _new("frame", name, self._description.links, self._description.frames)
        if not isinstance(parent, str):
            raise ModelError(f"{where} `parent` is {parent!r}, expected a name.")
        self._description.frames[name] = FrameEntry(parent, _placement(where, position, rotation, rpy))

    def add_visual(
        self,
        frame: str,
        shape: str,
        size: ArrayLike | None = None,
        *,
        name: str | None = None,
        position: ArrayLike = (0, 0, 0),
        rotation: ArrayLike | None = None,
        rpy: ArrayLike | None = None,
        color: ArrayLike | None = None,
        file: str | os.PathLike[str] | None = None,
        vertices: ArrayLike | None = None,
        faces: ArrayLike | None = None,
    ) -> None:
        """Adds a shape or a mesh that moves with `frame`. It has no mass.

        Args:
            frame: A link or a frame.
            shape, size: As in `jrbd.Visual`. A mesh's size is its scale: one number or three, by default 1.
            name: By default the frame's name and a count.
            position, rotation, rpy: Its pose in `frame`.
            color: Red, green, blue and, if there is a fourth number, opacity, from 0 to 1.
            file: A mesh's file, which is not opened until it is drawn.
            vertices, faces: A mesh that is in no file. Without `faces` it is the convex hull of `vertices`.
        """
        if not isinstance(frame, str):
            raise ModelError(f"A visual's `frame` is {frame!r}, expected a name.")
        name = f"{frame}_{self._visual_counts[frame]}" if name is None else name
        where = _new("visual", name)
        placement = _placement(where, position, rotation, rpy)
        visual = checked_solid(where, name, frame, shape, size, placement, file, vertices, faces)
        if color is not None:
            visual = visual._replace(color=checked_color(f"{where} `color`", color))
        self._description.visuals.append(visual)
        self._visual_counts[frame] += 1

    def add_shape(
        self,
        frame: str,
        shape: str,
        size: ArrayLike | None = None,
        *,
        name: str | None = None,
        position: ArrayLike = (0, 0, 0),
        rotation: ArrayLike | None = None,
        rpy: ArrayLike | None = None,
        file: str | os.PathLike[str] | None = None,
        vertices: ArrayLike | None = None,
        faces: ArrayLike | None = None,
        **contact: ArrayLike,
    ) -> None:
        """Adds a collision shape that moves with `frame`. It has no mass. The arguments are those of `add_visual`.

        Args:
            name: Unique among shapes. By default the frame's name and a count.
            contact: Any of the contact parameters of a `jrbd.Shape`, such as `friction=0.6` or `contype=0`.
        """
        if not isinstance(frame, str):
            raise ModelError(f"A shape's `frame` is {frame!r}, expected a name.")
        name = f"{frame}_{self._shape_counts[frame]}" if name is None else name
        where = _new("shape", name, self._description.shapes)
        placement = _placement(where, position, rotation, rpy)
        solid = checked_solid(where, name, frame, shape, size, placement, file, vertices, faces)
        self._description.shapes[name] = with_contact(as_shape(solid), contact)
        self._shape_counts[frame] += 1

    def add_keyframe(self, name: str, positions: Mapping[str, ArrayLike]) -> None:
        """Names a configuration, by the coordinates of each joint. Joints that are left out stay neutral."""
        where = _new("keyframe", name, self._description.keyframes)
        if not isinstance(positions, Mapping):
            raise ModelError(f"{where} `positions` is a {type(positions).__name__}, expected {{joint: value}}.")
        self._description.keyframes[name] = dict(positions)

    def build(
        self,
        *,
        floating: bool = False,
        convention: Convention | None = None,
        mimic: bool = True,
        lock: Mapping[str, ArrayLike] | None = None,
        actuated: Sequence[str] | None = None,
    ) -> Robot:
        """The robot described so far, with joints in depth-first order. The builder can go on being used.

        The options are those of `jrbd.load`. What is untidy but can be computed with gives one `ModelWarning`.
        """
        robot = self._assemble(floating, convention, mimic, lock, actuated)
        self._description.findings.warn(f"Robot {robot.name!r}")
        return robot

    def _assemble(self, floating: bool, convention: Convention | None, mimic: bool, lock: Any, actuated: Any) -> Robot:
        """`build`, less the warning."""
        check_flag("floating", floating)
        check_flag("mimic", mimic)
        convention = checked_convention(self._description.convention if convention is None else convention)
        spare = Builder()
        spare.add_joint(ROOT_JOINT, "free", "", "")
        root_joint = spare._description.joints[ROOT_JOINT] if floating else None
        return assemble(self._description, root_joint, convention, mimic, lock, actuated)


def checked_convention(convention: Convention) -> Convention:
    if convention not in CONVENTIONS:
        raise Error(unknown_name("convention", convention, CONVENTIONS))
    return convention


def inertia_fault(mass: float, inertia: np.ndarray) -> str | None:
    """Why no solid has this mass and this inertia about its centre, if so."""
    least, middle, most = np.linalg.eigvalsh(inertia)
    if mass == 0:
        return "inertia without mass" if inertia.any() else None
    if most <= 0 or least < -1e-12 * most:
        return "inertia that is not positive"
    return "inertia that breaks the triangle inequality" if least + middle < most * (1 - 1e-9) else None


def _new(what: str, name: str, *taken: Container[str]) -> str:
    """Checks a new element's name, and returns how messages about that element begin."""
    if not isinstance(name, str) or not name:
        raise ModelError(f"A {what}'s name is {name!r}, expected a string that is not empty.")
    if any(name in names for names in taken):
        raise ModelError(f"{what.capitalize()} {name!r}: duplicate name.")
    return f"{what.capitalize()} {name!r}:"


def _placement(where: str, position: ArrayLike, rotation: ArrayLike | None, rpy: ArrayLike | None) -> np.ndarray:
    position = numbers(f"{where} `position`", position, (3,))
    if rotation is None:
        return pose(position, None if rpy is None else rpy_rotation(numbers(f"{where} `rpy`", rpy, (3,))))
    if rpy is not None:
        raise ModelError(f"{where} give `rotation` or `rpy`, not both.")
    R = numbers(f"{where} `rotation`", rotation, (3, 3))
    check_rotation(f"{where} `rotation`", R, ModelError)
    return pose(position, nearest_rotation(R))


def _limits(where: str, kind: str, lower: ArrayLike, upper: ArrayLike) -> dict[str, np.ndarray]:
    nq = sizes(kind)[0]
    bounded = 0 if kind == "continuous" else nq - 4 * (kind in WITH_QUATERNION)
    limits = {}
    for key, value, none in (("lower", lower, -np.inf), ("upper", upper, np.inf)):
        value = numbers(f"{where} `{key}`", value, (), (bounded,), (nq,), is_limit=True)
        limits[key] = np.full(nq, none)
        limits[key][: len(value) if value.ndim else bounded or nq] = value
        if (limits[key][bounded:] != none).any():
            raise ModelError(f"{where} a {kind} joint's rotation has no `{key}` limit.")
    if (limits["lower"] > limits["upper"]).any():
        raise ModelError(f"{where} the lower limit, {lower}, exceeds the upper, {upper}.")
    return limits
