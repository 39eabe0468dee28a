"""The iLQR example's own control loop, which has its own robot."""

import importlib
import sys
from pathlib import Path

import numpy as np

from benchmarks.harness.machine import in_fresh_process
from benchmarks.harness.tables import Table, figure

STEPS = 500


def control_loop():
    """The horizon, the iterations in a control step, and the seconds that each step takes."""
    sys.path.insert(0, str(Path(__file__).parents[2] / "examples"))
    example = importlib.import_module("mpc_ilqr")
    *_, seconds = example.run(example.DT * np.arange(STEPS), example.OBSERVER_GAIN)
    return example.HORIZON, example.ITERATIONS, seconds.tolist()


def run(subjects, peers):
    caption = f"The median of {STEPS} control steps on one core, in float64."
    header = ["Robot", "Horizon", "First step (s)", "Control steps a second", "Iterations a second"]
    table, (horizon, iterations, seconds) = Table(caption, header, labels=1), in_fresh_process(control_loop)
    rate = 1 / np.median(seconds)
    table.add("panda", str(horizon), f"{seconds[0]:.1f}", figure(rate), figure(iterations * rate))
    return table
