"""Optimise many Panda trajectories at once: each from its own start to rest at its own goal, with little effort.

The variables are the torques at every step. One problem is written out, and `jax.vmap` makes it a batch.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from tqdm import trange

import jrbd

jax.config.update("jax_enable_x64", True)

STEPS, DT = 30, 0.02
robot = jrbd.robots.panda()
optimizer = optax.lbfgs(memory_size=20)


def simulate(plan, start):
    """The torques of a plan, and the positions and velocities that they lead to."""
    # A plan of zeros holds the arm still. The mass matrix puts the light wrist and the heavy shoulder on one scale.
    torques = jrbd.generalized_gravity(robot, start) + 20 * plan @ jrbd.crba(robot, start)
    states = jrbd.rollout(robot, jnp.concatenate([start, jnp.zeros(robot.nv)]), torques, DT)
    return torques, states[:, : robot.nq], states[:, robot.nq :]


def cost(plan, start, goal):
    torques, q, v = simulate(plan, start)
    effort = jnp.mean((torques / robot.input_limit) ** 2)
    return jnp.sum((q[-1] - goal) ** 2) + 0.03 * jnp.sum(v[-1] ** 2) + 1e-4 * effort


@jax.jit
@jax.vmap
def improve(plan, state, start, goal):
    """One step of L-BFGS. Each problem has its own line search and its own memory."""

    def objective(plan):
        return cost(plan, start, goal)

    value, gradient = jax.value_and_grad(objective)(plan)
    updates, state = optimizer.update(gradient, state, plan, value=value, grad=gradient, value_fn=objective)
    return optax.apply_updates(plan, updates), state, value


def plot(costs, torques, q, goal, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    left.semilogy(costs, color="C0", alpha=0.2)
    left.set(title="Every problem", xlabel="iteration", ylabel="cost")
    time = DT * np.arange(STEPS + 1)
    for joint, name in enumerate(robot.joint_names):
        middle.plot(time, q[:, joint], color=f"C{joint}")
        middle.plot(time[-1], goal[joint], "o", color=f"C{joint}")
        right.stairs(torques[:, joint], time, baseline=None, label=name)
    middle.set(title="The first trajectory and its goal", xlabel="time (s)", ylabel="angle (rad)")
    right.set(title="Its torques", xlabel="time (s)", ylabel="torque (N m)")
    figure.legend(loc="outside right center")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few problems")
    parser.add_argument("--plot", default="trajectory_optimization.png", help="where to save the plot")
    options = parser.parse_args()
    problems, iterations = 8 if options.quick else 128, 200

    offsets = np.random.default_rng(0).uniform(-0.3, 0.3, (2, problems, robot.nq))
    starts, goals = robot.keyframe("home") + offsets
    plans = jnp.zeros((problems, STEPS, robot.nu))
    states, costs = jax.vmap(optimizer.init)(plans), []
    for _ in trange(iterations, desc=f"{problems} trajectories"):
        plans, states, values = improve(plans, states, starts, goals)
        costs.append(np.asarray(values))

    torques, q, v = jax.jit(jax.vmap(simulate))(plans, starts)
    for label, values in [
        ("Final position error (rad)", q[:, -1] - goals),
        ("Final speed (rad/s)", v[:, -1]),
        ("Peak torque / limit", torques / robot.input_limit),
    ]:
        largest = np.abs(values).reshape(problems, -1).max(axis=1)
        print(f"{label:27} median {np.median(largest):.1e}, worst {largest.max():.1e}")
    plot(costs, torques[0], q[0], goals[0], options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
