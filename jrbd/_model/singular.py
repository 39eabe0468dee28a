"""A robot on the host, at a configuration that is special in no way: what holds there holds almost everywhere."""

import functools
from typing import Any

import numpy as np

from jrbd._model.tree import WORLD, Tree
from jrbd.spatial._algebra import spatial_inertias
from jrbd.spatial._rotations import skew


def _to_child(position: Any, rotation: Any = None) -> np.ndarray:
    """The 6 × 6 matrix that takes a motion to the frame at this position and rotation."""
    R = np.eye(3) if rotation is None else np.reshape(rotation, (3, 3)).T
    return np.block([[R, -R @ skew(position)], [np.zeros((3, 3)), R]])


@functools.lru_cache(maxsize=16)
def _jacobians(tree: Tree) -> np.ndarray:
    """Each body's Jacobian, in its own axes."""
    random, jacobians = np.random.default_rng(0), {WORLD: np.zeros((6, tree.coupling.shape[1]))}
    for i, segment in enumerate(tree.segments):
        joint, J = tree.joints[segment.joint], jacobians[segment.parent]
        if segment.is_first:
            J = _to_child(np.array(joint.position), joint.rotation) @ J
        state: Any = random.uniform(0.3, 1, segment.type.nq), np.array(joint.axis), np.array(joint.anchor)
        motion, S = segment.type.anchored(*state)
        jacobians[i] = _to_child(motion.position, *motion.rotations) @ J + S.T @ tree.coupling[segment.dofs]
    return np.array([jacobians[tree.body_segments[body]] for body in range(len(tree.body_names))])


def typical_mass_matrix(tree: Tree, inertia: np.ndarray, armature: np.ndarray) -> np.ndarray:
    """The mass matrix. Batch axes broadcast."""
    J, nv = _jacobians(tree), armature.shape[-1]
    momenta = (spatial_inertias(inertia) @ J).reshape(*inertia.shape[:-2], -1, nv)
    return J.reshape(-1, nv).T @ momenta + armature[..., None] * np.eye(nv)


def singular_joints(tree: Tree, inertia: np.ndarray, armature: np.ndarray) -> tuple[str, ...]:
    """The joints that can move, alone or together, without moving any mass. Batch axes give the union."""
    nb, nv = inertia.shape[-2], armature.shape[-1]
    batch = np.broadcast_shapes(inertia.shape[:-2], armature.shape[:-1])
    if not nv or 0 in batch:
        return ()
    inertia = np.broadcast_to(inertia, (*batch, nb, 10)).reshape(-1, nb, 10)
    inertias = spatial_inertias(inertia)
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
