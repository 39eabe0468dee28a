"""Checks the arguments that `ilqr` and `mppi` share, and makes a `Problem` of them."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jrbd._arrays import as_array, batch_shape, is_traced
from jrbd._compiler.recorded import Recorded, record
from jrbd._errors import Error, StabilityWarning, unknown_name
from jrbd._model.constraint import Constraint, Constraints
from jrbd._model.robot import Robot
from jrbd._optimal.problem import Problem, Time
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.stability import instability

InputLimits = bool | tuple[ArrayLike, ArrayLike]
PerInput = Float[Array, "#signal"]
Guess = Float[Array, "steps signal"]
"""Inputs. A user's own `step` may take any number of them."""
Schedule = Callable[[Time], Constraints]

_STEP_OPTIONS = {"f_ext": None, "passive": True, "method": None, "substeps": 1, "constraints": None}


def _limits(plant: Robot | Plant, limits: Any, inputs: int) -> tuple[Any, Any]:
    """None for both where nothing is limited."""
    if isinstance(limits, bool | np.bool_):
        own = (
            (plant.input_lower, plant.input_upper)
            if isinstance(plant, Plant)
            else (-plant.input_limit, plant.input_limit)
        )
        if not limits or np.isinf(own).all():
            return None, None
        if inputs != plant.nu:
            raise Error(
                f"`us` has {inputs} inputs, so the plant's {plant.nu} limits are not theirs. "
                "Give `input_limits=(lower, upper)`, or False."
            )
        return own
    if not isinstance(limits, tuple | list) or len(limits) != 2:
        raise Error("`input_limits` must be True, False or `(lower, upper)`.")
    lower, upper = (as_array(f"input_limits[{k}]", limit) for k, limit in enumerate(limits))
    for k, limit in enumerate((lower, upper)):
        batch_shape(f"input_limits[{k}]", limit, (inputs,) if limit.ndim else ())
    try:
        np.broadcast_shapes(lower.shape, upper.shape)
    except ValueError:
        raise Error(f"`input_limits` has shapes {lower.shape} and {upper.shape}, which do not broadcast.") from None
    if not is_traced(lower, upper) and not np.less_equal(lower, upper).all():
        raise Error("`input_limits` holds NaN, or a lower limit that exceeds its upper one.")
    return lower, upper


def shared_arguments(plant: Any, us: Any, step: Any, limits: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The limits and the step's options, by the names that `problem_of` has for them."""
    if not isinstance(plant, Robot | Plant):
        raise Error(f"`plant` is a {type(plant).__name__}, expected a Robot or a Plant.")
    for name in options:
        if name not in _STEP_OPTIONS:
            raise Error(unknown_name("option of `plant_step`", name, _STEP_OPTIONS))
        if step is not None:
            raise Error(f"`{name}` is an option of `plant_step`, which `step` replaces. Pass it on inside `step`.")
    shape = as_array("us", us).shape
    if len(shape) < 2 or 0 in shape[-2:] or (step is None and shape[-1] != plant.nu):
        width = plant.nu if step is None else "inputs"
        raise Error(f"`us` has shape {shape}, expected (steps, {width}), with at least one step and one input.")
    arguments = _STEP_OPTIONS | dict(options) | {"schedule": None}
    if callable(arguments["constraints"]):
        arguments |= {"schedule": arguments["constraints"], "constraints": None}
    lower, upper = _limits(plant, limits, shape[-1])
    return arguments | {"lower": lower, "upper": upper}


def unstable_step(arguments: Mapping[str, Any]) -> StabilityWarning | None:
    return instability({**arguments, "robot": arguments["plant"]}) if arguments["step"] is None else None


def _vector(call: str, fn: Callable[..., Any] | None, x: Array, u: Array) -> Recorded:
    """The user's function, checked. `call` is how it is called, such as `"final_residual(x)"`."""

    def checked(*args: Any) -> Array:
        value = np.zeros(0) if fn is None else fn(*args[: call.count(",") + 1])
        if value is None:
            raise Error(f"`{call}` returns None, expected a vector.")
        value = as_array(call, value)
        if call.startswith("step") and value.shape != x.shape:
            raise Error(f"`{call}` returns shape {value.shape}, expected that of a state, {x.shape}.")
        if value.ndim != 1:
            advice = "One number `r` is `r[None]`." if value.ndim == 0 else "Join its parts with `jnp.concatenate`."
            raise Error(f"`{call}` returns shape {value.shape}, expected a vector. {advice}")
        if value.dtype == bool:
            raise Error(f"`{call}` returns truth values, expected numbers that say by how much.")
        return jnp.asarray(value).astype(x.dtype)

    try:
        return record(checked, x, u, np.int32(0))
    except Error:
        raise
    except (TypeError, ValueError) as error:  # Such as the wrong parameters, or shapes that clash inside it.
        raise Error(f"`{call}` fails for `x` of shape {x.shape} and `u` of shape {u.shape}: {error}") from error


def _scheduled(schedule: Schedule, t: Time) -> Constraints:
    held = schedule(t)
    if not all(isinstance(each, Constraint) for each in (held if isinstance(held, list | tuple) else [held])):
        raise Error(f"`constraints(t)` returns {held!r}, expected a Constraint or a list of them.")
    return held


def problem_of(arguments: Mapping[str, Any]) -> Problem:
    """From a solver's traced arguments for one problem, by name."""
    x, u = arguments["x0"], arguments["us"][0]
    lower, upper, step, schedule = (arguments[name] for name in ("lower", "upper", "step", "schedule"))
    constraints = functools.partial(_scheduled, schedule) if schedule else lambda _: arguments["constraints"]
    return Problem(
        **{name: arguments[name] for name in ("plant", "x0", "dt", "f_ext", "passive", "method", "substeps")},
        limits=None if lower is None else (jnp.broadcast_to(lower, u.shape), jnp.broadcast_to(upper, u.shape)),
        residual=_vector("residual(x, u, t)", arguments["residual"], x, u),
        final_residual=_vector("final_residual(x)", arguments["final_residual"], x, u),
        inequality=_vector("inequality(x, u, t)", arguments["inequality"], x, u),
        own_step=None if step is None else _vector("step(x, u, t)", step, x, u),
        constraints=record(constraints, np.int32(0)),
    )
