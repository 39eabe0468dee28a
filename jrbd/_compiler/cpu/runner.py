"""Calls a kernel's handler without XLA, standing in for its call frame and its thread pool. Written once, in IR.

Each thread lasts for one call, so there is no pool that a fork could leave without its threads.
"""

import ctypes
import functools
import os
from collections.abc import Callable, Sequence

from jrbd._compiler.cpu import engine, target
from jrbd._compiler.cpu.handler import API, BUFFER_DATA, CHUNKS, ENTRY, FRAME, NEXT
from jrbd._compiler.cpu.ir import Code, Module

_HAS_THREADS = os.name == "posix"
_MOST_THREADS = 64
_CHUNKS_FOR_A_THREAD = 4  # Starting and joining a thread takes as long as one or two chunks.
# Byte offsets in the arguments of the pool's services, and in the context that they share.
_CONTEXT, _FIRST, _SECOND = 16, 24, 32
_ALLOWED, _STARTED, _THREADS = 0, 8, 16


def thread_count() -> int:
    """How many threads may share a batch, the caller included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS) if _HAS_THREADS else 1


@functools.cache
def address() -> int:
    """Of `bool failed(void *handler, void **buffers, int64 operands, int64 results, int64 threads)`.

    `threads` exceeds 1 only for a batch's kernel. A handler fails only for want of memory.
    """
    module = Module(target.host())
    # A service that returns anything but null has failed. The handler then leaves the work to the threads that it has.
    with module.function("ptr %arguments", "ptr") as refuse:
        refuse.do("ret ptr %arguments")
    services = dict.fromkeys(API, refuse.name)
    if _HAS_THREADS:
        services |= {"ThreadPool_NumThreads": _define_count(module), "ThreadPool_Schedule": _define_schedule(module)}

    parameters = "ptr %handler, ptr %buffers, i64 %operands, i64 %results, i64 %threads"
    with module.function(parameters, "i32", ENTRY) as code:
        api = code.on_stack(max(API.values()) + 8)
        for name, service in services.items():
            code.store("ptr", service, api, API[name], 8)
        context = _context(code)
        error = code.op(f"call ptr %handler(ptr {_frame(code, api, context)})")
        if _HAS_THREADS:
            _join(code, context)
        failed = code.op(f"icmp ne ptr {error}, null")
        code.do(f"ret i32 {code.op(f'zext i1 {failed} to i32')}")
    return engine.address(engine.load(str(module), module.target))


def run(handler: int, operands: Sequence[int], results: Sequence[int], threads: int) -> None:
    """Calls a handler on the buffers at these addresses. Other Python threads run meanwhile."""
    buffers = (ctypes.c_void_p * (len(operands) + len(results)))(*operands, *results)
    if _function()(handler, buffers, len(operands), len(results), threads):
        raise MemoryError("There is no memory for a kernel's scratch.")


@functools.cache
def _function() -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 2, *[ctypes.c_int64] * 3)(address())


def _context(code: Code) -> str:
    """What the pool's services share: how many threads are allowed, and those that were started."""
    context = code.on_stack(_THREADS + 8 * _MOST_THREADS)
    code.store("i64", 0, context, _STARTED, 8)
    code.store("i64", 1, context, _ALLOWED, 8)
    with code.when(code.op("icmp sgt i64 %threads, 1")):
        chunks = code.entry(code.buffer(0), 2)
        worthwhile = code.op(f"udiv i64 {chunks}, {_CHUNKS_FOR_A_THREAD}")
        code.store("i64", code.minimum("%threads", worthwhile), context, _ALLOWED, 8)
    return context


def _frame(code: Code, api: str, context: str) -> str:
    """XLA's call frame. Of each buffer's description a handler reads the address alone, so no more of it exists."""
    frame = code.on_stack(FRAME["future"] + 8)
    count = code.op("add i64 %operands, %results")
    descriptions = code.op(f"alloca ptr, i64 {count}")
    with code.loop(count) as k:
        description = code.at(code.at("%buffers", k, 8), -BUFFER_DATA)
        code.store("ptr", description, code.at(descriptions, k, 8), 0, 8)
    members = {"extension": "null", "api": api, "context": context}
    members |= {"operands": descriptions, "results": code.at(descriptions, "%operands", 8)}
    for name, value in members.items():
        code.store("ptr", value, frame, FRAME[name], 8)
    return frame


def _define_count(module: Module) -> str:
    with module.function("ptr %arguments", "ptr") as code:
        allowed = code.load("i64", code.load("ptr", "%arguments", _CONTEXT, 8), _ALLOWED, 8)
        code.store("i64", allowed, code.load("ptr", "%arguments", _FIRST, 8), 0, 8)
        code.do("ret ptr null")
    return code.name


def _define_schedule(module: Module) -> str:
    with module.function("ptr %arguments", "ptr") as code:
        context, task, job = (code.load("ptr", "%arguments", at, 8) for at in (_CONTEXT, _FIRST, _SECOND))
        claimed = code.op(f"load atomic i64, ptr {code.at(job, NEXT)} monotonic, align 8")
        with code.when(code.op(f"icmp sge i64 {claimed}, {code.load('i64', job, CHUNKS, 8)}")):
            code.do("ret ptr %arguments")  # No work is left for another thread.
        started = code.load("i64", context, _STARTED, 8)
        thread = code.at(code.at(context, _THREADS), started, 8)
        error = code.call("i32", "pthread_create", *(("ptr", x) for x in (thread, "null", task, job)))
        with code.when(code.op(f"icmp ne i32 {error}, 0")):
            code.do("ret ptr %arguments")
        code.store("i64", code.op(f"add i64 {started}, 1"), context, _STARTED, 8)
        code.do("ret ptr null")
    return code.name


def _join(code: Code, context: str) -> None:
    """Once every thread has ended the results are complete, so the handler's future is not needed."""
    started = code.load("i64", context, _STARTED, 8)
    with code.when(code.op(f"icmp sgt i64 {started}, 0")), code.loop(started) as i:
        thread = code.load("ptr", code.at(context, i, 8), _THREADS, 8)
        code.call("i32", "pthread_join", ("ptr", thread), ("ptr", "null"))
