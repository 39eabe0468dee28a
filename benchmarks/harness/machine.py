"""The conditions of a measurement. Importing this module starts no thread, so a process can pin itself first."""

import ctypes
import json
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

CORES = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
"""Those that the process was started with; none where the system cannot pin."""

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def pin_to(cores: list[int]) -> None:
    if cores:
        os.sched_setaffinity(0, cores)


def reuse_freed_memory() -> None:
    """Keeps glibc from handing large results back to the kernel, which costs a page fault per page on every call.

    Pinocchio and MuJoCo write into buffers that they keep, so they never pay that.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_M_TRIM_THRESHOLD, 2**31 - 1), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def configure_jax() -> None:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    os.environ["JRBD_CACHE_DIR"] = "off"


def in_fresh_process(function: Callable[..., Any], *arguments: Any, cores: int = 1) -> Any:
    """The result of a module-level function in a new, pinned process. Arguments and result travel as JSON."""
    request = json.dumps([CORES[-cores:], function.__module__, function.__name__, arguments])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    output = subprocess.check_output([sys.executable, "-m", __name__, request], env=environment, text=True)
    return json.loads(output.splitlines()[-1])


def describe() -> str:
    """The processor, and the version of each library that is installed."""
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    fields = {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
    details = [f"family {fields['cpu family']}"] if "cpu family" in fields else []
    flags = fields.get("flags", "").split()
    details += [name for flag, name in (("avx512f", "AVX-512"), ("avx2", "AVX2")) if flag in flags][:1]
    processor = fields.get("model name", platform.machine()) + (f" ({', '.join(details)})" if details else "")
    versions = [f"Python {platform.python_version()}"]
    for package in ("jax", "llvmlite", "pin", "mujoco", "mujoco-mjx", "frax"):
        versions += [f"{package} {found.version}" for found in metadata.distributions(name=package)][:1]
    return f"{processor}{'' if CORES else ', not pinned'}, with {', '.join(versions)}"


def _serve(request: str) -> None:
    cores, module, name, arguments = json.loads(request)
    pin_to(cores)
    configure_jax()
    print(json.dumps(getattr(import_module(module), name)(*arguments)))


if __name__ == "__main__":
    _serve(sys.argv[1])
