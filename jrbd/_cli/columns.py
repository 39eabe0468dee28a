"""Works out which of a log's columns hold the time, the positions and the efforts, and in what units."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from jrbd._errors import Error, unknown_name
from jrbd._model.robot import Robot

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
DEGREE = math.pi / 180
_TIME_UNITS = SECONDS | {"sec": 1.0, "secs": 1.0, "seconds": 1.0, "msec": 1e-3, "millis": 1e-3, "milliseconds": 1e-3}
_TIME_UNITS |= {"μs": 1e-6, "usec": 1e-6, "micros": 1e-6, "microseconds": 1e-6, "nanoseconds": 1e-9}
_POSITION_UNITS = {"rad": 1.0, "radians": 1.0, "m": 1.0, "mm": 1e-3} | dict.fromkeys(("deg", "degrees", "°"), DEGREE)
_UNITS = {"time": _TIME_UNITS, "positions": _POSITION_UNITS, "efforts": {"mnm": 1e-3, "nmm": 1e-3}}
_WORDS = {
    "time": {"t", "time", "times", "timestamp", "stamp", "elapsed", "sec", "secs", "seconds"},
    "positions": {"q", "qpos", "pos", "position", "positions", "angle", "angles", "theta", "enc", "encoder"},
    "efforts": {"tau", "u", "eff", "effort", "efforts", "torque", "torques", "trq", "force", "current", "cur", "ctrl"},
}
_OTHER_QUANTITIES = {"v", "dq", "qd", "qdot", "qvel", "vel", "velocity", "speed", "ddq", "qdd", "acc", "acceleration"}
_NOT_MEASURED = {"des", "desired", "ref", "reference", "target", "goal", "setpoint", "err", "error", "ext", "external"}
_FILLERS = {"j", "joint", "axis", "field", "state", "states", "meas", "measured", "actual", "nm", "n", "a"}
_LOCK_ADVICE = " If a joint is not logged since it does not move, give --lock JOINT."


class Column(NamedTuple):
    place: int
    name: str

    @property
    def words(self) -> list[str]:
        """Its runs of letters and its numbers, in lower case."""
        return _words(self.name)

    def unit(self, role: str) -> float | None:
        """In SI, if its name gives one."""
        units = _UNITS[role]
        return next((units[word] for word in reversed(self.words) if word in units), None)


class Match(NamedTuple):
    columns: list[Column]
    method: str


def matched(robot: Robot, names: Sequence[str], given: dict[str, list[str] | None]) -> dict[str, Match]:
    """The columns of `"time"`, `"positions"` and `"efforts"`. Efforts are those of `v`, or else those of `u`.

    Args:
        names: Of the columns.
        given: For each of the three, the names or numbers that the user chose, if any.
    """
    columns = [Column(place, name) for place, name in enumerate(names)]
    of_q = [joint for joint in robot.joint_names for _ in range(robot.nq)[robot.q_slice(joint)]]
    of_v = [joint for joint in robot.joint_names for _ in range(robot.nv)[robot.v_slice(joint)]]
    of_u = [of_v[dof] for dof in robot.actuated_indices]
    layouts = {"time": [[""]], "positions": [of_q], "efforts": [of_v, of_u] if 0 < robot.nu < robot.nv else [of_v]}

    matches = {role: _chosen(role, columns, choice, layouts[role]) for role, choice in given.items() if choice}
    for role in [role for role in layouts if role not in matches]:
        free = _without(columns, matches)
        if match := (role != "time" and _by_joint(role, free, layouts[role], robot)) or _by_word(role, free, layouts):
            matches[role] = match
    return matches | _by_order(_without(columns, matches), {r: x for r, x in layouts.items() if r not in matches})


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+|\d+|°", name.casefold())


def _without(columns: list[Column], matches: dict[str, Match]) -> list[Column]:
    return [column for column in columns if not any(column in match.columns for match in matches.values())]


def _listed(columns: Sequence[Column]) -> str:
    return ", ".join(repr(column.name) for column in columns[:30]) + (", ..." if len(columns) > 30 else "")


def _counts(layouts: list[list[str]]) -> str:
    return " or ".join(str(len(layout)) for layout in layouts)


def _chosen(role: str, columns: list[Column], choice: list[str], layouts: list[list[str]]) -> Match:
    if len(choice) not in map(len, layouts):
        raise Error(f"--{role} names {len(choice)} columns, expected {_counts(layouts)}.")
    chosen = []
    for name in choice:
        found = [column for column in columns if column.name.casefold() == name.strip().casefold()]
        found = found or [column for column in columns if str(column.place + 1) == name]
        if len(found) > 1:
            raise Error(f"--{role}: there are {len(found)} columns named {name!r}. Give its number, counting from 1.")
        if not found:
            raise Error(f"--{role}: {unknown_name('column', name, (column.name for column in columns))}")
        chosen += found
    return Match(chosen, "as given")


def _is_for(role: str, words: Sequence[str]) -> bool:
    """Whether these words name this quantity. In `current_position`, the first word is no effort."""
    rivals = _OTHER_QUANTITIES | _NOT_MEASURED | (_WORDS["positions"] | {"time"} if role == "efforts" else set())
    return bool(_WORDS[role].intersection(words)) and not rivals.intersection(words)


def _is_plain(role: str, words: Sequence[str]) -> bool:
    """Whether these words say nothing else, as `cmd` in `tau_cmd` does."""
    known = _WORDS[role] | _FILLERS | {word for units in _UNITS.values() for word in units}
    return all(word in known or word.isdigit() for word in words)


def _by_joint(role: str, columns: list[Column], layouts: list[list[str]], robot: Robot) -> Match | None:
    """The columns whose names hold a joint's name, beside a word for the quantity. A position needs none."""
    longest_first = sorted(robot.joint_names, key=lambda joint: -len(_words(joint)))
    plain, others = ({joint: [] for joint in robot.joint_names} for _ in range(2))
    for column in columns:
        text = f" {' '.join(column.words)} "
        for joint in longest_first:
            if (own := f" {' '.join(_words(joint))} ") in text:
                rest = text.replace(own, " ", 1).split()
                if _is_for(role, rest) or (role == "positions" and _is_plain(role, rest)):
                    (plain if _is_plain(role, rest) else others)[joint].append(column)
                break
    found = {joint: plain[joint] or others[joint] for joint in robot.joint_names}
    if not any(found.values()):
        return None
    for layout in layouts:
        if all(len(found[joint]) == layout.count(joint) for joint in layout):
            return Match([column for joint in dict.fromkeys(layout) for column in found[joint]], "by joint name")
    joint = next(joint for joint in layouts[-1] if len(found[joint]) != layouts[-1].count(joint))
    problem = f"could be any of {_listed(found[joint])}" if found[joint] else "are in no column, though others' are"
    remedy = "" if found[joint] else f", or give --lock {joint} if it does not move"
    raise Error(f"The {role} of joint {joint!r} {problem}. Name the columns with --{role}{remedy}.")


def _by_word(role: str, columns: list[Column], layouts: dict[str, list[list[str]]]) -> Match | None:
    """The columns named for the quantity, such as `q1` to `q7`, in the order of their numbers or else of the file."""
    named = [column for column in columns if _is_for(role, column.words)]
    if not named:
        return None
    for group in ([column for column in named if _is_plain(role, column.words)], named):
        if len(group) in map(len, layouts[role]):
            patterns = {tuple(word for word in column.words if not word.isdigit()) for column in group}
            if len(patterns) == 1:
                group = sorted(group, key=lambda column: [int(word) for word in column.words if word.isdigit()])
            return Match(group, "by name" if role == "time" else "by order")
    raise Error(
        f"The {role} need {_counts(layouts[role])} of the columns, and could be in {_listed(named)}. "
        f"Choose with --{role}.{_LOCK_ADVICE if len(named) < len(layouts[role][-1]) else ''}"
    )


def _by_order(columns: list[Column], layouts: dict[str, list[list[str]]]) -> dict[str, Match]:
    """What is still wanted, from the columns that are left, if they are just enough."""
    if not layouts:
        return {}
    usable = [column for column in columns if not (_OTHER_QUANTITIES | _NOT_MEASURED).intersection(column.words)]
    for choice in (0, -1):
        counts = {role: len(options[choice]) for role, options in layouts.items()}
        if sum(counts.values()) == len(usable):
            remaining = iter(usable)
            return {role: Match([next(remaining) for _ in range(n)], "by order") for role, n in counts.items()}
    wanted = ", ".join(f"{_counts(options)} for the {role}" for role, options in layouts.items())
    raise Error(
        f"The columns cannot be matched: there must be {wanted}, and there are {_listed(columns) or 'none left'}. "
        f"Name them with {' and '.join(f'--{role}' for role in layouts)}.{_LOCK_ADVICE}"
    )
