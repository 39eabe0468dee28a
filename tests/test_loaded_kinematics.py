"""Kinematics, derivatives and rollouts of robots from files, against MuJoCo and Pinocchio."""

import mujoco
import numpy as np
import pinocchio as pin
import pytest
from checks import assert_close
from loaded_robots import EXAMPLE_ROBOTS, INPUTS, load_quietly, mujoco_model, pinocchio_model, real_robot

import jrbd

MJCFS = [
    *sorted(path.name for path in INPUTS.glob("accept/*.xml")),
    "franka_emika_panda/panda.xml",
    "unitree_go2/go2.xml",
    "universal_robots_ur5e/ur5e.xml",
]


@pytest.fixture(params=MJCFS)
def mjcf(request):
    """A robot, its MuJoCo model, and data at a random state."""
    path = real_robot(f"mjcf/{request.param}") if "/" in request.param else INPUTS / "accept" / request.param
    model, random = mujoco_model(path), np.random.default_rng(0)
    data = mujoco.MjData(model)
    mujoco.mj_integratePos(model, data.qpos, random.normal(size=model.nv), 0.5)
    data.qvel = random.normal(size=model.nv)
    return load_quietly(path), model, data


def test_frames_match_mujocos_bodies_and_sites(mjcf):
    robot, model, data = mjcf
    mujoco.mj_forward(model, data)
    k, poses = jrbd.kinematics(robot, data.qpos, data.qvel), np.asarray(jrbd.fk_batched(robot, data.qpos))
    for kind, prefix, positions, rotations in [
        (mujoco.mjtObj.mjOBJ_XBODY, "", data.xpos, data.xmat),
        (mujoco.mjtObj.mjOBJ_SITE, "site:", data.site_xpos, data.site_xmat),
    ]:
        for i, (position, rotation) in enumerate(zip(positions, rotations)):
            if name := mujoco.mj_id2name(model, kind, i):
                frame, velocity, turned = prefix + name, np.empty(6), np.empty(9)
                mujoco.mj_objectVelocity(model, data, kind, i, velocity, False)
                assert_close(k.world_transform(frame)[:3], np.c_[rotation.reshape(3, 3), position])
                assert_close((k.world_angular_velocity(frame), k.world_velocity(frame)), np.split(velocity, 2))
                mujoco.mju_quat2Mat(turned, poses[robot.frame_index(frame), 3:])
                assert_close((poses[robot.frame_index(frame), :3], turned), (position, rotation))


def test_rollout_follows_mujocos_euler(mjcf):
    robot, model, data = mjcf
    model.opt.integrator = mujoco.mjtIntegrator.mjINT_EULER
    model.opt.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT | mujoco.mjtDisableBit.mjDSBL_ACTUATION
    us, expected = np.random.default_rng(1).normal(size=(20, robot.nu)), [np.r_[data.qpos, data.qvel]]
    for u in us:
        data.qfrc_applied[robot.actuated_indices] = u
        mujoco.mj_step(model, data)
        expected.append(np.r_[data.qpos, data.qvel])
    assert_close(jrbd.rollout(robot.replace(friction=0.0), expected[0], us, model.opt.timestep), np.array(expected))


@pytest.mark.parametrize(
    "path, floating, frame",
    [
        ("ur_description/urdf/ur5_robot.urdf", False, "tool0"),
        ("solo_description/robots/solo.urdf", True, "HL_FOOT"),
    ],
)
def test_urdf_matches_pinocchio(path, floating, frame):
    robot = load_quietly(EXAMPLE_ROBOTS / path, floating=floating)
    model = pinocchio_model(EXAMPLE_ROBOTS / path, floating)
    data, (d, v, a) = model.createData(), np.random.default_rng(0).normal(size=(3, model.nv))
    q, index = pin.integrate(model, pin.neutral(model), d), model.getFrameId(frame)

    pin.computeJointJacobiansTimeVariation(model, data, q, v)
    pin.updateFramePlacements(model, data)
    assert_close(jrbd.kinematics(robot, q).world_transform(frame), data.oMf[index].homogeneous)
    args = model, data, index, pin.LOCAL_WORLD_ALIGNED
    assert_close(jrbd.frame_jacobian(robot, q, frame), pin.getFrameJacobian(*args))
    assert_close(jrbd.frame_jacobian_dot(robot, q, v, frame), pin.getFrameJacobianTimeVariation(*args))
    assert_close(jrbd.com(robot, q), (pin.centerOfMass(model, data, q), pin.jacobianCenterOfMass(model, data, q)))
    assert_close(jrbd.ccrba(robot, q, v).matrix, pin.ccrba(model, data, q, v))
    assert_close(jrbd.cmm_time_variation(robot, q, v), pin.dccrba(model, data, q, v))
    assert_close(jrbd.coriolis_matrix(robot, q, v), pin.computeCoriolisMatrix(model, data, q, v))
    assert_close(jrbd.inverse_dynamics_gradient(robot, q, v, a), pin.computeRNEADerivatives(model, data, q, v, a)[:2])
    assert_close(jrbd.forward_dynamics_gradient(robot, q, v, a), pin.computeABADerivatives(model, data, q, v, a))
