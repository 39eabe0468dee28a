"""Reads the geoms that MuJoCo shows as visuals."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._building.builder import Builder
from jrbd._errors import ModelError
from jrbd._files.mesh_paths import asset_path
from jrbd.spatial._host import quaternion_rotation

# In the order of `mjtGeom`, each with what turns MuJoCo's size into a visual's. A signed distance field has a mesh.
_SHAPES = ("plane", "hfield", "sphere", "capsule", "ellipsoid", "cylinder", "box", "mesh", "mesh")
SIZE_FACTORS = {
    "plane": (2, 2),
    "sphere": 1,
    "capsule": (1, 2),
    "ellipsoid": (1, 1, 1),
    "cylinder": (1, 2),
    "box": (2,) * 3,
}
_LAST_SHOWN_GROUP = 2
_DEFAULT_COLOR = (0.5, 0.5, 0.5, 1.0)


class MeshAsset(NamedTuple):
    """A `<mesh>` as the file gives it."""

    options: dict[str, Any]
    """Those of `Builder.add_visual`."""
    reference: tuple[float, ...] | None


class Look(NamedTuple):
    """What the file says of a geom's appearance that is lost on the way to the compiled model."""

    material: Sequence[float] | None
    mesh: MeshAsset | None
    is_stand_in: bool = False
    """Whether the model holds a weightless sphere in its place."""


def mesh_asset(mesh: Any) -> MeshAsset:
    """Copies a `mujoco.MjsMesh`."""
    options: dict[str, Any] = {"size": mesh.scale.copy(), "file": asset_path(mesh)}
    if not options["file"]:
        vertices, faces = np.fromiter(mesh.uservert, float), np.fromiter(mesh.userface, int)
        rows = (x.reshape(-1, 3) if len(x) % 3 == 0 else x for x in (vertices, faces))
        options = {"size": options["size"], **dict(zip(("vertices", "faces"), rows))}
    reference = tuple(np.r_[mesh.refpos, np.roll(mesh.refquat if mesh.refquat.any() else (1, 0, 0, 0), -1)].tolist())
    return MeshAsset(options, None if reference == (0, 0, 0, 0, 0, 0, 1) else reference)


def add_visuals(builder: Builder, model: Any, looks: Sequence[Look] | None, bodies: list[str]) -> None:
    """Adds the geoms that MuJoCo shows by default, less height fields. Without `looks`, the model tells all."""
    description = builder._description
    for g in np.flatnonzero(model.geom_group <= _LAST_SHOWN_GROUP).tolist():
        look = own_look(model, g) if looks is None else looks[g]
        color = model.geom_rgba[g]
        if look.material is not None and tuple(color) == _DEFAULT_COLOR:
            color = look.material
        if _SHAPES[model.geom_type[g]] == "hfield" or color[3] <= 0:
            continue
        body = bodies[model.geom_bodyid[g]]
        options, reference = geom_solid(model, g, look)
        color = np.round(np.clip(np.asarray(color, float), 0, 1), 6)  # MuJoCo keeps colours in float32.
        try:
            builder.add_visual(body, name=model.geom(g).name or None, color=color, **options)
        except ModelError as error:
            description.findings.add(f"a visual is left out ({str(error).rstrip('.')})", body)
        else:
            description.visuals[-1] = description.visuals[-1]._replace(reference=reference)


def geom_solid(model: Any, g: int, look: Look) -> tuple[dict[str, Any], tuple[float, ...] | None]:
    """A geom's form and pose, as the options that `Builder.add_visual` and `add_shape` share, and its `reference`."""
    shape = "mesh" if look.is_stand_in else _SHAPES[model.geom_type[g]]
    quaternion = np.roll(model.geom_quat[g], -1)
    position, rotation = model.geom_pos[g], quaternion_rotation(quaternion) if quaternion.any() else None
    reference, data = None, model.geom_dataid[g]
    if shape != "mesh":
        options = {"size": model.geom_size[g, : np.size(SIZE_FACTORS[shape])] * SIZE_FACTORS[shape]}
    elif look.mesh is None:
        options = _compiled_mesh(model, data)
    else:
        options, reference = look.mesh
        if not look.is_stand_in and rotation is not None:
            # MuJoCo has moved the geom to the mesh's centre and principal axes, but the file is as it was.
            rotation = rotation @ quaternion_rotation(np.roll(model.mesh_quat[data], -1)).T
            position = position - rotation @ model.mesh_pos[data]
    return options | {"shape": shape, "position": position, "rotation": rotation}, reference


def own_look(model: Any, g: int) -> Look:
    return Look(model.mat_rgba[model.geom_matid[g]] if model.geom_matid[g] >= 0 else None, None)


def _compiled_mesh(model: Any, m: int) -> dict[str, Any]:
    if m < 0:
        return {}
    vertices = model.mesh_vert[model.mesh_vertadr[m] :][: model.mesh_vertnum[m]]
    return {"vertices": vertices, "faces": model.mesh_face[model.mesh_faceadr[m] :][: model.mesh_facenum[m]]}
