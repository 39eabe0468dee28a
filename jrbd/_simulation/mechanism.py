"""The dynamics of a `Robot` over one step, in the form that the methods of integration take."""

import equinox as eqx

from jrbd._dynamics.equations import forward_dynamics
from jrbd._dynamics.first_order import forward_dynamics_gradient
from jrbd._dynamics.rnea import Wrenches
from jrbd._model.configuration import Q, V
from jrbd._model.robot import Robot
from jrbd._simulation.methods import Linearized


class Mechanism(eqx.Module):
    """A robot with all that acts on it during a step. Its inputs are the entries of `tau`."""

    robot: Robot
    tau: V
    f_ext: Wrenches | None
    passive: bool = eqx.field(static=True)

    def acceleration(self, q: Q, v: V) -> V:
        return forward_dynamics(self.robot, q, v, self.tau, f_ext=self.f_ext, passive=self.passive)

    def linearized(self, q: Q, v: V) -> Linearized:
        gradient = forward_dynamics_gradient(self.robot, q, v, self.tau, f_ext=self.f_ext, passive=self.passive)
        return Linearized(self.acceleration(q, v), *gradient)
