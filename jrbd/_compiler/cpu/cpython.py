"""Writes a CPython builtin function in IR, so that no C compiler is needed."""

import ctypes
import functools
import sys
import sysconfig
from collections.abc import Callable
from typing import Any

import numpy as np

from jrbd._compiler.cpu import engine
from jrbd._compiler.cpu.ir import Code, Module

PARAMETERS = "ptr %self, ptr %args, i64 %count, ptr %keywords"
"""Those of a function that Python calls with `METH_FASTCALL | METH_KEYWORDS`."""
_CALLING_CONVENTION = 0x80 | 0x2

# Byte offsets in `PyObject`, and in NumPy's arrays and dtypes. They are stable, since extensions have them built in.
TYPE, DATA, RANK, SHAPE, DTYPE, FLAGS = 8, 16, 24, 32, 56, 64
DTYPE_LETTERS = 24
CONTIGUOUS_AND_ALIGNED = 0x101
_NEW_FROM_DESCR = 94  # The place of `PyArray_NewFromDescr` in the table of NumPy's C interface.


def letters(dtype: np.dtype) -> int:
    """A dtype's kind, type and byte order, as they lie in it. Equal dtypes need not be one object."""
    return int.from_bytes((dtype.kind + dtype.char + dtype.byteorder).encode(), "little")


@functools.cache
def layout_is_known() -> bool:
    if sys.implementation.name != "cpython" or sysconfig.get_config_var("Py_GIL_DISABLED") or np.intp(0).nbytes != 8:
        return False
    probe = np.zeros((2, 3))
    word = {at: ctypes.c_uint64.from_address(id(probe) + at).value for at in (TYPE, DATA, SHAPE, DTYPE)}
    half = {at: ctypes.c_int32.from_address(id(probe) + at).value for at in (RANK, FLAGS)}
    spelt = ctypes.c_int32.from_address(id(probe.dtype) + DTYPE_LETTERS).value & 0xFFFFFF
    found = word[TYPE], word[DATA], word[DTYPE], half[RANK], half[FLAGS], spelt
    expected = id(np.ndarray), probe.ctypes.data, id(probe.dtype), probe.ndim, probe.flags.num, letters(probe.dtype)
    return found == expected and tuple((ctypes.c_int64 * 2).from_address(word[SHAPE])) == probe.shape


@functools.cache
def _address_of(name: str) -> int:
    if name != "PyArray_NewFromDescr":
        return ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    table = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(np._core.multiarray._ARRAY_API, None)  # pyright: ignore
    return table[_NEW_FROM_DESCR]


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _Table(np.ndarray):
    """The builtin's `__self__`: the addresses and numbers that it uses. It keeps alive what they point to."""

    owned: list[Any]


class Writer:
    """A builtin's code. Addresses and sizes go in a table, so that builtins of one form share their machine code."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self._words: list[int] = []
        self._owned: list[Any] = []
        self._table = code.load("ptr", "%self", DATA, 8)

    def word(self, value: int, t: str = "i64") -> str:
        self._words.append(value)
        return self.code.load(t, self._table, 8 * len(self._words) - 8, 8)

    def object(self, value: Any) -> str:
        self._owned.append(value)
        return self.word(id(value), "ptr")

    def python(self, result: str, name: str, *args: str) -> str:
        """Calls a function of Python's or NumPy's C interface."""
        text = f"call {result} {self.word(_address_of(name), 'ptr')}({', '.join(args)})"
        if result != "void":
            return self.code.op(text)
        self.code.do(text)
        return ""

    def is_object(self, value: str, expected: Any) -> str:
        return self.code.op(f"icmp eq ptr {value}, {self.object(expected)}")

    def has_type(self, value: str, expected: type) -> str:
        return self.is_object(self.code.load("ptr", value, TYPE, 8), expected)

    def hold(self, value: str) -> None:
        self.python("void", "Py_IncRef", f"ptr {value}")

    def release(self, value: str) -> None:
        self.python("void", "Py_DecRef", f"ptr {value}")

    def checked(self, new: str, held: str | None = None) -> str:
        """A new reference. If there is none, an exception is set: lets go of `held` and passes the exception on."""
        with self.code.when(self.code.op(f"icmp eq ptr {new}, null"), is_rare=True):
            if held:
                self.release(held)
            self.code.do("ret ptr null")
        return new

    def empty(self, shape: list[str], dtype: np.dtype) -> str:
        """A new NumPy array, or null."""
        sizes, descriptor = self.code.on_stack(8 * len(shape)), self.object(dtype)
        for axis, size in enumerate(shape):
            self.code.store("i64", size, sizes, 8 * axis, 8)
        self.hold(descriptor)  # NumPy takes this reference.
        given = f"ptr {self.object(np.ndarray)}", f"ptr {descriptor}", f"i32 {len(shape)}", f"ptr {sizes}"
        return self.python("ptr", "PyArray_NewFromDescr", *given, "ptr null", "ptr null", "i32 0", "ptr null")

    def call_with_arguments(self, function: Callable[..., Any]) -> str:
        """What another function returns for the builtin's own arguments, or null."""
        arguments = "ptr %args", "i64 %count", "ptr %keywords"
        return self.python("ptr", "PyObject_Vectorcall", f"ptr {self.object(function)}", *arguments)

    def pass_on(self, function: Callable[..., Any]) -> None:
        """Ends the builtin with such a call, which takes its place on the stack."""
        result = self.call_with_arguments(function)
        self.code.lines[-1] = self.code.lines[-1].replace("= call", "= musttail call")
        self.code.do(f"ret ptr {result}")

    def builtin(self, name: str, module: Module) -> Callable[..., Any]:
        """The finished module's entry, as a Python function."""
        address = engine.address(engine.load(str(module), module.target))
        method = _Method(name.encode("ascii", "backslashreplace"), address, _CALLING_CONVENTION, b"Calls a kernel.")
        table = np.array(self._words, np.uint64).view(_Table)
        table.owned = [*self._owned, method]
        table.flags.writeable = False
        new = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
        return new(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(method), table, None)
