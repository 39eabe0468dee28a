"""The function that XLA calls, in IR so that no C compiler is needed. It shares a batch out over XLA's thread pool.

Byte offsets follow jaxlib's `include/xla/ffi/api/c_api.h`.
"""

import contextlib
import functools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from jrbd._compiler.cpu.ir import Code, Module
from jrbd._compiler.cpu.plan import ALIGNMENT
from jrbd._compiler.graph.nodes import Unsupported

ENTRY = "handler"
_STACK_BYTES = 32 * 1024  # Some systems give a thread only 512 KB.

FRAME = {"extension": 8, "api": 16, "context": 24, "operands": 72, "results": 112, "future": 168}
BUFFER_DATA = 24
API = {"Error_Create": 48, "Error_Destroy": 64, "ThreadPool_Schedule": 136, "ThreadPool_NumThreads": 144}
API |= {"Future_Create": 152, "Future_SetAvailable": 160}
_RESOURCE_EXHAUSTED = 8

# A job lives on the heap until its last worker lets go of it. Its copy of the buffers' addresses comes last.
NEXT, _UNFINISHED, _OWNERS, CHUNKS, _JOB_API, _FUTURE, _BUFFERS = range(0, 56, 8)

# The members that the offsets above count on, in their order.
_LAYOUT = {
    "CallFrame": "struct_size extension_start api ctx stage args rets attrs future",
    "Args": "struct_size extension_start size types args",
    "Rets": "struct_size extension_start size types rets",
    "Attrs": "struct_size extension_start size types names attrs",
    "Buffer": "struct_size extension_start dtype data",
    "Metadata": "struct_size api_version traits",
    "ThreadPool_Schedule_Args": "struct_size extension_start ctx task data",
    "ThreadPool_NumThreads_Args": "struct_size extension_start ctx num_threads",
    "Error_Create_Args": "struct_size extension_start message errc",
}


@functools.cache
def api_version() -> int:
    """The minor version of the installed interface. Raises `Unsupported` if its layout is not the known one."""
    try:
        header = (Path(jax.ffi.include_dir()) / "xla/ffi/api/c_api.h").read_text(encoding="utf-8")
    except OSError:
        header = ""
    return checked_version(header)


def checked_version(header: str) -> int:
    header = re.sub(r"//.*", "", header)
    structs = dict(re.findall(r"struct XLA_FFI_(\w+) \{(.*?)\}", header, re.S))
    members = {name: re.findall(r"(\w+)\)?;", body) for name, body in structs.items()}
    version = re.search(r"#define XLA_FFI_API_MAJOR 0\s+.*?#define XLA_FFI_API_MINOR (\d+)", header, re.S)
    functions = dict(enumerate(members.get("Api", ()), 2))
    is_known = all(functions.get(offset // 8) == f"XLA_FFI_{name}" for name, offset in API.items())
    is_known &= all(members.get(name, [])[: len(known.split())] == known.split() for name, known in _LAYOUT.items())
    if not (version and is_known):
        raise Unsupported(f"the foreign function interface of JAX {jax.__version__} has a layout that is not known")
    return int(version[1])


def _call_api(code: Code, api: str, name: str, *fields: tuple[str, Any]) -> tuple[str, str]:
    """The error that a function of XLA's returns, and the last member of its arguments."""
    for k, (t, value) in enumerate([("i64", 16 + 8 * len(fields)), ("ptr", "null"), *fields]):
        code.store(t, value, "%arguments", 8 * k, 8)
    result = "void" if name == "Error_Destroy" else "ptr"
    call = f"call {result} {code.load('ptr', api, API[name], 8)}(ptr %arguments)"
    if result == "void":
        code.do(call)
        return "", ""
    return code.op(call), code.load("ptr", "%arguments", 8 + 8 * len(fields), 8)


def _failed(code: Code, api: str, error: str) -> str:
    failed = code.op(f"icmp ne ptr {error}, null")
    with code.when(failed):
        _call_api(code, api, "Error_Destroy", ("ptr", error))
    return failed


@contextlib.contextmanager
def _handler(module: Module, operands: int, results: int, stack: int = 0) -> Iterator[Code]:
    """Answers XLA's query for the handler's version, and gathers the buffers' addresses in `%buffers`."""
    with module.function("ptr %frame", "ptr", ENTRY) as code:
        code.do(f"%buffers = alloca ptr, i32 {operands + results}")
        code.do("%arguments = alloca i64, i32 8")
        code.do(f"%stack = alloca i8, i32 {max(stack, 8)}, align {ALIGNMENT}")
        extension = code.load("ptr", "%frame", FRAME["extension"])
        with code.when(code.op(f"icmp ne ptr {extension}, null")):
            is_query = code.op(f"icmp eq i32 {code.load('i32', extension, 8)}, 1")
            with code.when(is_query):
                metadata = code.load("ptr", extension, 24)
                code.store("<4 x i32>", f"<i32 0, i32 {api_version()}, i32 0, i32 0>", metadata, 24)
                code.store("i64", 0, metadata, 40)
                code.do("ret ptr null")
        for part, first, count in (("operands", 0, operands), ("results", operands, results)):
            array = code.load("ptr", "%frame", FRAME[part])
            for k in range(count):
                code.store(
                    "ptr", code.load("ptr", code.load("ptr", array, 8 * k), BUFFER_DATA), "%buffers", 8 * (first + k)
                )
        yield code
        code.do("ret ptr null")


def _allocate(code: Code, size: int) -> tuple[str, str]:
    """Memory to free later, which may be null, and an aligned address in it."""
    memory = code.call("ptr", "malloc", ("i64", size + ALIGNMENT))
    return memory, code.call("ptr", "llvm.ptrmask.p0.i64", ("ptr", code.at(memory, ALIGNMENT)), ("i64", -ALIGNMENT))


def _allocate_or_fail(code: Code, size: int) -> tuple[str, str]:
    memory, aligned = _allocate(code, size)
    with code.when(code.op(f"icmp eq ptr {memory}, null")):
        message = code.module.string(f"jrbd: no memory for a kernel's {size} bytes of scratch")
        api = code.load("ptr", "%frame", FRAME["api"])
        code.do(f"ret ptr {_call_api(code, api, 'Error_Create', ('ptr', message), ('i64', _RESOURCE_EXHAUSTED))[0]}")
    return memory, aligned


def _free(code: Code, memory: str) -> None:
    code.call("void", "free", ("ptr", memory))


def define_single(module: Module, run: str, operands: int, results: int, scratch: int) -> None:
    on_stack = scratch <= _STACK_BYTES
    with _handler(module, operands, results, scratch * on_stack) as code:
        memory, aligned = (None, "%stack") if on_stack else _allocate_or_fail(code, scratch)
        code.do(f"call void {run}(ptr {aligned}, ptr %buffers)")
        if memory:
            _free(code, memory)


def _add(code: Code, job: str, field: int, amount: Any) -> str:
    """Adds to a counter atomically, and gives its value before."""
    return code.op(f"atomicrmw add ptr {code.at(job, field)}, i64 {amount} acq_rel")


def _release(code: Code, job: str) -> None:
    with code.when(code.op(f"icmp eq i64 {_add(code, job, _OWNERS, -1)}, 1")):
        _free(code, job)


def _finish_one(code: Code, job: str) -> None:
    with code.when(code.op(f"icmp eq i64 {_add(code, job, _UNFINISHED, -1)}, 1")):
        _call_api(code, code.load("ptr", job, _JOB_API), "Future_SetAvailable", ("ptr", code.load("ptr", job, _FUTURE)))


def define_batch(module: Module, setup: str, chunk: str, operands: int, results: int, scratch: int) -> None:
    """Workers, the caller among them, claim chunks from a counter. Nobody spins or blocks.

    The caller holds one extra unfinished chunk. If others are still at work when it runs out, it makes a future and
    lets that chunk go; whoever finishes last then sets the future. A worker touches no buffer before it has a chunk.
    """
    with module.function("ptr %s, ptr %job") as work:
        work.do("%arguments = alloca i64, i32 8")
        work.do("%is_ready = alloca i1")
        work.do("store i1 false, ptr %is_ready")
        buffers, chunks, claimed = work.at("%job", _BUFFERS), work.load("i64", "%job", CHUNKS), []

        def claim() -> str:
            claimed.append(_add(work, "%job", NEXT, 1))
            return work.op(f"icmp slt i64 {claimed[0]}, {chunks}")

        with work.repeat(claim):
            with work.when(work.op(f"xor i1 {work.load('i1', '%is_ready')}, 1")):
                work.do(f"call void {setup}(ptr %s, ptr {buffers})")
                work.do("store i1 true, ptr %is_ready")
            work.do(f"call void {chunk}(ptr %s, ptr {buffers}, i64 {claimed[0]})")
            _finish_one(work, "%job")

    with module.function("ptr %job") as helper:
        memory, aligned = _allocate(helper, scratch)
        with helper.when(helper.op(f"icmp ne ptr {memory}, null")):
            helper.do(f"call void {work.name}(ptr {aligned}, ptr %job)")
            _free(helper, memory)
        _release(helper, "%job")

    with _handler(module, operands, results) as code:
        api, context = (code.load("ptr", "%frame", FRAME[name]) for name in ("api", "context"))
        memory, aligned = _allocate_or_fail(code, scratch)
        job = code.call("ptr", "malloc", ("i64", _BUFFERS + 8 * (operands + results)))
        chunks = code.entry(code.buffer(0), 2)
        with code.when(code.op(f"icmp eq ptr {job}, null")):
            code.do(f"call void {setup}(ptr {aligned}, ptr %buffers)")
            with code.loop(chunks) as index:
                code.do(f"call void {chunk}(ptr {aligned}, ptr %buffers, i64 {index})")
            _free(code, memory)
            code.do("ret ptr null")
        for field, value in (
            (NEXT, 0),
            (_UNFINISHED, code.op(f"add i64 {chunks}, 1")),
            (_OWNERS, 1),
            (CHUNKS, chunks),
        ):
            code.store("i64", value, job, field, 8)
        code.store("ptr", api, job, _JOB_API, 8)
        code.copy(code.at(job, _BUFFERS), "%buffers", 8 * (operands + results))
        with code.when(code.op(f"icmp sgt i64 {chunks}, 1")):
            code.store("i64", 1, "%stack")
            _failed(code, api, _call_api(code, api, "ThreadPool_NumThreads", ("ptr", context), ("ptr", "%stack"))[0])
            workers = code.minimum(code.load("i64", "%stack"), chunks)
            with code.when(code.op(f"icmp sgt i64 {workers}, 1")), code.loop(workers, start=1):
                _add(code, job, _OWNERS, 1)
                error = _call_api(
                    code, api, "ThreadPool_Schedule", ("ptr", context), ("ptr", helper.name), ("ptr", job)
                )
                with code.when(_failed(code, api, error[0])):
                    _add(code, job, _OWNERS, -1)
        code.do(f"call void {work.name}(ptr {aligned}, ptr {job})")
        _free(code, memory)
        with code.when(code.op(f"icmp sgt i64 {_add(code, job, _UNFINISHED, 0)}, 1")):
            future = _call_api(code, api, "Future_Create", ("ptr", "null"))[1]
            code.store("ptr", future, job, _FUTURE, 8)
            code.store("ptr", future, "%frame", FRAME["future"], 8)
            _finish_one(code, job)
        _release(code, job)
