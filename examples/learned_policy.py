"""Train a policy by gradients through contact, over randomised plants, and then run it in MuJoCo.

A tray tilts on two servos, to roll a ball to a goal and stop it there. Nothing but the contact moves the ball, so every
gradient passes through it. Each problem of a batch has its own ball, friction and servos, all hidden from the policy.
"""

import argparse
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import mujoco
import numpy as np
import optax
from _viewing import play
from tqdm import trange

import jrbd

DT, SUBSTEPS, HORIZON, BATCH = 0.04, 4, 50, 32
RADIUS, TILT = 0.03, 0.25  # Of the ball, in m, and the most that the policy asks for, in rad.
SCENE = f"""<mujoco><option timestep="{DT / SUBSTEPS}" integrator="implicitfast" cone="elliptic"/>
<default><position kp="20" kv="1.5"/></default>
<worldbody>
  <body name="ball" pos="0 0 {0.3 + RADIUS}"><freejoint/>
    <geom name="ball" size="{RADIUS}" mass="0.2" priority="1" rgba="0.9 0.3 0.2 1"/>
  </body>
  <body name="tray" pos="0 0 0.3"><joint name="roll" axis="1 0 0"/><joint name="pitch" axis="0 1 0"/>
    <geom name="tray" type="box" size="0.3 0.3 0.005" pos="0 0 -0.005" mass="1" rgba="0.8 0.8 0.7 1"/>
  </body>
</worldbody>
<actuator><position joint="roll"/><position joint="pitch"/></actuator></mujoco>"""
nominal = jrbd.load_plant(SCENE)
PLACE, ANGLES, SPEED, RATES = slice(0, 2), slice(7, 9), slice(9, 11), slice(15, 17)  # In a state.


class Trial(NamedTuple):
    """All that is drawn at random, for a batch."""

    mass: np.ndarray
    moment: np.ndarray
    friction: np.ndarray
    stiffness: np.ndarray
    x0: np.ndarray
    goal: np.ndarray


def draw(random, count):
    mass = random.uniform(0.05, 0.5, count)
    moment = mass * RADIUS**2 * random.uniform(2 / 5, 2 / 3, count)  # From a solid ball to a hollow one.
    x0 = np.tile(nominal.state(jrbd.numpy.neutral(nominal.robot)), (count, 1))
    x0[:, PLACE], goal = random.uniform(-0.15, 0.15, (2, count, 2))
    return Trial(mass, moment, random.uniform(0.2, 1.0, count), random.uniform(12, 30, count), x0, goal)


def plant_of(trial):
    """For one problem. Only leaves change, so all problems share one kernel."""
    robot, mass, moment = nominal.robot, trial.mass, trial.moment
    ball = jnp.array([mass, 0, 0, 0, moment, 0, moment, 0, 0, moment])
    return nominal.replace(
        robot=robot.replace(inertia=jnp.asarray(robot.inertia).at[robot.body_index("ball")].set(ball)),
        shape_friction=jnp.asarray(nominal.shape_friction).at[nominal.shape_names.index("ball"), 0].set(trial.friction),
        actuator_gain=trial.stiffness,
        actuator_bias=jnp.asarray(nominal.actuator_bias).at[:, 1].set(-trial.stiffness),
    )


def model_of(trial):
    """The same, for MuJoCo."""
    model = mujoco.MjModel.from_xml_string(SCENE)
    model.body("ball").mass, model.body("ball").inertia = trial.mass, trial.moment
    model.geom("ball").friction[0] = trial.friction
    model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1] = trial.stiffness, -trial.stiffness
    mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


class Policy(eqx.Module):
    """The servos' targets. It sees the tray, and the ball's place and velocity, each scaled to about one."""

    network: eqx.nn.MLP

    def __call__(self, x, goal):
        seen = jnp.concatenate([10 * (x[PLACE] - goal), 5 * goal, 3 * x[SPEED], 5 * x[ANGLES], 0.5 * x[RATES]])
        return TILT * jnp.tanh(self.network(seen))


def loss(policy, trial):
    goals = jnp.tile(trial.goal, (HORIZON, 1))
    xs = jrbd.rollout(plant_of(trial), trial.x0, goals, DT, substeps=SUBSTEPS, policy=policy)
    # Not the square of the distance: the last millimetres would count for nothing, and a lost ball for everything.
    distance = jnp.sqrt(((xs[:, PLACE] - trial.goal) ** 2).sum(1) + 0.005**2)
    return distance.mean() + 0.003 * (xs[:, RATES] ** 2).mean()


def train(policy, random, iterations):
    schedule = optax.cosine_decay_schedule(0.03, iterations)
    optimizer = optax.chain(optax.clip_by_global_norm(0.1), optax.adam(schedule, b1=0.7))

    @eqx.filter_jit
    def improve(policy, state, trials):
        mean_loss = eqx.filter_value_and_grad(lambda policy: jax.vmap(lambda trial: loss(policy, trial))(trials).mean())
        value, gradient = mean_loss(policy)
        updates, state = optimizer.update(gradient, state)
        return eqx.apply_updates(policy, updates), state, value

    state, losses = optimizer.init(eqx.filter(policy, eqx.is_array)), []
    for _ in trange(iterations, desc="training"):
        policy, state, value = improve(policy, state, draw(random, BATCH))
        losses.append(float(value))
    return policy, losses


def run_in_mujoco(policy, trials):
    """The states of each trial, for longer than the policy was trained for."""
    models = [model_of(Trial(*row)) for row in zip(*trials)]
    datas, xs, act = list(map(mujoco.MjData, models)), [trials.x0], eqx.filter_jit(eqx.filter_vmap(policy))
    for data, x0 in zip(datas, trials.x0):
        data.qpos = x0[: nominal.robot.nq]
    for _ in range(2 * HORIZON):
        for model, data, u in zip(models, datas, np.asarray(act(xs[-1], trials.goal))):
            data.ctrl = u
            mujoco.mj_step(model, data, SUBSTEPS)
        xs.append(np.array([np.concatenate([data.qpos, data.qvel]) for data in datas]))
    return np.stack(xs, 1)


def plot(losses, xs, goals, distances, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    left.semilogy(losses)
    left.set(title="Training in jrbd", xlabel="iteration", ylabel="loss")
    middle.plot(*xs[:10, :, PLACE].T)
    middle.plot(*goals[:10].T, "k+")
    middle.set(title="Ten balls in MuJoCo, and their goals", xlabel="x (m)", ylabel="y (m)", aspect="equal")
    right.plot(DT * np.arange(xs.shape[1]), distances.T, color="C0", alpha=0.3)
    right.set(title="All trials in MuJoCo", xlabel="time (s)", ylabel="distance from the goal (mm)")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="less training")
    parser.add_argument("--plot", default="learned_policy.png", help="where to save the plot")
    parser.add_argument("--view", action="store_true", help="play MuJoCo's trials in the browser, with goals as ghosts")
    options = parser.parse_args()

    random = np.random.default_rng(0)
    # The task is the same when turned by half a circle. Without biases, so is the policy.
    network = eqx.nn.MLP(10, nominal.nu, 16, 1, jnp.tanh, use_bias=False, use_final_bias=False, key=jax.random.key(0))
    # It starts by holding the tray level, since a ball that has fallen off gives no gradient.
    network = eqx.tree_at(lambda network: network.layers[-1].weight, network, replace_fn=jnp.zeros_like)
    policy, losses = train(Policy(network), random, 80 if options.quick else 500)
    print(f"The loss fell from {losses[0]:.3f} to {np.mean(losses[-10:]):.3f}")

    trials = draw(random, 50)
    xs = run_in_mujoco(policy, trials)
    distances = 1000 * np.linalg.norm(xs[:, :, PLACE] - trials.goal[:, None], axis=-1)
    for name, distance in (("start", distances[:, 0]), ("end", distances[:, -1])):
        median, worst = np.median(distance), distance.max()
        print(f"In MuJoCo, the balls {name} a median of {median:.1f} mm from their goals, and at most {worst:.1f}")
    plot(losses, xs, trials.goal, distances, options.plot)
    print(f"Saved {options.plot}")
    if options.view:
        shown = xs[:10]
        goals = np.repeat(shown[:, -1:], shown.shape[1], 1)
        goals[..., PLACE], goals[..., ANGLES] = trials.goal[:10, None], shown[..., ANGLES]
        play(nominal, np.concatenate(shown), DT, np.concatenate(goals))


if __name__ == "__main__":
    main()
