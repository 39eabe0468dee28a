"""Compiles IR to machine code, and registers it with XLA."""

import ctypes
import functools
import hashlib
import threading
from typing import Any

import jax
import llvmlite.binding as llvm

from jrbd._compiler.cpu.cache import cached
from jrbd._compiler.cpu.handler import ENTRY
from jrbd._compiler.cpu.target import Target, host

PREFIX = "jrbd_"
_lock = threading.Lock()
_registered: set[str] = set()
_libraries: dict[str, Any] = {}


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=1, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    """One for the process, since each costs megabytes."""
    linker = llvm.create_lljit_compiler(_machine(host()), use_jit_link=True)
    linker._owned = True  # Never freed: a worker may still be leaving a kernel while the interpreter exits.
    return linker


def object_code(ir: str, target: Target) -> bytes:
    """The graph is already simplified, so only LLVM's code generator runs, in a context that is then dropped."""
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.data_layout = str(_machine(target).target_data)
        module.verify()
        return _machine(target).emit_object(module)


def load(ir: str, target: Target) -> str:
    """Makes the IR's `ENTRY` callable, and gives the name for `address`. Equal IR is compiled once."""
    name = PREFIX + hashlib.sha256(repr((target, llvm.llvm_version_info, ir)).encode()).hexdigest()[:32]
    with _lock:
        if name not in _libraries:
            code = cached(name, lambda: object_code(ir, target))
            builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
            library = _libraries[name] = builder.export_symbol(ENTRY).link(_linker(), name)
            library._owned = True
    return name


def address(name: str) -> int:
    return _libraries[name][ENTRY]


def register(ir: str, target: Target) -> str:
    """The name under which XLA knows this kernel."""
    name = load(ir, target)
    with _lock:
        if name not in _registered:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address(name))), platform="cpu")
            _registered.add(name)
    return name
