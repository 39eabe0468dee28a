"""Stands in for XLA's thread pool when a builtin calls a batch's handler. Each thread lasts for one call."""

import os

from jrbd._compiler.cpu.handler import _API, _BUFFER_DATA, _CHUNKS, _FRAME, _NEXT
from jrbd._compiler.cpu.ir import Module

_MOST_THREADS = 64
# Byte offsets in the arguments of the pool's services, and in the context that they share.
_CONTEXT, _FIRST, _SECOND = 16, 24, 32
_ALLOWED, _STARTED, _THREADS = 0, 8, 16


def thread_count() -> int:
    """How many threads may share a batch, the caller included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _MOST_THREADS) if os.name == "posix" else 1


def define_threaded(module: Module, operands: int) -> str:
    """A handler that runs another on threads. After that one's operands, it takes its address and `thread_count()`."""
    with module.function("ptr %arguments", "ptr") as count:
        allowed = count.load("i64", count.load("ptr", "%arguments", _CONTEXT, 8), _ALLOWED, 8)
        count.store("i64", allowed, count.load("ptr", "%arguments", _FIRST, 8), 0, 8)
        count.do("ret ptr null")

    # A service that returns anything but null has failed, and the handler then leaves the work to the other threads.
    with module.function("ptr %arguments", "ptr") as schedule:
        context, task, job = (schedule.load("ptr", "%arguments", at, 8) for at in (_CONTEXT, _FIRST, _SECOND))
        claimed = schedule.op(f"load atomic i64, ptr {schedule.at(job, _NEXT)} monotonic, align 8")
        with schedule.when(schedule.op(f"icmp sge i64 {claimed}, {schedule.load('i64', job, _CHUNKS, 8)}")):
            schedule.do("ret ptr %arguments")
        started = schedule.load("i64", context, _STARTED, 8)
        thread = schedule.at(schedule.at(context, _THREADS), started, 8)
        error = schedule.call("i32", "pthread_create", *(("ptr", x) for x in (thread, "null", task, job)))
        with schedule.when(schedule.op(f"icmp ne i32 {error}, 0")):
            schedule.do("ret ptr %arguments")
        schedule.store("i64", schedule.op(f"add i64 {started}, 1"), context, _STARTED, 8)
        schedule.do("ret ptr null")

    with module.function("ptr %frame", "ptr") as code:
        code.do(f"%context = alloca i8, i32 {_THREADS + 8 * _MOST_THREADS}, align 8")
        api, buffers = (code.load("ptr", "%frame", _FRAME[name], 8) for name in ("api", "operands"))
        handler, allowed = (
            code.load("ptr", code.load("ptr", buffers, 8 * k, 8), _BUFFER_DATA, 8) for k in (operands, operands + 1)
        )
        code.store("ptr", allowed, "%context", _ALLOWED, 8)
        code.store("i64", 0, "%context", _STARTED, 8)
        code.store("ptr", "%context", "%frame", _FRAME["context"], 8)
        code.store("ptr", count.name, api, _API["ThreadPool_NumThreads"], 8)
        code.store("ptr", schedule.name, api, _API["ThreadPool_Schedule"], 8)
        error = code.op(f"call ptr {handler}(ptr %frame)")
        # Once every thread has ended the results are complete, so the handler's future is not needed.
        started = code.load("i64", "%context", _STARTED, 8)
        with code.when(code.op(f"icmp sgt i64 {started}, 0")), code.loop(started) as i:
            thread = code.load("ptr", code.at("%context", i, 8), _THREADS, 8)
            code.call("i32", "pthread_join", ("ptr", thread), ("ptr", "null"))
        code.do(f"ret ptr {error}")
    return code.name
