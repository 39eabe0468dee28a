"""Gives Python's frames room, so that tracing and compiling do not wait for the operating system.

CPython keeps frames in chunks of 16 kB. It maps a chunk whenever a call overflows the last, and unmaps it on return.
JAX's deep recursions cross those edges all the time, which took a fifth of a first call.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")
_WORDS = 2**17


def roomy(fn: Callable[P, R]) -> Callable[P, R]:
    """`fn`, called from a frame of 1 MB. That gets a chunk of 2 MB, whose other half serves all deeper calls."""

    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return fn(*args, **kwargs)

    call.__code__ = call.__code__.replace(co_stacksize=_WORDS)
    return functools.wraps(fn)(call)
