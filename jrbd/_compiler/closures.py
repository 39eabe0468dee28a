"""Notices when what a user's function reads has changed, so that it is traced again rather than used stale.

`jax.jit` knows a function by its identity alone. Its `version` also covers what it can reach: its cells and defaults,
the globals and attributes that its code names, and so on through containers and the user's other functions.
"""

import collections
import contextlib
import functools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import equinox as eqx
import numpy as np

_PLAIN = (bool, int, str, bytes, type(None))
_LIBRARIES = sys.stdlib_module_names - {"__main__"} | {"jrbd", "jax", "jaxlib", "equinox", "numpy", "scipy", "torch"}
_LIBRARIES |= {"pandas", "matplotlib", "sympy"}  # Searching their code takes seconds.
# Methods that code calls without naming them.
_OPERATORS = ("getattr", "getitem", "array", "jax_array", "add", "radd", "mul", "rmul", "matmul", "rmatmul")
_OPERATOR_NAMES = [f"__{name}__" for name in _OPERATORS]
_MOST_ALIASES = 256
_aliases: collections.OrderedDict["Version", "Version"] = collections.OrderedDict()


class Version:
    """What a function could reach at one time: values, and other objects by their identity."""

    def __init__(self, values: list[Any], objects: list[Any]) -> None:
        self._key = values, list(map(id, objects))
        self._objects = objects  # While they live, no other takes their `id`.

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Version) and self._key == other._key

    def __hash__(self) -> int:
        return hash((len(self._key[0]), *self._key[1]))  # Comparing large arrays is quicker than hashing them.


def version(function: Any) -> Version:
    found = _Search().of(function)
    return _aliases.get(found, found)


def keep_version(function: Any, before: Version) -> None:
    """For after tracing: what that has itself changed, such as a log or a cache, is no reason to trace again."""
    if (after := _Search().of(function)) != before:
        _aliases[after] = before
        if len(_aliases) > _MOST_ALIASES:
            _aliases.popitem(last=False)


def _is_users(module: str | None) -> bool:
    return str(module).partition(".")[0] not in _LIBRARIES


def _is_local(function: Any) -> bool:
    """Whether it is outside the installed packages. In those, operators and strings would lead through all the code."""
    return isinstance(function, types.FunctionType) and "-packages" not in function.__code__.co_filename


def _names(code: Any, with_strings: bool) -> Iterator[str]:
    """The globals and attributes that code mentions, in its inner functions too. A string may be for `getattr`."""
    if isinstance(code, types.CodeType):
        yield from code.co_names
        yield from _names(code.co_consts, with_strings)
    elif isinstance(code, tuple):
        for constant in code:
            yield from _names(constant, with_strings)
    elif with_strings and isinstance(code, str):
        yield code


class _Search:
    def __init__(self) -> None:
        self._values: list[Any] = []
        self._objects: list[Any] = []
        self._seen: dict[int, tuple[int, Any]] = {}
        """By `id`, each value's place in the order of meeting, and the value."""
        self._names = {"__call__": None}  # A set that keeps its order.
        self._namespaces: list[Any] = []
        """The attributes of the objects and classes that were met, of which only those that code names count."""

    def of(self, function: Any) -> Version:
        waiting, followed = [function], set()
        while waiting:
            while waiting:
                waiting.extend(self._visit(waiting.pop()))
            for k, namespace in enumerate(self._namespaces):
                names = [name for name in self._names if name in namespace and (k, name) not in followed]
                followed.update((k, name) for name in names)
                waiting.extend(namespace[name] for name in names)
        return Version(self._values, self._objects)

    def _visit(self, value: Any) -> Iterable[Any]:
        """Notes a value, and gives those that it holds."""
        if type(value) in _PLAIN or isinstance(value, float | complex | np.generic):
            self._values.append((type(value), value if type(value) in _PLAIN else repr(value)))  # NaN equals no NaN.
            return ()
        if id(value) in self._seen:
            self._values.append(self._seen[id(value)][0])
            return ()
        self._seen[id(value)] = len(self._seen), value
        if isinstance(value, np.ndarray):
            self._values.append((value.shape, value.dtype, value.tobytes()))
            return ()
        if (parts := _parts(value)) is None:
            self._objects.append(value)
            parts = self._of_function(value) if isinstance(value, types.FunctionType) else _numbers(value)
        self._values.append((type(value), len(parts)))
        return parts + self._note_attributes(value)

    def _of_function(self, function: types.FunctionType) -> list[Any]:
        parts = [function.__defaults__, function.__kwdefaults__]
        for cell in function.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is not yet filled.
                parts.append(cell.cell_contents)
        if _is_users(function.__globals__.get("__name__")):
            names = dict.fromkeys(_names(function.__code__, _is_local(function)))
            self._names |= names
            parts += [function.__globals__[name] for name in names if name in function.__globals__]
        return parts

    def _note_attributes(self, value: Any) -> list[Any]:
        """Keeps those that count if they are named, and gives the operators, which count anyway."""
        classes = value.__mro__ if isinstance(value, type) else type(value).__mro__
        own = [vars(cls) for cls in classes if _is_users(cls.__module__)]
        self._namespaces += own
        if not isinstance(value, type):
            self._namespaces += [_slots(value, namespace) for namespace in own if "__slots__" in namespace]
        is_library = isinstance(value, types.ModuleType) and not _is_users(value.__name__)
        if hasattr(value, "__dict__") and not (is_library or isinstance(value, type | eqx.Module)):
            self._namespaces.append(vars(value))
        return [namespace[name] for namespace in own for name in _OPERATOR_NAMES if _is_local(namespace.get(name))]


def _slots(value: Any, of_class: Mapping[str, Any]) -> dict[str, Any]:
    slots = {}
    for name, member in of_class.items():
        if isinstance(member, types.MemberDescriptorType):
            with contextlib.suppress(AttributeError):  # It is not yet filled.
                slots[name] = member.__get__(value)
    return slots


def _is_a(value: Any, module: str, name: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _numbers(value: Any) -> list[Any]:
    """Those of a PyTorch tensor or of pandas' tables, which may change in place."""
    if _is_a(value, "pandas", "DataFrame"):
        return [array for _, column in value.items() for array in _numbers(column)]
    if _is_a(value, "pandas", "Series"):
        return [value.to_numpy()] if value.dtype.kind in "biuf" else []
    if _is_a(value, "torch", "Tensor"):
        with contextlib.suppress(RuntimeError, TypeError):  # NumPy cannot read it, and so neither can JAX.
            return [value.numpy(force=True)]
    return []


def _parts(value: Any) -> list[Any] | None:
    """What makes up a value whose own identity does not matter. None for any other."""
    match value:
        case list() | tuple() | set() | collections.deque() | collections.UserList():
            return list(value)
        case dict() | types.MappingProxyType() | collections.UserDict() | collections.ChainMap():
            return [*value, *value.values()]
        case eqx.Module():
            return list(vars(value).values())
        case types.MethodType():
            return [value.__func__, value.__self__]
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case property():
            return [value.fget]
        case staticmethod() | classmethod():
            return [value.__func__]
    return None
