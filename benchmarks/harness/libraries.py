"""The ways to call each library on a subject's states. A peer is imported only once a row needs it.

Functions take the first `arity` of `q`, `v` and `tau`. `read` turns one state's result into what is compared.
"""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from benchmarks.harness import models
from benchmarks.harness.subjects import BATCH, Subject
from benchmarks.harness.timing import Call

LOOPED = 256
_SLOW_BATCH = 512
# With jax 0.10's default emitters, MJX takes over a thousand times as long on a seven-joint arm.
_MJX_OPTIONS = {"xla_cpu_use_fusion_emitters": False}
_FRAX_OPTIONS = {"xla_cpu_multi_thread_eigen": False, "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


class Entry(NamedTuple):
    """One library's part in a row."""

    library: str
    calls: Callable[[Subject], list[Call]]
    """Alternatives, of which the fastest counts."""
    in_float32: Callable[[Subject], list[Call]] | None = None


def _same(result: Any) -> Any:
    return result


def _jitted(function: Callable, arguments: Any, states: int, read: Callable, **options: Any) -> Call:
    run = functools.partial(jax.jit(function, **options), *jax.device_put(arguments))
    return Call(run, states, lambda: read(jax.tree.map(lambda leaf: np.asarray(leaf)[-1], run())))


def batched(function: Callable, *, arity: int = 3, states: int = BATCH, read: Callable = _same) -> Entry:
    """jrbd's `function(robot, *state)` under `jit` and `vmap`. The robot is an argument, not a constant."""

    def calls(subject: Subject, dtype: type = np.float64) -> list[Call]:
        mapped, arrays = jax.vmap(function, (None, *[0] * arity)), subject.states(states)[:arity]
        return [_jitted(mapped, (subject.robot, *(x.astype(dtype) for x in arrays)), states, read)]

    return Entry("jrbd", calls, functools.partial(calls, dtype=np.float32))


def chained(function: Callable, *, steps: int = 1000) -> Entry:
    """jrbd's `function(robot, *state)` on one state at a time, inside `scan`."""

    def chain(robot: Any, *state: Any) -> Any:
        def step(state: Any, _: None) -> tuple[Any, Any]:
            result = function(robot, *state)
            # Too small to change the state, but each step must now wait for the last.
            return tuple(x + 1e-300 * result[0] for x in state), result

        return jax.lax.scan(step, state, length=steps)[1]

    return Entry("jrbd", lambda s: [_jitted(chain, (s.robot, *(x[0] for x in s.states(1))), steps, _same)])


def pinocchio(
    function: str | Callable, *, arity: int = 3, read: Callable = _same, more: Callable = lambda robot, model: ()
) -> Entry:
    """`function(model, data, *state, *more(robot, model))` in a Python loop. A string names one of Pinocchio's."""

    def calls(subject: Subject) -> list[Call]:
        model = models.pinocchio_model(subject.robot)
        call = getattr(importlib.import_module("pinocchio"), function) if isinstance(function, str) else function
        data, rest = model.createData(), more(subject.robot, model)
        arguments = [(model, data, *state, *rest) for state in zip(*subject.states(LOOPED)[:arity])]

        def run() -> None:
            for each in arguments:
                call(*each)

        return [Call(run, LOOPED, lambda: read(call(*arguments[-1])))]

    return Entry("Pinocchio", calls)


def pinocchio_batched(name: str) -> Entry:
    """One of Pinocchio's `*InParallel` functions on one thread, which keeps Python out of the loop."""

    def calls(subject: Subject) -> list[Call]:
        pin = importlib.import_module("pinocchio")
        pool = pin.ModelPool(models.pinocchio_model(subject.robot))
        run = functools.partial(getattr(pin, name), 1, pool, *(np.asfortranarray(x.T) for x in subject.states()))
        return [Call(run, BATCH, lambda: np.reshape(run(), (-1, BATCH))[:, -1])]

    return Entry("Pinocchio", calls)


def mujoco(function: Callable, *, read: Callable) -> Entry:
    """`function(model, data)` in a Python loop, then `read(model, data)`. One state spares MuJoCo the copying in."""

    def calls(subject: Subject) -> list[Call]:
        model = models.mujoco_model(subject.robot)
        data = importlib.import_module("mujoco").MjData(model)
        data.qpos, data.qvel, data.qacc = (x[0] for x in subject.wxyz_states(1))
        data.qfrc_applied = data.qacc

        def run() -> None:
            for _ in range(LOOPED):
                function(model, data)

        def value() -> Any:
            function(model, data)
            return read(model, data)

        return [Call(run, LOOPED, value)]

    return Entry("MuJoCo", calls)


def mjx_context(subject: Subject) -> tuple[Any, Any, Any]:
    """The `mjx` module, and the subject's model and data."""
    with contextlib.redirect_stdout(sys.stderr):  # It prints which optional packages it lacks.
        module = importlib.import_module("mujoco.mjx")
    model = models.mujoco_model(subject.robot)
    return module, module.put_model(model), module.make_data(model)


def mjx(function: Callable, *, read: Callable = _same) -> Entry:
    """`function((mjx, model, data), *state)` under `jit` and `vmap`, with the model as a constant."""

    def calls(subject: Subject) -> list[Call]:
        mapped = jax.vmap(functools.partial(function, mjx_context(subject)))
        return [_jitted(mapped, subject.wxyz_states(_SLOW_BATCH), _SLOW_BATCH, read, compiler_options=_MJX_OPTIONS)]

    return Entry("MJX", calls)


def frax(function: Callable, *, read: Callable = _same) -> Entry:
    """`function(model, *state)` under `jit` and `vmap`, with and without the XLA options that frax recommends."""

    def calls(subject: Subject) -> list[Call]:
        mapped = jax.vmap(functools.partial(function, models.frax_model(subject.robot)))
        states = subject.wxyz_states(_SLOW_BATCH)
        return [_jitted(mapped, states, _SLOW_BATCH, read, compiler_options=each) for each in (None, _FRAX_OPTIONS)]

    return Entry("frax", calls)
