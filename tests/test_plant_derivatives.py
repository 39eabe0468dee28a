"""A plant's derivatives against central differences."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from checks import assert_close
from scenes import compiled, mechanism, quiet_plant, random_states

import jrbd

pytestmark = pytest.mark.filterwarnings("error::jrbd.FallbackWarning")

# A leg on a slider, whose foot slides on the floor and whose knee presses a ball against an obstacle.
LEG = """<mujoco><option cone="elliptic" impratio="3" integrator="implicitfast"/><worldbody>
<geom type="plane" size="1 1 1" friction=".3"/>
<body pos="0 0 .245"><joint type="slide" axis="0 0 1"/><joint type="slide" axis="1 0 0" frictionloss=".3"/>
  <geom size=".05"/><body><joint name="hip" type="ball" damping=".05"/>
  <geom size=".05" pos=".03 0 -.2" condim="4" friction=".6 .02" solimp=".5 .9 .02"/></body></body>
<body pos=".098 0 .25"><joint name="ball" type="slide" axis="1 .2 0" range="-1 -.001"/><geom size=".05"/></body>
</worldbody><actuator>
<general joint="ball" dyntype="filter" dynprm=".1" gainprm="4" biastype="affine" biasprm="0 -4 -1"/>
<motor joint="hip" gear="0 1 .3"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def leg():
    plant = jrbd.load_plant(compiled(LEG), obstacles=jrbd.Obstacles("sphere", [[0.05]], [[0.194, 0.01, 0.26]]))
    x = plant.state(jrbd.neutral(plant.robot), [-0.05, 0.4, 0.3, -0.2, 0.5, -0.1])
    return plant, np.append(x[:-1], 0.2), np.array([0.3, -0.2])


def differences(f, zero, step=1e-6):
    nudges = step * np.eye(len(zero))
    return np.moveaxis(np.array(f(zero + nudges) - f(zero - nudges)), 0, -1) / (2 * step)


def around(plant, x, u, f):
    states = plant.nx - plant.robot.nq + plant.robot.nv
    return lambda z: f(jrbd.state_integrate(plant, x, z[..., :states]), u + z[..., states:]), np.zeros(states + len(u))


def assert_jacobians(plant, x, u, dt, **options):
    following = jrbd.plant_step(plant, x, u, dt, **options)
    step = lambda x, u: jrbd.state_difference(plant, following, jrbd.plant_step(plant, x, u, dt, **options))  # noqa: E731
    A, B = jrbd.plant_step_gradient(plant, x, u, dt, **options)
    assert_close(np.hstack([A, B]), differences(*around(plant, x, u, step)), 1e-6)


def test_jacobians_through_contact_and_substeps(leg):
    assert_jacobians(*leg, 0.004, substeps=2)


def test_jacobians_of_every_actuator_and_equality():
    model = compiled(mechanism('integrator="RK4"'))
    (x,), (u,) = random_states(model, 1)
    assert_jacobians(quiet_plant(model), x, u, 0.002)


def test_the_gradient_of_a_rollout_in_every_leaf(leg):
    plant, x, u = leg
    weights = np.random.default_rng(0).normal(size=plant.nx)
    loss = jax.jit(lambda plant, x, us, dt: jrbd.rollout(plant, x, us, dt)[-1] @ weights)
    arguments = plant, x, np.tile(u, (4, 1)), np.array(0.002)
    leaves, structure = jax.tree.flatten(arguments)
    slopes = jax.tree.leaves(jax.grad(loss, (0, 1, 2, 3))(*arguments))
    rng, felt = np.random.default_rng(1), 0
    for i, (leaf, slope) in enumerate(zip(leaves, slopes)):
        direction = leaf * rng.normal(size=leaf.shape)
        ahead, behind = (
            loss(*structure.unflatten([*leaves[:i], leaf + h * direction, *leaves[i + 1 :]])) for h in (1e-6, -1e-6)
        )
        assert (slope * direction).sum() == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-4, abs=1e-8), i
        felt += abs(ahead - behind) > 1e-11
    assert felt >= 14


def test_second_derivatives_in_either_order():
    text = """<mujoco><option cone="elliptic"/><worldbody><geom type="plane" size="1 1 1" friction=".4"/>
    <body pos="0 0 .097"><joint type="slide" axis="1 0 0" damping=".3"/><joint type="slide" axis="0 1 0"/>
    <joint type="slide"/><geom size=".1" friction=".4" solimp=".5 .9 .02"/></body></worldbody></mujoco>"""
    plant, x = jrbd.load_plant(compiled(text)), np.array([0, 0, 0, 0.3, 0.2, -0.02])

    def f(x):
        return jrbd.plant_step(plant, x, np.zeros(0), 0.005)[3]

    expected = differences(jax.vmap(jax.grad(f)), x, 1e-7)
    assert abs(expected).max() > 1
    assert_close(jax.hessian(f)(x), expected, 1e-5)
    assert_close(jax.jacrev(jax.grad(f))(x), expected, 1e-5)
    assert_close(jrbd.plant_step_hessian(plant, x, np.zeros(0), 0.005)[3], expected, 1e-5)


@pytest.mark.parametrize("method", ["semi_implicit_euler", "rk4"])
def test_second_derivatives_through_the_loops_over_steps_and_stages(method):
    text = """<mujoco><option tolerance="1e-15"/><worldbody><geom type="plane" size="1 1 1"/>
    <body><joint type="slide" axis="0 0 1"/><geom size=".1"/></body></worldbody></mujoco>"""
    plant, x = jrbd.load_plant(text), np.array([0.0997, -0.1])

    def f(x):
        return jrbd.rollout(plant, x, np.zeros((3, 0)), 0.002, method=method)[-1, 1] ** 2

    assert_close(jax.hessian(f)(x), differences(jax.vmap(jax.grad(f)), x, 1e-8), 1e-6)


def test_the_gradient_of_a_force_in_the_terrain():
    builder = jrbd.Builder()
    builder.add_link("world")
    builder.add_link("ball", 1.0, inertia=(0.01, 0.01, 0.01))
    builder.add_joint("slider", "translation", "world", "ball")
    builder.add_shape("ball", "sphere", 0.05)
    heights = np.random.default_rng(0).uniform(0, 0.02, (20, 20))
    plant = jrbd.Plant(builder.build(), ground=jrbd.Terrain(heights, 0.1)).replace(tolerance=1e-14)
    x = plant.state([0.57, 0.72, 0.04 + jrbd.terrain_height(plant.ground, [0.57, 0.72])], [0.5, 0, 0])

    @jax.jit
    def lift(heights):
        moved = eqx.tree_at(lambda plant: plant.ground.heights, plant, heights)
        return jrbd.plant_forces(moved, x, jnp.zeros(3)).shape_forces[0, 2]

    direction = np.random.default_rng(1).normal(size=heights.shape)
    expected = float(lift(heights + 1e-7 * direction) - lift(heights - 1e-7 * direction)) / 2e-7
    assert abs(expected) > 100
    assert (jax.grad(lift)(heights) * direction).sum() == pytest.approx(expected, rel=1e-5)


def test_a_ground_that_is_out_of_reach_leaves_no_nan():
    text = """<mujoco><option cone="elliptic"/><worldbody>
      <body><joint type="slide" axis="0 0 1"/><joint axis="0 1 0"/><geom size=".1" pos=".1 0 0"/></body>
    </worldbody></mujoco>"""
    x, u = np.float32([0, 0.1, 0.2, 1]), np.zeros(0, np.float32)
    near, far = (jrbd.plant_step_gradient(jrbd.load_plant(text, ground=z), x, u, 0.002).A for z in (-1.0, -1e30))
    np.testing.assert_array_equal(far, near)
    assert np.isfinite(far).all()
