"""Calls that can be checked and timed."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

_LONG_RUN = 0.5
"""The seconds beyond which a run gains nothing from warm caches, and is not repeated in its turn."""


class Call(NamedTuple):
    run: Callable[[], Any]
    states: float
    """How many states one run computes."""
    value: Callable[[], Any]
    """Computes the result for the subject's last state, in the form that is compared."""


def best_times(*calls: Call, rounds: int = 4, repeats: int = 5) -> list[float]:
    """Each call's least seconds per state. The calls take turns, a few runs in a row so that caches are warm."""
    best = [float("inf")] * len(calls)
    for _ in range(rounds):
        for index, call in enumerate(calls):
            for _ in range(repeats):
                elapsed = seconds(call.run)
                best[index] = min(best[index], elapsed / call.states)
                if elapsed > _LONG_RUN:
                    break
    return best


def seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(run())
    return time.perf_counter() - start
