"""A pole on a cart."""

from jrbd._building.builder import Builder
from jrbd._model.robot import Robot
from jrbd.robots._parts import BLUE, DARK, SILVER, add_rod

_POLE_MASS = 0.1
_POLE_LENGTH = 1.0


def cartpole() -> Robot:
    """A 1 kg cart that slides along x, with a uniform pole of 0.1 kg and 1 m that turns about y.

    `q` is the cart's position (`slider`) and the pole's angle from upright (`hinge`). Only the cart is actuated.
    The frames are `rail`, `cart`, `pole` and `tip`. The masses, the length and the 10 N limit are those of Barto,
    Sutton and Anderson, "Neuronlike adaptive elements that can solve difficult learning control problems" (1983).
    """
    builder = Builder("cartpole")
    across = _POLE_MASS * _POLE_LENGTH**2 / 12
    builder.add_link("rail")
    builder.add_link("cart", 1.0, inertia=(0.005, 0.01, 0.01))
    builder.add_link("pole", _POLE_MASS, (0, 0, _POLE_LENGTH / 2), (across, across, 1e-5))
    builder.add_joint("slider", "prismatic", "rail", "cart", axis=(1, 0, 0), lower=-2.4, upper=2.4, effort_limit=10)
    builder.add_joint("hinge", "continuous", "cart", "pole", axis=(0, 1, 0))
    builder.add_frame("tip", "pole", (0, 0, _POLE_LENGTH))
    _add_visuals(builder)
    return builder.build(actuated=["slider"])


def _add_visuals(builder: Builder) -> None:
    # The rail is two bars with a gap between them, through which the pole swings.
    for side in (-1, 1):
        add_rod(builder, "rail", "cylinder", 0.012, (-2.6, 0.07 * side, 0), (2.6, 0.07 * side, 0), SILVER)
        builder.add_visual("rail", "box", (0.05, 0.22, 0.12), position=(2.6 * side, 0, 0), color=DARK)
        builder.add_visual("cart", "box", (0.3, 0.07, 0.13), position=(0, 0.065 * side, 0), color=BLUE)
    add_rod(builder, "cart", "cylinder", 0.03, (0, -0.11, 0), (0, 0.11, 0), DARK)
    add_rod(builder, "pole", "capsule", 0.02, (0, 0, 0), (0, 0, _POLE_LENGTH), (0.95, 0.55, 0.15))
