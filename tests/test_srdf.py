"""What an SRDF adds to a robot."""

import numpy as np
import pytest
from test_shapes import CHAIN, named_pairs

import jrbd

STATES = """<virtual_joint name="mount" type="floating" parent_frame="world" child_link="base"/>
<group_state name="ready" group="arm"><joint name="mount" value="1 2 3 0 0 1 0"/>
  <joint name="1" value="0.5"/></group_state>
<group_state name="ready" group="wrist"><joint name="2" value="-1"/></group_state>
<group_state name="ready" group="other"><joint name="2" value="2"/></group_state>"""


def load(srdf, **options):
    return jrbd.load(CHAIN, srdf=f'<robot name="chain">{srdf}</robot>', **options)


def test_disabled_pairs_are_dropped(tmp_path):
    path = tmp_path / "chain.srdf"
    path.write_text('<robot><disable_collisions link1="tool" link2="base" reason="Never"/></robot>', "utf-16")
    assert named_pairs(jrbd.load(CHAIN, srdf=path)) == {("base_0", "b_0")}
    all_but_one = '<disable_default_collisions link="base"/><enable_collisions link1="tool" link2="base"/>'
    assert named_pairs(load(all_but_one)) == {("base_0", "tool_0")}


def test_states_become_keyframes():
    assert load(STATES).keyframe("ready").tolist() == [0.5, -1]
    assert load(STATES).keyframe("other/ready").tolist() == [0, 2]
    assert load(STATES, lock={"2": 0}).keyframe("ready").tolist() == [0.5]
    for convention, quaternion in (("pinocchio", [0, 0, 1, 0]), ("mujoco", [0, 0, 0, 1])):
        robot = load(STATES, floating=True, convention=convention)
        np.testing.assert_array_equal(robot.keyframe("ready"), [1, 2, 3, *quaternion, 0.5, -1])


@pytest.mark.parametrize(
    ("srdf", "message"),
    [
        ('<disable_collisions link1="tool" link2="bass"/>', "robot lacks, ignored: 'bass'"),
        ('<disable_collision link1="tool" link2="base"/>', "unknown element"),
        ('<group_state name="a"><joint name="9" value="1"/></group_state>', "unknown, ignored: '9'"),
        ('<group_state name="a"><joint name="1" value="0,5"/></group_state>', "left neutral.*not a finite number"),
    ],
)
def test_what_does_not_fit_is_named(srdf, message):
    with pytest.warns(jrbd.ModelWarning, match=message):
        assert len(load(srdf).collision_pairs) == 2


def test_other_files_are_refused():
    with pytest.raises(jrbd.ModelError, match="no SRDF"):
        jrbd.load(CHAIN, srdf=CHAIN)
    with pytest.raises(jrbd.ModelError, match="`link2` is missing"):
        load('<disable_collisions link1="tool"/>')
    with pytest.raises(jrbd.ModelError, match="xacro"):
        load("<xacro:arm/>")
