"""What users keep of a robot, its leaves or a pickle, opens whole again."""

import io
import pickle
import pickletools
from pathlib import Path

import chex
import equinox as eqx
import jax
import numpy as np
import pytest
from checks import assert_close, like, moved

import jrbd

STORED = Path(__file__).parent / "inputs" / "stored"


@pytest.mark.parametrize("x64", [True, False])
def test_an_identified_robot_keeps_every_bit(x64, tmp_path):
    nominal, log = jrbd.robots.cartpole(), np.random.default_rng(0).normal(size=(4, 50, 2))
    with jax.enable_x64(x64):
        fitted = jrbd.identify(nominal, *log, fit=("inertia", "friction")).robot
        eqx.tree_serialise_leaves(tmp_path / "robot.eqx", fitted)
        chex.assert_trees_all_equal(eqx.tree_deserialise_leaves(tmp_path / "robot.eqx", nominal), fitted, strict=True)
        chex.assert_trees_all_equal(pickle.loads(pickle.dumps(fitted)), fitted, strict=True)
    assert fitted.inertia.dtype == np.float64


def test_loaded_leaves_mend_a_singular_robot(tmp_path):
    robot, state = jrbd.robots.cartpole(), np.ones((3, 2))
    eqx.tree_serialise_leaves(tmp_path / "robot.eqx", robot)
    loaded = eqx.tree_deserialise_leaves(tmp_path / "robot.eqx", robot.replace(inertia=0))
    assert_close(jrbd.forward_dynamics(loaded, *state), jrbd.forward_dynamics(robot, *state))


def test_the_order_of_stored_leaves_is_fixed():
    """A file of leaves has no names, so another order would silently swap armature, damping, friction and stiffness."""
    robot = jrbd.robots.cartpole()
    robot = robot.with_geometry(robot.geometry).with_base([1, 2, 3])
    expected, file = moved(robot, like(robot), 1e-4), io.BytesIO()
    names = ("inertia", "gravity", "armature", "damping", "friction", "stiffness", "spring_reference")
    placements = ("joint_positions", "joint_rotations", "joint_axes", "frame_positions", "frame_rotations")
    leaves = [getattr(expected, name) for name in names] + [getattr(expected.geometry, name) for name in placements]
    for leaf in [*leaves, expected._base.position, expected._base.rotation]:
        np.save(file, leaf)
    file.seek(0)
    chex.assert_trees_all_equal(eqx.tree_deserialise_leaves(file, robot), expected, strict=True)
    assert not file.read()


def test_a_pickle_holds_no_caches_and_shares_compiled_code(case):
    robot = case.robot.with_geometry(case.robot.geometry).replace(friction_width=0.1)
    chex.clear_trace_counter()  # It would add up over the cases.
    weigh = jax.jit(chex.assert_max_traces(lambda robot: robot.inertia[:, 0].sum(), n=1))
    weigh(robot)
    assert robot._tree.segments and robot._tree.follows.any()
    stored = pickle.dumps(robot)
    assert not {"digest", "segments", "follows"} & {str(argument) for _, argument, _ in pickletools.genops(stored)}
    loaded = pickle.loads(stored)
    chex.assert_trees_all_equal(loaded, robot, strict=True)
    weigh(loaded)


def test_a_pickle_of_the_first_release_opens():
    """It names the modules and classes that a robot is made of, so they must stay importable under those names."""
    robot, state = pickle.loads((STORED / "cartpole-0.1.0.pickle").read_bytes()), np.ones((3, 2))
    expected = jrbd.robots.cartpole().replace(armature=[0.1, 0.2], damping=[0.3, 0.4], friction=[0.5, 0.6])
    assert (robot.joint_names, robot.frame_names) == (expected.joint_names, expected.frame_names)
    assert_close(*(jrbd.forward_dynamics(each, *state, passive=True) for each in (robot, expected)))
