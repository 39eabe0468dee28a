"""The CPU back end: SIMD code by LLVM, called through XLA's foreign function interface."""
