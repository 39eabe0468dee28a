"""The convex costs of soft constraints: the Computation chapter of MuJoCo's documentation.

Each is a function of `y`, by how much its rows' accelerations exceed their targets. Its slope is the negative of the
constraint force. For a line search, `ray` reduces the line `y + t s` to a few numbers, from which `along` gives the
cost's first two derivatives in `t`.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jrbd._model.configuration import Scalar
from jrbd.spatial._algebra import symmetric

Rows = Float[Array, "rows"]
Curvature = Float[Array, "rows rows"]
Derivatives = Float[Array, "2"]


def recalled(earlier: Array | None, y: Array, recalls: Bool[Array, ""] | bool) -> Array:
    """The `earlier` excess if it `recalls`, and else `y`. An earlier one of zero stands for none."""
    return y if earlier is None else jnp.where(recalls & (earlier != 0), earlier, y)


def expected_slope(slope: Callable[[Array], Array], earlier: Array | None, y: Array) -> Array:
    """The slope at `y` of a cost's quadratic model around the `earlier` excess."""
    if earlier is None:
        return slope(y)
    around = recalled(earlier, y, True)
    return jnp.add(*jax.jvp(slope, (around,), (y - around,)))


class Bounded(NamedTuple):
    """Independent rows. Each is a spring whose force stays within the bounds, of which None is no bound."""

    weight: Rows
    least: Rows | None = None
    most: Rows | None = None

    def _bounded(self, force: Rows) -> tuple[Rows, Bool[Array, "rows"]]:
        """The forces within their bounds, and whether each was."""
        bounded, is_within = force, jnp.ones(force.shape, bool)
        if self.least is not None:
            bounded, is_within = jnp.where(force > self.least, bounded, self.least), force > self.least
        if self.most is not None:
            bounded, is_within = jnp.where(force < self.most, bounded, self.most), is_within & (force < self.most)
        return bounded, is_within

    def slope(self, y: Rows) -> Rows:
        return -self._bounded(-self.weight * y)[0]

    def diagonal(self, y: Rows) -> Rows:
        return jnp.where(self._bounded(-self.weight * y)[1], self.weight, 0)

    def along(self, y: Rows, s: Rows, t: Scalar) -> Derivatives:
        rate = self.weight * s  # A kernel works out what does not depend on `t` before the search.
        force, is_within = self._bounded(-self.weight * y - t * rate)
        return jnp.stack([-force @ s, jnp.where(is_within, rate * s, 0).sum()])


class Pyramid(NamedTuple):
    """A contact whose force is a sum of pushes along the edges of a pyramid. Its first row is the normal."""

    weight: Float[Array, "edges"]
    friction: Float[Array, "directions"]
    """Each gives two edges. Without any, the normal is the one edge."""

    @property
    def _edges(self) -> Float[Array, "edges rows"]:
        n, dtype = len(self.friction), self.friction.dtype
        if not n:
            return jnp.ones((1, 1), dtype)
        sideways = jnp.diag(self.friction)
        return jnp.column_stack([jnp.ones(2 * n, dtype), jnp.concatenate([sideways, -sideways])])

    @property
    def _pushes(self) -> Bounded:
        return Bounded(self.weight, least=jnp.zeros_like(self.weight))

    def slope(self, y: Rows) -> Rows:
        edges = self._edges
        return self._pushes.slope(edges @ y) @ edges

    def curvature(self, y: Rows) -> Curvature:
        edges = self._edges
        return symmetric((edges.T * self._pushes.diagonal(edges @ y)) @ edges)

    def ray(self, y: Rows, s: Rows) -> Array:
        return jnp.stack([self._edges @ y, self._edges @ s])

    def along(self, ray: Array, t: Scalar) -> Derivatives:
        return self._pushes.along(ray[0], ray[1], t)


class _Zone(NamedTuple):
    """Where a contact is, relative to its cone. If it neither sticks nor slides, it is free."""

    sticks: Bool[Array, ""]
    sliding_weight: Scalar
    """Zero unless it slides."""
    gap: Scalar
    """The normal part, less `mu` times the length of the rest."""
    inverse_length: Scalar


class Cone(NamedTuple):
    """A contact whose force is within an elliptic cone. In `u = scale · y` that cone is round, with slope `mu`.

    Sticking costs `weight |u|² / 2`. Sliding costs the same of the part of `u` that is outside the dual cone.
    """

    weight: Scalar
    scale: Rows
    """`mu`, then the coefficients of friction."""

    def _zone(self, normal: Scalar, squared_length: Scalar) -> _Zone:
        mu, has_length = self.scale[0], squared_length > np.sqrt(np.finfo(normal.dtype).tiny)
        root = jnp.sqrt(jnp.where(has_length, squared_length, 1))
        length = jnp.where(has_length, root, 0)
        gap, sticks = normal - mu * length, mu * normal + length < 0
        sliding_weight = jnp.where((gap < 0) & ~sticks, self.weight * (1 / (1 + mu * mu)), 0)
        return _Zone(sticks, sliding_weight, gap, 1 / root)

    def slope(self, y: Rows) -> Rows:
        u = self.scale * y
        zone = self._zone(u[0], u[1:] @ u[1:])
        push = zone.sliding_weight * zone.gap
        sliding = jnp.concatenate([push[None], -push * self.scale[0] * zone.inverse_length * u[1:]])
        return self.scale * jnp.where(zone.sticks, self.weight * u, sliding)

    def curvature(self, y: Rows) -> Curvature:
        mu, u = self.scale[0], self.scale * y
        zone = self._zone(u[0], u[1:] @ u[1:])
        direction = self.scale[1:] * u[1:] * zone.inverse_length
        # Sliding is stiff along the cone's normal, and around its axis in proportion to the force.
        around = -zone.sliding_weight * zone.gap * mu * zone.inverse_length
        normal = jnp.where(zone.sticks, self.weight, zone.sliding_weight) * mu**2
        mixed = -zone.sliding_weight * mu**2 * direction
        isotropic = jnp.diag(jnp.where(zone.sticks, self.weight, around) * self.scale[1:] ** 2)
        sideways = isotropic + jnp.outer((zone.sliding_weight * mu**2 - around) * direction, direction)
        return symmetric(jnp.block([[normal[None, None], mixed[None]], [mixed[:, None], sideways]]))

    def ray(self, y: Rows, s: Rows) -> Array:
        u, w = self.scale * y, self.scale * s
        return jnp.stack([u[0], w[0], u[1:] @ u[1:], u[1:] @ w[1:], w[1:] @ w[1:]])

    def along(self, ray: Array, t: Scalar) -> Derivatives:
        mu, (start, rate, uu, uw, ww) = self.scale[0], ray
        normal, product = start + t * rate, uw + t * ww
        zone = self._zone(normal, uu + t * (uw + product))
        length_rate = product * zone.inverse_length
        gap_rate = rate - mu * length_rate
        gap_bend = -mu * (ww - length_rate**2) * zone.inverse_length
        sliding = zone.sliding_weight * jnp.stack([zone.gap * gap_rate, gap_rate**2 + zone.gap * gap_bend])
        return jnp.where(zone.sticks, self.weight * jnp.stack([normal * rate + product, rate**2 + ww]), sliding)
