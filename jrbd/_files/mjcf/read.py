"""Reads a compiled MuJoCo model, so that the robot takes its `qpos` and `qvel` unchanged."""

import itertools
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from jrbd._building.builder import Builder
from jrbd._building.description import ROOT_JOINT, WITH_QUATERNION, Description, Findings, numbers, sizes
from jrbd._errors import ModelError
from jrbd._files.mjcf.actuators import gear, joint_drives, note_inputs, torque_range
from jrbd._files.mjcf.compile import Compiled, is_disabled, mujoco_module
from jrbd._files.mjcf.loops import read_loops
from jrbd._files.mjcf.shapes import add_shapes
from jrbd._files.mjcf.visuals import add_visuals
from jrbd.spatial._host import quaternion_rotation

_KINDS = ("free", "spherical", "prismatic", "revolute")  # In the order of `mjtJoint`.
_SITE = "site:"


def read_mjcf(compiled: Compiled, floating: bool) -> Builder:
    """A builder that holds the model. Its root link is the world, and with `floating` the robot is free already."""
    model = compiled.model
    name = model.names.split(b"\0", 1)[0].decode(errors="replace") or "robot"
    gravity = np.zeros(3) if is_disabled(model, "GRAVITY") else model.opt.gravity
    builder = Builder(name, gravity=gravity, convention="mujoco")
    bodies = _completed(_names(model, "BODY", model.nbody), [f"body_{i}" for i in range(model.nbody)])
    joints = _completed(_names(model, "JOINT", model.njnt), [_joint_name(model, j, bodies) for j in range(model.njnt)])
    freed = _body_to_free(model, bodies) if floating else None
    if freed is not None and ROOT_JOINT in joints:
        raise ModelError(f"Joint {ROOT_JOINT!r}: duplicate name, since `floating=True` adds a joint of that name.")
    drives = joint_drives(model)
    taken = {ROOT_JOINT, *joints}

    builder.add_link(bodies[0])
    for b in range(1, model.nbody):
        axes = _rotation(f"Body {bodies[b]!r}: the inertial frame's quaternion", model.body_iquat[b])
        inertia = compiled.inertias.get(b, np.diag(model.body_inertia[b]))
        builder.add_link(bodies[b], model.body_mass[b], model.body_ipos[b], axes @ inertia @ axes.T)
        links = bodies[model.body_parentid[b]], bodies[b]
        rotation = _rotation(f"Body {bodies[b]!r}: the quaternion", model.body_quat[b])
        position = numbers(f"Body {bodies[b]!r}: the position", model.body_pos[b], (3,))
        placement: dict[str, Any] = {"position": position, "rotation": rotation}
        own = range(model.body_jntadr[b], model.body_jntadr[b] + model.body_jntnum[b])
        if b == freed:
            builder.add_joint(ROOT_JOINT, "free", *links, neutral=np.r_[position, model.body_quat[b]])
            placement = {"chained": True}
        elif not own:
            taken.add(weld := _unused(f"{bodies[b]}_weld", taken))
            builder.add_joint(weld, "fixed", *links, **placement)
        for j in own:
            kind = _KINDS[model.jnt_type[j]]
            # A free joint's coordinates are the body's whole pose: the placement is only where they start.
            options = _joint_options(model, j, drives.get(j, [])) | ({} if kind == "free" else placement)
            builder.add_joint(joints[j], kind, *links, **options)
            placement = {"chained": True}

    _add_sites(builder, model, bodies)
    builder._description.loops = read_loops(model, bodies)
    add_visuals(builder, model, compiled.looks, bodies)
    add_shapes(builder, model, compiled.looks, bodies)
    keys = _completed(_names(model, "KEY", model.nkey), [f"key_{i}" for i in range(model.nkey)])
    for key, qpos in zip(keys, model.key_qpos):
        builder.add_keyframe(key, {joint: _coordinates(model, j, qpos) for j, joint in enumerate(joints)})
    if drives and sum(map(len, drives.values())) == len(model.actuator_trntype):
        builder._description.actuated = [joints[j] for j in drives]
    _note_what_is_left_out(builder._description, compiled, bodies, joints)
    return builder


def _names(model: Any, kind: str, count: int) -> list[str]:
    """Empty for what has no name."""
    mujoco = mujoco_module()
    return [mujoco.mj_id2name(model, getattr(mujoco.mjtObj, f"mjOBJ_{kind}"), i) or "" for i in range(count)]


def _unused(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _completed(names: list[str], defaults: Sequence[str]) -> list[str]:
    taken, completed = set(names), []
    for name, default in zip(names, defaults):
        completed.append(name or _unused(default, taken))
        taken.add(completed[-1])
    return completed


def _joint_name(model: Any, j: int, bodies: list[str]) -> str:
    b = model.jnt_bodyid[j]
    return bodies[b] if model.body_jntnum[b] == 1 else f"{bodies[b]}_{j - model.body_jntadr[b]}"


def _rotation(what: str, wxyz: np.ndarray) -> np.ndarray:
    if not numbers(what, wxyz, (4,)).any():
        raise ModelError(f"{what} has length zero.")
    return quaternion_rotation(np.roll(wxyz, -1))


def _coordinates(model: Any, j: int, qpos: np.ndarray) -> np.ndarray:
    kind = _KINDS[model.jnt_type[j]]
    q = qpos[model.jnt_qposadr[j] :][: sizes(kind)[0]].copy()
    if kind in WITH_QUATERNION and not q[-4:].any():
        q[-4] = 1  # MuJoCo reads a quaternion of zeros as no rotation.
    return q


def _body_to_free(model: Any, bodies: list[str]) -> int | None:
    """The root of the one robot among the model's trees; None if that is free already."""
    roots = [b for b in range(1, model.nbody) if model.body_parentid[b] == 0]
    owners = model.body_rootid[model.jnt_bodyid]
    free = set(owners[model.jnt_type == _KINDS.index("free")].tolist())
    # Scenery has no joints, and a loose object has only its free one.
    robots = [b for b in roots if (owners == b).sum() > (b in free)]
    candidates = robots or sorted(free) or [b for b in roots if model.body_mocapid[b] < 0]
    if free.issuperset(candidates) and candidates:
        return None
    if len(candidates) != 1:
        found = ", ".join(repr(bodies[b]) for b in candidates[:20]) or "none"
        raise ModelError(f"`floating=True` needs one root body to set free, but found {found}. Add a <freejoint>.")
    return candidates[0]


def _joint_options(model: Any, j: int, actuators: list[int]) -> dict[str, Any]:
    kind = _KINDS[model.jnt_type[j]]
    nv = sizes(kind)[1]
    dofs = slice(model.jnt_dofadr[j], model.jnt_dofadr[j] + nv)
    armature, damping = model.dof_armature[dofs].copy(), model.dof_damping[dofs].copy()
    for a in actuators if hasattr(model, "actuator_armature") else ():
        armature += gear(model, a)[0] ** 2 * model.actuator_armature[a]
        damping += gear(model, a)[0] ** 2 * model.actuator_damping[a]

    options: dict[str, Any] = {
        "neutral": _coordinates(model, j, model.qpos0),
        "spring_reference": _coordinates(model, j, model.qpos_spring),
        "effort_limit": abs(torque_range(model, j, actuators, nv)).max(1),
        "armature": armature,
        "damping": 0 if is_disabled(model, "DAMPER", "PASSIVE") else damping,
        "stiffness": 0 if is_disabled(model, "SPRING", "PASSIVE") else model.jnt_stiffness[j],
        "friction": 0 if is_disabled(model, "FRICTIONLOSS", "CONSTRAINT") else model.dof_frictionloss[dofs],
    }
    if kind in ("revolute", "spherical"):
        options["anchor"] = model.jnt_pos[j]
    if kind in ("revolute", "prismatic"):
        options |= {"axis": model.jnt_axis[j], "reference": options["neutral"][0]}
        if model.jnt_limited[j] and model.jnt_range[j, 0] != model.jnt_range[j, 1]:
            options |= dict(zip(("lower", "upper"), model.jnt_range[j]))
    return options


def _add_sites(builder: Builder, model: Any, bodies: list[str]) -> None:
    links = set(bodies)
    for s, name in enumerate(_names(model, "SITE", model.nsite)):
        if not name:
            continue
        if _SITE + name in links:
            raise ModelError(f"Body {_SITE + name!r}: duplicate name, since it also means the site {name!r}.")
        frame = _SITE + name if name in links or name.startswith(_SITE) else name
        rotation = _rotation(f"Site {name!r}: the quaternion", model.site_quat[s])
        builder.add_frame(frame, bodies[model.site_bodyid[s]], model.site_pos[s], rotation)
        builder._description.aliases[_SITE + name] = frame


def _note_what_is_left_out(description: Description, compiled: Compiled, bodies: list[str], joints: list[str]) -> None:
    model, findings, left_to_plant = compiled.model, description.findings, description.left_to_plant
    findings.add("a <pair> or <exclude> of something unknown, ignored", *compiled.unknown_in_pairs)

    def note(what: str, names: Sequence[str], chosen: Any, to: Findings = findings) -> None:
        to.add(f"{what}, not modelled", *itertools.compress(names, chosen))

    def named(kind: str, count: int) -> list[str]:
        return _completed(_names(model, kind, count), [f"{kind.lower()}_{i}" for i in range(count)])

    def nonzero(field: str) -> Any:
        """The rows that are in use, of a field that older versions of MuJoCo lack."""
        values = getattr(model, field, np.zeros(0))
        return np.any(values, tuple(range(1, values.ndim)))

    note("equality constraints", named("EQUALITY", model.neq), np.ones(model.neq), left_to_plant)
    if description.loops:
        left_to_plant.add("to close the loops of <connect> and <weld> rigidly, pass", "constraints=robot.loops")
    note("tendons", named("TENDON", model.ntendon), np.ones(model.ntendon), left_to_plant)
    note("flexes", named("FLEX", model.nflex), np.ones(model.nflex))
    note("fluid forces", ("density", "viscosity"), (model.opt.density, model.opt.viscosity), left_to_plant)
    note("gravity compensation", bodies, model.body_gravcomp, left_to_plant)
    note("forces from plugins", bodies, model.body_plugin >= 0)
    actuators = named("ACTUATOR", len(model.actuator_trntype))
    note_inputs(left_to_plant, model, actuators, joints)
    note("actuator dynamics", actuators, (model.actuator_dyntype != 0) | (model.actuator_plugin >= 0), left_to_plant)
    note("actuator delays", actuators, nonzero("actuator_delay"))
    note("nonlinear damping", actuators, nonzero("actuator_dampingpoly"))
    note("nonlinear damping", [joints[j] for j in model.dof_jntid], nonzero("dof_dampingpoly"))
    note("nonlinear stiffness", joints, nonzero("jnt_stiffnesspoly"))
    note("springs that yield", joints, getattr(model, "jnt_plasticadr", np.zeros(0)) >= 0)
    is_ball = model.jnt_type == _KINDS.index("spherical")
    note("a ball joint's range", joints, is_ball & (model.jnt_limited != 0), left_to_plant)
    lower, upper = model.jnt_range.T
    empty = np.flatnonzero(~is_ball & (lower >= upper) & (model.jnt_range.any(1) | (model.jnt_limited != 0)))
    findings.add("an empty range, taken as no position limit", *(joints[j] for j in (*empty, *compiled.empty_ranges)))
