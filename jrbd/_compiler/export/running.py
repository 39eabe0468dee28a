"""Runs exported source in this process."""

import ctypes
import functools
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jrbd._compiler.export.language import Array
from jrbd._errors import Error


def python_function(name: str, source: str) -> Callable[..., Any]:
    namespace: dict[str, Any] = {}
    exec(compile(source, f"<exported {name}>", "exec"), namespace)
    return namespace[name]


def c_function(name: str, source: str, ins: Sequence[Array], outs: Sequence[Array]) -> Callable[..., Any]:
    """The source, built by the system's C compiler, as a function of one state in NumPy arrays."""
    compiler = next(filter(None, map(shutil.which, ("cc", "gcc", "clang"))), None)
    if compiler is None:
        raise Error(
            f"Calling the C source of `{name}` needs a C compiler, and none is on the path. `.source` does not."
        )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file, library = Path(folder, "exported.c"), Path(folder, "exported.so")
        file.write_text(source, encoding="ascii")
        command = [compiler, "-std=c99", "-O1", "-shared", "-fPIC", file, "-o", library, "-lm"]
        if (result := subprocess.run(command, capture_output=True, text=True, errors="replace")).returncode:
            raise Error(f"`{compiler}` could not compile the C source of `{name}`:\n{result.stderr[:2000]}")
        function = ctypes.CDLL(str(library))[name]
    function.restype = None
    return functools.partial(_call, function, ins, outs)


def _call(function: Any, ins: Sequence[Array], outs: Sequence[Array], *leaves: Any) -> Any:
    operands = []
    for x, leaf in zip(ins, map(np.asarray, leaves), strict=True):
        if leaf.shape != x.shape or not np.can_cast(leaf.dtype, x.type, "same_kind"):
            raise Error(
                f"`{x.name}` has shape {leaf.shape} and dtype {leaf.dtype}, expected {x.shape} and {x.type}. "
                "C source takes no batch."
            )
        operands.append(leaf.astype(x.type).astype(np.float64, order="C"))
    results = [np.empty(x.shape) for x in outs]
    function(*(ctypes.c_void_p(x.ctypes.data) for x in (*operands, *results)))
    results = [result.astype(x.type) for result, x in zip(results, outs)]
    return results[0] if len(results) == 1 else tuple(results)
