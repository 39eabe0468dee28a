"""The regressor beside Pinocchio's, a fit to a long log, and a gradient in parameters that all states share."""

import jax
import numpy as np

import jrbd
from benchmarks.groups.memory import peak_bytes
from benchmarks.harness.comparison import compare
from benchmarks.harness.libraries import batched, pinocchio
from benchmarks.harness.machine import in_fresh_process
from benchmarks.harness.subjects import BATCH, Subject
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import seconds

SAMPLES, STATES = 1_000_000, 100_000
_LARGEST_ARM = 12
"""A robot with more degrees of freedom gets a tenth of the samples."""
_REGRESSOR = [batched(jrbd.inverse_dynamics_regressor, states=256), pinocchio("computeJointTorqueRegressor")]


def fit(spec, samples):
    """The seconds of a first call, and the bytes at the peak of the whole process."""
    subject, random = Subject(spec), np.random.default_rng(0)
    robot, (q, v, a) = subject.robot, subject.states(samples)
    true = robot.with_payload(robot.body_names[-1], 1.0).replace(friction=0.3)
    # This leaves `identify` to compile its own kernels: it takes no external forces.
    exact = jrbd.inverse_dynamics(true, *subject.states(), f_ext=np.zeros((robot.nb, 6)), passive=True)
    tau = random.normal(np.asarray(exact)[np.arange(-samples, 0) % BATCH], 0.1)
    leaves, results = ("inertia", "armature", "damping", "friction"), []
    elapsed = seconds(lambda: results.append(jrbd.identify(robot, q, v, a, tau, fit=leaves, progress=False)))
    assert results[0].residual.max() < 0.11, "The fit must explain all but the noise."
    return elapsed, peak_bytes()


def gradient_temporaries(subject):
    def loss(params, q, v, a, tau):
        return ((jrbd.inverse_dynamics_wrt_params(subject.robot, params, q, v, a) - tau) ** 2).mean()

    q, v, a = (jax.ShapeDtypeStruct((STATES, x.shape[1]), x.dtype) for x in subject.states(1))
    compiled = jax.jit(jax.grad(loss)).lower(subject.robot.inertia, q, v, a, a).compile()
    return compiled.memory_analysis().temp_size_in_bytes


def run(subjects, peers):
    speeds = compare({"`inverse_dynamics_regressor`": _REGRESSOR}, subjects, peers)
    header = ["Robot", "Regressor (ns)", "In float32", *(f"{peer}'s (ns)" for peer in speeds.header[4:])]
    header += ["Samples", "`identify` (s)", "`identify` (MB)", "Gradient (MB)"]
    table = Table("On one core, in float64. In brackets, the peer's time over jrbd's.", header, 1, notes=speeds.notes)
    for subject, row in zip(subjects, speeds.rows):
        samples = SAMPLES if subject.robot.nv <= _LARGEST_ARM else SAMPLES // 10
        elapsed, peak = in_fresh_process(fit, subject.spec, samples)
        sizes = figure(peak / 1e6), figure(gradient_temporaries(subject) / 1e6)
        table.add(subject.name, *row[2:], f"{samples:,}", figure(elapsed), *sizes)
    return table
