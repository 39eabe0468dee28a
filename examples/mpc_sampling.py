"""Sampling model-predictive control (MPPI): swing a pole up and balance it, with no derivative at all.

Each control step perturbs its plan a thousand times, simulates them all in one `rollout`, and averages the best.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jrbd

SAMPLES, HORIZON, DT = 1024, 60, 0.02
SPREAD, TEMPERATURE = 3.0, 10.0  # Of the perturbations, in N, and of the average, in units of cost.
robot = jrbd.robots.cartpole()
real = robot.with_payload("tip", 0.02).replace(damping=[0.2, 0.002])  # The controller knows of neither.

# Perturbations are drawn at a few knots and joined by straight lines, since the cart would average white noise away.
KNOTS = np.linspace(0, HORIZON - 1, 11)
BETWEEN_KNOTS = np.stack([np.interp(np.arange(HORIZON), KNOTS, row) for row in np.eye(len(KNOTS))], 1)


def cost(xs, us):
    position, angle, speed, spin = jnp.unstack(xs, axis=-1)
    off_the_rail = jnp.abs(position) > 0.9 * robot.upper[0]  # Sampling does not mind a cost that jumps.
    running = 10 * (1 - jnp.cos(angle)) + position**2 + 0.1 * speed**2 + 0.05 * spin**2 + 100 * off_the_rail
    return running.sum(-1) + 10 * running[..., -1] + 0.002 * (us**2).sum((-2, -1))


@jax.jit
def control(x, plan, key):
    """The input to apply, and the plan and the key for the next step."""
    key, draw = jax.random.split(key)
    noise = BETWEEN_KNOTS @ jax.random.normal(draw, (SAMPLES, len(KNOTS), robot.nu))
    us = jnp.clip(plan + SPREAD * noise, -robot.input_limit, robot.input_limit)
    weights = jax.nn.softmax(-cost(jrbd.rollout(robot, x, us, DT), us) / TEMPERATURE)
    plan = jnp.tensordot(weights, us, 1)
    return plan[0], jnp.concatenate([plan[1:], plan[-1:]]), key


def plot(xs, us, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    times, ends = DT * np.arange(len(xs)), np.asarray(jrbd.fk_batched(robot, xs[:, : robot.nq], ["pole", "tip"]))
    for i in range(0, len(xs), 4):
        left.plot(ends[i, :, 0], ends[i, :, 2], color=plt.cm.viridis(i / len(xs)))
    left.set(title="The pole, from dark to light", xlabel="x (m)", ylabel="z (m)", aspect="equal")
    middle.plot(times, np.c_[xs[:, 0], ends[:, 1, 2]], label=["cart's position", "tip's height"])
    middle.set(title="Swing-up", xlabel="time (s)", ylabel="m")
    middle.legend()
    right.plot(times, us)
    right.hlines([-robot.input_limit, robot.input_limit], times[0], times[-1], "k", ":")
    right.set(title="Force on the cart", xlabel="time (s)", ylabel="force (N)")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run")
    parser.add_argument("--plot", default="mpc_sampling.png", help="where to save the plot")
    options = parser.parse_args()

    x, plan, key, log = jnp.array([0, np.pi, 0, 0]), jnp.zeros((HORIZON, robot.nu)), jax.random.key(0), []
    for _ in range(round((5 if options.quick else 10) / DT)):
        start = time.perf_counter()
        u, plan, key = jax.block_until_ready(control(x, plan, key))
        log.append((x, u, time.perf_counter() - start))
        x = jrbd.plant_step(real, x, u, DT, method="rk4")

    xs, us, seconds = map(np.array, zip(*log))
    last, rate = xs[-round(1 / DT) :], 1 / np.median(seconds)
    tilt = np.degrees(np.arccos(np.cos(last[:, 1]))).max()
    print(f"In the last second: within {tilt:.1f}° of upright and {np.abs(last[:, 0]).max():.2f} m of the middle")
    print(f"Control rate {rate:,.0f} Hz (needs {1 / DT:.0f}): {rate * SAMPLES * HORIZON:,.0f} simulated steps a second")
    plot(xs, us, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
