"""The MJCF loader and `from_mujoco`, against MuJoCo."""

import subprocess
import sys

import mujoco
import numpy as np
import pytest
from loaded_robots import (
    INPUTS,
    assert_close,
    assert_description_matches_mujoco,
    assert_dynamics_match_mujoco,
    assert_same_robot,
    frame_in_body,
    load_quietly,
    mujoco_model,
    real_robot,
)

import jrbd

pytestmark = pytest.mark.filterwarnings("error::jrbd.ModelWarning")

ACCEPTED = sorted(INPUTS.glob("accept/*.xml"))
REAL = [
    "agility_cassie/cassie.xml",
    "franka_emika_panda/panda.xml",
    "kuka_iiwa_14/iiwa14.xml",
    "shadow_hand/right_hand.xml",
    "unitree_g1/g1.xml",
    "unitree_g1/g1_29dof.xml",
    "unitree_go2/scene.xml",
    "universal_robots_ur5e/ur5e.xml",
]
BOX = '<geom type="box" size=".1 .2 .3" pos=".1 0 .2"/>'
INERTIAL = '<inertial pos="0 0 0" mass="2" diaginertia="1 1 1"/>'
ARM = f"""<body name="upper" pos="0 0 1"><joint name="a"/>{BOX}
            <body name="lower" pos="1 0 0"><joint name="b" axis="0 1 0"/>{BOX}</body></body>"""
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def mjcf(bodies=ARM, more=""):
    return f"<mujoco>{more}\n<worldbody>{bodies}</worldbody></mujoco>"


def hinged(inside, joint=""):
    return f'<body name="arm"><joint name="hinge" {joint}/>{inside}</body>'


def test_mujoco_is_imported_on_first_use():
    subprocess.run([sys.executable, "-c", "import sys, jrbd; assert 'mujoco' not in sys.modules"], check=True)


@pytest.mark.parametrize("path", ACCEPTED, ids=lambda path: path.stem)
def test_description_matches_mujoco(path):
    model = mujoco_model(path)
    assert_description_matches_mujoco(jrbd.load(path), model)
    assert_same_robot(jrbd.load(path), jrbd.from_mujoco(model))


@pytest.mark.parametrize("name", REAL)
def test_real_descriptions_match_mujoco(name):
    path = real_robot(f"mjcf/{name}")
    assert_description_matches_mujoco(load_quietly(path), mujoco_model(path))


@pytest.mark.parametrize("path", ACCEPTED, ids=lambda path: path.stem)
def test_dynamics_match_mujoco(path):
    assert_dynamics_match_mujoco(jrbd.load(path), mujoco_model(path))


def test_dynamics_of_a_real_robot_match_mujoco():
    path = real_robot("mjcf/agility_cassie/cassie.xml")
    assert_dynamics_match_mujoco(load_quietly(path), mujoco_model(path), passive=True)


def test_dynamics_of_several_trees_with_springs_and_geared_rotors_match_mujoco():
    bodies = f"""
      <body pos="0 0 1" euler="10 20 30"><joint type="free" stiffness="2" damping=".3" armature=".1"/>{BOX}</body>
      <body pos="1 0 0" euler="30 20 10">{BOX}<body pos="0 1 0" euler="0 40 0">{BOX}
        <joint name="slide" type="slide" pos="1 2 3" axis="1 1 0" ref=".2" springref=".5" stiffness="3"/>
        <joint name="hinge" pos=".1 .2 0" ref="20" springref="-10" stiffness="5" damping="1"/>
        <joint type="ball" pos="0 .3 .1" stiffness="4" damping=".5"/>
      </body></body>"""
    rotor = 'armature=".01" damping=".02"' if hasattr(mujoco.MjModel, "actuator_armature") else ""
    text = mjcf(bodies, f'<option gravity="1 2 -3"/><actuator><motor joint="hinge" gear="7" {rotor}/></actuator>')
    assert_dynamics_match_mujoco(load_quietly(text), mujoco.MjModel.from_xml_string(text), passive=True)


def test_the_pinocchio_convention_reorders_quaternions():
    path = INPUTS / "accept/free_and_ball_unnormalised_quats.xml"
    robot, qpos0 = jrbd.load(path, convention="pinocchio"), mujoco_model(path).qpos0
    assert robot.convention == "pinocchio"
    assert_close(robot._tree.neutral, qpos0[[0, 1, 2, 4, 5, 6, 3, 8, 9, 10, 7, 11]])


def test_floating_is_the_same_as_a_free_joint_on_the_root_body():
    text = mjcf(f'<body name="table">{BOX}</body><body name="base" pos="1 2 3" euler="0 30 0">{{}}{BOX}{ARM}</body>')
    freed = text.format('<freejoint name="root_joint"/>')
    assert_same_robot(jrbd.load(text.format(""), floating=True), jrbd.load(freed))
    assert_same_robot(jrbd.load(freed, floating=True), jrbd.load(freed))


def test_floating_refuses_to_choose_between_robots():
    with pytest.raises(jrbd.ModelError, match="'upper', 'arm'"):
        jrbd.load(mjcf(ARM + hinged(BOX)), floating=True)


@pytest.mark.parametrize("locked", ["root_z", "root_pitch", "hip_pitch"])
def test_locking_one_of_a_bodys_joints_keeps_the_others_dynamics(locked):
    path = INPUTS / "accept/several_joints_per_body.xml"
    whole, robot = jrbd.load(path), jrbd.load(path, lock={locked: 0.4})
    q, index = np.linspace(-1, 1, 4), whole.joint_names.index(locked)
    M = np.asarray(jrbd.crba(whole, np.insert(q, index, 0.4)))
    assert_close(jrbd.crba(robot, q), np.delete(np.delete(M, index, 0), index, 1))


def test_unnamed_things_are_named_after_the_body_or_index():
    bodies = f"""<body name="a"><joint/>{BOX}<site/>
      <body><joint/><joint type="slide"/>{BOX}<body name="c"><joint name="a"/>{BOX}</body></body></body>"""
    robot = jrbd.load(mjcf(bodies, '<keyframe><key qpos="1 2 3 4"/></keyframe>'))
    assert robot.joint_names == ("a_", "body_2_0", "body_2_1", "a")
    assert robot.frame_names == ("world", "a", "body_2", "c")
    assert robot.keyframe("key_0").tolist() == [1, 2, 3, 4]


def test_a_site_named_like_a_body():
    robot = jrbd.load(mjcf(hinged(BOX + '<site name="arm" pos="1 0 0"/><site name="tip" pos="2 0 0"/>')))
    assert [frame_in_body(robot, name)[0, 3] for name in ("arm", "site:arm", "tip", "site:tip")] == [0, 1, 2, 2]


def test_static_bodies_keep_their_frames_under_fusestatic():
    assert "tool" in jrbd.load(mjcf(hinged(f'{BOX}<body name="tool"/>'), '<compiler fusestatic="true"/>')).frame_names


@pytest.mark.parametrize(
    ("actuators", "indices", "limits"),
    [
        ("", [0, 1], [np.inf, np.inf]),
        ('<motor joint="b" gear="-5" ctrlrange="-1 2"/><motor joint="a"/>', [1, 0], [10, np.inf]),
        ('<motor joint="b" gear="2" ctrlrange="-9 9" forcerange="-3 3"/>', [1], [6]),
        ('<position joint="a" kp="9" ctrlrange="-1 1"/>', [0], [np.inf]),
        ('<position joint="a" forcerange="-3 3"/><velocity joint="a" forcerange="-1 1"/>', [0], [4]),
        ('<motor joint="b" ctrlrange="-2 2"/><motor site="s" gear="1 0 0"/>', [0, 1], [np.inf, 2]),
    ],
)
def test_actuators_give_the_inputs_and_their_limits(actuators, indices, limits):
    robot = load_quietly(mjcf(ARM + '<site name="s"/>', f"<actuator>{actuators}</actuator>"))
    assert (robot.actuated_indices.tolist(), robot.input_limit.tolist()) == (indices, limits)


def test_a_joints_force_range_limits_its_input():
    motor = '<actuator><motor joint="hinge" ctrlrange="-9 9"/></actuator>'
    robot = jrbd.load(mjcf(hinged(BOX, 'actuatorfrcrange="-5 5"'), motor))
    assert robot.input_limit == robot.effort_limit == 5


def test_flags_turn_forces_off():
    flags = '<option><flag gravity="disable" frictionloss="disable"/></option>'
    robot = jrbd.load(mjcf(hinged(BOX, 'frictionloss="1" damping="2"'), flags))
    assert (robot.gravity.tolist(), robot.friction, robot.damping) == ([0, 0, 0], 0, 2)


def test_one_warning_names_all_that_is_not_modelled():
    more = """<option viscosity=".1"/>
      <equality><joint name="gears" joint1="a" joint2="b"/></equality>
      <tendon><fixed name="cable"><joint joint="a" coef="1"/></fixed></tendon>
      <actuator><general name="lagging" joint="a" dyntype="filter"/></actuator>"""
    ball = f'<body name="drone" gravcomp="1"><joint name="cone" type="ball" range="0 30"/>{BOX}</body>'
    with pytest.warns(jrbd.ModelWarning) as caught:
        jrbd.load(mjcf(ARM + ball, more))
    (message,) = (str(warning.message) for warning in caught)
    assert all(f"'{name}'" in message for name in ("viscosity", "gears", "cable", "lagging", "drone", "cone"))


@pytest.mark.parametrize(
    ("inertial", "cause", "expected"),
    [
        ('mass="2" diaginertia="1 1 3"', "triangle", [2, 0, 0, 0, 1, 0, 1, 0, 0, 3]),
        ('mass="2" fullinertia="1 1 1 2 0 0"', "not positive", [2, 0, 0, 0, 1, 2, 1, 0, 0, 1]),
        ('mass="2" diaginertia="0 0 0"', "not positive", [2, 0, 0, 0, 0, 0, 0, 0, 0, 0]),
        ('mass="0" diaginertia="1 1 1"', "without mass", [0, 0, 0, 0, 1, 0, 1, 0, 0, 1]),
    ],
)
def test_inertias_that_mujoco_refuses_load_unchanged(inertial, cause, expected):
    with pytest.warns(jrbd.ModelWarning, match=f"{cause}.*'arm'"):
        robot = jrbd.load(mjcf(hinged(f'<inertial pos="0 0 0" {inertial}/>')))
    assert robot.inertia[0].tolist() == expected


def test_an_inertia_is_mended_if_the_file_asks():
    text = mjcf(hinged(INERTIAL.replace("1 1 1", "1 1 4")), '<compiler balanceinertia="true"/>')
    assert jrbd.load(text).inertia[0, [4, 6, 9]].tolist() == [2, 2, 2]


def test_a_massless_moving_body_loads_and_leaves_no_log(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    robot = jrbd.load(mjcf(hinged(ARM), '<compiler settotalmass="10"/>'))
    assert_close(robot.inertia[:, 0], [0, 5, 5])
    assert not robot.inertia[0].any()
    assert not list(tmp_path.iterdir())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("joint", ['range="1 1"', 'range="1 1" limited="true"', 'range="2 1"'])
def test_an_empty_range_is_no_limit(joint):
    with pytest.warns(jrbd.ModelWarning, match="no position limit: 'hinge'"):
        assert jrbd.load(mjcf(hinged(BOX, joint))).upper == np.inf


ASSETS = """<asset>
  <mesh file="shell.obj"/><texture name="t" type="2d" file="t.png"/><material name="paint" texture="t"/>
  <hfield name="hills" file="hills.png" size="1 1 1 1"/><skin file="skin.skn"/></asset>"""
SHELL = '<geom name="shell" type="mesh" mesh="shell" material="paint" {}/>'


@pytest.mark.parametrize(
    ("inside", "more"),
    [
        (INERTIAL + SHELL.format(""), '<contact><pair geom1="shell" geom2="ground"/></contact>'),
        (INERTIAL + '<geom type="capsule" mesh="shell"/>', ""),
        (BOX + SHELL.format('density="0"'), ""),
        (BOX + SHELL.format('mass="0"'), ""),
        (BOX + SHELL.format('group="3"'), '<compiler inertiagrouprange="0 2"/>'),
    ],
)
def test_missing_assets_that_give_no_mass_do_no_harm(inside, more):
    scenery = '<geom name="ground" type="hfield" hfield="hills"/><body><geom type="mesh" mesh="shell"/></body>'
    robot = jrbd.load(mjcf(hinged(inside) + scenery, ASSETS + more))
    np.testing.assert_array_equal(robot.inertia, jrbd.load(mjcf(hinged(inside.rpartition("<geom")[0]))).inertia)


@pytest.mark.parametrize(
    ("inside", "more"),
    [
        (BOX + SHELL.format(""), ""),
        (SHELL.format('mass="1"'), ""),
        (INERTIAL + f"<body>{SHELL.format('')}</body>", ""),
        (INERTIAL + SHELL.format(""), '<compiler inertiafromgeom="true"/>'),
    ],
)
def test_mass_from_a_missing_mesh_is_refused(inside, more):
    with pytest.raises(jrbd.ModelError, match=r"mesh 'shell' \(.*shell.obj\)"):
        jrbd.load(mjcf(hinged(inside), ASSETS + more))


def test_mass_comes_from_a_mesh_that_exists(tmp_path):
    folder = tmp_path / "bras é"
    (folder / "meshes").mkdir(parents=True)
    (folder / "meshes/shell.obj").write_text(TETRAHEDRON)
    (folder / "arm.xml").write_text(mjcf(hinged(SHELL.format("")), '<compiler meshdir="meshes"/>' + ASSETS))
    assert_close(jrbd.load(folder / "arm.xml").inertia[0, :4], np.array([4, 1, 1, 1]) * 1000 / 24, 1e-6)


def test_included_files_may_have_any_encoding_and_be_nested(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "main.XML").write_text(mjcf('<include file="parts\\outer.xml"/>'), "utf-16")
    (tmp_path / "parts/outer.xml").write_text('<mujoco><include file="inner.xml"/></mujoco>', "utf-8-sig")
    arm = ARM.replace("upper", "épaule")
    inner = f'\n<?xml version="1.0" encoding="latin-1"?><mujocoinclude>{arm}</mujocoinclude>'
    (tmp_path / "parts/inner.xml").write_text(inner, "latin-1")
    assert_same_robot(jrbd.load(tmp_path / "main.XML"), jrbd.load(mjcf(arm)))


def test_attached_models_need_no_meshes_either(tmp_path):
    (tmp_path / "arm.xml").write_text(mjcf(hinged(INERTIAL + SHELL.format("")), ASSETS))
    attach = '<replicate count="2" offset="1 0 0"><attach model="m" body="arm" prefix="x/"/></replicate>'
    (tmp_path / "main.xml").write_text(mjcf(attach, '<asset><model name="m" file="arm.xml"/></asset>'))
    robot = jrbd.load(tmp_path / "main.xml")
    assert (robot.joint_names, robot.inertia[:, 0].tolist()) == (("x/hinge0", "x/hinge1"), [2, 2])


@pytest.mark.parametrize(
    ("part", "cause"),
    [
        ('<include file="part.xml"/>', "cycle"),
        ('<include file="absent.xml"/>', "no file .*absent.xml"),
        ('\n\n<body pos="1 2"/>', "'pos'.*line 3 of .*part.xml"),
        ("<body>", "part.xml: Malformed XML"),
    ],
)
def test_a_fault_in_an_included_file_names_it(part, cause, tmp_path):
    (tmp_path / "main.xml").write_text(mjcf('<include file="part.xml"/>'))
    (tmp_path / "part.xml").write_text(f"<mujocoinclude>{part}</mujocoinclude>")
    with pytest.raises(jrbd.ModelError, match=f"main.xml: .*{cause}"):
        jrbd.load(tmp_path / "main.xml")


def test_includes_cannot_multiply_without_bound(tmp_path):
    for level in range(30):
        twice = f'<include file="{level + 1}.xml"/>' * 2
        (tmp_path / f"{level}.xml").write_text(f"<mujoco>{twice}</mujoco>")
    (tmp_path / "30.xml").write_text("<mujoco/>")
    with pytest.raises(jrbd.ModelError, match="limit of 1000 files"):
        jrbd.load(tmp_path / "0.xml")


@pytest.mark.parametrize(
    ("bodies", "cause"),
    [
        (hinged(f"{BOX}<body name='b'>{INERTIAL.replace('2', '-2')}</body>"), "'b'.*negative"),
        (hinged(INERTIAL.replace("2", "NaN")), "<inertial> on line 2.*not a finite number"),
        (hinged(INERTIAL.replace("2", "2,5")), "'mass'.*line 2"),
        (hinged(INERTIAL.replace("2", "${mass}")), "xacro"),
        (hinged(BOX, 'axis="0 0 0"'), "axis.*'hinge'"),
        (hinged(BOX, 'type="screw"'), "screw"),
        (hinged('<geom type="mesh" mesh="absent"/>'), "absent"),
        (ARM + ARM, "repeated name 'upper'"),
        ('<replicate count="1000"><replicate count="1000"><body/></replicate></replicate>', "limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_bad_text_is_refused_on_one_line(bodies, cause):
    with pytest.raises(jrbd.ModelError, match=cause) as caught:
        jrbd.load(mjcf(bodies))
    assert "\n" not in str(caught.value)


def test_from_mujoco_reads_changes_and_keeps_no_tie():
    model = mujoco.MjModel.from_xml_string(mjcf())
    model.body_mass[2], model.dof_damping[0] = 7, 3
    robot = jrbd.from_mujoco(model, actuated=["b"])
    model.dof_damping[0] = 0
    assert (robot.inertia[1, 0], robot.damping[0], robot.actuated_indices.tolist()) == (7, 3, [1])
    with pytest.raises(jrbd.Error, match="MjModel"):
        jrbd.from_mujoco(mjcf())
