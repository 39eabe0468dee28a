"""Learn a Panda's dynamics through multi-step rollouts: its inertial parameters and a residual network, together.

The data come from MuJoCo. That arm carries a payload, which the parameters can explain, and has cogging and drag
in its joints, which they cannot.
"""

import argparse

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from _mujoco_plant import MujocoPlant
from tqdm import trange

import jrbd

jax.config.update("jax_enable_x64", True)

DT, HORIZON, EPISODE, BATCH = 0.005, 20, 400, 64
nominal = jrbd.robots.panda().replace(armature=0.1)
hidden = nominal.with_payload("panda_hand_tcp", 1.0, [0.03, 0.0, 0.05], 0.002 * np.eye(3)).replace(damping=0.5)
home, random = nominal.keyframe("home"), np.random.default_rng(0)


def unmodelled_torque(q, v):
    return 0.8 * np.sin(5 * q) - 0.6 * v * abs(v)


def episode():
    """The states and torques of the arm as it follows a random wave."""
    frequency, phase = random.uniform(1, 4, nominal.nv), random.uniform(0, 2 * np.pi, nominal.nv)
    goals = home + 0.5 * np.sin(DT * np.arange(EPISODE)[:, None] * frequency + phase)
    plant = MujocoPlant(hidden, goals[0], DT)
    xs, us = [plant.state], []
    for goal, gravity in zip(goals, np.asarray(jrbd.generalized_gravity(nominal, goals))):
        q, v = np.split(xs[-1], 2)
        us.append(np.clip(gravity + 60 * (goal - q) - 6 * v, -0.7 * nominal.input_limit, 0.7 * nominal.input_limit))
        xs.append(plant.step(us[-1] + unmodelled_torque(q, v)))
    return np.array(xs), np.array(us)


def windows(xs, us, count):
    """Random stretches of the episodes, `HORIZON` steps long."""
    episodes = random.integers(len(xs), size=(count, 1))
    steps = random.integers(EPISODE - HORIZON + 1, size=(count, 1)) + np.arange(HORIZON + 1)
    return xs[episodes, steps], us[episodes, steps[:, :-1]]


class Model(eqx.Module):
    """Every `theta` is a set of physical bodies, so no step of the optimiser can make an impossible robot."""

    theta: jax.Array
    log_damping: jax.Array
    network: eqx.nn.MLP

    @property
    def robot(self):
        return nominal.replace(inertia=jrbd.inertia_from_unconstrained(self.theta), damping=jnp.exp(self.log_damping))

    def residual(self, x):
        return self.network(jnp.concatenate([4 * (x[: nominal.nq] - home), x[nominal.nq :]]))


def errors(robot, residual, xs, us):
    """Predicted minus true states, from the first state of each window and its torques alone."""

    def step(x, u):
        x = jrbd.plant_step(robot, x, u + residual(x), DT)
        return x, x

    return jax.vmap(lambda x, us: jax.lax.scan(step, x, us)[1])(xs[:, 0], us) - xs[:, 1:]


def train(model, xs, us, iterations):
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, iterations))

    def loss(model, xs, us):
        return jnp.mean(errors(model.robot, model.residual, xs, us)[..., nominal.nq :] ** 2)

    @eqx.filter_jit
    def improve(model, state, xs, us):
        value, gradient = eqx.filter_value_and_grad(loss)(model, xs, us)
        updates, state = optimizer.update(gradient, state)
        # The bodies are nearly right already, so they take smaller steps than the network.
        updates = eqx.tree_at(lambda model: model.theta, updates, updates.theta / 30)
        return eqx.apply_updates(model, updates), state, value

    state, losses = optimizer.init(eqx.filter(model, eqx.is_array)), []
    for _ in trange(iterations, desc="training"):
        model, state, value = improve(model, state, *windows(xs, us, BATCH))
        losses.append(float(value))
    return model, losses


def plot(losses, held_out, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    left.semilogy(np.sqrt(losses))
    left.set(title="Training", xlabel="iteration", ylabel="RMS velocity error (rad/s)")
    for name, error in held_out.items():
        right.semilogy(1000 * DT * np.arange(1, HORIZON + 1), error, label=name)
    right.set(title="Held-out episodes", xlabel="time ahead (ms)", ylabel="RMS position error (mrad)")
    right.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="less data and less training")
    parser.add_argument("--plot", default="learned_model.png", help="where to save the plot")
    options = parser.parse_args()
    episodes, iterations = (40, 400) if options.quick else (200, 4000)
    xs, us = map(np.array, zip(*(episode() for _ in trange(episodes, desc="episodes"))))
    test = windows(*map(np.array, zip(*(episode() for _ in range(10)))), 256)

    q, v = np.split(xs, 2, -1)
    log = (x.reshape(-1, nominal.nv) for x in (q[:, :-1], v[:, 1:], np.diff(v, axis=1) / DT, us))
    identified = jrbd.identify(nominal, *log, fit=("inertia", "damping")).robot

    network = eqx.nn.MLP(2 * nominal.nv, nominal.nu, 64, 1, jnp.tanh, key=jax.random.key(0))
    model = Model(jrbd.inertia_to_unconstrained(identified.inertia), jnp.log(identified.damping), network)
    model, losses = train(model, xs, us, iterations)

    def no_residual(x):
        return 0.0

    models = {"nominal": (nominal, no_residual), "identified": (identified, no_residual)}
    held_out = {}
    for name, parts in (models | {"learned": (model.robot, model.residual)}).items():
        held_out[name] = 1000 * np.sqrt(np.mean(eqx.filter_jit(errors)(*parts, *test)[..., : nominal.nq] ** 2, (0, 2)))
        print(f"Held-out RMS position error after {HORIZON * DT} s, {name:10} {held_out[name][-1]:6.2f} mrad")
    plot(losses, held_out, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
