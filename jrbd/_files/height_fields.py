"""Terrain from MuJoCo's height fields."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from jrbd._errors import Error, ModelError, unknown_name
from jrbd._files.load import opened
from jrbd._files.mesh_paths import checked_folders
from jrbd._files.mjcf.compile import compile_height_fields, mujoco_module
from jrbd._files.mjcf.source import Source
from jrbd._geometry.terrain import Terrain


def load_terrain(
    source: Any,
    name: str | None = None,
    *,
    mesh_paths: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
) -> Terrain:
    """The terrain that an MJCF's height field makes, where its geom places it. Host only.

    Args:
        source: A path, XML text or a `mujoco.MjModel`.
        name: The geom's name or, if it has none, its height field's. Needed only if there are several.
        mesh_paths: Folders in which to look for the height field's file.

    Raises:
        ModelError: There is no height field or its file is missing, or its geom is rotated or can move.
    """
    terrains = load_terrains(source, mesh_paths)
    if not terrains:
        raise ModelError("The model has no geom that is a height field.")
    if name is None and len(terrains) > 1:
        raise Error(f"The model has several height fields. Give one's `name`: {', '.join(map(repr, terrains))}.")
    if name is not None and (not isinstance(name, str) or name not in terrains):
        raise Error(unknown_name("height field", name, terrains))
    terrain = terrains[name or next(iter(terrains))]
    if isinstance(terrain, str):
        raise ModelError(terrain)
    return terrain


def load_terrains(source: Any, mesh_paths: Any) -> dict[str, Terrain | str]:
    """For each geom that is a height field, by name, its terrain or why it makes none. Empty for a URDF."""
    folders = checked_folders(mesh_paths)
    if not isinstance(source, str | os.PathLike):
        if not isinstance(source, mujoco_module().MjModel):
            raise Error(f"`source` is a {type(source).__name__}, expected a path, XML text or a `mujoco.MjModel`.")
        return _terrains(source)
    with opened(source) as (root, path, _):
        model = compile_height_fields(Source(root, path, folders)) if root.tag == "mujoco" else None
    return {} if model is None else _terrains(model)


def _terrains(model: Any) -> dict[str, Terrain | str]:
    mujoco, terrains = mujoco_module(), {}
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    for g in np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_HFIELD)):
        field = model.geom_dataid[g]
        name = model.geom(g).name or model.hfield(field).name
        name = f"{name}_{g}" if name in terrains else name
        rows, columns = model.hfield_nrow[field], model.hfield_ncol[field]
        x, y, z, _ = model.hfield_size[field]
        if model.body_dofnum[model.body_weldid[model.geom_bodyid[g]]]:
            terrains[name] = f"Height field {name!r} is on a body that moves, and a terrain stands still."
        elif abs(data.geom_xmat[g] - np.eye(3).ravel()).max() > 1e-9:
            terrains[name] = f"Height field {name!r} is rotated, and a terrain's grid lies along the world's axes."
        elif min(rows, columns) < 2:
            terrains[name] = f"Height field {name!r} has {rows} × {columns} samples, and a terrain needs 2 × 2."
        else:
            heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns).T
            spacing = 2 * x / (columns - 1), 2 * y / (rows - 1)
            terrains[name] = Terrain(z * heights.astype(float), np.array(spacing), data.geom_xpos[g] - (x, y, 0))
    return terrains
