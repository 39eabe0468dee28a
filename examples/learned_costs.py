"""Learn what an expert cares about: the weights of a cost, from demonstrations, by differentiating through `ilqr`.

The cart-pole hangs as a crane, and brings its load to the middle. The expert minimises a cost whose weights are hidden,
often at the limit of the motor's force, and only the states are recorded, with noise.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jrbd

jax.config.update("jax_enable_x64", True)

STEPS, DT, NOISE = 40, 0.05, 0.005
NAMES, HIDDEN = ["position", "swing", "speed"], np.array([8.0, 20.0, 2.0])  # The force's weight is one.
HANGING = np.array([0, np.pi, 0, 0])
robot = jrbd.robots.cartpole()


def plan(weights, start):
    def residual(x, u, t):
        return jnp.concatenate([weights * (x - HANGING)[:3], u])

    return jrbd.ilqr(robot, start, np.zeros((STEPS, robot.nu)), DT, residual, passive=False)


def misfit(log_weights, starts, recorded):
    plans = jax.vmap(plan, (None, 0))(jnp.exp(log_weights), starts)
    return jnp.mean((plans.xs - recorded) ** 2), plans


evaluate = jax.jit(jax.value_and_grad(misfit, has_aux=True))


def plot(history, first, last, recorded, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    left.semilogy(history, label=NAMES)
    left.hlines(HIDDEN, 0, len(history), "k", ":")
    left.set(title="Weights, and the expert's", xlabel="update")
    times = DT * np.arange(STEPS + 1)
    right.plot(times, recorded[0, :, 0], "k.", label="demonstration")
    right.plot(times, np.c_[first.xs[0, :, 0], last.xs[0, :, 0]], label=["before", "after"])
    right.set(title="The cart in one demonstration", xlabel="time (s)", ylabel="position (m)")
    left.legend()
    right.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few demonstrations")
    parser.add_argument("--plot", default="learned_costs.png", help="where to save the plot")
    options = parser.parse_args()

    random = np.random.default_rng(0)
    starts = HANGING + random.uniform(-1, 1, (8 if options.quick else 64, 4)) * [2.0, 0.5, 0.5, 0.5]
    recorded = random.normal(0, NOISE, (len(starts), STEPS + 1, 4))
    (_, expert), _ = evaluate(jnp.log(HIDDEN), starts, recorded)
    recorded += np.asarray(expert.xs)
    print(f"Demonstrations at the force's limit: {(abs(expert.us) == robot.input_limit).any((1, 2)).sum()}")

    optimizer, log_weights, history = optax.adam(0.15, b1=0.8, b2=0.9), jnp.zeros(3), []
    state, ((_, first), _) = optimizer.init(log_weights), evaluate(log_weights, starts, recorded)
    for rate in np.linspace(1, 0, 200):
        (loss, plans), slope = evaluate(log_weights, starts, recorded)
        update, state = optimizer.update(slope, state)
        log_weights += rate * update
        history.append(np.exp(log_weights))

    print(f"Misfit: RMS {np.sqrt(loss):.4f}, where the noise is {NOISE}")
    for name, learned, hidden in zip(NAMES, history[-1], HIDDEN):
        print(f"Weight of {name}: {learned:.2f}, the expert's {hidden:.2f}")
    plot(history, first, plans, recorded, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
