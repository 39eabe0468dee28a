"""The error of float32."""

import numpy as np

import jrbd
from benchmarks.harness.subjects import BATCH
from benchmarks.harness.tables import Table

ARITIES = {"inverse_dynamics": 3, "forward_dynamics": 3, "crba": 1, "minv": 1}


def _errors(function, robot, state):
    """For each state, the largest error over the largest entry. Both precisions get the same, rounded inputs."""
    single = [x.astype(np.float32) for x in state]
    rough = np.asarray(function(robot, *single)).reshape(BATCH, -1)
    exact = np.asarray(function(robot, *(x.astype(np.float64) for x in single))).reshape(BATCH, -1)
    assert rough.dtype == np.float32
    return abs(rough - exact).max(1) / abs(exact).max(1)


def run(subjects, peers):
    caption = f"Relative error of float32 against float64, over {BATCH:,} random states."
    table = Table(caption, ["Robot", "Function", "Median", "Worst"])
    for subject in subjects:
        for name, arity in ARITIES.items():
            errors = _errors(getattr(jrbd, name), subject.robot, subject.states()[:arity])
            table.add(subject.name, f"`{name}`", f"{np.median(errors):.1e}", f"{errors.max():.1e}")
    return table
