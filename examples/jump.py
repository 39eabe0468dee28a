"""A Go2 jumps forward: iLQR on rigid contacts, within friction cones and torque limits, replayed in MuJoCo.

The plan knows only when the feet are down, and where. MuJoCo has soft contact and round feet, so the replay needs the
feedback gains that come with the plan. It runs with them and without.
"""

import argparse
import tempfile
import time
import warnings

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import mujoco
import numpy as np

import jrbd

jax.config.update("jax_enable_x64", True)

DT, TAKE_OFF, LANDING, STEPS = 0.01, 30, 60, 100
DISTANCE, FRICTION = 0.4, 0.4
FEET, FOOT_RADIUS = [f"{leg}_foot" for leg in ("FL", "FR", "RL", "RR")], 0.022

robot = jrbd.robots.go2().replace(armature=np.r_[np.zeros(6), np.full(12, 0.01)])
robot = robot.replace(input_limit=0.5 * robot.input_limit)  # Low enough to matter.
start = np.r_[robot.keyframe("home"), np.zeros(robot.nv)]
start[2] += FOOT_RADIUS - jrbd.fk_batched(robot, start[: robot.nq], FEET)[0, 2]
goal = start + DISTANCE * np.eye(len(start))[0]
footholds = np.asarray(jrbd.fk_batched(robot, start[: robot.nq], FEET)[:, :3])
WEIGHTS = np.repeat([0.0, 3.0, 1.0, 0.1, 0.03], [3, 3, 12, 6, 12])  # Place, attitude, joints, and their rates.


def is_down(t):
    return (t < TAKE_OFF) | (t >= LANDING)


def contacts(t):
    """A damping of `1 / DT` stops a foot within the step in which it lands."""
    return [jrbd.Constraint(foot, active=is_down(t), damping=1 / DT) for foot in FEET]


def residual(x, u, t):
    feet = jrbd.fk_batched(robot, x[: robot.nq], FEET)[:, :3]
    miss = feet - footholds - jnp.array([DISTANCE, 0, 0])
    posture = WEIGHTS * jrbd.state_difference(robot, start, x)
    return jnp.concatenate([posture, 300.0 * (t == LANDING) * miss.ravel(), 0.05 * u])


def final_residual(x):
    return 10 * jrbd.state_difference(robot, goal, x)


def foot_forces(x, u, t):
    tau = jnp.concatenate([jnp.zeros(6), u])
    return jrbd.constrained_dynamics(robot, x[: robot.nq], x[robot.nq :], tau, contacts(t)).forces[:, :3]


def slipping(x, u, t):
    """How far each foot's force is outside its friction cone, in N. The cone's tip is rounded, at 5 N."""
    f = foot_forces(x, u, t)
    return jnp.where(is_down(t), jnp.sqrt(f[:, 0] ** 2 + f[:, 1] ** 2 + (5 * FRICTION) ** 2) - FRICTION * f[:, 2], -1)


@jax.jit
def plan_jump():
    glide = start + np.clip((np.arange(STEPS + 1) - TAKE_OFF) / (LANDING - TAKE_OFF), 0, 1)[:, None] * (goal - start)
    options = {"xs": glide, "inequality": slipping, "constraints": contacts, "passive": False}
    options |= {"penalty": 1e-2, "tolerance": 1e-3, "max_violation": 0.01}
    return jrbd.ilqr(robot, start, np.zeros((STEPS, robot.nu)), DT, residual, final_residual, **options)


def in_mujoco():
    """The robot on a floor, as MuJoCo's model and as jrbd reads that."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):
        jrbd.save(robot, f"{folder}/go2.xml")
        spec = mujoco.MjSpec.from_file(f"{folder}/go2.xml")
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        spec.option.timestep = DT / 10
        return spec.compile(), jrbd.load(f"{folder}/go2.xml")


def replay(plan, feedback):
    """The states, at MuJoCo's own rate."""
    model, theirs = in_mujoco()
    data, log = mujoco.MjData(model), []
    data.qpos = jrbd.numpy.convert_state(robot, theirs, start[: robot.nq], start[robot.nq :]).q
    for planned, u, gains in zip(*map(np.asarray, plan[:3])):
        log.append(np.concatenate(jrbd.numpy.convert_state(theirs, robot, data.qpos, data.qvel)))
        data.ctrl = u + feedback * gains @ jrbd.numpy.state_difference(robot, planned, log[-1])
        mujoco.mj_step(model, data, 10)
    return np.array(log)


def plot(plan, forces, replays, path):
    figure, (left, middle, right) = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    for label, xs in ({"plan": plan.xs} | replays).items():
        left.plot(xs[:, 0], xs[:, 2], label=label)
    left.set(title="The base, from the side", xlabel="x (m)", ylabel="z (m)")
    left.legend()
    middle.plot(np.hypot(forces[..., 0], forces[..., 1]), forces[..., 2], ".")
    middle.axline((0, 0), (FRICTION, 1), color="k", linestyle=":")
    middle.set(title="Planned forces and the cone", xlabel="along the floor (N)", ylabel="normal (N)")
    right.plot(DT * np.arange(STEPS), plan.us / robot.input_limit)
    right.set(title="Planned torques", xlabel="time (s)", ylabel="torque / limit")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="the same run: nearly all its time is compiling")
    parser.add_argument("--plot", default="jump.png", help="where to save the plot")
    options = parser.parse_args()

    began, plan = time.perf_counter(), jax.block_until_ready(plan_jump())
    print(f"Converged: {plan.converged}, in {plan.iterations} iterations and {time.perf_counter() - began:.0f} s")
    forces = np.asarray(jax.vmap(foot_forces)(plan.xs[:-1], plan.us, np.arange(STEPS)))
    slip = np.hypot(forces[..., 0], forces[..., 1]) / np.maximum(forces[..., 2], 1e-9)
    print(f"Planned: friction used {slip.max():.3f}, peak torque {abs(plan.us / robot.input_limit).max():.0%}")
    replays = {"with the gains": replay(plan, 1), "without them": replay(plan, 0)}
    for label, xs in replays.items():
        error = jrbd.state_difference(robot, goal, xs[-1])
        distance, turn = 1e3 * np.linalg.norm(error[:3]), np.degrees(np.linalg.norm(error[3:6]))
        print(f"In MuJoCo, {label}: it ends {distance:.0f} mm and {turn:.1f}° from its goal")
    plot(plan, forces, replays, options.plot)
    print(f"Saved {options.plot}")


if __name__ == "__main__":
    main()
