"""The one decorator of public functions: shape checks, precision, batch axes, `jit` and fusion.

A public function is written for one state, and its annotations tell the rest. An argument is one of:

- an array, annotated with jaxtyping. An axis name stands for a size of the first robot's `_sizes()`, or else for any
  size that agrees between the arguments. If the name starts with `#`, one number may stand for the whole array;
- a `Callable`, whose arrays are traced if it is a pytree, and never batched or cast;
- a pytree whose class has `_core_shapes()`, which gives each field's shape without batch axes, or a sequence of them;
- anything else, which is static.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any, NamedTuple, TypeVar, overload

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jrbd._arrays import as_array, batch_shape, check_flag, fresh, joint_batch, usual_promotion
from jrbd._compiler import closures
from jrbd._compiler.cpu.builtin import Watch
from jrbd._compiler.devices import check_not_forked
from jrbd._compiler.fuse import call_fused
from jrbd._compiler.resident import resident
from jrbd._compiler.route import Args, Callee, Kwargs, routed
from jrbd._compiler.sharding import sharded_alike
from jrbd._compiler.signature import advising
from jrbd._compiler.unstable import is_tracing
from jrbd._errors import Error, warn

F = TypeVar("F", bound=Callable[..., Any])
Check = Callable[[dict[str, Any]], Warning | None]
Fused = bool | Callable[[dict[str, Any]], bool]

# Arguments with these axes decide the precision. Where a function has none, all its arrays do.
_STATE_AXES = {"nq", "nv", "nu", "nx", "ndx", "nq_all", "nv_all", "signal"}
_TAKEN_AS_GIVEN = (float, jax.Array)


class ArrayArgument(NamedTuple):
    axes: tuple[str, ...]
    is_integer: bool
    is_optional: bool

    def accept(self, name: str, value: Any) -> Any:
        if value is None:
            if self.is_optional:
                return None
            raise Error(f"`{name}` is None, expected an array.")
        if (type(value) is np.ndarray and value.dtype == np.float64) or isinstance(value, _TAKEN_AS_GIVEN):
            return value
        if self.is_integer and isinstance(value, list | tuple) and not value:
            return np.zeros(0, np.int32)
        value = as_array(name, value)
        if self.is_integer and isinstance(value, np.ndarray) and value.dtype.kind in "iu" and value.dtype != np.int32:
            return value.clip(-(2**31) * (value.dtype.kind == "i"), 2**31 - 1).astype(np.int32)  # Never wraps.
        return value if self.is_integer or value.dtype.kind == "f" else value.astype(float)


class _Pytree(NamedTuple):
    types: tuple[type, ...]
    is_optional: bool
    takes_several: bool

    def accept(self, name: str, value: Any) -> Any:
        if isinstance(value, self.types):
            return value
        if value is None and self.is_optional:
            return None
        if self.takes_several and isinstance(value, list | tuple) and all(isinstance(x, self.types) for x in value):
            return tuple(value)
        raise Error(
            f"`{name}` is a {type(value).__name__}, expected a {' or a '.join(t.__name__ for t in self.types)}."
        )


class _Closure(eqx.Module):
    """A user's function as a pytree of arrays. It is traced again if anything else that it reads has changed."""

    arrays: Any
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)
    version: closures.Version = eqx.field(static=True)

    @classmethod
    def of(cls, name: str, value: Any) -> "_Closure":
        if not callable(value):
            raise Error(f"`{name}` is a {type(value).__name__}, expected a function.")
        arrays, rest = eqx.partition(value, eqx.is_array)
        others, structure = jax.tree.flatten(rest)
        return cls(arrays, tuple(others), structure, closures.version(rest))

    def __call__(self, *args: Any) -> Any:
        rest = self.structure.unflatten(self.others)
        with advising(getattr(rest, "__name__", type(rest).__name__)):
            result = eqx.combine(self.arrays, rest)(*args)
        closures.keep_version(rest, self.version)
        return result


class _Function(NamedTuple):
    is_optional: bool

    def accept(self, name: str, value: Any) -> _Closure | None:
        return None if value is None and self.is_optional else _Closure.of(name, value)


def _kind(annotation: Any) -> ArrayArgument | _Pytree | _Function | None:
    if typing.get_origin(annotation) is Callable:
        return _Function(is_optional=False)
    options = typing.get_args(annotation) or (annotation,)
    is_optional = type(None) in options
    for option in options:
        if typing.get_origin(option) is Callable:
            return _Function(is_optional)
        if hasattr(option, "dim_str"):
            return ArrayArgument(tuple(option.dim_str.split()), "float32" not in option.dtypes, is_optional)
        if hasattr(option, "_core_shapes"):
            types = tuple(o for o in options if hasattr(o, "_core_shapes"))
            return _Pytree(types, is_optional, any(typing.get_origin(o) is Sequence for o in options))
    return None


def array_arguments(fn: Callable[..., Any]) -> dict[str, ArrayArgument]:
    kinds = {name: _kind(p.annotation) for name, p in inspect.signature(fn).parameters.items()}
    return {name: kind for name, kind in kinds.items() if isinstance(kind, ArrayArgument)}


def _static(name: str, value: Any) -> Any:
    if type(value) in (str, bool, int):
        return value
    if isinstance(value, list | tuple):
        return tuple(_static(name, x) for x in value)
    if isinstance(value, np.ndarray | np.generic):
        return _static(name, value.tolist())
    if isinstance(value, jax.Array) or not isinstance(value, Hashable):
        raise Error(f"`{name}` is static, so it must be a plain Python value, not a {type(value).__name__}.")
    return value


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any, tuple[int, ...]]]:
    """The name, the value and the core shape of each leaf of a pytree argument."""
    if not hasattr(value, "_core_shapes"):
        for i, item in enumerate(value):
            yield from _leaves(f"{name}[{i}]", item)
        return
    cores, annotations = value._core_shapes(), inspect.get_annotations(type(value))
    for field in (field for field, core in cores.items() if isinstance(core, tuple)):
        leaf = getattr(value, field)
        if isinstance(leaf, list | tuple):
            raise Error(f"`{name}.{field}` is a {type(leaf).__name__}, expected an array.")
        if leaf is None and field in annotations and type(None) not in typing.get_args(annotations[field]):
            raise Error(f"`{name}.{field}` is None, expected an array. After `eqx.partition`, use `eqx.combine`.")
    shapes = {field: iter(s if isinstance(s, list) else [s]) for field, s in cores.items()}
    for path, leaf in jax.tree.leaves_with_path(value):
        yield name + jax.tree_util.keystr(path).replace("._", "."), leaf, next(shapes[path[0].name])


def _core_shape(name: str, value: Any, axes: tuple[str, ...], sizes: dict[str, int]) -> tuple[int, ...]:
    if axes and axes[0].startswith("#"):
        axes = (axes[0][1:],) if value.ndim else ()
    if value.ndim < len(axes) and not all(axis.isdigit() or axis in sizes for axis in axes):
        expected = ", ".join(str(sizes.get(axis, axis)) for axis in axes)
        raise Error(f"`{name}` has shape {value.shape}, expected ({expected}) after any leading batch axes.")
    for axis, size in zip(reversed(axes), reversed(value.shape)):
        sizes.setdefault(axis, size)
    return tuple(int(axis) if axis.isdigit() else sizes[axis] for axis in axes)


def _batches(kinds: dict[str, Any], values: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    """The batch shape of each leaf, by name, in the order of the leaves of `values`."""
    sizes = next((values[n]._sizes() for n in kinds if hasattr(values.get(n), "_sizes")), {})
    found: dict[str, list[Any]] = {}
    for name, kind in kinds.items():
        value = values.get(name)
        if value is None:
            continue
        if isinstance(kind, _Function):
            found[name] = [(f"{name}[{i}]", x, x.shape) for i, x in enumerate(jax.tree.leaves(value))]
        elif isinstance(kind, _Pytree):
            found[name] = list(_leaves(name, value))
        else:
            if kind.is_integer and not jnp.issubdtype(value.dtype, jnp.integer):
                raise Error(f"`{name}` has dtype {value.dtype}, expected integers.")
            found[name] = [(name, as_array(name, value), _core_shape(name, value, kind.axes, sizes))]
    return {leaf[0]: batch_shape(*leaf) for name in sorted(found) for leaf in found[name]}


def _precision(kinds: dict[str, Any], values: dict[str, Any]) -> Any:
    arrays = {
        n: k for n, k in kinds.items() if isinstance(k, ArrayArgument) and not k.is_integer and values[n] is not None
    }
    voters = [values[n] for n, k in arrays.items() if _STATE_AXES.intersection(k.axes)]
    voters = voters or [values[n] for n in arrays]
    return jnp.promote_types(jnp.result_type(float, *voters), np.float32)


def _signed(indices: Any) -> Any:
    """Integers in a type that kernels take. Those too large for it become negative."""
    return indices.astype(np.int64 if indices.dtype.itemsize == 8 else np.int32)


def _mapped(f: Callable[[list[Any]], Any], leaves: Sequence[Any], batches: dict[str, tuple[int, ...]]) -> Any:
    """`f` over the first axis of the batch."""
    batch = joint_batch(batches)
    has_axis = [len(shape) == len(batch) for shape in batches.values()]
    axes = [0 if has and len(x) == batch[0] else None for x, has in zip(leaves, has_axis)]
    leaves = [x[0] if has and axis is None else x for x, has, axis in zip(leaves, has_axis, axes)]
    return jax.vmap(f, (axes,))(sharded_alike(leaves, axes))


class _Boundary(Callee):
    """A function of one state, and how calls reach it: through JAX, or from the host's arrays by a `Route`."""

    def __init__(self, fn: Callable[..., Any], is_fused: Fused, check: Check | None) -> None:
        self.name, self._fn, self._is_fused, self._check = fn.__name__, fn, is_fused, check
        self._parameters = parameters = inspect.signature(fn).parameters
        self._kinds = {name: kind for name, p in parameters.items() if (kind := _kind(p.annotation))}
        self._order = sorted(self._kinds)  # That of the leaves.
        self._arrays = array_arguments(fn)
        self._positional = [name for name, p in parameters.items() if p.kind is p.POSITIONAL_OR_KEYWORD]
        self._defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        self._statics = [name for name in parameters if name not in self._kinds]
        self._checked = [name for name in parameters if name not in self._arrays or not self._arrays[name].axes]

        @usual_promotion()
        def traced(static: Any, *leaves: Any) -> Any:
            return self._trace(static, leaves)

        traced.__name__ = traced.__qualname__ = fn.__name__
        self._jitted = jax.jit(traced, static_argnums=0)

    def on_jax(self, args: Args, kwargs: Kwargs) -> Any:
        check_not_forked(self.name)
        values, options = self._accepted(args, kwargs)
        leaves, structures, is_traced = [], [], is_tracing()
        for name in self._order:
            value, kind = values[name], self._kinds[name]
            cls = type(value)  # Methods come from the class: Equinox takes longer to bind one than a kernel to run.
            is_model = isinstance(kind, _Pytree) and hasattr(cls, "_sizes")
            own, structure = jax.tree.flatten(
                cls._refreshed(value) if is_model and hasattr(cls, "_refreshed") else value
            )
            leaves += resident(own) if is_model and not is_traced else own
            structures.append(structure)
        result = self._jitted((tuple(structures), options), *map(fresh, leaves))
        if self._check:
            self._passes(*args, **kwargs)
        return result

    def _bound(self, args: Args, kwargs: Kwargs) -> dict[str, Any]:
        given = dict(zip(self._positional, args))
        bound = self._defaults | given | kwargs
        if len(args) > len(given) or bound.keys() != self._parameters.keys() or not given.keys().isdisjoint(kwargs):
            self._fn(*args, **kwargs)  # Raises Python's own TypeError.
        return bound

    def _accepted(self, args: Args, kwargs: Kwargs) -> tuple[dict[str, Any], tuple[Any, ...]]:
        """The arguments that hold arrays, by name, and the static ones."""
        bound = self._bound(args, kwargs)
        options = tuple([_static(name, bound[name]) for name in self._statics])
        return {name: kind.accept(name, bound[name]) for name, kind in self._kinds.items()}, options

    def _values(self, static: Any, leaves: Iterable[Any]) -> dict[str, Any]:
        """The arguments that hold arrays, by name, made of these leaves."""
        leaves = iter(leaves)
        return {name: tree.unflatten(islice(leaves, tree.num_leaves)) for name, tree in zip(self._order, static[0])}

    def _trace(self, static: Any, leaves: Sequence[Any]) -> Any:
        leaves = [jnp.asarray(x) if isinstance(x, float) else x for x in leaves]  # Under `jax.disable_jit`.
        values, kinds = self._values(static, leaves), self._kinds
        if any((batches := _batches(kinds, values)).values()):
            # Going through `jit` again has every batch shape share the one trace of a single state.
            return _mapped(lambda leaves: self.apply(static, *leaves), leaves, batches)
        dtype, options = _precision(kinds, values), dict(zip(self._statics, static[1]))
        for name, option in options.items():
            if self._parameters[name].annotation is bool:
                check_flag(name, option)
        cast = functools.partial(jax.tree.map, lambda x: jax.lax.convert_element_type(x, dtype))
        for name, value in values.items():
            if not isinstance(kinds[name], _Function):
                values[name] = _signed(value) if getattr(kinds[name], "is_integer", False) else cast(value)
        if not (self._is_fused(values | options) if callable(self._is_fused) else self._is_fused):
            return self._fn(**values, **options)
        backend = next((values[n].backend for n in kinds if hasattr(values[n], "backend")), "auto")
        return call_fused(self.name, lambda values: self._fn(**values, **options), (values,), backend)

    def apply(self, static: Any, *leaves: Any) -> Any:
        return self._jitted(static, *leaves)

    def as_arrays(self, args: Args, kwargs: Kwargs) -> list[Any]:
        if len(args) > len(self._positional):
            self._fn(*args, **kwargs)  # Raises Python's own TypeError.
        given = [*zip(self._positional, args), *kwargs.items()]
        return [self._arrays[name].accept(name, x) if name in self._arrays else x for name, x in given]

    def split(self, args: Args, kwargs: Kwargs) -> tuple[Hashable, list[Any]]:
        """No robot is `_refreshed` here. Where its being marked singular matters, tracing raises and JAX takes over."""
        values, options = self._accepted(args, kwargs)
        parts = [jax.tree.flatten(values[name]) for name in self._order]
        return (tuple([structure for _, structure in parts]), options), [x for own, _ in parts for x in own]

    def batches(self, static: Any, leaves: Sequence[Any]) -> list[tuple[int, ...]]:
        batches = _batches(self._kinds, self._values(static, leaves))
        joint_batch(batches)
        return list(batches.values())

    def follows_from_pattern(self, args: Args, kwargs: Kwargs) -> bool:
        """No pattern shows what a function closes over."""
        return not any(map(callable, (*args, *kwargs.values())))

    def watch(self, static: Any) -> Watch | None:
        if self._check is None:
            return None
        numbers = self._values(static, count())
        return Watch(jax.tree.leaves([numbers[name] for name in self._checked if name in numbers]), self._passes)

    def _passes(self, /, *args: Any, **kwargs: Any) -> bool:
        assert self._check
        bound = self._bound(args, kwargs)
        if warning := self._check({name: bound[name] for name in self._checked}):
            warn(warning)
        return warning is None


@overload
def public(fn: F) -> F: ...
@overload
def public(*, fused: Fused = True, check: Check | None = None) -> Callable[[F], F]: ...
def public(fn: Any = None, *, fused: Fused = True, check: Check | None = None) -> Any:
    """Makes a function of one state public. Unless `fused` is false, it runs as one kernel.

    `fused` may be a function, which is given the traced arguments of one state by name.

    `check` sees values that `jit` hides, and returns a warning or None. It is given every argument but the arrays that
    have axes, by name. It may be skipped while those are as they were when it last found nothing.
    """
    if fn is None:
        return functools.partial(public, fused=fused, check=check)
    return functools.update_wrapper(routed(_Boundary(fn, fused, check)), fn)
