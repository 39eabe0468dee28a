"""Model-predictive control by iLQR: a Panda follows a moving target, within torque limits.

MuJoCo is the plant, and its arm carries a payload that the controller's model lacks. The loop runs twice: trusting
the model, and then correcting it with a disturbance torque that it estimates from its own prediction errors.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from _mujoco_plant import MujocoPlant

import jrbd

jax.config.update("jax_enable_x64", True)

HORIZON, DT, ITERATIONS = 32, 0.01, 3
TOOL, PAYLOAD = "panda_hand_tcp", 1.5
OBSERVER_GAIN = 0.3  # The share of each unexplained torque that is added to the estimate.
STEP_SIZES = np.r_[0.5 ** np.arange(7), 0]  # The last keeps the plan, so that no iteration makes it worse.

robot = jrbd.robots.panda().replace(armature=0.1)
robot = robot.replace(input_limit=0.6 * robot.input_limit)  # Low enough to matter.
rest = np.r_[robot.keyframe("home"), np.zeros(robot.nv)]
downwards = np.diag([1.0, -1.0, -1.0])


def target_at(t):
    """A figure of eight, which starts some way from the tool."""
    return jnp.stack([0.45 + 0.05 * jnp.cos(2 * t), 0.25 * jnp.sin(2 * t), 0.4 + 0.1 * jnp.sin(4 * t)], -1)


def stage_cost(x, u, position, u_rest):
    """The cost of one input, and that of the state that it leads to."""
    tracking = jrbd.frame_cost(robot, x, jrbd.Target(TOOL, position, downwards), [2000] * 3 + [20] * 3)
    posture = jrbd.quadratic_state_cost(robot, x, rest, [0.1] * robot.nv + [0.02] * robot.nv)
    effort = jrbd.quadratic_input_cost(u, u_rest, 1 / robot.input_limit**2)
    return tracking + posture + jrbd.joint_limit_cost(robot, x, 0.05), effort + jrbd.input_limit_cost(robot, u, 0.05)


@jrbd.fuse
def riccati_step(value, stage):
    """The feedback law of one step, and the gradient and the Hessian of the cost to go before it."""
    (A, B), (of_x, of_u) = stage
    Vx, Vxx = value[0] + of_x.gradient, value[1] + of_x.hessian
    Qu, Qux, Quu = of_u.gradient + B.T @ Vx, B.T @ Vxx @ A, of_u.hessian + B.T @ Vxx @ B
    law = -jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(Quu), jnp.column_stack([Qu, Qux]))
    k, K = law[:, 0], law[:, 1:]
    Vxx = A.T @ Vxx @ A + Qux.T @ K
    return (A.T @ Vx + Qux.T @ k, (Vxx + Vxx.T) / 2), (k, K)


def ilqr(x0, us, positions, disturbance):
    """Better states and inputs. An iteration linearises, makes a Riccati pass, and tries every step size at once."""
    u_rest = jrbd.generalized_gravity(robot, x0[: robot.nq]) - disturbance

    @jrbd.fuse
    def closed_loop(x, size, x_old, u_old, k, K, position, u_rest, disturbance):
        u = u_old + size * k + K @ jrbd.state_difference(robot, x_old, x)
        u = jnp.clip(u, -robot.input_limit, robot.input_limit)
        x = jrbd.plant_step(robot, x, u + disturbance, DT)
        return x, (x, u, sum(cost.value for cost in stage_cost(x, u, position, u_rest)))

    def iteration(_, plan):
        xs, us = plan
        dynamics = jrbd.plant_step_gradient(robot, xs[:-1], us + disturbance, DT)
        costs = jax.vmap(jrbd.fuse(stage_cost), (0, 0, 0, None))(xs[1:], us, positions, u_rest)
        nothing = jnp.zeros(2 * robot.nv), jnp.zeros((2 * robot.nv, 2 * robot.nv))
        _, laws = jax.lax.scan(riccati_step, nothing, (dynamics, costs), reverse=True)

        def attempt(size):
            stages = xs[:-1], us, *laws, positions
            return jax.lax.scan(lambda x, stage: closed_loop(x, size, *stage, u_rest, disturbance), x0, stages)[1]

        states, inputs, values = jax.vmap(attempt)(STEP_SIZES)
        best = jnp.nanargmin(values.sum(1))
        return xs.at[1:].set(states[best]), inputs[best]

    return jax.lax.fori_loop(0, ITERATIONS, iteration, (jrbd.rollout(robot, x0, us + disturbance, DT), us))


@jax.jit
def control(t, x, plan, disturbance, observer_gain):
    """The next plan, whose first input is to be applied, and the next estimate of the disturbance torque."""
    xs, us = plan
    surprise = jrbd.crba(robot, x[: robot.nq]) @ (x - xs[1])[robot.nq :] / DT
    disturbance += observer_gain * surprise
    positions = target_at(t + DT * np.arange(1, HORIZON + 1))
    return ilqr(x, jnp.concatenate([us[1:], us[-1:]]), positions, disturbance), disturbance


def holding_still():
    """The plan to start from."""
    return np.tile(rest, (HORIZON + 1, 1)), np.tile(jrbd.generalized_gravity(robot, rest[: robot.nq]), (HORIZON, 1))


def run(times, observer_gain):
    """The tool's positions, the torques, and the seconds that each control step takes."""
    plant = MujocoPlant(robot.with_payload(TOOL, PAYLOAD), rest[: robot.nq])
    plan, disturbance, log = holding_still(), np.zeros(robot.nv), []
    for t in times:
        x, start = plant.state, time.perf_counter()
        plan, disturbance = control(t, x, plan, disturbance, observer_gain)
        u = np.asarray(plan[1])[0]
        log.append((x[: robot.nq], u, time.perf_counter() - start))
        plant.step(u, DT)
    q, torques, seconds = map(np.array, zip(*log))
    return np.asarray(jrbd.kinematics(robot, q).world_position(TOOL)), torques, seconds


def plot(times, paths, torques, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    for label, tool in paths.items():
        left.plot(*tool[:, 1:].T, label=label)
        middle.semilogy(times, 1e3 * np.linalg.norm(tool - target_at(times), axis=1))
    left.plot(*target_at(times)[:, 1:].T, "k:", label="target")
    left.set(title="The tool, from the front", xlabel="y (m)", ylabel="z (m)")
    middle.set(title="Tracking error", xlabel="time (s)", ylabel="distance (mm)")
    right.plot(times, torques / robot.input_limit)
    right.hlines([-1, 1], times[0], times[-1], "k", ":")
    right.set(title="Torques, with the observer", xlabel="time (s)", ylabel="torque / limit")
    figure.legend(loc="outside lower center", ncols=3)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run")
    parser.add_argument("--plot", default="mpc_ilqr.png", help="where to save the plot")
    options = parser.parse_args()
    times, paths = np.arange(0, 1.5 if options.quick else 7, DT), {}

    for label, observer_gain in [("model alone", 0.0), ("with the observer", OBSERVER_GAIN)]:
        paths[label], torques, seconds = run(times, observer_gain)
        errors = 1e3 * np.linalg.norm(paths[label] - target_at(times), axis=1)[times >= 1]
        print(
            f"{label:17}  error after 1 s: RMS {np.sqrt(np.mean(errors**2)):.1f} mm, worst {errors.max():.1f} mm; "
            f"peak torque {np.abs(torques / robot.input_limit).max():.0%} of its limit"
        )
    rate = 1 / np.median(seconds)
    print(f"Control rate {rate:,.0f} Hz (needs {1 / DT:.0f}): {ITERATIONS * rate:,.0f} iLQR iterations a second")
    plot(times, paths, torques, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
