"""An operational-space controller, ported from Pinocchio line by line: one state at a time, with plain NumPy calls."""

import importlib

import numpy as np

import jrbd.numpy as jn
from benchmarks.groups.kinematics import tool_frame
from benchmarks.harness import models
from benchmarks.harness.comparison import compare
from benchmarks.harness.libraries import Entry
from benchmarks.harness.timing import Call

_STATES = 32  # Few enough that a run is seldom interrupted.
_GOAL = np.array([0.4, 0.1, 0.5])
_DAMPING = 1e-3 * np.eye(6)  # A cartpole cannot move its tip in six directions.


def _law(position, rotation, J, drift, Minv, v):
    """The joints' acceleration that takes the frame to the goal, with the world's axes. Both libraries share it."""
    turn = 0.5 * (rotation.T - rotation)[(2, 0, 1), (1, 2, 0)]
    wanted = 100 * np.concatenate([_GOAL - position, turn]) - 20 * (J @ v)
    mobility = Minv @ J.T
    return mobility @ np.linalg.solve(J @ mobility + _DAMPING, wanted - drift)


def _no_law(position, rotation, J, drift, Minv, v):
    return v


def _with_jrbd(robot, law):
    frame = tool_frame(robot)

    def cycle(q, v):
        poses = jn.kinematics(robot, q)
        position, rotation = poses.world_position(frame), poses.world_orientation(frame)
        J = jn.frame_jacobian(robot, q, frame)
        drift = jn.frame_jacobian_dot(robot, q, v, frame) @ v
        Minv = jn.minv(robot, q)
        return jn.rnea(robot, q, v, law(position, rotation, J, drift, Minv, v))

    return cycle


def _with_pinocchio(robot, law):
    pin, model = importlib.import_module("pinocchio"), models.pinocchio_model(robot)
    data, frame, zero = model.createData(), model.getFrameId(tool_frame(robot), pin.OP_FRAME), np.zeros(model.nv)

    def cycle(q, v):
        pin.forwardKinematics(model, data, q, v, zero)
        pose = pin.updateFramePlacement(model, data, frame)
        drift = pin.getFrameClassicalAcceleration(model, data, frame, pin.LOCAL_WORLD_ALIGNED).vector
        J = pin.computeFrameJacobian(model, data, q, frame, pin.LOCAL_WORLD_ALIGNED)
        Minv = pin.computeMinverse(model, data, q)
        return pin.rnea(model, data, q, v, law(pose.translation, pose.rotation, J, drift, Minv, v))

    return cycle


def _looped(library, make, law):
    def calls(subject):
        cycle, states = make(subject.robot, law), list(zip(*subject.states(_STATES)[:2]))

        def run():
            for q, v in states:
                cycle(q, v)

        # Both use Pinocchio's convention, so they are compared in motion, where the drift is not zero.
        return [Call(run, _STATES, lambda: np.array(cycle(*states[0])))]

    return Entry(library, calls)


ROWS = {
    name: [_looped("jrbd", _with_jrbd, law), _looped("Pinocchio", _with_pinocchio, law)]
    for name, law in (("the whole cycle", _law), ("the library's calls alone", _no_law))
}


def run(subjects, peers):
    return compare(ROWS, subjects, peers)
