"""What a robot keeps of an MJCF's actuators: which joints they drive, and how hard. Its `u` is always joint torque."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from jrbd._building.description import Findings
from jrbd._files.mjcf.compile import is_disabled, mujoco_module

_UNBOUNDED = (-np.inf, np.inf)
_TARGETS = {"mjTRN_SITE": "sites", "mjTRN_TENDON": "tendons", "mjTRN_BODY": "bodies", "mjTRN_SLIDERCRANK": "cranks"}


def joint_drives(model: Any) -> dict[int, list[int]]:
    """The actuators that act on each joint directly, with the joints in the order of their first actuators."""
    transmission = mujoco_module().mjtTrn
    direct = (int(transmission.mjTRN_JOINT), int(transmission.mjTRN_JOINTINPARENT))
    drives: dict[int, list[int]] = {}
    for a, kind in enumerate(model.actuator_trntype):
        if kind in direct:
            drives.setdefault(int(model.actuator_trnid[a, 0]), []).append(a)
    return drives


def gear(model: Any, a: int) -> np.ndarray:
    return model.actuator_gear[_row(model, "actuator_outadr", a)]


def torque_range(model: Any, j: int, actuators: Sequence[int], nv: int) -> np.ndarray:
    """The least and the greatest torque that its actuators give a joint, as a row for each degree of freedom."""
    total = np.zeros((nv, 2))
    for a in actuators:
        for dof in np.flatnonzero(gear(model, a)[:nv]):
            total[dof] += np.sort(gear(model, a)[dof] * _force_range(model, a))
    total[~total.any(1)] = _UNBOUNDED
    if model.jnt_actfrclimited[j] and model.jnt_actfrcrange[j].any():
        return np.clip(total, *model.jnt_actfrcrange[j])
    return total


def note_inputs(findings: Findings, model: Any, actuators: Sequence[str], joints: Sequence[str]) -> None:
    """Records each way in which `u` differs from the file's `ctrl`."""
    mujoco, drives = mujoco_module(), joint_drives(model)
    direct = {a for own in drives.values() for a in own}
    for a, name in enumerate(actuators):
        if a not in direct:
            targets = _TARGETS.get(mujoco.mjtTrn(model.actuator_trntype[a]).name, "orientations")
            findings.add(f"actuators on {targets}, left out (`u` is joint torque, not the file's `ctrl`)", name)
        elif not _is_motor(model, a):
            findings.add("servos, not modelled (`u` is joint torque, not the target in `ctrl`)", name)
        elif model.actuator_gainprm[a, 0] * gear(model, a)[0] != 1:
            findings.add("motors with a gear or gain (`u` is the torque after it, not `ctrl`)", name)
        if _is_switched_off(model, a):
            findings.add("actuators that the file disables (`u` acts all the same)", name)

    for j, own in drives.items():
        nv = int(np.count_nonzero(model.dof_jntid == j))
        if len(own) > 1 or nv > 1:
            findings.add("not one actuator to a degree of freedom (`u` has one torque for each)", joints[j])
        least, greatest = torque_range(model, j, own, nv).T
        if not np.allclose(least, -greatest, rtol=1e-6, atol=0):
            findings.add("a one-sided or unequal torque range (`input_limit` is its larger end, both ways)", joints[j])


def _row(model: Any, addresses: str, a: int) -> int:
    """An actuator's row among controls or outputs. They differ only where MuJoCo lets an actuator have several."""
    return getattr(model, addresses)[a] if hasattr(model, addresses) else a


def _is_motor(model: Any, a: int) -> bool:
    """Whether an actuator's control is a force. A servo's is a goal, whose range says nothing of the force."""
    mujoco = mujoco_module()
    return (
        model.actuator_gaintype[a] == mujoco.mjtGain.mjGAIN_FIXED
        and model.actuator_biastype[a] == mujoco.mjtBias.mjBIAS_NONE
        and model.actuator_dyntype[a] != mujoco.mjtDyn.mjDYN_INTEGRATOR
        and model.actuator_plugin[a] < 0
    )


def _is_switched_off(model: Any, a: int) -> bool:
    group = int(model.actuator_group[a])
    return is_disabled(model, "ACTUATION") or (group >= 0 and bool(model.opt.disableactuator >> group & 1))


def _force_range(model: Any, a: int) -> np.ndarray:
    """Of an actuator, before its gear."""
    forces = np.array(_UNBOUNDED)
    control, gain = _row(model, "actuator_ctrladr", a), model.actuator_gainprm[a, 0]
    if _is_motor(model, a) and gain and model.actuator_ctrllimited[control] and not is_disabled(model, "CLAMPCTRL"):
        forces = gain * model.actuator_ctrlrange[control]
    return np.clip(forces, *model.actuator_forcerange[a]) if model.actuator_forcelimited[a] else forces
