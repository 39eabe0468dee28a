"""Has MuJoCo compile an MJCF, so that defaults, angles and inertias are its own, without files that give no mass."""

import contextlib
import importlib
import locale
import os
import threading
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jrbd._building.assembly import check_joint_count
from jrbd._building.builder import inertia_fault
from jrbd._errors import ModelError
from jrbd._files.mesh_paths import asset_path
from jrbd._files.mjcf.materials import material_number
from jrbd._files.mjcf.source import Source
from jrbd._files.mjcf.visuals import Look, mesh_asset

# MuJoCo refuses a moving body without mass. Such bodies are given a trace of it, which is then taken away.
_TRACE = 1e-14
_SETTINGS_LOCK = threading.Lock()


class Compiled(NamedTuple):
    model: Any
    """A `mujoco.MjModel`."""
    inertias: dict[int, np.ndarray]
    """The bodies' inertias that MuJoCo refuses, along the axes of `body_iquat`. The model holds stand-ins."""
    empty_ranges: list[int]
    """The joints that are limited to a range of no width. In the model they are not limited."""
    looks: list[Look] | None = None
    """For each geom. None if the model has its own meshes and materials."""
    unknown_in_pairs: tuple[str, ...] = ()
    """The geoms and bodies that a `<pair>` or an `<exclude>` names, but the file does not have."""


def mujoco_module() -> Any:
    """`mujoco`, imported on first use: it is slow to import, and only MJCF needs it."""
    try:
        return importlib.import_module("mujoco")
    except ImportError as error:
        raise ImportError(f"Reading MJCF needs the `mujoco` package: `pip install mujoco`. ({error})") from error


def is_disabled(model: Any, *flags: str) -> bool:
    """Whether a model's options turn off any of these, named as in `mjtDisableBit`."""
    bits = mujoco_module().mjtDisableBit.__members__
    return any(model.opt.disableflags & int(bits.get(f"mjDSBL_{flag}", 0)) for flag in flags)


def compile_mjcf(source: Source, floating: bool) -> Compiled:
    with _specification(source) as spec:
        priorities = np.array([geom.priority for geom in spec.geoms], np.int32)
        looks = _numbered_looks(spec, source)
        for geom in _drop_meshes(spec, floating):
            looks[geom.priority] = looks[geom.priority]._replace(is_stand_in=True)
        _flatten(spec.hfields)
        compiled = _compile(spec)
    numbers = compiled.model.geom_priority.copy()
    compiled.model.geom_priority[:] = priorities[numbers]
    return compiled._replace(looks=[looks[number] for number in numbers])


def compile_height_fields(source: Source) -> Any:
    """A `mujoco.MjModel` that has the source's height fields, and no meshes. None if there are no height fields."""
    with _specification(source) as spec:
        used = {geom.hfieldname for geom in spec.geoms}
        if not any(field.name in used for field in spec.hfields):
            return None
        _flatten([field for field in spec.hfields if field.name not in used])
        for field in spec.hfields:
            if (file := asset_path(field)) and not os.path.isfile(file):
                raise ModelError(f"Height field {field.name!r}: there is no file {file}.")
        for geom in spec.geoms:
            geom.mass = 0  # So that no mesh is needed.
        _drop_meshes(spec, False)
        return _compile(spec).model


def _flatten(fields: list[Any]) -> None:
    """Frees height fields of their files."""
    for field in fields:
        field.file, field.content_type, field.nrow, field.ncol, field.userdata = "", "", 2, 2, [0.0] * 4


@contextlib.contextmanager
def _specification(source: Source) -> Iterator[Any]:
    """The source as a `mujoco.MjSpec`. Within the block, MuJoCo's errors become `ModelError`s."""
    mujoco = mujoco_module()
    try:
        with _SETTINGS_LOCK, _quiet(), _decimal_point():
            spec = mujoco.MjSpec.from_string(source.text, include=source.models or None)
            check_joint_count(len(spec.joints))
            yield spec
    except ModelError:
        raise
    except (ValueError, mujoco.FatalError) as error:
        raise ModelError(f"{source.located(str(error))}.") from None


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Drops MuJoCo's advice on its own simulation, which it would print and write to a file in the working folder."""
    mujoco = mujoco_module()
    with warnings.catch_warnings(action="ignore"):
        handler = mujoco.get_mju_user_warning()
        mujoco.set_mju_user_warning(lambda _: None)
        try:
            yield
        finally:
            mujoco.set_mju_user_warning(handler)


@contextlib.contextmanager
def _decimal_point() -> Iterator[None]:
    """In a locale with a decimal comma, MuJoCo would cut the numbers in a mesh file off at their point."""
    if locale.localeconv()["decimal_point"] == ".":
        yield
        return
    chosen = locale.setlocale(locale.LC_NUMERIC)
    locale.setlocale(locale.LC_NUMERIC, "C")
    try:
        yield
    finally:
        locale.setlocale(locale.LC_NUMERIC, chosen)


def _numbered_looks(spec: Any, source: Source) -> list[Look]:
    """The look of each geom, whose `priority` becomes its place in the list: compiling may move or drop geoms."""
    meshes, looks = {mesh.name: mesh_asset(mesh) for mesh in spec.meshes if mesh.name}, []
    for number, geom in enumerate(spec.geoms):
        looks.append(Look(source.colors[material_number(geom.material)], meshes.get(geom.meshname)))
        geom.priority = number
    return looks


def _compile(spec: Any) -> Compiled:
    mujoco = mujoco_module()
    for geom in spec.geoms:
        geom.material = ""  # It is only a number.
    unknown = _drop_unknown_pairs(spec)
    spec.compiler.LRopt.mode = mujoco.mjtLRMode.mjLRMODE_NONE
    # Fused bodies would lose their frames. Only a free joint that is not yet at the top needs the fusing.
    free = [joint for joint in spec.joints if joint.type == mujoco.mjtJoint.mjJNT_FREE]
    if all(joint.parent.parent.name == "world" for joint in free):
        spec.compiler.fusestatic = False
    empty_ranges = [j for j in spec.joints if j.limited == 1 and j.range[0] == j.range[1]]
    for joint in empty_ranges:
        joint.limited = 0
    set_aside = [(body, body.mass, inertia) for body in spec.bodies if (inertia := _set_aside(body)) is not None]

    try:
        model = spec.compile()
    except ValueError as error:
        if "mass and inertia of moving bodies" not in str(error):
            raise
        for compiler in (spec.compiler, *(body.compiler for body in spec.bodies)):
            compiler.boundmass = max(compiler.boundmass, _TRACE)
            compiler.boundinertia = max(compiler.boundinertia, _TRACE)
        total, spec.compiler.settotalmass = spec.compiler.settotalmass, -1
        model = spec.compile()
        for values in (model.body_mass, model.body_inertia):
            values[values == _TRACE] = 0
        if total > 0 and model.body_mass.any():
            mujoco.mj_setTotalmass(model, total)
    # `settotalmass` scales inertias as it does masses.
    inertias = {b.id: inertia * (model.body_mass[b.id] / mass if mass else 1) for b, mass, inertia in set_aside}
    return Compiled(model, inertias, [joint.id for joint in empty_ranges], unknown_in_pairs=unknown)


def _drop_unknown_pairs(spec: Any) -> tuple[str, ...]:
    """Deletes the pairs and exclusions for which MuJoCo would refuse the robot. Returns the names that were unknown."""
    geoms, bodies = {geom.name for geom in spec.geoms}, {body.name for body in spec.bodies}
    lacking = [(pair, {pair.geomname1, pair.geomname2} - geoms) for pair in spec.pairs]
    lacking += [(exclude, {exclude.bodyname1, exclude.bodyname2} - bodies) for exclude in spec.excludes]
    for element, names in lacking:
        if names:
            spec.delete(element)
    return tuple(name for _, names in lacking for name in sorted(names))


def _label(body: Any) -> str:
    return f"Body {body.name!r}" if body.name else f"The body on {body.info or 'an unknown line'}"


def _set_aside(body: Any) -> np.ndarray | None:
    """Takes out a body's inertia if no solid has it and the file does not ask MuJoCo to mend it."""
    if not body.explicitinertial:
        return None
    if body.mass < 0:  # MuJoCo would make it zero.
        raise ValueError(f"{_label(body)}: the mass is negative ({body.mass})")
    is_full = not np.isnan(body.fullinertia[0])
    inertia = body.fullinertia[[[0, 3, 4], [3, 1, 5], [4, 5, 2]]] if is_full else np.diag(body.inertia)
    least, middle, most = np.linalg.eigvalsh(inertia)
    compiler = body.compiler
    if compiler.inertiafromgeom == 1 and body.geoms:
        return None
    is_mended = compiler.balanceinertia or compiler.boundinertia > 0
    # MuJoCo allows no rounding error in the triangle inequality, which a flat body just meets.
    is_faulty = least + middle < most * (1 + 1e-12) or inertia_fault(1.0, inertia)
    if not ((is_full and least < 1e-14) or (is_faulty and not is_mended)):
        return None
    body.fullinertia, body.inertia = [np.nan, 0, 0, 0, 0, 0], [max(most, 1e-6)] * 3
    return inertia


def _gives_mass(geom: Any, body: Any) -> bool:
    compiler = body.compiler
    from_geoms = compiler.inertiafromgeom == 1 or (compiler.inertiafromgeom == 2 and not body.explicitinertial)
    first, last = compiler.inertiagrouprange
    return from_geoms and first <= geom.group <= last and (geom.density if np.isnan(geom.mass) else geom.mass) != 0


def _drop_meshes(spec: Any, floating: bool) -> list[Any]:
    """Keeps only the meshes that give a body its mass or a collision shape its size, and refuses if mass is missing.

    Returns the geoms that have lost their mesh.
    """
    mujoco = mujoco_module()
    meshes = {mesh.name: mesh for mesh in spec.meshes}
    listed_geoms = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    needed: set[str] = set()
    missing: dict[str, str] = {}
    refuse, stand_ins = False, []
    pending = [(spec.worldbody, False)]
    while pending:
        body, counts = pending.pop()
        is_world = body.name == "world"
        # Mass that is fixed to the world counts only as a share of a total that the file sets.
        pending += [
            (child, counts or floating or bool(child.joints) or spec.compiler.settotalmass > 0)
            for child in reversed(body.bodies)
        ]
        for geom in body.geoms:
            if geom.meshname not in meshes or not geom.meshname:
                continue  # MuJoCo names an unknown mesh in its own error.
            file, gives_mass = asset_path(meshes[geom.meshname]), not is_world and _gives_mass(geom, body)
            if gives_mass and file and not os.path.isfile(file):
                missing.setdefault(geom.meshname, f"{_label(body)} takes its mass from mesh {geom.meshname!r} ({file})")
                refuse |= counts
            is_fitted = geom.type not in (mujoco.mjtGeom.mjGEOM_MESH, mujoco.mjtGeom.mjGEOM_SDF)
            collides = geom.contype or geom.conaffinity or geom.name in listed_geoms
            if (gives_mass and counts) or (is_fitted and collides and (not file or os.path.isfile(file))):
                needed.add(geom.meshname)
            else:
                # Tendons may name the geom, so a weightless one takes its place.
                geom.type, geom.meshname, geom.size, geom.mass = mujoco.mjtGeom.mjGEOM_SPHERE, "", [1, 0, 0], 0
                geom.fromto, geom.plugin.active = [np.nan, 0, 0, 0, 0, 0], False
                stand_ins.append(geom)
    if refuse:
        listed = ". ".join(list(missing.values())[:20])
        raise ValueError(f"Meshes are missing. {listed}. Supply the files, or give the bodies an <inertial>")
    for site in spec.sites:
        if (name := getattr(site, "meshname", "")) and name in meshes:
            site.type, site.meshname = mujoco.mjtGeom.mjGEOM_SPHERE, ""
    for mesh in list(spec.meshes):
        if mesh.name not in needed:
            spec.delete(mesh)
    return stand_ins
