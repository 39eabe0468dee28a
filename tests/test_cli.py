"""The `jrbd` command."""

import os
import re
import subprocess
import sys

import pytest
from loaded_robots import INPUTS
from test_shapes import CHAIN

from jrbd._cli import main


def test_info_shows_tree_coordinates_and_limits(capsys):
    assert main(["info", str(INPUTS / "accept/joint_ref.xml")]) == 0
    output = capsys.readouterr().out
    assert "nq=3, nv=3, nu=3, nb=3, mujoco convention" in output
    assert "Moving mass 3.922 kg" in output
    assert re.search(r"strut +prismatic +foot +0.342\n", output)
    assert re.search(r"strut +2 +2 +2 +0.005 +0.081 ", output)


def test_info_counts_shapes_and_pairs(tmp_path, capsys):
    (tmp_path / "a.urdf").write_text(CHAIN)
    (tmp_path / "a.srdf").write_text('<robot><disable_collisions link1="tool" link2="base"/></robot>')
    assert main(["info", str(tmp_path / "a.urdf"), "--srdf", str(tmp_path / "a.srdf")]) == 0
    assert "shapes: 5 (1 box, 1 sphere, 1 capsule, 1 mesh, 1 cylinder)\n  pairs: 1\n" in capsys.readouterr().out


@pytest.mark.parametrize("path", sorted(INPUTS.glob("accept/*.*")), ids=lambda path: path.stem)
def test_info_takes_every_accepted_file(path, capsys):
    assert main(["info", str(path), "--floating", "--convention", "mujoco"]) == 0
    output = capsys.readouterr()
    assert re.search(r"\n  root\w* +free", output.out)
    assert not output.err


def test_info_shows_warnings_in_any_locale(tmp_path):
    bodies = '<body name="bras_é" gravcomp="1"><joint/><geom size="1"/><body><joint name="idle"/></body></body>'
    (tmp_path / "é.xml").write_text(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>", "utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "jrbd", "info", tmp_path / "é.xml"]
    output = subprocess.run(command, env=ascii_only, capture_output=True, text=True, check=True).stdout
    assert r"gravity compensation, not modelled: 'bras_\xe9'" in output
    assert "move no mass: 'idle'" in output


@pytest.mark.parametrize("command", ["info", "demo"])
@pytest.mark.parametrize("name", ["refuse/zero_axis.urdf", "refuse/unknown_default_class.xml", "absent.urdf", "accept"])
def test_a_bad_file_gives_one_line_and_a_failure(command, name, capsys):
    assert main([command, str(INPUTS / name)]) == 1
    output = capsys.readouterr()
    assert output.err.startswith(f"jrbd: error: {INPUTS / name}: ")
    assert output.err.count("\n") == 1
    assert not output.out


def test_demo_converges(capsys):
    assert main(["demo", "--batch", "8"]) == 0
    output = capsys.readouterr().out
    assert float(re.search(r"Final position error .* worst (\S+)", output)[1]) < 2e-3
    assert "steps/s" in output


def test_demo_stands_a_floating_robot_on_the_ground(tmp_path, capsys):
    # Its mast leans so far that it would topple as the file has it.
    (tmp_path / "mast.xml").write_text(
        """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
        <body pos="1 0 1"><freejoint name="prop"/><geom size=".1"/></body>
        <body><freejoint/><geom type="box" size=".1 .1 .01"/>
        <body pos="0 0 .1"><joint type="ball"/><geom type="capsule" size=".04" fromto="0 0 0 .4 0 .5"/></body>
        </body></worldbody></mujoco>"""
    )
    assert main(["demo", str(tmp_path / "mast.xml"), "--batch", "8"]) == 0
    output = capsys.readouterr().out
    assert "loose objects: 'prop'" in output and "stands on 4 points" in output and "8 of 8" in output
    assert float(re.search(r"\n +0 +(\S+)", output)[1]) > 1e-2
    assert float(re.search(r"Final position error .* worst (\S+)", output)[1]) < 2e-3


def test_demo_locks_a_joint_that_moves_no_mass(capsys):
    assert main(["demo", str(INPUTS / "accept/massless_moving_leaf.urdf"), "--batch", "2", "--iterations", "1"]) == 0
    assert "locked, since they make the mass matrix singular" in capsys.readouterr().out


def test_demo_needs_a_joint(tmp_path, capsys):
    (tmp_path / "brick.urdf").write_text('<robot><link name="brick"/></robot>')
    assert main(["demo", str(tmp_path / "brick.urdf")]) == 1
    assert "no joint to drive" in capsys.readouterr().err
