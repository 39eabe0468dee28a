"""Visuals, their poses and their meshes, against Pinocchio and MuJoCo."""

import pickle
import shutil
import subprocess
import sys

import jax
import mujoco
import numpy as np
import pinocchio as pin
import pytest
import trimesh
from checks import assert_close, assert_differentiable
from loaded_robots import EXAMPLE_ROBOTS, load_quietly
from scipy.spatial import KDTree

import jrbd

pytestmark = pytest.mark.filterwarnings("error::jrbd.ModelWarning")

PACKAGES = str(EXAMPLE_ROBOTS.parent.parent)
TETRAHEDRON = "v 0 0 0\nv 1 0 0\nv 0 2 0\nv 0 0 3\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
SPHERE = '<geometry><sphere radius="1"/></geometry>'


def urdf(*visuals, more=""):
    inside = "".join(f"<visual>{visual}</visual>" for visual in visuals)
    return f'<robot>{more}<link name="shell">{inside}</link></robot>'


def mesh_named(name, more=""):
    return f'<geometry><mesh filename="{name}" {more}/></geometry>'


def write(path, text=TETRAHEDRON):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def assert_same_points(ours, theirs, tolerance):
    assert max(KDTree(ours).query(theirs)[0].max(), KDTree(theirs).query(ours)[0].max()) < tolerance


def volume(vertices, faces):
    """Positive only if the faces look outwards."""
    return np.linalg.det(np.asarray(vertices)[faces]).sum() / 6


def test_the_viewer_packages_are_imported_on_first_use():
    code = f"""import sys, jrbd, jrbd._cli
jrbd.visual_mesh(jrbd.robots.panda()), jrbd.load({urdf(mesh_named("a.stl"))!r})
assert not {{'viser', 'trimesh'}} & sys.modules.keys()"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "name", ["ur_description/urdf/ur5_robot.urdf", "finger_edu_description/robots/finger_edu.urdf"], ids=["dae", "stl"]
)
def test_urdf_poses_and_vertices_match_pinocchio(name):
    path = EXAMPLE_ROBOTS / name
    robot, model = load_quietly(path), pin.buildModelFromUrdf(str(path))
    shapes = pin.buildGeomFromUrdf(model, str(path), pin.GeometryType.VISUAL, package_dirs=[PACKAGES])
    q, placed = np.random.default_rng(0).uniform(-1, 1, robot.nq), pin.GeometryData(shapes)
    pin.updateGeometryPlacements(model, model.createData(), shapes, placed, q)
    (positions, rotations), mesh = jrbd.visual_poses(robot, q), jrbd.visual_mesh(robot)
    vertices = np.asarray(jrbd.visual_vertices(robot, q, mesh))
    assert len(robot.visuals) == shapes.ngeoms
    for i, visual in enumerate(robot.visuals):
        pose = placed.oMg[shapes.getGeometryId(visual.name)]
        assert_close((positions[i], rotations[i]), (pose.translation, pose.rotation), 1e-8)
    # Pinocchio reads a mesh's vertices only for collisions, so they are asked of its loader.
    for i, visual in enumerate(robot.visuals):
        index = shapes.getGeometryId(visual.name)
        shape, pose = shapes.geometryObjects[index], placed.oMg[index]
        theirs = pin.coal.MeshLoader().load(shape.meshPath, shape.meshScale).vertices()
        assert_same_points(vertices[mesh.visual_indices == i], theirs @ pose.rotation.T + pose.translation, 1e-5)


MJCF = """<mujoco><compiler meshdir="parts" {compiler}/>
  <default><default class="painted"><geom material="red"/><material rgba="0 0 1 .5"/></default></default>
  <asset>
    <material name="red" rgba="1 0 0 1"/><material name="blue" class="painted"/>
    <mesh name="plain" file="wedge.obj"/><mesh name="binary" file="wedge.msh"/><mesh name="cad" file="wedge.stl"/>
    <mesh name="odd" file="wedge.obj" scale=".5 -2 1" refpos=".1 .2 .3" refquat="1 2 3 4"/>
    <mesh name="hull" vertex="0 0 0  1 0 0  0 2 0  0 0 3  1 1 1" scale="2 1 1"/>
  </asset>
  <worldbody><geom name="floor" type="plane" size="2 3 1"/>
    <body name="upper" pos="0 0 1" euler="10 20 30"><freejoint/>
      <geom name="heavy" type="mesh" mesh="odd" pos=".1 0 0" euler="0 40 0" class="painted"/>
      <geom name="rod" type="capsule" fromto="0 0 0 .1 .2 .3" size=".05" material="blue" priority="7"/>
      <geom name="hidden" size="1" group="3"/><geom name="clear" size="1" rgba="1 1 1 0"/>
      <body name="lower" pos="1 0 0"><joint type="ball" pos="0 .1 0"/>
        <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
        <frame euler="0 0 70" pos="0 0 .2"><geom name="light" type="mesh" mesh="odd" euler="50 0 0"/></frame>
        <geom name="plain" type="mesh" mesh="plain" class="painted" rgba="0 1 0 1"/>
        <geom name="binary" type="mesh" mesh="binary"/><geom name="cad" type="mesh" mesh="cad"/>
        <body name="fixed" pos="0 1 0" euler="5 0 0"><geom name="hull" type="mesh" mesh="hull" mass="0"/>
          <geom name="box" type="box" size=".1 .2 .3" euler="0 0 20"/><geom name="ball" size=".2" pos="0 0 1"/>
          <geom name="can" type="cylinder" size=".1 .4"/><geom name="egg" type="ellipsoid" size=".1 .2 .3"/>
  </body></body></body></worldbody></mujoco>"""


@pytest.mark.parametrize(("way", "compiler"), [("load", ""), ("load", 'alignfree="true"'), ("from_mujoco", "")])
def test_mjcf_visuals_match_mujoco(way, compiler, tmp_path):
    wedge = trimesh.load_mesh(write(tmp_path / "parts/wedge.obj"))
    wedge.export(tmp_path / "parts/wedge.stl")
    arrays = np.array([4, 0, 0, 4], "<i4"), wedge.vertices.astype("<f4"), wedge.faces.astype("<i4")
    (tmp_path / "parts/wedge.msh").write_bytes(b"".join(x.tobytes() for x in arrays))
    path = write(tmp_path / "arm.xml", MJCF.format(compiler=compiler))
    model = mujoco.MjModel.from_xml_path(str(path))
    robot, data = jrbd.load(path) if way == "load" else jrbd.from_mujoco(model), mujoco.MjData(model)
    data.qpos = q = np.random.default_rng(0).normal(size=model.nq)
    mujoco.mj_kinematics(model, data)
    (positions, rotations), mesh = jrbd.visual_poses(robot, q), jrbd.visual_mesh(robot)
    vertices, visuals = np.asarray(jrbd.visual_vertices(robot, q, mesh)), {v.name: v for v in robot.visuals}

    assert visuals.keys() == {model.geom(g).name for g in range(model.ngeom)} - {"hidden", "clear"}
    for i, visual in enumerate(robot.visuals):
        g, own = model.geom(visual.name).id, vertices[mesh.visual_indices == i]
        position, rotation = data.geom_xpos[g], data.geom_xmat[g].reshape(3, 3)
        if visual.shape != "mesh" or way == "from_mujoco":
            assert_close((positions[i], rotations[i]), (position, rotation))
        if visual.shape == "mesh":
            m = model.geom_dataid[g]
            theirs = model.mesh_vert[model.mesh_vertadr[m] :][: model.mesh_vertnum[m]]
            assert_same_points(own, theirs @ rotation.T + position, 1e-5)  # MuJoCo's are float32.
            assert volume(vertices, mesh.faces[mesh.visual_indices[mesh.faces[:, 0]] == i]) > 0
        elif visual.shape != "plane":
            assert_close(abs((own - position) @ rotation).max(0), model.geom_aabb[g, 3:])
    assert visuals["floor"].size == (4, 6)
    colors = [visuals[name].color for name in ("heavy", "rod", "plain", "box")]
    assert colors == [(1, 0, 0, 1), (0, 0, 1, 0.5), (0, 1, 0, 1), (0.5, 0.5, 0.5, 1)]


def test_attached_models_keep_their_own_materials_and_meshes(tmp_path):
    model = '<mujoco><asset><material name="paint" rgba="{}"/>{}</asset><worldbody>{}</worldbody></mujoco>'
    geom = '<body name="b"><geom type="mesh" mesh="w" material="paint" mass="0"/></body>'
    wedge = write(tmp_path / "arm/w.obj")
    write(tmp_path / "arm/arm.xml", model.format("1 0 0 1", '<mesh file="w.obj"/>', geom))
    bodies = '<geom size="1" material="paint"/><replicate count="2"><attach model="m" body="b" prefix="x"/></replicate>'
    main = write(tmp_path / "main.xml", model.format("0 1 0 1", '<model name="m" file="arm/arm.xml"/>', bodies))
    found = [(visual.frame, visual.color[0], visual.file) for visual in jrbd.load(main).visuals]
    assert found == [("world", 0, None), ("xb0", 1, str(wedge)), ("xb1", 1, str(wedge))]


@pytest.mark.parametrize(
    ("shape", "size", "expected"),
    [
        ("box", (1, 2, 3), 6),
        ("sphere", 2, 32 / 3 * np.pi),
        ("cylinder", (2, 3), 12 * np.pi),
        ("capsule", (1, 3), 13 / 3 * np.pi),
        ("ellipsoid", (1, 2, 3), 8 * np.pi),
    ],
)
def test_shapes_enclose_their_volume(shape, size, expected):
    builder = jrbd.Builder()
    builder.add_link("link")
    builder.add_visual("link", shape, size)
    mesh = jrbd.visual_mesh(builder.build())
    assert 0.98 * expected < volume(mesh.vertices, mesh.faces) < 1.0001 * expected  # 32 sides fall short of a circle.


def test_urdf_materials_are_found_by_name():
    red, blue = '<material name="red"><color rgba="1 0 0 1"/></material>', '<color rgba="0 0 1 .5"/>'
    uses = [f'{SPHERE}<material name="{name}"/>' for name in ("red", "blue", "Gazebo/Grey")]
    robot = jrbd.load(urdf(*uses, f'{SPHERE}<material name="blue">{blue}</material>', more=red))
    assert [visual.color for visual in robot.visuals] == [(1, 0, 0, 1), (0, 0, 1, 0.5), None, (0, 0, 1, 0.5)]
    assert [visual.name for visual in robot.visuals] == [f"shell_{i}" for i in range(4)]


@pytest.mark.parametrize(
    ("visual", "cause"),
    [
        ("", "no <geometry>"),
        ("<geometry/>", "0 shapes"),
        ("<geometry><cone/></geometry>", "Unknown shape 'cone'"),
        ('<geometry><box size="1 2"/></geometry>', "expected 3"),
        ('<geometry><sphere radius="-1"/></geometry>', "negative"),
        ('<geometry><sphere radius="${r}"/></geometry>', "xacro"),
        (f"{SPHERE}<xacro:insert_block/>", "xacro"),
        (f'{SPHERE}<origin xyz="0 nan 0"/>', "not a finite number"),
        ("<geometry><mesh/></geometry>", "`filename` is missing"),
    ],
)
def test_a_faulty_visual_is_left_out_with_its_cause(visual, cause):
    with pytest.warns(jrbd.ModelWarning, match=f"left out.*{cause}.*'shell'"):
        assert [v.shape for v in jrbd.load(urdf(visual, SPHERE)).visuals] == ["sphere"]


def test_faulty_colours_and_materials_do_not_refuse_a_robot():
    with pytest.warns(jrbd.ModelWarning, match="colour"):
        assert jrbd.load(urdf(f'{SPHERE}<material><color rgba="255 0 0"/></material>')).visuals[0].color is None
    assets = '<material name="a" rgba="red"/><material name="a" class="absent"/><mesh name="flat" vertex="0 0 0"/>'
    geoms = '<geom size="1" material="absent" rgba="nan 1"/><geom type="mesh" mesh="flat"/>'
    with pytest.warns(jrbd.ModelWarning, match="no colour"):
        robot = jrbd.load(f"<mujoco><asset>{assets}</asset><worldbody>{geoms}</worldbody></mujoco>")
    with pytest.raises(jrbd.Error, match="enclose no volume"):
        jrbd.visual_mesh(robot)


@pytest.mark.parametrize(
    ("name", "place", "folder"),
    [
        ("../meshes/a.obj", "arm/meshes/a.obj", None),
        ("..\\meshes\\a.obj", "arm/meshes/a.obj", None),
        ("file://{}/b/a.obj", "b/a.obj", None),
        ("package://arm/meshes/a.obj", "arm/meshes/a.obj", None),
        ("package://declared/meshes/a.obj", "arm/meshes/a.obj", None),
        ("package://hand/a.obj", "hand/a.obj", None),
        ("package://hand/a.obj", "ros/share/hand/a.obj", None),
        ("package://hand/a.obj", "far/hand/a.obj", "far"),
        ("package://hand/meshes/a.obj", "far/meshes/a.obj", "far"),
        ("/elsewhere/meshes/a.obj", "far/a.obj", "far"),
    ],
)
def test_mesh_files_are_found(name, place, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "ros"))
    write(tmp_path / "arm/package.xml", "<package><name>declared</name></package>")
    path, mesh = write(tmp_path / "arm/urdf/arm.urdf", urdf(mesh_named(name.format(tmp_path)))), write(tmp_path / place)
    assert jrbd.load(path, mesh_paths=folder and tmp_path / folder).visuals[0].file == str(mesh.resolve())


def test_search_folders_serve_mjcf_and_must_exist(tmp_path):
    text = '<mujoco><asset><mesh file="x/a.obj"/></asset><worldbody><body><joint/><geom type="mesh" mesh="a"/>'
    write(tmp_path / "a.obj")
    assert_close(jrbd.load(text + "</body></worldbody></mujoco>", mesh_paths=[tmp_path]).inertia[0, 0], 1000, 1e-6)
    with pytest.raises(jrbd.Error, match=r"no folder .*absent"):
        jrbd.load(urdf(), mesh_paths=[tmp_path / "absent"])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [("a.obj", None, "no file"), ("a.dae", "<broken", "cannot be read"), ("a.obj", "v 0 0 0", "no triangles")],
)
def test_a_mesh_that_cannot_be_read_is_an_error_unless_skipped(name, text, cause, tmp_path):
    if text:
        write(tmp_path / name, text)
    robot = jrbd.load(urdf(mesh_named(tmp_path / name), SPHERE))
    with pytest.raises(jrbd.Error, match=f"'shell_0'.*{cause}.*mesh_paths"):
        jrbd.visual_mesh(robot)
    assert set(jrbd.visual_mesh(robot, skip_missing=True).visual_indices) == {1}


def test_the_extra_is_named_when_it_is_missing(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "trimesh", None)
    monkeypatch.setitem(sys.modules, "viser", None)
    for call in (jrbd.Viewer, lambda: jrbd.visual_mesh(jrbd.load(urdf(mesh_named(write(tmp_path / "a.obj")))))):
        with pytest.raises(ImportError, match="`viewer` extra"):
            call()


def test_two_loads_share_their_code_however_the_path_is_spelt(tmp_path, monkeypatch):
    write(tmp_path / "a.obj")
    path = write(tmp_path / "urdf/arm.urdf", urdf(mesh_named("../a.obj"), mesh_named("absent.stl")))
    monkeypatch.chdir(path.parent)
    robot = jrbd.load(path)
    assert robot._tree == jrbd.load("../urdf/arm.urdf")._tree == pickle.loads(pickle.dumps(robot))._tree
    assert robot._tree != jrbd.load(shutil.copy(path, tmp_path))._tree


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        (("link", "cube", 1), {}, "Unknown shape 'cube'"),
        (("link", "box", 1), {}, r"shape \(\), expected \(3,\)"),
        (("link", "sphere"), {}, "`size` is None"),
        (("link", "mesh"), {}, "either `file` or `vertices`"),
        (("link", "sphere", 1), {"file": "a.stl"}, "other shapes neither"),
        (("link", "sphere", 1), {"color": (255, 0, 0)}, "from 0 to 1"),
        (("link", "mesh"), {"vertices": np.eye(3), "faces": [[0, 1, 3]]}, "not among the 3 vertices"),
        (("lnk", "sphere", 1), {}, "Unknown frame 'lnk'"),
    ],
)
def test_the_builder_refuses_a_bad_visual(arguments, options, cause):
    builder = jrbd.Builder()
    builder.add_link("link")
    with pytest.raises(jrbd.ModelError, match=cause):
        builder.add_visual(*arguments, **options)
        builder.build()


@pytest.mark.parametrize("make", [jrbd.robots.cartpole, jrbd.robots.panda, jrbd.robots.go2])
def test_every_body_of_a_built_in_robot_is_drawn(make):
    robot = make()
    assert {robot._tree.frames[robot.frame_index(v.frame)].body for v in robot.visuals} >= set(range(robot.nb))


def test_vertices_follow_the_base_and_the_geometry_in_batches():
    robot, qs = jrbd.robots.cartpole(), np.random.default_rng(0).normal(size=(3, 2))
    mesh, R = jrbd.visual_mesh(robot), np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]])
    vertices, bases = jrbd.visual_vertices(robot, qs, mesh), np.arange(6.0).reshape(2, 1, 3)
    assert_close(jax.jit(jrbd.visual_vertices)(robot, qs[1], mesh), vertices[1])
    assert_close(jrbd.visual_vertices(robot.with_base(bases, R), qs, mesh), vertices @ R.T + bases[:, None])
    assert jrbd.visual_vertices(robot, np.float32(qs[0]), mesh).dtype == np.float32

    def raised(height, q):
        geometry = robot.geometry._replace(joint_positions=robot.geometry.joint_positions + height * np.outer(*up))
        return jrbd.visual_vertices(robot.with_geometry(geometry), q, mesh)

    up, is_pole = ((0, 1), (0, 0, 1)), np.array([v.frame == "pole" for v in robot.visuals])[mesh.visual_indices]
    assert_close(raised(0.5, qs[0]), vertices[0] + 0.5 * np.outer(is_pole, up[1]))
    assert_differentiable(raised, np.array(0.5), qs[0])


def test_a_robot_without_visuals_and_a_mesh_of_another():
    robot = jrbd.load(urdf())
    mesh = jrbd.visual_mesh(robot)
    assert [x.shape for x in jrbd.visual_poses(robot, [])] == [(0, 3), (0, 3, 3)]
    assert jrbd.visual_vertices(robot, [], mesh).shape == mesh.faces.shape == (0, 3)
    with pytest.raises(jrbd.Error, match="not made from the visuals of robot 'cartpole'"):
        jrbd.visual_vertices(jrbd.robots.cartpole(), [0, 0], mesh)
