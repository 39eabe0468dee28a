"""An optimal control problem, as both solvers take it."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jrbd._compiler.recorded import Recorded
from jrbd._dynamics.rnea import Wrenches
from jrbd._model.configuration import Scalar
from jrbd._model.robot import Robot
from jrbd._simulation.methods import X
from jrbd._simulation.plant.plant import Plant
from jrbd._simulation.stepping import U, plant_step

Time = Int[Array, ""]
States = Float[Array, "steps+1 nx"]
Inputs = Float[Array, "steps nu"]
Stage = Callable[[X, U, Time], Array]
Final = Callable[[X], Array]


def half_square(residual: Array) -> Scalar:
    return residual @ residual / 2


def times(steps: int) -> Int[Array, "steps"]:
    return jnp.asarray(np.arange(steps, dtype=np.int32))


class Problem(eqx.Module):
    """Its leaves are all that a solution depends on. A function that the user left out gives an empty vector."""

    plant: Robot | Plant
    x0: X
    dt: Scalar
    limits: tuple[U, U] | None
    residual: Recorded
    final_residual: Recorded
    """It takes `u` and `t` as the others do, and reads neither."""
    inequality: Recorded
    own_step: Recorded | None
    constraints: Recorded
    """From a step's index to its rigid constraints, or None."""
    f_ext: Wrenches | None
    passive: bool = eqx.field(static=True)
    method: Any = eqx.field(static=True)
    substeps: int = eqx.field(static=True)

    @property
    def ndx(self) -> int:
        return self.plant._sizes()["ndx"]

    @property
    def inequalities(self) -> int:
        """How many there are at each step."""
        return self.inequality.shape[0]

    def step_options(self, t: Time) -> dict[str, Any]:
        fixed = {"f_ext": self.f_ext, "passive": self.passive, "method": self.method, "substeps": self.substeps}
        return fixed | {"constraints": self.constraints(t)}

    def step(self, x: X, u: U, t: Time) -> X:
        if self.own_step is not None:
            return self.own_step(x, u, t)
        return plant_step(self.plant, x, u, self.dt, **self.step_options(t))

    def clipped(self, u: Array) -> Array:
        return u if self.limits is None else jnp.clip(u, *self.limits)
