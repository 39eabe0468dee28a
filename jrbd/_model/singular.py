"""Finds, on the host, the joints that make a mass matrix singular in every configuration."""

import functools

import numpy as np
import scipy.linalg

from jrbd._model.tree import WORLD, Tree
from jrbd.spatial._algebra import rotational_inertia


def _skew(vector: np.ndarray) -> np.ndarray:
    return np.cross(np.eye(3), vector[..., None, :])


def _spatial_inertias(inertia: np.ndarray) -> np.ndarray:
    moment, mass = _skew(inertia[..., 1:4]), inertia[..., 0, None, None] * np.eye(3)
    return np.block([[mass, -moment], [moment, np.asarray(rotational_inertia(inertia))]])  # pyright: ignore


@functools.lru_cache(maxsize=16)
def _jacobians(tree: Tree) -> np.ndarray:
    """Each body's Jacobian, in its own axes, at a configuration that is special in no way."""
    random, zero = np.random.default_rng(0), np.zeros((3, 3))
    jacobians = {WORLD: np.zeros((6, tree.coupling.shape[1]))}
    for i, segment in enumerate(tree.segments):
        joint, J = tree.joints[segment.joint], jacobians[segment.parent]
        if segment.is_first:
            R = np.reshape(joint.rotation, (3, 3)).T
            J = np.block([[R, -R @ _skew(np.array(joint.position))], [zero, R]]) @ J
        S = np.array(segment.type.subspace(np.array(joint.axis)))
        S[:, :3] += np.cross(joint.anchor, S[:, 3:])
        linear, angular = _skew((random.uniform(0.3, 1, len(S)) @ S).reshape(2, 3))
        moved = scipy.linalg.expm(-np.block([[angular, linear], [zero, angular]]))
        jacobians[i] = moved @ J + S.T @ tree.coupling[segment.dofs]
    return np.array([jacobians[tree.body_segments[body]] for body in range(len(tree.body_names))])


def typical_mass_matrix(tree: Tree, inertia: np.ndarray, armature: np.ndarray) -> np.ndarray:
    """The mass matrix at a configuration that is special in no way. Batch axes broadcast."""
    J, nv = _jacobians(tree), armature.shape[-1]
    momenta = (_spatial_inertias(inertia) @ J).reshape(*inertia.shape[:-2], -1, nv)
    return J.reshape(-1, nv).T @ momenta + armature[..., None] * np.eye(nv)


def singular_joints(tree: Tree, inertia: np.ndarray, armature: np.ndarray) -> tuple[str, ...]:
    """The joints that can move, alone or together, without moving any mass. Batch axes give the union."""
    nb, nv = inertia.shape[-2], armature.shape[-1]
    batch = np.broadcast_shapes(inertia.shape[:-2], armature.shape[:-1])
    if not nv or 0 in batch:
        return ()
    inertia = np.broadcast_to(inertia, (*batch, nb, 10)).reshape(-1, nb, 10)
    inertias = _spatial_inertias(inertia)
    armature = np.broadcast_to(armature, (*batch, nv)).reshape(-1, nv)
    # Robots with the same bodies degenerate and the same rotors missing are singular alike: examine one of each.
    spectrum = abs(np.linalg.eigvalsh(inertias))
    ranks = (spectrum > 1e-14 * spectrum.max(-1, keepdims=True)).sum(-1)
    idle = np.zeros(nv, bool)
    for k in np.unique(np.hstack([ranks, armature != 0]), axis=0, return_index=True)[1]:
        if (ranks[k] == 6).all() and len(tree.joints) == nb:
            continue
        J, M = _jacobians(tree), typical_mass_matrix(tree, inertia[k], armature[k])
        # Scaling by the terms before they cancel keeps a light finger on a heavy arm from looking singular.
        size = (abs(J) * (abs(inertias[k]) @ abs(J))).sum((0, 1)) + abs(armature[k])
        scale = 1 / np.sqrt(np.where(size > 0, size, 1))
        values, vectors = np.linalg.eigh(scale * M * scale[:, None])
        idle |= (abs(vectors[:, abs(values) < 1e-14]) > 1e-4).any(-1)
    return tuple(name for name, (_, dofs) in tree.slices.items() if idle[dofs].any())
