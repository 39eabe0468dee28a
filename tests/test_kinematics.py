import jax
import jax.numpy as jnp
import numpy as np
import pinocchio as pin
import pytest
from checks import assert_close, assert_differentiable, slope, slopes, tangent_slopes
from scipy.spatial.transform import Rotation
from trees import named_tree, random_tree

import jrbd

REFERENCES = {"local_world_aligned": pin.LOCAL_WORLD_ALIGNED, "local": pin.LOCAL, "world": pin.WORLD}
POINT = np.array([0.1, -0.2, 0.3])


def moving(case):
    """A state, and Pinocchio's data at it."""
    (q, v, _), data = case.state(), case.model.createData()
    pin.forwardKinematics(case.model, data, case.positions(q), case.coupling @ v)
    pin.computeJointJacobiansTimeVariation(case.model, data, case.positions(q), case.coupling @ v)
    pin.updateFramePlacements(case.model, data)
    return q, v, data


def test_queries_match_pinocchio(case):
    robot, model, (q, v, data) = case.robot, case.model, moving(case)
    k, other = jrbd.kinematics(robot, np.stack([q, q]), v), data.oMf[model.getFrameId("tool0")]
    names = [f"tool{i}" for i in range(robot.nb)]
    for name, row in zip(names, jrbd.fk_batched(robot, q, names)):
        X = data.oMf[model.getFrameId(name)]
        R, twist = X.rotation, pin.getFrameVelocity(model, data, model.getFrameId(name), pin.LOCAL_WORLD_ALIGNED)
        for actual, expected in [
            (k.world_position(name, POINT), X.act(POINT)),
            (k.world_direction(name, POINT), R @ POINT),
            (k.world_orientation(name), R),
            (k.inv_orientation(name), R.T),
            (k.world_transform(name, POINT), (X * pin.SE3(np.eye(3), POINT)).homogeneous),
            (k.local_position(name, POINT), X.actInv(POINT)),
            (k.local_direction(name, POINT.tolist()), R.T @ POINT),
            (k.world_velocity(name), twist.linear),
            (k.world_velocity(name, POINT), twist.linear + np.cross(twist.angular, R @ POINT)),
            (k.world_angular_velocity(name), twist.angular),
            (k.relative_transform(name, "tool0"), other.actInv(X).homogeneous),
        ]:
            assert_close(actual, np.stack([expected] * 2))
        quaternion = Rotation.from_matrix(R).as_quat(canonical=True, scalar_first=robot.convention == "mujoco")
        assert_close(row, np.r_[X.translation, quaternion])
        assert_close(
            jrbd.end_effector_pose(robot, q, names)[names.index(name)], np.r_[X.translation, pin.rpy.matrixToRpy(R)]
        )


@pytest.mark.parametrize("reference", REFERENCES)
def test_jacobians_match_pinocchio(case, reference):
    robot, model, (q, v, data) = case.robot, case.model, moving(case)
    args = model, data, model.getFrameId("tool2"), REFERENCES[reference]
    J = pin.getFrameJacobian(*args) @ case.coupling
    assert_close(jrbd.frame_jacobian(robot, q, "tool2", reference=reference), J)
    options = dict(point=POINT, reference=reference)
    shifted = jrbd.frame_jacobian(robot.with_frame("tip", "tool2", POINT), q, "tip", reference=reference)
    assert_close(jrbd.frame_jacobian(robot, q, "tool2", **options), shifted)
    rate = slope(lambda t: jrbd.frame_jacobian(robot, jrbd.integrate(robot, q, t * v), "tool2", **options))
    assert_close(jrbd.frame_jacobian_dot(robot, q, v, "tool2", **options), rate)


@pytest.mark.parametrize("reference", REFERENCES)
def test_accelerations_match_pinocchio(case, reference):
    robot, model, data, (q, v, a) = case.robot, case.model, case.model.createData(), case.state()
    pin.forwardKinematics(model, data, case.positions(q), case.coupling @ v, case.coupling @ a)
    frames, shift = [model.frames[model.getFrameId(name)] for name in ("tool2", "tool3")], pin.SE3(np.eye(3), POINT)
    expected = [
        pin.getFrameClassicalAcceleration(model, data, f.parentJoint, f.placement * shift, REFERENCES[reference]).vector
        for f in frames
    ]
    actual = jrbd.frame_acceleration(robot, q, v, a, ["tool2", "tool3", "ground"], point=POINT, reference=reference)
    assert_close(actual, np.array([*expected, np.zeros(6)]))


def test_jacobians_of_a_list_of_frames():
    case, names = named_tree("mimic"), ["tool3", "ground", "link1"]
    robot, (q, v, _), options = case.robot, case.state(), dict(point=POINT, reference="local")
    for f, state in ((jrbd.frame_jacobian, (q,)), (jrbd.frame_jacobian_dot, (q, v))):
        expected = np.array([f(robot, *state, name, **options) for name in names])
        assert_close(f(robot, *state, names, **options), expected)
        assert f(robot, *state, []).shape == (0, 6, robot.nv)
        with pytest.raises(jrbd.Error, match="Unknown frame 'tool9'"):
            f(robot, *state, ["tool1", "tool9"])


def test_a_frame_fixed_to_the_world():
    case = named_tree("mujoco")
    robot, (q, v, _) = case.robot, case.state()
    assert_close(jrbd.kinematics(robot, q).world_position("ground"), robot._base.position)
    assert not jrbd.frame_jacobian_dot(robot, q, v, "ground").any()
    with pytest.raises(jrbd.Error, match="fixed to the world"):
        jrbd.external_force(robot, q, "ground", np.ones(6))


def test_end_effector_derivatives(case):
    robot, q = case.robot, case.state()[0]

    def pose(d):
        return jrbd.end_effector_pose(robot, jrbd.integrate(robot, q, d), "tool2")

    zero, gradient = np.zeros(robot.nv), jax.jit(jax.jacfwd(pose))
    assert_close(jrbd.end_effector_pose_gradient(robot, q, "tool2"), slopes(pose, robot.nv), 1e-8)
    assert_close(jrbd.end_effector_pose_gradient(robot, q, "tool2"), gradient(zero))
    assert_close(jrbd.end_effector_pose_hessian(robot, q, "tool2"), slopes(gradient, robot.nv), 1e-7)


def test_runtime_frames(case):
    robot, q, names = case.robot, case.state()[0], ["tool3", "ground", "link1"]
    indices, count = [robot.frame_index(name) for name in names], len(robot.frame_names)
    for name in names:
        robot = robot.with_frame(f"{name}+", name, POINT)
    for runtime, fixed in [
        (jrbd.end_effector_pose_runtime, jrbd.end_effector_pose),
        (jrbd.end_effector_pose_gradient_runtime, jrbd.end_effector_pose_gradient),
    ]:
        actual = runtime(case.robot, q, [indices, [-1, count, 2**32]], np.tile(POINT, (3, 1)))
        assert_close(actual[0], fixed(robot, q, [f"{name}+" for name in names]))
        assert np.isnan(actual[1]).all()
    with pytest.raises(jrbd.Error, match="expected integers"):
        jrbd.end_effector_pose_runtime(robot, q, [1.5])


def test_external_force_and_osc_inertia(case):
    robot, (q, v, a), wrench = case.robot, case.state(), np.arange(6.0)
    J, f_ext = np.asarray(jrbd.frame_jacobian(robot, q, "tool2")), jrbd.external_force(robot, q, "tool2", wrench)
    assert_close(jrbd.inverse_dynamics(robot, q, v, a, f_ext=f_ext), case.torques(q, v, a) - wrench @ J)
    mobility = J @ np.linalg.solve(case.mass_matrix(q), J.T)
    assert_close(jrbd.osc_inertia(robot, q, "tool2", damping=0.1), np.linalg.inv(mobility + 0.1 * np.eye(6)))
    if np.linalg.matrix_rank(J) == 6:
        assert_close(jrbd.osc_inertia(robot, q, "tool2"), np.linalg.inv(mobility))
    else:
        assert np.isnan(jrbd.osc_inertia(robot, q, "tool2")).all()


@pytest.mark.parametrize("angle", [0, 1e-9, 1.0, np.pi - 1e-2])
def test_pose_error_and_its_derivatives(angle):
    case = named_tree("floating")
    robot, q, turn = case.robot, case.state()[0], angle * np.array([0.6, 0, -0.8])
    k = jrbd.kinematics(robot, q)
    R = Rotation.from_rotvec(-turn).as_matrix() @ k.world_orientation("tool2")
    target = jrbd.Target("tool2", k.world_position("tool2", POINT) - turn, R, point=POINT, position_mask=[0, 1, 1])
    assert_close(jrbd.pose_error(robot, q, target), np.r_[0, turn[1:], turn])
    assert_differentiable(lambda q: jrbd.pose_error(robot, q, target), q)


def test_targets_are_checked_and_batched():
    case = named_tree("fixed")
    robot, q = case.robot, case.state()[0]
    errors = jrbd.pose_error(robot, q, jrbd.Target("tool2", np.eye(3)))
    assert_close(errors, np.pad(jrbd.kinematics(robot, q).world_position("tool2") - np.eye(3), [(0, 0), (0, 3)]))
    targets = jrbd.Target("tool2", np.eye(3), position_mask=[1, 1, 1])
    assert_close(jax.vmap(lambda target: jrbd.pose_error(robot, q, target))(targets), errors)
    for options, message in [
        (dict(position=np.eye(3), weight=[1, 2]), r"\(3,\) for `position`, \(2,\) for `weight`"),
        ({}, "needs a `position`"),
        (dict(rotation=np.ones((3, 3))), "not a rotation"),
        (dict(position=POINT, position_mask=[1, 2, 0]), "three booleans"),
        (dict(position=POINT, rotation_mask=[1, 1, 0]), "needs a `rotation`"),
        (dict(position=POINT[:2]), r"shape \(2,\), expected \(3,\)"),
    ]:
        with pytest.raises(jrbd.Error, match=message):
            jrbd.Target("tool2", **options)
    with pytest.raises(jrbd.Error, match=r"Unknown frame 'tol2'\. Closest: 'tool2'"):
        jrbd.frame_jacobian(robot, q, "tol2")
    with pytest.raises(jrbd.Error, match="no velocities"):
        jrbd.kinematics(robot, q).world_velocity("tool2")


def test_ten_queries_cost_one_pass():
    case = named_tree("fixed")

    def queries(q):
        k = jrbd.kinematics(case.robot, q)
        return [f(f"tool{i}", POINT) for i in range(5) for f in (k.world_transform, k.local_position)]

    assert jax.jit(queries).lower(case.state()[0]).as_text().count("custom_call @jrbd_") == 1


def test_centroidal_quantities(case):
    robot, model, (q, v, data) = case.robot, case.model, moving(case)
    jacobian = pin.jacobianCenterOfMass(model, data, case.positions(q)) @ case.coupling
    assert_close(jrbd.com(robot, q), (data.com[0], jacobian))
    matrix = pin.computeCentroidalMap(model, data, case.positions(q)) @ case.coupling
    assert_close(jrbd.ccrba(robot, q, v), (matrix, matrix @ v))
    change = tangent_slopes(robot, lambda q: jrbd.ccrba(robot, q, v).matrix, q)
    assert_close(jrbd.dccrba(robot, q), change)
    assert_close(jrbd.cmm_time_variation(robot, q, v), change @ v)


def test_coriolis_matrix(case):
    (q, v, data), G = moving(case), case.coupling
    expected = G.T @ pin.computeCoriolisMatrix(case.model, data, case.positions(q), G @ v) @ G
    assert_close(jrbd.coriolis_matrix(case.robot, q, v), expected)


def test_payload_matches_pinocchio():
    case = random_tree(7, ("revolute", "spherical"), (-1, 0))
    frame, inertia, state = case.model.frames[case.model.getFrameId("tool1")], np.diag([0.1, 0.2, 0.25]), case.state()
    case.model.appendBodyToJoint(frame.parentJoint, pin.Inertia(2.0, POINT, inertia), frame.placement)
    loaded = jax.jit(lambda mass: jrbd.rnea(case.robot.with_payload("tool1", mass, POINT, inertia), *state))
    assert_close(loaded(2.0), case.torques(*state))


@pytest.mark.parametrize("name", ["fixed", "mujoco"])
def test_geometry_as_leaves(name):
    case = named_tree(name)
    q, v, tau = case.state()

    def everything(robot):
        return jrbd.aba(robot, q, v, tau), jrbd.frame_jacobian(robot, q, "tool2", reference="world"), jrbd.com(robot, q)

    robot = case.robot.with_geometry(case.robot.geometry)
    assert_close(everything(robot), everything(case.robot))
    assert_differentiable(everything, robot, forward=name == "mujoco")


def test_a_stack_of_link_lengths():
    case = named_tree("fixed")
    geometry = case.robot.geometry
    q = jnp.asarray(jrbd.neutral(case.robot))
    robots = jrbd.stack(
        case.robot.with_geometry(geometry._replace(joint_positions=k * geometry.joint_positions)) for k in (1, 2)
    )
    single, double = jax.vmap(lambda robot: jrbd.kinematics(robot, q).world_position("link2"))(robots)
    assert_close(double, 2 * single)


def test_float32_far_from_the_origin():
    case = named_tree("floating")
    q, v, _ = case.state()
    q[:3] += 1e4
    for f in (
        lambda q, v: jrbd.ccrba(case.robot, q, v),
        lambda q, v: jrbd.frame_jacobian_dot(case.robot, q, v, "tool2"),
    ):
        assert_close(f(q.astype(np.float32), v.astype(np.float32)), f(q, v), 3e-6)
