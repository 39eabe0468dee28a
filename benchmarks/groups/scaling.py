"""Two cores against one."""

import numpy as np

import jrbd
from benchmarks.groups.dynamics import gradient
from benchmarks.harness import machine
from benchmarks.harness.libraries import batched
from benchmarks.harness.subjects import BATCH, Subject
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import best_times

FUNCTIONS = {
    "`forward_dynamics`": jrbd.forward_dynamics,
    "`grad` of `forward_dynamics`": gradient(jrbd.forward_dynamics),
}
SIZES = (BATCH, 16 * BATCH)
TURNS = 4
ROWS = [(name, size) for name in FUNCTIONS for size in SIZES]


def times(spec):
    machine.reuse_freed_memory()
    subject = Subject(spec)
    return best_times(*(batched(FUNCTIONS[name], states=size).calls(subject)[0] for name, size in ROWS), rounds=8)


def run(subjects, peers):
    table = Table("Nanoseconds per state, in float64.", ["Robot", "Function", "Batch", "1 core", "2 cores", "Speed-up"])
    if len(machine.CORES) < 2:
        table.dash("Not measured: the process cannot be pinned to two cores.")
        return table
    for subject in subjects:
        turns = [[machine.in_fresh_process(times, subject.spec, cores=cores) for cores in (1, 2)] for _ in range(TURNS)]
        one, two = np.min(turns, 0)
        for (name, size), slow, fast in zip(ROWS, one, two):
            table.add(subject.name, name, f"{size:,}", figure(slow * 1e9), figure(fast * 1e9), f"{slow / fast:.2f}×")
    return table
