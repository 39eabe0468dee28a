"""Finds, on the host, the loops that are planar linkages."""

import numpy as np

from jrbd._model.robot import Robot


def linkage_hinge(robot: Robot, near: int, far: int) -> int | None:
    """If the joints between two segments all move in one plane, the dof of a hinge among them: its axis is the normal.

    A linkage has three joints or more. Geometry that is leaves may leave the plane, so it makes none.
    """
    tree = robot._tree
    dofs = np.flatnonzero(tree.moved_by[near] ^ tree.moved_by[far])
    segments = [tree.segments[i] for i in tree.dof_segments[dofs]]
    if robot._geometry is not None or len({segment.joint for segment in segments}) < 3:
        return None
    # Turning about parallel axes keeps them so, and one configuration tells for all.
    axes, motions = {}, []
    for dof, segment in zip(dofs, segments):
        joint, R = tree.joints[segment.joint], axes.get(segment.parent, np.eye(3))
        R = axes[tree.dof_segments[dof]] = R @ np.reshape(joint.rotation, (3, 3)) if segment.is_first else R
        motions.append(segment.type.subspace(np.array(joint.axis))[dof - segment.dofs.start].reshape(2, 3) @ R.T)
    linear, angular = np.swapaxes(motions, 0, 1)
    hinges = np.flatnonzero(angular.any(1))
    if not len(hinges):
        return None
    normal = angular[hinges[0]]
    is_planar = max(abs(linear @ normal).max(), abs(np.cross(angular, normal)).max()) < 1e-12
    return int(dofs[hinges[0]]) if is_planar else None
