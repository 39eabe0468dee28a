"""Holds another machine's kernels to this one's numbers: `write FILE` here, then `check FILE` there.

It is short, since the other machine may be an emulator.
"""

import platform
import sys
import time
import warnings

import jax
import numpy as np
from functions import FUNCTIONS, arguments

import jrbd
import jrbd.numpy as jn

ROBOT = jrbd.robots.panda()
Q, V, TAU = np.random.default_rng(0).normal(size=(3, 1003, 7))  # No multiple of the lanes, and enough for two threads.


def twice(call):
    """The first call is launched from Python, and the second by a builtin."""
    return lambda: [call(), call()]


def every_kind_of_node():
    return jax.vmap(jrbd.fuse(lambda *xs: [f(*xs) for f in FUNCTIONS.values()]))(*arguments(5))


CASES = {
    "one state": twice(lambda: jn.forward_dynamics(ROBOT, Q[0], V[0], TAU[0])),
    "a batch": twice(lambda: jn.forward_dynamics(ROBOT, Q, V, TAU)),
    "float32 through XLA": lambda: jrbd.inverse_dynamics(ROBOT, Q.astype("f4"), V.astype("f4")),
    "a gradient summed over a batch": lambda: jax.grad(lambda robot: jrbd.rnea(robot, Q, V).sum())(ROBOT).inertia,
    "a rollout": twice(lambda: jn.rollout(jrbd.robots.cartpole(), np.ones(4), TAU[:, :1], 0.001)),
    "every kind of node": every_kind_of_node,
}


def main(action, path):
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("error", jrbd.FallbackWarning)
    results = {}
    for name, case in CASES.items():
        began = time.perf_counter()
        results |= {f"{name} {k}": np.asarray(y) for k, y in enumerate(jax.tree.leaves(case()))}
        print(f"{platform.machine()}: {name} took {time.perf_counter() - began:.0f} s", flush=True)
    if action == "write":
        np.savez(path, **results)
        return
    with np.load(path) as expected:
        assert sorted(expected) == sorted(results)
        for name, actual in results.items():
            tolerance = 1e-5 if actual.dtype == np.float32 else 1e-11
            np.testing.assert_allclose(actual, expected[name], tolerance, tolerance, err_msg=name, strict=True)
    print(f"All {len(results)} arrays agree.")


if __name__ == "__main__":
    main(*sys.argv[1:])
