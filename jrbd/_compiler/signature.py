"""The arguments that a function is compiled for ahead of time, learnt from examples."""

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from jrbd._compiler import unstable
from jrbd._compiler.program import put, take
from jrbd._errors import Error

_NUMBERS = (bool, int, float)
_NARROWED = {np.dtype(f"{kind}64"): np.dtype(f"{kind}32") for kind in ("float", "int", "uint")}


def checked_name(fn: Any) -> str:
    if not callable(fn):
        raise Error(f"`fn` is a {type(fn).__name__}, expected a function.")
    return str(getattr(fn, "__name__", type(fn).__name__))


class _TracedError(Error):
    """It is also the error that JAX raised, so that a program which catches that one still does."""

    def __init__(self, message: str) -> None:
        Exception.__init__(self, message)


@functools.cache
def _also(cause: type) -> type:
    return type(Error.__name__, (_TracedError, cause), {"__module__": "jrbd"})


@contextlib.contextmanager
def advising(name: str) -> Iterator[None]:
    """Says what to do about code that wants the values of traced arrays."""
    try:
        yield
    except Error:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise _also(type(error))(
            f"`{name}` is traced by JAX, so its arrays have no values yet, but it uses one as a NumPy array or as a "
            "Python number. Use `jax.numpy` in place of the functions of NumPy, SciPy, PyTorch and `math`, "
            "`x.at[i].set(y)` in place of assignment to an array, and `jax.numpy.where` in place of `if`. "
            "The error above shows the line."
        ) from error


def _is_array(leaf: Any) -> bool:
    return hasattr(leaf, "shape") and hasattr(leaf, "dtype")


def _dtype(name: str, array: Any) -> Any:
    """The dtype of an array of NumPy, JAX or PyTorch."""
    dtype = array.dtype
    if type(dtype).__module__ == "torch":
        dtype = jnp.dtype(str(dtype).removeprefix("torch."))
    if isinstance(dtype, np.dtype) and dtype.kind in "OSUMm":
        raise Error(f"`{name}` has dtype {dtype}, expected numbers.")
    return dtype.newbyteorder("=") if isinstance(dtype, np.dtype) and not dtype.isnative else dtype


def _parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        parameters = ()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [names[i] if i < len(names) else f"arg{i}" for i in range(count)]


def leaf_names(root: str, tree: Any) -> list[str]:
    """A name for each leaf, such as `robot.inertia`. A key that is not a plain word gives way to a number."""
    names, numbers = [], collections.defaultdict(dict)
    for path, _ in jax.tree.leaves_with_path(tree):
        name = root
        for key in path:
            word = jax.tree_util.keystr((key,), simple=True).lstrip("_")
            if not (word.isascii() and word.replace("_", "").isalnum()):
                word = numbers[name].setdefault(word, len(numbers[name]))
            name += f".{word}"
        names.append(name)
    return names


class Signature:
    """Arrays and Python numbers among the leaves are live, as under `jax.jit`. Other leaves, like strings, are static.

    A signature keeps the precision mode that JAX has when it is made.

    Attributes:
        names, specs: Of the live leaves.
    """

    def __init__(self, fn: Callable[..., Any], examples: tuple[Any, ...]) -> None:
        self.name, self.parameters = checked_name(fn), _parameter_names(fn, len(examples))
        leaves, self.structure = jax.tree.flatten(examples)
        self._names = [name for pair in zip(self.parameters, examples) for name in leaf_names(*pair)]
        self.live = [i for i, x in enumerate(leaves) if _is_array(x) or isinstance(x, _NUMBERS)]
        self.names = take(self._names, self.live)
        self.static = {i: x for i, x in enumerate(leaves) if i not in self.live}
        self._x64 = jax.enable_x64.value
        self.specs = list(map(self._spec, self.names, take(leaves, self.live)))

    def _rounded(self, dtype: Any) -> Any:
        """What JAX makes of a dtype, in the precision mode of the examples."""
        return dtype if self._x64 else _NARROWED.get(dtype, dtype)

    def _spec(self, name: str, x: Any) -> jax.ShapeDtypeStruct:
        if not _is_array(x):
            return jax.ShapeDtypeStruct((), self._rounded(np.asarray(x).dtype), weak_type=not isinstance(x, bool))
        if isinstance(x, jax.Array) and not isinstance(x, jax.core.Tracer):
            return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=x.sharding if x.committed else None)
        return jax.ShapeDtypeStruct(tuple(x.shape), self._rounded(_dtype(name, x)))

    def trace(self, fn: Callable[..., Any], *, widen: bool = False) -> tuple[unstable.Jaxpr, Any]:
        """The jaxpr from the live leaves to the result's leaves, and the result's shapes, in JAX's current mode.

        Args:
            widen: Whether `fn` gets every float as float64.
        """

        def flat(*live: Any) -> Any:
            if widen:
                live = tuple(x.astype(np.float64) if jnp.issubdtype(x.dtype, np.floating) else x for x in live)
            return fn(*self.structure.unflatten(put([*map(self.static.get, range(len(self._names)))], self.live, live)))

        # Without this, a GPU multiplies float32 matrices at 10 bits.
        with jax.default_matmul_precision("highest"), advising(self.name):
            jaxpr, result = jax.make_jaxpr(flat, return_shape=True)(*self.specs)
        if any(isinstance(x, jax.core.Tracer) for x in unstable.opened(jaxpr)[1]):
            raise Error(f"`{self.name}` closes over a traced value. Compile it outside `jit`, `vmap` and `grad`.")
        return jaxpr, result

    def leaves(self, args: Sequence[Any]) -> list[Any]:
        """The live leaves of arguments whose structure and static leaves are those of the examples."""
        try:
            leaves = self.structure.flatten_up_to(tuple(args))
        except (TypeError, ValueError):
            raise Error(self._mismatch(args)) from None
        for i, expected in self.static.items():
            if leaves[i] is not expected and (_is_array(leaves[i]) or leaves[i] != expected):
                raise Error(f"`{self._names[i]}` is {leaves[i]!r}, but `{self.name}` was compiled for {expected!r}.")
        return take(leaves, self.live) if self.static else leaves

    def _mismatch(self, args: Sequence[Any]) -> str:
        for name, expected, arg in zip(self.parameters, self.structure.children(), args):
            try:
                expected.flatten_up_to(arg)
            except (TypeError, ValueError):
                if len(args) == len(self.parameters):
                    return f"`{name}` differs in more than its numbers from what `{self.name}` was compiled for."
        return f"`{self.name}` was compiled for the arguments ({', '.join(self.parameters)}), but got {len(args)}."

    def checked(self, leaves: Sequence[Any]) -> list[Any]:
        """Live leaves that have the examples' shapes and dtypes. Lists and numbers become arrays."""
        arrays = []
        for name, spec, x in zip(self.names, self.specs, leaves, strict=True):
            if isinstance(x, jax.core.Tracer):
                raise Error(f"`{name}` is traced, but the captured `{self.name}` takes concrete values only.")
            x = x if _is_array(x) else _converted(name, x, spec.dtype)
            dtype = _dtype(name, x)
            is_rounded = isinstance(x, np.ndarray | np.generic) or (not isinstance(x, jax.Array) and dtype.kind != "f")
            if x.shape != spec.shape or (self._rounded(dtype) if is_rounded else dtype) != spec.dtype:
                raise Error(
                    f"`{name}` has shape {tuple(x.shape)} and dtype {dtype}, but `{self.name}` was captured for "
                    f"shape {spec.shape} and dtype {spec.dtype}. Capture it again for these."
                )
            arrays.append(x)
        return arrays


def _converted(name: str, value: Any, dtype: Any) -> np.ndarray:
    """Python's numbers, as `dtype` if they are of a kind that it can hold."""
    try:
        array = np.asarray(value)
        fits = isinstance(dtype, np.dtype) and np.can_cast(array.dtype, dtype, "same_kind")
        return np.asarray(value, dtype) if fits else array
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"`{name}` is not an array of {dtype}: {error}") from None
