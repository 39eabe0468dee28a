"""Makes a front end's namespace out of jrbd's, so that every public function is in it without being listed."""

import abc
import functools
import inspect
import sys
import types
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax

import jrbd

_OPERATORS = {f"__{side}{name}__" for name in ("add", "sub", "mul", "truediv") for side in ("", "r")} | {"__neg__"}
_originals: dict[type, type] = {}


def methods_of(cls: type) -> dict[str, Any]:
    members = vars(cls).items()
    names = [n for n, x in members if callable(x) and (n in _OPERATORS or not n.startswith("_"))]
    return {n: method for n in names if inspect.isfunction(method := getattr(cls, n))}


def _subclass(cls: Any, members: dict[str, Any]) -> type:
    return types.new_class(cls.__name__, (cls,), exec_body=lambda namespace: namespace.update(members))


def _recast(value: Any, cls: type) -> Any:
    """The same fields in a related class."""
    if isinstance(value, tuple):
        return tuple.__new__(cls, value)
    new = object.__new__(cls)
    vars(new).update(vars(value))
    return new


def _recast_all(tree: Any, classes: dict[type, type]) -> Any:
    if type(tree) in classes:
        return _recast(tree, classes[type(tree)])
    if not isinstance(tree, tuple | list | dict):
        return tree
    return jax.tree.map(
        lambda x: _recast(x, classes[type(x)]) if type(x) in classes else x, tree, is_leaf=lambda x: type(x) in classes
    )


def is_argument(cls: Any) -> bool:
    """Whether functions take this class as a pytree of batchable arrays, as they take `Robot` and `Target`."""
    return hasattr(cls, "_core_shapes")


def plain(tree: Any) -> Any:
    """A pytree with jrbd's own classes in place of any front end's."""
    return _recast_all(tree, _originals)


class Mirror(abc.ABC):
    """One front end's version of each public name.

    A result with methods that compute, such as `Kinematics`, gets a subclass whose methods are the front end's too.
    `Robot` and the other classes are shared by all front ends, though with `converts_constructors` a name like `Target`
    is a function that makes one from the front end's arrays.
    """

    def __init__(self, module: str, *, converts_constructors: bool = False) -> None:
        self._module, self._converts_constructors = module, converts_constructors
        self._functions: dict[Any, Any] = {}
        self._classes: dict[type, type] = {}
        for cls in (getattr(jrbd, name) for name in jrbd.__all__):
            is_result = isinstance(cls, type) and issubclass(cls, tuple | eqx.Module) and not is_argument(cls)
            if is_result and methods_of(cls):
                self._classes[cls] = _subclass(cls, self.members(cls) | {"__module__": module, "__doc__": cls.__doc__})
                _originals[self._classes[cls]] = cls

    @abc.abstractmethod
    def call(self, fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a JAX function on this front end's arguments, and gives the result in this front end's arrays."""

    def members(self, cls: type) -> dict[str, Any]:
        """Those of this front end's subclass of a result."""
        return {name: self.function(method) for name, method in methods_of(cls).items()}

    def own(self, tree: Any) -> Any:
        """A pytree with this front end's classes in place of jrbd's."""
        return _recast_all(tree, self._classes)

    def function(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """This front end's version of any JAX function."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            if any(type(x) in _originals for x in args):
                args = plain(args)
            return self.own(self.call(fn, args, kwargs))

        return self.named(wrapper, fn)

    def named(self, wrapper: Callable[..., Any], fn: Callable[..., Any]) -> Callable[..., Any]:
        """The wrapper, as this front end's `fn`."""
        functools.update_wrapper(wrapper, fn, updated=())
        wrapper.__module__ = self._module
        return wrapper

    def namespace(self, source: types.ModuleType = jrbd) -> dict[str, Any]:
        return {name: self._version(getattr(source, name)) for name in source.__all__}

    def _version(self, value: Any) -> Any:
        if value is jrbd.spatial:
            module = types.ModuleType(f"{self._module}.spatial", value.__doc__)
            vars(module).update(self.namespace(value), __all__=value.__all__)
            for member in filter(inspect.isfunction, vars(module).values()):
                member.__module__ = module.__name__
            sys.modules[module.__name__] = module  # For `import` and for `pickle`.
            return module
        if value is jrbd.export:  # It takes any front end's arrays as examples.
            return value
        is_converted = self._converts_constructors and is_argument(value) and value not in (jrbd.Robot, jrbd.Plant)
        if inspect.isfunction(value) or is_converted:
            return self._functions.setdefault(value, self.function(value))  # An alias stays the same object.
        return self._classes.get(value, value) if isinstance(value, type) else value
