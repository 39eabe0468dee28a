"""An MJCF's `connect` and `weld` equalities, as rigid constraints between its bodies."""

from typing import Any

import numpy as np

from jrbd._files.mjcf.compile import is_disabled, mujoco_module
from jrbd._model.tree import LoopCut, snapped
from jrbd.spatial._host import quaternion_rotation


def read_loops(model: Any, bodies: list[str]) -> list[LoopCut]:
    kinds = mujoco_module().mjtEq
    chosen = np.flatnonzero(np.isin(model.eq_type, [kinds.mjEQ_CONNECT, kinds.mjEQ_WELD])).tolist()
    loops = [_loop(model, e, bodies, model.eq_type[e] == kinds.mjEQ_WELD) for e in chosen]
    return [loop for loop in loops if loop.frame != loop.to]


def _rotation(wxyz: np.ndarray) -> np.ndarray:
    return quaternion_rotation(np.roll(wxyz, -1)) if np.isfinite(wxyz).all() and wxyz.any() else np.eye(3)


def _loop(model: Any, e: int, bodies: list[str], is_weld: bool) -> LoopCut:
    data, ends = model.eq_data[e], [model.eq_obj1id[e], model.eq_obj2id[e]]
    if model.eq_objtype[e] == mujoco_module().mjtObj.mjOBJ_SITE:
        point, position = model.site_pos[ends]
        rotation = _rotation(model.site_quat[ends[1]]) @ _rotation(model.site_quat[ends[0]]).T
        ends = model.site_bodyid[ends]
    elif is_weld:  # The anchor in the second body, the same in the first, then the second body's axes in the first's.
        position, point, rotation = data[:3], data[3:6], _rotation(data[6:10]).T
    else:
        point, position, rotation = data[:3], data[3:6], np.eye(3)
    holds_axes = is_weld and data[10] != 0  # `torquescale`
    is_active = bool(model.eq_active0[e]) and not is_disabled(model, "EQUALITY", "CONSTRAINT")
    placement = snapped(point), snapped(position), snapped(rotation) if holds_axes else None
    return LoopCut(bodies[ends[0]], bodies[ends[1]], *placement, is_active, *_gains(model, e))


def _gains(model: Any, e: int) -> tuple[float, float]:
    """`solref` is a time constant and a damping ratio or, if negative, the gains themselves."""
    first, second = model.eq_solref[e].tolist()
    if first <= 0 or second <= 0:
        return abs(first), abs(second)
    time_constant = first if is_disabled(model, "REFSAFE") else max(first, 2 * float(model.opt.timestep))
    frequency = 1 / time_constant / second
    return frequency * frequency, 2 / time_constant
