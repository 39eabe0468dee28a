"""Identify a Panda that carries a hidden payload: design a trajectory, log it in MuJoCo, fit, and validate.

The trajectory is a Fourier series, shaped by gradient descent on the condition number of the regressor.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from _mujoco_plant import MujocoPlant
from scipy.signal import savgol_filter
from tqdm import trange

import jrbd

jax.config.update("jax_enable_x64", True)

PERIOD, HARMONICS, DT, PAYLOAD = 10.0, 5, 0.002, 1.5
nominal = jrbd.robots.panda().replace(armature=0.1)
hidden = nominal.with_payload("panda_hand_tcp", PAYLOAD, [0.02, 0.0, 0.04], 0.002 * np.eye(3))
hidden = hidden.replace(damping=[1.0, 1.2, 0.8, 0.9, 0.4, 0.3, 0.2], friction=[0.9, 1.1, 0.7, 0.8, 0.4, 0.3, 0.2])
columns = jrbd.base_parameters(nominal).columns
random = np.random.default_rng(0)


def trajectory(shape, times):
    """`q`, `v` and `a` at each time. Whatever the `shape`, `q` keeps clear of the joint limits."""

    def position(t):
        phase = 2 * np.pi * np.arange(1, HARMONICS + 1) * t / PERIOD
        wave = jnp.tanh(jnp.concatenate([jnp.sin(phase), jnp.cos(phase)]) @ shape)
        return (nominal.upper + nominal.lower) / 2 + 0.4 * (nominal.upper - nominal.lower) * wave

    return [jax.vmap(f)(times) for f in (position, jax.jacfwd(position), jax.jacfwd(jax.jacfwd(position)))]


def design_cost(shape):
    q, v, a = trajectory(shape, jnp.linspace(0, PERIOD, 200))
    Y = jrbd.inverse_dynamics_regressor(nominal, q, v, a)[..., columns].reshape(-1, len(columns))
    condition = jnp.linalg.cond(Y.T @ Y) ** 0.5
    too_fast = jnp.maximum(abs(v) / nominal.velocity_limit - 0.9, 0)
    return jnp.log(condition) + 10 * jnp.sum(too_fast**2), condition


def design(shape, iterations):
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, iterations))

    @jax.jit
    def improve(shape, state):
        gradient, condition = jax.grad(design_cost, has_aux=True)(shape)
        updates, state = optimizer.update(gradient, state)
        return shape + updates, state, condition

    state, conditions = optimizer.init(shape), []
    for _ in trange(iterations, desc="design"):
        shape, state, condition = improve(shape, state)
        conditions.append(float(condition))
    return shape, conditions


def record(shape):
    """Tracks a trajectory in MuJoCo, and returns what noisy encoders and torque sensors tell of it."""
    q, v, a = map(np.asarray, jax.jit(trajectory)(shape, np.arange(-1, PERIOD, DT)))
    plant, log = MujocoPlant(hidden, q[0], DT), []
    for goal, speed, feedforward in zip(q, v, np.asarray(jrbd.inverse_dynamics(nominal, q, v, a))):
        position, velocity = np.split(plant.state, 2)
        torque = feedforward + 200 * (goal - position) + 15 * (speed - velocity)
        log.append((position, np.clip(torque, -nominal.input_limit, nominal.input_limit)))
        plant.step(log[-1][1])
    q, tau = np.swapaxes(log, 0, 1)
    q, tau = random.normal(q, 1e-5), random.normal(tau, 0.1)
    q, v, a = (savgol_filter(q, 41, 4, deriv=order, delta=DT, axis=0) for order in range(3))
    return [x[round(1 / DT) : -20] for x in (q, v, a, tau)]  # Without the start from rest, and the filter's edge.


def plot(conditions, tau, predictions, path):
    figure, (left, *others) = plt.subplots(1, 3, figsize=(13, 4), layout="constrained")
    left.semilogy(conditions)
    left.set(title="Designing the trajectory", xlabel="iteration", ylabel="condition number")
    time = DT * np.arange(len(tau))
    for axes, joint in zip(others, (1, 5)):
        axes.plot(time, tau[:, joint], color="0.75", linewidth=3, label="MuJoCo")
        for name, predicted in predictions.items():
            axes.plot(time, predicted[:, joint], linewidth=1, label=name)
        axes.set(title=f"Another trajectory: {nominal.joint_names[joint]}", xlabel="time (s)", ylabel="torque (N m)")
    others[0].legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few iterations of the design")
    parser.add_argument("--plot", default="identification.png", help="where to save the plot")
    options = parser.parse_args()

    first, other = random.normal(0, 0.08, (2, 2 * HARMONICS, nominal.nv))
    shape, conditions = design(first, 50 if options.quick else 1000)
    print(f"Condition number: {conditions[0]:.0f} at first, {conditions[-1]:.0f} at last")

    q, v, a, tau = record(shape)
    # A joint that is nearly at rest sticks, which no smooth friction explains: leave those torques out.
    settings = dict(fit=("inertia", "damping", "friction"), weights=abs(v) > 0.05)
    identified = jrbd.identify(nominal, q, v, a, tau, **settings).robot
    # Torques cannot tell the last link's mass from its neighbours'. To weigh the payload, trust the other links.
    weighed = jrbd.identify(nominal, q, v, a, tau, bodies=["panda_hand_tcp"], **settings).robot
    with np.printoptions(precision=2, floatmode="fixed"):
        print(f"Payload: {weighed.inertia[-1, 0] - nominal.inertia[-1, 0]:.3f} kg, truly {PAYLOAD}")
        print(f"Friction: {identified.friction} N m, truly {hidden.friction}")
        q, v, a, tau = record(other)
        robots = {"nominal": nominal, "identified": identified}
        predictions = {name: jrbd.inverse_dynamics(robot, q, v, a, passive=True) for name, robot in robots.items()}
        for name, predicted in predictions.items():
            error = np.sqrt(np.mean((predicted - tau) ** 2, 0))
            print(f"RMS torque error on another trajectory, {name:10} {error} N m")
    plot(conditions, tau, predictions, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
