"""Try one controller on a thousand random Pandas, every one of them physically valid, in one vmapped rollout.

Noise on the inertial parameters themselves makes impossible bodies. Noise on their log-Cholesky coordinates cannot.
"""

import argparse
import time

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import jrbd

jax.config.update("jax_enable_x64", True)

DT, HAND = 0.002, "panda_hand_tcp"
# Half the logarithm of the mass and the logarithms of three sizes; then shears and the centre of mass, in metres.
SPREAD = np.array([0.05] + [0.1] * 3 + [0.005] * 6)
nominal = jrbd.robots.panda().replace(armature=0.1)
start = nominal.keyframe("home")
goal = start + np.array([0.6, 0.3, -0.3, 0.5, 0.4, 0.3, -0.5])


def random_robot(key):
    bodies, damping, payload = jax.random.split(key, 3)
    theta = jrbd.inertia_to_unconstrained(nominal.inertia) + SPREAD * jax.random.normal(bodies, (nominal.nb, 10))
    robot = nominal.replace(
        inertia=jrbd.inertia_from_unconstrained(theta),
        damping=jax.random.uniform(damping, (nominal.nv,), minval=0.1, maxval=2.0),
    )
    return robot.with_payload(HAND, jax.random.uniform(payload, maxval=0.5))


def hand_path(robot, steps):
    """Where the hand goes under a controller that knows only the nominal robot."""

    def step(x, _):
        q, v = x[: robot.nq], x[robot.nq :]
        u = jrbd.generalized_gravity(nominal, q) + 150 * (goal - q) - 25 * v
        x = jrbd.plant_step(robot, x, jnp.clip(u, -nominal.input_limit, nominal.input_limit), DT)
        return x, jrbd.fk_batched(robot, q, [HAND])[0, :3]

    return jax.lax.scan(step, jnp.concatenate([start, jnp.zeros(robot.nv)]), length=steps)[1]


def are_physical(inertia):
    """Whether all bodies have mass, and principal moments that keep the triangle inequality."""
    mass, moment = inertia[..., 0, None, None], inertia[..., 1:4, None]
    about_origin = inertia[..., [[4, 5, 7], [5, 6, 8], [7, 8, 9]]]
    moments = np.linalg.eigvalsh(about_origin - (moment.mT @ moment * np.eye(3) - moment @ moment.mT) / mass)
    return ((inertia[..., 0] > 0) & (moments[..., 0] + moments[..., 1] > moments[..., 2])).all(-1)


def plot(paths, expected, masses, misses, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    times = DT * np.arange(len(expected))
    left.plot(times, paths[:200, :, 2].T, color="C0", alpha=0.1)
    left.plot(times, expected[:, 2], color="black", label="nominal")
    left.set(title="The first 200 robots", xlabel="time (s)", ylabel="height of the hand (m)")
    left.legend()
    right.plot(masses, misses, ".", alpha=0.4)
    right.set(title="All robots", xlabel="mass of the hand and its payload (kg)", ylabel="final miss (mm)")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a shorter rollout")
    parser.add_argument("--plot", default="domain_randomization.png", help="where to save the plot")
    options = parser.parse_args()
    count, steps = 1000, 300 if options.quick else 750

    robots = jax.jit(jax.vmap(random_robot))(jax.random.split(jax.random.key(0), count))
    inertia = np.asarray(robots.inertia)
    naive = nominal.inertia * np.random.default_rng(0).normal(1, 0.1, inertia.shape)
    print(f"Physically valid: {are_physical(inertia).sum()} of {count} robots")
    print(f"With 10% noise on the parameters themselves: {are_physical(naive).sum()} of {count}")

    simulate = jax.jit(jax.vmap(lambda robot: hand_path(robot, steps))).lower(robots).compile()
    began = time.perf_counter()
    paths = np.asarray(simulate(robots))
    print(f"{count * steps:,} steps in {time.perf_counter() - began:.2f} s")

    misses = 1000 * np.linalg.norm(paths[:, -1] - jrbd.fk_batched(nominal, goal, [HAND])[0, :3], axis=1)
    print(f"The hand misses its goal by {np.median(misses):.0f} mm in the median, and {misses.max():.0f} mm at worst")
    plot(paths, hand_path(nominal, steps), inertia[:, -1, 0], misses, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
