import warnings

import pytest

import jrbd


@pytest.fixture(autouse=True)
def no_fallback():
    """A function that fell back to XLA would agree with XLA for the wrong reason."""
    with warnings.catch_warnings():
        warnings.simplefilter("error", jrbd.FallbackWarning)
        yield
