import sys
import warnings
from pathlib import Path

import pytest

import jrbd

# For the compiler's test functions, and for the benchmarks' way of compiling without a GPU.
sys.path += [str(Path(__file__).parents[1] / "compiler"), str(Path(__file__).parents[2])]


@pytest.fixture(autouse=True)
def no_fallback():
    """A function that fell back to XLA would pass for the wrong reason."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", jrbd.FallbackWarning)
        yield
