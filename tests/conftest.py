import gc
import os

import jax
import pytest

from jrbd._compiler.frames import roomy

jax.config.update("jax_enable_x64", True)
os.environ["JRBD_CACHE_DIR"] = "off"
# Compiling makes millions of small objects, and each full collection visits all that earlier tests have left.
gc.set_threshold(100_000, 20, 20)


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """The tests' references are traced by JAX too."""
    pyfuncitem.obj = roomy(pyfuncitem.obj)
    return (yield)


def pytest_sessionfinish():
    """Spares the last collections, which would take many seconds."""
    gc.freeze()


@pytest.fixture(params=["fixed", "floating", "mujoco", "mimic"])
def case(request):
    """Each of the random trees in turn."""
    from trees import named_tree  # The compiler's tests also run where Pinocchio is not installed.

    return named_tree(request.param)
