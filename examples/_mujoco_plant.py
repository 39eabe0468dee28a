"""An arm simulated by MuJoCo, which stands in for the real one in the examples.

To hide something from a controller, give the plant another robot: `robot.with_payload(...).replace(friction=...)`.
"""

import mujoco
import numpy as np

import jrbd


def _quaternion(rotation):
    quaternion = np.empty(4)
    mujoco.mju_mat2Quat(quaternion, np.ravel(rotation))
    return quaternion


def mujoco_model(robot, timestep=0.001):
    """A serial arm of revolute joints as a MuJoCo model, with its joint limits and with motors that saturate."""
    spec, geometry = mujoco.MjSpec(), robot.geometry
    spec.compiler.degree = False
    spec.option.timestep, spec.option.gravity = timestep, robot.gravity
    body = spec.worldbody
    for i, (name, parameters) in enumerate(zip(robot.joint_names, np.asarray(robot.inertia), strict=True)):
        # MuJoCo wants the inertia about the centre of mass, and jrbd keeps it about the body's origin.
        mass, com = parameters[0], parameters[1:4] / parameters[0]
        inertia = parameters[[[4, 5, 7], [5, 6, 8], [7, 8, 9]]] - mass * (com @ com * np.eye(3) - np.outer(com, com))
        moments, axes = np.linalg.eigh(inertia)
        body = body.add_body(
            name=robot.body_names[i],
            pos=geometry.joint_positions[i],
            quat=_quaternion(geometry.joint_rotations[i]),
            explicitinertial=True,
            mass=mass,
            ipos=com,
            iquat=_quaternion(axes * np.linalg.det(axes)),
            inertia=moments,
        )
        body.add_joint(
            name=name,
            axis=geometry.joint_axes[i],
            range=np.clip([robot.lower[i], robot.upper[i]], -mujoco.mjMAXVAL, mujoco.mjMAXVAL),
            armature=robot.armature[i],
            damping=robot.damping[i],
            frictionloss=robot.friction[i],
            stiffness=robot.stiffness[i],
            springref=robot.spring_reference[i],
        )
    for i, limit in zip(robot.actuated_indices, np.minimum(robot.input_limit, mujoco.mjMAXVAL)):
        spec.add_actuator(target=robot.joint_names[i], trntype=mujoco.mjtTrn.mjTRN_JOINT, ctrlrange=[-limit, limit])
    return spec.compile()


class MujocoPlant:
    """The arm, at rest at `q`. Its dry friction is MuJoCo's, which sticks, and not jrbd's smooth one."""

    def __init__(self, robot, q, timestep=0.001):
        self.model = mujoco_model(robot, timestep)
        self.data = mujoco.MjData(self.model)
        self.data.qpos = q
        mujoco.mj_forward(self.model, self.data)
        if not np.allclose(self.data.xpos[1:], jrbd.fk_batched(robot, q, robot.body_names)[:, :3], atol=1e-5):
            raise ValueError(f"{robot.name!r} is not a serial arm of revolute joints.")

    @property
    def state(self):
        """`q`, then `v`."""
        return np.concatenate([self.data.qpos, self.data.qvel])

    def step(self, u, duration=None):
        """The state after the torques `u` have been held for `duration` seconds, by default one time step."""
        self.data.ctrl = u
        mujoco.mj_step(self.model, self.data, 1 if duration is None else round(duration / self.model.opt.timestep))
        return self.state
