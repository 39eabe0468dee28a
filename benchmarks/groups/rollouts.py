"""Rollouts and their gradients, against the dynamics alone that Pinocchio would need for them."""

import functools

import jax
import numpy as np

import jrbd
from benchmarks.harness.libraries import pinocchio, pinocchio_batched
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times

_DT = 1e-4
_CAPTION = "Nanoseconds per step on one core. In brackets, Pinocchio's time over jrbd's in float64."


def _rollout(robot, x0, us):
    return jrbd.rollout(robot, x0, us, _DT, passive=False)


_gradient = jax.grad(lambda *arguments: _rollout(*arguments).sum(), (1, 2))
_ROWS = {
    "256 rollouts of 64 steps": (_rollout, (256,), 64, pinocchio_batched("abaInParallel")),
    "Their gradient": (_gradient, (256,), 64, pinocchio("computeABADerivatives")),
    "One rollout of 1,000 steps": (_rollout, (), 1000, pinocchio_batched("abaInParallel")),
}


def _call(subject, function, batch, steps, dtype):
    q, v, _ = subject.states(int(np.prod(batch)))
    x0, us = np.hstack([q, v / 10]).reshape(*batch, -1), np.zeros((*batch, steps, subject.robot.nu))
    run = functools.partial(jax.jit(function), *jax.device_put((subject.robot, x0.astype(dtype), us.astype(dtype))))
    return Call(run, len(q) * steps, run)


def run(subjects, peers):
    table = Table(_CAPTION, ["Robot", "Call", "float64", "float32", "Pinocchio"])
    for subject in subjects:
        for name, (*arguments, peer) in _ROWS.items():
            ours = [_call(subject, *arguments, dtype) for dtype in (np.float64, np.float32)]
            double, single, *theirs = best_times(*ours, *(peer.calls(subject) if "Pinocchio" in peers else ()))
            cell = f"{figure(theirs[0] * 1e9)} ({figure(theirs[0] / double)}×)" if theirs else ""
            table.add(subject.name, name, figure(double * 1e9), figure(single * 1e9), cell)
    return table
