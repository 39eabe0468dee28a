"""Distances of a whole robot, against coal and finite differences."""

import chex
import coal
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from checks import assert_close, assert_differentiable
from scipy.spatial.transform import Rotation
from test_shape_pairs import in_coal

import jrbd
from jrbd._model.visuals import SIZES

pytestmark = pytest.mark.filterwarnings("error::jrbd.FallbackWarning")

BALLS = "".join(f'<geom size="0.0{3 + k}" pos="0.0{k} 0 0.{k}"/>' for k in range(4))
ARM = f"""<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1" pos="0 0 -.4" euler="10 0 0"/>
<geom name="table" type="box" size=".1 .2 .3" pos=".4 0 0" euler="0 20 30"/>
<body><joint axis="0 1 0"/>{BALLS}<geom type="capsule" size=".03" fromto="0 0 0 0 .1 .3"/>
<body pos="0 0 .3"><joint axis="1 0 0"/><geom size=".05" pos="0 0 .1"/>
<body pos="0 0 .2"><joint type="ball"/>{BALLS}<geom type="capsule" size=".02" fromto="0 .1 0 .1 0 .3"/>
</body></body></body></worldbody></mujoco>"""
ROBOT = jrbd.load(ARM)
Q = np.c_[np.random.default_rng(0).uniform(-3, 3, (40, 2)), Rotation.random(40, 0).as_quat()]


def random_obstacles(kind, count, seed=0):
    random = np.random.default_rng(seed)
    sizes, positions = random.uniform(0.05, 0.2, (count, SIZES[kind])), random.uniform(-0.6, 0.6, (count, 3))
    return jrbd.Obstacles(kind, sizes, positions, Rotation.random(count, random).as_matrix())


OBSTACLES = [random_obstacles("sphere", 5), random_obstacles("capsule", 2, 1), random_obstacles("box", 3, 2)]


def coal_distances(q):
    """Those of the pairs, and from each shape to each obstacle. MuJoCo places the shapes."""

    model = mujoco.MjModel.from_xml_string(ARM)
    data = mujoco.MjData(model)
    data.qpos = q
    mujoco.mj_kinematics(model, data)
    poses = zip(ROBOT.shapes, data.geom_xpos, data.geom_xmat.reshape(-1, 3, 3))
    shapes = [in_coal(shape.shape, position, rotation, shape.size) for shape, position, rotation in poses]
    others = [in_coal(x.shape, *row) for x in OBSTACLES for row in zip(x.positions, x.rotations, x.sizes)]
    request = coal.DistanceRequest()
    request.gjk_tolerance = request.epa_tolerance = 1e-11

    def distance(first, second):
        return coal.distance(*first, *second, request, coal.DistanceResult())

    pairs = [distance(shapes[i], shapes[j]) for i, j in ROBOT.collision_pairs]
    return pairs, [[distance(shape, other) for other in others] for shape in shapes[2:]]


def test_distances_and_clearance_agree_with_coal():
    pairs, obstacles = jrbd.distances(ROBOT, Q, OBSTACLES)
    expected_pairs, to_each = map(np.array, zip(*map(coal_distances, Q)))
    assert_close(pairs, expected_pairs, 1e-8)
    assert_close(obstacles[:, 2:], to_each.min(2), 1e-8)
    assert np.isposinf(obstacles[:, :2]).all()
    assert_close(jrbd.clearance(ROBOT, Q, OBSTACLES), np.minimum(pairs.min(1), obstacles.min(1)))


def test_the_panda_works_as_it_is():
    panda = jrbd.robots.panda()
    q = np.random.default_rng(0).uniform(panda.lower, panda.upper, (500, 7)).astype(np.float32)
    q[0] = panda.keyframe("home")
    clearance, (pairs, obstacles) = jrbd.clearance(panda, q), jrbd.distances(panda, q)
    assert clearance.dtype == pairs.dtype == np.float32
    assert_close(clearance, pairs.min(1), 1e-6)
    assert np.isposinf(obstacles).all()
    assert clearance[0] > 0.05
    assert 0.7 < np.mean(clearance > 0) < 0.9


def test_the_go2_stands_on_its_feet():
    go2, floor = jrbd.robots.go2(), jrbd.Obstacles("plane", [[0, 0]], [[0, 0, 0]])
    pairs, heights = jrbd.distances(go2, go2.keyframe("home"), floor)
    lowest = {go2.shapes[i].name for i in np.flatnonzero(heights < 0.01)}
    assert lowest == {f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")}
    assert pairs.min() > 0.01


def test_derivatives_agree_with_differences():
    def measure(q, position, boxes):
        robot = ROBOT.with_base(position)
        pairs, obstacles = jrbd.distances(robot, q, boxes)
        return pairs, obstacles[2:], jrbd.clearance(robot, q, boxes)

    assert_differentiable(measure, Q[0], np.array([0.1, 0.0, 0.2]), OBSTACLES[2], tolerance=1e-6, forward=False)


def test_many_shared_obstacles_get_the_sum_of_their_gradients():
    balls = random_obstacles("sphere", 100, seed=1)

    def total(shift):
        moved = jrbd.Obstacles("sphere", balls.sizes, balls.positions + shift / 100)
        return jrbd.distances(ROBOT, Q, moved).obstacles[:, 2:].sum()

    assert_differentiable(total, np.zeros((100, 3)), tolerance=1e-6, forward=False)


def test_a_mesh_has_its_distance_to_a_plane():
    text = """<mujoco><asset><mesh name="m" vertex="0 0 0 1 0 0 0 1 0 0 0 1 .1 .1 .1" scale="1 2 3"/></asset>
    <worldbody><geom type="plane" size="0 0 1"/>
    <body><freejoint/><geom type="mesh" mesh="m"/></body></worldbody></mujoco>"""
    turns = Rotation.random(20, 0)
    q = np.c_[np.zeros((20, 3)), turns.as_quat(scalar_first=True)]
    expected = np.minimum((turns.as_matrix()[:, 2] * (1, 2, 3)).min(1), 0)
    assert_close(jrbd.clearance(jrbd.load(text), q), expected, 1e-6)


def test_obstacles_are_data_and_nan_is_never_clear():
    @jax.jit
    @chex.assert_max_traces(n=1)
    def measure(obstacles):
        return jrbd.clearance(ROBOT, Q[0], obstacles), jrbd.distances(ROBOT, Q[0], obstacles)

    sizes, positions = np.full((3, 2, 1), 0.1), np.tile([[0, 0, 0], [9.0, 9, 9]], (3, 1, 1))
    positions[1, 1, 0] = np.nan
    clearance, (pairs, obstacles) = measure(jrbd.Obstacles("sphere", sizes, positions))
    assert np.isnan(clearance).tolist() == np.isnan(obstacles[:, 2:]).all(1).tolist() == [False, True, False]
    assert np.isfinite(pairs).all()
    assert_close(measure(jrbd.Obstacles("sphere", 10 * sizes, positions))[1].obstacles[0, 2], -1.03)
    assert np.isnan(jrbd.clearance(ROBOT, Q[0] * [1, np.nan, 1, 1, 1, 1]))


def test_nothing_to_test_is_infinitely_clear():
    robot, none = jrbd.robots.cartpole(), jrbd.Obstacles("box", np.zeros((0, 3)), np.zeros((0, 3)))
    assert jrbd.clearance(robot, jnp.zeros(2), [none, OBSTACLES[0]]) == np.inf
    assert [x.shape for x in jrbd.distances(robot, jnp.zeros(2), [])] == [(0,), (0,)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("cone", [[1]], [[0, 0, 0]]), "Unknown obstacle shape 'cone'"),
        (("box", [[1, 1]], [[0, 0, 0]]), r"`sizes` has shape \(1, 2\), expected \(1, 3\)"),
        (("sphere", [[1]], np.zeros((2, 3))), r"`sizes` has shape \(1, 1\), expected \(2, 1\)"),
        (("sphere", [[1]], [0, 0, 0]), "a row for each obstacle"),
        (("sphere", [[-1]], [[0, 0, 0]]), "negative"),
        (("sphere", [[1]], [[np.inf, 0, 0]]), "infinity"),
        (("box", [[1, 1, 1]], [[0, 0, 0]], [2 * np.eye(3)]), "not a rotation"),
    ],
)
def test_bad_obstacles_are_refused(arguments, message):
    with pytest.raises(jrbd.Error, match=message):
        jrbd.Obstacles(*arguments)


def test_pairs_without_an_exact_distance_say_what_to_do():
    with pytest.raises(jrbd.Error, match=r"'table' \(box\) and .* \(box\).*`with_spheres\(robot\)`"):
        jrbd.distances(jrbd.load(ARM.replace('size=".05"', 'type="box" size="1 1 1"')), Q[0])
    with pytest.raises(jrbd.Error, match=r"with_spheres\(robot, keep=\(\)\)"):
        jrbd.clearance(ROBOT, Q[0], random_obstacles("cylinder", 1))
