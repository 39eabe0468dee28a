"""A builtin function that makes a launch on arguments of one pattern, and passes any others on to another function.

Its kernel writes to fresh arrays alone, so any number of threads may call it.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jrbd._compiler.cpu import cpython, handler, runner, target
from jrbd._compiler.cpu.ir import SCALARS, Code, Module
from jrbd._compiler.cpu.launch import Launch, Shape
from jrbd._compiler.cpu.patterns import Arguments, Array, Fields, Items, Number, Pattern, Same
from jrbd._compiler.graph.nodes import FLOATS, Unsupported

_EQUAL = 2  # Python's `Py_EQ`.
_MOST_CONVERTED_BYTES = 32 * 1024  # They are on the stack, of which some systems give a thread only 512 KB.
_MOST_WATCHED_BYTES = 32 * 1024


class Watch(NamedTuple):
    """A check of values, which a builtin skips while these inputs hold what they held when it last passed."""

    inputs: Sequence[int]
    check: Callable[..., bool]
    """Takes the builtin's arguments, and says whether they passed."""


def builtin(
    name: str,
    launch: Launch,
    arguments: Arguments,
    result: Any,
    otherwise: Callable[..., Any],
    *,
    batches: Sequence[Shape] = (),
    watch: Watch | None = None,
    takes_any_float: bool = False,
) -> Callable[..., Any]:
    """Raises `Unsupported` if these arguments need more preparation than machine code gives them.

    Args:
        result: The structure of what it returns, whose leaves are the launch's outputs.
        batches: Those that the launch was made for. If each is the whole batch or a single problem, any size will do.
        takes_any_float: Whether Python's floats and NumPy's float64 numbers may stand for each other.
    """
    if not cpython.layout_is_known():
        raise Unsupported("the layout of this Python's objects is not known")
    if not launch.handler or any(operand.spread for operand in launch.operands):
        raise Unsupported("its batch is empty, or must be filled out")
    module = Module(target.host())
    with module.function(cpython.PARAMETERS, "ptr", handler.ENTRY) as code:
        writer = _Call(code, launch, _resizable(launch.batch, batches), watch, takes_any_float)
        writer.match_all(arguments)
        if watch:
            writer.check(watch)
        writer.compute(arguments.constants, result)
        code.begin("otherwise")
        writer.pass_on(otherwise)
    return writer.builtin(name, module)


def _resizable(whole: Shape, batches: Sequence[Shape]) -> set[int]:
    """The inputs whose batch axes may have any sizes that agree."""
    if not whole or not all(batch == whole or math.prod(batch) == 1 for batch in batches):
        return set()
    return {i for i, batch in enumerate(batches) if batch == whole}


class _Call(cpython.Writer):
    def __init__(
        self, code: Code, launch: Launch, resizable: set[int], watch: Watch | None, takes_any_float: bool
    ) -> None:
        super().__init__(code)
        self._launch, self._resizable, self._takes_any_float = launch, resizable, takes_any_float
        self._read = launch.inputs.union(watch.inputs if watch else ())
        self._given: dict[int, tuple[str, int]] = {}
        """The address and the size in bytes of each input that has been matched, as it was given."""
        self._data: dict[int, str] = {}
        """Its address in the kernel's precision."""
        self._arrays: list[str] = []
        self._batch: list[str] = []
        self._converted_bytes = 0

    def require(self, condition: str) -> None:
        following = self.code.label()
        self.code.do(f"br i1 {condition}, label %{following}, label %otherwise")
        self.code.begin(following)

    def require_equal(self, t: str, actual: str, expected: Any) -> None:
        self.require(self.code.op(f"icmp eq {t} {actual}, {expected}"))

    def match_all(self, arguments: Arguments) -> None:
        self.require_equal("i64", "%count", len(arguments.values) - len(arguments.keywords))
        self.require(self.code.op(f"icmp {'ne' if arguments.keywords else 'eq'} ptr %keywords, null"))
        if arguments.keywords:
            self._items("%keywords", Items(tuple, list(map(Same, arguments.keywords))))
        # Calls of one function most often differ in an option, such as a frame, and a robot takes longest to check.
        costs = [Same, Number, Array, Items, Fields]
        for i, pattern in sorted(enumerate(arguments.values), key=lambda pair: costs.index(type(pair[1]))):
            self._match(self.code.load("ptr", "%args", 8 * i, 8), pattern)

    def _match(self, value: str, pattern: Pattern) -> None:
        match pattern:
            case Same():
                self._same(value, pattern)
            case Number():
                self._number(value, pattern)
            case Array():
                self._array(value, pattern)
            case Items():
                self._items(value, pattern)
            case Fields():
                self._fields(value, pattern)

    def _same(self, value: str, pattern: Same) -> None:
        code, is_identical = self.code, self.is_object(value, pattern.value)
        if not pattern.or_equal:
            self.require(is_identical)
            return
        with code.when(code.op(f"xor i1 {is_identical}, 1")):
            self.require(self.has_type(value, type(pattern.value)))
            operands = f"ptr {value}", f"ptr {self.object(pattern.value)}"
            answer = self.python("i32", "PyObject_RichCompareBool", *operands, f"i32 {_EQUAL}")
            with code.when(code.op(f"icmp slt i32 {answer}, 0"), is_rare=True):
                self.python("void", "PyErr_Clear")
            self.require_equal("i32", answer, 1)

    def _items(self, value: str, pattern: Items) -> None:
        kind = "PyList" if pattern.type is list else "PyTuple"
        self.require(self.has_type(value, pattern.type))
        self.require_equal("i64", self.python("i64", f"{kind}_Size", f"ptr {value}"), len(pattern.items))
        for i, item in enumerate(pattern.items):
            self._match(self.python("ptr", f"{kind}_GetItem", f"ptr {value}", f"i64 {i}"), item)

    def _fields(self, value: str, pattern: Fields) -> None:
        self.require(self.has_type(value, pattern.type))
        if pattern.type is not dict:
            value = self.checked(self.python("ptr", "PyObject_GenericGetDict", f"ptr {value}", "ptr null"))
            self.release(value)  # Its owner holds it.
        self.require_equal("i64", self.python("i64", "PyDict_Size", f"ptr {value}"), len(pattern.fields))
        for key, field in pattern.fields.items():
            item = self.python("ptr", "PyDict_GetItem", f"ptr {value}", f"ptr {self.object(key)}")
            self.require(self.code.op(f"icmp ne ptr {item}, null"))
            self._match(item, field)

    def _number(self, value: str, pattern: Number) -> None:
        code, dtype = self.code, self._launch.dtypes[pattern.input]
        if self._takes_any_float:
            self.require(code.op(f"or i1 {self.has_type(value, float)}, {self.has_type(value, np.float64)}"))
        else:
            self.require(self.has_type(value, pattern.type))
        slot = code.on_stack(8)
        code.store("double", self.python("double", "PyFloat_AsDouble", f"ptr {value}"), slot, 0, 8)
        self._given[pattern.input] = slot, 8
        self._data[pattern.input] = self._converted(slot, 1, np.dtype(float), dtype)

    def _array(self, value: str, pattern: Array) -> None:
        code, dtype = self.code, self._launch.dtypes[pattern.input]
        self.require(self.has_type(value, np.ndarray))
        letters = code.load("i32", code.load("ptr", value, cpython.DTYPE, 8), cpython.DTYPE_LETTERS, 4)
        self.require_equal("i32", code.op(f"and i32 {letters}, {0xFFFFFF}"), cpython.letters(pattern.dtype))
        self.require_equal("i32", code.load("i32", value, cpython.RANK, 4), len(pattern.shape))
        shape = code.load("ptr", value, cpython.SHAPE, 8)
        sizes = [code.load("i64", shape, 8 * axis, 8) for axis in range(len(pattern.shape))]
        rank = len(self._launch.batch) if pattern.input in self._resizable else 0
        self._batch = self._batch or sizes[:rank]
        for size, expected in zip(sizes, [*self._batch[:rank], *map(self.word, pattern.shape[rank:])]):
            self.require_equal("i64", size, expected)
        if pattern.input not in self._read:
            return
        flags = code.op(f"and i32 {code.load('i32', value, cpython.FLAGS, 4)}, {cpython.CONTIGUOUS_AND_ALIGNED}")
        self.require_equal("i32", flags, cpython.CONTIGUOUS_AND_ALIGNED)
        if rank and pattern.dtype != dtype:
            raise Unsupported("a whole batch must be converted")
        data = code.load("ptr", value, cpython.DATA, 8)
        self._given[pattern.input] = data, math.prod(pattern.shape) * pattern.dtype.itemsize
        self._data[pattern.input] = self._converted(data, math.prod(pattern.shape), pattern.dtype, dtype)
        self._arrays.append(value)

    def _converted(self, data: str, size: int, given: np.dtype, needed: np.dtype) -> str:
        """Numbers in the kernel's precision, as when a robot's float64 leaves meet a float32 state."""
        if given == needed:
            return data
        self._converted_bytes += size * needed.itemsize
        is_float = given.isnative and given.name in FLOATS and needed.name in FLOATS
        if not is_float or self._converted_bytes > _MOST_CONVERTED_BYTES:
            raise Unsupported(f"{size} numbers must be converted from {given} to {needed}")
        code, before, after = self.code, SCALARS[given.name], SCALARS[needed.name]
        copy = code.on_stack(size * needed.itemsize)
        with code.loop(size) as i:
            number = code.load(before, code.at(data, i, given.itemsize))
            number = code.op(f"{'fpext' if after == 'double' else 'fptrunc'} {before} {number} to {after}")
            code.store(after, number, code.at(copy, i, needed.itemsize))
        return copy

    def check(self, watch: Watch) -> None:
        code, given = self.code, [self._given[i] for i in watch.inputs if i in self._given]
        if self._resizable.intersection(watch.inputs) or sum(size for _, size in given) > _MOST_WATCHED_BYTES:
            self.release(self.checked(self.call_with_arguments(watch.check)))
            return
        has_passed = self._constant(np.zeros(1, bool))
        copies = [self._constant(np.zeros(size, np.uint8)) for _, size in given]
        is_known = code.load("i1", has_passed)
        for (data, size), copy in zip(given, copies):
            order = code.call("i32", "memcmp", ("ptr", data), ("ptr", copy), ("i64", self.word(size)))
            is_known = code.op(f"and i1 {is_known}, {code.op(f'icmp eq i32 {order}, 0')}")
        with code.when(code.op(f"xor i1 {is_known}, 1")):
            verdict = self.checked(self.call_with_arguments(watch.check))
            code.store("i1", self.is_object(verdict, True), has_passed)
            self.release(verdict)
            for (data, size), copy in zip(given, copies):
                code.copy(copy, data, self.word(size))

    def _constant(self, array: np.ndarray) -> str:
        return self.code.load("ptr", self.object(array), cpython.DATA, 8)

    def _header(self, example: np.ndarray) -> str:
        """That of a batch of the sizes that the arguments have. No operand is repeated, so its first three count."""
        code, count = self.code, "1"
        for size in self._batch:
            count = code.op(f"mul i64 {count}, {size}")
        last = code.op(f"sub i64 {count}, 1")
        self.require(code.op(f"icmp ult i64 {last}, {2**31 - 1}"))
        length = self.word(int(example[1]))
        chunks = code.op(f"add i64 {code.op(f'udiv i64 {last}, {length}')}, 1")
        header = code.on_stack(example.nbytes)
        code.copy(header, self._constant(example), example.nbytes)
        for at, number in ((0, count), (8, chunks)):
            code.store("i32", code.op(f"trunc i64 {number} to i32"), header, at, 4)
        return header

    def _operands(self, constants: dict[int, Any]) -> list[str]:
        if self._resizable & constants.keys():
            raise Unsupported("a batch is no argument")
        operands = []
        for source, _ in self._launch.operands:
            if isinstance(source, np.ndarray):
                is_header = self._batch and not operands
                operands.append(self._header(source) if is_header else self._constant(source))
            elif source in constants:
                operands.append(self._constant(np.require(constants[source], self._launch.dtypes[source], ["C", "A"])))
            else:
                operands.append(self._data[source])
        return operands

    def compute(self, constants: dict[int, Any], result: Any) -> None:
        """Makes the outputs, runs the kernel and returns the result."""
        operands, outs = self._operands(constants), self._launch.outs
        batch = self._batch or list(map(self.word, self._launch.batch))
        shapes = [[*batch, *map(self.word, shape)] for shape, _ in outs]
        if result == jax.tree.structure(0):
            output = self.checked(self.empty(shapes[0], outs[0][1]))
            self._run(operands, [output], output)
            self.code.do(f"ret ptr {output}")
            return
        held, outputs = self.checked(self.python("ptr", "PyTuple_New", f"i64 {len(outs)}")), []
        for k, (shape, (_, dtype)) in enumerate(zip(shapes, outs)):
            outputs.append(self.checked(self.empty(shape, dtype), held))
            self.python("i32", "PyTuple_SetItem", f"ptr {held}", f"i64 {k}", f"ptr {outputs[k]}")
        self._run(operands, outputs, held)
        tree = self.python("ptr", "PyObject_CallOneArg", f"ptr {self.object(result.unflatten)}", f"ptr {held}")
        self.release(held)
        self.code.do(f"ret ptr {tree}")

    def _run(self, operands: Sequence[str], outputs: Sequence[str], held: str) -> None:
        code, launch = self.code, self._launch
        results = [code.load("ptr", outputs[k], cpython.DATA, 8) for k in launch.results]
        buffers = code.on_stack(8 * (len(operands) + len(results)))
        for k, address in enumerate([*operands, *results]):
            code.store("ptr", address, buffers, 8 * k, 8)
        given = f"ptr {self.word(launch.handler, 'ptr')}, ptr {buffers}, i64 {len(operands)}, i64 {len(results)}"
        call = f"call i32 {self.word(runner.address(), 'ptr')}({given}, i64 {self.word(launch.threads)})"
        if launch.is_long:
            for array in self._arrays:  # Another thread may take one out of its list meanwhile.
                self.hold(array)
            thread = self.python("ptr", "PyEval_SaveThread")
            failed = code.op(call)
            self.python("void", "PyEval_RestoreThread", f"ptr {thread}")
            for array in self._arrays:
                self.release(array)
        else:
            failed = code.op(call)
        with code.when(code.op(f"icmp ne i32 {failed}, 0"), is_rare=True):
            self.release(held)
            code.do(f"ret ptr {self.python('ptr', 'PyErr_NoMemory')}")
