"""The functions of two shapes, against coal and finite differences."""

import functools

import coal
import jax
import numpy as np
import pytest
from checks import assert_close
from scipy.spatial.transform import Rotation

import jrbd
from jrbd._geometry.pairs import Solid, separation
from jrbd._model.visuals import SIZES

KINDS = [("sphere", kind) for kind in ("sphere", "capsule", "box", "cylinder")]
KINDS += [("capsule", "capsule"), ("capsule", "box")]
KINDS += [(kind, "plane") for kind in ("sphere", "capsule", "box", "cylinder", "ellipsoid")]
COUNT = 400


def in_coal(kind, position, rotation, size):
    if kind == "plane":
        return coal.Halfspace(np.array([0, 0, 1.0]), 0), coal.Transform3s(rotation, position)
    return getattr(coal, kind.capitalize())(*size), coal.Transform3s(rotation, position)


def random_solids(kind, seed):
    random = np.random.default_rng(seed)
    rotations = Rotation.random(COUNT, random).as_matrix()
    return Solid(0.25 * random.normal(size=(COUNT, 3)), rotations, random.uniform(0.05, 0.7, (COUNT, SIZES[kind])))


def aligned_solids(kind, seed, tilt=0.0):
    """On a coarse grid and at right angles, so that centres coincide, axes are parallel and surfaces just touch."""
    random = np.random.default_rng(seed)
    rotations = Rotation.create_group("O")[random.integers(24, size=COUNT)]
    rotations = (rotations * Rotation.from_rotvec(tilt * random.normal(size=(COUNT, 3)))).as_matrix()
    positions = random.choice([-0.25, 0, 0, 0.5], (COUNT, 3))
    return Solid(positions, rotations, random.choice([0, 0.25, 0.5, 1], (COUNT, SIZES[kind])))


@functools.cache
def with_gradient(kinds):
    def one(first, second):
        def distance(first, second):
            found = separation(kinds[0], first, kinds[1], second)
            return found.distance, found

        return jax.grad(distance, (0, 1), has_aux=True)(first, second)

    return jax.jit(jax.vmap(jrbd.fuse(one)))


@pytest.mark.parametrize("kinds", KINDS, ids="-".join)
def test_separations_agree_with_coal(kinds):
    first, second = random_solids(kinds[0], 0), random_solids(kinds[1], 1)
    gradient, found = with_gradient(kinds)(first, second)
    request = coal.DistanceRequest()
    request.gjk_tolerance = request.epa_tolerance = 1e-11
    request.epa_max_iterations = 1000
    for i in range(COUNT):
        result, pair = coal.DistanceResult(), [[x[i] for x in solid] for solid in (first, second)]
        distance = coal.distance(*in_coal(kinds[0], *pair[0]), *in_coal(kinds[1], *pair[1]), request, result)
        if kinds[1] == "cylinder" and distance < -first.size[i, 0]:
            # Coal takes a centre that is inside out through the side, even where an end is nearer.
            height = (first.position[i] - second.position[i]) @ second.rotation[i, :, 2]
            through_end = abs(height) - second.size[i, 1] / 2 - first.size[i, 0]
            assert abs(found.distance[i] - max(distance, through_end)) < 1e-8
            continue
        assert abs(found.distance[i] - distance) < 1e-8
        assert_close(found.normal[i], result.normal, 1e-5)
        assert abs(found.point[i] - (result.getNearestPoint1() + result.getNearestPoint2()) / 2).max() < 1e-5
    assert 0.1 < np.mean(found.distance < 0) < 0.95
    assert_close(gradient[1].position, found.normal)


@pytest.mark.parametrize("kinds", KINDS, ids="-".join)
def test_gradients_agree_with_differences(kinds):
    solids, random = (random_solids(kinds[0], 0), random_solids(kinds[1], 1)), np.random.default_rng(2)
    step = jax.tree.map(lambda x: 1e-7 * random.normal(size=x.shape), solids)
    after, before = (with_gradient(kinds)(*jax.tree.map(move, solids, step))[1] for move in (np.add, np.subtract))
    changes = jax.tree.map(lambda g, dx: (g * dx).reshape(COUNT, -1).sum(1), with_gradient(kinds)(*solids)[0], step)
    assert_close(sum(jax.tree.leaves(changes)) * 1e7, (after.distance - before.distance) / 2e-7, 1e-6)


@pytest.mark.parametrize("kinds", KINDS, ids="-".join)
def test_degenerate_pairs_are_continuous_with_bounded_gradients(kinds):
    nearby = with_gradient(kinds)(aligned_solids(kinds[0], 0, 1e-6), aligned_solids(kinds[1], 1, 1e-6))[1]
    for tilt in (0, 1e-15, 1e-12, 1e-9):
        gradient, found = with_gradient(kinds)(aligned_solids(kinds[0], 0, tilt), aligned_solids(kinds[1], 1, tilt))
        assert abs(found.distance - nearby.distance).max() < 1e-5
        assert_close(np.linalg.norm(found.normal, axis=1), np.ones(COUNT))
        assert np.linalg.norm(gradient[0].position, axis=1).max() < 1 + 1e-6
        assert all(abs(leaf).max() < 10 for leaf in jax.tree.leaves(gradient))


@pytest.mark.parametrize("kinds", [("capsule", "capsule"), ("capsule", "box")], ids="-".join)
def test_second_derivatives_follow_the_nearest_point_along_a_capsule(kinds):
    solids, random = (random_solids(kinds[0], 0), random_solids(kinds[1], 1)), np.random.default_rng(2)
    still = jax.tree.map(np.zeros_like, solids)
    step = still[0]._replace(position=1e-7 * random.normal(size=(COUNT, 3))), still[1]

    def gradient(*solids):
        return with_gradient(kinds)(*solids)[0][0].position

    after, before = (gradient(*jax.tree.map(move, solids, step)) for move in (np.add, np.subtract))
    assert_close(jax.jvp(gradient, solids, step)[1] * 1e7, (after - before) / 2e-7, 1e-6)
    degenerate = aligned_solids(kinds[0], 0), aligned_solids(kinds[1], 1)
    assert np.isfinite(jax.jvp(gradient, degenerate, step)[1]).all()
