"""Differentiate a whole pick-and-place, under a differential-IK controller, in where the brick starts.

The grasp is kinematic. There are no contacts and no fingers: at a fixed time the brick is welded to the tool wherever
it then is, and at a later fixed time it is let go and stays put. So if the limits have kept the tool from reaching
the brick, or the goal, in time, the brick ends up in the wrong place.
"""

import argparse

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from tqdm import trange

import jrbd

jax.config.update("jax_enable_x64", True)

robot, TOOL = jrbd.robots.panda(), "panda_hand_tcp"
HOME, DOWN = robot.keyframe("home"), np.diag([1.0, -1, -1])
GOAL, LIFT = np.array([0.3, 0.45, 0.03]), np.array([0, 0, 0.15])
DT, PHASE, GAIN, ACCELERATION = 0.01, 70, 10.0, 12.0
GRASP, RELEASE, STEPS = 3 * PHASE, 7 * PHASE, 8 * PHASE


def simulate(xy):
    """The paths of the tool and of the brick, and the joint velocities."""
    brick = jnp.append(xy, GOAL[2])
    start = jrbd.kinematics(robot, HOME).world_position(TOOL)
    corners = jnp.stack([start, brick + LIFT, brick, brick, brick + LIFT, GOAL + LIFT, GOAL, GOAL, GOAL + LIFT])
    path = jax.vmap(lambda x: jnp.interp(np.arange(STEPS) / PHASE, np.arange(9.0), x), 1, 1)(corners)

    def step(state, inputs):
        (q, v, brick), (time, wanted) = state, inputs
        twist = -GAIN * jrbd.pose_error(robot, q, jrbd.Target(TOOL, wanted, DOWN))
        options = dict(v=v, acceleration_limit=ACCELERATION, posture_velocity=HOME - q, damping=1e-3)
        v = jrbd.differential_ik(robot, q, TOOL, twist, DT, **options).v
        before, after = jrbd.kinematics(robot, q), jrbd.kinematics(robot, q + DT * v)
        carried = after.world_position(TOOL, before.local_position(TOOL, brick))
        brick = jnp.where((time >= GRASP) & (time < RELEASE), carried, brick)
        return (q + DT * v, v, brick), (after.world_position(TOOL), brick, v)

    return jax.lax.scan(step, (HOME, np.zeros(robot.nv), brick), (np.arange(STEPS), path))[1]


@jax.jit
def loss(xy):
    """How far the brick ends from the goal, and how hard the joints work."""
    _, brick, v = simulate(xy)
    return 100 * jnp.sum((brick[-1] - GOAL) ** 2) + 0.01 * jnp.mean(v**2)


def plot(starts, losses, path):
    figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4.5), layout="constrained")
    for label, xy in (("before", starts[0]), ("after", starts[-1])):
        tool, brick, _ = jax.jit(simulate)(xy)
        (line,) = left.plot(*tool[:, :2].T, label=f"tool, {label}")
        left.plot(*brick[np.array([0, -1]), :2].T, "s", color=line.get_color())
    left.plot(*np.transpose(starts), "k.", markersize=3, label="the brick's start")
    left.plot(*GOAL[:2], "r+", markersize=15, label="goal")
    left.set(title="From above", xlabel="x (m)", ylabel="y (m)", aspect="equal")
    figure.legend(loc="outside left center")
    right.semilogy(losses)
    right.set(xlabel="iteration", ylabel="loss")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a few iterations")
    parser.add_argument("--plot", default="pick_and_place.png", help="where to save the plot")
    options = parser.parse_args()

    xy, value_and_gradient = np.array([0.55, -0.3]), jax.jit(jax.value_and_grad(loss))
    changes = abs(np.diff(jax.jit(simulate)(xy)[2], axis=0)).max(1)
    print(f"An acceleration limit is active in {np.isclose(changes, ACCELERATION * DT).sum()} of {STEPS} steps.")
    gradient = value_and_gradient(xy)[1]
    differences = np.array([loss(xy + d) - loss(xy - d) for d in 1e-7 * np.eye(2)]) / 2e-7
    print(f"Gradient            {gradient}\nFinite differences  {differences}")
    print(f"Relative difference {abs(gradient - differences).max() / abs(differences).max():.1e}")
    np.testing.assert_allclose(gradient, differences, rtol=1e-4)

    optimizer, starts, losses = optax.adam(0.01), [], []
    state = optimizer.init(xy)
    for _ in trange(10 if options.quick else 150, desc="moving the brick"):
        value, gradient = value_and_gradient(xy)
        starts.append(xy)
        losses.append(value)
        updates, state = optimizer.update(gradient, state)
        xy = optax.apply_updates(xy, updates)
    print(f"Loss {losses[0]:.4f} with the brick at {starts[0]}, {losses[-1]:.4f} at {np.round(starts[-1], 3)}")
    plot(starts, losses, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
