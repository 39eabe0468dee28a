"""The acceleration of a plant: its forces, its constraints, and the equation that they make."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jrbd._boundary import public
from jrbd._collision.contacts import scenery_at
from jrbd._collision.obstacles import are_valid
from jrbd._constraints.contact_rows import Materials, contact_rows, memory_size
from jrbd._constraints.joint_rows import equality_rows, friction_rows, limit_rows
from jrbd._constraints.newton import Solution, minimise
from jrbd._constraints.soft import SoftConstraints
from jrbd._dynamics.equations import inverse_dynamics
from jrbd._dynamics.mass import Square, crba
from jrbd._dynamics.rnea import Wrenches
from jrbd._forces.actuators import Activations, Inputs, commands_of
from jrbd._forces.surroundings import fluid_load, lift_torque
from jrbd._forces.tendons import tendon_inertia, tendon_load
from jrbd._geometry.pairs import Solid
from jrbd._geometry.terrain import Terrain
from jrbd._kinematics.motion import Moving, moving_at
from jrbd._linalg.implicit import as_root
from jrbd._model.configuration import Q, Scalar, V, difference
from jrbd._simulation.plant.plant import Plant

X = Float[Array, "nx"]
Guess = Float[Array, "guessed"]
"""What a solve starts from: an earlier one's acceleration, then its memory."""


class Instant(NamedTuple):
    """All that a plant's acceleration depends on."""

    plant: Plant
    q: Q
    v: V
    activations: Activations
    u: Inputs
    dt: Scalar
    f_ext: Wrenches | None


def instant_at(plant: Plant, x: X, u: Inputs, dt: Scalar, f_ext: Wrenches | None) -> Instant:
    q, v, activations = jnp.split(x, np.cumsum([plant.robot.nq, plant.robot.nv]))
    return Instant(plant, q, v, activations, u, dt, f_ext)


class Drive(NamedTuple):
    """The joint torques that are no constraint's."""

    actuated: V
    passive: V
    damping: Square
    """The negative of their derivative in `v`, with the zeros that the mass matrix has."""


@jax.jit
def drive_at(now: Instant) -> Drive:
    plant, robot, setup = now.plant, now.plant.robot, now.plant._setup
    moving = moving_at(robot, now.q, now.v)
    lift, is_lifting = lift_torque(setup.lifted, moving), np.isin(np.arange(robot.nv), setup.lifting_dofs)
    commands = commands_of(setup.actuation.actuators, now.activations, now.u, now.dt)
    actuators = setup.actuation.load(
        plant.actuator_gain, plant.actuator_bias, moving, commands, jnp.where(is_lifting, lift, 0)
    )

    tendons, fluid = tendon_load(setup.tendons, now.q, now.v), fluid_load(setup.fluid, moving)
    joints = -robot.damping * now.v - robot.stiffness * difference(robot, robot.spring_reference, now.q)
    passive = joints + tendons.torque + fluid.torque + jnp.where(is_lifting, 0, lift)
    damping = jnp.diag(robot.damping) + actuators.damping + tendons.damping + fluid.damping
    return Drive(actuators.torque, passive, damping)


def _scene(plant: Plant) -> list[Solid]:
    """The ground and the obstacles."""
    dtype = plant.shape_friction.dtype
    nothing, level, solids = jnp.zeros(3, dtype), jnp.eye(3, dtype=dtype), []
    if plant.ground is not None:
        solids.append(
            Solid(nothing if isinstance(plant.ground, Terrain) else nothing.at[2].set(plant.ground), level, nothing)
        )
    for each in plant.obstacles:
        rotations = [level] * len(each.positions) if each.rotations is None else each.rotations
        solids += map(Solid, each.positions, rotations, each.sizes)
    return solids


def _materials(plant: Plant) -> Materials:
    friction = jnp.concatenate([plant.shape_friction[:, np.array([0, 0, 1, 2, 2], np.int32)], plant.pair_friction])
    return Materials(friction, jnp.concatenate([plant.shape_softness, plant.pair_softness]), plant._mobility.parts)


def constraints_at(plant: Plant, moving: Moving, dt: Scalar) -> SoftConstraints:
    setup, mobility, shortest = plant._setup, plant._mobility, plant._setup.shortest_response * dt
    loss = jnp.concatenate([plant.robot.friction, jnp.array([loss for _, loss in setup.rubbing], dt.dtype)])
    tendons = [length for length, _ in setup.rubbing]
    rows = [friction_rows(tendons, loss, plant.friction_softness, mobility.rubbing, moving.v, shortest)]
    if setup.limits:
        rows.append(limit_rows(setup.limits, plant.limit_softness, mobility.limits, moving, shortest))
    if setup.equalities:
        rows.append(equality_rows(setup.equalities, plant.equality_softness, mobility.equalities, moving, shortest))

    contacts = []
    if setup.contacts.groups:
        terrain = plant.ground if isinstance(plant.ground, Terrain) else None
        scenery, materials = scenery_at(setup.contacts, moving, _scene(plant), terrain), _materials(plant)
        contacts = [
            contact_rows(g, setup.law, materials, scenery, moving.velocities, shortest) for g in setup.contacts.groups
        ]
    return SoftConstraints(plant.robot, moving.axes, tuple(rows), tuple(contacts))


@jax.jit
def _constraints(now: Instant) -> SoftConstraints:
    return constraints_at(now.plant, moving_at(now.plant.robot, now.q, now.v), now.dt)


def _tendon_inertia(now: Instant) -> Square:
    """Without the entries that join two branches of the tree, as in MuJoCo."""
    tree, tendons = now.plant.robot._tree, now.plant._setup.tendons
    if not any(tendon.armature for tendon in tendons):
        return jnp.zeros((len(now.v),) * 2, now.v.dtype)
    return jnp.where(tree.follows | tree.follows.T, tendon_inertia(tendons, now.v), 0)


def mass_matrix(now: Instant) -> Square:
    return crba(now.plant.robot, now.q) + _tendon_inertia(now)


def inertial_torque(now: Instant, a: V) -> V:
    """`mass_matrix(now) @ a`, by a recursion whose derivatives cost far less than the matrix's."""
    weightless = dataclasses.replace(now.plant.robot, gravity=jnp.zeros(3, a.dtype))
    return inverse_dynamics(weightless, now.q, jnp.zeros_like(a), a) + _tendon_inertia(now) @ a


def _unbalanced(now: Instant, a: V) -> V:
    """The torque that the constraints would have to apply for this acceleration."""
    drive = drive_at(now)
    needed = inverse_dynamics(now.plant.robot, now.q, now.v, a, f_ext=now.f_ext) + _tendon_inertia(now) @ a
    return needed - drive.actuated - drive.passive


def cold_guess(plant: Plant, dtype: np.dtype) -> Guess:
    setup, nv = plant._setup, plant.robot.nv
    rows = nv + len(setup.rubbing) + len(setup.limits) + sum(equality.rows for equality in setup.equalities)
    return jnp.zeros(nv + 1 + rows + sum(map(memory_size, setup.contacts.groups)), dtype)


def solved(now: Instant, guess: Guess) -> Solution:
    """The acceleration, without derivatives."""
    now = jax.lax.stop_gradient(now)
    return _solved(now, _constraints(now), guess)


def _solved(now: Instant, constraints: SoftConstraints, guess: Guess) -> Solution:
    now = jax.lax.stop_gradient(now)
    force = -_unbalanced(now, jnp.zeros_like(now.v))
    # Every test for contact fails on a NaN, so one in the scene would pass for no contact.
    is_valid = are_valid(now.plant.obstacles)
    if now.plant.ground is not None and not isinstance(now.plant.ground, Terrain):
        is_valid &= ~jnp.isnan(now.plant.ground)
    a, memory = jnp.split(guess, [len(force)])
    return minimise(constraints, mass_matrix(now), jnp.where(is_valid, force, np.nan), a, memory, now.plant.tolerance)


def _balance(now: Instant, a: V) -> tuple[V, tuple[SoftConstraints, Square, V]]:
    constraints = _constraints(now)
    return _unbalanced(now, a) - constraints.torque(a), (constraints, mass_matrix(now), a)


def with_derivatives(now: Instant, a: V) -> V:
    """The solved acceleration, with its implicit derivatives: one solve with the Hessian, and no iterations."""
    return as_root(_balance, lambda at, residual: at[0].newton_solve(at[1], at[2], residual), now, a)


class PlantForces(NamedTuple):
    """What acts on a plant at one state.

    Attributes:
        a: The joint accelerations.
        actuator_torque, constraint_torque: Joint torques of the actuators, and of limits, friction, loops and contacts.
        shape_forces: The force of all its contacts on each of `plant.shape_names`, in the world's axes.
        converged: False if the solver did not reach `plant.tolerance`, if the state is not finite, or if more pairs of
            shapes touch than `max_contacts`.
    """

    a: V
    actuator_torque: V
    constraint_torque: V
    shape_forces: Float[Array, "shapes 3"]
    converged: Bool[Array, ""]


@public
def plant_forces(plant: Plant, x: X, u: Inputs, *, f_ext: Wrenches | None = None) -> PlantForces:
    """The acceleration and the forces at a state, as `mj_forward` gives them, for steps of `plant.timestep`."""
    now = instant_at(plant, x, u, jnp.asarray(plant.timestep, x.dtype), f_ext)
    constraints = _constraints(now)
    a, converged, _ = _solved(now, constraints, cold_guess(plant, x.dtype))
    a = with_derivatives(now, a)
    shape_forces = constraints.part_forces(a, len(plant.shape_names))
    return PlantForces(a, drive_at(now).actuated, constraints.torque(a), shape_forces, converged)
