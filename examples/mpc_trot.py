"""The Go2 trots by sampling model-predictive control, on the CPU, with MuJoCo as the real robot.

The cost says how fast to go and when each foot should be in the air. Sampling finds the joints' targets: there is no
footstep planner, no inverse kinematics and no training. The controller's `Plant` takes long steps and has only feet
that touch. MuJoCo's takes short ones, collides everywhere, and carries a load that the controller does not know of.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import mujoco
import numpy as np
from _viewing import play
from tqdm import tqdm

import jrbd

DT, SUBSTEPS, STRIDE = 0.02, 2, 20  # The control period, the model's steps in it, and the periods in a stride.
KP, KD, LOAD = 50.0, 1.5, 1.5  # The servos' gains, and the hidden load in kg.
FEET, PHASES = ["FL_foot", "FR_foot", "RL_foot", "RR_foot"], np.array([0, 0.5, 0.5, 0])  # Diagonal feet go together.
HEIGHT, LIFT, FOOT_RADIUS = 0.28, 0.07, 0.022  # In m.
SAMPLES, NOISE = 512, np.tile([0.036, 0.06, 0.078], 4)  # The noise is in rad, for each leg's hip, thigh and calf.
SPEED = 19  # The place in a state of the trunk's velocity along x.


def scene(load):
    """The built-in Go2 as a MuJoCo model, with position servos and a floor."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):
        file = Path(folder) / "go2.xml"
        jrbd.save(jrbd.robots.go2(), file)  # It warns that MJCF has no velocity limits.
        spec = mujoco.MjSpec.from_string(file.read_text())
    spec.option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[20, 20, 0.1])
    spec.body("base").mass += load
    for motor in spec.actuators:
        joint = spec.joint(motor.target)
        joint.armature = 0.01
        motor.set_to_position(kp=KP, kv=KD)
        motor.ctrlrange = joint.range
    return spec.compile()


def foot_heights(robot, q):
    return jrbd.fk_batched(robot, q, FEET)[..., 2] - FOOT_RADIUS


@jax.jit
def control(plant, x, plan, step, speed):
    """The input to apply now, and the plan for the next step."""
    robot = plant.robot
    stance = robot.keyframe("home")[7:]

    def residual(x, u, t):
        q, v = x[: robot.nq], x[robot.nq :]
        lifts = LIFT * jnp.maximum(jnp.sin(2 * np.pi * ((step + t) / STRIDE + PHASES)), 0)
        turn = 2 * q[4:7]  # For small angles, twice a quaternion's vector part is the rotation vector.
        return jnp.concatenate(
            [
                25 * (foot_heights(robot, q) - lifts),
                20 * (q[2:3] - HEIGHT),
                6 * turn,
                3 * (v[:3] - jnp.array([speed, 0, 0])),
                0.3 * v[3:6],
                0.02 * v[6:],
                0.8 * (u - stance),
            ]
        )

    key = jax.random.fold_in(jax.random.key(0), step)
    options = dict(noise=NOISE, samples=SAMPLES, iterations=1, knots=7, substeps=SUBSTEPS)
    plan = jrbd.mppi(plant, x, plan, DT, residual, key=key, **options).us
    # The plan is one stride long, so the input for now is a good guess for its end. It fades, or noise would pile up.
    last = stance + 0.7 * (plan[0] - stance)
    return plan[0], jnp.vstack([plan[1:], last])


def plot(xs, heights, speeds, path):
    figure, (top, bottom) = plt.subplots(2, 1, figsize=(11, 6), layout="constrained", sharex=True)
    times = DT * np.arange(len(xs))
    top.plot(times, xs[:, SPEED], label="in MuJoCo")
    top.plot(times, speeds, "k--", label="asked for")
    top.set(title="Forward speed", ylabel="m/s")
    top.legend()
    bottom.plot(times, heights, label=FEET)
    bottom.set(title="The feet above the floor", xlabel="time (s)", ylabel="m")
    bottom.legend(loc="upper left")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run")
    parser.add_argument("--plot", default="mpc_trot.png", help="where to save the plot")
    parser.add_argument("--view", action="store_true", help="play MuJoCo's motion in the browser")
    options = parser.parse_args()
    commands = [0.5] if options.quick else [0.5, 1.0, 0.0, -0.5]
    speeds = np.repeat(commands, round(3.2 / DT))

    plant = jrbd.load_plant(scene(load=0), shapes=FEET, self_collision=False)
    model = scene(LOAD)
    data = mujoco.MjData(model)
    data.qpos = model.key("home").qpos
    data.qpos[2] -= foot_heights(plant.robot, data.qpos).min()
    plan, log = jnp.tile(data.qpos[7:], (STRIDE, 1)), []
    for step, speed in enumerate(tqdm(speeds, desc="trotting")):
        x, start = np.concatenate([data.qpos, data.qvel]), time.perf_counter()
        data.ctrl, plan = control(plant, x, plan, step, speed)
        log.append((x, data.ctrl.copy(), time.perf_counter() - start))
        mujoco.mj_step(model, data, round(DT / model.opt.timestep))

    xs, us, seconds = map(np.array, zip(*log))
    heights = np.asarray(foot_heights(plant.robot, xs[:, : plant.robot.nq]))
    for command, stretch in zip(commands, np.split(xs, len(commands))):
        settled = stretch[len(stretch) // 2 :, SPEED]
        print(f"Asked for {command} m/s, it goes at {settled.mean():.2f}, give or take {settled.std():.2f}")
    together = np.corrcoef(heights[len(xs) // 4 :].T)
    print(f"Correlation of the feet's heights: {together[0, 3]:.2f} diagonally, {together[0, 1]:.2f} side by side")
    print(f"The trunk stays between {xs[:, 2].min():.2f} and {xs[:, 2].max():.2f} m high")
    rate = 1 / np.median(seconds)
    simulated = rate * SAMPLES * STRIDE * SUBSTEPS
    print(f"Control rate {rate:,.0f} Hz (needs {1 / DT:.0f}): {simulated:,.0f} simulated steps a second")
    plot(xs, heights, speeds, options.plot)
    print(f"Saved {options.plot}")
    if options.view:
        play(jrbd.load_plant(model, shapes=FEET, self_collision=False), xs, DT, us=us)


if __name__ == "__main__":
    main()
