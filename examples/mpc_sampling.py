"""Sampling model-predictive control (MPPI): swing a pole up and balance it, with no derivative at all."""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jrbd

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a short run")
parser.add_argument("--plot", default="mpc_sampling.png", help="where to save the plot")
options, HORIZON, DT = parser.parse_args(), 60, 0.02
robot = jrbd.robots.cartpole()
real = robot.with_payload("tip", 0.02).replace(damping=[0.2, 0.002])  # The controller knows of neither.


def residual(x, u, t=None):
    off_the_rail = abs(x[0]) > 0.9 * robot.upper[0]  # Sampling does not mind a cost that jumps.
    return jnp.array([6 * jnp.sin(x[1] / 2), 1.4 * x[0], 0.4 * x[2], 0.3 * x[3], 14 * off_the_rail, 0.06 * u[0]])


def control(carry, key):
    """Improves the plan, applies its first input, and keeps the rest for the next step."""
    x, guess = carry
    us = jrbd.mppi(robot, x, guess, DT, residual, key=key, noise=3.0, iterations=2).us
    return (jrbd.plant_step(real, x, us[0], DT, method="rk4"), jnp.concatenate([us[1:], us[-1:]])), x


keys = jax.random.split(jax.random.key(0), round((5 if options.quick else 10) / DT))
_, xs = jax.lax.scan(control, (jnp.array([0, np.pi, 0, 0]), jnp.zeros((HORIZON, robot.nu))), keys)
position, tilt = xs[:, 0], np.arccos(np.cos(xs[:, 1]))
degrees, metres = np.degrees(tilt[-50:].max()), abs(position[-50:]).max()
print(f"In the last second: within {degrees:.1f}° of upright and {metres:.2f} m of the middle")
plt.plot(DT * np.arange(len(xs)), np.c_[position, tilt], label=["cart's position (m)", "pole's tilt (rad)"])
plt.xlabel("time (s)")
plt.legend()
plt.savefig(options.plot)
