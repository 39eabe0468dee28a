"""The dynamics of a `Robot` over one step, in the form that the methods of integration take."""

import equinox as eqx

from jrbd._constraints.rigid.dynamics import constrained_dynamics
from jrbd._constraints.rigid.gradient import constrained_dynamics_gradient
from jrbd._dynamics.equations import known_dynamics
from jrbd._dynamics.rnea import Wrenches
from jrbd._model.configuration import Q, V
from jrbd._model.constraint import Constraints
from jrbd._model.robot import Robot
from jrbd._simulation.methods import Linearized


class Mechanism(eqx.Module):
    """A robot with all that acts on it during a step. Its inputs are the entries of `tau`."""

    robot: Robot
    tau: V
    f_ext: Wrenches | None
    passive: bool = eqx.field(static=True)
    constraints: Constraints | None
    known: V | None = None
    """The step's acceleration, where it has been found already and only its derivatives are wanted."""

    def acceleration(self, q: Q, v: V) -> V:
        if self.known is not None and not self.constraints:
            return known_dynamics(self.robot, q, v, self.tau, self.known, f_ext=self.f_ext, passive=self.passive)
        held = self.constraints or ()
        return constrained_dynamics(self.robot, q, v, self.tau, held, f_ext=self.f_ext, passive=self.passive).a

    def linearized(self, q: Q, v: V) -> Linearized:
        held = self.constraints or ()
        slopes = constrained_dynamics_gradient(self.robot, q, v, self.tau, held, f_ext=self.f_ext, passive=self.passive)
        return Linearized(self.acceleration(q, v), slopes.dq, slopes.dv, slopes.dtau)
