"""The GPU benchmarks run, or say why they cannot. How fast anything is plays no part."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.gpu import registers, speed
from benchmarks.harness.subjects import Subject

OPTIONS = argparse.Namespace(function=["inverse_dynamics"], dtype="float64", batch=[16], peer=["XLA"])


def test_speed_is_skipped_without_a_gpu():
    command, environment = [sys.executable, "-m", "benchmarks.gpu"], os.environ | {"JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True, timeout=120)
    assert output == "Skipped: JAX finds no GPU.\n"


def test_speed_compares_on_the_default_device():
    (row,) = speed.run([Subject("cartpole")], OPTIONS).rows
    assert row[:3] == ["cartpole", "`inverse_dynamics`", "16"] and row[4].endswith("×)")


@pytest.mark.skipif(registers.obstacle() is not None, reason=str(registers.obstacle()))
def test_registers():
    (row,) = registers.run([Subject("cartpole")], OPTIONS).rows
    assert 0 < int(row[2]) <= 255 and row[3:5] == ["0", "0"]
