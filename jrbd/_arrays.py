"""Arrays that users hand in: concrete ones stay in NumPy float64, traced ones in JAX."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.core
import jax.numpy as jnp
import numpy as np

from jrbd._errors import Error

# These need no closer look, which takes longer than a kernel does.
_USUAL_DTYPES = frozenset(map(np.dtype, (np.float64, np.float32, np.int64, np.int32)))


def is_traced(*trees: Any) -> bool:
    """Whether any leaf is a tracer, whose value the host cannot see."""
    if len(trees) == 1 and type(trees[0]) is np.ndarray:
        return False
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def namespace(*trees: Any) -> Any:
    """`jax.numpy` for traced values; otherwise NumPy, which keeps float64 whatever JAX's mode."""
    return jnp if is_traced(*trees) else np


@contextlib.contextmanager
def usual_promotion() -> Iterator[None]:
    """JAX's default rules for ranks and dtypes. Stricter ones are for the user's own code: jrbd's broadcasts."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def fresh(value: Any) -> Any:
    """A new view of a NumPy array. JAX remembers how it converted an array object, even after its numbers change."""
    if type(value) is not np.ndarray:
        return value
    # Once it has compiled for the machine's byte order, JAX reads the other as if it were the same.
    return value.view() if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def _is_usual(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype in _USUAL_DTYPES


def _holds_plain_numbers(value: float | Sequence[Any]) -> bool:
    return isinstance(value, float | int) or all(type(x) in (float, int, np.float64) for x in value)


def as_array(name: str, value: Any) -> Any:
    """`value` as an array of real numbers. JAX arrays pass unchanged."""
    if _is_usual(value):
        return value
    if type(value) in (float, list, tuple) and _holds_plain_numbers(value) and _is_usual(array := np.asarray(value)):
        return array
    if getattr(value, "requires_grad", False):
        raise Error(
            f"`{name}` is a tensor that autograd follows, and its gradient would be lost here. Use `jrbd.torch`: its "
            "`Target`, its `*_wrt_params` functions, or its `fuse` around a function that makes the robot."
        )
    if not isinstance(value, jax.Array):
        try:
            value = namespace(value).asarray(value)
        except (TypeError, ValueError, RuntimeError) as error:  # The last, from a list of such tensors.
            raise Error(f"`{name}` is not an array of numbers: {error}") from None
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (np.floating, np.integer, np.bool_)):
        raise Error(f"`{name}` has dtype {value.dtype}, expected real numbers.")
    # JAX refuses long doubles, and reads the bytes of the other order as if they were its own.
    if not value.dtype.isnative or value.dtype.itemsize > 8:
        return value.astype(float if value.dtype.itemsize > 8 else value.dtype.newbyteorder("="))
    return value


def batch_shape(name: str, value: Any, core: tuple[int, ...]) -> tuple[int, ...]:
    """The leading axes of `value`, whose last axes must be `core`."""
    shape = np.shape(value)
    rank = len(shape) - len(core)
    if rank < 0 or shape[rank:] != core:
        raise Error(f"`{name}` has shape {shape}, expected {core} after any leading batch axes.")
    return shape[:rank]


def core_leaves(value: Any) -> Iterator[tuple[str, Any, tuple[int, ...]]]:
    """The field, the value and the shape without batch axes of each leaf of a pytree that has `_core_shapes()`."""
    for field, cores in value._core_shapes().items():
        for leaf, core in zip(jax.tree.leaves(getattr(value, field)), cores if isinstance(cores, list) else [cores]):
            yield field, leaf, core


def joint_batch(batches: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    """The shape that these named batch shapes broadcast to."""
    try:
        return np.broadcast_shapes(*batches.values())
    except ValueError:
        listed = ", ".join(f"{shape} for `{name}`" for name, shape in batches.items() if shape)
        raise Error(f"The batch axes do not broadcast: {listed}.") from None


def with_one_batch(leaves: dict[str, Any], cores: dict[str, tuple[int, ...]]) -> dict[str, Any]:
    """Gives every leaf the same batch axes, so that `jax.vmap` and `jax.lax.scan` can map over their pytree."""
    given = {name: leaf for name, leaf in leaves.items() if leaf is not None}
    if all(leaf.shape == cores[name] for name, leaf in given.items()):
        return leaves
    batch = joint_batch({name: batch_shape(name, leaf, cores[name]) for name, leaf in given.items()})
    return leaves | {name: namespace(x).broadcast_to(x, batch + cores[name]) for name, x in given.items()}


def check_flag(name: str, value: Any) -> None:
    """Refuses what only converts to a truth value, such as the string `"false"`."""
    if np.ndim(value) or value not in (True, False):
        raise Error(f"`{name}` is {value!r}, expected True or False.")


def check_sign(*, may_be_zero: bool, **values: Any) -> None:
    """Refuses a concrete value that is negative or NaN."""
    for name, value in values.items():
        if value is not None and not is_traced(value):
            array = np.asarray(as_array(name, value))
            if not (array >= 0 if may_be_zero else array > 0).all():
                raise Error(f"`{name}` is {value}, expected {'zero or more' if may_be_zero else 'more than zero'}.")


def check_count(name: str, count: Any, least: int) -> None:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or not least <= count < 2**30:
        raise Error(f"`{name}` is {count!r}, expected a whole number of at least {least} that is not traced.")


def as_leaf(name: str, value: Any, core: tuple[int, ...]) -> Any:
    """`value` as a checked leaf of an immutable pytree: traced, or a finite, read-only NumPy float64 array."""
    value = as_array(name, value)
    if value.shape != core:
        batch_shape(name, value, core)
    if is_traced(value):
        return value
    value = np.array(value, np.float64)
    # For a few numbers, Python's sum is finite sooner than NumPy finds that each is.
    if not (value.size <= 16 and math.isfinite(sum(value.ravel().tolist()))) and not np.isfinite(value).all():
        raise Error(f"`{name}` must be finite, but holds {value[~np.isfinite(value)].flat[0]}.")
    value.setflags(write=False)
    return value
