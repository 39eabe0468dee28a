"""Identify a Panda that carries a hidden payload: design a trajectory, log it in MuJoCo, fit, and validate.

The log has only what a real arm gives: quantised positions, and noisy efforts whose gains and offsets are off.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from _mujoco_plant import MujocoPlant

import jrbd.numpy as jrbd

DT, PAYLOAD, ENCODER_STEP = 0.002, 1.5, 2 * np.pi / 2**17
nominal = jrbd.robots.panda()
hidden = nominal.with_payload("panda_hand_tcp", PAYLOAD, [0.02, 0.0, 0.04], 0.002 * np.eye(3)).replace(armature=0.1)
hidden = hidden.replace(damping=[1.0, 1.2, 0.8, 0.9, 0.4, 0.3, 0.2], friction=[0.9, 1.1, 0.7, 0.8, 0.4, 0.3, 0.2])
random = np.random.default_rng(0)
GAIN, OFFSET = np.array([1.1, 0.9, 1.1, 1.1, 0.9, 1.1, 0.9]), random.normal(0, 0.5, 7)


def record(motion):
    """Tracks a motion in MuJoCo, and returns the positions and the torques."""
    plant, log = MujocoPlant(hidden, motion.q[0], DT), []
    feedforward = jrbd.inverse_dynamics(nominal, motion.q, motion.v, motion.a)
    for goal, speed, expected in zip(motion.q, motion.v, feedforward):
        position, velocity = np.split(plant.state, 2)
        torque = expected + 200 * (goal - position) + 15 * (speed - velocity)
        log.append((position, np.clip(torque, -nominal.input_limit, nominal.input_limit)))
        plant.step(log[-1][1])
    return np.swapaxes(log, 0, 1)


def plot(time, torque, predictions, path):
    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    for axes, joint in zip(panels, (1, 5)):
        axes.plot(time, torque[:, joint], color="0.75", linewidth=3, label="MuJoCo")
        for name, predicted in predictions.items():
            axes.plot(time, predicted[:, joint], linewidth=1, label=name)
        axes.set(title=f"Another trajectory: {nominal.joint_names[joint]}", xlabel="time (s)", ylabel="torque (N m)")
    panels[0].legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer iterations of the design")
    parser.add_argument("--plot", default="identification.png", help="where to save the plot")
    options = parser.parse_args()

    designed = jrbd.exciting_trajectory(nominal, 20.0, DT, harmonics=10, iterations=100 if options.quick else 300)
    other = jrbd.exciting_trajectory(nominal, 20.0, DT, harmonics=10, iterations=0, seed=1)
    print(f"Condition number: {other.condition:.0f} at random, {designed.condition:.0f} by design")

    q, torque = record(designed)
    effort = (random.normal(torque, 0.1) - OFFSET) / GAIN
    fit = jrbd.identify_log(
        nominal, designed.t, ENCODER_STEP * np.round(q / ENCODER_STEP), effort, payload="panda_hand_tcp"
    )
    with np.printoptions(precision=2, floatmode="fixed"):
        print(f"Payload: {fit.payload.mass:.3f} +- {fit.errors['payload.mass']:.3f} kg, truly {PAYLOAD}")
        print(f"Friction: {fit.robot.friction} N m, truly {hidden.friction}")
        print(f"Gains: {fit.gain}, truly {GAIN}")

        q, torque = record(other)
        v = np.gradient(q, DT, axis=0)
        state = q, v, np.gradient(v, DT, axis=0)
        robots = {"nominal": nominal, "identified": fit.robot}
        predictions = {name: jrbd.inverse_dynamics(robot, *state, passive=True) for name, robot in robots.items()}
        for name, predicted in predictions.items():
            error = np.sqrt(np.mean((predicted - torque) ** 2, 0))
            print(f"RMS torque error on another trajectory, {name:10} {error} N m")
    plot(other.t, torque, predictions, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
