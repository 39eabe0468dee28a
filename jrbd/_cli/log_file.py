"""Reads a table of times, positions and efforts, in SI units."""

import argparse
import csv
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jrbd._cli.columns import DEGREE, SECONDS, Column, Match, matched
from jrbd._errors import Error
from jrbd._identification.resampling import LONGEST_PERIOD
from jrbd._model.robot import Robot

_DELIMITERS = ",;\t|"


class LogTable(NamedTuple):
    t: np.ndarray
    q: np.ndarray
    effort: np.ndarray
    matches: dict[str, Match]


class _Header(NamedTuple):
    names: list[str]
    delimiter: str
    lines_before_data: int


def add_log_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("log", metavar="LOG", type=Path, help="a CSV file of time, positions and efforts")
    group = parser.add_argument_group("reading the log")
    group.add_argument("--time", metavar="COLUMN", nargs=1, help="its name, or its number from 1")
    group.add_argument("--positions", metavar="COLUMN", nargs="+", help="in the order of q")
    group.add_argument("--efforts", metavar="COLUMN", nargs="+", help="in the order of v, or of u")
    group.add_argument("--time-unit", choices=SECONDS, help="default: as the header says, or s")
    group.add_argument("--degrees", action="store_true", help="the angles are in degrees")
    group.add_argument("--decimal", choices=".,", default=".", metavar="MARK", help="the decimal mark (default: .)")
    group.add_argument("--skip", metavar="LINE", type=int, nargs="+", default=[], help="lines to pass over, from 1")
    group.add_argument("--encoding", default="utf-8-sig", help="default: UTF-8")


def read_log(robot: Robot, options: argparse.Namespace) -> LogTable:
    try:
        header = _header(options)
        table = _table(options, header)
        # A delimiter at the end of each line makes a column with no name and no values.
        names = header.names[:-1] if not header.names[-1] and table.iloc[:, -1].isna().all() else header.names
        matches = _matches(robot, [name or f"column {i + 1}" for i, name in enumerate(names)], options)
        q, effort = (_numbers(table, matches[role].columns, header, options) for role in ("positions", "efforts"))
        t = _seconds(table, matches["time"].columns[0], header, options)
    except (UnicodeError, LookupError) as error:
        raise Error(f"{options.log} is not {options.encoding} text ({error}). Give its --encoding.") from None
    except (Error, csv.Error) as error:
        raise Error(f"{options.log}: {error}") from None
    for i, column in enumerate(matches["positions"].columns):
        is_degrees = options.degrees and robot._tree.is_angle[i]
        q[:, i] *= DEGREE if is_degrees else column.unit("positions") or 1.0
    effort *= [column.unit("efforts") or 1.0 for column in matches["efforts"].columns]
    return LogTable(t, q, effort, matches)


def _pandas() -> Any:
    try:
        import pandas
    except ImportError:
        raise ImportError("Reading a log needs pandas, which jrbd's `logs` extra installs.") from None
    return pandas


def _header(options: argparse.Namespace) -> _Header:
    """From the first line that is neither blank nor skipped. If that holds only numbers, the columns have no names."""
    with options.log.open(encoding=options.encoding) as file:
        lines = (
            (n, line) for n, line in enumerate(file, 1) if n not in options.skip and line.strip(f"{_DELIMITERS} \n")
        )
        number, line = next(lines, (0, ""))
    if not number:
        raise Error("The file is empty.")
    # NumPy's `savetxt` begins a header with `#`, and ROS with `%`.
    line, marks = line.lstrip("#% ").rstrip("\n"), _DELIMITERS.replace(options.decimal, "")
    delimiter = max(reversed(marks), key=line.count) if set(marks).intersection(line) else " "
    names = [
        name.strip() for name in next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True), [])
    ]
    if sum(map(bool, names)) < 3:
        raise Error(f"Line {number}, {line[:60]!r}, is no header of a table. To pass over it, give --skip {number}.")
    if all(name.strip("0123456789+-.,eE") == "" for name in names) and names != list(map(str, range(len(names)))):
        return _Header([""] * len(names), delimiter, number - 1)
    return _Header(names, delimiter, number)


def _table(options: argparse.Namespace, header: _Header) -> Any:
    """The rows that are not blank. Each keeps its place among the lines that were read as its index."""
    pandas = _pandas()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pandas.errors.ParserWarning)  # It warns as it drops fields.
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
            table = pandas.read_csv(
                options.log,
                sep=r"\s+" if header.delimiter == " " else header.delimiter,
                names=range(len(header.names)),
                index_col=False,
                skiprows=_skipped(options, header),
                skip_blank_lines=False,
                skipinitialspace=True,
                decimal=options.decimal,
                encoding=options.encoding,
            )
    except (pandas.errors.ParserError, pandas.errors.ParserWarning) as error:
        raise Error(
            f"The rows do not fit the {len(header.names)} columns of the first line ({str(error).strip()}). "
            "To pass over a title or a damaged line, give its number to --skip."
        ) from None
    is_blank = table.isna().all(axis=1)
    if is_blank.all():
        raise Error("There are no rows under the header.")
    return table[~is_blank] if is_blank.any() else table


def _skipped(options: argparse.Namespace, header: _Header) -> list[int]:
    """The lines that hold no data, counted from 0."""
    return sorted({*range(header.lines_before_data), *(line - 1 for line in options.skip)})


def _matches(robot: Robot, names: list[str], options: argparse.Namespace) -> dict[str, Match]:
    return matched(robot, names, {role: getattr(options, role) for role in ("time", "positions", "efforts")})


def _numeric(table: Any, column: Column, header: _Header, options: argparse.Namespace) -> Any:
    """A column as numbers, NaN where it is empty."""
    cells = table[column.place]
    if cells.dtype.kind in "fiu":
        return cells
    numbers = _pandas().to_numeric(cells.astype(str).str.replace(options.decimal, "."), errors="coerce")
    is_bad = numbers.isna() & cells.notna()
    if not is_bad.any():
        return numbers
    row = is_bad.idxmax()
    line = row + 1
    for skipped in _skipped(options, header):
        line += skipped < line
    text = str(cells[row])
    advice = "If that is a decimal comma, give --decimal ," if "," in text else f"To pass over it, give --skip {line}."
    raise Error(f"Line {line} holds {text[:60]!r} under {column.name!r}, which is not a number. {advice}")


def _numbers(table: Any, columns: Sequence[Column], header: _Header, options: argparse.Namespace) -> np.ndarray:
    values = np.empty((len(table), len(columns)))
    for i, column in enumerate(columns):
        values[:, i] = _numeric(table, column, header, options)
    return values


def _seconds(table: Any, column: Column, header: _Header, options: argparse.Namespace) -> np.ndarray:
    """Since the earliest row. The column holds numbers, or dates and times as ISO 8601 writes them."""
    cells = table[column.place]
    if ":" in str(cells.iloc[0]):
        dates = _pandas().to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        if (dates.notna() == cells.notna()).all():
            return (dates - dates.min()).dt.total_seconds().to_numpy()
    stamps = _numeric(table, column, header, options)
    unit = SECONDS[options.time_unit] if options.time_unit else column.unit("time")
    step = stamps.diff(16).abs().median() / 16
    # A log of ten samples a second is rarer than one in milliseconds of ten thousand.
    if unit is None and step > LONGEST_PERIOD / 3:
        raise Error(f"{column.name!r} advances by {step:.4g} a row. Give its unit with --time-unit, such as ms.")
    return (stamps - stamps.min()).to_numpy(float) * (unit or 1.0)
