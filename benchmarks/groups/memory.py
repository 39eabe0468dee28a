"""What a large batch takes beyond its inputs and outputs."""

import re
from pathlib import Path

import jax

from benchmarks.groups.scaling import FUNCTIONS
from benchmarks.harness.machine import in_fresh_process
from benchmarks.harness.subjects import Subject
from benchmarks.harness.tables import Table

STATES = 1_000_000
_PROCESS = Path("/proc/self")


def peak_bytes():
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+) kB", (_PROCESS / "status").read_text())[0])


def _size(arrays):
    return sum(array.nbytes for array in jax.tree.leaves(arrays))


def footprint(spec, name):
    """The bytes of the inputs and outputs, then those beyond them in the first call and in the second."""
    subject, function = Subject(spec), jax.jit(FUNCTIONS[name])
    # The originals are kept: JAX would release them only during the call, which would hide as much memory.
    originals = subject.states(STATES)
    inputs = jax.block_until_ready(jax.device_put(originals))

    def call():
        (_PROCESS / "clear_refs").write_text("5")  # Lowers the recorded peak to what is resident now.
        before = peak_bytes()
        outputs = jax.block_until_ready(function(subject.robot, *inputs))
        return outputs, peak_bytes() - before - _size(outputs)

    # The first outputs are kept, so that the second call cannot hide anything in their place.
    (outputs, first), (_, second) = call(), call()
    return _size(inputs) + _size(outputs), first, second


def run(subjects, peers):
    caption = f"Megabytes for {STATES:,} states in float64, and the peak resident memory that a call adds beyond them."
    table = Table(caption, ["Robot", "Function", "Inputs and outputs", "First call, which compiles", "Second call"])
    if not (_PROCESS / "clear_refs").exists():
        table.dash("Not measured: this needs Linux's `/proc/self/clear_refs`.")
        return table
    for subject in subjects:
        for name in FUNCTIONS:
            sizes = in_fresh_process(footprint, subject.spec, name)
            table.add(subject.name, name, *(f"{round(size / 1e6):,}" for size in sizes))
    return table
