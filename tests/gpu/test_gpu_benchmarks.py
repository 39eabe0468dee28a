"""The GPU benchmarks run, or say why they cannot. How fast anything is plays no part."""

import argparse
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from benchmarks.gpu import registers, speed, traffic
from benchmarks.harness.subjects import Subject

OPTIONS = argparse.Namespace(function=["inverse_dynamics"], dtype="float64", batch=[16], peer=["XLA"], minutes=9)


def test_speed_is_skipped_without_a_gpu():
    command, environment = [sys.executable, "-m", "benchmarks.gpu"], os.environ | {"JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True, timeout=120)
    assert output == "Skipped: JAX finds no GPU.\n"


def test_speed_compares_on_the_default_device():
    (row,) = speed.run([Subject("cartpole")], OPTIONS).rows
    assert row[:3] == ["cartpole", "`inverse_dynamics`", "16"] and row[4].endswith("×)")


def test_speed_stops_when_its_time_is_up():
    table = speed.run([Subject("cartpole")], argparse.Namespace(**vars(OPTIONS) | {"minutes": -1}))
    assert "no time left" in table.markdown()


@pytest.mark.skipif(registers.obstacle() is not None, reason=str(registers.obstacle()))
def test_registers():
    (row,) = registers.run([Subject("cartpole")], OPTIONS).rows
    assert row[3] == "1" and row[5] == "64" and 0 < int(row[7]) <= 255 and row[8:10] == ["0", "0"]


def test_traffic_counts_every_launch_and_every_step():
    text = textwrap.dedent("""
        %step (x: f32[8]) -> f32[8] {
          %x = f32[8]{0} parameter(0)
          ROOT %y = f32[8]{0} fusion(%x, %x), kind=kLoop
        }
        ENTRY %main (a: f64[2,2]) -> f32[8] {
          %a = f64[2,2]{1,0} parameter(0)
          %b = (f32[8]{0}, pred[3]{0}) custom-call(%a), custom_call_target="kernel"
          %c = f32[8]{0} get-tuple-element(%b), index=0
          ROOT %d = f32[8]{0} while(%c), body=%step, backend_config={"known_trip_count":{"n":"5"}}
        }""")
    assert traffic.measured(text) == (1 + 5, 32 + 35 + 5 * 64)
