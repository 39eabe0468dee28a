"""Solves the problems of the `ilqr` group with Crocoddyl: JSON in, JSON out. It runs in an environment without jrbd."""

import json
import sys
import time

import crocoddyl
import numpy as np
import pinocchio


def node(job, state, goal, dt):
    """One step. Crocoddyl multiplies its cost by `dt`, unless that is zero, as it is for the last state."""
    model, feet = state.pinocchio, job["feet"]
    motors = (crocoddyl.ActuationModelFloatingBase if feet else crocoddyl.ActuationModelFull)(state)
    residuals = (
        crocoddyl.ResidualModelFrameTranslation(state, model.getFrameId(job["frame"]), np.array(goal), motors.nu),
        crocoddyl.ResidualModelState(state, np.array(job["x0"]), motors.nu),
        crocoddyl.ResidualModelControl(state, motors.nu),
    )
    costs, contacts = crocoddyl.CostModelSum(state, motors.nu), crocoddyl.ContactModelMultiple(state, motors.nu)
    for k, (residual, weight) in enumerate(zip(residuals, job["weights"])):
        costs.addCost(str(k), crocoddyl.CostModelResidual(state, residual), weight)
    for foot in feet:
        place = model.getFrameId(foot), np.zeros(3), pinocchio.LOCAL
        contacts.addContact(foot, crocoddyl.ContactModel3D(state, *place, motors.nu, np.zeros(2)))
    if feet:
        dynamics = crocoddyl.DifferentialActionModelContactFwdDynamics(state, motors, contacts, costs, 0.0, False)
    else:
        dynamics = crocoddyl.DifferentialActionModelFreeFwdDynamics(state, motors, costs)
    return crocoddyl.IntegratedActionModelEuler(dynamics, dt)


def solve(job, state, goal):
    """The least cost, and the best of five times."""
    x0, steps, times = np.array(job["x0"]), job["steps"], []
    problem = crocoddyl.ShootingProblem(x0, [node(job, state, goal, job["dt"])] * steps, node(job, state, goal, 0.0))
    if problem.nthreads > 1:
        problem.nthreads = 1
    solver = crocoddyl.SolverFDDP(problem)
    for _ in range(5):
        start = time.process_time()
        solver.solve([x0] * (steps + 1), [np.array(job["u"])] * steps, 100)
        times.append(time.process_time() - start)
    return solver.cost, min(times)


if __name__ == "__main__":
    job = json.load(sys.stdin)
    state = crocoddyl.StateMultibody(pinocchio.buildModelFromUrdf(job["path"]))
    print(json.dumps([solve(job, state, goal) for goal in job["goals"]]))
