"""The class `Plant`."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any, get_args

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jrbd._arrays import as_array, as_leaf, batch_shape, core_leaves, is_traced, joint_batch, namespace, usual_promotion
from jrbd._building.description import Findings
from jrbd._collision.obstacles import Obstacles
from jrbd._errors import Error, unknown_name
from jrbd._geometry.terrain import Terrain
from jrbd._model.robot import Robot, checked_robot
from jrbd._simulation.plant.fields import ARRAYS, RowMobility, fields_of_robot
from jrbd._simulation.plant.parts import Choices
from jrbd._simulation.plant.setup import PlantMethod, Setup

_LEAVES = ("robot", *ARRAYS, "ground", "obstacles")
_SETTINGS = ("timestep", "tolerance", "method")


class Plant(eqx.Module):
    """A robot with its actuators, joint limits, dry friction, loops and contacts, under MuJoCo's constraint model.

    `load_plant` makes one as an MJCF describes it. This constructor takes any robot, on the host.

    The attributes below are its leaves: they may be traced, differentiated and batched. A row of softness is MJCF's
    `solref`, then its `solimp` without the power.

    Args:
        ground: The height of a floor, or a `Terrain`.
        obstacles: One `Obstacles`, or a list.
        self_collision: Whether shapes of one kinematic tree collide with each other.
        shapes: The names of the robot's shapes that collide, by default all. Those fixed to the world always do.
        servo: `(kp, kd)`, each a number or one for each input. Then `u` is the joints' targets, and otherwise their
            torque. Either way the torque is bounded by the robot's effort limits.
        max_contacts: How many pairs of shapes may touch at once, with the world and again between bodies. By default
            16 or `nv`, or up to 64 where two bodies have many pairs. `plant_forces` reports a state that has more.

    Attributes:
        robot: Its `friction` is dry friction that sticks.
        shape_friction: Sliding, torsional and rolling, for each of `shape_names`.
        shape_softness: For each of `shape_names`.
        pair_friction, pair_softness: For each `<pair>` of an MJCF.
        actuator_gain, actuator_bias: An actuator's force is `gain · u + bias · [1, length, speed]`.
        limit_softness: For each limited joint, then each limited tendon.
        friction_softness: For each degree of freedom, then each tendon with dry friction.
        equality_softness: For each active equality.
        ground: None, a height or a `Terrain`.
        obstacles: A tuple of `Obstacles`.
    """

    robot: Robot
    shape_friction: Float[Array, "shapes 3"]
    shape_softness: Float[Array, "shapes 6"]
    pair_friction: Float[Array, "pairs 5"]
    pair_softness: Float[Array, "pairs 6"]
    actuator_gain: Float[Array, "nu"]
    actuator_bias: Float[Array, "nu 3"]
    limit_softness: Float[Array, "limits 6"]
    friction_softness: Float[Array, "rubbing 6"]
    equality_softness: Float[Array, "equalities 6"]
    ground: Float[Array, ""] | Terrain | None
    obstacles: tuple[Obstacles, ...]
    _mobility: RowMobility
    _setup: Setup = eqx.field(static=True)

    def __init__(
        self,
        robot: Robot,
        *,
        ground: ArrayLike | Terrain | None = None,
        obstacles: Obstacles | Sequence[Obstacles] | None = None,
        self_collision: bool = False,
        shapes: Iterable[str] | None = None,
        servo: tuple[ArrayLike, ArrayLike] | None = None,
        max_contacts: int | None = None,
    ) -> None:
        choices = Choices(checked_ground(ground), checked_obstacles(obstacles), self_collision, shapes, max_contacts)
        findings = Findings()
        for name, value in fields_of_robot(checked_robot(robot), choices, servo, findings).items():
            setattr(self, name, value)
        findings.warn(f"The plant of {robot.name!r}")

    def __repr__(self) -> str:
        return f"Plant({self.robot.name!r}, nx={self.nx}, nu={self.nu}, shapes={len(self.shape_names)})"

    @property
    def nx(self) -> int:
        """The size of a state: `q`, `v`, then the actuators' activations."""
        return self.robot.nq + self.robot.nv + self._setup.activations

    @property
    def nu(self) -> int:
        """The size of an input."""
        return len(self._setup.actuation.actuators)

    @property
    def timestep(self) -> float:
        """The step that the plant was made for, in s: an MJCF's own, or 0.002."""
        return self._setup.timestep

    @property
    def tolerance(self) -> float:
        """At which the solver stops, with MuJoCo's meaning."""
        return self._setup.tolerance

    @property
    def method(self) -> PlantMethod:
        """The integrator that steps take by default."""
        return self._setup.method

    @property
    def input_lower(self) -> np.ndarray:
        """The least value of each input; -inf where there is none."""
        return np.array([lower for lower, _ in self._setup.input_ranges])

    @property
    def input_upper(self) -> np.ndarray:
        """The greatest value of each input; inf where there is none."""
        return np.array([upper for _, upper in self._setup.input_ranges])

    @property
    def shape_names(self) -> tuple[str, ...]:
        """The robot's shapes that collide, then `"ground"`, then `"obstacle_0"` and so on."""
        return tuple(part.name for part in self._setup.contacts.parts)

    @property
    def backend(self) -> str:
        """The robot's."""
        return self.robot.backend

    @usual_promotion()
    def state(self, q: ArrayLike, v: ArrayLike | None = None) -> Float[Array, "*batch nx"]:
        """The state at `q` and `v`, by default at rest. Activations are zero."""
        position, nq, nv = as_array("q", q), self.robot.nq, self.robot.nv
        velocity = as_array("v", np.zeros(nv, position.dtype) if v is None else v)
        batch = joint_batch({"q": batch_shape("q", position, (nq,)), "v": batch_shape("v", velocity, (nv,))})
        parts = position, velocity, np.zeros(self._setup.activations, position.dtype)
        xp = namespace(parts)
        return xp.concatenate([xp.broadcast_to(part, (*batch, part.shape[-1])) for part in parts], -1)

    def keyframe(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """A state that the description names, and its input. For servos made by `servo`, that holds them there."""
        keyframes = {key: (x, u) for key, x, u in self._setup.keyframes}
        if not isinstance(name, str) or name not in keyframes:
            raise Error(unknown_name("keyframe", name, keyframes))
        x, u = keyframes[name]
        return np.array(x), np.array(u)

    def replace(self, **fields: Any) -> "Plant":
        """A copy with other leaves, `timestep`, `tolerance` or `method`. One number fills a whole array.

        Softness stays relative to the masses of the robot that the plant was made of, as in MuJoCo.
        """
        changes, settings, shapes = {}, {}, self._core_shapes()
        for name, value in fields.items():
            if name in ARRAYS:
                value = as_array(name, value)
                value = namespace(value).broadcast_to(value, shapes[name]) if value.ndim == 0 else value
                changes[name] = as_leaf(name, value, shapes[name])
                if not is_traced(value):
                    _check_values(name, changes[name])
            elif name in _LEAVES:
                changes[name] = self._checked_like(name, value)
            elif name in _SETTINGS:
                settings[name] = _checked_setting(name, value)
            else:
                raise Error(unknown_name("field", name, (*_LEAVES, *_SETTINGS)))
        if settings:
            changes["_setup"] = dataclasses.replace(self._setup, **settings)
        return plant_of(self._fields() | changes)

    def filter(self, *leaf_names: str) -> "Plant":
        """A mask for `eqx.partition` that is true at these leaves. The robot's own count too, such as `"inertia"`."""
        fields, own = self._fields(), [name for name in leaf_names if name in _LEAVES]
        masks = {name: jax.tree.map(lambda _, on=name in own: on, fields[name]) for name in (*_LEAVES, "_mobility")}
        try:
            of_robot = self.robot.filter(*(name for name in leaf_names if name not in own))
        except Error as error:
            raise Error(f"{error} A plant also has {', '.join(map(repr, _LEAVES))}.") from None
        return plant_of(fields | masks | ({} if "robot" in own else {"robot": of_robot}))

    def _checked_like(self, name: str, value: Any) -> Any:
        """A robot, a ground or obstacles that can take the place of the plant's own."""
        if name == "robot":
            new, old = checked_robot(value)._tree, self.robot._tree
        elif name == "ground":
            value = checked_ground(value)
            new, old = ((x is None, isinstance(x, Terrain)) for x in (value, self.ground))
        else:
            value = checked_obstacles(value)
            new, old = ([(each.shape, each.positions.shape[-2]) for each in x] for x in (value, self.obstacles))
        if new != old:
            raise Error(f"`{name}` differs from the plant's own in more than its leaves. Make a new plant.")
        return value

    def _fields(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _core_shapes(self) -> dict[str, Any]:
        """The shape of each field's leaves without batch axes."""

        def of(*trees: Any) -> list[tuple[int, ...]]:
            return [core for tree in trees for _, _, core in core_leaves(tree)]

        setup, pairs = self._setup, np.shape(self.pair_friction)[-2:-1]
        parts, limits, equalities = len(setup.contacts.parts), len(setup.limits), len(setup.equalities)
        rubbing = self.robot.nv + len(setup.rubbing)
        return {
            "robot": of(self.robot),
            "shape_friction": (parts, 3),
            "shape_softness": (parts, 6),
            "pair_friction": (*pairs, 5),
            "pair_softness": (*pairs, 6),
            "actuator_gain": (self.nu,),
            "actuator_bias": (self.nu, 3),
            "limit_softness": (limits, 6),
            "friction_softness": (rubbing, 6),
            "equality_softness": (equalities, 6),
            "ground": of(self.ground) if isinstance(self.ground, Terrain) else [()],
            "obstacles": of(*self.obstacles),
            "_mobility": [(parts,), (limits,), (rubbing,), (equalities, 2)],
        }

    def _sizes(self) -> dict[str, int]:
        """What the axis names in a function's annotations stand for."""
        return self.robot._sizes() | {"nx": self.nx, "nu": self.nu, "ndx": self.nx - self.robot.nq + self.robot.nv}


def plant_of(fields: dict[str, Any]) -> Plant:
    plant = object.__new__(Plant)
    vars(plant).update(fields)
    return plant


def checked_ground(ground: Any) -> Any:
    if isinstance(ground, bool | np.bool_):
        raise Error(f"`ground` is {ground}, expected a height such as 0.0, a Terrain or None.")
    return ground if ground is None or isinstance(ground, Terrain) else as_leaf("ground", ground, ())


def checked_obstacles(obstacles: Any) -> tuple[Obstacles, ...]:
    sets = () if obstacles is None else obstacles if isinstance(obstacles, list | tuple) else (obstacles,)
    for each in sets:
        if not isinstance(each, Obstacles):
            raise Error(f"`obstacles` holds a {type(each).__name__}, expected an Obstacles or a list of them.")
    return tuple(sets)


def _check_values(name: str, value: Any) -> None:
    if name.endswith("_friction") and (value < 0).any():
        raise Error(f"`{name}` holds {value.min()}, which is negative.")
    if name.endswith("_softness") and ((value[..., 0] > 0) != (value[..., 1] > 0)).any():
        raise Error(
            f"A row of `{name}` must begin with a time constant and a damping ratio, both positive, "
            "or with the negatives of a stiffness and a damping."
        )


def _checked_setting(name: str, value: Any) -> Any:
    if name == "method":
        if value not in get_args(PlantMethod):
            raise Error(unknown_name("method of a Plant", value, get_args(PlantMethod)))
        return value
    value = as_array(name, value)
    if is_traced(value) or value.ndim or not 0 < value < math.inf:
        raise Error(f"`{name}` is {value}, expected one positive number that is not traced.")
    return float(value)
