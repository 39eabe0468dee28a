"""Poses, a Jacobian and the centroidal matrix, against Pinocchio."""

import functools
import importlib

import numpy as np

import jrbd
from benchmarks.harness import models
from benchmarks.harness.comparison import compare
from benchmarks.harness.libraries import LOOPED, Entry, batched, pinocchio
from benchmarks.harness.timing import Call

STATES = 1024


def tool_frame(robot):
    """The last of the frames that the most joints move."""
    depths = robot._tree.moved_by[robot._tree.frame_segments].sum(1)
    return robot.frame_names[np.flatnonzero(depths == depths.max())[-1]]


def _comparable(poses):
    """Each position, and the outer product of each quaternion, which is the same for either sign."""
    return poses[:, :3], poses[:, 3:, None] * poses[:, None, 3:]


def _pinocchio_poses(subject):
    """Only `framesForwardKinematics` is timed, which leaves rotation matrices in `Data`."""
    pin, model = importlib.import_module("pinocchio"), models.pinocchio_model(subject.robot)
    data, states = model.createData(), list(subject.states(LOOPED)[0])

    def run(call=pin.framesForwardKinematics):
        for q in states:
            call(model, data, q)

    def value():
        run()
        poses = [data.oMf[model.getFrameId(name, pin.OP_FRAME)] for name in subject.robot.frame_names]
        return _comparable(np.array(list(map(pin.SE3ToXYZQUAT, poses))))

    return [Call(run, LOOPED, value)]


def _tool_and_reference(robot, model):
    pin = importlib.import_module("pinocchio")
    return model.getFrameId(tool_frame(robot), pin.OP_FRAME), pin.LOCAL_WORLD_ALIGNED


ROWS = {
    "`fk_batched`": [
        batched(jrbd.fk_batched, arity=1, states=STATES, read=_comparable),
        Entry("Pinocchio", _pinocchio_poses),
    ],
    "`frame_jacobian`": [
        batched(lambda robot, q: jrbd.frame_jacobian(robot, q, tool_frame(robot)), arity=1, states=STATES),
        pinocchio("computeFrameJacobian", arity=1, more=_tool_and_reference),
    ],
    "`ccrba`": [
        batched(jrbd.ccrba, arity=2, states=STATES, read=lambda result: result.matrix),
        pinocchio("ccrba", arity=2),
    ],
}

run = functools.partial(compare, ROWS)
