"""A four-bar linkage swings under gravity with its loop closed, and its drift and energy are plotted.

The robot is a tree, cut between the coupler and the rocker. One `Constraint` closes it again. The rocker has no mass,
so the tree alone has no dynamics at all, and one of the constraint's three rows is redundant, as in any planar loop.
"""

import argparse
import warnings

import jax
import matplotlib.pyplot as plt
import numpy as np

import jrbd

jax.config.update("jax_enable_x64", True)

DT = 1e-3
BASE, CRANK, COUPLER, ROCKER = 0.5, 0.2, 0.45, 0.35  # Lengths, in m.


def four_bar():
    """Each bar lies along its own x axis, and turns about y."""
    builder = jrbd.Builder("four-bar")
    builder.add_link("ground")
    bars = [
        ("crank", "ground", 0, CRANK, 0.5),
        ("coupler", "crank", CRANK, COUPLER, 1.0),
        ("rocker", "ground", BASE, 0, 0),
    ]
    for name, parent, offset, length, mass in bars:
        builder.add_link(name, mass, com=[length / 2, 0, 0], inertia=mass * length**2 / 12 * np.array([0.01, 1, 1]))
        builder.add_joint(f"{name} pin", "continuous", parent, name, position=[offset, 0, 0], axis=[0, 1, 0])
    with warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):  # Of the rocker, which moves no mass.
        return builder.build(actuated=[])


def plot(times, runs, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    for label, (drift, energy) in runs.items():
        left.semilogy(times, np.maximum(drift, 1e-16), label=label)
        right.semilogy(times, np.maximum(abs(energy - energy[0]), 1e-16), label=label)
    left.set(title="Gap in the loop", xlabel="time (s)", ylabel="distance (m)")
    right.set(title="Change in energy", xlabel="time (s)", ylabel="energy (J)")
    left.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a shorter swing")
    parser.add_argument("--plot", default="closed_loop.png", help="where to save the plot")
    options = parser.parse_args()
    steps = 3_000 if options.quick else 20_000

    robot = four_bar()
    loop = jrbd.Constraint("coupler", "rocker", point=[COUPLER, 0, 0], position=[ROCKER, 0, 0])
    steadied = loop.replace(stiffness=100.0**2, damping=2 * 100.0)
    q, converged = jrbd.project_configuration(robot, np.array([-0.3, 1.0, 1.5]), loop)
    assert converged
    x0, us = np.concatenate([q, np.zeros(robot.nv)]), np.zeros((steps, 0))

    runs = {}
    for label, method, constraint in [
        ("Euler, no gains", "semi_implicit_euler", loop),
        ("Euler, gains", "semi_implicit_euler", steadied),
        ("Runge-Kutta, gains", "rk4", steadied),
    ]:
        q, v = np.split(jrbd.rollout(robot, x0, us, DT, method=method, constraints=constraint), 2, -1)
        drift = np.linalg.norm(jrbd.constraint_error(robot, q, loop), axis=(1, 2))
        kinetic, potential = jrbd.energy(robot, q, v)
        runs[label] = drift, kinetic + potential
        change = np.ptp(kinetic + potential)
        print(f"{label + ':':20} gap up to {drift.max():.1e} m, energy within {change:.1e} J of {kinetic.max():.2f} J")
    plot(DT * np.arange(steps + 1), runs, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
