"""The `jrbd export` command."""

import inspect
import subprocess
import sys

import jax
import numpy as np
import pytest
from leaves import assert_same_leaves
from public_calls import SMALL, arguments

import jrbd
from jrbd._cli import main


@pytest.fixture
def file(tmp_path):
    (tmp_path / "small.xml").write_text(SMALL)
    return str(tmp_path / "small.xml")


def exported(capsys, file, name, *options):
    assert main(["export", file, name, *options]) == 0
    exec(capsys.readouterr().out, namespace := {})
    return namespace[name]


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("forward_dynamics", "q v tau"),
        ("rnea", "q v a"),
        ("crba", "q"),
        ("forward_dynamics_wrt_params", "params q v tau"),
        ("plant_step", "x u dt"),
        ("frame_jacobian", "q"),
        ("end_effector_pose_hessian", "q"),
        ("pose_error", "q target_position target_rotation target_weight"),
        ("neutral", ""),
    ],
)
def test_takes_the_functions_own_arrays(capsys, file, name, parameters):
    robot, needs_frame = jrbd.load(file), name.startswith(("frame", "end", "pose"))
    function = exported(capsys, file, name, *["--frame", "arm"] * needs_frame)
    assert list(inspect.signature(function).parameters) == parameters.split()
    args = arguments(name, robot) + [np.ones(robot.nv)] * (name == "rnea")
    leaves = jax.tree.leaves([x for x in args[1:] if not isinstance(x, str)])
    assert_same_leaves(function(*leaves), getattr(jrbd, name)(*args))


def test_options_and_live_parameters(capsys, file):
    options = "--option method=midpoint --option passive=true --live-parameters --convention pinocchio --with f_ext"
    function = exported(capsys, file, "integrator", *options.split())
    robot = jrbd.load(file, convention="pinocchio").replace(gravity=[1, 0, 0], damping=2.0)
    args, f_ext = arguments("integrator", robot), np.ones((robot.nb, 6))
    expected = jrbd.integrator(*args, method="midpoint", passive=True, f_ext=f_ext)
    assert_same_leaves(function(*jax.tree.leaves(args), f_ext), expected)


def test_sizes_that_the_robot_leaves_open(capsys, file):
    robot, *args = arguments("rollout", jrbd.load(file))
    function = exported(capsys, file, "rollout", "--size", "steps=3", "--option", "method=euler")
    assert_same_leaves(function(*args), jrbd.rollout(robot, *args, method="euler"))
    robot, *args = arguments("end_effector_pose_runtime", robot)
    function = exported(capsys, file, "end_effector_pose_runtime", "--size", "n=1")
    assert_same_leaves(function(*args, np.zeros((1, 3))), jrbd.end_effector_pose_runtime(robot, *args))


def test_several_frames(capsys, file):
    robot, q = arguments("fk_batched", jrbd.load(file))
    function = exported(capsys, file, "fk_batched", "--frame", "arm", "--frame", "base")
    assert_same_leaves(function(q), jrbd.fk_batched(robot, q, ["arm", "base"]))


@pytest.mark.parametrize(("target", "opening"), [("torch", "def mass(q):"), ("c", "void mass(const double *in0, ")])
def test_writes_each_target_to_a_file(capsys, file, tmp_path, target, opening):
    assert main(["export", file, "crba", "--target", target, "--name", "mass", "-o", str(tmp_path / "out")]) == 0
    assert opening in (tmp_path / "out").read_text() and not capsys.readouterr().out


def test_prints_nothing_but_source_in_a_fresh_process(tmp_path):
    (tmp_path / "odd.xml").write_text(SMALL.replace('name="arm"', 'name="&quot;&quot;&quot;é*/" gravcomp="1"'), "utf-8")
    command = [sys.executable, "-m", "jrbd", "export", tmp_path / "odd.xml", "crba", "--target", "numpy"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "warning: gravity compensation" in result.stderr and result.stdout.isascii()
    exec(result.stdout, namespace := {})
    robot, q = arguments("crba", jrbd.load(SMALL))
    assert_same_leaves(namespace["crba"](q), jrbd.crba(robot, q))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forward_dinamics", "'forward_dynamics'"),
        ("inverse_kinematics", "does not offer `inverse_kinematics`"),
        ("frame_jacobian", "needs --frame"),
        ("frame_jacobian --frame ar", "'arm'"),
        ("crba --frame arm", "takes no frame"),
        ("pose_error --frame arm --frame base", "takes one frame"),
        ("integrator --option metod=rk4", "'method'"),
        ("integrator --option passive=maybe", "`passive` is 'maybe'"),
        ("integrator --with fext", "'f_ext'"),
        ("rollout", "--size steps="),
        ("rollout --size steps=many", "whole number"),
        ("rollout --size step=3", "'steps'"),
        ("linearize", "`jrbd.export`"),
        ("crba --name a-b", "`name` is 'a-b'"),
        ("crba -o absent/out.py", "absent"),
    ],
)
def test_a_mistake_gives_one_line_and_a_failure(capsys, file, words, message):
    assert main(["export", file, *words.split()]) == 1
    output = capsys.readouterr()
    assert message in output.err and output.err.count("\n") == 1 and not output.out
