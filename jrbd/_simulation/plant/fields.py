"""The fields of a plant, and those of the plant of any robot."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from jrbd._arrays import as_array, as_leaf, is_traced, namespace
from jrbd._building.description import Findings
from jrbd._constraints.contact_rows import ContactLaw
from jrbd._constraints.joint_rows import Closure, Limit
from jrbd._constraints.softness import DEFAULT_POWER, DEFAULT_SOFTNESS
from jrbd._dynamics.mass import require_regular
from jrbd._errors import Error
from jrbd._forces.actuators import UNBOUNDED, Actuation, Actuator
from jrbd._kinematics.motion import Mount
from jrbd._model.lengths import Length, Term
from jrbd._model.robot import Robot
from jrbd._model.tree import IDENTITY, WORLD, Floats, LoopCut
from jrbd._simulation.plant.mobility import body_mobility
from jrbd._simulation.plant.parts import Choices, plan_contacts
from jrbd._simulation.plant.setup import Setup

ARRAYS = (
    *("shape_friction", "shape_softness", "pair_friction", "pair_softness", "actuator_gain", "actuator_bias"),
    *("limit_softness", "friction_softness", "equality_softness"),
)


class RowMobility(NamedTuple):
    """What the softness of each constraint is relative to."""

    parts: Float[Array, "parts"]
    limits: Float[Array, "limits"]
    rubbing: Float[Array, "rubbing"]
    equalities: Float[Array, "equalities 2"]


def _dof_terms(robot: Robot) -> list[Term | None]:
    """For each dof its coordinate, or None if it is part of a rotation."""
    terms: list[Term | None] = []
    start = 0
    for joint in robot._tree.coordinate_types:
        first = len(terms)
        terms += [Term(start + k, first + k) if joint.nq == joint.nv else None for k in range(joint.nv)]
        start += joint.nq
    return terms


def require_moving(robot: Robot) -> None:
    require_regular(robot)
    if not robot.nv:
        raise Error(f"{robot.name!r} has no joint that moves, so it makes no plant.")


def _gains(robot: Robot, servo: Any) -> tuple[Any, Any]:
    """The gain and the bias of each actuator."""
    if servo is None:
        return np.ones(robot.nu), np.zeros((robot.nu, 3))
    if not isinstance(servo, tuple | list) or len(servo) != 2:
        raise Error(f"`servo` is {servo!r}, expected (kp, kd).")
    gains = [as_array(f"servo[{i}]", gain) for i, gain in enumerate(servo)]
    xp = namespace(gains)
    kp, kd = (as_leaf(f"servo[{i}]", x if x.ndim else xp.full(robot.nu, x), (robot.nu,)) for i, x in enumerate(gains))
    if not is_traced(gains) and min(kp.min(initial=0), kd.min(initial=0)) < 0:
        raise Error("`servo` holds a negative gain.")
    return kp, xp.stack(xp.broadcast_arrays(0 * kp, -kp, -kd), -1)


def _is_self(robot: Robot) -> np.ndarray:
    """For each of the robot's pairs, whether both are of one tree. A base that is fixed to the world is part of it."""
    tree = robot._tree
    roots = tree.moved_by[[tree.body_segments[body] for body in tree.shape_bodies]].argmax(1)
    is_fixed = tree.shape_bodies == WORLD
    is_base = is_fixed & np.array([shape.frame != "world" and shape.shape != "plane" for shape in robot.shapes], bool)
    is_bolted = ~is_fixed & np.array(
        [tree.joints[tree.segments[tree.dof_segments[i]].joint].kind != "free" for i in roots], bool
    )
    first, second = robot.collision_pairs.T
    is_one_tree = ~is_fixed[first] & ~is_fixed[second] & (roots[first] == roots[second])
    return is_one_tree | (is_base[first] & is_bolted[second]) | (is_bolted[first] & is_base[second])


def _closure(robot: Robot, loop: LoopCut) -> Closure:
    held = Mount(robot.frame_index(loop.frame), loop.point)
    holder = Mount(robot.frame_index(loop.to), loop.position, loop.rotation or IDENTITY)
    return Closure(held, holder, None if loop.rotation is None else 1.0, DEFAULT_POWER)


def _loop_softness(loop: LoopCut) -> Floats:
    """Its gains as a time constant and a damping ratio. A soft loop without gains would drift apart."""
    if not (loop.stiffness and loop.damping):
        return DEFAULT_SOFTNESS
    return (2 / loop.damping, loop.damping / 2 / loop.stiffness**0.5, *DEFAULT_SOFTNESS[2:])


def fields_of_robot(robot: Robot, choices: Choices, servo: Any, findings: Findings) -> dict[str, Any]:
    """The fields of the plant of any robot."""
    require_moving(robot)
    terms, (gain, bias) = _dof_terms(robot), _gains(robot, servo)
    lower, upper = robot.lower.tolist(), robot.upper.tolist()
    efforts = np.minimum(robot.input_limit, robot.effort_limit[robot.actuated_indices]).tolist()
    actuators, input_ranges, targets = [], [], []
    for dof, effort in zip(robot.actuated_indices.tolist(), efforts):
        term = terms[dof]
        if servo is not None and term is None:
            joint = next(name for name in robot.joint_names if dof < robot.v_slice(name).stop)
            raise Error(
                f"`servo` needs joints whose targets are numbers, but {joint!r} turns freely. "
                "Leave it out of `actuated`."
            )
        term = term or Term(0, dof)
        actuators.append(Actuator(Length((term,)), force_range=(-effort, effort)))
        input_ranges.append((-effort, effort) if servo is None else (lower[term.coordinate], upper[term.coordinate]))
        targets.append(term.coordinate)

    limited = [t for t in filter(None, terms) if (lower[t.coordinate], upper[t.coordinate]) != UNBOUNDED]
    contacts = plan_contacts(robot, choices, robot.collision_pairs, _is_self(robot), findings)
    loops = [loop for loop in robot._tree.loops if loop.active]
    keyframes = [
        (name, q + (0.0,) * robot.nv, tuple(0.0 if servo is None else q[i] for i in targets))
        for name, q in robot._tree.keyframes
    ]
    setup = Setup(
        actuation=Actuation(tuple(actuators), (UNBOUNDED,) * robot.nv),
        input_ranges=tuple(input_ranges),
        limits=tuple(Limit(Length((t,)), lower[t.coordinate], upper[t.coordinate]) for t in limited),
        keyframes=tuple(keyframes),
        # Round cones with friction harder than the normal, under which a foot creeps the least.
        law=ContactLaw(is_elliptic=True, impedance_ratio=10.0),
        method="implicitfast",
        contacts=contacts.plan,
        equalities=tuple(_closure(robot, loop) for loop in loops),
    )

    mobility = body_mobility(robot)
    bodies = robot._tree.shape_bodies[contacts.chosen].tolist()
    bodies += [WORLD] * (len(contacts.plan.parts) - len(bodies))
    limited_dofs = np.array([term.dof for term in limited], int)
    ends = [[robot._tree.frames[robot.frame_index(name)].body for name in (loop.frame, loop.to)] for loop in loops]
    rows: Any = (
        mobility.bodies[..., np.array(bodies, int), 0],
        mobility.dofs[..., limited_dofs],
        mobility.dofs,
        mobility.bodies[..., np.array(ends, int).reshape(-1, 2), :].sum(-2),
    )
    counts = {"limit_softness": len(limited), "friction_softness": robot.nv}
    arrays = {name: np.tile(DEFAULT_SOFTNESS, (count, 1)) for name, count in counts.items()}
    arrays["equality_softness"] = np.reshape(list(map(_loop_softness, loops)), (-1, 6))
    arrays |= contacts.leaves | {"actuator_gain": gain, "actuator_bias": bias}
    return fields_of(robot, choices, setup, arrays, RowMobility(*rows))


def fields_of(
    robot: Robot, choices: Choices, setup: Setup, arrays: dict[str, Any], mobility: RowMobility
) -> dict[str, Any]:
    fields = {"robot": robot} | {name: as_leaf(name, arrays[name], ()) for name in ARRAYS}
    return fields | {"ground": choices.ground, "obstacles": choices.obstacles, "_mobility": mobility, "_setup": setup}
