"""How a saved robot is compared with what Pinocchio, MuJoCo and `load` make of its file."""

import warnings

import jax
import mujoco
import numpy as np
import pinocchio as pin
from loaded_robots import assert_close

import jrbd
import jrbd.numpy as jn
from jrbd._building.description import sizes


def saved(robot, path):
    """The warning, or nothing."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jrbd.save(robot, path)
    assert len(caught) <= 1, [str(warning.message) for warning in caught]
    return str(caught[0].message) if caught else ""


def assert_identical(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, b in zip(jax.tree.leaves(actual), jax.tree.leaves(expected)):
        assert a.shape == b.shape and a.tobytes() == b.tobytes()


def state(robot):
    random = np.random.default_rng(0)
    return jn.integrate(robot, jn.neutral(robot), random.normal(size=robot.nv)), *random.normal(size=(2, robot.nv))


def written_state(robot, q):
    """The file's coordinates, and the matrix that gives its velocities. It has a slide after each helical joint."""
    all_q, coupling = list(jn.expand_positions(robot, q)), list(jn.expand_velocities(robot, np.eye(robot.nv)).T)
    in_q = in_v = 0
    for joint in robot._tree.joints:
        in_q, in_v = np.add((in_q, in_v), sizes(joint.kind))
        if joint.kind == "helical":
            all_q.insert(in_q, joint.pitch * all_q[in_q - 1])
            coupling.insert(in_v, joint.pitch * coupling[in_v - 1])
            in_q, in_v = in_q + 1, in_v + 1
    return np.array(all_q), np.array(coupling)


def assert_mujoco_agrees(robot, path):
    """In torques with springs and dampers, and in every frame's pose. The robot has MuJoCo's layout of `q`."""
    model, (q, v, a) = mujoco.MjModel.from_xml_path(str(path)), state(robot)
    data, inertial = mujoco.MjData(model), np.zeros(model.nv)
    all_q, coupling = written_state(robot, q)
    data.qpos, data.qvel = all_q, coupling @ v
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_makeM, mujoco.mj_fwdVelocity):
        stage(model, data)
    mujoco.mj_mulM(model, data, inertial, coupling @ a)
    expected = jn.inverse_dynamics(robot.replace(friction=0), q, v, a, passive=True)
    assert_close(coupling.T @ (inertial + data.qfrc_bias - data.qfrc_passive), expected)
    poses, bodies = jn.kinematics(robot, q), {model.body(b).name for b in range(model.nbody)}
    for name, position, rotation in zip(robot.frame_names, poses.positions, poses.rotations):
        if name != "world":
            own = data.body(name) if name in bodies else data.site(name.removeprefix("site:"))
            assert_close(np.r_[own.xpos, own.xmat], np.r_[position, rotation.ravel()])
    return model


def assert_pinocchio_agrees(robot, path):
    """In torques without armature, and in every frame's pose. The robot has Pinocchio's layout of `q`."""
    model, (q, v, a) = pin.buildModelFromUrdf(str(path)), state(robot)
    model.gravity.linear, data = np.array(robot.gravity), model.createData()
    (all_q, coupling), pin_q = written_state(robot, q), []
    for joint in list(model.joints)[1:]:
        own, all_q = np.split(all_q, [7 if joint.nq == 7 else 1])
        pin_q += [np.cos(own), np.sin(own)] if joint.nq == 2 else [own]
    torque = pin.rnea(model, data, np.concatenate(pin_q), coupling @ v, coupling @ a)
    assert_close(coupling.T @ torque, jn.inverse_dynamics(robot.replace(armature=0), q, v, a))
    pin.framesForwardKinematics(model, data, np.concatenate(pin_q))
    poses = jn.kinematics(robot, q)
    for name, position, rotation in zip(robot.frame_names, poses.positions, poses.rotations):
        own = data.oMf[model.getFrameId(name, pin.FrameType.BODY)]
        assert_close(np.c_[own.translation, own.rotation], np.c_[position, rotation])
    return model
