"""The first call, which traces and compiles."""

import jax

from benchmarks.groups.scaling import FUNCTIONS
from benchmarks.harness.machine import in_fresh_process
from benchmarks.harness.subjects import BATCH, Subject
from benchmarks.harness.tables import Table
from benchmarks.harness.timing import seconds


def first_call(spec, name, is_batch):
    subject = Subject(spec)
    state = jax.block_until_ready(jax.device_put([x if is_batch else x[0] for x in subject.states()]))
    return seconds(lambda: FUNCTIONS[name](subject.robot, *state))


def run(subjects, peers):
    caption = "Seconds for the first call in a fresh process on one core, in float64, with no cache."
    table = Table(caption, ["Robot", "Function", "One state", f"{BATCH:,} states"])
    for subject in subjects:
        for name in FUNCTIONS:
            times = [in_fresh_process(first_call, subject.spec, name, is_batch) for is_batch in (False, True)]
            table.add(subject.name, name, *(f"{time:.2f}" for time in times))
    return table
