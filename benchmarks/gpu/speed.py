"""The kernels on a GPU, beside plain XLA, frax and MJX."""

import functools
import itertools
import time

import jax
import numpy as np

from benchmarks.gpu.functions import FUNCTIONS
from benchmarks.harness import models, peer_dynamics
from benchmarks.harness.comparison import checked
from benchmarks.harness.libraries import mjx_context
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times
from jrbd._compiler.gpu import mosaic

_BATCHES = (65_536, 1024, 100_000, 256, 16, 1000, 2**20)
"""Those that matter most come first. GRiD publishes 16, 256 and 1,024, and two fill no whole number of blocks."""
_QUEUED = 10
"""Calls in a run. They are queued without waiting, as a program would queue them."""
_TOLERANCES = {"float32": 1e-2, "float64": 1e-7}
_MODELS = {"frax": lambda subject: models.frax_model(subject.robot), "MJX": mjx_context}
_PEER_FUNCTIONS = {
    "inverse_dynamics": {"frax": peer_dynamics.frax_inverse, "MJX": peer_dynamics.mjx_inverse},
    "forward_dynamics": {"frax": peer_dynamics.frax_forward, "MJX": peer_dynamics.mjx_forward},
}


def obstacle():
    return mosaic.obstacle() if jax.default_backend() == "gpu" else "JAX finds no GPU"


def _call(function, arrays):
    function = functools.partial(function, *jax.device_put(arrays))

    def run():
        for _ in range(_QUEUED - 1):
            function()
        return function()

    return Call(run, _QUEUED * len(arrays[0]), lambda: jax.tree.map(lambda leaf: np.asarray(leaf[-1]), function()))


def _own_call(robot, subject, name, batch, dtype):
    """A bare call, with the robot as it was loaded."""
    case, states = FUNCTIONS[name], [x.astype(dtype) for x in subject.states(batch)]
    return _call(functools.partial(case.function, robot), case.arrays(robot, *states))


def _peer_call(peer, subject, name, batch, dtype):
    if peer == "XLA":
        return _own_call(subject.robot.replace(backend="xla"), subject, name, batch, dtype)
    function = functools.partial(_PEER_FUNCTIONS[name][peer], _MODELS[peer](subject))
    return _call(jax.jit(jax.vmap(function)), [x.astype(dtype) for x in subject.wxyz_states(batch)])


def _cells(table, subject, name, batch, peers, dtype, deadline):
    is_late = "There was no time left: see `--minutes`."
    if time.monotonic() > deadline:
        yield from [table.dash(is_late)] * (1 + len(peers))
        return
    ours = _own_call(subject.robot, subject, name, batch, dtype)
    expected, (own,) = ours.value(), best_times(ours)
    yield figure(1e-6 / own)
    for peer in peers:
        if peer != "XLA" and name not in _PEER_FUNCTIONS:
            yield ""
            continue
        if time.monotonic() > deadline:
            yield table.dash(is_late)
            continue
        try:
            call = checked(_peer_call(peer, subject, name, batch, dtype), expected, name, _TOLERANCES[dtype])
            (theirs,) = best_times(call)
            yield f"{figure(1e-6 / theirs)} ({figure(theirs / own)}×)"
        except ModuleNotFoundError as error:
            yield table.dash(f"{peer}: `{error.name}` is not installed.")
        except (models.Unavailable, jax.errors.JaxRuntimeError) as reason:
            yield table.dash(f"{peer} on {subject.name}: {str(reason).splitlines()[0]}.")


def run(subjects, options):
    peers, deadline = options.peer or ("XLA", "frax", "MJX"), time.monotonic() + 60 * options.minutes
    caption = (
        f"Millions of states a second on one {jax.devices()[0].device_kind}, in {options.dtype}. "
        "In brackets, the peer's time over jrbd's."
    )
    table = Table(caption, ["Robot", "Function", "Batch", "jrbd", *peers])
    rows = itertools.product(options.batch or _BATCHES, subjects, options.function or _PEER_FUNCTIONS)
    # The peers would otherwise multiply float32 matrices at 10 bits, and their numbers could not be checked.
    with jax.default_matmul_precision("highest"):
        for batch, subject, name in rows:
            cells = _cells(table, subject, name, batch, peers, options.dtype, deadline)
            table.add(subject.name, f"`{name}`", f"{batch:,}", *cells)
    return table
