"""A robot's collision shapes, and which of them are paired."""

import mujoco
import numpy as np
import pytest
from checks import assert_close

import jrbd

CHAIN = """<robot name="chain">
  <link name="base"><collision><geometry><box size="1 2 3"/></geometry></collision></link>
  <link name="a"><collision name="ball"><origin xyz="1 2 3"/><geometry><sphere radius=".1"/></geometry></collision>
    <collision name="ball"><geometry><capsule radius=".1" length=".2"/></geometry></collision></link>
  <link name="b"><inertial><mass value="1"/><inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial>
    <collision><geometry><mesh filename="nowhere.stl" scale="2 2 2"/></geometry></collision></link>
  <link name="tool"><collision><geometry><cylinder radius=".1" length=".4"/></geometry></collision></link>
  <joint name="1" type="continuous"><parent link="base"/><child link="a"/></joint>
  <joint name="2" type="continuous"><parent link="a"/><child link="b"/></joint>
  <joint name="3" type="fixed"><parent link="b"/><child link="tool"/></joint>
</robot>"""


def named_pairs(robot):
    return {(robot.shapes[i].name, robot.shapes[j].name) for i, j in robot.collision_pairs}


def test_a_urdf_gives_shapes_and_pairs():
    robot = jrbd.load(CHAIN)
    assert [shape[:4] for shape in robot.shapes] == [
        ("base_0", "base", "box", (1, 2, 3)),
        ("ball", "a", "sphere", (0.1,)),
        ("ball_1", "a", "capsule", (0.1, 0.2)),
        ("b_0", "b", "mesh", (2, 2, 2)),
        ("tool_0", "tool", "cylinder", (0.1, 0.4)),
    ]
    assert robot.shape("ball").position == (1, 2, 3)
    assert named_pairs(robot) == {("base_0", "b_0"), ("base_0", "tool_0")}
    assert named_pairs(robot.without_collisions([("tool", "base")])) == {("base_0", "b_0")}
    assert jrbd.load(CHAIN, lock={"2": 0}).collision_pairs.shape == (0, 2)
    with pytest.raises(jrbd.Error, match="Unknown shape 'bal'"):
        robot.shape("bal")
    with pytest.raises(jrbd.Error, match="Unknown frame 'tol'"):
        robot.without_collisions([("tol", "base")])
    with pytest.raises(jrbd.Error, match="pairs of frame names"):
        robot.without_collisions(("tool", "base"))


def test_a_faulty_collision_element_is_named():
    with pytest.warns(jrbd.ModelWarning, match="collision shape is left out.*negative"):
        assert len(jrbd.load(CHAIN.replace("1 2 3", "1 -2 3")).shapes) == 4


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("cone", 1), {}, "Unknown shape 'cone'"),
        (("box", (1, 2)), {}, r"`size` has shape \(2,\)"),
        (("sphere", -1), {}, "negative"),
        (("sphere", 1), {"name": "link_0"}, "duplicate name"),
        (("sphere", 1), {"condim": 2}, "`condim` is 2"),
        (("sphere", 1), {"fricton": 1}, "Unknown option 'fricton'"),
    ],
)
def test_the_builder_refuses_bad_shapes(arguments, options, message):
    builder = jrbd.Builder()
    builder.add_link("link")
    builder.add_shape("link", "sphere", 0.1, friction=0.5)
    with pytest.raises(jrbd.ModelError, match=message):
        builder.add_shape("link", *arguments, **options)
    assert [shape.friction for shape in builder.build().shapes] == [(0.5, 0.005, 0.0001)]


def overlapping_scene(seed):
    """Random trees of spheres that all overlap, so that every pair that MuJoCo tests is a contact."""
    random, bodies, geoms = np.random.default_rng(seed), [], []

    def geom():
        geoms.append(f"g{len(geoms)}")
        contype, conaffinity = random.choice([0, 1, 1, 2, 3], 2)
        return f'<geom name="{geoms[-1]}" size="1" contype="{contype}" conaffinity="{conaffinity}"/>'

    def body(depth, is_mocap=False):
        bodies.append(name := f"b{len(bodies)}")
        joints = ["", "<joint/>", '<joint/><joint type="slide"/>'][0 if is_mocap else random.integers(3)]
        children = "".join(body(depth - 1) for _ in range(random.integers(1, 3) * (depth > 0)))
        return f'<body name="{name}" mocap="{str(is_mocap).lower()}">{joints}{geom()}{geom()}{children}</body>'

    world = geom() + body(3) + body(1) + body(2, is_mocap=True)
    rules = ['<exclude body1="{}" body2="{}"/>'.format(*pair) for pair in random.choice(bodies, (3, 2), False)]
    rules += ['<pair geom1="{}" geom2="{}"/>'.format(*pair) for pair in random.choice(geoms, (6, 2), False)]
    option = f'<option><flag filterparent="{"enable" if seed % 4 else "disable"}"/></option>'
    return f"<mujoco>{option}<worldbody>{world}</worldbody><contact>{''.join(rules)}</contact></mujoco>"


@pytest.mark.parametrize("seed", range(12))
def test_the_pairs_are_those_that_mujoco_tests(seed):
    text = overlapping_scene(seed)
    model = mujoco.MjModel.from_xml_string(text)
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_collision(model, data)
    expected = {tuple(model.geom(g).name for g in sorted(pair)) for pair in data.contact.geom}
    assert named_pairs(jrbd.load(text)) == named_pairs(jrbd.from_mujoco(model)) == expected


SCENE = """<mujoco><default><geom priority="2" material="red"/></default>
<asset><material name="red" rgba="1 0 0 1"/><mesh name="tip" vertex="0 0 0 1 0 0 0 1 0 0 0 2"/></asset>
<worldbody><geom name="floor" type="plane" size="0 0 1" priority="-1" contype="0" conaffinity="0"/>
<body name="box"><freejoint/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
  <geom type="box" size="1 2 3" friction=".3 .2" condim="6" margin=".01" solref=".03 .9" solimp=".8" adhesion="3"/>
  <geom name="seen" size="1" contype="0" conaffinity="0"/>
  <geom name="tip" type="mesh" mesh="tip"/><geom name="fitted" type="capsule" mesh="tip"/></body></worldbody>
<contact><pair geom1="floor" geom2="tip" friction="2 2" condim="4"/>{}</contact></mujoco>"""


def test_geoms_keep_their_contact_parameters_and_meshes():
    robot, model = jrbd.load(SCENE.format("")), mujoco.MjModel.from_xml_string(SCENE.format(""))
    floor, box, tip, fitted = robot.shapes
    assert (box.name, box.size, box.friction, box.condim) == ("box_0", (2, 4, 6), (0.3, 0.2, 0.0001), 6)
    assert (box.margin, box.solref, box.solimp[:2], box.adhesion) == (0.01, (0.03, 0.9), (0.8, 0.95), 3)
    assert (floor.priority, box.priority, robot.visuals[0].color) == (-1, 2, (1, 0, 0, 1))
    assert tip.shape == "mesh" and tip.triangles.vertices.max() == 2
    assert_close(np.array(fitted.size), model.geom("fitted").size[:2] * (1, 2))
    assert named_pairs(robot) == {("floor", "tip")}
    assert not named_pairs(robot.without_collisions([("box", "world")]))


def test_a_pair_of_unknown_geoms_is_named():
    with pytest.warns(jrbd.ModelWarning, match="unknown, ignored: 'toe', 'leg'"):
        jrbd.load(SCENE.format('<pair geom1="floor" geom2="toe"/><exclude body1="box" body2="leg"/>'))
