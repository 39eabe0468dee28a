"""`with_spheres` covers every point of a surface, and tells the truth about what it did."""

import numpy as np
import pytest
import trimesh
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import jrbd

TURN = Rotation.from_rotvec([0.3, -0.5, 0.9]).as_matrix()
RING = trimesh.creation.annulus(0.1, 0.14, 0.04, sections=12)
SOLIDS = {
    "box": ((0.3, 0.1, 0.02), trimesh.creation.box((0.3, 0.1, 0.02))),
    "cylinder": ((0.05, 0.4), trimesh.creation.cylinder(0.05, 0.4, sections=300)),
    "ellipsoid": ((0.1, 0.05, 0.2), trimesh.creation.icosphere(4).apply_scale((0.1, 0.05, 0.2))),
    "mesh": (None, RING),
}


def covered(robot, *arguments, **options):
    with pytest.warns(jrbd.ModelWarning, match="stick out by at most") as caught:
        result = jrbd.with_spheres(robot, *arguments, **options)
    return result, str(caught[0].message)


@pytest.mark.parametrize("kind", SOLIDS)
def test_spheres_cover_the_surface_and_stick_out_as_reported(kind):
    size, mesh = SOLIDS[kind]
    builder = jrbd.Builder()
    builder.add_link("link")
    triangles = {"vertices": mesh.vertices, "faces": mesh.faces} if kind == "mesh" else {}
    builder.add_shape("link", kind, size, position=(1, 2, 3), rotation=TURN, friction=0.3, **triangles)
    robot, report = covered(builder.build(), 16)
    assert len(robot.shapes) <= 16
    assert {(shape.shape, shape.friction[0]) for shape in robot.shapes} == {("sphere", 0.3)}
    centers = (np.array([shape.position for shape in robot.shapes]) - (1, 2, 3)) @ TURN
    radii, overhangs = np.array([(shape.size[0], shape.overhang) for shape in robot.shapes]).T

    points = np.r_[mesh.vertices, trimesh.sample.sample_surface(mesh, 50_000, seed=0)[0]]
    assert (cdist(points, centers) - radii).min(1).max() <= 0
    # Each centre is inside, so its sphere sticks out by its radius less its depth.
    measured = radii - cdist(points, centers).min(0)
    assert (measured <= overhangs + 1e-3).all()
    assert measured.max() > 0.6 * overhangs.max()
    assert overhangs.max() < 0.04
    assert f"{1000 * overhangs.max():.1f} mm" in report


ARM = """<mujoco><worldbody><geom name="floor" type="plane" size="0 0 1" contype="0" conaffinity="0"/>
<body name="a"><freejoint/><geom name="a" type="box" size=".1 .1 .1"/>
<body name="b"><joint/><geom name="b" type="capsule" size=".01 .05"/>
<body name="c" pos="0 0 .201"><joint/><geom name="c" type="box" size=".1 .1 .1"/></body></body></body></worldbody>
<contact><pair geom1="floor" geom2="c"/></contact></mujoco>"""


def test_pairs_that_always_touch_are_dropped_and_named():
    robot, report = covered(jrbd.load(ARM), 8)
    assert "dropped: ('a', 'c')." in report
    assert robot.shape("b").shape == "capsule"
    on_c = [i for i, shape in enumerate(robot.shapes) if shape.frame == "c"]
    assert robot.collision_pairs.tolist() == [[0, i] for i in on_c]
    assert jrbd.with_spheres(robot) is robot


def test_what_is_kept_is_chosen():
    robot, _ = covered(jrbd.load(ARM), 2, keep=["box"])
    assert [shape.name for shape in robot.shapes] == ["floor", "a", "b_0", "b_1", "c"]


def test_bad_requests_are_refused():
    robot = jrbd.load(ARM)
    with pytest.raises(jrbd.Error, match="at least one for each of 2 shapes"):
        jrbd.with_spheres(robot, 1)
    with pytest.raises(jrbd.Error, match="Unknown shape 'boxes'"):
        jrbd.with_spheres(robot, keep=["boxes"])
    builder = jrbd.Builder()
    builder.add_link("link")
    builder.add_shape("link", "mesh", file="absent.stl")
    with pytest.raises(jrbd.Error, match=r"'link_0' needs its mesh.*absent\.stl"):
        jrbd.with_spheres(builder.build())
