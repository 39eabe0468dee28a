"""Calls JAX functions on tensors."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.core
import numpy as np
import torch

from jrbd._compiler import unstable
from jrbd._compiler.capture import is_immutable, on_host, on_xla
from jrbd._compiler.program import Indices, put, take
from jrbd._compiler.route import CALLEES, Args, Callee, Kwargs
from jrbd._compiler.signature import Signature
from jrbd._errors import Error
from jrbd._front_ends import tensors
from jrbd._front_ends.autograd import Operation, Step
from jrbd._front_ends.fused import fused
from jrbd._front_ends.mirror import Mirror, is_argument, plain

_ARRAYS = (jax.Array, np.ndarray, np.generic)
_WITHOUT_TENSORS = frozenset({str, float, int, bool, type(None), np.ndarray})
_plain_trees: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def _where(leaves: Sequence[Any], kinds: Any) -> Indices:
    return tuple([i for i, leaf in enumerate(leaves) if isinstance(leaf, kinds)])


def _is_plain(node: Any) -> bool:
    """Whether this is a robot, or the like, that holds no tensor. Flattening takes long, so it is done once."""
    if id(node) not in _plain_trees and is_argument(type(node)) and not _where(jax.tree.leaves(node), torch.Tensor):
        _plain_trees[id(node)] = node
    return id(node) in _plain_trees


def _quickly(callee: Callee, args: Args, kwargs: Kwargs) -> Any:
    """The usual call, on dense CPU tensors of floats that are in no pytree and that nothing follows. Else None."""
    values, operands = [*args, *kwargs.values()], []
    for x in values:
        if type(x) is torch.Tensor and x.is_cpu and x.dtype in (torch.float32, torch.float64):
            operands.append(x)
        elif type(x) not in _WITHOUT_TENSORS and not _is_plain(x):
            return None
    if not operands or tensors.are_tracked(operands) or unstable.is_tracing():
        return None
    values = [tensors.to_jax(x) if type(x) is torch.Tensor else x for x in values]
    result = callee.routes[tensors.needs_x64(operands)].call(
        *values[: len(args)], **dict(zip(kwargs, values[len(args) :]))
    )
    if type(result) is np.ndarray:
        return torch.from_numpy(result)
    return jax.tree.map(functools.partial(tensors.to_torch, device=tensors.CPU, is_fresh=True), result)


def _call(fn: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    callee = CALLEES.get(fn)
    if callee and (result := _quickly(callee, args, kwargs)) is not None:
        return result
    leaves, structure = jax.tree.flatten((args, kwargs), _is_plain)
    where = _where(leaves, torch.Tensor)
    operands = list(map(tensors.widened, take(leaves, where)))
    is_traced = unstable.is_tracing()
    if is_traced and any(x.requires_grad for x in operands):
        raise Error("A function that JAX traces closes over a tensor that requires a gradient. Make it an argument.")
    if not is_traced and tensors.are_tracked(operands):
        return _call_tracked(fn, args, kwargs, operands)
    device, x64 = tensors.device_of(operands), tensors.needs_x64(operands)
    args, kwargs = structure.unflatten(put(leaves, where, map(tensors.to_jax, operands)))
    if is_traced:  # Under `capture`, `export` or `fuse`.
        return fn(*args, **kwargs)
    with tensors.computing_on(device, x64):
        result = fn(*args, **kwargs)

    def converted(y: Any, kinds: Any = _ARRAYS) -> Any:
        if is_argument(type(y)):
            # NumPy leaves suit every front end and precision, but a target made of tensors must pass their dtype on.
            is_computed = callee or (is_argument(fn) and operands)
            return jax.tree.map(lambda leaf: converted(leaf, kinds if is_computed else jax.Array), y)
        if not isinstance(y, kinds):
            return y
        tensor = tensors.to_torch(y, device, is_fresh=bool(callee))
        return tensor.float() if not x64 and tensor.dtype == torch.float64 else tensor

    if isinstance(result, jax.Array):
        return converted(result)
    return jax.tree.map(converted, result, is_leaf=lambda y: is_argument(type(y)))


def _applied(fn: Any, structure: Any, leaves: Sequence[Any], where: Indices, *values: Any) -> Any:
    args, kwargs = structure.unflatten(put(leaves, where, values))
    return fn(*args, **kwargs)


def _arrays(leaves: Sequence[Any]) -> list[Any]:
    return [leaf if isinstance(leaf, _ARRAYS) else None for leaf in leaves]


@functools.lru_cache(maxsize=256)
def _operation(fn: Any, structure: Any, static: tuple[Any, ...], types: Any, where: Indices) -> Operation:
    return Operation(
        lambda constants, *xs: _arrays(jax.tree.leaves(_applied(fn, structure, static, where, *constants, *xs)))
    )


def _kept(value: Any) -> Any:
    """The value as it is now. Even a read-only array may be a view of one that changes."""
    return np.array(value, value.dtype.newbyteorder("=")) if isinstance(value, np.ndarray) else value


def _call_tracked(fn: Any, args: tuple[Any, ...], kwargs: dict[str, Any], operands: Sequence[torch.Tensor]) -> Any:
    leaves, structure = jax.tree.flatten((args, kwargs))
    where, others = _where(leaves, torch.Tensor), _where(leaves, (*_ARRAYS, float))
    places, seen = others + where, []
    static = tuple(put(leaves, places, [None] * len(places)))
    make = _operation if all(isinstance(x, Hashable) for x in static) else _operation.__wrapped__

    def run(constants: Sequence[Any], *xs: Any) -> list[Any]:
        """The values come from a plain call, in which the function can check what it is given."""
        seen[:] = jax.tree.flatten(_applied(fn, structure, static, places, *constants, *xs))
        return _arrays(seen[0])

    # The backward pass must see these as they are now.
    constants = list(map(_kept, take(leaves, others)))
    operation = make(fn, structure, static, tuple(map(type, static)), places)
    outputs = Step(operation, constants, tensors.needs_x64(operands), run)(*operands)
    (results, result_structure), seen[:] = seen, []
    return result_structure.unflatten([x if y is None else y for x, y in zip(results, outputs)])


def _eager(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, around which `torch.compile` breaks its graph, since it cannot trace JAX."""

    @functools.wraps(fn, updated=())
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # Disabling imports PyTorch's compiler, which takes seconds, so it waits until that runs.
        return (torch.compiler.disable(fn) if torch.compiler.is_compiling() else fn)(*args, **kwargs)

    wrapper.__wrapped__ = getattr(fn, "__wrapped__", fn)
    return wrapper


class _Mirror(Mirror):
    def call(self, fn: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
        return _call(fn, args, kwargs)

    def function(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        return _eager(super().function(fn))


MIRROR = _Mirror("jrbd.torch", converts_constructors=True)


def fuse(fn: Callable[..., Any], *, backend: str = "auto") -> Callable[..., Any]:
    """`jrbd.fuse` of a JAX function, with tensors in and out and with autograd. Batch it with `torch.vmap`."""
    return MIRROR.function(fused(fn, backend))


def capture(fn: Callable[..., Any], *example_args: Any) -> Callable[..., Any]:
    """`fn`, compiled now for arguments like these, with tensors in and out. Host only.

    `fn` is traced by JAX: it may call `jax.numpy` and the functions of `jrbd` and `jrbd.torch`, but not PyTorch's.
    Tensors, arrays and numbers among the arguments stay live. Autograd works, and compiles each derivative when it is
    first needed.

    Raises:
        Error: Later, in a call whose arguments differ from the examples in shape, dtype, device or anything static.
    """
    return _Captured(fn, example_args)


class _Captured:
    def __init__(self, fn: Callable[..., Any], examples: tuple[Any, ...]) -> None:
        leaves, structure = jax.tree.flatten(examples)
        where = _where(leaves, torch.Tensor)
        given = take(leaves, where)
        if narrow := [x.dtype for x in given if tensors.widened(x) is not x]:
            raise Error(f"An example has dtype {narrow[0]}, expected torch.float32 or torch.float64.")
        self._device, self._x64 = tensors.device_of(given), tensors.needs_x64(given)
        with tensors.computing_on(self._device, self._x64):
            arrays = structure.unflatten(put(leaves, where, map(tensors.to_jax, given)))
            self._signature = Signature(fn, arrays)
            jaxpr, result = self._signature.trace(fn)
            flat = jax.tree.structure((0,) * len(jaxpr.out_avals))
            self._direct = on_host(self._signature, jaxpr, arrays, flat) if self._device == tensors.CPU else None
            self._on_xla = None if self._direct else on_xla(self._signature, jaxpr, arrays)
        self.__name__, self._unflatten = self._signature.name, jax.tree.structure(MIRROR.own(plain(result))).unflatten
        self._function, self._operations = unstable.as_function(jaxpr), {}
        self._dtypes = [x.dtype if isinstance(x, torch.Tensor) else None for x in examples]
        # Only an argument that was seen to hold no tensor, and cannot have changed, may skip the search for one.
        is_quick = self._device == tensors.CPU and sum(map(bool, self._dtypes)) == len(given)
        is_quick = is_quick and is_immutable(structure)
        self._examples = [None if dtype else x for x, dtype in zip(examples, self._dtypes)] if is_quick else None

    def __repr__(self) -> str:
        return f"<captured {self.__name__}>"

    def __deepcopy__(self, memo: Any) -> "_Captured":
        """Like any function it never changes, so copies of a module that holds it may share it."""
        return self

    def __call__(self, *args: Any) -> Any:
        if torch.compiler.is_compiling():
            return torch.compiler.disable(self.__call__)(*args)
        if (arrays := self._as_numpy(args)) is not None:
            if self._direct:
                return self._unflatten(map(torch.from_numpy, self._direct.on_arguments(*arrays)))
            return self._unflatten(self._values(self._signature.leaves(arrays)))
        leaves = self._signature.checked(self._signature.leaves(args))
        where = _where(leaves, torch.Tensor)
        operands = take(leaves, where)
        if operands and (device := tensors.device_of(operands)) != self._device:
            raise Error(f"The tensors lie on {device}, but `{self.__name__}` was captured for {self._device}.")
        if not tensors.are_tracked(operands):
            return self._unflatten(self._values(put(leaves, where, map(tensors.to_jax, operands))))
        if where not in self._operations:
            self._operations[where] = Operation(lambda constants, *xs: self._function(*put(constants, where, xs)))
        constants = list(map(_kept, put(leaves, where, [None] * len(where))))
        return self._unflatten(Step(self._operations[where], constants, self._x64, self._runner(where))(*operands))

    def _as_numpy(self, args: Sequence[Any]) -> list[Any] | None:
        """The arguments with NumPy's arrays, if they are plain tensors and the examples' other objects."""
        if self._examples is None or len(args) != len(self._examples):
            return None
        found = []
        for x, dtype, example in zip(args, self._dtypes, self._examples):
            if type(x) is torch.Tensor and x.dtype is dtype and x.is_cpu:
                found.append(x)
            elif dtype or (x is not example and type(x) is not float):
                return None
        if tensors.are_tracked(found):
            return None
        return [tensors.to_jax(x) if dtype else x for x, dtype in zip(args, self._dtypes)]

    def _values(self, leaves: Sequence[Any]) -> list[torch.Tensor]:
        if self._direct:
            return list(map(torch.from_numpy, self._direct.on_leaves(leaves)))
        assert self._on_xla
        return [tensors.to_torch(y, self._device) for y in self._on_xla(leaves)]

    def _runner(self, where: Indices) -> Callable[..., list[Any]]:
        def run(constants: Sequence[Any], *xs: Any) -> list[Any]:
            if unstable.is_tracing():  # Under `torch.vmap`.
                return self._operations[where](constants, *xs)
            leaves = put(constants, where, xs)
            return self._direct.on_leaves(leaves) if self._direct else self._on_xla(leaves)  # pyright: ignore

        return run
