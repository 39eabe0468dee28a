"""Each function's launches, traffic, registers, spills and time to compile, for an H100. It needs no GPU."""

import jax

from benchmarks.gpu import deviceless, traffic
from benchmarks.gpu.functions import FUNCTIONS, STEPS
from benchmarks.harness.tables import Table

obstacle = deviceless.obstacle


def _cells(robot, case, batch, dtype):
    states = [jax.ShapeDtypeStruct((batch, size), dtype) for size in (robot.nq, robot.nv, robot.nv)]
    arrays = jax.eval_shape(case.arrays, robot, *states)
    kernels, text, *seconds = deviceless.compiled(case.function, *deviceless.placed((robot, *arrays)))
    launches, moved = traffic.measured(text)
    ideal = traffic.ideal_bytes(arrays, jax.eval_shape(case.function, robot, *arrays))
    yield from (f"{batch:,}", f"{launches:,}", f"{moved / batch:,.0f}", f"{ideal / batch:,.0f}", f"{moved / ideal:.2f}")
    yield f"{max((kernel.registers for kernel in kernels), default=0)}"
    yield f"{sum(kernel.spill_stores for kernel in kernels):,}"
    yield f"{sum(kernel.spill_loads for kernel in kernels):,}"
    yield from (f"{time:.1f}" for time in seconds)


def run(subjects, options):
    caption = (
        f"Compiled for sm_90 in {options.dtype}. Bytes are for each state, and a rollout has {STEPS} steps. Registers "
        "are the most of any kernel. Spills are the bytes that a thread stores and loads, in all kernels. Times are "
        "processor time, and lowering includes tracing."
    )
    header = ["Robot", "Function", "Batch", "Launches", "Bytes", "Ideal", "Ratio", "Registers"]
    table = Table(caption, [*header, "Spills stored", "Spills loaded", "Lower (s)", "Compile (s)"])
    for subject in subjects:
        for name in options.function or FUNCTIONS:
            for batch in options.batch or (65_536, 100_000):
                table.add(subject.name, f"`{name}`", *_cells(subject.robot, FUNCTIONS[name], batch, options.dtype))
    return table
