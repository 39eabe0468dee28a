"""The URDF loader, against Pinocchio and on files as people really write and save them."""

import re

import numpy as np
import pytest
from loaded_robots import (
    EXAMPLE_ROBOTS,
    INPUTS,
    assert_description_matches_pinocchio,
    assert_dynamics_match_pinocchio,
    followers_in,
    load_quietly,
    pinocchio_model,
    real_robot,
)

import jrbd

ACCEPTED = sorted(path for path in INPUTS.glob("accept/*.urdf") if ".clean" not in path.name)
INERTIAL = '<inertial><mass value="2"/><inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>'
LIMIT = '<limit lower="-1" upper="2" effort="3" velocity="4"/>'


def urdf(joint=LIMIT, link=INERTIAL, kind="revolute", more=""):
    return f"""<robot name="bras">
      <link name="base"/>
      <link name="arm">{link}</link>
      <joint name="épaule" type="{kind}"><parent link="base"/><child link="arm"/>{joint}</joint>
      {more}
    </robot>"""


def follower(name, inside):
    ends = f'<parent link="arm"/><child link="{name}"/>'
    return f'<link name="{name}">{INERTIAL}</link><joint name="{name}" type="revolute">{ends}{inside}</joint>'


def readable_twin(path):
    twin = path.with_suffix(".clean.urdf")
    return twin if twin.exists() else path


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize("path", ACCEPTED, ids=lambda path: path.stem)
def test_description_matches_pinocchio(path, floating):
    path = readable_twin(path)
    robot = load_quietly(path, floating=floating, mimic=False)
    assert_description_matches_pinocchio(robot, pinocchio_model(path, floating))


def test_every_example_robot_matches_pinocchio():
    paths = [path for path in EXAMPLE_ROBOTS.rglob("*.urdf") if path.name != "ur3.urdf"]  # That one is a stub.
    assert len(paths) > 50
    for path in paths:
        if path.name != "alex_psyonic_hands.urdf":  # Its followers name joints that do not exist.
            load_quietly(path)
        assert_description_matches_pinocchio(load_quietly(path, mimic=False), pinocchio_model(path))


@pytest.mark.parametrize("path", ACCEPTED, ids=lambda path: path.stem)
def test_dynamics_match_pinocchio(path):
    # Pinocchio reads a follower before its leader as long as it is not asked to fold it.
    model = pinocchio_model(path if "mimic" in path.name else readable_twin(path))
    assert_dynamics_match_pinocchio(load_quietly(path), model, followers_in(path))


@pytest.mark.parametrize(("name", "floating"), [("panda.urdf", False), ("go2.urdf", True)])
def test_real_robots_match_pinocchio(name, floating):
    path = real_robot(name)
    model = pinocchio_model(path, floating)
    assert_description_matches_pinocchio(load_quietly(path, floating=floating, mimic=False), model)
    assert_dynamics_match_pinocchio(load_quietly(path, floating=floating), model, followers_in(path))


@pytest.mark.parametrize("path", sorted(INPUTS.glob("refuse/*")), ids=lambda path: path.stem)
def test_refusal_names_the_file_and_the_cause(path):
    word = re.match(r"<!-- must name: (.*?) -->", path.read_text())[1]
    with pytest.raises(jrbd.ModelError) as caught:
        jrbd.load(path)
    assert str(caught.value).startswith(f"{path}: ")
    assert word in str(caught.value).removeprefix(str(path))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (urdf(kind="revolut"), "'revolute'"),
        (urdf('<origin xyz="1 2"/>'), "holds 2 numbers"),
        (urdf('<origin xyz="1 2 1e999"/>'), "not a finite number"),
        (urdf('<origin xyz="1 2 1_0"/>'), "not a finite number"),
        (urdf('<mimic joint="épaule"/>'), "loop"),
        (urdf(link="<inertial><origin/></inertial>"), "no <mass>"),
        (urdf(link=INERTIAL.replace('iyy="1"', "")), "`iyy` is missing"),
        ('<robot><link name="world"/><xacro:arm parent="world"/></robot>', "<xacro:arm> on line 1 is unexpanded"),
        (urdf(more='<link name="foot"/><xacro:leg name="left"/>'), "<xacro:leg> 'left'"),
        (urdf(more='<xacro:macro name="leg"><link name="foot"/></xacro:macro><xacro:leg/>'), "<xacro:leg>"),
        (urdf(more='<xacro:if value="1"><link name="foot"/></xacro:if>'), "<xacro:if>"),
        (urdf(more='<link name="b"/><drake:joint name="ball"><child link="b"/></drake:joint>'), "Drake's own"),
        ('<robot name="r"><disable_collisions link1="a" link2="b"/></robot>', "an SRDF"),
        ("<svg/>", "expected <robot>"),
        ("<robot/>", "no links"),
        ("", "Malformed XML"),
        ('<!DOCTYPE r [<!ENTITY a "aaaa">]><robot name="&a;"/>', "entit"),
        ("<robot>" + "<a>" * 2000, "nested deeper"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_text_is_refused(text, cause):
    with pytest.raises(jrbd.ModelError, match=cause):
        jrbd.load(text)


def test_all_that_is_untidy_gives_one_warning_at_the_caller():
    text = urdf('<limit lower="1" upper="1"/><orign xyz="0 0 1"/>', INERTIAL.replace('izz="1"', 'izz="3"'))
    with pytest.warns(jrbd.ModelWarning) as caught:
        robot = jrbd.load(text)
    assert [warning.filename for warning in caught] == [__file__]
    assert all(word in str(caught[0].message) for word in ("triangle", "'arm'", "`lower` equal", "'origin' meant"))
    assert robot.inertia[0, 9] == 3
    assert (robot.lower, robot.upper, robot.effort_limit) == (-np.inf, np.inf, np.inf)


def test_a_followers_passive_terms_go_to_its_leader():
    inside = '<mimic joint="épaule" multiplier="-2"/><dynamics damping="1" friction="1"/><limit lower="-5" upper="3"/>'
    robot = jrbd.load(urdf(LIMIT + '<dynamics damping="0.5"/>', more=follower("finger", inside)))
    assert (robot.joint_names, robot.body_names) == (("épaule",), ("arm", "finger"))
    assert (robot.damping, robot.friction, robot.lower, robot.upper) == (4.5, 2, -1, 2)


def test_lock_welds_followers_too():
    text = urdf(more=follower("finger", '<mimic joint="épaule"/>') + follower("thumb", LIMIT))
    assert jrbd.load(text, lock={"épaule": 0.3}).body_names == ("thumb",)
