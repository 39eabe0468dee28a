"""Each kernel's registers, spills and time to compile, for an H100. It needs no GPU."""

from benchmarks.gpu import deviceless
from benchmarks.gpu.functions import FUNCTIONS
from benchmarks.harness.tables import Table

obstacle = deviceless.obstacle


def run(subjects, options):
    caption = (
        f"Compiled for sm_90 in {options.dtype}. Spills are the bytes that a thread stores and loads, with a figure "
        "for each kernel of a function. Times are processor time, and lowering includes tracing."
    )
    header = ["Robot", "Function", "Registers", "Spills stored", "Spills loaded", "Lower (s)", "Compile (s)"]
    table = Table(caption, header)
    for subject in subjects:
        arguments = deviceless.placed((subject.robot, *(x.astype(options.dtype) for x in subject.states())))
        for name in options.function or FUNCTIONS:
            kernels, _, *seconds = deviceless.compiled(FUNCTIONS[name], *arguments)
            columns = zip(*((kernel.registers, kernel.spill_stores, kernel.spill_loads) for kernel in kernels))
            cells = [" / ".join(f"{n:,}" for n in column) for column in columns] or [
                table.dash("It has no kernel.")
            ] * 3
            table.add(subject.name, f"`{name}`", *cells, *(f"{time:.1f}" for time in seconds))
    return table
