"""Runs a whole program in a process of its own."""

import sys

# Collecting garbage as often as usual, and again at exit, would take a fifth of the time of a program that compiles.
_RUNNER = """
import atexit, gc, os, runpy, sys
gc.set_threshold(100_000, 20, 20)
atexit.register(gc.freeze)
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def command_for(script, *arguments, before=""):
    """As `python script arguments`, after the source `before`."""
    return [sys.executable, "-c", before + _RUNNER, script, *arguments]
