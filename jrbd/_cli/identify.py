"""Fit a robot to a log of time, positions and efforts, and print the fit with its errors."""

import argparse
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jrbd._cli.columns import Match
from jrbd._cli.log_file import add_log_arguments, read_log
from jrbd._cli.printing import aligned, print_sections, recorded_warnings
from jrbd._cli.robot_file import add_file_arguments, load_file
from jrbd._dynamics.equations import inverse_dynamics
from jrbd._errors import Error
from jrbd._files.save import check_destination, save
from jrbd._identification.base import on_host
from jrbd._identification.identify_log import SENSORS, LogFit, PreparedLog
from jrbd._identification.motion import PARTS, by_rows
from jrbd._identification.resampling import UnitError
from jrbd._identification.unknowns import FITTED
from jrbd._model.robot import Robot

_HELD_OUT = PARTS // 4
"""How many of the log's parts, at its end, are kept for validation."""
_PLOTTED_SECONDS = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser, metavar="ROBOT")
    add_log_arguments(parser)
    parser.add_argument("--payload", metavar="FRAME", help="the frame that carries an unknown load")
    parser.add_argument(
        "--fit",
        metavar="WHAT",
        nargs="+",
        choices=(*FITTED, *SENSORS),
        help="any of %(choices)s (default: all but gain; with --payload, all but inertia)",
    )
    parser.add_argument("--cutoff", metavar="HZ", type=float, help="of the filter (default: from the data)")
    parser.add_argument("--output", "-o", metavar="FILE", type=Path, help="save the robot as .json, .urdf or .xml")
    parser.add_argument("--plot", metavar="FILE", type=Path, help="save a plot of measured and predicted torque")


def run(options: argparse.Namespace) -> None:
    robot, findings = load_file(options)
    if options.output:
        check_destination(options.output)
    with on_host("identify", robot), recorded_warnings() as doubts:
        log = _prepared(robot, options)
        fit = log.fit()
        # The fit that is reported uses the whole log. Another, which has not seen its end, is tried on that end.
        seen, held_out = (log.equations.of_parts(s) for s in (slice(-_HELD_OUT), slice(-_HELD_OUT, None)))
        trial = log.estimate(seen)
        errors = [estimate.residual(held_out) for estimate in (log.nominal, trial[0])]

        print(f"\n{log.motion.samples:,} samples at {1 / log.motion.period:.4g} Hz, filtered at {fit.cutoff:.3g} Hz")
        sections = {f"Payload in {options.payload}": _payload(fit)} if fit.payload else {}
        sections["Joints"] = _joints(fit)
        if "inertia" in fit.errors:
            sections["Bodies (torques tell only sums of these)"] = _bodies(robot, fit)
        rows = [(name, *(f"{x:.3g}" for x in values)) for name, *values in zip(_dof_names(robot), *errors)]
        title = "RMS torque error on the last quarter of the log, held out of a fit to the rest"
        print_sections(sections | {title: aligned(("joint", "nominal", "fitted"), rows)})
        if options.output:
            save(fit.robot, options.output)
        if options.plot:
            _plot(log, log.result(*trial), options.plot)
    print_sections({"Warnings": findings + doubts})
    for path in filter(None, (options.output, options.plot)):
        print(f"Saved {path}")


def _prepared(robot: Robot, options: argparse.Namespace) -> PreparedLog:
    table = read_log(robot, options)
    print(f"{robot.name}, from {len(table.t):,} rows of {options.log.name}")
    print_sections({"Columns": _columns(robot, table.matches)})
    # A joint with no limits may really make many turns, so this is no reason to refuse.
    is_endless = robot._tree.is_angle & np.isinf(robot.upper - robot.lower)
    if not options.degrees and (abs(table.q[:, is_endless]) > 4 * np.pi).any():
        print("  Some angles exceed two turns, and are taken as radians. If they are in degrees, give --degrees.")
    try:
        return PreparedLog(robot, table.t, table.q, table.effort, options.fit, options.payload, options.cutoff)
    except UnitError as error:
        options_for = {"degrees": "give --degrees", "milliseconds": "give --time-unit ms"}
        remedy = options_for.get(error.unit, "end each such column's name with [mm]")
        raise Error(f"{options.log}: {error.cause} If the numbers are {error.unit}, {remedy}.") from None


def _columns(robot: Robot, matches: dict[str, Match]) -> list[str]:
    time, positions, efforts = (matches[role] for role in ("time", "positions", "efforts"))
    dofs = range(robot.nv) if len(efforts.columns) == robot.nv else robot.actuated_indices
    of_dof = dict(zip(dofs, efforts.columns))
    rows = []
    for joint in robot.joint_names:
        own_efforts = [of_dof[dof] for dof in range(robot.nv)[robot.v_slice(joint)] if dof in of_dof]
        groups = positions.columns[robot.q_slice(joint)], own_efforts
        rows.append((joint, *(", ".join(column.name for column in group) or "-" for group in groups)))
    header = ("joint", f"position ({positions.method})", f"effort ({efforts.method})")
    return [f"time ({time.method}): {time.columns[0].name}", *aligned(header, rows)]


def _with_error(value: float, error: float) -> str:
    """Both to the error's second digit."""
    if not error > 0:
        return f"{value:.4g}"
    decimals = int(np.clip(1 - np.floor(np.log10(error)), 0, 9))
    return f"{value:.{decimals}f} +- {error:.{decimals}f}"


def _dof_names(robot: Robot) -> Iterator[str]:
    for joint in robot.joint_names:
        count = len(range(robot.nv)[robot.v_slice(joint)])
        yield from [joint] if count == 1 else (f"{joint}[{i}]" for i in range(count))


def _payload(fit: LogFit) -> list[str]:
    assert fit.payload
    mass, com, inertia = fit.payload
    rows = [("centre of mass (m)", *map(_with_error, com, fit.errors["payload.com"]))]
    for label, values, errors in zip(("inertia (kg m^2)", "", ""), inertia, fit.errors["payload.inertia"]):
        rows.append((label, *map(_with_error, values, errors)))
    return aligned(("mass (kg)", _with_error(mass, fit.errors["payload.mass"]), "", ""), rows)


def _joints(fit: LogFit) -> list[str]:
    names = [name for name in (*FITTED[1:], *SENSORS) if name in fit.errors]
    columns = [
        map(_with_error, getattr(fit if name in SENSORS else fit.robot, name), fit.errors[name]) for name in names
    ]
    rows = zip(_dof_names(fit.robot), *columns, (f"{x:.3g}" for x in fit.residual))
    return aligned(("joint", *names, "residual"), list(rows))


def _bodies(nominal: Robot, fit: LogFit) -> list[str]:
    moments = [map(_with_error, fit.robot.inertia[:, i], fit.errors["inertia"][:, i]) for i in range(4)]
    rows = zip(nominal.body_names, (f"{mass:.4g}" for mass in nominal.inertia[:, 0]), *moments)
    return aligned(("body", "nominal mass", "mass (kg)", "m cx (kg m)", "m cy", "m cz"), list(rows))


def _plot(log: PreparedLog, fit: LogFit, path: Path) -> None:
    """The start of what was held out, with the torque that `fit` predicts there."""
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ImportError("A plot needs matplotlib, which jrbd's `logs` extra installs.") from None
    robot, first, done, traces = fit.robot, log.motion.samples * (1 - _HELD_OUT / PARTS), 0, []
    for piece in log.motion.pieces():
        t, q, v, a, effort = (x[piece.own] for x in (piece.t, piece.q, piece.v, piece.a, piece.effort))
        if done + len(t) / 2 >= first:
            predicted = by_rows(functools.partial(inverse_dynamics, robot, passive=True), q, v, a)
            traces.append(np.column_stack([t, fit.gain * effort + fit.offset, predicted]))
        done += len(t)
        if traces and (done - first) * log.motion.period > _PLOTTED_SECONDS:
            break
    t, measured, predicted = np.split(np.vstack(traces), [1, 1 + robot.nv], 1)

    across = min(3, int(np.ceil(np.sqrt(robot.nv))))
    down = -(-robot.nv // across)
    figure = Figure(figsize=(4.5 * across, 2.6 * down + 0.5), layout="constrained")
    for dof, name in enumerate(_dof_names(robot)):
        axes = figure.add_subplot(down, across, dof + 1, xlabel="time (s)", ylabel="torque")
        axes.set_title(name, parse_math=False)
        axes.plot(t, measured[:, dof], color="0.7", linewidth=3, label="measured")
        axes.plot(t, predicted[:, dof], linewidth=1, label="predicted")
    figure.axes[0].legend()
    figure.suptitle("A part of the log that the fit has not seen")
    try:
        figure.savefig(path)
    except ValueError as error:  # It has no writer for the suffix.
        raise Error(f"--plot: {error}") from None
