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
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--quick", action="store_true", help="a short run")
parser.add_argument("--plot", default="mpc_ilqr.png", help="where to save the plot")
options, HORIZON, DT, TOOL, DOWNWARDS = parser.parse_args(), 32, 0.01, "panda_hand_tcp", np.diag([1.0, -1.0, -1.0])
robot = jrbd.robots.panda().replace(armature=0.1)
home, limit = robot.keyframe("home"), 0.6 * robot.input_limit  # Low enough to matter.


def tool_error(q, t):
    """From a figure of eight, which starts some way from the tool."""
    position = jnp.array([0.45 + 0.05 * jnp.cos(2 * t), 0.25 * jnp.sin(2 * t), 0.4 + 0.1 * jnp.sin(4 * t)])
    return jrbd.pose_error(robot, q, jrbd.Target(TOOL, position, DOWNWARDS)).ravel()


@jax.jit
def control(now, x, xs, us, disturbance, observer_gain):
    """The next plan, from the last one, and the next estimate. The plan's inputs include the disturbance."""
    disturbance += observer_gain * jrbd.crba(robot, x[:7]) @ (x - xs[1])[7:] / DT

    def residual(x, u, t):
        tracking = np.repeat([45, 4.5], 3) * tool_error(x[:7], now + DT * t)
        effort = (u - jrbd.generalized_gravity(robot, home)) / limit
        return jnp.concatenate([tracking, 0.3 * (x[:7] - home), 0.15 * x[7:], effort])

    xs, us = (jnp.concatenate([rows[1:], rows[-1:]]) for rows in (xs, us))
    limits = disturbance - limit, disturbance + limit
    plan = jrbd.ilqr(robot, x, us, DT, residual, xs=xs, input_limits=limits, iterations=3)
    return plan.xs, plan.us, disturbance


def run(times, observer_gain):
    """For each control step, the tool's distance from the target in mm, the load on the motors, and the seconds."""
    plant, disturbance = MujocoPlant(robot.with_payload(TOOL, 1.5), home), np.zeros(7)
    xs, us = np.tile(plant.state, (HORIZON + 1, 1)), np.tile(jrbd.generalized_gravity(robot, home), (HORIZON, 1))
    for now in times:
        start = time.perf_counter()
        xs, us, disturbance = map(np.asarray, control(now, plant.state, xs, us, disturbance, observer_gain))
        u, seconds = us[0] - disturbance, time.perf_counter() - start
        yield 1e3 * np.linalg.norm(tool_error(plant.state[:7], now)[:3]), abs(u / limit).max(), seconds
        plant.step(u, DT)


times = np.arange(0, 1.5 if options.quick else 7, DT)
for label, observer_gain in [("model alone", 0.0), ("with the observer", 0.3)]:
    errors, loads, seconds = np.transpose(list(run(times, observer_gain)))
    rms, worst = np.sqrt(np.mean(errors[times >= 1] ** 2)), errors[times >= 1].max()
    print(f"{label:17}  error after 1 s: RMS {rms:.1f} mm, worst {worst:.1f} mm; peak torque {loads.max():.0%}")
    plt.semilogy(times, errors, label=label)
print(f"Control rate {1 / np.median(seconds):,.0f} Hz (needs {1 / DT:.0f})")
plt.gca().set(xlabel="time (s)", ylabel="distance from the target (mm)")
plt.legend()
plt.savefig(options.plot)
