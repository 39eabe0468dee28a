"""The processor that kernels are compiled for."""

import functools
from typing import NamedTuple

import llvmlite.binding as llvm


class Processor(NamedTuple):
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def object_triple(self) -> str:
        """For machine code. On Windows the linker reads ELF, which changes nothing in the calling convention."""
        return self.triple + "-elf" * self.is_windows

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def registers(self) -> int:
        return 16 if self.is_x86 and not self.has("avx512f") else 32

    @property
    def is_assembled(self) -> bool:
        """Whether plain arithmetic is written as assembly."""
        return self.is_x86 and self.has("fma") and self.has("avx512f") == self.has("avx512vl")

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or not self.is_x86


@functools.cache
def host() -> Processor:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # Some systems do not tell. The processor's name then implies its features.
        features = ""
    return Processor(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
