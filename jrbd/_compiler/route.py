"""The one route from arrays on the host to a CPU kernel, which plain NumPy calls and CPU tensors take.

A call that is new is traced for one problem and launched from Python. It leaves behind a builtin, which takes every
later call of the same pattern, whatever its numbers and the size of its batch. The builtins form a chain, whose last
link is the Python. What is not one kernel, and whatever is wrong with the arguments, is left to JAX.
"""

import abc
import contextlib
import contextvars
import dataclasses
import functools
import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, Literal, NamedTuple

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.cpu.builtin import Watch, builtin
from jrbd._compiler.cpu.launch import Launch, ProgramCall, Shape, is_dense, program_call
from jrbd._compiler.cpu.patterns import pattern_of
from jrbd._compiler.devices import on_cpu
from jrbd._compiler.graph.nodes import Unsupported
from jrbd._errors import Error

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

_OTHER_ARRAYS = (np.generic, jax.Array)
_LONGEST_CHAIN = 64
_MOST_KEPT = 256
_MOST_SPELLINGS = 4  # Of one call: by position or by keyword, with lists or tuples, with other JAX arrays.
_LOOPS = ("scan", "while")  # Whoever leaves one outside a kernel has chosen XLA for it.


class Callee(abc.ABC):
    """A JAX function that looks at its arrays' shapes and dtypes, and never at their values."""

    name: str

    @abc.abstractmethod
    def on_jax(self, args: Args, kwargs: Kwargs) -> Any:
        """The call as JAX makes it."""

    @abc.abstractmethod
    def as_arrays(self, args: Args, kwargs: Kwargs) -> list[Any]:
        """The values of `args` and `kwargs`, with arrays for those that stand for one, such as lists of numbers."""

    @abc.abstractmethod
    def split(self, args: Args, kwargs: Kwargs) -> tuple[Hashable, list[Any]]:
        """All that is static, and the leaves."""

    @abc.abstractmethod
    def batches(self, static: Any, leaves: Sequence[Any]) -> list[Shape]:
        """The batch axes of each leaf."""

    @abc.abstractmethod
    def apply(self, static: Any, *leaves: Any) -> Any:
        """The function, of what `split` gives."""

    def follows_from_pattern(self, args: Args, kwargs: Kwargs) -> bool:
        """Whether calls of one pattern have all that is static in common."""
        return True

    def watch(self, static: Any) -> Watch | None:
        """Its check of values, if it has one."""
        return None

    @functools.cached_property
    def routes(self) -> dict[bool, "Route"]:
        """For each precision mode."""
        return {x64: Route(self, functools.partial(self._on_cpu, x64), x64=x64) for x64 in (False, True)}

    def _on_cpu(self, x64: bool, args: Args, kwargs: Kwargs) -> Any:
        with on_cpu(x64):
            return self.on_jax(args, kwargs)


CALLEES: weakref.WeakKeyDictionary[Callable[..., Any], Callee] = weakref.WeakKeyDictionary()
"""That of each function that `routed` has made."""
ON_HOST: contextvars.ContextVar[Literal["in JAX's mode", "in float64"] | None]
ON_HOST = contextvars.ContextVar("ON_HOST", default=None)
"""A front end sets this while it runs Python that calls public functions, such as a query of `Kinematics`. Those calls
then take the direct route too, and so may give NumPy arrays."""


def routed(callee: Callee) -> Callable[..., Any]:
    """The callee as a JAX function, which takes the direct route when a front end is calling."""

    def function(*args: Any, **kwargs: Any) -> Any:
        if (precision := ON_HOST.get()) is None or unstable.is_tracing():
            return callee.on_jax(args, kwargs)
        return callee.routes[precision == "in float64" or jax.enable_x64.value].call(*args, **kwargs)

    CALLEES[function] = callee
    return function


class _Traced(NamedTuple):
    call: ProgramCall
    result: Any
    """The structure of what is returned."""


@dataclasses.dataclass
class _Prepared:
    """For leaves of certain shapes."""

    launch: Launch
    result: Any
    batches: list[Shape]
    watch: Watch | None
    builtins_left: int


class _Kind(NamedTuple):
    """What decides how a leaf is traced, and whether a builtin can take it."""

    shape: Shape
    dtype: np.dtype
    is_weak: bool
    is_dense: bool


class Route:
    """Calls a function on the host's arrays, and gives NumPy arrays.

    Args:
        otherwise: Takes `args` and `kwargs` where there is no kernel to call.
        x64: JAX's mode while the function is traced.
        widens: Whether every float is taken as float64.
        own: Changes the classes of the result.

    Attributes:
        call: The function. It is replaced whenever the chain grows, so it must not be kept.
    """

    def __init__(
        self,
        callee: Callee,
        otherwise: Callable[[Args, Kwargs], Any],
        *,
        x64: bool,
        widens: bool = False,
        own: Callable[[Any], Any] = lambda tree: tree,
    ) -> None:
        self._callee, self._otherwise, self._x64, self._widens, self._own = callee, otherwise, x64, widens, own
        self._traced = functools.lru_cache(_MOST_KEPT)(self._trace)
        self._prepared = functools.lru_cache(_MOST_KEPT)(self._prepare)
        self.call: Callable[..., Any] = self._unmatched
        self._length = 0

    def _unmatched(self, /, *args: Any, **kwargs: Any) -> Any:
        if unstable.is_tracing():
            return self._otherwise(args, kwargs)
        given = [*args, *kwargs.values()]
        values = list(map(_in_place, self._callee.as_arrays(args, kwargs)))
        if any(map(operator.is_not, values, given)):
            return self.call(*values[: len(args)], **dict(zip(kwargs, values[len(args) :])))

        static, leaves = self._callee.split(args, kwargs)
        kinds = tuple(map(_kind, leaves))
        prepared = self._prepared(static, kinds) if None not in kinds and _is_hashable(static) else None
        if prepared is None:
            return self._otherwise(args, kwargs)
        if prepared.watch:
            prepared.watch.check(*args, **kwargs)
        if prepared.builtins_left and self._callee.follows_from_pattern(args, kwargs):
            prepared.builtins_left -= 1
            with contextlib.suppress(Unsupported):
                self._lengthen(prepared, args, kwargs)
        return prepared.result.unflatten(prepared.launch(leaves))

    def _prepare(self, static: Any, kinds: tuple[_Kind, ...]) -> _Prepared | None:
        try:
            with jax.enable_x64(self._x64):
                # Arrays of any shape that take no memory.
                batches = self._callee.batches(static, [np.broadcast_to(np.zeros((), x.dtype), x.shape) for x in kinds])
                traced = self._traced(static, tuple(map(self._spec, kinds, batches)))
            if traced is None:
                return None
            launch = Launch(traced.call, batches)
        except (Error, Unsupported):  # JAX's route says what is wrong, or warns that there is no kernel.
            return None
        watch = self._callee.watch(static)
        read = launch.inputs.union(watch.inputs if watch else ())
        is_in_place = all(kinds[i].is_dense for i in read)
        return _Prepared(launch, traced.result, batches, watch, _MOST_SPELLINGS if is_in_place else 0)

    def _spec(self, kind: _Kind, batch: Shape) -> jax.ShapeDtypeStruct:
        is_widened = self._widens and jnp.issubdtype(kind.dtype, jnp.floating)
        dtype = np.float64 if is_widened else jax.dtypes.canonicalize_dtype(kind.dtype.newbyteorder("="))
        return jax.ShapeDtypeStruct(kind.shape[len(batch) :], dtype, weak_type=kind.is_weak)

    def _trace(self, static: Any, specs: tuple[jax.ShapeDtypeStruct, ...]) -> _Traced | None:
        jaxpr, result = jax.make_jaxpr(functools.partial(self._callee.apply, static), return_shape=True)(*specs)
        if any(equation.primitive.name in _LOOPS for equation in unstable.equations(jaxpr)):
            return None
        try:
            return _Traced(program_call(self._callee.name, jaxpr), jax.tree.structure(self._own(result)))
        except Unsupported:
            return None

    def _lengthen(self, prepared: _Prepared, args: Args, kwargs: Kwargs) -> None:
        """Puts a builtin for calls like this one at the head of the chain. A chain that is too long starts afresh."""
        arguments = pattern_of(args, kwargs, lambda *call: self._callee.split(*call)[1])
        is_full = self._length >= _LONGEST_CHAIN
        rest = self._unmatched if is_full else self.call
        name, launch, batches = self._callee.name, prepared.launch, prepared.batches
        self.call = builtin(name, launch, arguments, prepared.result, rest, batches=batches, watch=prepared.watch)
        self._length = 1 if is_full else self._length + 1


def _in_place(value: Any) -> Any:
    """An array as one that a builtin takes. Anything else is left as it is."""
    if type(value) is np.ndarray:
        return value if is_dense(value) else value.copy()
    is_foreign = not isinstance(value, float) and isinstance(value, _OTHER_ARRAYS) and _kind(value)
    return np.asarray(value) if is_foreign else value


def _kind(leaf: Any) -> _Kind | None:
    """None for what no kernel takes."""
    if type(leaf) is np.ndarray and leaf.dtype.kind in "fiub":
        return _Kind(leaf.shape, leaf.dtype, is_weak=False, is_dense=is_dense(leaf))
    if type(leaf) in (float, np.float64):
        return _Kind((), np.dtype(float), is_weak=type(leaf) is float, is_dense=True)
    is_concrete = isinstance(leaf, _OTHER_ARRAYS) and not isinstance(leaf, jax.core.Tracer)
    if is_concrete and isinstance(leaf.dtype, np.dtype) and leaf.dtype.kind in "fiub":
        return _Kind(leaf.shape, leaf.dtype, is_weak=False, is_dense=True)
    return None


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
