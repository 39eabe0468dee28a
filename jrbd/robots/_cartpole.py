"""A pole on a cart."""

from jrbd._model.builder import Builder
from jrbd._model.robot import Robot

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
    return builder.build(actuated=["slider"])
