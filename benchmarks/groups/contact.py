"""Steps of a `Plant` on a floor, and their derivatives, against MuJoCo."""

import importlib
import tempfile
import warnings
from pathlib import Path

import jax
import numpy as np

import jrbd
from benchmarks.harness.tables import Table, figure
from benchmarks.harness.timing import Call, best_times, seconds

RUNS, PEER_RUNS, LINEARIZED = 128, 32, 8
SETTLING, STEPS, HELD = 100, 64, 25
KP, KD = 60.0, 2.0
PRIMITIVES = ("sphere", "capsule", "box", "cylinder")
CONTACTS = {"Spheres": (["sphere"], False), "Primitives": (PRIMITIVES, False), "Self-collision": (PRIMITIVES, True)}
"""The kinds of shape that meet the floor, and whether they meet each other too."""


def _on_a_floor(mujoco, robot):
    """The robot with position servos, which hold its keyframes."""
    with tempfile.TemporaryDirectory() as folder:
        jrbd.save(robot, path := Path(folder) / "robot.xml")
        spec = mujoco.MjSpec.from_file(str(path))
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0, 0, 1])
        model = spec.compile()
    joints = model.actuator_trnid[:, 0]
    model.actuator_forcerange, model.actuator_forcelimited = model.actuator_ctrlrange, model.actuator_ctrllimited
    model.actuator_ctrlrange, model.key_ctrl = model.jnt_range[joints], model.key_qpos[:, model.jnt_qposadr[joints]]
    model.actuator_biastype[:] = mujoco.mjtBias.mjBIAS_AFFINE
    model.actuator_gainprm[:, 0], model.actuator_biasprm[:, 1:3] = KP, (-KP, -KD)
    return model


def _scene(mujoco, subject, kinds, self_collision):
    is_mjcf = subject.spec.endswith(".xml")
    model = mujoco.MjModel.from_xml_path(subject.spec) if is_mjcf else _on_a_floor(mujoco, subject.robot)
    names = np.array([mujoco.mjtGeom(kind).name.removeprefix("mjGEOM_").lower() for kind in model.geom_type])
    is_chosen = np.isin(names, kinds) & (model.geom_contype > 0)
    model.geom_contype, model.geom_conaffinity = is_chosen, (names == "plane") | (is_chosen & self_collision)
    model.body_contype[:] = model.body_conaffinity[:] = 1
    return model


def _their_rollout(mujoco, model, x0, us):
    with_time = np.column_stack([np.zeros(len(x0)), x0])
    return importlib.import_module("mujoco.rollout").rollout(model, mujoco.MjData(model), with_time, us)[0][..., 1:]


def _noisy_runs(mujoco, model):
    """First states that have had time to land, and inputs that jump about those of the first keyframe."""
    random, data, (low, high) = np.random.default_rng(0), mujoco.MjData(model), model.actuator_ctrlrange.T
    mujoco.mj_resetDataKeyframe(model, data, 0)
    noise = random.normal(size=(RUNS, SETTLING + STEPS, model.nu))[:, np.arange(SETTLING + STEPS) // HELD]
    us = data.ctrl + 0.15 * np.where(high > low, np.minimum(high - low, 4), 1) * noise
    x0 = [np.r_[data.qpos, 0.1 * random.normal(size=model.nv), data.act] for _ in range(RUNS)]
    return _their_rollout(mujoco, model, x0, us[:, :SETTLING])[:, -1], us[:, SETTLING:]


def _their_jacobians(mujoco, model, xs, us):
    data, states = mujoco.MjData(model), 2 * model.nv + model.na
    A, B = np.zeros((states, states)), np.zeros((states, model.nu))
    for x, u in zip(xs, us):
        data.qpos, data.qvel, data.act = np.split(x, [model.nq, model.nq + model.nv])
        data.ctrl = u
        mujoco.mjd_transitionFD(model, data, 1e-6, False, A, B, None, None)


def _measure(mujoco, model):
    (x0, us), dt = _noisy_runs(mujoco, model), model.opt.timestep
    arguments = jax.device_put((jrbd.load_plant(model), x0, us))
    roll = jax.jit(lambda *arguments: jrbd.rollout(*arguments, dt))
    slope = jax.jit(jax.grad(lambda *arguments: roll(*arguments)[:, -1, 2].sum(), 2))
    linear = jax.jit(lambda plant, x, us: jrbd.plant_step_gradient(plant, x, us[:, 0], dt))
    first_calls = [seconds(lambda f=f: f(*arguments)) for f in (roll, slope)]

    def theirs():
        return _their_rollout(mujoco, model, x0[:PEER_RUNS], us[:PEER_RUNS])

    errors = abs(roll(*arguments)[:PEER_RUNS, 8] - theirs()[:, 7]).max(1)
    assert np.median(errors) < 1e-4, "the two do not step alike"
    runs = [
        (lambda: roll(*arguments), RUNS * STEPS),
        (lambda: slope(*arguments), RUNS * STEPS),
        (lambda: linear(*arguments), RUNS),
        (theirs, PEER_RUNS * STEPS),
        (lambda: _their_jacobians(mujoco, model, x0[:LINEARIZED], us[:, 0]), LINEARIZED),
    ]
    *ours, step, differences = best_times(*(Call(run, count, run) for run, count in runs), rounds=3, repeats=3)
    cells = [f"{figure(1e6 * own)} ({peer / own:.1f}×)" for own, peer in zip(ours, (step, step, differences))]
    return *cells, ", ".join(f"{time:.1f}" for time in first_calls)


def run(subjects, peers):
    header = ["Robot", "Contacts", "A step", "With its `grad`", "`A` and `B`", "First step, first `grad` (s)"]
    table = Table("Microseconds on one core, in float64. In brackets, MuJoCo's time over jrbd's.", header)
    mujoco = importlib.import_module("mujoco")
    # Those that float, and have a keyframe to start from.
    for subject in (each for each in subjects if each.robot.nq > each.robot.nv and each.robot._tree.keyframes):
        for label, (kinds, self_collision) in CONTACTS.items():
            with warnings.catch_warnings(action="ignore", category=jrbd.ModelWarning):
                table.add(subject.name, label, *_measure(mujoco, _scene(mujoco, subject, kinds, self_collision)))
    return table
