"""Reads an MJCF's actuators, tendons, gravity compensation and fluid."""

from typing import Any, NamedTuple

import numpy as np

from jrbd._forces.actuators import (
    UNBOUNDED,
    Activation,
    Actuation,
    Actuator,
    Range,
    SharedLimit,
    Strut,
    Swivel,
    Thruster,
)
from jrbd._forces.surroundings import Fluid, Immersed, Lifted
from jrbd._forces.tendons import Tendon
from jrbd._model.lengths import Length
from jrbd._simulation.plant.mjcf_model import MjcfModel, floats, range_if, word

_TINY = 1e-15


class Actuators(NamedTuple):
    """One for each control. Those that are left out or disabled drive nothing."""

    actuation: Actuation
    gain: np.ndarray
    bias: np.ndarray


def _on_joint(mjcf: MjcfModel, joint: int, gear: np.ndarray, in_parent: bool) -> Length | Swivel | Thruster:
    kind, start = mjcf.joint_kind(joint), mjcf.start(joint)
    if kind in ("hinge", "slide"):
        return mjcf.joint_length(joint).scaled(float(gear[0]))
    if start is None:
        return Length()
    if kind == "ball":
        return Swivel(start.coordinate, start.dof, floats(gear[:3]), in_parent)
    return Thruster(mjcf.mount(mjcf.model.jnt_bodyid[joint]), floats(gear), in_world=(True, in_parent))


def _transmission(mjcf: MjcfModel, a: int) -> Length | Swivel | Thruster | Strut | None:
    """None for a kind that is not modelled."""
    model = mjcf.model
    kind, gear = word("mjtTrn", model.actuator_trntype[a]), model.actuator_gear[model.actuator_outadr[a]]
    target, reference = model.actuator_trnid[a]
    if kind in ("joint", "jointinparent"):
        return _on_joint(mjcf, target, gear, kind == "jointinparent")
    if kind == "tendon" and (length := mjcf.tendon_length(target)):
        return length.scaled(float(gear[0]))
    if kind == "site" and reference < 0:
        return Thruster(mjcf.site(target), floats(gear))
    return Strut(mjcf.site(target), mjcf.site(reference), floats(gear)) if kind == "site" else None


def _is_on_one_branch(mjcf: MjcfModel, transmission: Length | Swivel | Thruster | Strut) -> bool:
    tree, dofs = mjcf.robot._tree, []
    if isinstance(transmission, Length):
        dofs = [term.dof for term in transmission.terms]
    elif isinstance(transmission, Strut):
        first, second = tree.moved_by[tree.frame_segments[[transmission.site.frame, transmission.reference.frame]]]
        dofs = np.flatnonzero(first ^ second).tolist()
    return bool((tree.follows | tree.follows.T)[np.ix_(dofs, dofs)].all())


def _is_general(model: Any, a: int) -> bool:
    """Whether an actuator is affine, with one control and at most one plain activation."""
    dynamics = word("mjtDyn", model.actuator_dyntype[a])
    return (
        dynamics in ("none", "integrator", "filter", "filterexact")
        and word("mjtGain", model.actuator_gaintype[a]) in ("fixed", "affine")
        and word("mjtBias", model.actuator_biastype[a]) in ("none", "affine")
        and model.actuator_plugin[a] < 0
        and (model.actuator_ctrlnum[a], model.actuator_outnum[a], model.actuator_actnum[a])
        == (1, 1, dynamics != "none")
    )


def _activation(model: Any, a: int) -> Activation | None:
    kind: Any = word("mjtDyn", model.actuator_dyntype[a])
    if kind == "none":
        return None
    limits = range_if(model.actuator_actlimited[a], model.actuator_actrange[a])
    time_constant = max(float(model.actuator_dynprm[a, 0]), _TINY)
    return Activation(kind, int(model.actuator_actadr[a]), time_constant, limits, bool(model.actuator_actearly[a]))


def input_ranges(model: Any) -> tuple[Range, ...]:
    return tuple(map(range_if, model.actuator_ctrllimited, model.actuator_ctrlrange))


def read_actuators(mjcf: MjcfModel) -> Actuators:
    model, ranges = mjcf.model, input_ranges(mjcf.model)
    actuators, gain, bias = [Actuator()] * model.nu, np.zeros(model.nu), np.zeros((model.nu, 3))
    on_tendon: dict[int, list[int]] = {}
    for a, group in enumerate(model.actuator_group.tolist()):
        if not mjcf.is_on("ACTUATION") or (group >= 0 and model.opt.disableactuator >> group & 1):
            continue
        if not _is_general(model, a):
            mjcf.leave_out("muscles, plug-ins and other actuators that are not affine", "actuator", a)
            continue
        if (transmission := _transmission(mjcf, a)) is None:
            mjcf.leave_out("actuators on spatial tendons, cranks or bodies", "actuator", a)
            continue
        i, is_affine = int(model.actuator_ctrladr[a]), word("mjtGain", model.actuator_gaintype[a]) == "affine"
        per_length, per_speed = floats(model.actuator_gainprm[a, 1:3] * is_affine)
        is_direct = word("mjtTrn", model.actuator_trntype[a]).startswith("joint")
        actuators[i] = Actuator(
            transmission,
            ranges[i] if mjcf.is_on("CLAMPCTRL") else UNBOUNDED,
            range_if(model.actuator_forcelimited[a], model.actuator_forcerange[a]),
            (per_length, per_speed),
            _activation(model, a),
            _is_on_one_branch(mjcf, transmission),
            transmission.terms[0].dof
            if is_direct and isinstance(transmission, Length) and transmission.terms
            else None,
        )
        gain[i] = model.actuator_gainprm[a, 0]
        bias[i] = model.actuator_biasprm[a, :3] * (word("mjtBias", model.actuator_biastype[a]) == "affine")
        if word("mjtTrn", model.actuator_trntype[a]) == "tendon":
            on_tendon.setdefault(model.actuator_trnid[a, 0], []).append(i)

    limited = [tendon for tendon in on_tendon if model.tendon_actfrclimited[tendon]]
    shared = [SharedLimit(tuple(on_tendon[t]), range_if(True, model.tendon_actfrcrange[t])) for t in limited]
    return Actuators(Actuation(tuple(actuators), _torque_ranges(mjcf), tuple(shared)), gain, bias)


def _torque_ranges(mjcf: MjcfModel) -> tuple[Range, ...]:
    model, ranges = mjcf.model, [UNBOUNDED] * mjcf.robot.nv
    for joint in np.flatnonzero(model.jnt_actfrclimited).tolist():
        if (start := mjcf.start(joint)) and mjcf.is_on("ACTUATION"):
            ranges[start.dof] = range_if(True, model.jnt_actfrcrange[joint])
    return tuple(ranges)


def read_tendons(mjcf: MjcfModel) -> tuple[Tendon, ...]:
    model, tendons = mjcf.model, []
    on_tendons = np.array([word("mjtTrn", kind) == "tendon" for kind in model.actuator_trntype], bool)
    for t in range(model.ntendon):
        if (length := mjcf.tendon_length(t)) is None:
            mjcf.leave_out("spatial tendons", "tendon", t)
            continue
        drives = np.flatnonzero(on_tendons & (model.actuator_trnid[:, 0] == t))
        squared_gears = model.actuator_gear[model.actuator_outadr[drives], 0] ** 2
        damping = model.tendon_damping[t] + squared_gears @ model.actuator_damping[drives]
        armature = model.tendon_armature[t] + squared_gears @ model.actuator_armature[drives]
        stiffness, slack = (
            model.tendon_stiffness[t] * mjcf.is_on("SPRING"),
            range_if(True, model.tendon_lengthspring[t]),
        )
        stiffness, damping, armature = floats([stiffness, damping * mjcf.is_on("DAMPER"), armature])
        tendons.append(Tendon(length, stiffness, slack, damping, armature, _is_on_one_branch(mjcf, length)))
        if model.tendon_stiffnesspoly[t].any() or model.tendon_dampingpoly[t].any() or model.tendon_plasticadr[t] >= 0:
            mjcf.leave_out("a tendon's nonlinear stiffness or damping", "tendon", t)
    return tuple(tendons)


def _has_passive_forces(mjcf: MjcfModel) -> bool:
    """To MuJoCo, disabling both springs and dampers disables the rest too."""
    return mjcf.is_on("SPRING") or mjcf.is_on("DAMPER")


def read_lifted(mjcf: MjcfModel) -> tuple[Lifted, ...]:
    masses = mjcf.model.body_mass * mjcf.model.body_gravcomp * _has_passive_forces(mjcf)
    return tuple(Lifted(mjcf.centre(body), float(masses[body])) for body in np.flatnonzero(masses).tolist())


def lifting_dofs(mjcf: MjcfModel) -> tuple[int, ...]:
    model, dofs = mjcf.model, mjcf.model_dofs()
    return tuple(i for i, dof in enumerate(dofs) if dof >= 0 and model.jnt_actgravcomp[model.dof_jntid[dof]])


def read_fluid(mjcf: MjcfModel) -> Fluid:
    model, options = mjcf.model, mjcf.model.opt
    if not (options.density or options.viscosity) or not _has_passive_forces(mjcf):
        return Fluid()
    ellipsoids = np.unique(model.geom_bodyid[model.geom_fluid[:, 0] > 0])
    mjcf.leave_out("the ellipsoid fluid model", "body", *ellipsoids)
    boxes = []
    for body in np.setdiff1d(np.flatnonzero(model.body_mass >= _TINY), ellipsoids):
        inertia = model.body_inertia[body]
        sides = np.sqrt(6 * np.maximum(inertia.sum() - 2 * inertia, _TINY) / model.body_mass[body])
        boxes.append(Immersed(mjcf.centre(body), floats(sides)))
    return Fluid(float(options.density), float(options.viscosity), floats(options.wind), tuple(boxes))
