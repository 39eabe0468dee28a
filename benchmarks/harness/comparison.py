"""Checks the libraries in a row against each other, then times them in turns."""

from collections.abc import Sequence

import jax
import numpy as np

from benchmarks.harness.libraries import Entry
from benchmarks.harness.models import Unavailable
from benchmarks.harness.subjects import Subject
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times

Rows = dict[str, list[Entry]]
"""For each row's name, jrbd's entry and then those of the peers."""

_TOLERANCE = 1e-7
_CAPTION = "Nanoseconds per state on one core, in float64 unless marked. In brackets, the peer's time over jrbd's."


def compare(rows: Rows, subjects: Sequence[Subject], peers: Sequence[str]) -> Table:
    entered = {entry.library for entries in rows.values() for entry in entries}
    peers = [peer for peer in dict.fromkeys(peers) if peer in entered]
    singles = ["float32"] if any(ours.in_float32 for ours, *_ in rows.values()) else []
    table = Table(_CAPTION, ["Robot", "Function", "jrbd", *singles, *peers])
    for subject in subjects:
        for name, (ours, *theirs) in rows.items():
            calls, cells = {"jrbd": ours.calls(subject)}, dict.fromkeys(singles + peers, "")
            expected = calls["jrbd"][0].value()
            if ours.in_float32:
                calls["float32"] = ours.in_float32(subject)
            for entry in (entry for entry in theirs if entry.library in peers):
                try:
                    calls[entry.library] = [checked(call, expected, name) for call in entry.calls(subject)]
                except ModuleNotFoundError as error:
                    cells[entry.library] = table.dash(f"{entry.library}: `{error.name}` is not installed.")
                except (Unavailable, jax.errors.JaxRuntimeError) as reason:
                    headline = str(reason).partition("\n")[0]
                    cells[entry.library] = table.dash(f"{entry.library} on {subject.name}: {headline}.")
            times = _fastest(calls)
            own = times.pop("jrbd")
            if ours.in_float32:
                cells["float32"] = figure(times.pop("float32") * 1e9)
            cells |= {peer: f"{figure(time * 1e9)} ({figure(time / own)}×)" for peer, time in times.items()}
            table.add(subject.name, name, figure(own * 1e9), *cells.values())
    return table


def checked(call: Call, expected: object, name: str, tolerance: float = _TOLERANCE) -> Call:
    for theirs, ours in zip(jax.tree.leaves(call.value()), jax.tree.leaves(expected), strict=True):
        error = np.abs(theirs - ours).max() / (np.abs(ours).max() or 1)
        if not error <= tolerance:
            raise Unavailable(f"{name} differs from jrbd's by {error:.0e} of the largest entry")
    return call


def _fastest(calls: dict[str, list[Call]]) -> dict[str, float]:
    times = iter(best_times(*(call for alternatives in calls.values() for call in alternatives)))
    return {library: min(next(times) for _ in alternatives) for library, alternatives in calls.items()}
