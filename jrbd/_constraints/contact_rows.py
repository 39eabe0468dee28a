"""The rows of contacts. Each point's are along and about the axes of its frame: the first `condim` of those six."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jrbd._collision.contact_plan import Group, Pair
from jrbd._collision.contacts import Index, Scenery, looked_up, pair_at
from jrbd._constraints.penalties import Cone, Derivatives, Pyramid
from jrbd._constraints.softness import response
from jrbd._kinematics.motion import PerSegment
from jrbd._model.configuration import Scalar
from jrbd.spatial._algebra import Force, Inertia, Motion, symmetric

T = TypeVar("T")

_LEAST_FRICTION = 1e-5


class ContactLaw(NamedTuple):
    """What all of a plant's contacts share."""

    is_elliptic: bool = False
    impedance_ratio: float = 1.0
    """How much harder friction is than the normal."""
    mixing: Literal["max", "geometric", "min"] = "max"
    """How two shapes' coefficients of friction make their contact's."""


class Materials(NamedTuple):
    """A row for each part, then one for each listed pair."""

    friction: Float[Array, "sources 5"]
    """Two sliding, one torsional and two rolling."""
    softness: Float[Array, "sources 6"]
    mobility: Float[Array, "parts"]


def _rows(position: Array, frame: Array, condim: int) -> Float[Array, "condim 6"]:
    """What takes the relative motion of two bodies to a point's rows."""
    return jnp.block([[frame, jnp.cross(position[None], frame)], [jnp.zeros_like(frame), frame]])[:condim]


class Contact(NamedTuple):
    """One pair's points."""

    parts: Int[Array, "2"]
    segments: Int[Array, "2"]
    positions: Float[Array, "points 3"]
    frames: Float[Array, "points 3 3"]
    targets: Float[Array, "points condim"]
    penalties: Cone | Pyramid
    """One for each point."""

    @property
    def _kind(self) -> Any:
        return type(self.penalties)

    @property
    def rows(self) -> Float[Array, "points condim 6"]:
        return jax.vmap(_rows, (0, 0, None))(self.positions, self.frames, self.targets.shape[1])

    def slope(self, acceleration: Motion) -> Force:
        """The gradient of its cost in the relative acceleration: the force on the first body."""
        slopes = jax.vmap(self._kind.slope)(self.penalties, self.rows @ acceleration - self.targets)
        return slopes.ravel() @ self.rows.reshape(-1, 6)

    def curvature(self, acceleration: Motion) -> Inertia:
        """The Hessian of its cost, which acts as an inertia."""
        own = jax.vmap(self._kind.curvature)(self.penalties, self.rows @ acceleration - self.targets)
        return symmetric(self.rows.reshape(-1, 6).T @ (own @ self.rows).reshape(-1, 6))

    def rays(self, acceleration: Motion, step: Motion) -> Array:
        excess = self.rows @ acceleration - self.targets
        return jax.vmap(self._kind.ray)(self.penalties, excess, self.rows @ step)

    def along(self, rays: Array, t: Scalar) -> Derivatives:
        return jax.vmap(self._kind.along)(self.penalties, rays, jnp.full(len(rays), t)).sum(0)


def _signs(group: Group, segments: Int[Array, "2"], dtype: np.dtype) -> Float[Array, "moving_segments"]:
    """One at a contact's second segment, and minus one at its first."""
    signs = [
        (group.moving_segments == segments[k]).astype(dtype) if any(s[k] >= 0 for s in group.segments) else 0
        for k in range(2)
    ]
    return signs[1] - signs[0]  # pyright: ignore[reportReturnType]


class ContactRows(eqx.Module):
    """A group's contacts: one for each of its pairs, or of its slots."""

    group: Group = eqx.field(static=True)
    contacts: Contact
    count: Index
    """How many pairs touch. In a pool, they come first."""
    is_differentiated: bool = eqx.field(static=True, default=True)
    """If not, a pool is walked only as far as its last contact, by a loop that has no reverse mode."""

    def signs(self, contact: Contact) -> Float[Array, "moving_segments"]:
        return _signs(self.group, contact.segments, contact.targets.dtype)

    def relative(self, contact: Contact, motions: PerSegment) -> Motion:
        return self.signs(contact) @ motions[self.group.moving_segments]

    def total(self, f: Callable[[Contact], T]) -> T:
        """The sum of `f` over the contacts. It must be zero for one that does not touch."""
        f = jax.jit(f)  # So that it is traced once.
        one = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), self.contacts)
        zero = jax.tree.map(jnp.zeros_like, f.eval_shape(one))

        def plus(total: T, contact: Contact) -> T:
            return jax.tree.map(jnp.add, total, f(contact))

        def of_all() -> T:
            if self.group.slots is None:
                return jax.tree.map(lambda x: x.sum(0), jax.vmap(f)(self.contacts))
            return jax.lax.scan(if_filled, zero, (jnp.arange(self.group.slots, dtype=np.int32), self.contacts))[0]

        def if_filled(total: T, slot: tuple[Index, Contact]) -> tuple[T, None]:
            return jax.lax.cond(slot[0] < self.count, plus, lambda total, _: total, total, slot[1]), None

        def plus_slot(slot: Index, total: T) -> T:
            return plus(total, jax.tree.map(lambda x: x[slot], self.contacts))

        if self.group.slots is not None and not self.is_differentiated:
            return jax.lax.fori_loop(np.int32(0), jnp.minimum(self.count, self.group.slots), plus_slot, zero)
        return jax.lax.cond(self.count > 0, of_all, lambda: zero)

    def line(self, accelerations: PerSegment, steps: PerSegment) -> Callable[[Scalar], Derivatives]:
        """The derivatives of the cost at `accelerations + t · steps`, as a function of `t`."""

        def rays(contact: Contact) -> Array:
            return contact.rays(self.relative(contact, accelerations), self.relative(contact, steps))

        if self.group.slots is not None:
            return lambda t: self.total(lambda contact: contact.along(rays(contact), t))
        kept = jax.vmap(rays)(self.contacts)
        return lambda t: jax.vmap(Contact.along, (0, 0, None))(self.contacts, kept, t).sum(0)

    @property
    def overflows(self) -> Array:
        return self.count > (self.group.slots or len(self.group.pairs))


def _mixed(law: ContactLaw, materials: Materials, pair: Pair) -> tuple[Array, Array]:
    """A pair's friction and softness."""
    (friction, other_friction), (softness, other_softness) = (
        (table[pair.first_source], table[pair.second_source]) for table in materials[:2]
    )
    if law.mixing == "geometric":
        friction = jnp.sqrt(jnp.maximum(friction * other_friction, _LEAST_FRICTION**2))
    else:
        friction = (jnp.maximum if law.mixing == "max" else jnp.minimum)(friction, other_friction)
    # Stiffnesses and dampings that are given directly are negative, and the greater wins.
    mean, is_timed = (softness + other_softness) / 2, (softness[0] > 0) & (other_softness[0] > 0)
    reference = jnp.where(is_timed, mean[:2], jnp.minimum(softness[:2], other_softness[:2]))
    return jnp.maximum(friction, _LEAST_FRICTION), jnp.concatenate([reference, mean[2:]])


def _penalty(law: ContactLaw, weight: Scalar, friction: Array, condim: Array, rows: int) -> Cone | Pyramid:
    """A point's cost in its first `condim` rows. It has `rows` of them, as all of its group have."""
    if rows == 1:
        return Pyramid(weight[None], friction[:0])
    mu, is_used = friction[0] * law.impedance_ratio**-0.5, np.arange(1, rows, dtype=np.int32) < condim
    used = jnp.where(is_used, friction[: rows - 1], 0)
    if law.is_elliptic:
        return Cone(weight * (1 / mu**2), jnp.append(mu, used))
    # Without friction, the first two edges are both the normal.
    frictionless = jnp.where((np.arange(rows - 1) == 0) & (condim == 1), weight / 2, 0)
    weights = jnp.where(is_used, weight * (1 / (2 * mu**2 * (1 + friction[0] ** 2))), frictionless)
    return Pyramid(jnp.tile(weights, 2), used)


def contact_rows(
    group: Group, law: ContactLaw, materials: Materials, scenery: Scenery, velocities: PerSegment, shortest: Scalar
) -> ContactRows:
    dtype = velocities.dtype

    @jax.jit
    def contact(index: Index) -> Contact:
        pair, manifold = pair_at(group, index, dtype), scenery.manifold(group, index)
        segments = jnp.stack([looked_up(column, index, dtype) for column in zip(*group.segments)])
        velocity = _signs(group, segments, dtype) @ velocities[group.moving_segments]
        friction, softness = _mixed(law, materials, pair)
        mobility = materials.mobility[pair.first] + materials.mobility[pair.second]
        own_reference = jnp.stack([pair.friction_time, pair.friction_ratio])
        rubbing = jnp.where(law.is_elliptic & (own_reference != 0).any(), softness.at[:2].set(own_reference), softness)

        def point(distance: Scalar, position: Array, frame: Array) -> tuple[Array, Cone | Pyramid]:
            touches = distance < pair.margin
            violation = jnp.where(touches, distance - pair.margin, 0)
            stiffness, damping, weight = response(softness, pair.power, violation, mobility, shortest)
            sideways = response(rubbing, pair.power, violation, mobility, shortest).damping
            speeds = _rows(position, frame, group.condim) @ velocity
            target = jnp.append(-damping * speeds[0] - stiffness * violation, -sideways * speeds[1:])
            return target, _penalty(law, jnp.where(touches, weight, 0), friction, pair.condim, group.condim)

        parts = jnp.stack([pair.first, pair.second])
        return Contact(parts, segments, manifold.positions, manifold.frames, *jax.vmap(point)(*manifold))

    if group.slots is None:
        contacts = jax.vmap(contact)(np.arange(len(group.pairs), dtype=np.int32))
        weights = contacts.penalties.weight.reshape(len(group.pairs), -1)
        return ContactRows(group, contacts, (weights > 0).any(1).sum(dtype=np.int32))

    indices, count = scenery.touching(group)
    empty = jax.tree.map(jnp.zeros_like, contact.eval_shape(indices[0]))

    def in_slot(slot: tuple[Index, Index]) -> Contact:
        return jax.lax.cond(slot[0] < count, contact, lambda _: empty, slot[1])

    return ContactRows(group, jax.lax.map(in_slot, (np.arange(group.slots, dtype=np.int32), indices)), count)
