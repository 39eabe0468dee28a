"""The Franka Emika Panda."""

import math

from jrbd._building.builder import Builder
from jrbd._model.robot import Robot
from jrbd.robots._inertia import symmetric
from jrbd.robots._parts import BLUE, DARK, SILVER, WHITE, add_rod

# Craig's Denavit-Hartenberg parameters a, d and alpha (in quarter turns); position, velocity and effort limits.
_JOINTS = (
    (0.0, 0.333, 0, -2.8973, 2.8973, 2.175, 87),
    (0.0, 0.0, -1, -1.7628, 1.7628, 2.175, 87),
    (0.0, 0.316, 1, -2.8973, 2.8973, 2.175, 87),
    (0.0825, 0.0, 1, -3.0718, -0.0698, 2.175, 87),
    (-0.0825, 0.384, -1, -2.8973, 2.8973, 2.61, 12),
    (0.0, 0.0, 1, -0.0175, 3.7525, 2.61, 12),
    (0.088, 0.0, 1, -2.8973, 2.8973, 2.61, 12),
)
# Mass, centre of mass and the inertia about it (xx, xy, xz, yy, yz, zz), from the base outwards.
_LINKS = (
    (0.629769, (-0.041018, -0.00014, 0.049974), (0.00315, 8.2904e-7, 0.00015, 0.00388, 8.2299e-6, 0.004285)),
    (4.970684, (0.003875, 0.002081, -0.04762), (0.70337, -0.000139, 0.006772, 0.70661, 0.019169, 0.009117)),
    (0.646926, (-0.003141, -0.02872, 0.003495), (0.007962, -0.003925, 0.010254, 0.02811, 0.000704, 0.025995)),
    (3.228604, (0.027518, 0.039252, -0.066502), (0.037242, -0.004761, -0.011396, 0.036155, -0.012805, 0.01083)),
    (3.587895, (-0.05317, 0.104419, 0.027454), (0.025853, 0.007796, -0.001332, 0.019552, 0.008641, 0.028323)),
    (1.225946, (-0.011953, 0.041065, -0.038437), (0.035549, -0.002117, -0.004037, 0.029474, 0.000229, 0.008627)),
    (1.666555, (0.060149, -0.014117, -0.010517), (0.001964, 0.000109, -0.001158, 0.004354, 0.000341, 0.005433)),
    (0.735522, (0.010517, -0.004252, 0.061597), (0.012516, -0.000428, -0.001196, 0.010027, -0.000741, 0.004815)),
)
# For each link, the shape, radius, ends and colour of the rods that it is drawn with.
_RODS = (
    (("cylinder", 0.075, (0, 0, 0.02), (0, 0, 0.125), WHITE), ("cylinder", 0.062, (0, 0, 0.125), (0, 0, 0.145), DARK)),
    (
        ("cylinder", 0.058, (0, 0, -0.188), (0, 0, -0.12), WHITE),
        ("capsule", 0.058, (0, 0, -0.12), (0, -0.05, 0), WHITE),
        ("cylinder", 0.062, (0, -0.105, 0), (0, -0.005, 0), WHITE),
        ("cylinder", 0.045, (0, -0.112, 0), (0, -0.105, 0), DARK),
        ("cylinder", 0.058, (0, -0.005, 0), (0, 0.005, 0), DARK),
    ),
    (
        ("cylinder", 0.062, (0, 0, 0.005), (0, 0, 0.105), WHITE),
        ("cylinder", 0.045, (0, 0, 0.105), (0, 0, 0.112), DARK),
        ("capsule", 0.056, (0, 0, 0.05), (0, -0.12, 0), WHITE),
        ("cylinder", 0.056, (0, -0.12, 0), (0, -0.19, 0), WHITE),
        ("cylinder", 0.053, (0, -0.19, 0), (0, -0.202, 0), DARK),
    ),
    (
        ("cylinder", 0.053, (0, 0, -0.114), (0, 0, -0.06), WHITE),
        ("capsule", 0.05, (0, 0, -0.06), (0.0825, 0.045, 0), WHITE),
        ("cylinder", 0.055, (0.0825, 0.005, 0), (0.0825, 0.097, 0), WHITE),
        ("cylinder", 0.04, (0.0825, 0.097, 0), (0.0825, 0.104, 0), DARK),
        ("cylinder", 0.051, (0.0825, -0.005, 0), (0.0825, 0.005, 0), DARK),
    ),
    (
        ("cylinder", 0.055, (0, 0, 0.005), (0, 0, 0.097), WHITE),
        ("cylinder", 0.04, (0, 0, 0.097), (0, 0, 0.104), DARK),
        ("capsule", 0.05, (0, 0, 0.045), (-0.0825, 0.06, 0), WHITE),
        ("cylinder", 0.053, (-0.0825, 0.06, 0), (-0.0825, 0.118, 0), WHITE),
        ("cylinder", 0.05, (-0.0825, 0.118, 0), (-0.0825, 0.13, 0), DARK),
    ),
    (
        ("cylinder", 0.052, (0, 0, -0.254), (0, 0, -0.2), WHITE),
        ("capsule", 0.051, (0, 0, -0.2), (0, 0.004, -0.19), WHITE),
        ("capsule", 0.036, (0, 0.012, -0.19), (0, 0.075, -0.02), WHITE),
        ("cylinder", 0.047, (0, 0.035, 0), (0, 0.112, 0), WHITE),
        ("cylinder", 0.034, (0, 0.112, 0), (0, 0.118, 0), DARK),
    ),
    (
        ("cylinder", 0.044, (0, 0, -0.035), (0, 0, -0.025), DARK),
        ("cylinder", 0.046, (0, 0, -0.025), (0, 0, 0.045), WHITE),
        ("capsule", 0.038, (0, 0, 0.005), (0.088, 0, 0), WHITE),
        ("cylinder", 0.044, (0.088, -0.05, 0), (0.088, 0.06, 0), WHITE),
        ("cylinder", 0.032, (0.088, 0.06, 0), (0.088, 0.066, 0), BLUE),
    ),
    (("cylinder", 0.041, (0, 0, 0.05), (0, 0, 0.06), DARK), ("cylinder", 0.043, (0, 0, 0.06), (0, 0, 0.107), SILVER)),
)
# For each link, x, y, z and the radius, in mm, of spheres that cover its collision mesh and stick out by up to 25 mm,
# or 37 mm at the base.
# fmt: off
_SPHERES = {
    "link0": ((-129, 6, 18, 53), (-94, -29, 35, 68), (-88, 29, 35, 72), (-24, -41, 41, 76), (-12, 52, 29, 66),
              (0, 0, 64, 99)),
    "link1": ((0, -55, 2, 79), (0, -43, -33, 80), (0, -25, -92, 79), (0, -2, -139, 79)),
    "link2": ((0, -140, 2, 79), (0, -99, 25, 78), (0, -40, 37, 80), (0, 1, 55, 79)),
    "link3": ((-19, 12, -94, 51), (-3, -5, -77, 70), (19, 12, -66, 81), (52, 28, -27, 77), (80, 39, 0, 74)),
    "link4": ((-97, 84, 0, 64), (-80, 73, 0, 77), (-80, 79, 11, 68), (-36, 40, 28, 82), (-2, 1, 39, 74)),
    "link5": ((0, -4, -216, 71), (0, 10, -209, 77), (0, 31, -161, 76), (0, 44, -106, 75), (0, 51, -51, 74),
              (0, 65, -4, 73)),
    "link6": ((3, 6, 15, 64), (38, -7, 11, 67), (68, 37, 2, 63), (86, -7, 2, 66)),
    "link7": ((-14, 2, 79, 51), (5, -15, 79, 49), (25, 25, 79, 49), (45, 45, 83, 38)),
    "hand": ((0, -72, 37, 43), (0, -64, 3, 42), (0, -14, 45, 44), (0, -6, 12, 50), (0, 40, 24, 49), (0, 73, 28, 46)),
    "leftfinger": ((-1, 7, 43, 22), (0, 19, 9, 23)),
    "rightfinger": ((0, -19, 10, 23), (1, -7, 43, 22)),
}
# fmt: on
_FINGERS = ("leftfinger", "rightfinger")
# For each link, those that it cannot reach within the limits. Links 5 and 7 can, but their spheres overlap five times
# as often as they do, and link 5 and the hand meet at about the same angles.
_UNTESTED = {
    "link0": ("link2", "link3", "link4"),
    "link1": ("link3", "link4"),
    "link2": ("link4",),
    "link3": ("link5", "link6", "link7", "hand", *_FINGERS),
    "link4": ("link6", "link7", "hand", *_FINGERS),
    "link5": ("link7", *_FINGERS),
}
_HOME = (0, -math.pi / 4, 0, -3 * math.pi / 4, 0, math.pi / 2, math.pi / 4)


def panda() -> Robot:
    """The Franka Emika Panda: seven joints, and the hand with its fingers shut.

    The frame `panda_hand_tcp` lies between the fingertips, and the keyframe `home` is the usual ready pose. Its
    collision shapes are spheres.

    The figures are those of Franka Emika's `franka_ros` (Apache-2.0), whose inertias come from Gaz, Cognetti, Oliva,
    Robuffo Giordano and De Luca, "Dynamic identification of the Franka Emika Panda robot with retrieval of feasible
    parameters using penalty-based optimization" (2019).
    """
    builder = Builder("panda")
    for i, (mass, com, inertia) in enumerate(_LINKS):
        builder.add_link(f"panda_link{i}", mass, com, symmetric(*inertia))
    for i, (a, d, turns, lower, upper, velocity, effort) in enumerate(_JOINTS, 1):
        builder.add_joint(
            f"panda_joint{i}",
            "revolute",
            f"panda_link{i - 1}",
            f"panda_link{i}",
            position=(a, -turns * d, 0 if turns else d),
            rpy=(turns * math.pi / 2, 0, 0),
            lower=lower,
            upper=upper,
            velocity_limit=velocity,
            effort_limit=effort,
            damping=0.003,
        )
    builder.add_link("panda_link8")
    builder.add_joint("panda_joint8", "fixed", "panda_link7", "panda_link8", position=(0, 0, 0.107))
    builder.add_link("panda_hand", 0.73, (-0.01, 0, 0.03), (0.001, 0.0025, 0.0017))
    builder.add_joint("panda_hand_joint", "fixed", "panda_link8", "panda_hand", rpy=(0, 0, -math.pi / 4))
    for finger in ("panda_leftfinger", "panda_rightfinger"):
        builder.add_link(finger, 0.015, inertia=(2.375e-6, 2.375e-6, 7.5e-7))
        builder.add_joint(f"{finger}_joint", "fixed", "panda_hand", finger, position=(0, 0, 0.0584))
    builder.add_frame("panda_hand_tcp", "panda_hand", (0, 0, 0.1034))
    builder.add_keyframe("home", {f"panda_joint{i}": angle for i, angle in enumerate(_HOME, 1)})
    _add_visuals(builder)
    _add_spheres(builder)
    untested = [(f"panda_{link}", f"panda_{other}") for link, others in _UNTESTED.items() for other in others]
    return builder.build().without_collisions(untested)


def _add_spheres(builder: Builder) -> None:
    for link, spheres in _SPHERES.items():
        for x, y, z, radius in spheres:
            # The hand meets link 5 only well below the wrist. Its spheres are always near those at the wrist, and would
            # hold every clearance down to 3 cm. Two shapes without a `conaffinity` are not paired.
            is_at_wrist = link == "hand" or (link == "link5" and z > -60)
            options = {"position": (x / 1000, y / 1000, z / 1000), "conaffinity": int(not is_at_wrist)}
            builder.add_shape(f"panda_{link}", "sphere", radius / 1000, **options)


def _add_visuals(builder: Builder) -> None:
    builder.add_visual("panda_link0", "box", (0.22, 0.18, 0.02), position=(-0.02, 0, 0.01), color=DARK)
    for i, rods in enumerate(_RODS):
        for rod in rods:
            add_rod(builder, f"panda_link{i}", *rod)
    add_rod(builder, "panda_hand", "capsule", 0.027, (0, -0.075, 0.027), (0, 0.075, 0.027), WHITE)
    builder.add_visual("panda_hand", "box", (0.04, 0.17, 0.032), position=(0, 0, 0.046), color=WHITE)
    for finger, side in (("panda_leftfinger", 1), ("panda_rightfinger", -1)):
        builder.add_visual(finger, "box", (0.02, 0.018, 0.03), position=(0, 0.014 * side, 0.015), color=SILVER)
        builder.add_visual(finger, "box", (0.017, 0.011, 0.027), position=(0, 0.006 * side, 0.04), color=DARK)
