"""The line search of a plant's solver, on costs that mislead Newton's method."""

import jax.numpy as jnp
import pytest

from jrbd._constraints.newton import _line_search


@pytest.mark.parametrize("turn", [0.001, 0.3, 0.9, 4.0])
def test_it_finds_the_minimum_where_dry_friction_turns_round(turn):
    """Beyond the turn the slope is gentle, and points back to just after the start, where the solver would stall."""

    def derivatives(t):
        share = (t - turn) / 1e-4
        is_sticking = (share > 0) & (share < 1)
        return jnp.stack([0.05 * (t - 1e-12) - 1 + jnp.clip(share, 0, 1), 0.05 + is_sticking / 1e-4])

    assert _line_search(derivatives, jnp.float64(1), jnp.array(True)) == pytest.approx(turn, abs=2e-4)
