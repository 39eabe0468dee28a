"""The kernels on a GPU, beside plain XLA, frax and MJX."""

import functools

import jax
import numpy as np

from benchmarks.gpu.functions import FUNCTIONS
from benchmarks.harness import models, peer_dynamics
from benchmarks.harness.comparison import checked
from benchmarks.harness.libraries import mjx_context
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times
from jrbd._compiler.gpu import mosaic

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


def _call(function, constants, states, dtype):
    arguments = jax.device_put((*constants, *(x.astype(dtype) for x in states)))
    function = functools.partial(jax.jit(function), *arguments)

    def run():
        for _ in range(_QUEUED - 1):
            function()
        return function()

    return Call(run, _QUEUED * len(states[0]), lambda: jax.tree.map(lambda leaf: np.asarray(leaf[-1]), function()))


def _peer_call(peer, subject, name, batch, dtype):
    if peer == "XLA":
        return _call(FUNCTIONS[name], [subject.robot.replace(backend="xla")], subject.states(batch), dtype)
    function = functools.partial(_PEER_FUNCTIONS[name][peer], _MODELS[peer](subject))
    return _call(jax.vmap(function), [], subject.wxyz_states(batch), dtype)


def _cells(table, subject, name, batch, peers, dtype):
    ours = _call(FUNCTIONS[name], [subject.robot], subject.states(batch), dtype)
    expected, (own,) = ours.value(), best_times(ours)
    yield figure(1e-6 / own)
    for peer in peers:
        if peer != "XLA" and name not in _PEER_FUNCTIONS:
            yield ""
            continue
        try:
            (time,) = best_times(
                checked(_peer_call(peer, subject, name, batch, dtype), expected, name, _TOLERANCES[dtype])
            )
            yield f"{figure(1e-6 / time)} ({figure(time / own)}×)"
        except ModuleNotFoundError as error:
            yield table.dash(f"{peer}: `{error.name}` is not installed.")
        except (models.Unavailable, jax.errors.JaxRuntimeError) as reason:
            yield table.dash(f"{peer} on {subject.name}: {str(reason).splitlines()[0]}.")


def run(subjects, options):
    peers = options.peer or ("XLA", "frax", "MJX")
    caption = (
        f"Millions of states a second on one {jax.devices()[0].device_kind}, in {options.dtype}. "
        "In brackets, the peer's time over jrbd's."
    )
    table = Table(caption, ["Robot", "Function", "Batch", "jrbd", *peers])
    # The peers would otherwise multiply float32 matrices at 10 bits, and their numbers could not be checked.
    with jax.default_matmul_precision("highest"):
        for subject in subjects:
            for name in options.function or _PEER_FUNCTIONS:
                for batch in options.batch or (16, 256, 4096, 65_536, 2**20):
                    cells = _cells(table, subject, name, batch, peers, options.dtype)
                    table.add(subject.name, f"`{name}`", f"{batch:,}", *cells)
    return table
