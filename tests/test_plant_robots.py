"""`Plant(robot)`: its defaults, batches and errors."""

import pickle

import equinox as eqx
import jax
import numpy as np
import pytest
from checks import assert_close

import jrbd

ARM = """<robot name="arm"><link name="base"/>
<link name="upper"><inertial><origin xyz=".2 0 0"/><mass value="1"/>
  <inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/></inertial></link>
<link name="fore"><inertial><origin xyz=".1 0 0"/><mass value=".5"/>
  <inertia ixx=".01" iyy=".01" izz=".01" ixy="0" ixz="0" iyz="0"/></inertial>
  <collision name="hand"><origin xyz=".2 0 0"/><geometry><sphere radius=".05"/></geometry></collision></link>
<joint name="shoulder" type="revolute"><parent link="base"/><child link="upper"/><axis xyz="0 1 0"/>
  <limit lower="-.5" upper="1" effort="8" velocity="9"/><dynamics friction=".5" damping=".3"/></joint>
<joint name="elbow" type="revolute"><parent link="upper"/><child link="fore"/><origin xyz=".4 0 0"/><axis xyz="0 1 0"/>
  <limit lower="-2" upper="2" effort="8" velocity="9"/><mimic joint="shoulder" multiplier="-1"/></joint></robot>"""


@pytest.fixture(scope="module")
def arm():
    return jrbd.Plant(jrbd.load(ARM), ground=-0.2)


def test_a_go2_stands_in_float32():
    robot = jrbd.robots.go2()
    plant = jrbd.Plant(robot, ground=0.0, servo=(60, 2), shapes=[f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")])
    x, u = (part.astype(np.float32) for part in plant.keyframe("home"))
    xs = jrbd.rollout(plant, x, np.tile(u, (100, 1)), 2.0, substeps=1000)
    assert xs.dtype == np.float32
    assert 0.24 < xs[-1, 2] < 0.28
    assert abs(xs[-1, :3] - xs[5, :3]).max() < 0.01
    assert abs(xs[-1, robot.nq :]).max() < 1e-3


def test_an_arm_stops_at_the_floor_at_its_limit_and_by_friction(arm):
    weight = float(jrbd.generalized_gravity(arm.robot, np.zeros(1))[0])
    us = np.array([0.0, -100.0, weight + 0.4])[:, None]
    ends = jrbd.rollout(arm, np.zeros(2), np.repeat(us[:, None], 1000, 1), 0.002)[:, -1]
    np.testing.assert_allclose(ends[:2, 0], [np.arcsin(0.15 / 0.4), -0.5], atol=5e-3)
    assert abs(ends[2, 0]) < 0.05  # Without friction, it would have fallen.

    forces = jrbd.plant_forces(arm, ends, us)
    assert forces.converged.all()
    assert_close(forces.actuator_torque, np.clip(us, -8, 8))
    needed = jrbd.inverse_dynamics(arm.robot, ends[:, :1], ends[:, 1:], forces.a) + arm.robot.damping * ends[:, 1:]
    assert_close(forces.actuator_torque + forces.constraint_torque, needed, 1e-6)
    assert arm.shape_names == ("hand", "ground")
    assert forces.shape_forces[0, 0, 2] > 5
    assert_close(forces.shape_forces.sum(1), np.zeros((3, 3)))


def test_a_state_has_the_same_bits_in_any_batch_and_a_nan_stays_in_its_own(arm):
    xs = np.random.default_rng(0).uniform(0.3, 0.5, (9, 2))
    xs[4, 0] = np.nan
    following = jrbd.plant_step(arm, xs, np.ones(1), 0.002)
    np.testing.assert_array_equal(np.isnan(following).any(1), np.arange(9) == 4)
    np.testing.assert_array_equal(jrbd.plant_forces(arm, xs, np.ones(1)).converged, np.arange(9) != 4)
    np.testing.assert_array_equal(following[5], jrbd.plant_step(arm, xs[5], np.ones(1), 0.002))


def test_a_stack_is_a_batch(arm):
    plants = [arm, arm.replace(robot=arm.robot.replace(friction=2.0), ground=-0.21, shape_friction=0.3)]
    x, u = np.array([0.42, 0.1]), np.ones(1)
    each = np.array([jrbd.plant_step(plant, x, u, 0.002) for plant in plants])
    assert abs(each[0] - each[1]).max() > 1e-3
    assert_close(jrbd.plant_step(jrbd.stack(plants), x, u, 0.002), each)
    assert_close(jrbd.numpy.plant_step(pickle.loads(pickle.dumps(plants[1])), x, u, 0.002), each[1])
    chosen, _ = eqx.partition(arm, arm.filter("shape_friction", "inertia"))
    assert [leaf.shape for leaf in jax.tree.leaves(chosen)] == [(2, 10), (2, 3)]


def test_more_contacts_than_slots_are_reported():
    balls = jrbd.Obstacles("sphere", np.full((40, 1), 0.05), [[0.6, 0.01 * i, -0.08] for i in range(40)])
    plant = jrbd.Plant(jrbd.load(ARM), obstacles=balls, max_contacts=3)
    converged = jrbd.plant_forces(plant, [[-0.3, 0], [-0.045, 0], [0, 0]], np.zeros(1)).converged
    assert converged.tolist() == [True, True, False]


def test_a_ground_that_nothing_meets_or_that_doubles_a_floor_is_named(arm):
    with pytest.warns(jrbd.ModelWarning, match="nothing can touch.*'ground'"):
        jrbd.Plant(arm.robot, ground=0.0, shapes=[])
    floor, ball = '<geom name="floor" type="plane" size="1 1 1"/>', '<body><freejoint/><geom size=".1"/></body>'
    with pytest.warns(jrbd.ModelWarning, match="as well as `ground`: 'floor'"):
        jrbd.load_plant(f"<mujoco><worldbody>{floor}{ball}</worldbody></mujoco>", ground=0.0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda arm: jrbd.Plant(arm), "expected a Robot"),
        (lambda arm: jrbd.Plant(arm.robot, shapes=["hnd"]), "Unknown shape 'hnd'"),
        (lambda arm: jrbd.Plant(arm.robot, shapes="hand"), "a list of names"),
        (lambda arm: jrbd.Plant(arm.robot, servo=3.0), r"expected \(kp, kd\)"),
        (lambda arm: jrbd.Plant(arm.robot, servo=([1, 2], 1)), r"servo\[0\]"),
        (lambda arm: jrbd.Plant(arm.robot, ground=np.nan), "must be finite"),
        (lambda arm: jrbd.Plant(arm.robot, ground=False), "expected a height"),
        (lambda arm: arm.replace(limit_softness=[[0.02, 0, 0.9, 0.95, 0.001, 0.5]]), "both positive"),
        (lambda arm: jrbd.Plant(arm.robot, obstacles=[1]), "expected an Obstacles"),
        (lambda arm: jrbd.Plant(arm.robot, max_contacts=0), "at least 1"),
        (lambda arm: jrbd.load_plant("<mujoco/>", servo=(1, 1)), "actuators from the file"),
        (lambda arm: arm.replace(robot=jrbd.robots.cartpole()), "more than its leaves"),
        (lambda arm: arm.replace(ground=None), "more than its leaves"),
        (lambda arm: arm.replace(shape_friction=-1), "negative"),
        (lambda arm: arm.replace(friction=1), "Unknown field"),
        (lambda arm: arm.keyframe("home"), "Unknown keyframe"),
        (lambda arm: jrbd.stack([arm, arm.replace(timestep=0.01)]), "more than their leaves"),
        (lambda arm: jrbd.plant_step(arm, np.zeros(3), np.zeros(1), 0.002), r"`x` has shape \(3,\)"),
        (lambda arm: jrbd.plant_step(arm, np.zeros(2), np.zeros(1), 0.002, method="midpoint"), "method of a Plant"),
        (lambda arm: jrbd.plant_step(arm, np.zeros(2), np.zeros(1), 0.002, passive=False), "passive"),
        (lambda arm: jrbd.plant_forces(arm.robot, np.zeros(2), np.zeros(1)), "expected a Plant"),
    ],
)
def test_errors(arm, call, message):
    with pytest.raises(jrbd.Error, match=message):
        call(arm)
