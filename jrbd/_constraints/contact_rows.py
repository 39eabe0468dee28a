"""The rows of contacts. Each point's are along and about the axes of its frame: the first `condim` of those six."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jrbd._collision.contact_plan import ContactGroup, Pair
from jrbd._collision.contacts import Encounter, Index, Scenery, looked_up, pair_at, pair_in_slot
from jrbd._constraints.penalties import Cone, Derivatives, Pyramid, expected_slope, recalled
from jrbd._constraints.softness import Softness, response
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
    earlier: Float[Array, "points condim"] | None = None
    """The excess at the last solution."""

    @property
    def _kind(self) -> Any:
        return type(self.penalties)

    @property
    def rows(self) -> Float[Array, "points condim 6"]:
        return jax.vmap(_rows, (0, 0, None))(self.positions, self.frames, self.targets.shape[1])

    @property
    def touches(self) -> Bool[Array, " points"]:
        return (self.penalties.weight.reshape(len(self.targets), -1) > 0).any(1)

    def some(self, points: slice) -> "Contact":
        """With only these of its points."""
        own = jax.tree.map(lambda x: x[points], self._replace(parts=None, segments=None))
        return own._replace(parts=self.parts, segments=self.segments)

    def excess(self, acceleration: Motion) -> Float[Array, "points condim"]:
        return self.rows @ acceleration - self.targets

    def memory(self, acceleration: Motion) -> Float[Array, "points condim"]:
        return jnp.where(self.touches[:, None], self.excess(acceleration), 0)

    def slope(self, acceleration: Motion) -> Force:
        """The gradient of its cost in the relative acceleration: the force on the first body.

        With an `earlier` excess, that of the cost's model around it.
        """
        slope = functools.partial(jax.vmap(self._kind.slope), self.penalties)
        return expected_slope(slope, self.earlier, self.excess(acceleration)).ravel() @ self.rows.reshape(-1, 6)

    def curvature(self, acceleration: Motion, recalls: Bool[Array, ""] | bool) -> Inertia:
        """The Hessian of its cost, which acts as an inertia. It is taken at `earlier` if it `recalls`."""
        excess = recalled(self.earlier, self.excess(acceleration), recalls)
        own = jax.vmap(self._kind.curvature)(self.penalties, excess)
        return symmetric(self.rows.reshape(-1, 6).T @ (own @ self.rows).reshape(-1, 6))

    def rays(self, acceleration: Motion, step: Motion) -> Array:
        return jax.vmap(self._kind.ray)(self.penalties, self.excess(acceleration), self.rows @ step)

    def along(self, rays: Array, t: Scalar) -> Derivatives:
        return jax.vmap(self._kind.along)(self.penalties, rays, jnp.full(len(rays), t)).sum(0)


def _signs(group: ContactGroup, segments: Int[Array, "2"], dtype: np.dtype) -> Float[Array, "moving_segments"]:
    """One at a contact's second segment, and minus one at its first."""
    signs = [
        (group.moving_segments == segments[k]).astype(dtype) if any(s[k] >= 0 for s in group.segments) else 0
        for k in range(2)
    ]
    return signs[1] - signs[0]  # pyright: ignore[reportReturnType]


def _zeros_like_result(f: Callable[..., T], *stacked: Any) -> T:
    """Of `f` of one row of each argument."""
    row = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), stacked)
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(f, *row))


def _map_where(is_needed: Bool[Array, " n"], f: Callable[..., T], *stacked: Any) -> T:
    """A loop of `f` over rows, which gives zeros for those that are not needed."""
    zero = _zeros_like_result(f, *stacked)
    return jax.lax.map(lambda row: jax.lax.cond(row[0], f, lambda *_: zero, *row[1]), (is_needed, stacked))


def _lean(f: Callable[..., T]) -> Callable[..., T]:
    """`f`, computed again in reverse mode. Otherwise a skipped branch would store zeros for all its inner values."""
    return jax.jit(jax.checkpoint(f))  # pyright: ignore[reportPrivateImportUsage]


class ContactRows(eqx.Module):
    """A group's contacts: one for each of its pairs, or of its slots.

    Its methods take a function of one contact and of its bodies' relative motion in each of `motions`. That must be
    zero for a contact that does not touch.
    """

    group: ContactGroup = eqx.field(static=True)
    contacts: Contact
    count: Index
    """How many pairs touch."""
    touches: Bool[Array, " contacts"]
    """In a pool, those that do come first."""
    is_differentiated: bool = eqx.field(static=True, default=True)
    """If not, a pool is walked only as far as its last contact, by a loop that has no reverse mode."""

    def signs(self, contact: Contact) -> Float[Array, "moving_segments"]:
        return _signs(self.group, contact.segments, contact.targets.dtype)

    def _each(self, f: Callable[..., T], *stacked: Any) -> T:
        """`f` of each contact and its row of each array."""
        if self.group.is_written_out:
            return jax.vmap(f)(self.contacts, *stacked)
        return _map_where(self.touches, _lean(f), self.contacts, *stacked)

    def _by_points(self, f: Callable[..., Array]) -> Callable[..., Array]:
        """`f`, a sum over a contact's points. Often the first touches alone, so a solver's loop may skip the others."""
        if self.is_differentiated or self.group.is_written_out or self.group.points == 1:
            return f

        def summed(contact: Contact, *motions: Motion) -> Array:
            first, others = f(contact.some(slice(1)), *motions), contact.some(slice(1, None))
            return jax.lax.cond(others.touches.any(), lambda: first + f(others, *motions), lambda: first)

        return summed

    def _of_pairs(self, f: Callable[..., T], *motions: PerSegment) -> T:
        first, second = np.array(self.group.segments, np.int32).T
        return self._each(f, *(motion[second] - motion[first] for motion in motions))

    def _if_any(self, f: Callable[[], T]) -> T:
        """`f()`, which is zero if nothing touches, and may then be skipped."""
        if self.is_differentiated and self.group.slots is None:  # Reverse mode would hand every inner value out of it.
            return f()
        f = jax.jit(f)  # So that it is traced once.
        return jax.lax.cond(self.count > 0, f, lambda: jax.tree.map(jnp.zeros_like, jax.eval_shape(f)))

    def _in_slot(self, f: Callable[..., T], *motions: PerSegment) -> Callable[[Contact], T]:
        moving = [motion[self.group.moving_segments] for motion in motions]
        return lambda contact: f(contact, *(self.signs(contact) @ motion for motion in moving))

    def total(self, f: Callable[..., Array], *motions: PerSegment) -> Array:
        """The sum of `f` over the contacts."""
        if self.group.slots is None:
            return self._if_any(lambda: self._of_pairs(f, *motions).sum(0))
        term = _lean(self._in_slot(f, *motions))
        zero = _zeros_like_result(term, self.contacts)

        def plus_if_filled(total: Array, slot: tuple[Array, Contact]) -> tuple[Array, None]:
            return total + jax.lax.cond(slot[0], term, lambda _: zero, slot[1]), None

        def plus_slot(slot: Index, total: Array) -> Array:
            return total + term(jax.tree.map(lambda x: x[slot], self.contacts))

        if self.is_differentiated:
            return self._if_any(lambda: jax.lax.scan(plus_if_filled, zero, (self.touches, self.contacts))[0])
        return jax.lax.fori_loop(np.int32(0), jnp.minimum(self.count, self.group.slots), plus_slot, zero)

    def on_segments(
        self, f: Callable[[Contact, Motion], Array], motions: PerSegment, weigh: Callable[[Array], Array] = jnp.asarray
    ) -> Float[Array, "moving_segments n"]:
        """The sum of `f` over each segment's points, weighed by a function of the segment's sign in each."""
        f = self._by_points(f)
        if self.group.slots is not None:
            return self.total(lambda contact, x: jnp.outer(weigh(self.signs(contact)), f(contact, x)), motions)
        signs = jax.vmap(lambda x: _signs(self.group, x, motions.dtype))(np.array(self.group.segments, np.int32))
        return self._if_any(lambda: weigh(signs).T @ self._of_pairs(f, motions))

    def line(self, accelerations: PerSegment, steps: PerSegment) -> Callable[[Scalar], Derivatives]:
        """The derivatives of the cost at `accelerations + t · steps`, as a function of `t`."""
        if not self.group.is_written_out:  # In a loop, storing the rays would cost more than finding them again.

            def derivatives(t: Scalar) -> Derivatives:
                along = self._by_points(lambda contact, a, step: contact.along(contact.rays(a, step), t))
                return self.total(along, accelerations, steps)

            return derivatives
        rays = self._if_any(lambda: self._of_pairs(Contact.rays, accelerations, steps))
        return lambda t: self._if_any(lambda: jax.vmap(Contact.along, (0, 0, None))(self.contacts, rays, t).sum(0))

    def memory(self, accelerations: PerSegment) -> Float[Array, " n"]:
        """What the next solve recalls of this one: the excesses, and in a pool the parts that each slot holds."""
        if self.group.slots is None:
            return self._of_pairs(Contact.memory, accelerations).ravel()
        excesses = self._each(self._in_slot(Contact.memory, accelerations))
        return jnp.concatenate([excesses.ravel(), self.contacts.parts.ravel().astype(excesses.dtype)])

    def recalling(self, memory: Float[Array, " n"]) -> "ContactRows":
        targets = self.contacts.targets
        earlier = memory[: targets.size].reshape(targets.shape)
        if self.group.slots is not None:
            earlier = self._each(functools.partial(_held_before, memory[targets.size :].reshape(-1, 2), earlier))
        return dataclasses.replace(self, contacts=self.contacts._replace(earlier=earlier))

    @property
    def overflows(self) -> Array:
        return self.count > len(self.touches)


def memory_size(group: ContactGroup) -> int:
    """Of `ContactRows.memory`."""
    rows = group.points * group.condim
    return len(group.pairs) * rows if group.slots is None else group.slots * (rows + 2)


def _held_before(parts: Float[Array, "slots 2"], rows: Array, contact: Contact) -> Array:
    """The row of the slot that held a contact's two parts, or zeros. A pair's slot changes as others come and go."""
    is_same = (parts == contact.parts.astype(parts.dtype)).all(1)
    return jnp.where(is_same.any(), rows[jax.lax.argmax(is_same, 0, np.int32)], 0)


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


class _Meeting(NamedTuple):
    """One pair, looked up: all that its contact depends on."""

    pair: Pair
    segments: Int[Array, "2"]
    encounter: Encounter
    velocity: Motion
    """Of the second part's body, less the first's."""
    friction: Float[Array, "5"]
    softness: Softness
    mobility: Scalar
    shortest: Scalar


def _contact(group: ContactGroup, law: ContactLaw, scenery: Scenery, meeting: _Meeting) -> Contact:
    softness, manifold = meeting.softness, scenery.manifold(group, meeting.encounter)
    # What all pairs share stays a constant, though reverse mode hands the meeting on through a branch.
    shared = [len(set(column)) == 1 for column in zip(*group.pairs)]
    constants = pair_at(group, jnp.int32(0), softness.dtype)
    pair = Pair(*(constant if is_shared else own for is_shared, constant, own in zip(shared, constants, meeting.pair)))
    own_reference = jnp.stack([pair.friction_time, pair.friction_ratio])
    rubbing = jnp.where(law.is_elliptic & (own_reference != 0).any(), softness.at[:2].set(own_reference), softness)

    def point(distance: Scalar, position: Array, frame: Array) -> tuple[Array, Array, Array, Cone | Pyramid]:
        touches = distance < pair.margin
        position = jnp.where(touches, position, 0)  # Far enough away, it would overflow, and a weight of zero give NaN.
        violation = jnp.where(touches, distance - pair.margin, 0)
        stiffness, damping, weight = response(softness, pair.power, violation, meeting.mobility, meeting.shortest)
        sideways = response(rubbing, pair.power, violation, meeting.mobility, meeting.shortest).damping
        speeds = _rows(position, frame, group.condim) @ meeting.velocity
        target = jnp.append(-damping * speeds[0] - stiffness * violation, -sideways * speeds[1:])
        penalty = _penalty(law, jnp.where(touches, weight, 0), meeting.friction, pair.condim, group.condim)
        return position, frame, target, penalty

    parts = jnp.stack([pair.first, pair.second])
    return Contact(parts, meeting.segments, *jax.vmap(point)(*manifold))


def contact_rows(
    group: ContactGroup,
    law: ContactLaw,
    materials: Materials,
    scenery: Scenery,
    velocities: PerSegment,
    shortest: Scalar,
) -> ContactRows:
    dtype, kinds = velocities.dtype, group.distinct_kinds

    def meeting(index: Index) -> _Meeting:
        pair = pair_at(group, index, dtype)
        segments = jnp.stack([looked_up(column, index, dtype) for column in zip(*group.segments)])
        encounter = scenery.encounter(kinds, looked_up(list(map(kinds.index, group.kinds)), index, dtype), pair)
        velocity = _signs(group, segments, dtype) @ velocities[group.moving_segments]
        mobility = materials.mobility[pair.first] + materials.mobility[pair.second]
        return _Meeting(pair, segments, encounter, velocity, *_mixed(law, materials, pair), mobility, shortest)

    contact = functools.partial(_contact, group, law, scenery)
    # To compute it again, reverse mode would have to keep a copy of the terrain for each pair.
    looped = jax.jit(contact) if any(first == "terrain" for first, _ in kinds) else _lean(contact)
    if group.slots is not None:
        tally, slots = scenery.tally(group), jnp.arange(group.slots, dtype=np.int32)
        is_filled = slots < tally[-1]
        contacts = _map_where(is_filled, lambda slot: looped(meeting(pair_in_slot(tally, slot))), slots)
        return ContactRows(group, contacts, tally[-1], is_filled)

    meetings = jax.vmap(meeting)(jnp.arange(len(group.pairs), dtype=np.int32))
    if group.is_written_out:
        contacts = jax.vmap(contact)(meetings)
    else:
        contacts = _map_where(scenery.near_pairs(group), looped, meetings)
    touches = jax.vmap(lambda contact: contact.touches.any())(contacts)
    return ContactRows(group, contacts, touches.sum(dtype=np.int32), touches)
