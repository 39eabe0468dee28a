"""Arguments for each of jrbd's public functions, found by the parameters' names, so that no function is left out."""

import inspect

import jax
import numpy as np

import jrbd

SMALL = """<mujoco><worldbody><body name="base"><freejoint/><geom size=".1" pos=".1 0 0"/>
<body name="arm" pos="0 0 .3"><joint axis="0 1 0" range="-60 60" damping=".1"/><geom size=".1" pos="0 .1 .2"/></body>
</body></worldbody></mujoco>"""

FUNCTIONS = [name for name in jrbd.__all__ if inspect.isfunction(getattr(jrbd, name))]
COMPILERS = ["capture", "export", "fuse"]
ON_HOST = ["base_parameters", "from_mujoco", "identify", "load", "load_plant", "load_terrain", "stack", "visual_mesh"]
ON_HOST += ["exciting_trajectory", "identify_log", "save", "with_spheres"]
ON_DEVICE = [name for name in FUNCTIONS if name not in COMPILERS + ON_HOST]


def arguments(name, robot, *, at_rest=False):
    """The positional arguments, with NumPy's float64 arrays. At rest, every angle and every velocity is zero."""
    random, frame = np.random.default_rng(0), robot.body_names[-1]

    def normal(*shape):
        return random.normal(size=shape) * (0 if at_rest else 0.3)

    def q():
        return jrbd.numpy.integrate(robot, jrbd.numpy.neutral(robot), normal(robot.nv))

    def x():
        return np.append(q(), normal(robot.nv))

    def target():
        pose = jrbd.numpy.kinematics(robot, q())
        return jrbd.Target(frame, pose.world_position(frame), pose.world_orientation(frame))

    makers = {
        "robot source_robot target_robot": lambda: robot,
        "plant": lambda: jrbd.Plant(robot),
        "q q0 q1": q,
        "x x0 x1 x_des": x,
        "v a tau": lambda: normal(robot.nv),
        "u u_des": lambda: normal(robot.nu),
        "us": lambda: normal(3, robot.nu),
        "dx": lambda: normal(2 * robot.nv),
        "q_all": lambda: jrbd.numpy.expand_positions(robot, q()),
        "v_all": lambda: jrbd.numpy.expand_velocities(robot, normal(robot.nv)),
        "dt t mu weights friction": lambda: np.array(0.01),
        "position": lambda: normal(3),
        "momentum twist wrench force": lambda: normal(6),
        "theta": lambda: normal(10),
        "xy": lambda: normal(2),
        "params": lambda: 1.1 * robot.inertia,
        "frame": lambda: frame,
        "indices": lambda: np.array([robot.frame_index(frame)]),
        "target targets": target,
        "constraints": lambda: jrbd.Constraint(frame, point=[0, 0.1, 0.2], stiffness=1.0),
        "terrain": lambda: jrbd.Terrain(normal(3, 3), 1.0, [-0.9, -0.8]),
        "step": lambda: lambda x, u: jrbd.state_integrate(robot, x, jax.numpy.full(2 * robot.nv, x[-1] * u.sum())),
        "residual": lambda: lambda x, u, t: jax.numpy.concatenate([x - 1, u]),
        "key": lambda: jax.random.key(0),
        "mesh": lambda: jrbd.visual_mesh(robot, skip_missing=True),
    }
    make = {word: maker for words, maker in makers.items() for word in words.split()}
    parameters = inspect.signature(getattr(jrbd, name)).parameters.values()
    return [make[p.name]() for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]


def keywords(name):
    """Those that a function cannot do without."""
    return {"key": jax.random.key(0), "noise": 0.1, "samples": 8} if name == "mppi" else {}
