"""Where a robot's visuals, and their vertices, are in the world."""

from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jrbd._boundary import public
from jrbd._errors import Error
from jrbd._geometry.primitives import joined
from jrbd._geometry.surfaces import visual_surfaces
from jrbd._kinematics.frames import frame_poses, stacked
from jrbd._kinematics.junctions import posture_at
from jrbd._model.configuration import Q
from jrbd._model.robot import Robot
from jrbd._model.visuals import Visual


class VisualPoses(NamedTuple):
    """Each of `robot.visuals` in the world. Rotations go from a visual's axes to the world's."""

    positions: Float[Array, "visuals 3"]
    rotations: Float[Array, "visuals 3 3"]


class VisualMesh(eqx.Module):
    """The triangles of all of a robot's visuals. `visual_mesh` makes it, and `visual_vertices` poses it.

    Attributes:
        vertices: Each in the frame of its own visual, already scaled.
        faces: Indices of vertices, anticlockwise as seen from outside.
        visual_indices: Each vertex's place in `robot.visuals`.
        colors: Each vertex's red, green, blue and opacity, from 0 to 1.
    """

    vertices: Float[Array, "n 3"]
    faces: Int[Array, "faces 3"]
    visual_indices: Int[Array, "n"]
    colors: Float[Array, "n 4"]
    _visuals: tuple[Visual, ...] = eqx.field(static=True, repr=False)


@public
def visual_poses(robot: Robot, q: Q) -> VisualPoses:
    """The position and the rotation in the world of each of `robot.visuals`."""
    visuals, posture = robot.visuals, posture_at(robot, q)
    used, which = np.unique(np.array([robot.frame_index(v.frame) for v in visuals], int), return_inverse=True)
    frames = frame_poses(robot, posture, used.tolist())
    p = stacked([frames[i].position for i in which], (3,), q.dtype)
    R = stacked([frames[i].rotations[0] for i in which], (3, 3), q.dtype)
    offsets = np.array([v.position for v in visuals], q.dtype).reshape(-1, 1, 3)
    turns = np.array([v.rotation for v in visuals], q.dtype).reshape(-1, 1, 3, 3)
    return VisualPoses(posture.origin + (p + (R * offsets).sum(-1)), (R[..., None] * turns).sum(-2))


def visual_mesh(robot: Robot, *, skip_missing: bool = False) -> VisualMesh:
    """The triangles of all of `robot.visuals`, with shapes tessellated and mesh files read. Host only.

    Args:
        robot: The mesh serves every robot that has the same visuals.
        skip_missing: Whether to leave out the meshes that are missing or cannot be read, rather than raise an error.

    Raises:
        ImportError: There are mesh files to read, but the `viewer` extra is not installed.
    """
    _check_type("robot", robot, Robot)
    surfaces, faults = visual_surfaces(robot.visuals)
    if faults and not skip_missing:
        more = f"; and {len(faults) - 3} more" if len(faults) > 3 else ""
        raise Error(
            f"Robot {robot.name!r} lacks meshes. Visual {'; '.join(faults[:3])}{more}. "
            "Tell `load` where they are with `mesh_paths`, or pass `skip_missing=True`."
        )
    parts = [part for own in surfaces for part in own]
    whole, counts = joined(parts), np.array([len(part.vertices) for part in parts], int)
    owners = np.array([i for i, own in enumerate(surfaces) for _ in own], np.int32).repeat(counts)
    colors = np.array([part.color for part in parts], np.float32).reshape(-1, 4).repeat(counts, 0)
    return VisualMesh(whole.vertices, whole.faces, owners, colors, robot.visuals)  # pyright: ignore[reportArgumentType]


def visual_vertices(robot: Robot, q: Q, mesh: VisualMesh) -> Float[Array, "n 3"]:
    """The vertices of `mesh`, which is `visual_mesh(robot)`, in the world. `mesh.faces` index them."""
    _check_type("robot", robot, Robot)
    _check_type("mesh", mesh, VisualMesh)
    if mesh._visuals != robot.visuals:
        raise Error(f"`mesh` was not made from the visuals of robot {robot.name!r}. Use `visual_mesh(robot)`.")
    return _posed(robot, q, mesh.vertices, mesh.visual_indices)


@public(fused=False)  # Only the poses are a kernel: there may be millions of vertices.
def _posed(robot: Robot, q: Q, vertices: Float[Array, "n 3"], owners: Int[Array, "n"]) -> Float[Array, "n 3"]:
    if not robot.visuals:
        return jnp.zeros_like(vertices)
    positions, rotations = visual_poses(robot, q)
    return positions[owners] + sum(rotations[:, :, k][owners] * vertices[:, k, None] for k in range(3))


def _check_type(name: str, value: object, expected: type) -> None:
    if not isinstance(value, expected):
        raise Error(f"`{name}` is a {type(value).__name__}, expected a {expected.__name__}.")
