"""The robot files that the loaders are tested on, and how a loaded robot is compared with Pinocchio and MuJoCo."""

import importlib.metadata
import warnings
from pathlib import Path
from xml.etree import ElementTree

import chex
import jax
import mujoco
import numpy as np
import pinocchio as pin
import pytest

import jrbd

INPUTS = Path(__file__).parent / "inputs"
_REAL_ROBOTS = Path(__file__).parent.parent / "../shared/robots"
SCENES = sorted(_REAL_ROBOTS.glob("scenes/*.xml"))
EXAMPLE_ROBOTS = Path(
    str(
        importlib.metadata.distribution("example-robot-data").locate_file(
            "cmeel.prefix/share/example-robot-data/robots"
        )
    )
)


def real_robot(name):
    """The path of a robot file that is kept beside the repository. Skips the test where there is none."""
    if not (_REAL_ROBOTS / name).exists():
        pytest.skip(f"../shared/robots/{name} is absent")
    return _REAL_ROBOTS / name


def load_quietly(source, **options):
    with warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):
        return jrbd.load(source, **options)


def assert_close(actual, expected, tolerance=1e-9):
    """Relative to the largest entry, since sums of large terms leave their rounding in the small entries."""
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=1e-6))


def assert_same_robot(robot, other):
    assert robot._tree == other._tree
    chex.assert_trees_all_equal(jax.tree.leaves(robot), jax.tree.leaves(other))


def frame_in_body(robot, name):
    """A frame's 4 × 4 pose in the frame of the body that it is fixed to."""
    pose, index = np.eye(4), robot.frame_index(name)
    pose[:3, :3], pose[:3, 3] = robot.geometry.frame_rotations[index], robot.geometry.frame_positions[index]
    return pose


def pinocchio_model(path, floating=False):
    """With followers as joints of their own."""
    return pin.buildModelFromUrdf(str(path), *([pin.JointModelFreeFlyer()] if floating else []))


def mujoco_model(path):
    """Without meshes and textures, which is the same robot as long as no mass comes from them."""
    spec = mujoco.MjSpec.from_file(str(path))
    for geom in list(spec.geoms):
        if geom.meshname:
            spec.delete(geom)
    for material in spec.materials:
        material.textures = [""] * len(material.textures)
    for asset in [*spec.meshes, *spec.textures]:
        spec.delete(asset)
    return spec.compile()


def assert_description_matches_pinocchio(robot, model):
    """For a robot that was loaded with `mimic=False`."""
    assert robot.joint_names == tuple(model.names)[1:]
    for body, name in enumerate(robot.joint_names):
        joint, in_q, in_v = model.joints[body + 1], robot.q_slice(name), robot.v_slice(name)
        assert_close(robot.inertia[body], model.inertias[body + 1].toDynamicParameters(), 1e-12)
        assert_close(robot.geometry.joint_positions[body], model.jointPlacements[body + 1].translation, 1e-8)
        assert_close(robot.geometry.joint_rotations[body], model.jointPlacements[body + 1].rotation)
        if joint.nv > 1:
            continue
        lower, upper = model.lowerPositionLimit[joint.idx_q], model.upperPositionLimit[joint.idx_q]
        limits = (lower, upper) if joint.nq == 1 and lower != upper else (-np.inf, np.inf)
        assert (robot.lower[in_q].item(), robot.upper[in_q].item()) == limits
        for ours, theirs in ((robot.velocity_limit, model.velocityLimit), (robot.effort_limit, model.effortLimit)):
            assert ours[in_v].item() == (theirs[joint.idx_v] if theirs[joint.idx_v] > 0 else np.inf)
    for frame in model.frames:
        if frame.type == pin.FrameType.BODY:
            assert_close(frame_in_body(robot, frame.name), frame.placement.homogeneous)
            assert frame.parentJoint == 0 or robot.body_index(frame.name) == frame.parentJoint - 1


def assert_description_matches_mujoco(robot, model):
    assert (robot.nq, robot.nv, len(robot.joint_names)) == (model.nq, model.nv, model.njnt)
    for j, name in enumerate(robot.joint_names):
        assert model.joint(j).name in (name, "")
        assert (robot.q_slice(name).start, robot.v_slice(name).start) == (model.jnt_qposadr[j], model.jnt_dofadr[j])
        is_limited = model.jnt_limited[j] and model.jnt_type[j] != mujoco.mjtJoint.mjJNT_BALL
        limits = tuple(model.jnt_range[j]) if is_limited else (-np.inf, np.inf)
        assert (robot.lower[model.jnt_qposadr[j]], robot.upper[model.jnt_qposadr[j]]) == limits
    assert_close(jrbd.neutral(robot), model.qpos0, 1e-14)
    assert_close(robot.spring_reference, model.qpos_spring, 1e-14)
    np.testing.assert_array_equal(robot.armature, model.dof_armature)
    np.testing.assert_array_equal(robot.damping, model.dof_damping)
    np.testing.assert_array_equal(robot.stiffness, model.jnt_stiffness[model.dof_jntid])
    for k in range(model.nkey):
        assert_close(robot.keyframe(model.key(k).name or f"key_{k}"), model.key_qpos[k], 1e-14)

    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    moving = np.flatnonzero(model.body_jntnum)
    assert_close(robot.inertia[:, 0], [model.body_mass[model.body_weldid == b].sum() for b in moving], 1e-14)
    frames = [(model.body(b).name, b, data.xpos[b], data.xmat[b]) for b in range(model.nbody)]
    for s in range(model.nsite):
        name = model.site(s).name
        frames.append((name and f"site:{name}", model.site_bodyid[s], data.site_xpos[s], data.site_xmat[s]))
    for name, b, position, rotation in frames:
        if name:
            origin, axes = data.xpos[model.body_weldid[b]], data.xmat[model.body_weldid[b]].reshape(3, 3)
            expected = np.c_[axes.T @ rotation.reshape(3, 3), axes.T @ (position - origin)]
            assert_close(frame_in_body(robot, name)[:3], expected)


def _random_state(robot):
    """`q`, `v` and `a`, with unit quaternions and otherwise no regard for limits."""
    random = np.random.default_rng(0)
    q = random.uniform(-1, 1, robot.nq)
    for name in robot.joint_names:
        part = q[robot.q_slice(name)]
        if len(part) >= 4:
            part[-4:] /= np.linalg.norm(part[-4:])
    return q, *random.normal(size=(2, robot.nv))


def _assert_dynamics(robot, state, M, bias, passive=False):
    q, v, a = state
    assert_close(jrbd.crba(robot, q), M)
    assert_close(jrbd.inverse_dynamics(robot, q, v, a, passive=passive), M @ a + bias)
    if not robot._singular:
        # Solving with the mass matrix loses as many digits as its condition number has, for either side.
        tolerance = max(1e-9, 1e-15 * np.linalg.cond(M))
        assert_close(jrbd.forward_dynamics(robot, q, v, a, passive=passive), np.linalg.solve(M, a - bias), tolerance)


def followers_in(path):
    """Each moving follower's leader, multiplier and offset."""
    mimics = {
        j.get("name"): j.find("mimic") for j in ElementTree.parse(path).findall("joint") if j.get("type") != "fixed"
    }
    return {
        name: (mimic.get("joint"), float(mimic.get("multiplier", 1)), float(mimic.get("offset", 0)))
        for name, mimic in mimics.items()
        if mimic is not None
    }


def assert_dynamics_match_pinocchio(robot, model, followers=None):
    """Followers are folded here, by their coupling, because Pinocchio cannot fold all of them."""
    state = q, v, _ = _random_state(robot)
    pin_q, coupling = pin.neutral(model), np.zeros((model.nv, robot.nv))
    for name, joint in list(zip(model.names, model.joints))[1:]:
        multiplier, offset = 1.0, 0.0
        while name in (followers or {}):
            name, factor, shift = followers[name]
            multiplier, offset = multiplier * factor, multiplier * shift + offset
        own = multiplier * q[robot.q_slice(name)] + offset
        pin_q[joint.idx_q :][: joint.nq] = own if len(own) == joint.nq else np.r_[np.cos(own), np.sin(own)]
        coupling[joint.idx_v :][: joint.nv, robot.v_slice(name)] = multiplier * np.eye(joint.nv)
    data = model.createData()
    M = coupling.T @ pin.crba(model, data, pin_q) @ coupling
    _assert_dynamics(robot, state, M, coupling.T @ pin.nonLinearEffects(model, data, pin_q, coupling @ v))


def assert_dynamics_match_mujoco(robot, model, passive=False):
    """With `passive`, springs and dampers too, for a model that has no other passive force."""
    state = q, v, _ = _random_state(robot)
    data, M = mujoco.MjData(model), np.zeros((model.nv, model.nv))
    data.qpos, data.qvel = q, v
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_makeM, mujoco.mj_fwdVelocity):
        stage(model, data)
    for column, unit in zip(M, np.eye(model.nv)):
        mujoco.mj_mulM(model, data, column, unit)
    bias = data.qfrc_bias - passive * data.qfrc_passive
    _assert_dynamics(robot.replace(friction=0.0), state, M, bias, passive)
