"""Warns, on the host, of a step that is too long for a robot's friction, damping or springs."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jrbd._arrays import is_traced
from jrbd._errors import StabilityWarning
from jrbd._model.robot import Robot
from jrbd._model.singular import typical_mass_matrix
from jrbd._simulation.methods import RUNGE_KUTTA, SINGLE_STAGE

_GROWTH = 1.01
"""The most that a small motion may grow in one step without a warning."""
_LEAVES = ("inertia", "armature", "damping", "friction", "stiffness")
_REMEMBERED = 64
_verdicts: dict[tuple[Any, ...], str | None] = {}


class _AtRest(NamedTuple):
    """The dynamics of small motions, `mass @ a = -(damping + friction) v - spring q`."""

    mass: np.ndarray
    damping: np.ndarray
    friction: np.ndarray
    spring: np.ndarray


def _stiffest(robot: Robot, dt: float) -> _AtRest:
    """Of a batch of robots, the one whose joints are stiffest for their inertia."""
    inertia, armature, damping, friction, spring = (np.asarray(getattr(robot, name), float) for name in _LEAVES)
    mass, friction = typical_mass_matrix(robot._tree, inertia, armature), friction / robot.friction_width
    stiffness = ((damping + friction + dt * spring) / np.diagonal(mass, 0, -2, -1)).max(-1)
    index = np.unravel_index(stiffness.argmax(), stiffness.shape)
    rows = (np.broadcast_to(x, (*stiffness.shape, robot.nv))[index] for x in (damping, friction, spring))
    return _AtRest(np.broadcast_to(mass, (*stiffness.shape, robot.nv, robot.nv))[index], *rows)


def _growth(rest: _AtRest, dt: float, method: str) -> float:
    """The spectral radius of one step."""
    mass, drag, n = rest.mass, rest.damping + rest.friction, len(rest.mass)
    if method == "semi_implicit_euler":  # Friction is left out: it does not steady a joint that slides.
        mass, drag = mass + np.diag(dt * rest.damping), rest.damping
    change = -dt * np.linalg.solve(mass, np.hstack([np.diag(rest.spring), np.diag(drag)]))
    displacement = dt * (np.eye(n, 2 * n, n) + SINGLE_STAGE.get(method, 0) * change)
    z = np.linalg.eigvals(np.vstack([displacement, change]))
    # On a linear system, each of these methods is the series of the exponential, cut off after its number of stages.
    stages = len(RUNGE_KUTTA[method].weights) if method in RUNGE_KUTTA else 1
    return np.abs(sum(z**k / math.factorial(k) for k in range(stages + 1))).max()


def _verdict(robot: Robot, dt: float, method: str) -> str | None:
    rest = _stiffest(robot, dt)
    if _growth(rest, dt, method) <= _GROWTH:
        return None
    causes = {"spring": dt * rest.spring}
    if method != "semi_implicit_euler":
        causes |= {"damping": rest.damping, "friction": rest.friction}
    rates = {cause: x * np.diag(np.linalg.inv(rest.mass)) for cause, x in causes.items()}
    cause = max(rates, key=lambda cause: rates[cause].max())
    joint = next(name for name, (_, dofs) in robot._tree.slices.items() if rates[cause].argmax() < dofs.stop)
    shorter = dt / 2
    while _growth(rest, shorter, method) > _GROWTH:
        shorter /= 2
    return (
        f"The {cause} of joint {joint!r} is too stiff for {method!r} with steps of {dt:g} s, so values and gradients "
        f"may chatter or diverge. Take steps of about {shorter:.2g} s, as with `substeps`"
        + ("." if cause == "spring" else ", or use 'semi_implicit_euler', which is stable in damping and friction.")
    )


def instability(arguments: Mapping[str, Any]) -> StabilityWarning | None:
    """Looks at the arguments of a step, if those that matter are concrete."""
    robot, method, substeps = (
        arguments["robot"],
        arguments["method"] or "semi_implicit_euler",
        arguments.get("substeps", 1),
    )
    if not isinstance(robot, Robot) or not arguments["passive"]:
        return None
    if method == "semi_implicit_euler" and type(robot.stiffness) is np.ndarray and not robot.stiffness.any():
        return None  # The usual call, which must stay quick.
    values = [arguments["dt"], *(getattr(robot, name) for name in _LEAVES)]
    if is_traced(values) or any(isinstance(x, jax.Array) and not x.is_fully_addressable for x in values):
        return None
    dt, *leaves = map(np.asarray, values)
    dt = float(f"{dt.max(initial=0) / substeps:.3g}")  # Rounded, so that a step that jitters is examined once.
    key = (robot._tree, robot.friction_width, dt, method, *(hash(x.tobytes()) for x in leaves))
    try:
        verdict = _verdicts[key]
    except KeyError:
        try:
            with np.errstate(all="ignore"):
                verdict = _verdict(robot, dt, method)
        except ValueError:  # Leaves that are empty, singular or not finite.
            verdict = None
        if len(_verdicts) >= _REMEMBERED:
            _verdicts.clear()
        _verdicts[key] = verdict
    return StabilityWarning(verdict) if verdict else None
