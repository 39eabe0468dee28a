"""A JAX function as a node of PyTorch's autograd. Each derivative is such a node again, so any order works."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import torch

from jrbd._compiler.devices import check_not_forked
from jrbd._compiler.program import Indices, put, take
from jrbd._errors import Error
from jrbd._front_ends import tensors


class Operation:
    """`fn(constants, *operands)`, which gives a list of arrays and None, and the operations derived from it.

    It outlives a call, so that its derivatives are compiled once. The constants are arrays that PyTorch does not see.
    """

    def __init__(self, fn: Callable[..., list[Any]]) -> None:
        self.fn, self._jitted, self._can_jit = fn, jax.jit(fn), True
        self.derived = functools.cache(lambda method, *where: Operation(method(fn, *where)))

    def __call__(self, constants: Sequence[Any], *operands: Any) -> list[Any]:
        check_not_forked("autograd")
        if self._can_jit:
            try:
                return self._jitted(constants, *operands)
            except (Error, jax.errors.JAXTypeError, jax.errors.JAXIndexError):
                pass  # Some constant may be an option, whose value the function must see.
        results = self.fn(constants, *operands)
        self._can_jit = False
        return results


def _restricted(fn: Callable[..., Any], constants: Any, xs: Sequence[Any], wrt: Indices, outputs: Indices) -> Any:
    return lambda *ys: take(fn(constants, *put(xs, wrt, ys)), outputs)


def _adjoint(fn: Callable[..., Any], wrt: Indices, outputs: Indices) -> Callable[..., list[Any]]:
    """From the operands and the cotangents of `outputs`, to the cotangents of the operands `wrt`."""

    def adjoint(constants: Any, *operands: Any) -> list[Any]:
        xs, cotangents = operands[: -len(outputs)], operands[-len(outputs) :]
        ys, pull = jax.vjp(_restricted(fn, constants, xs, wrt, outputs), *take(xs, wrt))
        return list(pull([cotangent.astype(jax.typeof(y).dtype) for cotangent, y in zip(cotangents, ys)]))

    return adjoint


def _tangent(fn: Callable[..., Any], wrt: Indices, outputs: Indices) -> Callable[..., list[Any]]:
    """From the operands and the tangents of the operands `wrt`, to the tangents of `outputs`."""

    def tangent(constants: Any, *operands: Any) -> list[Any]:
        xs, tangents = operands[: -len(wrt)], operands[-len(wrt) :]
        tangents = [t.astype(x.dtype) for t, x in zip(tangents, take(xs, wrt))]
        return jax.jvp(_restricted(fn, constants, xs, wrt, outputs), take(xs, wrt), tangents)[1]

    return tangent


def _mapped(fn: Callable[..., Any], axes: tuple[int | None, ...]) -> Callable[..., list[Any]]:
    return jax.vmap(fn, (None, *axes))


class Step:
    """One use of an operation. `run`, if given, computes the values in its place."""

    def __init__(
        self, operation: Operation, constants: Sequence[Any], x64: bool, run: Callable[..., list[Any]] | None = None
    ) -> None:
        self.operation, self.constants, self.x64, self.run = operation, constants, x64, run or operation

    def derived(self, method: Callable[..., Any], *where: Any) -> "Step":
        return Step(self.operation.derived(method, *where), self.constants, self.x64)

    def __call__(self, *operands: torch.Tensor) -> tuple[Any, ...]:
        return _Node.apply(self, *operands) if tensors.are_tracked(operands) else _Node.forward(self, *operands)  # pyright: ignore[reportReturnType]


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(step: Step, *operands: torch.Tensor) -> tuple[Any, ...]:
        device = tensors.device_of(operands)
        with tensors.computing_on(device, step.x64):
            results = step.run(step.constants, *map(tensors.to_jax, operands))
        return tuple(None if y is None else tensors.to_torch(y, device) for y in results)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.step, *operands = inputs
        ctx.dtypes = [y.dtype if y is not None and y.is_floating_point() else None for y in output]
        ctx.save_for_backward(*operands)
        ctx.save_for_forward(*operands)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(y for y in output if y is not None and not y.is_floating_point()))

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> tuple[Any, ...]:
        xs, wrt = ctx.saved_tensors, tuple(i for i, is_needed in enumerate(ctx.needs_input_grad[1:]) if is_needed)
        outputs = tuple(k for k, cotangent in enumerate(cotangents) if cotangent is not None and ctx.dtypes[k])
        if not outputs:
            return (None,) * (1 + len(xs))
        results = ctx.step.derived(_adjoint, wrt, outputs)(*xs, *take(cotangents, outputs))
        return None, *put([None] * len(xs), wrt, results)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Any) -> tuple[Any, ...]:  # pyright: ignore[reportIncompatibleMethodOverride]
        xs, outputs = ctx.saved_tensors, tuple(k for k, dtype in enumerate(ctx.dtypes) if dtype)
        wrt = tuple(i for i, tangent in enumerate(tangents) if tangent is not None and xs[i].is_floating_point())
        results = ctx.step.derived(_tangent, wrt, outputs)(*xs, *take(tangents, wrt)) if wrt and outputs else ()
        found = dict(zip(outputs, results))
        return tuple(found[k].to(dtype) if k in found else None for k, dtype in enumerate(ctx.dtypes))

    @staticmethod
    def vmap(info: Any, in_dims: Any, step: Step, *operands: torch.Tensor) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        mapped = step.derived(_mapped, tuple(in_dims[1:]))
        if step.run is not step.operation:
            mapped.run = _mapped(step.run, tuple(in_dims[1:]))
        results = mapped(*operands)
        return results, tuple(None if y is None else 0 for y in results)
