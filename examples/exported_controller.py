"""Export a Panda's controller as NumPy source, and run it in a Python that cannot import jax or jrbd.

The controller is a spring and a damper between the tool and a goal, with gravity compensation. The robot is folded
into the source. The goal and the gains are arguments, so one file serves every tuning: here, three at once.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jrbd

jax.config.update("jax_enable_x64", True)

TOOL, DT = "panda_hand_tcp", 0.002
START = np.array([0.0, -0.5, 0.0, -2.2, 0.0, 1.8, 0.8])
STIFFNESS = np.array([100.0, 400.0, 1600.0])  # In N/m.
JOINT_DAMPING = 0.5  # Stills the motions that leave the tool in place, in N m s.
robot = jrbd.robots.panda().replace(armature=0.1)

# What runs on the other side. `step`, also exported, stands in for the arm.
LOOP = """
import sys

sys.modules.update(jax=None, jaxlib=None, jrbd=None)  # Importing any of these now fails.

import numpy as np
from controller import controller
from step import step

x, goal, stiffness, damping, steps = np.load("task.npz").values()
states, torques = [], []
for _ in range(steps):
    states.append(x)
    torques.append(controller(x, goal, stiffness, damping))
    x = step(x, torques[-1])
np.savez("log.npz", states, torques)
"""


def controller(x, goal, stiffness, damping):
    """The joint torques of a spring and a damper that pull the tool to `goal`."""
    q, v = jnp.split(x, [robot.nq])
    J = jrbd.frame_jacobian(robot, q, TOOL)[:3]
    force = stiffness * (goal - jrbd.kinematics(robot, q).world_position(TOOL)) - damping * (J @ v)
    return J.T @ force - JOINT_DAMPING * v + jrbd.generalized_gravity(robot, q)


def step(x, u):
    return jrbd.plant_step(robot, x, u, DT)


def run_alone(folder, *task):
    np.savez(folder / "task.npz", *task)
    subprocess.run([sys.executable, "-c", LOOP], cwd=folder, check=True)
    with np.load(folder / "log.npz") as log:
        return tuple(log.values())


def plot(distances, path):
    figure, axes = plt.subplots(layout="constrained")
    axes.plot(DT * np.arange(len(distances)), 1e3 * distances, label=[f"{k:.0f} N/m" for k in STIFFNESS])
    axes.set(title="One exported controller, three tunings", xlabel="time (s)", ylabel="tool to goal (mm)")
    axes.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a shorter run")
    parser.add_argument("--plot", default="exported_controller.png", help="where to save the plot")
    parser.add_argument("--keep", metavar="FOLDER", type=Path, help="where to leave the exported source")
    options = parser.parse_args()
    x = np.append(START, np.zeros(robot.nv))
    goal = jrbd.kinematics(robot, START).world_position(TOOL) + np.array([0.03, 0.04, -0.02])
    gains = STIFFNESS, 4 * np.sqrt(STIFFNESS)  # Critical damping for a mass of 4 kg.

    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        for exported in jrbd.export(controller, x, goal, 1.0, 1.0), jrbd.export(step, x, np.zeros(robot.nu)):
            (folder / f"{exported.__name__}.py").write_text(exported.source)
            print(f"{exported.__name__}.py: {len(exported.source.splitlines())} lines")
        states, torques = run_alone(
            folder, np.tile(x, (len(STIFFNESS), 1)), goal, *gains, 250 if options.quick else 750
        )

    kernel = jnp.vectorize(jrbd.fuse(controller), signature="(x),(3),(),()->(u)")
    difference = np.abs(torques - kernel(states, goal, *gains)).max()
    print(f"Largest difference from the kernel's torques: {difference:.0e} N m")
    distances = np.linalg.norm(jrbd.kinematics(robot, states[..., : robot.nq]).world_position(TOOL) - goal, axis=-1)
    for stiffness, first, last in zip(STIFFNESS, 1e3 * distances[0], 1e3 * distances[-1]):
        print(f"{stiffness:4.0f} N/m: from {first:.1f} mm to {last:.3f} mm in {DT * len(states):.1f} s")
    plot(distances, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
