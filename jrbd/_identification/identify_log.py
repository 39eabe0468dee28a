"""Fits a robot to a raw log of times, positions and efforts."""

import warnings
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import ArrayLike, Float

from jrbd._arrays import check_flag
from jrbd._errors import DataWarning, Error, unknown_name
from jrbd._identification import misfit
from jrbd._identification.base import base_parameters, on_host
from jrbd._identification.estimate import Estimate, Problem
from jrbd._identification.filtered import Equations, filtered_equations
from jrbd._identification.identify import checked_prior
from jrbd._identification.motion import Motion
from jrbd._identification.physical import pseudo_inertia
from jrbd._identification.resampling import resampled
from jrbd._identification.unknowns import FITTED, Unknowns, several
from jrbd._model.robot import Robot

SENSORS = ("offset", "gain")
_UNTOLD = 0.02
"""A gain that the prior leaves uncertain by more than this share is not told by the data."""


class Payload(NamedTuple):
    """A load, as `Robot.with_payload` takes it: in kg, m and kg m², in a frame's axes, with `inertia` about `com`."""

    mass: float
    com: Float[np.ndarray, "3"]
    inertia: Float[np.ndarray, "3 3"]


class LogFit(NamedTuple):
    """The result of `identify_log`.

    Attributes:
        robot: The fitted robot, which carries the payload.
        residual: Each joint's RMS error in the filtered torque. NaN for a joint that gave no samples.
        offset, gain: The true torque is `gain * effort + offset`.
        cutoff: Of the filter, in Hz.
        payload: In the frame that was named, or None.
        errors: The standard error of each thing that was fitted, in its shape: under `"payload.mass"`, `"payload.com"`,
            `"payload.inertia"`, the words of `fit`, and `"base_parameters"`.
    """

    robot: Robot
    residual: Float[np.ndarray, "nv"]
    offset: Float[np.ndarray, "nv"]
    gain: Float[np.ndarray, "nv"]
    cutoff: float
    payload: Payload | None
    errors: dict[str, Any]


def identify_log(
    robot: Robot,
    t: ArrayLike,
    q: ArrayLike,
    effort: ArrayLike,
    *,
    fit: str | Iterable[str] | None = None,
    payload: str | None = None,
    cutoff: float | None = None,
    bodies: str | int | Iterable[str | int] | None = None,
    prior: float = 4.0,
    passive: bool = True,
) -> LogFit:
    """The physically consistent robot near `robot` that best explains a raw log. Host only, and always in float64.

    The log may have uneven time stamps, gaps, repeated rows, coarse encoders and wrapped angles. Its ends are trimmed,
    and a joint's effort is left out while it sticks. A poor fit, and a gain that the data cannot tell from a mass, each
    give a `DataWarning`.

    Args:
        t: The time of each sample, in s.
        q: The measured positions, `(samples, nq)`.
        effort: The measured torque or current, `(samples, nv)`, or `(samples, nu)` if the other joints have none. A
            joint with no sensor has NaN throughout.
        fit: Any of `"inertia"`, `"armature"`, `"damping"`, `"friction"`, `"offset"` and `"gain"`. By default all but
            `"gain"`; with a `payload`, all but `"inertia"`.
        payload: The frame that carries an unknown load.
        cutoff: Of the filter, in Hz. By default it is chosen from the spectrum of `q`.
        bodies: Those whose inertia is fitted. By default all, or none with a `payload`: torques cannot tell a load from
            the links that carry it, so weighing it takes trust in them.
        prior: As in `identify`. It covers the gains and offsets too.
        passive: Whether the efforts hold damping, friction and springs.

    Raises:
        Error: The shapes or the units are wrong, or the data excite nothing.
    """
    with on_host("identify_log", robot):
        log = PreparedLog(robot, t, q, effort, fit, payload, cutoff, bodies, prior, passive)
        return log.fit()


class PreparedLog:
    """A log as filtered equations, of which any parts can be fitted. It takes the arguments of `identify_log`."""

    def __init__(
        self,
        robot: Robot,
        t: Any,
        q: Any,
        effort: Any,
        fit: Any,
        payload: str | None,
        cutoff: float | None,
        bodies: Any = None,
        prior: float = 4.0,
        passive: bool = True,
    ) -> None:
        check_flag("passive", passive)
        self.words, self._trust = _words(fit, payload, bodies, passive), checked_prior(prior)
        if not robot.nv:
            raise Error("There is nothing to fit: the robot has no joints.")
        self._unknowns = Unknowns(robot, [word for word in self.words if word in FITTED], bodies, payload)
        self.motion = Motion(robot, resampled(robot, t, q, effort, stacklevel=3), cutoff)
        self._base = base_parameters(robot)
        self.equations = filtered_equations(self._unknowns, self._base, self.motion, passive)
        self.nominal = Estimate(np.zeros(len(self._unknowns.units)), np.ones(robot.nv), np.zeros(robot.nv))

    def estimate(self, equations: Equations) -> tuple[Estimate, Estimate]:
        """The best estimate from these of the log's equations, and the square root of its covariance."""
        if not equations.samples.any():
            raise Error(
                "The data excite nothing: no joint moves faster than three times `friction_width`, below which it may "
                "stick. Log faster motion, or lower `friction_width`."
            )
        has_offset, has_gain = (self.motion.is_driven & (word in self.words) for word in SENSORS)
        return Problem(self._unknowns, equations, has_gain, has_offset, self._trust).solve()

    def result(self, estimate: Estimate, root: Estimate) -> LogFit:
        unknowns, gain = self._unknowns, 1 / estimate.scale
        changes = unknowns.changes(root.x) | {"offset": root.offset, "gain": gain[:, None] ** 2 * root.scale}
        spreads = {word: changes[word] for word in self.words}
        if unknowns.has_inertia:
            spreads["base_parameters"] = unknowns.onto(self._base) @ root.x
        payload = None
        if unknowns.payload_frame is not None:
            payload, of_payload = _payload(unknowns.payload(estimate.x), unknowns.payload(root.x.T))
            spreads |= of_payload
        errors = {name: np.linalg.norm(spread, axis=-1) for name, spread in spreads.items()}
        residual = estimate.residual(self.equations)
        return LogFit(unknowns.robot(estimate.x), residual, estimate.offset, gain, self.motion.cutoff, payload, errors)

    def fit(self) -> LogFit:
        """The fit to the whole log. It warns at the line that called the caller."""
        estimate, root = self.estimate(self.equations)
        result = self.result(estimate, root)
        for doubt in self._doubts(result, root):
            warnings.warn(doubt, DataWarning, 3)
        return result

    def _doubts(self, result: LogFit, root: Estimate) -> Iterable[str]:
        robot, equations = result.robot, self.equations
        samples = equations.samples.sum(0)
        if (samples == 0).any():
            joints = misfit.joints_of(robot, samples == 0)
            yield f"The efforts of {joints} are left out, as they are not measured or their joints hardly move."

        per_sample = abs(result.gain) / np.sqrt(np.maximum(samples, 1))
        torque = per_sample * [np.linalg.norm(joint.effort) for joint in equations.rows()]
        # A real joint's slow errors are often as large as its sensor's noise, of which the filter leaves only a little.
        noise = np.where(self.motion.is_driven, abs(result.gain) * self.motion.noise, np.inf)
        if complaint := misfit.complaint(robot, np.nan_to_num(result.residual), noise / 3, torque):
            yield complaint + ("" if "gain" in self.words else " If the efforts' scale may be off, fit `gain` too.")

        of_data, of_prior = (np.linalg.norm(part, axis=1) for part in np.split(root.scale, [len(equations.samples)], 1))
        is_untold = (of_prior > of_data / 2) & (of_prior * abs(result.gain) > _UNTOLD) & (samples > 0)
        if is_untold.any():
            yield (
                f"The data cannot tell the gain of {misfit.joints_of(robot, is_untold)} from the masses and friction "
                "that are fitted with it, so these rest on the nominal values. See `errors`. To settle a gain, its "
                "joint must move a mass that is known."
            )


def _words(fit: Any, payload: str | None, bodies: Any, passive: bool) -> list[str]:
    """What to fit, besides any payload."""
    has_links = payload is None or bodies is not None
    if fit is None:
        left_out = ("gain" if has_links else "inertia", *(() if passive else ("damping", "friction")))
        return [word for word in (*FITTED, *SENSORS) if word not in left_out]
    words = several(fit)
    for word in words:
        if word not in (*FITTED, *SENSORS):
            raise Error(unknown_name("thing to fit", word, (*FITTED, *SENSORS)))
    if not passive and {"damping", "friction"}.intersection(words):
        raise Error("Damping and friction cannot be fitted with `passive=False`, where they do not act.")
    if not words and payload is None:
        raise Error("There is nothing to fit: `fit` is empty.")
    return [word for word in (*FITTED, *SENSORS) if word in words and (has_links or word != "inertia")]


def _payload(parameters: np.ndarray, changes: np.ndarray) -> tuple[Payload, dict[str, np.ndarray]]:
    """The load with these ten parameters, and how each of its parts moves with each row of `changes`."""
    J, dJ = pseudo_inertia(parameters), pseudo_inertia(changes)
    mass, com = J[3, 3], J[:3, 3] / J[3, 3]
    # This takes second moments to the centre of mass. They are least there, so its own change does not move them.
    centring = np.column_stack([np.eye(3), -com])

    def about_com(J: np.ndarray) -> np.ndarray:
        moments = centring @ J @ centring.T
        return np.trace(moments, axis1=-2, axis2=-1)[..., None, None] * np.eye(3) - moments

    spreads = {
        "payload.mass": dJ[:, 3, 3],
        "payload.com": centring @ dJ[:, 3].T / mass,
        "payload.inertia": np.moveaxis(about_com(dJ), 0, -1),
    }
    return Payload(mass, com, about_com(J)), spreads
