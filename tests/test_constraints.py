"""Rigid contacts, loops and impacts, against dense solves on Pinocchio's terms, and against finite differences."""

import functools

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pinocchio as pin
import pytest
from checks import assert_close, assert_differentiable, slopes, tangent_slopes
from loaded_robots import load_quietly, real_robot
from scipy.spatial.transform import Rotation
from trees import named_tree, random_tree, seeded_tree

import jrbd

TURN = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()
GAINS = dict(stiffness=7.0, damping=3.0)


def mixed(near, far):
    """A weld between two frames, a point on the world and one that is switched off, none of them met."""
    return [
        jrbd.Constraint(near, far, kind="weld", point=[0.1, 0.2, 0], position=[0, 0.3, 0.1], rotation=TURN, **GAINS),
        jrbd.Constraint(far, point=[0.2, 0, -0.1], position=[0.1, 0.2, 0.3], **GAINS),
        jrbd.Constraint(near, active=0, **GAINS),
    ]


def dense_terms(case, q, v, constraints):
    """From Pinocchio, six rows for each constraint: the Jacobian, the error, and the acceleration at `a = 0`."""
    model, data = case.model, case.model.createData()
    pin.computeJointJacobians(model, data, case.positions(q))
    pin.forwardKinematics(model, data, case.positions(q), case.coupling @ v, np.zeros(model.nv))

    def end(name, point, rotation):
        frame = model.frames[0 if name is None else model.getFrameId(name)]
        placement = frame.placement * pin.SE3(np.eye(3) if rotation is None else np.array(rotation), np.array(point))
        args = model, data, frame.parentJoint, placement, pin.LOCAL_WORLD_ALIGNED
        J = pin.getFrameJacobian(*args) @ case.coupling if name else np.zeros((6, len(v)))
        return data.oMi[frame.parentJoint] * placement, J, pin.getFrameClassicalAcceleration(*args).vector

    terms = []
    for c in constraints:
        (X1, J1, drift1), (X2, J2, drift2) = end(c.frame, c.point, None), end(c.to, c.position, c.rotation)
        error = np.r_[X1.translation - X2.translation, pin.log3(X1.rotation @ X2.rotation.T)]
        held = c.active * (np.arange(6) < (6 if c.kind == "weld" else 3))
        miss = drift1 - drift2 + c.stiffness * error + c.damping * (J1 - J2) @ v
        terms.append((held[:, None] * (J1 - J2), held * error, held * miss))
    return map(np.concatenate, zip(*terms))


def dense_solution(M, J, torques, wanted):
    matrix = np.block([[M, -J.T], [-J, np.zeros((len(J), len(J)))]])
    a, forces = np.split(np.linalg.lstsq(matrix, np.r_[torques, -wanted], 1e-13)[0], [len(M)])
    return a, forces.reshape(-1, 6)


def assert_like_dense(case, constraints, q, v, tau, tolerance=1e-8):
    robot, M, (f_ext, forces) = case.robot, case.mass_matrix(q), case.wrenches()
    J, error, miss = dense_terms(case, q, v, constraints)
    torques = tau + jrbd.numpy.passive_torque(robot, q, v) - case.torques(q, v, 0 * v, forces)
    actual = jrbd.constrained_dynamics(robot, q, v, tau, constraints, f_ext=f_ext, passive=True)
    assert_close(actual, dense_solution(M, J, torques, -miss), tolerance)
    assert not np.asarray(actual.forces).ravel()[~J.any(1) & (miss == 0)].any()
    impact = jrbd.impulse_dynamics(robot, q, v, constraints, restitution=0.3)
    assert_close(impact, dense_solution(M, J, M @ v, -0.3 * J @ v), tolerance)
    assert_close(jrbd.constraint_error(robot, q, constraints), error.reshape(-1, 6))


def assert_gradient(robot, constraints, q, v, tau, tolerance=1e-7):
    options = dict(f_ext=np.ones((robot.nb, 6)), passive=True)

    def f(q, v, tau):
        return jrbd.constrained_dynamics(robot, q, v, tau, constraints, **options)

    in_q = tangent_slopes(robot, lambda q: f(q, v, tau), q, 1e-4)
    in_v, in_tau = slopes(lambda d: f(q, v + d, tau), robot.nv, 1e-4), slopes(lambda d: f(q, v, tau + d), robot.nv)
    expected = [part[k] for k in range(2) for part in (in_q, in_v, in_tau)]
    assert_close(jrbd.constrained_dynamics_gradient(robot, q, v, tau, constraints, **options), expected, tolerance)


# Pairs of frames that leave each tree some freedom, through every kind of joint.
PAIRS = dict(fixed=("tool4", "tool2"), floating=("tool3", "tool2"), mujoco=("tool3", "tool2"), mimic=("tool4", "tool2"))


@pytest.mark.parametrize("name", PAIRS)
def test_values(name):
    case, constraints = named_tree(name), mixed(*PAIRS[name])
    assert_like_dense(case, constraints, *case.state())


@pytest.mark.parametrize(("name", "tolerance"), [("mimic", 1e-7), ("mujoco", 1e-5)])
def test_jacobians(name, tolerance):
    """In the second tree the constraints conflict, and rounding error in the forces limits the differences."""
    case = named_tree(name)
    assert_gradient(case.robot, mixed(*PAIRS[name]), *case.state(), tolerance)


def test_a_tree_of_random_shape():
    case = seeded_tree(1)
    assert_like_dense(case, mixed("tool5", "tool2"), *case.state())


@functools.cache
def leg():
    return random_tree(5, ("free", "revolute", "revolute"), (-1, 0, 1))


def sole(**options):
    """Four points of one foot: twelve rows that hold six degrees of freedom."""
    corners = [[x, y, -0.05] for x in (-0.1, 0.15) for y in (-0.05, 0.05)]
    return [jrbd.Constraint("tool2", point=corner, **options) for corner in corners]


@pytest.mark.parametrize("speed", [0, 1], ids=["consistent", "conflicting"])
def test_redundant_points(speed):
    """Corners of a spinning foot cannot all be without acceleration."""
    q, v, tau = leg().state()
    assert_like_dense(leg(), sole(), q, speed * v, tau)
    assert_gradient(leg().robot, sole(), q, speed * v, tau, 1e-5)
    exact = jrbd.constrained_dynamics(leg().robot, q, speed * v, tau, sole())
    rounded = jrbd.constrained_dynamics(leg().robot, *(x.astype(np.float32) for x in (q, speed * v, tau)), sole())
    assert_close(rounded, exact, 1e-2 if speed else 1e-3)


def test_autodiff_in_everything_and_to_second_order():
    robot, (q, v, tau) = leg().robot, leg().state()
    robot = robot.with_geometry(robot.geometry).with_base([0.1, 0, 0], TURN)
    constraints = [jrbd.Constraint("tool2", kind="weld", rotation=TURN, **GAINS), *sole(**GAINS)[:1]]

    def f(robot, q, v, tau, f_ext, constraints):
        return jrbd.constrained_dynamics(robot, q, v, tau, constraints, f_ext=f_ext, passive=True)

    assert_differentiable(f, robot, q, v, tau, np.ones((3, 6)), constraints, tolerance=1e-5)

    @jax.grad
    def slope(state):
        return sum((x**2).sum() for x in jrbd.impulse_dynamics(leg().robot, *state, jrbd.Constraint("tool2")))

    assert_differentiable(slope, (q, v))


def test_a_gait_compiles_once_and_each_problem_has_its_own():
    robot, (q, v, tau) = leg().robot, leg().state()

    @jax.jit
    @chex.assert_max_traces(n=1)
    def solve(active):
        return jrbd.constrained_dynamics(robot, q, v, tau, jrbd.Constraint("tool2", active=active))

    held, free = jrbd.constrained_dynamics(robot, q, v, tau, jrbd.Constraint("tool2")), jrbd.aba(robot, q, v, tau)
    assert_close(solve(np.array([True, False])), (np.array([held.a, free]), np.array([held.forces, np.zeros((1, 6))])))
    assert_close(solve(np.array([False, True])).a, np.array([free, held.a]))
    assert_close(jrbd.constrained_dynamics(robot, q, v, tau, []), (free, np.zeros((0, 6))))


@pytest.mark.parametrize(
    ("name", "kind", "feet"),
    [("go2", "point", ["FL_foot", "RR_foot"]), ("g1", "weld", ["left_ankle_roll_link", "right_ankle_roll_link"])],
)
def test_real_robots_match_pinocchio(name, kind, feet):
    path, random = str(real_robot(f"{name}.urdf")), np.random.default_rng(0)
    robot, model = load_quietly(path, floating=True), pin.buildModelFromUrdf(path, pin.JointModelFreeFlyer())
    models, datas, data = pin.StdVec_RigidConstraintModel(), pin.StdVec_RigidConstraintData(), model.createData()
    size = pin.ContactType.CONTACT_3D if kind == "point" else pin.ContactType.CONTACT_6D
    for frame in (model.frames[model.getFrameId(foot)] for foot in feet):
        models.append(pin.RigidConstraintModel(size, model, frame.parentJoint, frame.placement, pin.LOCAL))
        datas.append(models[-1].createData())
    pin.initConstraintDynamics(model, data, models, datas)
    q, tau = pin.integrate(model, pin.neutral(model), random.uniform(0.2, 0.8, model.nv)), random.normal(size=model.nv)
    v = random.normal(size=model.nv) * (kind == "point")  # Pinocchio's welds hold the spatial acceleration.
    expected = pin.constraintDynamics(model, data, q, v, tau, models, datas, pin.ProximalSettings(1e-12, 0.0, 1))
    constraints = [jrbd.Constraint(foot, kind=kind) for foot in feet]
    assert_close(jrbd.constrained_dynamics(robot, q, v, tau, constraints).a, expected, 1e-10)
    rounded = jrbd.constrained_dynamics(robot, *(x.astype(np.float32) for x in (q, v, tau)), constraints)
    assert_close(rounded.a, expected, 1e-4)


def four_bar(root="", rocker=1.0):
    """A parallelogram that hangs from a beam, in a tilted plane. The tree is cut between the coupler and the rocker."""
    return load_quietly(f"""<mujoco><default><joint axis="0 1 0"/><geom type="capsule" size=".02"/></default><worldbody>
    <body name="beam" euler="10 0 30">{root}<geom fromto="0 0 0 .4 0 0"/>
      <body name="crank"><joint name="crank"/><geom fromto="0 0 0 0 0 -.3"/>
        <body name="coupler" pos="0 0 -.3"><joint name="coupler"/><geom fromto="0 0 0 .4 0 0"/></body></body>
      <body name="rocker" pos=".4 0 0"><joint name="rocker"/><geom fromto="0 0 0 0 0 -.3" mass="{rocker}"/></body>
    </body></worldbody><equality><connect body1="coupler" body2="rocker" anchor=".4 0 0"/></equality></mujoco>""")


def test_a_planar_loop_with_a_massless_link_is_a_pendulum():
    robot, angle, way = four_bar(), 0.7, np.array([1.0, -1, 1])
    robot = robot.replace(inertia=robot.inertia * [[1], [1], [0]])
    q, v = angle * way, 2 * way
    expected = -(way @ jrbd.nonlinear_effects(robot, q, v)) / (way @ jrbd.crba(robot, q) @ way)
    a, forces = jrbd.constrained_dynamics(robot, q, v, np.zeros(3), robot.loops)
    assert_close(a, expected * way)
    # A massless rocker can only pull along its length.
    along = jrbd.kinematics(robot, q).world_direction("rocker", [0, 0, 1])
    assert_close(np.cross(forces[0, :3], along), np.zeros(3))
    with pytest.raises(jrbd.ModelError, match="'rocker' can move without moving any mass"):
        jrbd.constrained_dynamics(robot, q, v, np.zeros(3), jrbd.Constraint("coupler"))


def test_a_gap_in_a_planar_loop_is_no_lever():
    robot = four_bar("<freejoint/>").replace(gravity=0)
    q, v = np.r_[0, 0, 0, 1, 0, 0, 0, 0.5, -0.5, 0.5], np.r_[0, 0, 0, 1, 2, 3, 1, -1, 1]
    ajar, tau = q + 1e-4 * np.eye(10)[9], np.ones(9)
    closed, open_ = (jrbd.constrained_dynamics(robot, x, v, tau, robot.loops) for x in (q, ajar))
    assert_close(open_, closed, 0.05)
    assert_gradient(robot, robot.loops, q + 0.1 * np.eye(10)[9], v, tau, 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_stretched_knee_is_finite(dtype):
    robot, knees = four_bar(), np.pi / 2 + np.r_[0, 10.0 ** -np.arange(1, 13)]
    q, foot = (knees[:, None] * [0, 1, 0]).astype(dtype), jrbd.Constraint("coupler", point=[0.4, 0, 0])
    results = jrbd.constrained_dynamics(robot, q, *np.ones((2, 3), dtype), foot)
    chex.assert_tree_all_finite((results, jrbd.constrained_dynamics_gradient(robot, q, *np.ones((2, 3), dtype), foot)))
    a = jrbd.constrained_dynamics(robot, q, np.zeros(3, dtype), np.ones(3, dtype), foot).a
    miss = jrbd.frame_acceleration(robot, q[0], np.zeros(3), a[0], "coupler", point=foot.point)[:3]
    assert_close(miss, np.zeros(3), 1e4 * np.finfo(dtype).eps)


def test_projection():
    case = named_tree("floating")
    robot, (q, v, _) = case.robot, case.state()
    poses = jrbd.kinematics(robot, q)
    there = poses.relative_transform("tool3", "tool2")
    constraints = [
        jrbd.Constraint("tool3", "tool2", position=there[:3, 3]),
        jrbd.Constraint("tool2", kind="weld", position=poses.world_position("tool2"), rotation=poses.rotations[-2]),
    ]
    nudged = jrbd.integrate(robot, q, 0.05 * v)
    projected, converged = jrbd.project_configuration(robot, nudged, constraints)
    assert converged
    assert_close(jrbd.constraint_error(robot, projected, constraints), np.zeros((2, 6)), 1e-13)
    assert np.linalg.norm(jrbd.difference(robot, nudged, projected)) < 0.05 * np.linalg.norm(v)
    assert jrbd.project_configuration(robot, nudged.astype(np.float32), constraints).converged

    robot = four_bar()
    assert_differentiable(
        lambda *args: jrbd.project_configuration(robot, *args).q, np.array([0.5, -0.3, 0.6]), robot.loops
    )
    q, converged = jrbd.project_configuration(robot, np.zeros(3), [robot.loops[0].replace(point=[9, 0, 0])])
    assert not converged and np.isfinite(q).all()


LOOPS = """<mujoco><worldbody><site name="hook" pos="0 .1 1" euler="10 20 30"/>
<body name="a" pos="0 0 1" euler="5 40 0"><freejoint/><geom size=".1"/><site name="eye" pos=".1 0 0" euler="0 50 9"/>
</body><body name="b" pos=".3 .2 .7" euler="70 0 20"><freejoint/><geom size=".1"/></body></worldbody><equality>
<connect body1="a" body2="b" anchor=".1 .2 .3" solref="-90 -7"/><weld body1="a" body2="b" anchor=".2 0 .1"/>
<weld body1="b" relpose=".1 .2 .3 1 2 3 4"/><connect site1="eye" site2="hook"/><weld site1="eye" site2="hook"/>
<connect body1="b" anchor="0 0 .1" active="false"/></equality></mujoco>"""


def test_loops_are_mujocos_equalities():
    model, robot = mujoco.MjModel.from_xml_string(LOOPS), load_quietly(LOOPS)
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, np.random.default_rng(0).normal(size=12), 0.3)
    mujoco.mj_forward(model, data)
    assert [loop.kind for loop in robot.loops] == ["point", "weld", "weld", "point", "weld", "point"]
    assert_close([robot.loops[0].stiffness, robot.loops[0].damping, robot.loops[1].damping], [90, 7, 100])
    errors = np.asarray(jrbd.constraint_error(robot, data.qpos, robot.loops))
    assert not errors[5].any()
    for k, error in enumerate(errors[:5]):
        theirs = data.efc_pos[data.efc_id == k]
        assert_close(error[:3], theirs[:3])
        assert_close(np.sin(np.linalg.norm(error[3:]) / 2), np.linalg.norm(theirs[3:]))


def test_cassie_swings_with_its_loops_closed():
    robot = load_quietly(real_robot("scenes/agility_cassie.xml")).replace(damping=0, stiffness=0)
    q, converged = jrbd.project_configuration(robot, robot.keyframe("home"), robot.loops)
    assert converged and len(robot.loops) == 4
    v = jrbd.impulse_dynamics(robot, q, np.random.default_rng(0).normal(size=robot.nv), robot.loops).v
    xs = jrbd.rollout(robot.replace(gravity=0), np.r_[q, v], np.zeros((400, robot.nu)), 5e-4, constraints=robot.loops)
    assert abs(jrbd.constraint_error(robot, xs[:, : robot.nq], robot.loops)).max() < 1e-4
    kinetic = jrbd.energy(robot, xs[:, : robot.nq], xs[:, robot.nq :]).kinetic
    assert np.ptp(kinetic) < 0.01 * kinetic[0]


@pytest.mark.parametrize("method", ["semi_implicit_euler", "midpoint"])
def test_steps_under_constraints(method):
    robot, (q, v, tau) = leg().robot.replace(friction_width=0.5), leg().state()
    x, u, options = np.r_[q, v], tau[6:], dict(constraints=jrbd.Constraint("tool2", **GAINS), method=method)
    a = jrbd.constrained_dynamics(robot, q, v, np.r_[np.zeros(6), u], options["constraints"], passive=True).a
    assert_close((jrbd.plant_step(robot, x, u, 1e-7, **options) - x)[robot.nq :] / 1e-7, a, 1e-5)
    following = jrbd.plant_step(robot, x, u, 0.02, **options)

    def step(z):
        moved = jrbd.plant_step(robot, jrbd.state_integrate(robot, x, z[:16]), u + z[16:], 0.02, **options)
        return jrbd.state_difference(robot, following, moved)

    expected = slopes(step, 18)
    assert_close(np.hstack(jrbd.plant_step_gradient(robot, x, u, 0.02, **options)), expected, 1e-7)
    assert_close(jax.grad(lambda z: step(z).sum())(np.zeros(18)), expected.sum(0), 1e-7)


def test_friction_cone():
    forces = np.pad([[3.0, 4, 10], [3, 4, 9], [0, 0, -1], [0, 0, 0]], [(0, 0), (0, 3)])
    expected = np.array([[-10, 0], [-9, 0.5], [1, 0.5], [0, 0]])
    assert_close(jrbd.friction_cone_residual(forces, 0.5), expected)
    assert_close(jrbd.friction_cone_residual(forces @ np.kron(np.eye(2), TURN.T), 0.5, 3 * TURN[:, 2]), expected)
    chex.assert_tree_all_finite(jax.hessian(lambda f: jrbd.friction_cone_residual(f, 0.5).sum())(jnp.asarray(forces)))


def solved(constraints):
    return jrbd.constrained_dynamics(leg().robot, *leg().state(), constraints)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: solved(jrbd.Constraint("tool9")), "Unknown frame 'tool9'"),
        (lambda: solved(jrbd.Constraint("tool1", "tool9")), "Unknown frame 'tool9'"),
        (lambda: solved(["tool1"]), "`constraints` is a list, expected a Constraint"),
        (lambda: jrbd.Constraint("a", kind="hinge"), "Unknown kind 'hinge'.*'weld'"),
        (lambda: jrbd.Constraint("a", "a"), "'a' to itself"),
        (lambda: jrbd.constraint_error(load_quietly(LOOPS), np.ones(14), jrbd.Constraint("eye", "site:eye")), "itself"),
        (lambda: jrbd.Constraint("a", [0, 0, 1]), "A place is a `position`"),
        (lambda: jrbd.Constraint("a", rotation=TURN), 'kind="weld"'),
        (lambda: jrbd.Constraint("a", kind="weld", rotation=-TURN), "not a rotation"),
        (lambda: jrbd.Constraint("a", active=0.5), "`active` is 0.5"),
        (lambda: jrbd.Constraint("a", damping=-1), "`damping` is -1"),
        (lambda: jrbd.Constraint("a").replace(gain=1), "Unknown field 'gain'"),
        (lambda: jrbd.impulse_dynamics(leg().robot, *leg().state()[:2], [], restitution=2.0), "`restitution` is 2"),
        (lambda: jrbd.plant_step(jrbd.load_plant(LOOPS), np.ones(26), [], 0.1, constraints=sole()), "`constraints`"),
    ],
)
def test_bad_constraints_are_named(call, message):
    with pytest.raises(jrbd.Error, match=message):
        call()
