"""A plant steps as MuJoCo does."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from checks import assert_close
from random_scenes import random_scene
from scenes import compiled, data_at, heap, mechanism, mujoco_steps, quiet_plant, random_states, state_of

import jrbd

SCENES = Path(__file__).resolve().parents[2] / "shared/robots/scenes"
BEHAVE = Path(__file__).parent / "inputs/behave"
EXACT = {
    *(("plane", kind) for kind in ("sphere", "capsule", "box", "cylinder", "ellipsoid")),
    *(("sphere", kind) for kind in ("sphere", "capsule", "box", "cylinder")),
    ("capsule", "capsule"),
}


def forward(model, xs, us):
    results = [data_at(model, x, u) for x, u in zip(xs, us)]
    for data in results:
        mujoco.mj_forward(model, data)
    return results


def touching_kinds(model, data):
    return {tuple(mujoco.mjtGeom(model.geom_type[g]).name[7:].lower() for g in c.geom) for c in data.contact}


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ("", ""),
        ('integrator="implicitfast"', ""),
        ('integrator="RK4"', 'equality="disable"'),
        ('timestep=".02"', 'eulerdamp="disable" refsafe="disable" clampctrl="disable" spring="disable"'),
        ('integrator="implicitfast" actuatorgroupdisable="2"', 'constraint="disable" damper="disable"'),
    ],
)
def test_actuators_limits_tendons_and_equalities(options, flags):
    model = compiled(mechanism(options, flags, seed=len(options)))
    xs, us = random_states(model, 40)
    plant = jrbd.load_plant(model)
    assert (plant.nx, plant.nu) == (xs.shape[1], model.nu)
    assert_close(jrbd.plant_step(plant, xs, us, plant.timestep), mujoco_steps(model, xs, us), 1e-8)


@pytest.mark.parametrize(
    ("kinds", "fixed", "options"),
    [
        (["sphere", "capsule", "capsule", "sphere"], ["cylinder"], 'integrator="implicitfast" fricmix="geometric"'),
        (["box", "cylinder", "ellipsoid", "sphere"], [], 'cone="elliptic" impratio="5"'),
    ],
)
def test_contacts(kinds, fixed, options):
    model = compiled(heap(kinds, options, len(fixed), fixed))
    xs, us = random_states(model, 600, spread=0.2)
    found = [touching_kinds(model, data) for data in forward(model, xs, us)]
    is_exact = np.array([each <= EXACT for each in found])
    assert len(set().union(*(each for each in found if each <= EXACT))) == 6
    xs, us = xs[is_exact], us[is_exact]
    assert_close(jrbd.plant_step(quiet_plant(model), xs, us, 0.002), mujoco_steps(model, xs, us), 1e-7)


@pytest.mark.parametrize("seed", [11, 16])
def test_random_scenes(seed):
    model = compiled(random_scene(seed))
    xs, us = random_states(model, 200, spread=0.15)
    is_exact = np.array([touching_kinds(model, data) <= EXACT for data in forward(model, xs, us)])
    assert is_exact.sum() > 100
    xs, us = xs[is_exact], us[is_exact]
    assert_close(jrbd.plant_step(quiet_plant(model), xs, us, model.opt.timestep), mujoco_steps(model, xs, us), 1e-7)


@pytest.mark.parametrize(
    ("name", "start", "u"),
    [
        ("coupled_fingers", [0.03, 0.01], []),
        ("dry_friction", [0], []),
        ("one_sided_motor", [0], [-1.5]),
        ("position_servo", [0], [0.5]),
        ("quadrotor", [0, 0, 1, 1, 0, 0, 0], [2, 3, 6, -1]),
        ("tendon_gripper", [0, 0, 0], [-7, 0.1]),
    ],
)
def test_files_that_a_robot_alone_gets_wrong(name, start, u):
    path = BEHAVE / f"{name}.xml"
    model, plant = compiled(path.read_text()), jrbd.load_plant(path)
    data = data_at(model, plant.state(start), u)
    mujoco.mj_step(model, data, 300)
    xs = jrbd.rollout(plant, plant.state(start), np.tile(u, (300, 1)), plant.timestep)
    assert_close(xs[-1], state_of(data), 1e-7)


def test_a_gripper_whose_many_pads_all_touch():
    def finger(side):
        pads = "".join(f'<geom size=".005" pos="{0.02 * i} 0 0"/>' for i in range(24))
        return f'<body pos="0 {0.0049 * side} 0"><joint type="slide" axis="0 1 0"/><joint/>{pads}</body>'

    model = compiled(f"<mujoco><worldbody>{finger(1)}{finger(-1)}</worldbody></mujoco>")
    xs, us = random_states(model, 40, spread=2e-4)
    assert {0, 24} < {data.ncon for data in forward(model, xs, us)}
    assert_close(jrbd.plant_step(jrbd.load_plant(model), xs, us, 0.002), mujoco_steps(model, xs, us), 1e-8)


LISTED = """<mujoco><option cone="elliptic"/><worldbody><geom name="floor" type="plane" size="1 1 1"/>
<body name="low" pos="0 0 .049"><freejoint/><geom name="low" type="capsule" size=".05 .2" zaxis="1 0 0"/></body>
<body pos=".1 0 .148"><freejoint/><geom name="high" type="capsule" size=".05 .2" zaxis="1 0 0"/></body>
<body name="ghost" pos="0 0 .05"><joint type="slide"/><geom name="ghost" size=".06" solref="-5000 -50"/></body>
</worldbody><contact><exclude body1="low" body2="ghost"/>
<pair geom1="floor" geom2="low" condim="6" friction=".9 .3 .02 .01 .03" solreffriction=".05 1" margin=".01"/>
</contact><keyframe><key name="moving" qvel=".1 .2 0 1 2 3 0 .1 0 0 0 1 .2"/></keyframe></mujoco>"""


def test_forces_of_listed_pairs_and_parallel_capsules():
    model = compiled(LISTED)
    plant = jrbd.load_plant(model)
    x, u = plant.keyframe("moving")
    (data,), forces = forward(model, [x], [u]), jrbd.plant_forces(plant, x, u)
    expected, wrench = np.zeros((model.ngeom, 3)), np.zeros(6)
    for i, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, i, wrench)
        expected[contact.geom] += np.outer([-1, 1], wrench[:3] @ contact.frame.reshape(3, 3))
    assert plant.shape_names == ("floor", "low", "high", "ghost")
    assert forces.converged
    assert_close(forces[:4], (data.qacc, data.qfrc_actuator, data.qfrc_constraint, expected), 1e-7)


def test_a_locked_or_freed_robot_steps_as_the_file_that_says_so():
    def arm(root="", elbow='<joint name="elbow" axis="0 1 0"/>', angle=0, term='<joint joint="elbow" coef="2"/>'):
        slack = -2 * angle
        return f"""<mujoco><compiler angle="radian"/><worldbody><geom type="plane" size="1 1 1"/>
        <body pos="0 0 .09">{root}<geom size=".1"/><body pos=".3 0 0" euler="0 {angle} 0">{elbow}<geom size=".05"/>
        <body pos=".2 0 .2"><joint name="wrist" axis="1 0 0" range="-.1 .1"/><geom size=".05" pos="0 .1 0"/>
        </body></body></body></worldbody><actuator><position joint="wrist"/></actuator><tendon>
        <fixed stiffness="3" springlength="{slack}"><joint joint="wrist" coef="1"/>{term}</fixed></tendon></mujoco>"""

    model = compiled(arm("<freejoint/>", "", 0.3, ""))
    plant = jrbd.load_plant(arm(), floating=True, lock={"elbow": 0.3}).replace(tolerance=1e-14)
    xs, us = random_states(model, 20, spread=0.1)
    assert_close(jrbd.plant_step(plant, xs, us, 0.002), mujoco_steps(model, xs, us), 1e-8)


def test_the_plant_of_a_robot_closes_its_loops():
    text = """<mujoco><option integrator="implicitfast"/><worldbody>
    <body name="crank"><joint axis="0 1 0"/><geom size=".1" pos=".2 0 0"/>
    <body name="rod" pos=".4 0 0" euler="10 20 30"><joint type="ball"/><geom size=".1" pos="0 .1 .2"/></body></body>
    <body name="load" pos=".5 .6 0" euler="40 0 10"><freejoint/><geom size=".1"/></body></worldbody><equality>
    <connect body1="rod" anchor="0 .2 .3" solref=".05 .7"/><weld body1="load" body2="rod" anchor=".1 0 0"/>
    <connect body1="crank" body2="load" anchor="0 0 0" active="false"/></equality></mujoco>"""
    model = compiled(text)
    with pytest.warns(jrbd.ModelWarning):
        plant = jrbd.Plant(jrbd.load(text))
    xs, us = random_states(model, 10, spread=0.05)
    assert_close(jrbd.plant_step(plant, xs, np.zeros(plant.nu), 0.002), mujoco_steps(model, xs, us), 1e-8)


def test_one_warning_names_what_is_left_out():
    text = """<mujoco><option noslip_iterations="3" integrator="implicit"/><worldbody><site name="a"/>
    <geom type="cylinder" size=".1 .1" adhesion="1" name="drum"/>
    <body pos="0 0 1"><joint name="j" range="0 1"/><geom type="box" size=".1 .1 .1"/><site name="b" pos=".1 0 0"/>
    </body></worldbody><tendon><spatial name="rope"><site site="a"/><site site="b"/></spatial></tendon>
    <actuator><motor name="winch" tendon="rope"/><muscle name="biceps" joint="j" lengthrange="0 1"/>
    <position name="servo" joint="j"/></actuator></mujoco>"""
    with pytest.warns(jrbd.ModelWarning) as caught:
        plant = jrbd.load_plant(text)
    (message,) = (str(each.message) for each in caught)
    for word in ("noslip_iterations", "'implicit'", "cylinder with box", "drum", "rope", "winch", "biceps"):
        assert word in message
    assert "servo" not in message
    assert (plant.nx, plant.nu) == (3, 3)
    with pytest.warns(jrbd.ModelWarning, match="load_plant"):
        jrbd.load(text)


@pytest.mark.skipif(not SCENES.exists(), reason="needs the shared robots")
def test_cassie_lands_as_in_mujoco():
    path = SCENES / "agility_cassie.xml"
    model, plant = mujoco.MjModel.from_xml_path(str(path)), quiet_plant(path, self_collision=False)
    model.opt.tolerance = 1e-14
    x, u = plant.keyframe("home")
    data = data_at(model, x, u)
    mujoco.mj_step(model, data, 200)
    assert data.ncon
    assert_close(jrbd.rollout(plant, x, np.tile(u, (200, 1)), plant.timestep)[-1, : model.nq], data.qpos, 1e-6)
