"""Recover a box's mass and friction from MuJoCo's record of a pushed slide, by derivatives through its contacts.

A finger shoves the box twice with known forces, and a camera notes where the box is, to half a millimetre. How it
speeds up tells its mass, and how it coasts to rest tells its friction. Gauss-Newton fits one rollout to the record.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import mujoco
import numpy as np
from _viewing import play

import jrbd

jax.config.update("jax_enable_x64", True)

TRUTH, GUESS = (0.8, 0.35), (0.5, 0.2)  # The mass in kg, and the coefficient of friction.
DT, SUBSTEPS, NOISE = 0.02, 10, 5e-4  # The camera's period, the steps in it, and its error in m.


def scene(mass, friction):
    """The box's priority makes its own friction that of its contact with the floor."""
    return f"""<mujoco><option timestep="{DT / SUBSTEPS}" integrator="implicitfast" cone="elliptic"/>
    <worldbody>
      <geom name="floor" type="plane" size="2 1 0.1" rgba="0.9 0.9 0.9 1"/>
      <body name="box" pos="0 0 0.03"><freejoint/>
        <geom name="box" type="box" size="0.08 0.06 0.03" mass="{mass}" friction="{friction}" priority="1"
              rgba="0.8 0.5 0.2 1"/>
      </body>
      <body name="finger" pos="-0.095 0 0.025"><joint name="rail" type="slide" axis="1 0 0" damping="1"/>
        <geom name="finger" size="0.015" mass="0.2" condim="1" priority="2"/>
      </body>
    </worldbody>
    <actuator><motor joint="rail"/></actuator></mujoco>"""


def record(forces):
    """MuJoCo's states, of which the fit sees only the box's first coordinate."""
    model = mujoco.MjModel.from_xml_string(scene(*TRUTH))
    data, states = mujoco.MjData(model), []
    for force in forces:
        data.ctrl = force
        mujoco.mj_step(model, data, SUBSTEPS)
        states.append(np.concatenate([data.qpos, data.qvel]))
    return np.array(states)


def predicted(plant, forces, parameters):
    """The states, if the guess's mass and friction are multiplied by the exponentials of `parameters`."""
    robot, (heavier, rougher) = plant.robot, jnp.exp(parameters)
    inertia = jnp.asarray(robot.inertia).at[robot.body_index("box")].multiply(heavier)
    friction = jnp.asarray(plant.shape_friction).at[plant.shape_names.index("box"), 0].multiply(rougher)
    changed = plant.replace(robot=robot.replace(inertia=inertia), shape_friction=friction)
    return jrbd.rollout(changed, plant.state(jrbd.neutral(robot)), forces, DT, substeps=SUBSTEPS)[1:]


def fit(plant, forces, measured, iterations):
    """The mass and friction, and the predicted states, at the start of each iteration."""
    both = jax.jit(jax.jacfwd(lambda parameters: (predicted(plant, forces, parameters),) * 2, has_aux=True))
    parameters, history = np.zeros(2), []
    for _ in range(iterations):
        slopes, xs = both(parameters)
        history.append((GUESS * np.exp(parameters), np.asarray(xs)))
        step = np.linalg.lstsq(slopes[:, 0], measured - xs[:, 0])[0]
        # A box so heavy or rough that it sticks would have no gradient to come back by, so steps are kept short.
        parameters = parameters + step / max(1, abs(step).max() / 0.25)
    return map(np.array, zip(*history))


def plot(forces, measured, estimates, predictions, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    times = DT * np.arange(1, len(forces) + 1)
    left.step(times, forces)
    left.set(title="Force on the finger", xlabel="time (s)", ylabel="force (N)")
    middle.plot(times, measured, "k.", markersize=3, label="MuJoCo's record")
    middle.plot(times, predictions[[0, -1], :, 0].T, label=["first guess", "fitted"])
    middle.set(title="The box", xlabel="time (s)", ylabel="position (m)")
    middle.legend()
    right.plot(*estimates.T, ".-", label="iterations")
    right.plot(*TRUTH, "k+", markersize=15, label="truth")
    right.set(title="The fit", xlabel="mass (kg)", ylabel="friction")
    right.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer iterations")
    parser.add_argument("--plot", default="pushed_box.png", help="where to save the plot")
    parser.add_argument("--view", action="store_true", help="play the record in the browser, with the fit as a ghost")
    options = parser.parse_args()

    forces = np.repeat([0.0, 4.5, 1.0, 7.0, 0.5], [5, 20, 20, 10, 30])[:, None]
    states = record(forces)
    measured = states[:, 0] + np.random.default_rng(0).normal(0, NOISE, len(states))

    plant = jrbd.load_plant(scene(*GUESS))
    estimates, predictions = fit(plant, forces, measured, 10 if options.quick else 20)
    before, after = 1000 * np.sqrt(np.mean((predictions[[0, -1], :, 0] - measured) ** 2, 1))
    for name, guess, estimate, truth in zip(("Mass (kg)", "Friction"), GUESS, estimates[-1], TRUTH):
        print(f"{name}: {estimate:.3f}, from a guess of {guess}. The truth is {truth}")
    print(f"RMS misfit: {after:.2f} mm, from {before:.0f}. The camera's noise is {1000 * NOISE} mm")
    plot(forces, measured, estimates, predictions, options.plot)
    print(f"Saved {options.plot}")
    if options.view:
        play(jrbd.load_plant(scene(*TRUTH)), states, DT, predictions[-1], us=forces[1:])


if __name__ == "__main__":
    main()
