"""Everything about a plant that is fixed when a function is compiled."""

import dataclasses
import functools
import hashlib
from typing import Literal

from jrbd._collision.contact_plan import ContactPlan
from jrbd._constraints.contact_rows import ContactLaw
from jrbd._constraints.joint_rows import BallLimit, Closure, Coupling, Limit
from jrbd._forces.actuators import Actuation, Range
from jrbd._forces.surroundings import Fluid, Lifted
from jrbd._forces.tendons import Tendon
from jrbd._model.lengths import Length
from jrbd._model.tree import Floats

PlantMethod = Literal["semi_implicit_euler", "implicitfast", "rk4"]


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Setup:
    """Every field holds plain Python values, so that two equal setups have one digest and share compiled code."""

    actuation: Actuation
    input_ranges: tuple[Range, ...]
    """What optimisers keep to. An actuator's own range is what its input is clipped to."""
    limits: tuple[Limit | BallLimit, ...]
    keyframes: tuple[tuple[str, Floats, Floats], ...]
    """The name, the state and the input of each."""
    law: ContactLaw
    method: PlantMethod
    contacts: ContactPlan = ContactPlan()  # noqa: RUF009 (a named tuple is immutable)
    timestep: float = 0.002
    tolerance: float = 1e-8
    activations: int = 0
    tendons: tuple[Tendon, ...] = ()
    rubbing: tuple[tuple[Length, float], ...] = ()
    """The tendons that have dry friction, and that friction."""
    equalities: tuple[Coupling | Closure, ...] = ()
    lifted: tuple[Lifted, ...] = ()
    lifting_dofs: tuple[int, ...] = ()
    """Those whose gravity compensation comes from their actuators, and so counts against their limits."""
    fluid: Fluid = Fluid()  # noqa: RUF009
    shortest_response: float = 2.0
    """The least time constant of a constraint, in steps."""
    has_implicit_damping: bool = True
    """Under semi-implicit Euler."""

    @functools.cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr([getattr(self, f.name) for f in dataclasses.fields(self)]).encode()).hexdigest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Setup) and self.digest == other.digest

    def __repr__(self) -> str:
        return f"Setup({self.digest[:8]})"
