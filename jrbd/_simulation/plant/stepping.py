"""A plant's side of `plant_step`, `rollout` and `plant_step_gradient`: options, and substeps."""

from typing import Any, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jrbd._dynamics.rnea import Wrenches
from jrbd._errors import Error, unknown_name
from jrbd._forces.actuators import Inputs
from jrbd._model.configuration import Scalar
from jrbd._simulation.methods import StepGradient, X, substep
from jrbd._simulation.plant.dynamics import cold_guess
from jrbd._simulation.plant.integrators import Stepped, advance_plant, plant_jacobians
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.plant.setup import PlantMethod


class Stepper(NamedTuple):
    """Steps a plant. Each solve starts from the last."""

    plant: Plant
    dt: Scalar
    """Of a substep."""
    f_ext: Wrenches | None
    method: PlantMethod
    substeps: int

    def start(self, x: X) -> Stepped:
        return Stepped(x, jnp.stack([cold_guess(self.plant, x.dtype)] * (4 if self.method == "rk4" else 1)))

    def step(self, last: Stepped, u: Inputs) -> Stepped:
        def once(last: Stepped, _: None) -> tuple[Stepped, None]:
            return advance_plant(self.plant, last, u, self.dt, self.f_ext, self.method), None

        return (once(last, None) if self.substeps == 1 else jax.lax.scan(once, last, length=self.substeps))[0]

    def gradient(self, x: X, u: Inputs) -> StepGradient:
        if self.substeps == 1:
            return plant_jacobians(self.plant, self.start(x), u, self.dt, self.f_ext, self.method)[1]
        states = self.plant._sizes()["ndx"]

        def chain(carry: tuple[Stepped, Array], _: None) -> tuple[tuple[Stepped, Array], None]:
            last, so_far = carry
            stepped, (A, B) = plant_jacobians(self.plant, last, u, self.dt, self.f_ext, self.method)
            return (stepped, (A @ so_far).at[:, states:].add(B)), None

        first = self.start(x), jnp.eye(states, states + len(u), dtype=x.dtype)
        (_, whole), _ = jax.lax.scan(chain, first, length=self.substeps)
        return StepGradient(*jnp.split(whole, [states], 1))


def stepper(
    plant: Plant, dt: Scalar, f_ext: Wrenches | None, passive: bool, method: Any, substeps: int, constraints: Any
) -> Stepper:
    if constraints is not None:
        raise Error("`constraints` are for a Robot. A Plant has its own contacts and loops: step `plant.robot`.")
    if not passive:
        raise Error("`passive=False` is for a Robot. A Plant's passive forces always act: replace them with zeros.")
    if method is not None and method not in get_args(PlantMethod):
        raise Error(unknown_name("method of a Plant", method, get_args(PlantMethod)))
    return Stepper(plant, substep(dt, substeps), f_ext, method or plant.method, substeps)
