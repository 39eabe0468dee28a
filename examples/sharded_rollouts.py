"""Tune one controller on a batch of Panda rollouts that is sharded over every device.

Each device simulates and differentiates its own rollouts. Only the loss and its gradient cross between devices.
With no GPU, the CPU stands in as four devices.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax

import jrbd

jax.config.update("jax_num_cpu_devices", 4)

DT, STEPS = 0.005, 100
robot = jrbd.robots.panda().replace(armature=0.1)
goal = robot.keyframe("home")


def rollout(log_gains, q0):
    """The distance from the goal, and the effort, at each step under a PD controller with gravity compensation."""
    stiffness, damping = jnp.exp(log_gains)

    def step(x, _):
        q, v = x[: robot.nq], x[robot.nq :]
        feedback = stiffness * (goal - q) - damping * v
        x = jrbd.plant_step(robot, x, jrbd.generalized_gravity(robot, q) + feedback, DT)
        return x, (jnp.linalg.norm(goal - q), jnp.linalg.norm(feedback))

    return jax.lax.scan(step, jnp.concatenate([q0, jnp.zeros_like(q0)]), length=STEPS)[1]


def loss(log_gains, starts):
    distances, efforts = jax.vmap(rollout, (None, 0))(log_gains, starts)
    return (distances**2 + 1e-4 * efforts**2).mean(), distances


def plot(losses, before, after, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    left.plot(losses)
    left.set(title="All rollouts", xlabel="iteration", ylabel="loss")
    for distances, color, label in ((before, "C1", "before"), (after, "C0", "after")):
        right.plot(DT * np.arange(STEPS), np.asarray(distances)[:50].T, color=color, alpha=0.3)[0].set_label(label)
    right.set(title="The first 50 rollouts", xlabel="time (s)", ylabel="distance from the goal (rad)")
    right.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rollouts and iterations")
    parser.add_argument("--plot", default="sharded_rollouts.png", help="where to save the plot")
    options = parser.parse_args()
    each, iterations = (16, 5) if options.quick else (256, 40)

    mesh = jax.make_mesh((jax.device_count(),), ("batch",), axis_types=(jax.sharding.AxisType.Auto,))
    starts = goal + np.random.default_rng(0).uniform(-0.3, 0.3, (each * mesh.size, robot.nq))
    starts = jax.device_put(starts, jax.NamedSharding(mesh, jax.P("batch")))
    log_gains = jax.device_put(np.log([[10.0] * robot.nv, [2.0] * robot.nv]), jax.NamedSharding(mesh, jax.P()))

    evaluate = jax.jit(jax.value_and_grad(loss, has_aux=True))
    optimizer, history = optax.adam(0.1), []
    state = optimizer.init(log_gains)
    for _ in range(iterations):
        (value, distances), gradient = evaluate(log_gains, starts)
        history.append((float(value), distances))
        updates, state = optimizer.update(gradient, state)
        log_gains = optax.apply_updates(log_gains, updates)

    losses, distances = zip(*history)
    for shard in distances[-1].addressable_shards:
        print(f"{shard.device} holds {len(shard.data)} of the {len(starts)} rollouts")
    print(f"The loss fell from {losses[0]:.4f} to {losses[-1]:.4f} in {iterations} iterations")
    plot(losses, distances[0], distances[-1], options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
