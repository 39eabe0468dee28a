"""What a call from Python costs through each front end: one state beside Pinocchio, and a batch beside JAX."""

import importlib

import jax
import numpy as np

import jrbd
from benchmarks.harness.comparison import checked
from benchmarks.harness.libraries import LOOPED, pinocchio
from benchmarks.harness.models import Unavailable
from benchmarks.harness.subjects import BATCH
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times

_CAPTION = "Microseconds per call of `forward_dynamics` on one core, in float64. In brackets, the time over JAX's."
_COLUMNS = ("JAX", "NumPy", "PyTorch", "Pinocchio")


def _front_end(name):
    """Its namespace, and how to make its arrays from NumPy's."""
    if name == "PyTorch":
        torch = importlib.import_module("torch")
        torch.set_num_threads(1)
        return jrbd.torch, torch.tensor
    return (jrbd, jax.device_put) if name == "JAX" else (jrbd.numpy, np.array)


def _call(column, subject, batch, is_captured):
    """A Python loop, in which each call's result is complete before the next call begins."""
    if column == "Pinocchio":
        return pinocchio("aba").calls(subject)[0]
    module, convert = _front_end(column)
    states = [subject.states(batch)] if batch > 1 else zip(*subject.states(LOOPED))
    arguments = [(subject.robot, *map(convert, state)) for state in states]
    function = module.capture(module.forward_dynamics, *arguments[0]) if is_captured else module.forward_dynamics

    def run():
        for each in arguments:
            function(*each)

    def run_and_wait():
        for each in arguments:
            function(*each).block_until_ready()

    def value():
        return np.atleast_2d(np.asarray(function(*arguments[-1])))[-1]

    return Call(run_and_wait if column == "JAX" else run, len(arguments), value)


def _cells(table, columns, subject, batch, is_captured):
    calls, cells = {"JAX": _call("JAX", subject, batch, is_captured)}, dict.fromkeys(columns, "")
    expected = calls["JAX"].value()
    for column in (column for column in columns[1:] if column != "Pinocchio" or (batch == 1 and not is_captured)):
        try:
            calls[column] = checked(_call(column, subject, batch, is_captured), expected, "`forward_dynamics`")
        except ModuleNotFoundError as error:
            cells[column] = table.dash(f"{column}: `{error.name}` is not installed.")
        except Unavailable as reason:
            cells[column] = table.dash(f"{column} on {subject.name}: {reason}.")
    times = dict(zip(calls, best_times(*calls.values(), rounds=20)))
    for column, time in times.items():
        cells[column] = figure(time * 1e6) + f" ({time / times['JAX']:.2f}×)" * (batch > 1 and column != "JAX")
    return cells.values()


def run(subjects, peers):
    columns = [column for column in _COLUMNS if column != "Pinocchio" or column in peers]
    table = Table(_CAPTION, ["Robot", "States", "Call", *columns], labels=3)
    for subject in subjects:
        for batch in (1, BATCH):
            for kind in ("plain", "captured"):
                table.add(subject.name, f"{batch:,}", kind, *_cells(table, columns, subject, batch, kind == "captured"))
    return table
