"""The errors and warnings that jrbd raises."""

import difflib
import sys
import warnings
from collections.abc import Iterable


class Error(ValueError):
    """Base of every error that jrbd raises for bad input."""


class ModelError(Error):
    """A robot's description is malformed, ambiguous or cannot be computed with."""


class ModelWarning(UserWarning):
    """A robot's description is untidy, or holds something that jrbd does not model."""


class StabilityWarning(ModelWarning):
    """A step is too long for a robot's friction, damping or springs, with the method chosen."""


class DataWarning(UserWarning):
    """Some samples of a log are left out, or the log gives reason to doubt the fit."""


class FallbackWarning(UserWarning):
    """A function runs on plain XLA because it cannot be compiled to a kernel."""


def warn(warning: Warning) -> None:
    """Warns at the line that called jrbd, however deep within it this is."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("jrbd."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)


def unknown_name(what: str, name: object, valid: Iterable[str]) -> str:
    """The message for a name that is not among `valid`, with the closest ones."""
    valid = list(valid)
    if not valid:
        return f"Unknown {what} {name!r}: there are none."
    closest = difflib.get_close_matches(str(name), valid, n=6, cutoff=0)
    return f"Unknown {what} {name!r}. {'Valid' if len(valid) <= 6 else 'Closest'}: {', '.join(map(repr, closest))}."


def check_count(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise ModelError(f"There are {count} {what}, more than the limit of {limit}.")
