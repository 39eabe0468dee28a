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
from jrbd._compiler.cpu.target import Processor, host
from jrbd._compiler.graph.nodes import Unsupported

_PREFIX = "jrbd_"
_lock = threading.Lock()
_registered: set[str] = set()
_libraries: dict[str, Any] = {}
_failures: list[str] = []


class Unavailable(Unsupported):
    """The fault is the system's and not a function's. The message never changes, so that one warning will do."""


@functools.cache
def _machine(target: Processor) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    # Windows's linker may put a kernel's code and its tables any distance apart.
    reloc, codemodel = ("static", "large") if target.is_windows else ("pic", "small")
    return llvm.Target.from_triple(target.object_triple).create_target_machine(
        cpu=target.cpu, features=target.features, opt=1, reloc=reloc, codemodel=codemodel
    )


@functools.cache
def _linker() -> Any:
    """One for the process, since each costs megabytes. llvmlite has no JITLink on Windows."""
    linker = llvm.create_lljit_compiler(_machine(host()), use_jit_link=not host().is_windows)
    linker._owned = True  # Never freed: a worker may still be leaving a kernel while the interpreter exits.
    return linker


def object_code(ir: str, target: Processor) -> bytes:
    """The graph is already simplified, so only LLVM's code generator runs, in a context that is then dropped."""
    with llvm.create_context() as context, llvm.parse_assembly(ir, context) as module:
        module.data_layout = str(_machine(target).target_data)
        module.verify()
        return _machine(target).emit_object(module)


def _linked(name: str, code: bytes) -> Any:
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    library = builder.export_symbol(ENTRY).link(_linker(), name)
    library._owned = True
    return library


def load(ir: str, target: Processor) -> str:
    """Makes the IR's `ENTRY` callable, and gives the name for `address`. Equal IR is compiled once."""
    name = _PREFIX + hashlib.sha256(repr((target, llvm.llvm_version_info, ir)).encode()).hexdigest()[:32]
    with _lock:
        if name not in _libraries:
            try:
                _libraries[name] = _linked(name, cached(name, lambda: object_code(ir, target)))
            except RuntimeError as error:
                _failures.append(str(error).strip().partition("\n")[0])
                raise Unavailable(f"LLVM cannot compile or link a kernel ({_failures[0]})") from error
    return name


def address(name: str) -> int:
    return _libraries[name][ENTRY]


def register(ir: str, target: Processor) -> str:
    """The name under which XLA knows this kernel."""
    name = load(ir, target)
    with _lock:
        if name not in _registered:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(ctypes.CFUNCTYPE(None)(address(name))), platform="cpu")
            _registered.add(name)
    return name
