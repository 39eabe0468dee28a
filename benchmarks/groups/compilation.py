"""The time and the memory that the largest kernels take to compile."""

import jax

import jrbd
from benchmarks.groups.memory import peak_bytes
from benchmarks.harness.machine import in_fresh_process
from benchmarks.harness.subjects import Subject
from benchmarks.harness.tables import Table
from benchmarks.harness.timing import seconds

STATES = 64


def first_call(spec, name):
    """Its seconds, and the process's peak bytes where the system tells."""
    subject = Subject(spec)
    state = jax.block_until_ready(jax.device_put(subject.states(STATES)))
    elapsed = seconds(lambda: getattr(jrbd, name)(subject.robot, *state))
    try:
        return elapsed, peak_bytes()
    except OSError:
        return elapsed, None


def run(subjects, peers):
    caption = f"The first call, on {STATES} states, in a fresh process on one core, in float64, with no cache."
    table = Table(caption, ["Robot", "Function", "Seconds", "Peak megabytes of the process"])
    for subject in subjects:
        for name in ("forward_dynamics_gradient", "fdsva_so"):
            elapsed, peak = in_fresh_process(first_call, subject.spec, name)
            memory = f"{round(peak / 1e6):,}" if peak else table.dash("Memory is read from Linux's `/proc`.")
            table.add(subject.name, f"`{name}`", f"{elapsed:.1f}", memory)
    return table
