"""The robot that every function takes first."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jrbd._arrays import as_array, as_leaf, fresh, is_traced, joint_batch, namespace, usual_promotion
from jrbd._errors import Error, unknown_name
from jrbd._model.checks import as_rotation, check_symmetric
from jrbd._model.constraint import Constraint, constraint_of
from jrbd._model.shapes import Shape, without
from jrbd._model.singular import singular_joints
from jrbd._model.tree import WORLD, Frame, Tree, open_ended, snapped
from jrbd._model.visuals import Visual
from jrbd.spatial._algebra import inertial_parameters
from jrbd.spatial._conventions import Convention
from jrbd.spatial._host import nearest_rotation

LEAVES = ("inertia", "gravity", "armature", "damping", "friction", "stiffness", "spring_reference")
_LIMITS = ("lower", "upper", "velocity_limit", "effort_limit", "input_limit")
_BACKENDS = ("auto", "xla")


class Geometry(NamedTuple):
    """Each moving joint (followers included) in its parent body's frame, and each frame in its body's."""

    joint_positions: Float[Array, "joints 3"]
    joint_rotations: Float[Array, "joints 3 3"]
    joint_axes: Float[Array, "joints 3"]
    frame_positions: Float[Array, "frames 3"]
    frame_rotations: Float[Array, "frames 3 3"]


class Base(NamedTuple):
    """Where the whole robot stands in the world."""

    position: Float[Array, "3"]
    rotation: Float[Array, "3 3"]


def _frozen(values: Any, *core: int) -> Any:
    array = np.array(values, float).reshape(-1, *core)
    array.flags.writeable = False
    return array


@functools.lru_cache(maxsize=256)
def _nominal_geometry(tree: Tree) -> Geometry:
    return Geometry(
        _frozen([joint.position for joint in tree.joints], 3),
        _frozen([joint.rotation for joint in tree.joints], 3, 3),
        _frozen([joint.axis for joint in tree.joints], 3),
        _frozen([frame.position for frame in tree.frames], 3),
        _frozen([frame.rotation for frame in tree.frames], 3, 3),
    )


class Robot(eqx.Module):
    """An immutable robot. Make one with `load`, `from_mujoco`, `Builder` or `jrbd.robots`.

    The attributes below are its leaves: they may be traced, differentiated and batched, and changing them never
    recompiles. Concrete leaves are NumPy float64 whatever JAX's mode. All else is static.

    Attributes:
        inertia: For each body `[m, m·cx, m·cy, m·cz, Ixx, Ixy, Iyy, Ixz, Iyz, Izz]`, about its origin.
        gravity: In world axes, in m/s².
        armature: Rotor inertia, added to the diagonal of the mass matrix.
        damping: Viscous friction of each degree of freedom.
        friction: Dry friction, smoothed over `friction_width`.
        stiffness: Of the spring that pulls each joint to `spring_reference`.
    """

    inertia: Float[Array, "nb 10"]
    gravity: Float[Array, "3"]
    armature: Float[Array, "nv"]
    damping: Float[Array, "nv"]
    friction: Float[Array, "nv"]
    stiffness: Float[Array, "nv"]
    spring_reference: Float[Array, "nq"]
    _tree: Tree = eqx.field(static=True)
    _geometry: Geometry | None = None
    _base: Base | None = None
    _singular: tuple[str, ...] = eqx.field(static=True, default=())
    backend: Literal["auto", "xla"] = eqx.field(static=True, default="auto")
    friction_width: float = eqx.field(static=True, default=0.01)

    def __repr__(self) -> str:
        return f"Robot({self.name!r}, nq={self.nq}, nv={self.nv}, nu={self.nu}, nb={self.nb}, {self.convention!r})"

    @property
    def name(self) -> str:
        return self._tree.name

    @property
    def convention(self) -> Convention:
        """The layout of `q` and `v`, and the order of quaternions."""
        return self._tree.convention

    @property
    def nq(self) -> int:
        """The size of a configuration."""
        return len(self._tree.neutral)

    @property
    def nv(self) -> int:
        """The number of degrees of freedom."""
        return len(self._tree.velocity_limit)

    @property
    def nu(self) -> int:
        """The number of actuated degrees of freedom."""
        return len(self._tree.actuated_indices)

    @property
    def nb(self) -> int:
        """The number of bodies: moving links, each with all links fixed to it."""
        return len(self._tree.body_names)

    @property
    def joint_names(self) -> tuple[str, ...]:
        """The joints that have coordinates, in the order of `q`."""
        return tuple(self._tree.slices)

    @property
    def body_names(self) -> tuple[str, ...]:
        return self._tree.body_names

    @property
    def frame_names(self) -> tuple[str, ...]:
        return tuple(frame.name for frame in self._tree.frames)

    @property
    def actuated_indices(self) -> np.ndarray:
        """Where each entry of `u` acts in `v`."""
        return np.array(self._tree.actuated_indices, int)

    @property
    def visuals(self) -> tuple[Visual, ...]:
        """The shapes and meshes that show the robot, in the order of its description."""
        return self._tree.visuals

    @property
    def shapes(self) -> tuple[Shape, ...]:
        """The shapes that the robot collides with, in the order of its description."""
        return self._tree.shapes

    @property
    def collision_pairs(self) -> np.ndarray:
        """The shapes that are tested against each other: a sorted row of two indices into `shapes` for each pair."""
        return self._tree.collision_pairs

    @property
    def loops(self) -> tuple[Constraint, ...]:
        """An MJCF's `connect` and `weld` equalities, with gains from `solref`. They act only where they are passed."""
        return tuple(map(constraint_of, self._tree.loops))

    @property
    def lower(self) -> np.ndarray:
        """The lower limit of each entry of `q`; -inf where there is none."""
        return _frozen(self._tree.lower)

    @property
    def upper(self) -> np.ndarray:
        """The upper limit of each entry of `q`; inf where there is none."""
        return _frozen(self._tree.upper)

    @property
    def velocity_limit(self) -> np.ndarray:
        return _frozen(self._tree.velocity_limit)

    @property
    def effort_limit(self) -> np.ndarray:
        return _frozen(self._tree.effort_limit)

    @property
    def input_limit(self) -> np.ndarray:
        """The largest magnitude of each entry of `u`. Nothing clips to it."""
        return _frozen(self._tree.input_limit)

    @property
    def geometry(self) -> Geometry:
        """Placements and axes: constants of the compiled code, until `with_geometry` makes them leaves."""
        return _nominal_geometry(self._tree) if self._geometry is None else self._geometry

    def _slices(self, joint: str) -> tuple[slice, slice]:
        if isinstance(joint, str) and joint in self._tree.slices:
            return self._tree.slices[joint]
        for other in self._tree.joints:
            if other.name == joint and other.leader is not None:
                raise Error(f"Joint {joint!r} has no coordinate: it mimics {self._tree.joints[other.leader].name!r}.")
        raise Error(unknown_name("joint", joint, self.joint_names))

    def q_slice(self, joint: str) -> slice:
        """Where a joint stands in `q`."""
        return self._slices(joint)[0]

    def v_slice(self, joint: str) -> slice:
        """Where a joint stands in `v`."""
        return self._slices(joint)[1]

    def frame_index(self, frame: str) -> int:
        """A frame's place in `frame_names`. Here and wherever a frame is named, a joint's name means its child link."""
        return self._tree.frame_index(frame)

    def body_index(self, frame: str) -> int:
        """The body that a frame is fixed to: its row in `inertia` and in `f_ext`."""
        body = self._tree.frames[self.frame_index(frame)].body
        if body == WORLD:
            raise Error(f"Frame {frame!r} is fixed to the world, so it belongs to no body.")
        return body

    def shape(self, name: str) -> Shape:
        """One of `shapes`. Its `frame` and `position` suit any function's `frame` and `point`."""
        shapes = {shape.name: shape for shape in self.shapes}
        if not isinstance(name, str) or name not in shapes:
            raise Error(unknown_name("shape", name, shapes))
        return shapes[name]

    def keyframe(self, name: str) -> np.ndarray:
        """A configuration that the description names."""
        keyframes = dict(self._tree.keyframes)
        if not isinstance(name, str) or name not in keyframes:
            raise Error(unknown_name("keyframe", name, keyframes))
        return np.array(keyframes[name])

    def filter(self, *leaf_names: str) -> "Robot":
        """A mask for `eqx.partition` that is true at these leaves. `"geometry"` and `"base"` count once set."""
        fields = {name: name for name in LEAVES}
        fields |= {name: f"_{name}" for name in ("geometry", "base") if getattr(self, f"_{name}") is not None}
        for name in leaf_names:
            if not isinstance(name, str) or name not in fields:
                raise Error(unknown_name("leaf", name, fields))
        masks = {f: jax.tree.map(lambda _, on=n in leaf_names: on, getattr(self, f)) for n, f in fields.items()}
        return dataclasses.replace(self, **masks)

    def replace(self, **fields: Any) -> "Robot":
        """A copy with other leaves, limits, `name`, `backend` or `friction_width`.

        One number fills a whole array. For `gravity` and `inertia` it must be zero.
        """
        changes, static, shapes = {}, {}, self._core_shapes()
        for name, value in fields.items():
            if name in LEAVES:
                value = as_array(name, value)
                if value.ndim == 0 and (name not in ("gravity", "inertia") or (not is_traced(value) and value == 0)):
                    value = namespace(value).broadcast_to(value, shapes[name])
                changes[name] = as_leaf(name, value, shapes[name])
            elif name in _LIMITS:
                static[name] = _checked_limit(name, value, len(getattr(self, name)))
            elif name == "name":
                static[name] = str(value)
            elif name == "backend":
                if value not in _BACKENDS:
                    raise Error(unknown_name("backend", value, _BACKENDS))
                changes[name] = value
            elif name == "friction_width":
                value = as_array(name, value)
                if is_traced(value) or value.ndim or not 0 < value < np.inf:
                    raise Error(f"`friction_width` is {value}, expected one positive number that is not traced.")
                changes[name] = float(value)
            else:
                raise Error(unknown_name("field", name, (*LEAVES, *_LIMITS, "name", "backend", "friction_width")))
        if static:
            tree = changes["_tree"] = dataclasses.replace(self._tree, **static)
            if np.greater(tree.lower, tree.upper).any():
                raise Error(f"`lower` exceeds `upper` at entry {np.argmax(np.greater(tree.lower, tree.upper))}.")
        robot = dataclasses.replace(self, **changes)
        if "inertia" in changes or "armature" in changes:
            robot = dataclasses.replace(robot, _singular=robot._find_singular())
        return robot

    @usual_promotion()
    def with_frame(self, name: str, parent: str, position: ArrayLike, rotation: ArrayLike | None = None) -> "Robot":
        """A copy with one more frame, at `position` and `rotation` in the frame `parent`. Host only."""
        if not isinstance(name, str) or not name:
            raise Error(f"A frame's name is {name!r}, expected a string that is not empty.")
        if name in self._tree.frame_indices:
            raise Error(f"There is already a frame named {name!r}.")
        index = self.frame_index(parent)
        offset, turn = as_leaf("position", position, (3,)), as_rotation("rotation", rotation)
        if is_traced(offset, turn) or offset.ndim > 1 or turn.ndim > 2:
            raise Error("`with_frame` takes one concrete placement. To trace or batch it, use `with_geometry`.")
        turn = nearest_rotation(turn)

        def placed(geometry: Geometry) -> tuple[Any, Any]:
            R = geometry.frame_rotations[..., index : index + 1, :, :]
            return geometry.frame_positions[..., index : index + 1, :] + R @ offset, R @ turn

        frame = Frame(name, self._tree.frames[index].body, *map(snapped, placed(_nominal_geometry(self._tree))))
        robot = dataclasses.replace(self, _tree=dataclasses.replace(self._tree, frames=(*self._tree.frames, frame)))
        if self._geometry is None:
            return robot
        xp, old, (p, R) = namespace(self._geometry), self._geometry, placed(self._geometry)
        positions = xp.broadcast_to(old.frame_positions, (*p.shape[:-2], *old.frame_positions.shape[-2:]))
        positions, rotations = xp.concatenate([positions, p], -2), xp.concatenate([old.frame_rotations, R], -3)
        return robot.with_geometry(old._replace(frame_positions=positions, frame_rotations=rotations))

    def without_collisions(self, pairs: Iterable[Sequence[str]]) -> "Robot":
        """A copy in which, for each pair of frame names, the shapes of the two are not tested against each other."""
        if isinstance(pairs, str) or not isinstance(pairs, Iterable):
            raise Error(f"`pairs` is {pairs!r}, expected a list of pairs of frame names.")
        names, frames = self.frame_names, []
        for pair in pairs:
            if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
                raise Error(f"`pairs` holds {pair!r}, expected a list of pairs of frame names.")
            frames.append((names[self.frame_index(pair[0])], names[self.frame_index(pair[1])]))
        pairing = without(self.shapes, self._tree.pairing, frames)
        return dataclasses.replace(self, _tree=dataclasses.replace(self._tree, pairing=pairing))

    def with_base(self, position: ArrayLike, rotation: ArrayLike | None = None) -> "Robot":
        """A copy that stands at `position` and `rotation` in the world, wherever it stood. Both become leaves."""
        base = Base(as_leaf("position", position, (3,)), as_rotation("rotation", rotation))
        return dataclasses.replace(self, _base=base)

    @usual_promotion()
    def with_payload(
        self, frame: str, mass: ArrayLike, com: ArrayLike | None = None, inertia: ArrayLike | None = None
    ) -> "Robot":
        """A copy that carries `mass` at `com` in `frame`, with `inertia` about `com` in that frame's axes.

        `inertia` is a symmetric 3 × 3 matrix or, without batch axes, its diagonal.
        """
        index, body, load = self.frame_index(frame), self.body_index(frame), as_leaf("mass", mass, ())
        if not is_traced(load) and (load < 0).any():
            raise Error(f"`mass` is {load.min()}, expected zero or more.")
        center, spread = as_leaf("com", np.zeros(3) if com is None else com, (3,)), _as_inertia(inertia)
        p, R = self.geometry.frame_positions[..., index, :], self.geometry.frame_rotations[..., index, :, :]
        batches = {"mass": load.shape, "com": center.shape[:-1], "inertia": spread.shape[:-2]}
        batches |= {"robot.inertia": self.inertia.shape[:-2]}
        joint_batch(batches | {"frame_positions": p.shape[:-1], "frame_rotations": R.shape[:-2]})
        added = inertial_parameters(load, center, spread, p, R)
        robot = self.replace(inertia=fresh(self.inertia) + (np.arange(self.nb) == body)[:, None] * added[..., None, :])
        if self._singular and is_traced(robot.inertia, robot.armature):
            # Whatever it weighs, a load does not mend joints that do not move it.
            tree = self._tree
            moves = abs(tree.coupling[tree.moved_by[tree.body_segments[body]]]).sum(0)
            if not any(moves[self.v_slice(joint)].any() for joint in self._singular):
                return dataclasses.replace(robot, _singular=self._singular)
        return robot

    def with_geometry(self, geometry: Geometry) -> "Robot":
        """A copy whose geometry is leaves, so that functions can be differentiated and batched in it.

        Kernels are slower, since they can no longer fold the geometry's zeros away. Axes are normalised on entry,
        and rotations that are slightly off are made orthonormal.
        """
        if not isinstance(geometry, tuple) or len(geometry) != len(Geometry._fields):
            raise Error(f"`geometry` is a {type(geometry).__name__}, expected a named tuple like `robot.geometry`.")
        parts = zip(Geometry._fields, geometry, _nominal_geometry(self._tree))
        leaves = Geometry(*(as_leaf(name, value, nominal.shape) for name, value, nominal in parts))
        if not is_traced(leaves.joint_axes) and not np.any(leaves.joint_axes, -1).all():
            raise Error("`joint_axes` holds an axis of length zero.")
        as_rotation("joint_rotations", leaves.joint_rotations)
        as_rotation("frame_rotations", leaves.frame_rotations)
        return dataclasses.replace(self, _geometry=leaves)

    def _find_singular(self) -> tuple[str, ...]:
        """The joints that make the mass matrix singular; none if the leaves that decide are traced."""
        if is_traced(self.inertia, self.armature):
            return ()
        joint_batch({"inertia": np.shape(self.inertia)[:-2], "armature": np.shape(self.armature)[:-1]})
        return singular_joints(self._tree, np.asarray(self.inertia, float), np.asarray(self.armature, float))

    def _refreshed(self) -> "Robot":
        """The robot, no longer marked singular if its leaves have been mended by other means than `replace`."""
        if not self._singular or is_traced(self.inertia, self.armature):
            return self
        return dataclasses.replace(self, _singular=self._find_singular())

    def _core_shapes(self) -> dict[str, Any]:
        """The shape of each field's leaves without batch axes."""
        shapes: dict[str, Any] = dict.fromkeys(LEAVES, (self.nv,))
        shapes |= {"inertia": (self.nb, 10), "gravity": (3,), "spring_reference": (self.nq,)}
        return shapes | {"_geometry": [x.shape for x in _nominal_geometry(self._tree)], "_base": [(3,), (3, 3)]}

    def _sizes(self) -> dict[str, int]:
        """What the axis names in a function's annotations stand for."""
        tree = self._tree
        sizes = {"nq": self.nq, "nv": self.nv, "nu": self.nu, "nb": self.nb, "nx": self.nq + self.nv}
        return sizes | {"ndx": 2 * self.nv, "nq_all": len(tree.q_expansion.source), "nv_all": len(tree.coupling)}


def _as_inertia(value: Any) -> Any:
    value = as_array("inertia", np.zeros(3) if value is None else value)
    matrix = as_leaf("inertia", namespace(value).diag(value) if value.shape == (3,) else value, (3, 3))
    if not is_traced(matrix):
        check_symmetric("`inertia`", matrix)
    return matrix


def _checked_limit(name: str, value: Any, size: int) -> tuple[float, ...]:
    value = as_array(name, value)
    if is_traced(value):
        raise Error(f"`{name}` is static, so it cannot be traced.")
    value = np.asarray(value, float)
    if value.shape not in ((), (size,)):
        raise Error(f"`{name}` has shape {value.shape}, expected {(size,)}.")
    if np.isnan(value).any() or (name.endswith("limit") and (value < 0).any()):
        raise Error(f"`{name}` holds NaN or a negative magnitude. For no limit, use infinity.")
    return tuple(np.broadcast_to(open_ended(value), size).tolist())


def checked_robot(robot: Robot) -> Robot:
    if not isinstance(robot, Robot):
        raise Error(f"`robot` is a {type(robot).__name__}, expected a Robot.")
    return robot


@usual_promotion()
def stack_robots(robots: Iterable[Robot]) -> Robot:
    """One robot whose leaves are those of `robots`, stacked on a new leading axis. All that is static must agree."""
    if not isinstance(robots, Iterable):
        raise Error(f"`robots` is a {type(robots).__name__}, expected a list of robots.")
    robots = list(map(checked_robot, robots))
    if not robots:
        raise Error("`stack` needs at least one robot.")
    singular = tuple(dict.fromkeys(name for robot in robots for name in robot._singular))
    robots = [dataclasses.replace(robot, _singular=singular) for robot in robots]
    for i, robot in enumerate(robots):
        if jax.tree.structure(robot) != jax.tree.structure(robots[0]):
            raise Error(
                f"Robots 0 and {i} differ in more than their leaves, so they cannot be stacked. "
                "For other link lengths, give one robot each geometry through `with_geometry`. "
                "If one has been through `with_geometry` or `with_base`, all must have."
            )
    xp = namespace(robots)
    return jax.tree.map(lambda *leaves: xp.stack(xp.broadcast_arrays(*leaves)), *robots)
