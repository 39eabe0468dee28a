"""Each kernel's operation count, and its rate of arithmetic beside that of a tuned matrix product."""

import jax
import numpy as np

import jrbd
from benchmarks.groups.dynamics import gradient
from benchmarks.harness.libraries import batched
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times
from jrbd._compiler.graph.contract import contracted
from jrbd._compiler.graph.nodes import ZERO, nodes_of
from jrbd._compiler.scalarize import scalarize

# The function, how many of `q`, `v` and `tau` it takes, and the batch.
KERNELS = {
    "`inverse_dynamics`": (jrbd.inverse_dynamics, 3, 4096),
    "`forward_dynamics`": (jrbd.forward_dynamics, 3, 4096),
    "`crba`": (jrbd.crba, 1, 1024),
    "`minv`": (jrbd.minv, 1, 1024),
    "`grad` of `forward_dynamics`": (gradient(jrbd.forward_dynamics), 3, 4096),
    "`inverse_dynamics_gradient`": (jrbd.inverse_dynamics_gradient, 3, 1024),
    "`forward_dynamics_gradient`": (jrbd.forward_dynamics_gradient, 3, 1024),
    "`idsva_so`": (jrbd.idsva_so, 3, 64),
    "`fdsva_so`": (jrbd.fdsva_so, 3, 64),
}
SIDE = 512


def _products(factors, m, k, n):
    """Those of a matrix product that have no constant zero as a factor."""
    left, right = np.split(np.array(factors) != ZERO, [m * k])
    return int(left.reshape(m, k).sum(0) @ right.reshape(k, n).sum(1))


def operations(function, shared=0):
    """Those of a scalar graph, less what depends on its first `shared` operands alone."""
    total, varies = 0, []
    for kind, _, args, param in contracted(function).nodes:
        varies.append(param[0] >= shared if kind == "input" else any(varies[i] for i in nodes_of(args)))
        if not varies[-1] or kind in ("input", "pick"):
            continue
        if kind == "loop":
            total += (param.length or 1) * operations(param.body)
        else:
            total += _products(args, *param) if kind == "matmul" else 1
    return total


def run(subjects, peers):
    a, b, c = np.random.default_rng(0).normal(size=(3, SIDE, SIDE))
    product = Call(lambda: np.matmul(a, b, out=c), SIDE**3, lambda: None)
    header = ["Robot", "Function", "Operations", "Bytes in and out", "Nanoseconds", "Rate over BLAS's"]
    table = Table("For one state, on one core, in float64.", header)
    for subject in subjects:
        for name, (function, arity, states) in KERNELS.items():
            state = [x[0] for x in subject.states(1)[:arity]]
            jaxpr = jax.make_jaxpr(function)(subject.robot, *state)
            count = operations(scalarize(jaxpr), len(jax.tree.leaves(subject.robot)))
            moved = 8 * sum(x.size for x in (*state, *jaxpr.out_avals))
            ours, best = best_times(batched(function, arity=arity, states=states).calls(subject)[0], product)
            table.add(subject.name, name, f"{count:,}", f"{moved:,}", figure(ours * 1e9), f"{count * best / ours:.0%}")
    return table
