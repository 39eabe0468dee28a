"""The Unitree Go2."""

import numpy as np

from jrbd._building.builder import Builder
from jrbd._building.description import ROOT_JOINT
from jrbd._model.robot import Robot
from jrbd.robots._inertia import symmetric
from jrbd.robots._parts import BLUE, DARK, SILVER, add_rod, rod

# Mass, centre of mass and the inertia about it (xx, xy, xz, yy, yz, zz). The legs mirror the front left one.
_BASE = (6.921, (0.021112, 0, -0.005366), (0.02448, 0.00012166, 0.0014849, 0.098077, -3.12e-5, 0.107))
_HIP = (0.678, (-0.0054, 0.00194, -0.000105), (0.00048, -3.01e-6, 1.11e-6, 0.000884, -1.42e-6, 0.000596))
_THIGH = (1.152, (-0.00374, -0.0223, -0.0327), (0.00584, 8.72e-5, -0.000289, 0.0058, 0.000808, 0.00103))
_CALF = (0.154, (0.00548, -0.000975, -0.115), (0.00108, 3.4e-7, 1.72e-5, 0.0011, 8.28e-6, 3.29e-5))
_SMALL_PART = (9.6e-6,) * 3
_LEGS = {"FL": (1, 1), "FR": (1, -1), "RL": (-1, 1), "RR": (-1, -1)}
_STANCE = {"hip": 0.0, "thigh": 0.9, "calf": -1.8}


def go2() -> Robot:
    """The Unitree Go2 quadruped: a free `root_joint`, then the hip, thigh and calf of legs FL, FR, RL and RR.

    The feet are the frames and the spheres `FL_foot` to `RR_foot`, and the keyframe `home` stands. The other collision
    shapes are capsules and spheres of about the robot's bulk. The figures are those of Unitree Robotics'
    `unitree_rl_gym` (BSD-3-Clause).
    """
    builder = Builder("go2")
    _add_link(builder, "base", _BASE, (1, 1, 1))
    for name, position in (("Head_upper", (0.285, 0, 0.01)), ("Head_lower", (0.293, 0, -0.06))):
        builder.add_link(name, 0.001, inertia=_SMALL_PART)
        builder.add_joint(f"{name}_joint", "fixed", "base", name, position=position)
    for leg, (front, left) in _LEGS.items():
        _add_leg(builder, leg, front, left)
        _draw_leg(builder, leg, left)
    _draw_trunk(builder)
    _add_shapes(builder)
    builder.add_frame("imu", "base", (-0.02557, 0, 0.04232))
    stance = {f"{leg}_{part}_joint": angle for leg in _LEGS for part, angle in _STANCE.items()}
    builder.add_keyframe("home", {ROOT_JOINT: (0, 0, 0.27, 0, 0, 0, 1), **stance})
    return builder.build(floating=True)


def _add_link(builder: Builder, name: str, figures: tuple, mirror: tuple[int, int, int]) -> None:
    mass, com, inertia = figures
    builder.add_link(name, mass, np.multiply(mirror, com), np.outer(mirror, mirror) * symmetric(*inertia))


def _add_leg(builder: Builder, leg: str, front: int, left: int) -> None:
    hip, thigh, calf, foot = (f"{leg}_{part}" for part in ("hip", "thigh", "calf", "foot"))
    _add_link(builder, hip, _HIP, (front, left, 1))
    _add_link(builder, thigh, _THIGH, (1, left, 1))
    _add_link(builder, calf, _CALF, (1, left, 1))
    builder.add_link(foot, 0.04, inertia=_SMALL_PART)
    swing = (-1.5708, 3.4907) if front > 0 else (-0.5236, 4.5379)
    for parent, child, position, axis, (lower, upper), velocity, effort in (
        ("base", hip, (0.1934 * front, 0.0465 * left, 0), (1, 0, 0), (-1.0472, 1.0472), 30.1, 23.7),
        (hip, thigh, (0, 0.0955 * left, 0), (0, 1, 0), swing, 30.1, 23.7),
        (thigh, calf, (0, 0, -0.213), (0, 1, 0), (-2.7227, -0.83776), 20.07, 35.55),
    ):
        builder.add_joint(
            f"{child}_joint",
            "revolute",
            parent,
            child,
            position=position,
            axis=axis,
            lower=lower,
            upper=upper,
            velocity_limit=velocity,
            effort_limit=effort,
        )
    builder.add_joint(f"{foot}_joint", "fixed", calf, foot, position=(0, 0, -0.213))


def _add_shapes(builder: Builder) -> None:
    builder.add_shape("base", "capsule", name="trunk", **rod(0.057, (-0.19, 0, 0), (0.28, 0, 0)))
    builder.add_shape("Head_lower", "sphere", 0.047, name="chin")
    for leg, (_, left) in _LEGS.items():
        hip, thigh, calf, foot = (f"{leg}_{part}" for part in ("hip", "thigh", "calf", "foot"))
        builder.add_shape(hip, "sphere", 0.046, name=hip, position=(0, 0.08 * left, 0))
        builder.add_shape(thigh, "capsule", name=thigh, **rod(0.017, (0, 0, 0), (0, 0, -0.213)))
        # It ends short of the foot, so that only the foot meets level ground.
        builder.add_shape(calf, "capsule", name=calf, **rod(0.012, (0.008, 0, 0), (0.016, 0, -0.17)))
        builder.add_shape(foot, "sphere", 0.022, name=foot)


def _draw_trunk(builder: Builder) -> None:
    builder.add_visual("base", "box", (0.5, 0.09, 0.1), color=SILVER)
    for y in (-0.045, 0.045):
        add_rod(builder, "base", "capsule", 0.052, (-0.1, y, 0), (0.1, y, 0), SILVER)
    builder.add_visual("base", "box", (0.24, 0.075, 0.014), position=(-0.01, 0, 0.053), color=DARK)
    builder.add_visual("Head_upper", "ellipsoid", (0.06, 0.052, 0.055), position=(-0.015, 0, 0), color=SILVER)
    add_rod(builder, "Head_upper", "capsule", 0.011, (0.035, -0.015, 0.012), (0.035, 0.015, 0.012), BLUE)
    builder.add_visual("Head_lower", "sphere", 0.03, position=(-0.005, 0, 0.01), color=DARK)


def _draw_leg(builder: Builder, leg: str, left: int) -> None:
    hip, thigh, calf, foot = (f"{leg}_{part}" for part in ("hip", "thigh", "calf", "foot"))
    add_rod(builder, hip, "cylinder", 0.044, (0, -0.005 * left, 0), (0, 0.06 * left, 0), DARK)
    add_rod(builder, thigh, "cylinder", 0.047, (0, -0.035 * left, 0), (0, 0.02 * left, 0), SILVER)
    builder.add_visual(thigh, "ellipsoid", (0.033, 0.019, 0.125), position=(0, 0, -0.095), color=SILVER)
    add_rod(builder, thigh, "cylinder", 0.02, (0, -0.018, -0.213), (0, 0.018, -0.213), SILVER)
    add_rod(builder, calf, "capsule", 0.012, (0, 0, 0), (0.016, 0, -0.14), DARK)
    add_rod(builder, calf, "capsule", 0.011, (0.016, 0, -0.14), (0, 0, -0.213), DARK)
    builder.add_visual(foot, "sphere", 0.022, color=DARK)
