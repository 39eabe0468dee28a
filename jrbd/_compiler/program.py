"""A traced function of one problem, and the programs derived from it."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jrbd._arrays import usual_promotion
from jrbd._compiler import unstable
from jrbd._compiler.frames import roomy
from jrbd._compiler.graph.nodes import Function
from jrbd._compiler.scalarize import scalarize

Indices = tuple[int, ...]


def specs_of(values: Iterable[Any]) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in values)


def take(values: Sequence[Any], where: Iterable[int]) -> list[Any]:
    return [values[i] for i in where]


def put(values: Sequence[Any], where: Iterable[int], new: Iterable[Any]) -> list[Any]:
    changes = dict(zip(where, new, strict=True))
    return [changes.get(i, x) for i, x in enumerate(values)]


def _remembered(method: Callable[..., "Program"]) -> Callable[..., "Program"]:
    """Caches on the instance, so that a program and all that derives from it are freed together."""

    @functools.wraps(method)
    def cached(self: "Program", where: Indices) -> "Program":
        key = (method.__name__, where)
        if key not in self.cache:
            self.cache[key] = method(self, where)
        return self.cache[key]

    return cached


class Program:
    """A flat function of arrays. Derived programs are traced only when needed, from their parent's jaxpr and in its
    precision mode, so they never see a closure or a setting that has changed since the call."""

    def __init__(
        self, name: str, fn: Callable[..., Any], ins: Iterable[Any], outs: Iterable[Any], x64: bool, backend: str
    ) -> None:
        self.name, self.fn, self.x64, self.backend = name, fn, x64, backend
        self.ins, self.outs = specs_of(ins), specs_of(outs)
        self.is_users = False
        """Whether its derivative rules may be a user's. jrbd's own are linear."""
        self.tangent_of: tuple[Program, Indices] | None = None
        self.cache: dict[Any, Any] = {}
        """Derived programs and compiled kernels."""

    @classmethod
    def from_jaxpr(cls, name: str, jaxpr: unstable.Jaxpr, backend: str) -> "Program":
        program = cls(name, unstable.as_function(jaxpr), jaxpr.in_avals, jaxpr.out_avals, jax.enable_x64.value, backend)
        program.jaxpr = jaxpr
        return program

    def __repr__(self) -> str:
        return self.name

    @contextlib.contextmanager
    def mode(self) -> Iterator[None]:
        with jax.enable_x64(self.x64), jax.default_matmul_precision("highest"), usual_promotion():
            yield

    @functools.cached_property
    @roomy
    def jaxpr(self) -> unstable.Jaxpr:
        with self.mode():
            return jax.make_jaxpr(self.fn)(*self.ins)

    def scalarized(self) -> Function:
        """The scalar graph. It is large and only needed once for each kernel, so it is not kept."""
        with self.mode():
            return scalarize(self.jaxpr)

    @property
    def float_outputs(self) -> Indices:
        return tuple(i for i, out in enumerate(self.outs) if jnp.issubdtype(out.dtype, jnp.inexact))

    def _derived(self, name: str, fn: Callable[..., Any], ins: Iterable[Any], outs: Iterable[Any]) -> "Program":
        program = Program(name, fn, ins, outs, self.x64, self.backend)
        program.is_users = self.is_users
        return program

    def _in(self, xs: Sequence[Any], wrt: Indices) -> Callable[..., list[Any]]:
        return lambda *ys: list(self.fn(*put(xs[: len(self.ins)], wrt, ys)))

    @_remembered
    def select(self, outputs: Indices) -> "Program":
        """The program of these outputs alone."""
        if outputs == tuple(range(len(self.outs))):
            return self
        if self.tangent_of:
            return self.tangent_of[0].select(outputs).tangent(self.tangent_of[1])
        return self._derived(self.name, lambda *xs: take(self.fn(*xs), outputs), self.ins, take(self.outs, outputs))

    @_remembered
    def adjoint(self, wrt: Indices) -> "Program":
        """From the inputs and the outputs' cotangents, to the cotangents of the inputs `wrt`."""

        def fn(*xs: Any) -> Any:
            return jax.vjp(self._in(xs, wrt), *take(xs, wrt))[1](list(xs[len(self.ins) :]))

        return self._derived(f"vjp({self.name})", fn, self.ins + self.outs, take(self.ins, wrt))

    @_remembered
    def tangent(self, wrt: Indices) -> "Program":
        """From the inputs and the tangents of the inputs `wrt`, to the outputs' tangents."""

        def fn(*xs: Any) -> Any:
            primals, tangents = xs[: len(self.ins)], xs[len(self.ins) :]
            if not unstable.has_reverse_rule(self.jaxpr):
                return jax.jvp(self._in(xs, wrt), take(xs, wrt), list(tangents))[1]
            # JAX has no forward mode for a `custom_vjp`, but the rule is linear in the cotangents: transpose it.
            zeros = [jnp.zeros(out.shape, out.dtype) for out in self.outs]
            return jax.vjp(functools.partial(self.adjoint(wrt).fn, *primals), *zeros)[1](tangents)

        program = self._derived(f"jvp({self.name})", fn, [*self.ins, *take(self.ins, wrt)], self.outs)
        program.tangent_of = self, wrt
        return program

    @_remembered
    def transpose(self, linear: Indices) -> "Program":
        """From the other inputs and the outputs' cotangents, to the cotangents of the inputs `linear`."""
        if self.tangent_of and linear == tuple(range(len(self.tangent_of[0].ins), len(self.ins))):
            return self.tangent_of[0].adjoint(self.tangent_of[1])
        others = [i for i in range(len(self.ins)) if i not in linear]

        def fn(*xs: Any) -> Any:
            inputs = put([jnp.zeros(x.shape, x.dtype) for x in self.ins], others, xs[: len(others)])
            return self.adjoint(linear).fn(*inputs, *xs[len(others) :])

        ins = [*take(self.ins, others), *self.outs]
        return self._derived(f"transpose({self.name})", fn, ins, take(self.ins, linear))
