"""Where XLA may run: on the CPU for the host's arrays, and nowhere in a forked process."""

import contextlib
import functools
import os
from collections.abc import Iterator
from typing import Any, NoReturn

import jax

from jrbd._compiler import unstable
from jrbd._errors import Error

_has_lost_threads = False


def _note_fork() -> None:
    global _has_lost_threads
    _has_lost_threads = unstable.xla_has_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def _refuse(what: str = "This call") -> NoReturn:
    raise Error(
        f"{what} needs XLA, which cannot run in a process that was forked after it had started. Start workers with "
        'the "spawn" method, as in `DataLoader(..., multiprocessing_context="spawn")`.'
    )


def check_not_forked(name: str) -> None:
    """XLA would wait for ever for its threads, which a fork does not copy."""
    if _has_lost_threads and not unstable.is_tracing():
        _refuse(f"`{name}`")


@functools.cache
def _host() -> Any:
    """The CPU, if JAX has it and would choose another device."""
    if jax.default_backend() != "cpu":
        with contextlib.suppress(RuntimeError):
            return jax.local_devices(backend="cpu")[0]
    return None


@contextlib.contextmanager
def on_cpu(x64: bool) -> Iterator[None]:
    """In this precision mode, and keeps what XLA computes from the host's arrays off any GPU."""
    place = jax.default_device(_host()) if _host() else contextlib.nullcontext()
    if _has_lost_threads and not unstable.is_tracing():
        place = unstable.refusing_to_execute(_refuse)
    with jax.enable_x64(x64), place:
        yield
