"""Plan 64 Panda motions round obstacles at once, check them on a finer grid, and plot their clearance.

Each motion goes from one side of a wall to the other. It is the straight line in joint space, which runs through the
wall, plus a few sine waves. Adam shapes those to keep every sphere of the arm clear at the least cost in speed.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from tqdm import trange

import jrbd

WAVES, STEPS, FINE_STEPS = 6, 32, 256
MARGIN = 0.03
"""What the plans aim to keep, in m. It leaves room for what happens between their steps."""

robot, tool = jrbd.robots.panda(), "panda_hand_tcp"
obstacles = [
    jrbd.Obstacles("box", [[0.3, 0.08, 0.4]], [[0.55, 0, 0.2]]),
    jrbd.Obstacles("sphere", [[0.08], [0.08]], [[0.6, 0.2, 0.75], [0.6, -0.2, 0.75]]),
    jrbd.Obstacles("plane", [[0, 0]], [[0, 0, 0]]),
]


def ends(side, count, random):
    """Configurations that hold the hand down on one side of the wall, clear of everything."""
    positions = random.uniform([0.4, 0.25, 0.1], [0.6, 0.45, 0.3], (count, 3)) * [1, side, 1]
    target = jrbd.Target(tool, positions, np.diag([1.0, -1, -1]))
    q, _, converged = jrbd.inverse_kinematics(
        robot, target, robot.keyframe("home"), obstacles=obstacles, clearance=0.02
    )
    assert converged.all()
    return q


def path(plan, start, goal, steps):
    time = jnp.linspace(0, 1, steps)[:, None]
    waves = jnp.sin(jnp.pi * time * jnp.arange(1, WAVES + 1)) / jnp.arange(1, WAVES + 1)
    return start + time * (goal - start) + waves @ plan


def cost(plan, start, goal):
    q = path(plan, start, goal, STEPS)
    distances = jnp.concatenate(jrbd.distances(robot, q, obstacles), axis=1)
    intrusion = jnp.minimum(distances - MARGIN, 0)
    beyond_limits = q - jnp.clip(q, robot.lower + 0.05, robot.upper - 0.05)
    return 100 * jnp.sum(intrusion**2) + 10 * jnp.sum(beyond_limits**2) + jnp.sum(jnp.diff(q, axis=0) ** 2)


@jax.jit
@jax.vmap
def clearance(plan, start, goal):
    return jrbd.clearance(robot, path(plan, start, goal, FINE_STEPS), obstacles)


def plot(straight, planned, file):
    figure, axes = plt.subplots(figsize=(8, 4), layout="constrained")
    time = np.linspace(0, 1, FINE_STEPS)
    axes.plot(time, 100 * straight.T, color="C3", alpha=0.2)[0].set_label("straight")
    axes.plot(time, 100 * planned.T, color="C0", alpha=0.4)[0].set_label("planned")
    axes.axhline(0, color="black", linewidth=1)
    axes.set(title=f"{len(planned)} motions past a wall", xlabel="share of the motion", ylabel="clearance (cm)")
    axes.legend()
    figure.savefig(file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few motions")
    parser.add_argument("--plot", default="motion_planning.png", help="where to save the plot")
    options = parser.parse_args()
    count, iterations = (4, 150) if options.quick else (64, 300)
    optimizer = optax.adam(optax.cosine_decay_schedule(0.05, iterations))

    @jax.jit
    @jax.vmap
    def improve(plan, state, start, goal):
        updates, state = optimizer.update(jax.grad(cost)(plan, start, goal), state)
        return optax.apply_updates(plan, updates), state

    random = np.random.default_rng(0)
    starts, goals = ends(1, count, random), ends(-1, count, random)
    # Inside a thin wall, the distance only pushes sideways. So the first guess swings through the ready pose.
    no_plans = jnp.zeros((count, WAVES, robot.nq))
    plans = no_plans.at[:, 0].set(robot.keyframe("home") - (starts + goals) / 2)
    states = jax.vmap(optimizer.init)(plans)
    for _ in trange(iterations, desc=f"{count} motions"):
        plans, states = improve(plans, states, starts, goals)

    straight, planned = (np.asarray(clearance(each, starts, goals)) for each in (no_plans, plans))
    for label, values in (("Straight", straight), ("Planned", planned)):
        least = values.min(axis=1)
        print(f"{label}: {np.sum(least > 0)} of {count} are clear; the least clearance is {100 * least.min():.1f} cm")
    plot(straight, planned, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
