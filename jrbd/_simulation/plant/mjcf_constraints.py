"""Reads an MJCF's limits, dry friction and equalities."""

import math
from typing import Any, NamedTuple

import numpy as np

from jrbd._constraints.joint_rows import BallLimit, Closure, Coupling, Limit
from jrbd._constraints.softness import DEFAULT_SOFTNESS
from jrbd._model.lengths import Length
from jrbd._model.tree import Floats
from jrbd._simulation.plant.mjcf_model import MjcfModel, floats, softness_of, word
from jrbd._simulation.plant.mobility import Mobility


class Row(NamedTuple):
    """One constraint: what is static in it, and its entries among a plant's leaves."""

    constraint: Any
    softness: Floats
    mobility: Any


def _limits(length: Length, limits: np.ndarray, margin: float, power: float) -> list[Limit]:
    lower, upper, margin, power = floats([*limits, margin, power])
    if upper - lower >= 2 * margin:
        return [Limit(length, lower, upper, margin, power)]
    # Both ends can act at once.
    return [Limit(length, lower, math.inf, margin, power), Limit(length, -math.inf, upper, margin, power)]


def read_limits(mjcf: MjcfModel, mobility: Mobility) -> list[Row]:
    model, rows = mjcf.model, []
    if not mjcf.is_on("CONSTRAINT", "LIMIT"):
        return rows
    for j in np.flatnonzero(model.jnt_limited).tolist():
        if (start := mjcf.start(j)) is None or mjcf.joint_kind(j) == "free":
            continue
        margin, power = floats([model.jnt_margin[j], model.jnt_solimp[j, 4]])
        if mjcf.joint_kind(j) == "ball":
            limits = [BallLimit(start.coordinate, start.dof, float(model.jnt_range[j].max()), margin, power)]
        else:
            limits = _limits(mjcf.joint_length(j), model.jnt_range[j], margin, power)
        softness = softness_of(model.jnt_solref[j], model.jnt_solimp[j])
        rows += [Row(limit, softness, mobility.dofs[start.dof]) for limit in limits]
    for t in np.flatnonzero(model.tendon_limited).tolist():
        if length := mjcf.tendon_length(t):
            limits = _limits(length, model.tendon_range[t], model.tendon_margin[t], model.tendon_solimp_lim[t, 4])
            softness = softness_of(model.tendon_solref_lim[t], model.tendon_solimp_lim[t])
            rows += [Row(limit, softness, mobility.tendons[t]) for limit in limits]
    return rows


def read_rubbing(mjcf: MjcfModel, mobility: Mobility) -> list[Row]:
    """A row for each dof, then for each tendon with dry friction, whose constraint is its length and friction."""
    model, rows = mjcf.model, []
    for dof, own in enumerate(mjcf.model_dofs()):
        softness = DEFAULT_SOFTNESS if own < 0 else softness_of(model.dof_solref[own], model.dof_solimp[own])
        rows.append(Row(None, softness, mobility.dofs[dof]))
    for t in np.flatnonzero(model.tendon_frictionloss * mjcf.is_on("CONSTRAINT", "FRICTIONLOSS")).tolist():
        if length := mjcf.tendon_length(t):
            softness = softness_of(model.tendon_solref_fri[t], model.tendon_solimp_fri[t])
            rows.append(Row((length, float(model.tendon_frictionloss[t])), softness, mobility.tendons[t]))
    return rows


def _closure(mjcf: MjcfModel, e: int, mobility: Mobility) -> tuple[Closure, Any]:
    model = mjcf.model
    data, ends = model.eq_data[e], [model.eq_obj1id[e], model.eq_obj2id[e]]
    is_weld = word("mjtEq", model.eq_type[e]) == "weld"
    if word("mjtObj", model.eq_objtype[e]) == "site":
        first, second = map(mjcf.site, ends)
        ends = model.site_bodyid[ends]
    elif is_weld:
        first, second = mjcf.mount(ends[0], data[3:6], data[6:10]), mjcf.mount(ends[1], data[:3])
    else:
        first, second = mjcf.mount(ends[0], data[:3]), mjcf.mount(ends[1], data[3:6])
    torque_scale = float(data[10]) if is_weld else None
    return Closure(first, second, torque_scale, float(model.eq_solimp[e, 4])), mobility.bodies[ends].sum(0)


def _coupling(mjcf: MjcfModel, e: int, mobility: Mobility) -> tuple[Coupling, np.ndarray] | None:
    """Lengths count from those in the reference configuration. None if one is a spatial tendon's."""
    model, lengths, total = mjcf.model, [], 0.0
    for end in (model.eq_obj1id[e], model.eq_obj2id[e]):
        if end < 0:
            lengths.append(Length())
        elif word("mjtEq", model.eq_type[e]) == "joint":
            lengths.append(mjcf.joint_length(end).shifted(-float(model.qpos0[model.jnt_qposadr[end]])))
            total += sum(mobility.dofs[term.dof] for term in lengths[-1].terms)
        elif length := mjcf.tendon_length(end):
            lengths.append(length.shifted(-float(model.tendon_length0[end])))
            total += mobility.tendons[end]
        else:
            return None
    return Coupling(lengths[0], lengths[1], floats(model.eq_data[e, :5]), float(model.eq_solimp[e, 4])), np.full(
        2, total
    )


def read_equalities(mjcf: MjcfModel, mobility: Mobility) -> list[Row]:
    model, rows = mjcf.model, []
    readers = {"connect": _closure, "weld": _closure, "joint": _coupling, "tendon": _coupling}
    for e in np.flatnonzero(model.eq_active0 * mjcf.is_on("CONSTRAINT", "EQUALITY")).tolist():
        reader = readers.get(word("mjtEq", model.eq_type[e]))
        if found := reader and reader(mjcf, e, mobility):
            rows.append(Row(found[0], softness_of(model.eq_solref[e], model.eq_solimp[e]), found[1]))
        else:
            mjcf.leave_out("equalities of flexes or spatial tendons", "equality", e)
    return rows
