"""The benchmark runs, and the peers agree with jrbd. How fast anything is plays no part."""

import subprocess
import sys
from pathlib import Path

import pytest

HOPPER = """
<mujoco>
  <worldbody><geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.3"><freejoint/><inertial pos="0 0 0" mass="2" diaginertia=".1 .1 .1"/>
      <body pos="0 0 -0.2"><joint name="leg" type="slide" damping="20"/><geom size="0.1"/></body>
    </body>
  </worldbody>
  <actuator><position joint="leg" kp="500" ctrlrange="-0.1 0.1"/></actuator>
  <keyframe><key/></keyframe>
</mujoco>"""


def benchmarks(*arguments):
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, encoding="utf-8", timeout=300)


def test_compares_with_the_peers_and_updates_a_page(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("before\n<!-- begin dynamics -->\nstale\n<!-- end dynamics -->\nafter\n")
    result = benchmarks("dynamics", "--robot", "cartpole", "--peer", "Pinocchio", "MuJoCo", "--update", page)
    assert result.returncode == 0, result.stderr

    text = page.read_text(encoding="utf-8")
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    rows = [line for line in text.splitlines() if line.startswith("| cartpole")]
    assert all(row in result.stdout for row in rows)
    # A peer gets a ratio only if its numbers are jrbd's.
    assert [row.count("×") for row in rows] == [2, 2, 2, 2, 1, 1], text


def test_pinocchio_agrees_on_kinematics_derivatives_and_a_control_loop():
    result = benchmarks("kinematics", "derivatives", "rollouts", "control_loop", "--robot", "cartpole")
    assert result.returncode == 0, result.stderr
    assert [line.count("×") for line in result.stdout.splitlines() if line.startswith("| cartpole")] == [1] * 12


def test_mujoco_agrees_on_contact(tmp_path):
    (scene := tmp_path / "hopper.xml").write_text(HOPPER)
    result = benchmarks("contact", "--robot", scene)
    assert result.returncode == 0, result.stderr
    assert [line.count("×") for line in result.stdout.splitlines() if line.startswith("| hopper")] == [3] * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["dinamics"], "expected one of dynamics"), (["--update", "LICENSE"], "<!-- begin dynamics -->")],
)
def test_refuses_before_measuring(arguments, message):
    result = benchmarks(*arguments)
    assert result.returncode == 2 and message in result.stderr
