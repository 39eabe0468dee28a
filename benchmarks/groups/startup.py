"""The first call, which traces and compiles."""

import os
import tempfile

import jax

from benchmarks.groups.scaling import FUNCTIONS
from benchmarks.harness.machine import in_fresh_process
from benchmarks.harness.subjects import BATCH, Subject
from benchmarks.harness.tables import Table
from benchmarks.harness.timing import seconds


def first_call(spec, name, is_batch, cache):
    os.environ["JRBD_CACHE_DIR"] = cache
    subject = Subject(spec)
    state = jax.block_until_ready(jax.device_put([x if is_batch else x[0] for x in subject.states()]))
    return seconds(lambda: FUNCTIONS[name](subject.robot, *state))


def run(subjects, peers):
    caption = "Seconds for the first call in a fresh process on one core, in float64."
    table = Table(caption, ["Robot", "Function", "One state", f"{BATCH:,} states", "With the kernel cache"])
    for subject in subjects:
        for name in FUNCTIONS:
            with tempfile.TemporaryDirectory() as cache:
                calls = (False, "off"), (True, cache), (True, cache)
                times = [in_fresh_process(first_call, subject.spec, name, *call) for call in calls]
            table.add(subject.name, name, *(f"{time:.2f}" for time in times))
    return table
