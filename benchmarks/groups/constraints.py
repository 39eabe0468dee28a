"""Dynamics with the ends of a robot's limbs held, against Pinocchio."""

import importlib

import jax
import numpy as np

import jrbd
from benchmarks.groups.ik import extremities
from benchmarks.harness import models
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times

STATES, PEER_STATES, POINT = 1024, 128, np.array([0.02, 0.0, -0.2])


def _pinocchio(robot, frames):
    """Its accelerations, and their Jacobian in `q`, as functions of one state."""
    pin, model = importlib.import_module("pinocchio"), models.pinocchio_model(robot)
    held, held_data, data = pin.StdVec_RigidConstraintModel(), pin.StdVec_RigidConstraintData(), model.createData()
    for frame in frames:
        place = robot.body_index(frame) + 1, pin.SE3(np.eye(3), POINT)
        held.append(pin.RigidConstraintModel(pin.ContactType.CONTACT_3D, model, *place, pin.LOCAL))
        held_data.append(held[-1].createData())
    pin.initConstraintDynamics(model, data, held, held_data)
    settings = pin.ProximalSettings(1e-12, 0.0, 1)

    def value(*state):
        return pin.constraintDynamics(model, data, *state, held, held_data, settings)

    def gradient(*state):
        value(*state)
        return pin.computeConstraintDynamicsDerivatives(model, data, held, held_data, settings)[0]

    return value, gradient


def _calls(subject, frames, ours, theirs):
    states = subject.states(STATES)
    arguments = jax.device_put((subject.robot, *states, [jrbd.Constraint(frame, point=POINT) for frame in frames]))
    rows = list(zip(*states))[-PEER_STATES:]
    return (
        Call(lambda: ours(*arguments), STATES, lambda: ours(*arguments)[0][-1]),
        Call(lambda: [theirs(*row) for row in rows][-1], PEER_STATES, lambda: theirs(*rows[-1])),
    )


def run(subjects, peers):
    header = ["Robot", "Function", "Points", "jrbd", "Pinocchio", "Ratio"]
    table = Table("Microseconds a state, on one core, in float64.", header)
    for subject in (subject for subject in subjects if subject.robot.nv >= 6):
        frames, functions = extremities(subject.robot), (jrbd.constrained_dynamics, jrbd.constrained_dynamics_gradient)
        for ours, theirs in zip(functions, _pinocchio(subject.robot, frames)):
            calls = _calls(subject, frames, jax.jit(ours), theirs)
            actual, expected = (call.value() for call in calls)
            np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-7 * abs(expected).max())
            times = [1e6 * time for time in best_times(*calls)]
            ratio = f"{figure(times[1] / times[0])}×"
            table.add(subject.name, f"`{ours.__name__}`", str(len(frames)), *map(figure, times), ratio)
    return table
