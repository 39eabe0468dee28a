"""Carries a state between two descriptions of one robot."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jrbd._boundary import public
from jrbd._errors import Error, unknown_name
from jrbd._model.configuration import Q, V, expand_positions, expand_velocities, joined
from jrbd._model.robot import Robot
from jrbd._model.tree import WORLD, Joint, Tree
from jrbd.spatial._conventions import from_xyzw, to_xyzw
from jrbd.spatial._rotations import quaternion_to_matrix, unit


class State(NamedTuple):
    q: Q
    v: V


def _free_roots(tree: Tree, other: Tree) -> list[Joint]:
    """Those that have no namesake in the other tree."""
    names = {joint.name for joint in other.joints}
    return [j for j in tree.joints if j.kind == "free" and j.parent == WORLD and j.name not in names]


def _counterpart(joint: Joint, source: Tree, target: Tree) -> int:
    names, theirs = [j.name for j in source.joints], _free_roots(source, target)
    name = theirs[0].name if len(theirs) == 1 and _free_roots(target, source) == [joint] else joint.name
    if name not in names:
        raise Error(f"`source_robot` lacks a joint of `target_robot`. {unknown_name('joint', name, names)}")
    kinds = source.joints[names.index(name)].kind, joint.kind
    if kinds[0] != kinds[1] and set(kinds) != {"revolute", "continuous"}:
        raise Error(f"Joint {name!r} is {kinds[0]} in `source_robot` but {kinds[1]} in `target_robot`.")
    return names.index(name)


@public
def convert_state(source_robot: Robot, target_robot: Robot, q: Q, v: V) -> State:
    """A state of `source_robot` in the joint order and the convention of `target_robot`.

    Joints match by name, and so does a free root with a free root. The source must have each of the target's joints,
    as a follower at least; it may have more, such as joints that the target has locked.
    """
    source, target = source_robot._tree, target_robot._tree
    qs = jnp.split(expand_positions(source_robot, q), np.cumsum([sum(t.nq for t in ts) for ts in source.types]))
    vs = jnp.split(expand_velocities(source_robot, v), np.cumsum([sum(t.nv for t in ts) for ts in source.types]))
    positions, velocities = [], []
    for joint in (joint for joint in target.joints if joint.leader is None):
        index = _counterpart(joint, source, target)
        position, velocity = qs[index], vs[index]
        if joint.kind in ("spherical", "free"):
            xyzw = unit(to_xyzw(position[-4:], source.convention))
            position = position.at[-4:].set(from_xyzw(xyzw, target.convention))
            if joint.kind == "free" and source.convention != target.convention:
                R = quaternion_to_matrix(xyzw)
                velocity = velocity.at[:3].set((R if target.convention == "mujoco" else R.T) @ velocity[:3])
        positions.append(position)
        velocities.append(velocity)
    return State(joined(positions, q), joined(velocities, v))
