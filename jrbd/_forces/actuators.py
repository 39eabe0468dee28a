"""MuJoCo's general actuator: a force that is affine in its input, its length and its speed, through a transmission."""

import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jrbd._forces.tendons import Load, through
from jrbd._kinematics.motion import Mount, Moving
from jrbd._model.configuration import Scalar, V
from jrbd._model.lengths import Length, lengths_at, moment_arms
from jrbd._model.tree import Floats
from jrbd.spatial._conventions import to_xyzw
from jrbd.spatial._rotations import quaternion_log, quaternion_to_matrix, so3_log

Range = tuple[float, float]
UNBOUNDED: Range = (-math.inf, math.inf)
Inputs = Float[Array, "nu"]
Activations = Float[Array, "na"]


class Swivel(NamedTuple):
    """Turns a ball joint about `gear`, which is fixed in the child or in the parent."""

    coordinate: int
    dof: int
    gear: Floats
    in_parent: bool

    def geared(self, moving: Moving) -> tuple[Scalar, V]:
        quaternion = to_xyzw(moving.q[self.coordinate :][:4], moving.robot.convention)
        gear = jnp.array(self.gear, quaternion.dtype)
        axis = gear @ quaternion_to_matrix(quaternion) if self.in_parent else gear
        return quaternion_log(quaternion) @ gear, jnp.zeros_like(moving.v).at[self.dof : self.dof + 3].set(axis)


class Thruster(NamedTuple):
    """Applies the force and the torque `gear` at a site. Each is in the site's axes, or else in the world's."""

    site: Mount
    gear: Floats
    in_world: tuple[bool, bool] = (False, False)

    def geared(self, moving: Moving) -> tuple[Scalar, V]:
        pose, parts = moving.pose(self.site), jnp.array(self.gear, moving.v.dtype).reshape(2, 3)
        wrench = [part if in_world else pose.to_parent(part) for part, in_world in zip(parts, self.in_world)]
        arms = jnp.concatenate(wrench) @ moving.jacobian(moving.segment(self.site), pose.position)
        return jnp.zeros((), arms.dtype), arms


class Strut(NamedTuple):
    """Acts between two sites. Its length is the first's displacement and turn from the second, weighted by `gear`."""

    site: Mount
    reference: Mount
    gear: Floats

    def geared(self, moving: Moving) -> tuple[Scalar, V]:
        pose, reference = moving.pose(self.site), moving.pose(self.reference)
        own, other = moving.segment(self.site), moving.segment(self.reference)
        gear = jnp.array(self.gear, moving.v.dtype)
        displacement = reference.to_child(pose.position - reference.position)
        length = gear[:3] @ displacement + gear[3:] @ so3_log(reference.rotation.T @ pose.rotation)

        relative = moving.jacobian(own, pose.position) - moving.jacobian(other, reference.position)
        wrench = jnp.concatenate([reference.to_parent(gear[:3]), reference.to_parent(gear[3:])])
        moved_by = moving.robot._tree.moved_by
        return length, jnp.where(moved_by[own] & moved_by[other], 0, wrench @ relative)


class Activation(NamedTuple):
    """A state between an actuator's input and its force, at `place` among the activations."""

    kind: Literal["integrator", "filter", "filterexact"]
    place: int
    time_constant: float
    range: Range
    is_early: bool
    """Whether the force takes the activation at the end of the step."""

    def rate(self, activations: Activations, control: Scalar) -> Scalar:
        return control if self.kind == "integrator" else (control - activations[self.place]) / self.time_constant

    def after(self, activations: Activations, rate: Scalar, dt: Scalar) -> Scalar:
        if self.kind == "filterexact":
            dt = -self.time_constant * jnp.expm1(-dt / self.time_constant)
        return clipped(activations[self.place] + dt * rate, self.range)


class Actuator(NamedTuple):
    """What is static in an actuator. By default it drives nothing."""

    transmission: Length | Swivel | Thruster | Strut = Length()
    input_range: Range = UNBOUNDED
    force_range: Range = UNBOUNDED
    gain_slopes: tuple[float, float] = (0.0, 0.0)
    """How the gain changes with length and with speed."""
    activation: Activation | None = None
    is_implicit: bool = True
    """As a tendon's."""
    joint_dof: int | None = None
    """The dof that it drives directly, if any."""


class SharedLimit(NamedTuple):
    """A range for the total force of the actuators on one tendon."""

    actuators: tuple[int, ...]
    range: Range


def clipped(x: Array, ranges: Range | Sequence[Range]) -> Array:
    """`x` within its ranges. It keeps its whole slope at their ends, where optimisers put it, and NaN stays NaN."""
    lower, upper = np.array(ranges, x.dtype).reshape(*x.shape, 2).T
    x = jnp.where(np.isfinite(lower) & (x < lower), lower, x)
    return jnp.where(np.isfinite(upper) & (x > upper), upper, x)


def _controls(actuators: Sequence[Actuator], u: Inputs) -> Inputs:
    return clipped(u, [actuator.input_range for actuator in actuators])


def activation_rates(actuators: Sequence[Actuator], activations: Activations, u: Inputs) -> Activations:
    rates, controls = jnp.zeros_like(activations), _controls(actuators, u)
    for i, actuator in enumerate(actuators):
        if activation := actuator.activation:
            rates = rates.at[activation.place].set(activation.rate(activations, controls[i]))
    return rates


def activations_after(
    actuators: Sequence[Actuator], activations: Activations, rates: Activations, dt: Scalar
) -> Activations:
    for activation in filter(None, (actuator.activation for actuator in actuators)):
        activations = activations.at[activation.place].set(activation.after(activations, rates[activation.place], dt))
    return activations


def commands_of(actuators: Sequence[Actuator], activations: Activations, u: Inputs, dt: Scalar) -> Inputs:
    """What each gain multiplies: the activation, or else the input."""
    commands = _controls(actuators, u)
    following = activations_after(actuators, activations, activation_rates(actuators, activations, u), dt)
    for i, actuator in enumerate(actuators):
        if activation := actuator.activation:
            commands = commands.at[i].set((following if activation.is_early else activations)[activation.place])
    return commands


def _transmissions(actuators: Sequence[Actuator], moving: Moving) -> tuple[Inputs, Float[Array, "nu nv"]]:
    """Each actuator's length, and its moment arms."""
    linear = [each.transmission if isinstance(each.transmission, Length) else Length() for each in actuators]
    lengths, arms = lengths_at(linear, moving.q), moment_arms(linear, moving.v)
    for i, actuator in enumerate(actuators):
        if not isinstance(actuator.transmission, Length):
            length, row = actuator.transmission.geared(moving)
            lengths, arms = lengths.at[i].set(length), arms.at[i].set(row)
    return lengths, arms


def _is_saturated(x: Array, ranges: Range | Sequence[Range]) -> Array:
    lower, upper = np.array(ranges, x.dtype).reshape(*x.shape, 2).T
    return (np.isfinite(lower) & (x <= lower)) | (np.isfinite(upper) & (x >= upper))


class Actuation(NamedTuple):
    """What is static in all of a plant's actuators."""

    actuators: tuple[Actuator, ...]
    """One for each input."""
    torque_ranges: tuple[Range, ...]
    """For each dof, of the torque of all its actuators."""
    shared_limits: tuple[SharedLimit, ...] = ()

    def _limited(self, forces: Inputs) -> tuple[Inputs, Array]:
        """The forces within the limits of their tendons and then their own, and whether any of those holds each."""
        is_held = jnp.zeros(len(forces), bool)
        for members, limits in self.shared_limits:
            is_member = np.isin(np.arange(len(forces)), members)
            total = jnp.where(is_member, forces, 0).sum()
            is_cut = clipped(total, limits) != total
            forces = jnp.where(
                is_member & is_cut, forces * clipped(total, limits) / jnp.where(is_cut, total, 1), forces
            )
            is_held |= is_member & is_cut
        ranges = [actuator.force_range for actuator in self.actuators]
        return clipped(forces, ranges), is_held | _is_saturated(forces, ranges)

    def load(self, gain: Inputs, bias: Float[Array, "nu 3"], moving: Moving, commands: Inputs, added: V) -> Load:
        """The torques of `gain · command + bias · [1, length, speed]`. `added` counts against the joints' limits."""
        lengths, arms = _transmissions(self.actuators, moving)
        speeds = arms @ moving.v
        per_length, per_speed = np.array([each.gain_slopes for each in self.actuators], gain.dtype).reshape(-1, 2).T
        gain = gain + per_length * lengths + per_speed * speeds
        forces, is_held = self._limited(gain * commands + bias[:, 0] + bias[:, 1] * lengths + bias[:, 2] * speeds)
        torque = forces @ arms + added

        # A force that a limit holds does not change with speed.
        is_full = jnp.append(_is_saturated(torque, self.torque_ranges), False)
        is_held |= is_full[
            np.array([-1 if each.joint_dof is None else each.joint_dof for each in self.actuators], np.int32)
        ]
        is_implicit = np.array([each.is_implicit for each in self.actuators], bool)
        damping = jnp.where(is_implicit & ~is_held, -(bias[:, 2] + per_speed * commands), 0)
        return Load(clipped(torque, self.torque_ranges), through(arms, damping))
