"""The viewer, from Python and in headless Chromium. Each test serves its own page on 127.0.0.1."""

import contextlib
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import urllib.request

import jax
import mujoco
import numpy as np
import pytest
from checks import assert_close
from loaded_robots import INPUTS
from PIL import Image

import jrbd
from jrbd._cli import main

pytestmark = pytest.mark.filterwarnings("error::jrbd.ModelWarning")

WIDTH, HEIGHT = 820, 420
PATIENCE = 180  # Seconds after which a wait counts as a hang. Without a GPU, a frame can take long.
BALL = '<collision><geometry><sphere radius=".05"/></geometry></collision>'
MASS = '<inertial><mass value="1"/><inertia ixx="1" iyy="1" izz="1" ixy="0" ixz="0" iyz="0"/></inertial>'
MESHLESS = f"""<robot name="arm"><link name="base"/>
  <link name="boom">{MASS}<visual><geometry><mesh filename="package://absent/boom.stl"/></geometry></visual></link>
  <link name="tip"/>
  <joint name="swing" type="continuous"><parent link="base"/><child link="boom"/><origin xyz="0 0 .5"/></joint>
  <joint name="end" type="fixed"><parent link="boom"/><child link="tip"/><origin xyz="0 .5 0"/></joint></robot>"""

BRICKS = """<mujoco><worldbody><geom name="floor" type="plane" size="1 1 1" pos="0 0 -.5" rgba=".4 .4 .4 1"/>
  <body pos="0 0 -.451"><freejoint/><geom type="box" size=".1 .1 .05" rgba="0 0 1 1"/></body>
  <body pos=".03 0 -.352"><joint name="lift" type="slide"/><geom size=".05" group="3"/></body></worldbody>
  <actuator><motor joint="lift"/></actuator></mujoco>"""


@pytest.fixture
def viewer():
    with jrbd.Viewer(port=0) as viewer:
        # Shadows and the endless grid are most of the work of drawing without a GPU.
        viewer.server.scene.configure_default_lights(cast_shadow=False)
        viewer._grid.visible = False
        yield viewer


@contextlib.contextmanager
def browse(viewer):
    """The viewer's page, which must raise no error and ask nothing of any other address."""
    playwright = pytest.importorskip("playwright.sync_api")
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("no Chromium on PATH: `apt-get install chromium`")
    flags = "quic", "background-networking", "component-update", "sync"
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=path, args=["--enable-unsafe-swiftshader", *(f"--disable-{flag}" for flag in flags)]
        )
        page, faults = browser.new_page(viewport={"width": WIDTH, "height": HEIGHT}), []
        page.set_default_timeout(1000 * PATIENCE)
        page.on("pageerror", lambda error: faults.append(error))
        page.route(lambda url: not url.startswith(viewer.url), lambda route: (faults.append(route), route.abort()))
        page.goto(f"{viewer.url}/?fixedDpr=0.5")  # A quarter of the pixels to draw.
        page.add_style_tag(content=".mantine-Notifications-root { display: none }")  # That there is no GPU.
        yield page
        browser.close()
        assert not faults


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def canvas(page):
    return page.locator("canvas").first.bounding_box()


def pixels(page):
    """Red, green and blue of the scene."""
    image = page.screenshot(clip=canvas(page))
    return np.asarray(Image.open(io.BytesIO(image)).convert("RGB"), int).transpose(2, 0, 1)


def number_box(page, label):
    return page.locator(f"xpath=//label[.='{label}']/ancestor::*[.//input][1]").locator("input:visible")


def enter(page, label, value):
    number_box(page, label).fill(str(value))
    number_box(page, label).press("Enter")


def test_sliders_and_the_handle_move_the_robot_in_a_browser(viewer):
    robot = jrbd.robots.panda()
    arm = viewer.add_robot(robot)
    viewer.add_controls(arm)

    def tool():
        return jrbd.kinematics(robot, arm.q).world_transform("panda_hand_tcp")

    # The camera looks along y, so that the world's x is to the right, and the tool is at the centre of the canvas.
    start, camera, distance = np.array(tool()), viewer.server.initial_camera, 0.8
    camera.look_at = start[:3, 3]
    camera.position = camera.look_at - (0, distance, 0)
    scale = HEIGHT / 2 / np.tan(camera.fov / 2) / distance
    with browse(viewer) as page:
        page.get_by_text("Drag the handle").wait_for()
        until(lambda: canvas(page)["width"] <= number_box(page, "panda_joint1").bounding_box()["x"])
        x = canvas(page)["width"] / 2 + 0.09 * scale  # On the handle's red arrow.
        until(lambda: np.subtract(*pixels(page)[:2, HEIGHT // 2 - 2 : HEIGHT // 2 + 2, round(x)]).max() > 80)
        page.mouse.move(x, HEIGHT / 2)
        page.mouse.down()
        page.mouse.move(x + 0.1 * scale, HEIGHT / 2, steps=2)
        page.mouse.up()
        until(lambda: abs(tool()[0, 3] - start[0, 3] - 0.1) < 0.005)
        assert_close(np.array(tool())[:3, :3], start[:3, :3], 0.01)
        page.get_by_text("Target reached.").wait_for()
        until(lambda: abs(float(number_box(page, "panda_joint4").input_value()) - arm.q[3]) < 1e-3)

        expected = np.r_[1.25, arm.q[1:]]
        enter(page, "panda_joint1", 1.25)
        until(lambda: (arm.q == expected).all())

        box = number_box(page, "panda_joint1")
        enter(page, "panda_joint1", 45)
        until(lambda: arm.q[0] == float(box.input_value()) == robot.upper[0])
        enter(page, "panda_joint1", "")
        until(lambda: box.input_value() == str(robot.upper[0]))
        page.get_by_text("-3.07 rad").wait_for()
        page.get_by_text("Home pose").click()
        until(lambda: (arm.q == robot.keyframe("home")).all() and box.input_value() == "0")
        assert page.title() == "panda · jrbd"

        # In a narrow window, the view is as wide as it was high.
        page.set_viewport_size({"width": 640, "height": HEIGHT})
        (own,) = (client.camera for client in viewer.server.get_clients().values())
        until(lambda: own.aspect < 0.7 and np.isclose(np.tan(own.fov / 2) * own.aspect, np.tan(camera.fov / 2)))


def test_a_browser_shows_terrain_a_ghost_a_skeleton_and_playback(viewer):
    robot = jrbd.load(MESHLESS, floating=True, convention="mujoco")
    with pytest.warns(jrbd.ModelWarning, match=r"lacks 1 mesh, so its skeleton is drawn(.|\n)*boom.stl"):
        arm = viewer.add_robot(robot)
    ghost = viewer.add_ghost(robot.with_base((0, 0, 0.4)), color=(0, 0, 1))
    viewer.add_terrain(jrbd.Terrain(np.eye(2) / 10, 1.0, (-0.5, -0.5)), color=(0, 0.6, 0))
    viewer.add_controls(arm)
    qs = np.c_[np.tile(arm.q[:7], (11, 1)), np.linspace(0, 1, 11)]
    viewer.play({arm: qs, ghost: qs[:3]}, 1000.0)
    viewer.server.initial_camera.look_at, viewer.server.initial_camera.position = (0, 0, 0.4), (3, 0, 1.2)

    def shows_all():
        r, g, b = pixels(page)
        terrain, joint, translucent = g - np.maximum(r, b) > 50, r - b > 80, (b - r > 25) & (r > 90)
        return min(terrain.sum(), joint.sum(), translucent.sum()) > 30

    with browse(viewer) as page:
        assert "`" not in page.get_by_text("Robot 'arm' lacks 1 mesh, so its skeleton is drawn.").inner_text()
        until(shows_all)
        enter(page, "Step", 7)
        until(lambda: (arm.q == qs[7]).all() and (ghost.q == qs[2]).all())
        enter(page, "root_joint rz", 1)
        until(lambda: np.allclose(arm.q, (*qs[7, :3], np.cos(0.5), 0, 0, np.sin(0.5), 0.7)))


def test_a_browser_seeks_in_a_plants_scene_and_shows_its_forces(viewer):
    plant = jrbd.load_plant(BRICKS, obstacles=jrbd.Obstacles("sphere", [[0.05]], [[0.2, 0.2, -0.4]]))
    figure = viewer.add_robot(plant)
    xs = np.tile(plant.state(figure.q), (1001, 1))
    xs[:, 1] = np.arange(1001) * 1e-6
    viewer.play({figure: xs}, 0.01, inputs={figure: [-20.0]})

    def shows(color):
        planes = pixels(page)
        return (planes[color] - np.delete(planes, color, 0).max(0) > 60).sum() > 20

    with browse(viewer) as page:
        page.get_by_text("Points: 5.").wait_for()
        track, box = page.locator(".mantine-Slider-trackContainer").first, number_box(page, "Step")
        for part in (0.25, 0.75, 0.5):
            page.get_by_role("checkbox").first.check()
            until(lambda: viewer._playback._playing.value)
            track.click(position={"x": part * track.bounding_box()["width"], "y": 3})
            until(lambda: not viewer._playback._playing.value)
            until(lambda: figure.q[1] == xs[int(box.input_value()), 1])
            assert abs(int(box.input_value()) - 1000 * part) < 40
        until(lambda: shows(0) and shows(2))
        page.get_by_role("checkbox").last.uncheck()
        until(lambda: not shows(0))


def test_a_plants_arrows_are_mujocos_contact_forces(viewer):
    plant = jrbd.load_plant(BRICKS, obstacles=jrbd.Obstacles("sphere", [[0.05]], [[0.2, 0.2, -0.4]]))
    figure, model = viewer.add_robot(plant), mujoco.MjModel.from_xml_string(BRICKS)
    assert not figure.has_skeleton and len(figure._frames) == 3  # The ball has a shape, and no visual.
    data = mujoco.MjData(model)
    data.qvel[0], data.ctrl = 0.01, -20
    mujoco.mj_forward(model, data)
    x, wrench = np.r_[data.qpos, data.qvel], np.zeros(6)
    figure.set(x, data.ctrl)
    positions, forces, _ = figure._arrows.points
    assert len(forces) == data.ncon == 5
    for k, contact in enumerate(data.contact):
        mujoco.mj_contactForce(model, data, k, wrench)
        (own,) = forces[np.linalg.norm(positions - contact.pos, axis=1) < 1e-9]
        assert_close(own, wrench[:3] @ contact.frame.reshape(3, 3), 1e-5)
    figure.set(x)
    assert not len(figure._arrows.points.forces)

    for inputs, cause in (
        (np.zeros((2, 1)), "dictionary"),
        ({figure: np.zeros((2, 1))}, "has 2 steps, expected 3 or 4"),
        ({figure: np.zeros((3, 2))}, r"expected \(steps, 1\)"),
        ({figure: [np.nan]}, "not finite"),
    ):
        with pytest.raises(jrbd.Error, match=cause):
            viewer.play({figure: [x] * 4}, 0.1, inputs=inputs)
    with pytest.raises(jrbd.Error, match="need states"):
        figure.set(data.qpos, [0])


@pytest.mark.parametrize("convention", ["pinocchio", "mujoco"])
def test_a_floating_robot_opens_on_the_floor(viewer, convention):
    text = MESHLESS.replace("<mesh", "<box size='.2 .2 2'")
    robot = jrbd.load(text, floating=True, convention=convention)
    assert_close(viewer.add_robot(robot).q[:3], np.array([0, 0, 0.5]))
    upside_down = robot.with_base((0, 0, 1), np.diag([1.0, -1, -1]))
    assert_close(viewer.add_robot(upside_down).q[:3], np.array([0, 0, -0.5]))


def test_gentle_terrain_is_shaded_by_its_relief(viewer):
    x, y = np.mgrid[-2:2:21j, -2:2:21j]
    viewer.add_terrain(jrbd.Terrain(0.05 * np.sin(3 * x) * np.sin(3 * y), 0.2))
    parts = [node for node in viewer.server.scene._handle_from_node_name.values() if hasattr(node, "faces")]
    assert sum(len(part.faces) for part in parts) == 800
    darkest, *_, brightest = sorted(parts, key=lambda part: part.color)
    assert brightest.color[1] > 2.5 * darkest.color[1]
    assert brightest.vertices[:, 2].mean() > 0 > darkest.vertices[:, 2].mean()


def test_a_corrupt_mesh_is_named_and_gets_no_advice_about_folders(viewer, tmp_path):
    (tmp_path / "boom.stl").write_text("<b>not a mesh")
    with pytest.warns(jrbd.ModelWarning, match="has 1 mesh that cannot be read.*boom.stl") as caught:
        viewer.add_robot(jrbd.load(MESHLESS, mesh_paths=[tmp_path]))
    assert "folders" not in str(caught[0].message)


def test_playback_ends_at_the_last_step_of_each_robot(viewer):
    robot = jrbd.robots.cartpole()
    first, second = viewer.add_robot(robot), viewer.add_ghost(robot.with_base((0, 1, 0)))
    xs = np.arange(20.0).reshape(5, 4)
    viewer.play({first: xs, second: xs[:2, :2]}, 0.001, loop=False)
    until(lambda: not viewer._playback._playing.value)
    viewer.stop()
    assert (first.q.tolist(), second.q.tolist()) == ([16, 17], [4, 5])
    cart = second._nodes[second._frames.index("cart")]
    assert_close(cart.position, np.array([4, 1, 0]))


@pytest.mark.parametrize("convention", ["pinocchio", "mujoco"])
def test_the_scene_has_each_frame_where_the_robot_has_it(viewer, convention):
    robot = jrbd.load(MESHLESS.replace("<mesh", "<sphere radius='1'"), convention=convention)
    figure = viewer.add_robot(robot, [1.0])
    assert not figure.has_skeleton
    assert_close(
        np.r_[figure._nodes[0].position, figure._nodes[0].wxyz], np.r_[0, 0, 0.5, np.cos(0.5), np.sin(0.5), 0, 0]
    )


def test_shapes_and_obstacles_are_red_while_they_touch(viewer):
    def red():
        (shapes,) = viewer._collisions._shown
        is_red = {i: marked.node.color[0] == 255 for i, marked in shapes.marked.items()}
        frames = {robot.shapes[i].frame for i in is_red if is_red[i]}
        return frames, [marked.node.color[0] == 255 for marked in viewer._collisions._marked]

    robot = jrbd.load(MESHLESS.replace('<link name="tip"/>', f'<link name="tip">{BALL}</link>').replace("visual", "x"))
    with pytest.warns(jrbd.ModelWarning, match="skeleton"):
        figure = viewer.add_robot(robot)
    viewer.show_shapes(figure)
    viewer.show_obstacles(jrbd.Obstacles("box", np.full((2, 3), 0.1), [[0, 0.5, 0.5], [0, -0.5, 0.5]]))
    assert red() == ({"tip"}, [True, False])
    figure.set([np.pi])
    assert red() == ({"tip"}, [False, True])
    viewer.show_obstacles([])
    assert red() == (set(), [])
    with pytest.warns(jrbd.ModelWarning, match="never marked: ellipsoid and sphere"):
        viewer.show_obstacles(jrbd.Obstacles("ellipsoid", np.ones((1, 3)), np.zeros((1, 3))))
    with pytest.raises(jrbd.Error, match="NaN"):
        viewer.show_obstacles(jrbd.Obstacles("sphere", [[np.nan]], np.zeros((1, 3))))


def test_bad_input_is_refused(viewer):
    robot = jrbd.robots.cartpole()
    figure = viewer.add_robot(robot)
    for call, cause in (
        (lambda: viewer.add_robot("arm.urdf"), "expected a Robot"),
        (lambda: viewer.add_robot(jrbd.stack([robot, robot])), "batch axes"),
        (lambda: viewer.add_robot(robot, color=(255, 0, 0)), "from 0 to 1"),
        (lambda: viewer.add_ghost(robot, opacity=2), "`opacity` is 2"),
        (lambda: viewer.add_terrain(jrbd.Terrain(np.zeros((3, 2, 2)), 1)), "batch axes"),
        (lambda: viewer.add_controls(robot), "expected a figure"),
        (lambda: viewer.add_controls(figure, "top"), "Unknown frame 'top'"),
        (lambda: viewer.add_controls(figure, "rail"), "cannot be dragged"),
        (lambda: figure.set([0, 0, 0]), r"expected \(2,\)"),
        (lambda: jax.jit(figure.set)(np.zeros(2)), "traced"),
        (lambda: viewer.play(np.zeros((3, 2)), 0.1), "dictionary"),
        (lambda: viewer.play({figure: [[0, 0], [0, np.nan]]}, 0.1), r"not finite, first at index \[1, 1\]"),
        (lambda: viewer.play({figure: np.zeros((0, 2))}, 0.1), r"expected \(steps, 2\)"),
        (lambda: viewer.play({figure: np.zeros((3, 2))}, 0), "positive time"),
        (lambda: viewer.play({figure: np.zeros((3, 4))}, 1, inputs={figure: [0]}), "this figure shows a Robot"),
        (lambda: jrbd.Viewer(port=70000), "`port` is 70000"),
        (lambda: jrbd.Viewer(""), "`host` is ''"),
        (lambda: (viewer.close(), viewer.add_robot(robot)), "closed"),
    ):
        with pytest.raises(jrbd.Error, match=cause):
            call()


def test_the_command_refuses_an_unknown_frame(capsys):
    assert main(["view", str(INPUTS / "accept/joint_ref.xml"), "--frame", "hand"]) == 1
    assert "Unknown frame 'hand'" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs SIGINT")
def test_the_command_serves_localhost_until_it_is_interrupted(tmp_path):
    (tmp_path / "hills.xml").write_text(
        """<mujoco><asset><hfield name="h" nrow="2" ncol="2" size="1 1 1 1"/><mesh file="absent.stl"/></asset>
        <worldbody><geom type="hfield" hfield="h"/><geom name="tilted" type="hfield" hfield="h" euler="9 0 0"/>
        <body><joint type="ball"/><geom size=".1"/><geom type="mesh" mesh="absent" mass="0"/></body>
        </worldbody></mujoco>"""
    )
    # A process that is started in the background inherits an ignored SIGINT.
    code = "import signal, jrbd._cli; signal.signal(signal.SIGINT, signal.default_int_handler); exit(jrbd._cli.main())"
    command = [sys.executable, "-c", code, "view", tmp_path / "hills.xml", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            output = ""
            while "Showing" not in output and (line := process.stdout.readline()):
                output += line
            assert "skeleton is drawn" in output and "absent.stl" in output and "'tilted' is rotated" in output
            url = re.search(r"http://127\.0\.0\.1:\d+", output)[0]
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=PATIENCE) as response:
                assert response.status == 200
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()
