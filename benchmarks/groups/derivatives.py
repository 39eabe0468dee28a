"""The analytic first and second derivatives of the dynamics, against Pinocchio."""

import functools
import importlib

import jrbd
from benchmarks.harness import models
from benchmarks.harness.comparison import compare
from benchmarks.harness.libraries import Entry, batched, pinocchio


def _differenced(name):
    """Pinocchio has no second derivatives in Python, so a state costs the `2 nv + 1` calls that differences take."""

    def calls(subject):
        (call,), nv = pinocchio(name).calls(subject), subject.robot.nv
        model, (q, v, a) = models.pinocchio_model(subject.robot), (x[0] for x in subject.states(1))
        function, data = getattr(importlib.import_module("pinocchio"), name), model.createData()

        def in_v(v):
            return function(model, data, q, v, a)[1].copy()  # The result is a view of `data`.

        # The Jacobian in `v` is linear in `v`, so this difference is exact.
        return [call._replace(states=call.states / (2 * nv + 1), value=lambda: in_v(v + 1) - in_v(v))]

    return Entry("Pinocchio", calls)


def _along_ones(result):
    return result.dv_dv.sum(-1)


ROWS = {
    "`inverse_dynamics_gradient`": [
        batched(jrbd.inverse_dynamics_gradient, states=1024),
        pinocchio("computeRNEADerivatives", read=lambda jacobians: jacobians[:2]),
    ],
    "`forward_dynamics_gradient`": [
        batched(jrbd.forward_dynamics_gradient, states=1024),
        pinocchio("computeABADerivatives"),
    ],
    "`idsva_so`": [batched(jrbd.idsva_so, states=64, read=_along_ones), _differenced("computeRNEADerivatives")],
    "`fdsva_so`": [batched(jrbd.fdsva_so, states=64, read=_along_ones), _differenced("computeABADerivatives")],
}

run = functools.partial(compare, ROWS)
