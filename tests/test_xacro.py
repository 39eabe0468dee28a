"""A file named `.xacro` is expanded, with no ROS."""

import pytest
from loaded_robots import INPUTS

import jrbd
from jrbd._cli import main

pytestmark = pytest.mark.filterwarnings("error::jrbd.ModelWarning")
PENDULUM = INPUTS / "behave/pendulum.urdf.xacro"
ROOT = '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'
ARM = """<xacro:arg name="heavy" default="false"/><xacro:include filename="parts/link.xacro"/>
  <xacro:property name="masses" value="${xacro.load_yaml('$(find arm_description)/masses.yaml')}"/>
  <xacro:property name="heavy" value="$(arg heavy)"/>
  <link name="base"/><xacro:rod name="$(arg name)" mass="${masses['heavy' if heavy else 'light']}"/>"""
ROD = """<xacro:include filename="$(find common)/inertia.xacro"/><xacro:macro name="rod" params="name mass">
  <link name="${name}"><xacro:ball mass="${mass}"/>
    <visual><geometry><mesh filename="package://arm_description/rod.stl"/></geometry></visual></link>
  <joint name="pivot" type="continuous"><parent link="base"/><child link="${name}"/></joint></xacro:macro>"""
BALL = """<xacro:macro name="ball" params="mass"><inertial><mass value="${mass}"/>
  <inertia ixx="1" ixy="0" ixz="0" iyy="1" iyz="0" izz="1"/></inertial></xacro:macro>"""


def workspace(folder, light=1):
    """A package in a folder of another name, which needs a second package from elsewhere."""
    files = {
        "source/checkout/package.xml": "<package><name>arm_description</name></package>",
        "source/checkout/masses.yaml": f"light: {light}\nheavy: 5",
        "source/checkout/rod.stl": "",
        "source/checkout/urdf/arm.urdf.xacro": "\ufeff<!-- é -->" + ROOT.format(ARM),
        "source/checkout/urdf/parts/link.xacro": ROOT.format(ROD),
        "elsewhere/common/inertia.xacro": ROOT.format(BALL),
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder / "source/checkout/urdf/arm.urdf.xacro", folder / "elsewhere"


def test_only_a_file_so_named_is_expanded(tmp_path):
    assert jrbd.load(PENDULUM).inertia[:, 0].tolist() == [2]
    (tmp_path / "pendulum.urdf").write_text(PENDULUM.read_text())
    for source in (tmp_path / "pendulum.urdf", PENDULUM.read_text()):
        with pytest.raises(jrbd.ModelError, match=r"unexpanded xacro.*`\.xacro`"):
            jrbd.load(source)
    with pytest.raises(jrbd.Error, match="`arguments` are for"):
        jrbd.load(tmp_path / "pendulum.urdf", arguments={"m": 1})


def test_packages_includes_and_arguments(tmp_path):
    for light in (1, 2):  # The second load must not find the first one's packages.
        path, elsewhere = workspace(tmp_path / str(light), light)
        robot = jrbd.load(path, mesh_paths=elsewhere, arguments={"name": "rod"})
        assert (robot.body_names, robot.inertia[0, 0]) == (("rod",), light)
        assert robot.visuals[0].file == str(path.parents[1] / "rod.stl")
    assert jrbd.load(path, mesh_paths=elsewhere / "common", arguments={"name": "a", "heavy": True}).inertia[0, 0] == 5
    with pytest.warns(jrbd.ModelWarning, match="never asks for, ignored: 'haevy'"):
        jrbd.load(path, mesh_paths=elsewhere, arguments={"name": "rod", "haevy": True})


def test_a_failure_names_its_cause(tmp_path):
    path, elsewhere = workspace(tmp_path)
    with pytest.raises(jrbd.ModelError, match=r"package 'common' is not found.*`mesh_paths`"):
        jrbd.load(path, arguments={"name": "rod"})
    with pytest.raises(jrbd.ModelError, match=r"argument name.*`arguments`"):
        jrbd.load(path, mesh_paths=elsewhere)
    path.write_text(ROOT.format('<link name="${1 / 0}"/>'))
    with pytest.raises(jrbd.ModelError, match="division by zero"):
        jrbd.load(path)


def test_the_command_line_passes_arguments(tmp_path, capsys):
    path, elsewhere = workspace(tmp_path)
    assert main(["info", str(path), "name:=rod", "--mesh-path", str(elsewhere), "--argument", "heavy=true"]) == 0
    assert "Moving mass 5 kg" in capsys.readouterr().out
