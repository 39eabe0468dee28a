"""A graph's nodes as the JAX operations that Mosaic GPU compiles. A value is a scalar, or a number for each thread."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jax import lax

from jrbd._compiler.contract import contracted
from jrbd._compiler.gpu import mosaic
from jrbd._compiler.gpu.schedule import scheduled
from jrbd._compiler.graph import BOOL, FLOATS, I32, Function, Loop, Node, constant_value

_SELECTED_INPUTS = 64


def prepared(function: Function) -> Function:
    return scheduled(contracted(function))


def _like(x: Any, value: float) -> Any:
    return np.array(value, x.dtype)


def select(condition: Any, a: Any, b: Any) -> Any:
    if not (condition.shape or a.shape or b.shape):
        return lax.select(condition, a, b)
    # Were `a` the same in all threads, Mosaic would take an integer result to be unsigned, as the condition is.
    return lax.select(*map(mosaic.in_each_thread, (condition, a, b)))


def _rint(x: Any) -> Any:
    return lax.round(x, lax.RoundingMethod.TO_NEAREST_EVEN)


def _floor(x: Any) -> Any:
    nearest = _rint(x)
    return select(lax.lt(x, nearest), lax.sub(nearest, _like(x, 1)), nearest)


def _other_leg(x: Any) -> Any:
    return lax.sqrt(lax.mul(lax.sub(_like(x, 1), x), lax.add(_like(x, 1), x)))


def _atan2(y: Any, x: Any) -> Any:
    """The graph does not keep the sign of zero, so every zero is taken as positive."""
    return lax.atan2(*(select(lax.eq(a, _like(a, 0)), _like(a, 0), a) for a in (y, x)))


def _convert(x: Any, t: str) -> Any:
    if t in FLOATS or str(x.dtype) not in FLOATS:
        return lax.convert_element_type(x, t)
    # Mosaic's conversion is undefined outside the integer's range.
    low, high = np.array(np.iinfo(t).min, t), np.array(np.iinfo(t).max, t)
    is_inside = lax.lt(lax.abs(x), _like(x, -float(low)))
    outside = select(lax.lt(x, _like(x, 0)), low, select(lax.eq(x, x), high, np.array(0, t)))
    return select(is_inside, lax.convert_element_type(select(is_inside, x, _like(x, 0)), t), outside)


_PLAIN: dict[str, Callable[..., Any]] = {
    **{kind: getattr(lax, kind) for kind in ("mul", "div", "abs", "sqrt", "lt", "le", "eq")},
    **{"floor": _floor, "rint": _rint, "and": lax.bitwise_and},
}
# Mosaic calls CUDA's own routines, which reduce the argument of a sine exactly however large it is.
_MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(lax, name) for name in ("sin", "cos", "tanh", "exp", "exp2", "log", "erf")},
    "tan": lambda x: lax.div(lax.sin(x), lax.cos(x)),
    "asin": lambda x: lax.atan2(x, _other_leg(x)),
    "acos": lambda x: lax.atan2(_other_leg(x), x),
    "atan": lambda x: lax.atan2(x, _like(x, 1)),
    "atan2": _atan2,
}


def fits_in_kernel(node: Node) -> bool:
    """Whether a thread can compute a node from its registers. A `pick` goes wherever its argument does."""
    kind, _, _, param = node
    if kind == "loop":  # Registers cannot be indexed by the iteration, but a step can select from a few.
        is_small = not param.outputs and len(param.inputs) * (param.length or 0) <= _SELECTED_INPUTS
        return is_small and all(map(fits_in_kernel, param.body.nodes))
    return param in _MATH if kind == "math" else kind != "matmul"


class Values:
    """Computes nodes inside a kernel. Any other node is fetched by `load` when it is first read."""

    def __init__(self, nodes: Sequence[Node], load: Callable[[int], Any]) -> None:
        self._nodes, self._load = nodes, load
        self._values: dict[int, Any] = {}

    def read(self, t: str, handle: int) -> Any:
        kind, _, _, param = self._nodes[handle >> 1]
        if kind == "const":
            return np.array(constant_value(t, param, handle), t)
        if handle not in self._values:
            negate = lax.bitwise_not if t == BOOL else lax.neg
            self._values[handle] = negate(self.read(t, handle ^ 1)) if handle & 1 else self._load(handle >> 1)
        return self._values[handle]

    def compute(self, i: int) -> None:
        self._values[2 * i] = self._result(*self._nodes[i])

    def _result(self, kind: str, t: str, args: tuple[int, ...], param: Any) -> Any:
        read = self.read
        if kind == "add":
            a, b = args
            return (lax.sub if b & 1 else lax.add)(read(t, a), read(t, b & ~1))
        if kind == "fma":  # Mosaic has no such operation, but fuses a product into the sum that reads it.
            a, b, c = args
            product = lax.mul(read(t, a & ~1), read(t, b & ~1))
            if (a ^ b) & 1:
                return lax.sub(read(t, c), product)
            return (lax.sub if c & 1 else lax.add)(product, read(t, c & ~1))
        if kind == "select":
            return select(*map(read, (BOOL, t, t), args))
        if kind == "convert":
            return _convert(read(param, args[0]), t)
        if kind == "loop":
            return _loop(
                param, list(map(read, param.invariants + param.carries + param.inputs * (param.length or 0), args))
            )
        if kind == "pick":
            return self._values[args[0]][param]
        if kind == "math":
            return _MATH[param](*[read(t, h) for h in args])
        return _PLAIN[kind](*[read(param or t, h) for h in args])


def _loop(loop: Loop, args: Sequence[Any]) -> list[Any]:
    (nodes, outputs), first, end = prepared(loop.body), len(loop.invariants), len(loop.invariants + loop.carries)
    invariants, carries, inputs = args[:first], list(map(mosaic.in_each_thread, args[first:end])), args[end:]

    def step(iteration: Any, carries: list[Any]) -> list[Any]:
        def load(i: int) -> Any:
            operand, element = nodes[i][3]
            if operand < 2:
                return (invariants, carries)[operand][element]
            chosen, *others = inputs[element :: len(loop.inputs)]
            for k, other in enumerate(others, 1):
                chosen = select(lax.eq(iteration, _like(iteration, k)), other, chosen)
            return chosen

        values = Values(nodes, load)
        for i, node in enumerate(nodes):
            if node[0] not in ("const", "input"):
                values.compute(i)
        return [mosaic.in_each_thread(values.read(t, h)) for t, h in zip(loop.carries, outputs[0], strict=True)]

    def is_running(carries: list[Any]) -> Any:
        one, zero = np.array(1, I32), np.array(0, I32)
        return lax.lt(zero, lax.reduce_max(select(carries[0], one, zero), (0,)))

    if loop.length is None:
        return lax.while_loop(is_running, lambda carries: step(None, carries), carries)
    return lax.fori_loop(np.int32(0), np.int32(loop.length), step, carries)
