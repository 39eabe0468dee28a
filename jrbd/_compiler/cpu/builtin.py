"""A CPython builtin function that calls a kernel on NumPy arrays, written in IR so that no C compiler is needed.

It takes only what it can use as it is. For anything else it calls a Python function, which converts or complains.
It keeps no state between calls and writes to fresh arrays alone, so any number of threads may call it.
"""

import ctypes
import functools
import sys
import sysconfig
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jrbd._compiler.cpu import engine, handler, target
from jrbd._compiler.cpu.builtin_threads import define_threaded, thread_count
from jrbd._compiler.cpu.ir import SCALARS, Code, Module
from jrbd._compiler.cpu.launch import Launch
from jrbd._compiler.graph import FLOATS, Unsupported

# Byte offsets in `PyObject` and in NumPy's `PyArrayObject`. Compiled extensions have them built in, so they are stable.
_TYPE, _DATA, _RANK, _SHAPE, _DTYPE, _FLAGS = 8, 16, 24, 32, 56, 64
_CONTIGUOUS_AND_ALIGNED = 0x101
_METH_FASTCALL = 0x80


class Fixed(NamedTuple):
    """An argument that must be this very object, which is immutable. It stands for these inputs."""

    value: Any
    leaves: Sequence[np.ndarray]


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _Table(np.ndarray):
    """The builtin's `__self__`: the addresses that it uses. It keeps alive what they point to."""

    owned: list[Any]


@functools.cache
def _layout_is_known() -> bool:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED") or np.intp(0).nbytes != 8:
        return False
    probe = np.zeros((2, 3))
    word = {at: ctypes.c_uint64.from_address(id(probe) + at).value for at in (_TYPE, _DATA, _SHAPE, _DTYPE)}
    half = {at: ctypes.c_int32.from_address(id(probe) + at).value for at in (_RANK, _FLAGS)}
    found = word[_TYPE], word[_DATA], word[_DTYPE], half[_RANK], half[_FLAGS]
    expected = id(np.ndarray), probe.ctypes.data, id(probe.dtype), probe.ndim, probe.flags.num
    return found == expected and tuple((ctypes.c_int64 * 2).from_address(word[_SHAPE])) == probe.shape


class _Writer:
    """The builtin's code. No address is written into it, so it is the same in every process."""

    def __init__(self, code: Code, fallback: Callable[..., Any]) -> None:
        self.code, self.fallback = code, fallback
        self.addresses: list[int] = []
        self.owned: list[Any] = []
        self._table = code.load("ptr", "%self", _DATA, 8)

    def address(self, address: int) -> str:
        self.addresses.append(address)
        return self.code.load("ptr", self._table, 8 * len(self.addresses) - 8, 8)

    def object(self, value: Any) -> str:
        self.owned.append(value)
        return self.address(id(value))

    def python(self, result: str, name: str, *args: str) -> str:
        """Calls a function of Python's stable interface."""
        function = self.address(ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0)
        text = f"call {result} {function}({', '.join(args)})"
        if result != "void":
            return self.code.op(text)
        self.code.do(text)
        return ""

    def is_object(self, value: str, expected: Any) -> str:
        return self.code.op(f"icmp eq ptr {value}, {self.object(expected)}")

    def require(self, condition: str) -> None:
        self.code.do(f"br i1 {condition}, label %{(following := self.code.label())}, label %fallback")
        self.code.begin(following)

    def array(self, value: str, spec: Any) -> str:
        """The data of an array that is exactly as the kernel expects it."""
        code = self.code
        self.require(self.is_object(code.load("ptr", value, _TYPE, 8), np.ndarray))
        self.require(self.is_object(code.load("ptr", value, _DTYPE, 8), np.dtype(spec.dtype.char)))
        flags = code.op(f"and i32 {code.load('i32', value, _FLAGS, 4)}, {_CONTIGUOUS_AND_ALIGNED}")
        self.require(code.op(f"icmp eq i32 {flags}, {_CONTIGUOUS_AND_ALIGNED}"))
        self.require(code.op(f"icmp eq i32 {code.load('i32', value, _RANK, 4)}, {len(spec.shape)}"))
        for axis, size in enumerate(spec.shape):
            actual = code.load("i64", code.load("ptr", value, _SHAPE, 8), 8 * axis, 8)
            self.require(code.op(f"icmp eq i64 {actual}, {size}"))
        return code.load("ptr", value, _DATA, 8)

    def argument(self, value: str, spec: Any) -> str:
        """The data of an array, or of a Python float where one float is expected."""
        if spec.shape or spec.dtype.name not in FLOATS:
            return self.array(value, spec)
        code, t = self.code, SCALARS[spec.dtype.name]
        slot, kind = code.on_stack(spec.dtype.itemsize), code.load("ptr", value, _TYPE, 8)
        is_float = self.is_object(kind, float)
        if t == "double":
            is_float = code.op(f"or i1 {is_float}, {self.is_object(kind, np.float64)}")
        with code.when(is_float):
            number = self.python("double", "PyFloat_AsDouble", f"ptr {value}")
            code.store(t, number if t == "double" else code.op(f"fptrunc double {number} to float"), slot)
        with code.when(code.op(f"xor i1 {is_float}, 1")):
            code.store(t, code.load(t, self.array(value, spec)), slot)
        return slot

    def call(self, function: Callable[..., Any], arguments: str) -> str:
        return self.python("ptr", "PyObject_CallObject", f"ptr {self.object(function)}", f"ptr {arguments}")

    def checked(self, new: str, held: str | None = None) -> str:
        """A new reference. If there is none, an exception is set: lets go of `held` and passes the exception on."""
        with self.code.when(self.code.op(f"icmp eq ptr {new}, null"), is_rare=True):
            if held:
                self.python("void", "Py_DecRef", f"ptr {held}")
            self.code.do("ret ptr null")
        return new

    def empty(self, spec: Any, held: str | None = None) -> str:
        arguments = self.object((spec.shape, np.dtype(spec.dtype.char)))
        return self.checked(self.call(np.empty, arguments), held)

    def run(self, launch: Launch, inputs: Sequence[str], outputs: Sequence[str], held: str) -> None:
        code = self.code
        operands = [
            inputs[x] if isinstance(x, int) else code.load("ptr", self.object(x), _DATA, 8) for x in launch.operands
        ]
        results = [code.load("ptr", outputs[k], _DATA, 8) for k in launch.results]
        entry = self.address(launch.handler)
        if launch.is_long and (threads := thread_count()) > 1:
            entry, operands = define_threaded(code.module, len(operands)), [*operands, entry, self.address(threads)]
        thread = self.python("ptr", "PyEval_SaveThread") if launch.is_long else None
        failed = handler.call_without_xla(code, entry, operands, results)
        if thread:
            self.python("void", "PyEval_RestoreThread", f"ptr {thread}")
        with code.when(failed, is_rare=True):
            self.python("void", "Py_DecRef", f"ptr {held}")
            code.do(f"ret ptr {self.python('ptr', 'PyErr_NoMemory')}")

    def write_fallback(self) -> None:
        code = self.code
        code.begin("fallback")
        arguments = self.checked(self.python("ptr", "PyTuple_New", "i64 %count"))
        with code.when(code.op("icmp sgt i64 %count, 0")), code.loop("%count") as i:
            item = code.load("ptr", code.at("%args", i, 8), 0, 8)
            self.python("void", "Py_IncRef", f"ptr {item}")
            self.python("i32", "PyTuple_SetItem", f"ptr {arguments}", f"i64 {i}", f"ptr {item}")
        self.finish(self.call(self.fallback, arguments), arguments)

    def finish(self, result: str, held: str) -> None:
        self.python("void", "Py_DecRef", f"ptr {held}")
        self.code.do(f"ret ptr {result}")


def builtin(
    name: str,
    launch: Launch,
    parameters: Sequence[Fixed | None],
    ins: Sequence[Any],
    outs: Sequence[Any],
    *,
    unflatten: Callable[..., Any] | None,
    fallback: Callable[..., Any],
) -> Callable[..., Any]:
    """The function that makes a launch.

    Args:
        parameters: For each argument, None if it is the next input.
        ins, outs: The shapes and dtypes.
        unflatten: Makes the result from the outputs, given one by one. None if the one output is the result.
        fallback: Takes the arguments when they are not exactly as expected.
    """
    if not _layout_is_known():
        raise Unsupported("the layout of this Python's objects is not known")
    module = Module(target.host())
    with module.function("ptr %self, ptr %args, i64 %count", "ptr", handler.ENTRY) as code:
        writer, inputs = _Writer(code, fallback), []
        writer.require(code.op(f"icmp eq i64 %count, {len(parameters)}"))
        for i, fixed in enumerate(parameters):
            value = code.load("ptr", "%args", 8 * i, 8)
            if fixed is None:
                inputs.append(writer.argument(value, ins[len(inputs)]))
                continue
            writer.require(writer.is_object(value, fixed.value))
            for leaf in fixed.leaves:
                inputs.append(writer.array(writer.object(leaf), ins[len(inputs)]))
        if unflatten is None:
            result = writer.empty(outs[0])
            writer.run(launch, inputs, [result], result)
            code.do(f"ret ptr {result}")
        else:
            held, outputs = writer.checked(writer.python("ptr", "PyTuple_New", f"i64 {len(outs)}")), []
            for k, spec in enumerate(outs):
                outputs.append(writer.empty(spec, held))
                writer.python("i32", "PyTuple_SetItem", f"ptr {held}", f"i64 {k}", f"ptr {outputs[k]}")
            writer.run(launch, inputs, outputs, held)
            writer.finish(writer.call(unflatten, held), held)
        writer.write_fallback()

    address = engine.address(engine.load(str(module), module.target))
    method = _Method(name.encode("ascii", "backslashreplace"), address, _METH_FASTCALL, b"A captured function.")
    table = np.array(writer.addresses, np.uint64).view(_Table)
    table.owned = [*writer.owned, method]
    table.flags.writeable = False
    new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    return new(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(method), table, None)
